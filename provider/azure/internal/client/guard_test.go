package client

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/fake"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
)

func TestAGuardStopsOnlyWrites(t *testing.T) {
	var sent atomic.Int32
	server := httptest.NewTLSServer(http.HandlerFunc(func(reply http.ResponseWriter, _ *http.Request) {
		sent.Add(1)
		_, _ = io.WriteString(reply, "{}")
	}))
	defer server.Close()
	options := azcore.ClientOptions{Transport: server.Client(), Retry: policy.RetryOptions{MaxRetries: -1},
		Cloud: cloud.Configuration{Services: map[cloud.ServiceName]cloud.ServiceConfiguration{cloud.ResourceManager: {Endpoint: server.URL, Audience: server.URL}}}}
	var refusal error
	c, err := build("own", &fake.TokenCredential{}, options, server.Client(), nil)
	if err == nil {
		c, err = c.GuardWrites(func() error { return refusal })
	}
	if err == nil {
		c, err = c.In("other")
	}
	if err != nil {
		t.Fatal(err)
	}
	for _, refusal = range []error{nil, errors.New("not the leader")} {
		_, read := c.RouteTables.Get(t.Context(), "group", "table", nil)
		_, write := c.RouteTables.BeginDelete(t.Context(), "group", "table", nil)
		if read != nil || !errors.Is(write, refusal) {
			t.Errorf("with %v, a read gave %v and a write %v", refusal, read, write)
		}
	}
	if sent.Load() != 3 {
		t.Errorf("%d requests were sent, want two reads and a write", sent.Load())
	}
}
