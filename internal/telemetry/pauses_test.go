package telemetry

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/davit/davit/internal/pause"
)

func TestNoFaultOfTheAPIServerEndsAPause(t *testing.T) {
	type read struct {
		code   int
		stored string
		want   []pause.Subject
	}
	const paused, resumed = `{"version":1,"pauses":[{"subject":"scale-up"}]}`, `{"version":1}`
	all, up := []pause.Subject{pause.All}, []pause.Subject{pause.ScaleUp}
	for name, reads := range map[string][]read{
		"until the first read, all is paused": {{500, "", all}, {503, "", all}, {404, "", nil}, {500, "", nil}},
		"the last read stands":                {{200, paused, up}, {500, "", up}, {403, "", up}, {404, "", up}, {200, "", up}, {200, resumed, nil}, {404, "", nil}},
		"one that made no sense too":          {{200, "{", all}, {500, "", all}, {200, resumed, nil}},
		"a role that may not read has none":   {{403, "", nil}, {200, paused, up}},
	} {
		t.Run(name, func(t *testing.T) {
			var next atomic.Pointer[read]
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", "application/json")
				w.WriteHeader(next.Load().code)
				_ = json.NewEncoder(w).Encode(metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{pause.Annotation: next.Load().stored}}})
			}))
			defer server.Close()
			config := testConfig(io.Discard)
			config.DryRun, config.Client = true, kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL})
			r := New(config)
			var orders pause.Record
			for i := range reads {
				next.Store(&reads[i])
				r.desk.look(t.Context())
				// The first must be there, or the controller would wait for it.
				if i == 0 || len(r.Orders()) > 0 {
					orders = <-r.Orders()
				}
				var got []pause.Subject
				for _, p := range orders.Pauses {
					got = append(got, p.Subject)
				}
				if !slices.Equal(got, reads[i].want) {
					t.Errorf("after read %d, %v are paused, want %v", i, got, reads[i].want)
				}
			}
		})
	}
}
