package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"

	"github.com/davit/davit/provider/azure/internal/config"
)

const metadataService = "http://169.254.169.254"

// newCredential picks the first way of signing in that is configured. It never falls back on
// whatever identity the machine happens to have.
func newCredential(a config.Account, options azcore.ClientOptions) (azcore.TokenCredential, error) {
	private := a.PrivateAuthority()
	switch {
	case a.UseWorkloadIdentity || a.UseFederatedIdentity:
		return azidentity.NewWorkloadIdentityCredential(&azidentity.WorkloadIdentityCredentialOptions{
			ClientOptions: options, DisableInstanceDiscovery: private,
			TenantID: a.TenantID, ClientID: a.ClientID, TokenFilePath: a.FederatedTokenFile,
		})
	case a.UseManagedIdentity:
		return azidentity.NewManagedIdentityCredential(&azidentity.ManagedIdentityCredentialOptions{
			ClientOptions: options, ID: managedIdentity(a.UserAssignedIdentityID),
		})
	case a.ClientSecret != "":
		return azidentity.NewClientSecretCredential(a.TenantID, a.ClientID, a.ClientSecret,
			&azidentity.ClientSecretCredentialOptions{ClientOptions: options, DisableInstanceDiscovery: private})
	case a.CertPath != "":
		data, err := os.ReadFile(a.CertPath)
		if err != nil {
			return nil, fmt.Errorf("aadClientCertPath: %w", err)
		}
		certs, key, err := azidentity.ParseCertificates(data, []byte(a.CertPassword))
		if err != nil {
			return nil, fmt.Errorf("aadClientCertPath %s: %w", a.CertPath, err)
		}
		return azidentity.NewClientCertificateCredential(a.TenantID, a.ClientID, certs, key,
			&azidentity.ClientCertificateCredentialOptions{ClientOptions: options, DisableInstanceDiscovery: private, SendCertificateChain: true})
	}
	return nil, errors.New("none are set: use workload identity, useManagedIdentityExtension, aadClientSecret or aadClientCertPath")
}

func managedIdentity(id string) azidentity.ManagedIDKind {
	switch {
	case id == "":
		return nil
	case strings.HasPrefix(strings.ToLower(id), "/subscriptions/"):
		return azidentity.ResourceID(id)
	}
	return azidentity.ClientID(id)
}

func findSubscription(ctx context.Context, a config.Account, service string) (string, error) {
	if a.SubscriptionID != "" {
		return a.SubscriptionID, nil
	}
	const missing = "subscriptionId (or ARM_SUBSCRIPTION_ID) is not set"
	if a.UseInstanceMetadata != nil && !*a.UseInstanceMetadata {
		return "", errors.New(missing + ", and useInstanceMetadata is false")
	}
	url := service + "/metadata/instance/compute/subscriptionId?api-version=2021-02-01&format=text"
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	request.Header.Set("Metadata", "true")
	direct := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 10 * time.Second}
	response, err := direct.Do(request)
	if err != nil {
		return "", fmt.Errorf("%s, and instance metadata did not answer: %w", missing, err)
	}
	defer response.Body.Close()
	id, err := io.ReadAll(io.LimitReader(response.Body, 64))
	if err != nil || response.StatusCode != http.StatusOK || len(id) == 0 {
		return "", fmt.Errorf("%s, and instance metadata did not give it (%s)", missing, response.Status)
	}
	return strings.TrimSpace(string(id)), nil
}
