package controller

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/davit/davit/internal/engine"
)

// slowWatch answers a watch after a while, sends changes at even gaps, and ends it after the last.
type slowWatch struct {
	queued, gap time.Duration
	changes     int
}

func (s slowWatch) RoundTrip(r *http.Request) (*http.Response, error) {
	if !sleep(r.Context(), s.queued) {
		return nil, r.Context().Err()
	}
	body, stream := io.Pipe()
	go func() {
		defer stream.Close()
		for i := 1; i <= s.changes && sleep(r.Context(), s.gap); i++ {
			_, _ = fmt.Fprintf(stream, `{"type":"MODIFIED","object":{"apiVersion":"v1","kind":"Node","metadata":{"name":"a","resourceVersion":"%d"}}}`, i)
		}
	}()
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: body}, nil
}

// This pins the usual patience, so it runs on a fake clock.
func TestSlowIsNotStalled(t *testing.T) {
	for name, c := range map[string]struct {
		slowWatch
		read    newest
		stalled bool
	}{
		"a wait in the server's queue":    {slowWatch: slowWatch{queued: 15 * time.Second, gap: time.Second, changes: 20}},
		"an end that is behind a backlog": {slowWatch: slowWatch{gap: time.Second, changes: 45}},
		"some seconds behind a read":      {slowWatch: slowWatch{gap: 5 * time.Second, changes: 4}, read: 1},
		"no answer":                       {slowWatch: slowWatch{queued: 40 * time.Second}, stalled: true},
		"no end":                          {slowWatch: slowWatch{gap: 40 * time.Second, changes: 1}, stalled: true},
		"far behind a read":               {slowWatch: slowWatch{gap: 10 * time.Second, changes: 2}, read: 1, stalled: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client := kubernetes.NewForConfigOrDie(&rest.Config{Host: "127.0.0.1:1", Transport: c.slowWatch})
				f := newFollower(newFeed(client, nodeKind, func(object, bool) {}), usualPatience, new(atomic.Int64), func() {})
				f.broken = nil
				go func() { _ = f.catchUp(t.Context(), c.read) }()
				_, err := f.follow(t.Context(), "0")
				if errors.Is(err, engine.ErrStalled) != c.stalled || err != nil && !c.stalled {
					t.Errorf("the watch ended with %v", err)
				}
			})
		})
	}
}
