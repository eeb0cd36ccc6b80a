package telemetry

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/davit/davit/internal/serving"
)

// Listen serves [Reporter.Handler] on the configured address until the result is closed.
func (r *Reporter) Listen(page http.Handler) (io.Closer, error) {
	listener, err := net.Listen("tcp", r.config.Address)
	if err != nil {
		return nil, fmt.Errorf("--address: %w", err)
	}
	r.config.Log.Info("serving", "address", listener.Addr().String())
	return serving.HTTP(listener, r.Handler(page), r.config.Log), nil
}

// Handler answers GET and HEAD only: nothing that changes state is reachable over HTTP. The page,
// if there is one, gets every other path and bounds its own work. Probes wait for nothing, and all
// else has a lane of its own, so that the readers of one path cannot shut another.
func (r *Reporter) Handler(page http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /livez", r.answer(liveness))
	mux.Handle("GET /health-check", r.answer(healthCheck))
	mux.Handle("GET /readyz", r.answer(readiness))
	mux.Handle("GET /metrics", serving.Lane(32, 30*time.Second, promhttp.HandlerFor(r.metrics.registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})))
	if r.config.Snapshots {
		mux.Handle("GET /snapshotz", serving.Lane(4, 2*time.Minute, &snapshots{latest: r.latest.Load}))
	}
	if r.config.Profiling {
		mux.Handle("GET /debug/pprof/", serving.Lane(4, 5*time.Minute, profiles()))
	}
	if page != nil {
		mux.Handle("GET /", page)
	}
	return mux
}

func (r *Reporter) answer(p probe) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := r.health.check(time.Now(), p); err != nil {
			http.Error(w, "Error: "+err.Error(), http.StatusInternalServerError)
			return
		}
		_, _ = io.WriteString(w, r.health.verdict())
	}
}

func profiles() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	return mux
}
