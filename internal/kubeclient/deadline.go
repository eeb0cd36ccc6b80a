// Package kubeclient holds what every client of the API server is wrapped in: a deadline on each
// request, and a check of the leader's lease before each write. Both work on the transport, which
// a request comes to only after its wait for the client's rate limit. The connection for
// watches is also paced, and answers can be trimmed.
package kubeclient

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"
)

// Deadlines say how long a request may take, the reading of its answer included.
type Deadlines struct{ Read, Write time.Duration }

// Usual are the API server's own limit for a list, and the longest that one admission webhook may take.
var Usual = Deadlines{Read: time.Minute, Write: 30 * time.Second}

// Wrap is for a client configuration's method of that name.
func (d Deadlines) Wrap(next http.RoundTripper) http.RoundTripper {
	return wrapper{next, func(r *http.Request) (*http.Response, error) {
		limit := d.of(r)
		ctx, cancel := context.WithTimeoutCause(r.Context(), limit, fmt.Errorf("no answer in %v: %w", limit, context.DeadlineExceeded))
		response, err := next.RoundTrip(r.WithContext(ctx))
		if err != nil {
			cancel()
			return nil, err
		}
		response.Body = timedBody{response.Body, cancel}
		return response, nil
	}}
}

func (d Deadlines) of(r *http.Request) time.Duration {
	query := r.URL.Query()
	if writes(r) {
		return d.Write
	}
	if query.Get("watch") != "true" {
		return d.Read
	}
	if seconds, err := strconv.Atoi(query.Get("timeoutSeconds")); err == nil && seconds > 0 {
		return time.Duration(seconds)*time.Second + d.Read
	}
	return time.Hour + d.Read // by then a server with default flags has ended it
}

func writes(r *http.Request) bool { return r.Method != http.MethodGet && r.Method != http.MethodHead }

type timedBody struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (b timedBody) Close() error {
	defer b.cancel()
	return b.ReadCloser.Close()
}

type wrapper struct {
	next      http.RoundTripper
	roundTrip func(*http.Request) (*http.Response, error)
}

func (w wrapper) RoundTrip(r *http.Request) (*http.Response, error) { return w.roundTrip(r) }

// WrappedRoundTripper lets client-go reach the connections underneath.
func (w wrapper) WrappedRoundTripper() http.RoundTripper { return w.next }
