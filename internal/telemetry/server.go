package telemetry

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// Listen serves [Reporter.Handler] on the configured address until the result is closed.
func (r *Reporter) Listen(page http.Handler) (io.Closer, error) {
	listener, err := net.Listen("tcp", r.config.Address)
	if err != nil {
		return nil, fmt.Errorf("--address: %w", err)
	}
	server := &http.Server{Handler: r.Handler(page), ReadHeaderTimeout: 10 * time.Second, WriteTimeout: 2 * time.Minute, IdleTimeout: 2 * time.Minute,
		MaxHeaderBytes: 64 << 10, ErrorLog: slog.NewLogLogger(r.config.Log.Handler(), slog.LevelWarn)}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			r.config.Log.Error("no longer serving HTTP", "err", err)
		}
	}()
	r.config.Log.Info("serving", "address", listener.Addr().String())
	return server, nil
}

// Handler answers GET and HEAD only: nothing that changes state is reachable over HTTP. The page,
// if there is one, gets every other path.
func (r *Reporter) Handler(page http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(r.metrics.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8, ErrorHandling: promhttp.ContinueOnError}))
	mux.HandleFunc("GET /health-check", func(w http.ResponseWriter, _ *http.Request) {
		if err := r.health.check(time.Now()); err != nil {
			http.Error(w, "Error: "+err.Error(), http.StatusInternalServerError)
			return
		}
		_, _ = io.WriteString(w, r.health.verdict())
	})
	if r.config.Snapshots {
		mux.Handle("GET /snapshotz", &snapshots{latest: r.latest.Load})
	}
	if r.config.Profiling {
		mux.HandleFunc("GET /debug/pprof/", pprof.Index)
		mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("GET /debug/pprof/symbol", pprof.Symbol)
		mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	}
	if page != nil {
		mux.Handle("GET /", page)
	}
	return mux
}
