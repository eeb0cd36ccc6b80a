package client

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"

	"github.com/davit/davit/provider/azure/internal/config"
)

func TestTheSubscriptionCanComeFromMetadata(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Metadata") == "true" && strings.HasSuffix(r.URL.Path, "/subscriptionId") {
			_, _ = w.Write([]byte("found"))
		}
	}))
	defer server.Close()
	if got, err := findSubscription(t.Context(), config.Account{}, server.URL); got != "found" {
		t.Errorf("got %q, %v", got, err)
	}
	if got, err := findSubscription(t.Context(), config.Account{UseInstanceMetadata: new(false)}, server.URL); err == nil {
		t.Errorf("with metadata off, got %q", got)
	}
}

func TestNoIdentityIsAssumed(t *testing.T) {
	if _, err := newCredential(config.Account{TenantID: "t", ClientID: "c"}, azcore.ClientOptions{}); err == nil {
		t.Error("an account with no credentials was accepted")
	}
	for id, want := range map[string]azidentity.ManagedIDKind{
		"": nil, "1234": azidentity.ClientID("1234"), "/Subscriptions/s/x": azidentity.ResourceID("/Subscriptions/s/x"),
	} {
		if got := managedIdentity(id); got != want {
			t.Errorf("managedIdentity(%q) = %#v, want %#v", id, got, want)
		}
	}
}
