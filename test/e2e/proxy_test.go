package e2e

import (
	"fmt"
	"net/http"

	"github.com/davit/davit/internal/kubetest"
)

// through returns the flag that sends davit's requests, under the stock role, by way of a meddler.
func (w *world) through(meddle kubetest.Meddler) (flag string) {
	server := kubetest.Proxy(w, kubetest.Config(w, w.stock), meddle)
	return "--kubeconfig=" + w.file("kubeconfig", fmt.Sprintf(
		"current-context: c\ncontexts: [{name: c, context: {cluster: c}}]\nclusters: [{name: c, cluster: {server: %q}}]", server))
}

func unavailable(reply http.ResponseWriter) (answered bool) {
	http.Error(reply, "the test has cut this off", http.StatusServiceUnavailable)
	return true
}
