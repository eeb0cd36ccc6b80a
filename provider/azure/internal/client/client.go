// Package client signs in to Azure and builds the SDK's clients, with one policy for retries and
// throttling. The autoscaler and the cloud controller both call Azure through it.
package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v7"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v9"

	"github.com/davit/davit/provider/azure/internal/config"
)

const requestTimeout = time.Minute

// Client reaches one subscription.
type Client struct {
	Subscription string

	// The SDK's client factories are avoided: through them, every package that imports this one
	// would compile the pagers and pollers of the whole SDK.
	Sets           *armcompute.VirtualMachineScaleSetsClient
	SetMachines    *armcompute.VirtualMachineScaleSetVMsClient
	Machines       *armcompute.VirtualMachinesClient
	SKUs           *armcompute.ResourceSKUsClient
	Interfaces     *armnetwork.InterfacesClient
	PublicIPs      *armnetwork.PublicIPAddressesClient
	Balancers      *armnetwork.LoadBalancersClient
	Pools          *armnetwork.LoadBalancerBackendAddressPoolsClient
	SecurityGroups *armnetwork.SecurityGroupsClient
	RouteTables    *armnetwork.RouteTablesClient
	Subnets        *armnetwork.SubnetsClient
	PrivateLinks   *armnetwork.PrivateLinkServicesClient

	// HTTP carries no credentials.
	HTTP *http.Client

	raw        *arm.Client
	pacer      *pacer
	dryRun     *dryRun
	credential azcore.TokenCredential
	options    azcore.ClientOptions
	others     sync.Map // lower-case subscription id → *Client
}

// New builds a client. It calls nothing, unless the subscription has to come from instance metadata.
func New(ctx context.Context, account config.Account, userAgent string) (*Client, error) {
	web, err := httpClient(account.TrustedCAFile)
	if err != nil {
		return nil, err
	}
	options := azcore.ClientOptions{
		Transport: web,
		Telemetry: policy.TelemetryOptions{ApplicationID: cmp.Or(userAgent, "davit")},
		Cloud: cloud.Configuration{
			ActiveDirectoryAuthorityHost: account.ActiveDirectoryEndpoint,
			Services: map[cloud.ServiceName]cloud.ServiceConfiguration{
				cloud.ResourceManager: {Endpoint: account.ResourceManagerEndpoint, Audience: account.TokenAudience},
			},
		},
	}
	credential, err := newCredential(account, options)
	if err != nil {
		return nil, fmt.Errorf("credentials for Azure: %w", err)
	}
	subscription, err := findSubscription(ctx, account, metadataService)
	if err != nil {
		return nil, err
	}
	return build(subscription, credential, options, web, nil)
}

func build(subscription string, credential azcore.TokenCredential, options azcore.ClientOptions, web *http.Client, dry *dryRun) (*Client, error) {
	c := &Client{Subscription: subscription, HTTP: web, pacer: newPacer(), dryRun: dry, credential: credential, options: options}
	options.PerCallPolicies = []policy.Policy{c.pacer}
	if dry != nil {
		options.PerCallPolicies = []policy.Policy{dry, c.pacer}
	}
	sdk := &arm.ClientOptions{ClientOptions: options, DisableRPRegistration: true}
	var errs [13]error
	c.Sets, errs[0] = armcompute.NewVirtualMachineScaleSetsClient(subscription, credential, sdk)
	c.SetMachines, errs[1] = armcompute.NewVirtualMachineScaleSetVMsClient(subscription, credential, sdk)
	c.Machines, errs[2] = armcompute.NewVirtualMachinesClient(subscription, credential, sdk)
	c.SKUs, errs[3] = armcompute.NewResourceSKUsClient(subscription, credential, sdk)
	c.Interfaces, errs[4] = armnetwork.NewInterfacesClient(subscription, credential, sdk)
	c.PublicIPs, errs[5] = armnetwork.NewPublicIPAddressesClient(subscription, credential, sdk)
	c.Balancers, errs[6] = armnetwork.NewLoadBalancersClient(subscription, credential, sdk)
	c.Pools, errs[7] = armnetwork.NewLoadBalancerBackendAddressPoolsClient(subscription, credential, sdk)
	c.SecurityGroups, errs[8] = armnetwork.NewSecurityGroupsClient(subscription, credential, sdk)
	c.RouteTables, errs[9] = armnetwork.NewRouteTablesClient(subscription, credential, sdk)
	c.Subnets, errs[10] = armnetwork.NewSubnetsClient(subscription, credential, sdk)
	c.PrivateLinks, errs[11] = armnetwork.NewPrivateLinkServicesClient(subscription, credential, sdk)
	c.raw, errs[12] = arm.NewClient("davit", "v1.0.0", credential, sdk)
	return c, cmp.Or(errs[:]...)
}

// In returns a client for another subscription, with the same credentials and its own budgets.
func (c *Client) In(subscription string) (*Client, error) {
	if strings.EqualFold(subscription, c.Subscription) {
		return c, nil
	}
	key := strings.ToLower(subscription)
	other, ok := c.others.Load(key)
	if !ok {
		built, err := build(subscription, c.credential, c.options, c.HTTP, c.dryRun)
		if err != nil {
			return nil, err
		}
		other, _ = c.others.LoadOrStore(key, built)
	}
	return other.(*Client), nil
}

// NetworkID is the id of a network resource, such as NetworkID("rg", "loadBalancers", "kubernetes").
func (c *Client) NetworkID(group string, path ...string) string {
	return "/subscriptions/" + c.Subscription + "/resourceGroups/" + group + "/providers/Microsoft.Network/" + strings.Join(path, "/")
}

func httpClient(caFile string) (*http.Client, error) {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConnsPerHost = 16
	if caFile != "" {
		pem, err := os.ReadFile(caFile)
		if err != nil {
			return nil, fmt.Errorf("trustedCAFile: %w", err)
		}
		roots, err := x509.SystemCertPool()
		if err != nil {
			return nil, fmt.Errorf("reading the system's root certificates: %w", err)
		}
		if !roots.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("trustedCAFile: %s holds no PEM certificate", caFile)
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
	}
	return &http.Client{Transport: transport, Timeout: requestTimeout}, nil
}
