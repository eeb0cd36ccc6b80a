package cloudcontroller

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/davit/davit/internal/kubetest"
)

func TestTheServerIsBounded(t *testing.T) {
	address := kubetest.FreeAddress(t)
	host, port, err := net.SplitHostPort(address)
	must(t, err)
	m, err := parsed(t, fmt.Sprintf("--master=http://%s --bind-address=%s --secure-port=%s", kubetest.FreeAddress(t), host, port))
	must(t, err)
	config, err := m.config()
	must(t, err)
	_, _, err = config.SecureServing.Serve(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), 0, t.Context().Done())
	must(t, err)

	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, ForceAttemptHTTP2: true}}
	for size, want := range map[int]bool{1 << 10: true, 512 << 10: false} {
		response, err := client.Get("https://" + address + "/" + strings.Repeat("a", size))
		if served := err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK; served != want {
			t.Errorf("a request of %d bytes was served: %v", size, served)
		}
		if err == nil && response.ProtoMajor != 1 {
			t.Errorf("a connection may carry many requests at once, over %s", response.Proto)
		}
	}
}
