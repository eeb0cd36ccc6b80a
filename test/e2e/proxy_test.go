package e2e

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"

	"k8s.io/client-go/rest"

	"github.com/davit/davit/internal/kubetest"
)

// meddler sees each of davit's requests before the API server does. It reports whether it has
// answered the request itself.
type meddler func(http.ResponseWriter, *http.Request) (answered bool)

// through returns the flag that sends davit's requests, under the stock role, by way of a meddler.
func (w *world) through(meddle meddler) (flag string) {
	config := kubetest.Config(w, w.stock)
	target, err := url.Parse(config.Host)
	check(w, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.FlushInterval, proxy.ErrorLog = -1, log.New(io.Discard, "", 0)
	proxy.Transport, err = rest.TransportFor(config)
	check(w, err)
	server := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
		if !meddle(reply, r) {
			proxy.ServeHTTP(reply, r)
		}
	}))
	w.Cleanup(server.Close)
	return "--kubeconfig=" + w.file("kubeconfig", fmt.Sprintf(
		"current-context: c\ncontexts: [{name: c, context: {cluster: c}}]\nclusters: [{name: c, cluster: {server: %q}}]", server.URL))
}

func watches(r *http.Request, resource string) bool {
	return path.Base(r.URL.Path) == resource && r.URL.Query().Has("watch")
}

// silence accepts a watch and sends nothing on it until lifted. Then davit's next watch catches up.
func silence(reply http.ResponseWriter, r *http.Request, lifted <-chan struct{}) (answered bool) {
	select {
	case <-lifted:
		return false
	default:
	}
	reply.Header().Set("Content-Type", "application/json")
	reply.WriteHeader(http.StatusOK)
	reply.(http.Flusher).Flush()
	select {
	case <-lifted:
	case <-r.Context().Done():
	}
	return true
}

func unavailable(reply http.ResponseWriter) (answered bool) {
	http.Error(reply, "the test has cut this off", http.StatusServiceUnavailable)
	return true
}
