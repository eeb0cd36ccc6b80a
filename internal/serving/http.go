package serving

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"
)

const (
	maxHeaderBytes = 32 << 10
	// requestTime is how long a client may take to send a request, and answerTime to be given the answer.
	requestTime, answerTime = 10 * time.Second, 30 * time.Second
	// idleTime outlasts the usual interval between scrapes.
	idleTime = 90 * time.Second
	// readerGrace is how long a reader may take over an answer while others wait for its lane.
	readerGrace = 500 * time.Millisecond
)

// HTTP serves requests that need no body, until the result is closed.
func HTTP(on net.Listener, handler http.Handler, log *slog.Logger) io.Closer {
	server := &http.Server{ReadTimeout: requestTime, WriteTimeout: answerTime, IdleTimeout: idleTime, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn)}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// To keep the connection, the server would wait for the body in the middle of the answer.
		if r.ContentLength != 0 {
			w.Header().Set("Connection", "close")
		}
		handler.ServeHTTP(w, r)
	})
	go func() {
		if err := server.Serve(limit(on)); !errors.Is(err, http.ErrServerClosed) {
			log.Error("no longer serving HTTP", "err", err)
		}
	}()
	return server
}

// Lane lets so many requests into a handler at once, each for so long. The rest wait in line, and
// cut off those that are slow to read their answers.
func Lane(width int, most time.Duration, handler http.Handler) http.Handler {
	lane := newPool(width, readerGrace)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		out := &answer{ResponseWriter: w, seat: &seat{working: 1, cut: func() { _ = control.SetWriteDeadline(time.Now()) }}}
		wait, cancel := context.WithTimeout(r.Context(), requestTime)
		defer cancel()
		if !lane.admit(wait, out.seat) {
			w.Header().Set("Retry-After", "5")
			http.Error(w, "too many requests at once", http.StatusServiceUnavailable)
			return
		}
		defer out.seat.leave()
		ctx, cancel := context.WithTimeout(r.Context(), most)
		defer cancel()
		_ = control.SetWriteDeadline(time.Now().Add(most))
		handler.ServeHTTP(out, r.WithContext(ctx))
	})
}

// answer goes at its reader's pace from the first write on.
type answer struct {
	http.ResponseWriter
	seat  *seat
	begun bool
}

func (a *answer) Write(data []byte) (int, error) {
	if !a.begun {
		a.begun = true
		a.seat.work(-1)
	}
	return a.ResponseWriter.Write(data)
}

// Unwrap is for [http.ResponseController].
func (a *answer) Unwrap() http.ResponseWriter { return a.ResponseWriter }
