package kubetest

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"

	"k8s.io/client-go/rest"
)

// Meddler sees each request before the API server does. It reports whether it has answered the
// request itself.
type Meddler func(http.ResponseWriter, *http.Request) (answered bool)

// Proxy returns a loopback URL that leads to the API server by way of a meddler, with the
// configuration's credentials.
func Proxy(t TB, config *rest.Config, meddle Meddler) (address string) {
	t.Helper()
	target, err := url.Parse(config.Host)
	check(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.FlushInterval, proxy.ErrorLog = -1, log.New(io.Discard, "", 0)
	proxy.Transport, err = rest.TransportFor(config)
	check(t, err)
	server := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
		if !meddle(reply, r) {
			proxy.ServeHTTP(reply, r)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// Watches reports whether the request is a watch of a resource.
func Watches(r *http.Request, resource string) bool {
	return path.Base(r.URL.Path) == resource && r.URL.Query().Has("watch")
}

// Silence accepts a watch and sends nothing on it until lifted. Then the next watch catches up.
func Silence(reply http.ResponseWriter, r *http.Request, lifted <-chan struct{}) (answered bool) {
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
