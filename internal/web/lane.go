package web

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/davit/davit/internal/serving"
)

const (
	answerTime = 30 * time.Second
	// A lane rests for restFactor times as long as it worked, so it takes a sixth of a core. The rest is
	// capped because a process that was suspended seems to have worked all that time.
	restFactor = 5
	maxRest    = 2 * time.Second
)

// lane holds a few answers while their readers take them, and works out one at a time.
type lane struct {
	http.Handler
	turn chan struct{}
}

func newLane(width int, handler http.Handler) *lane {
	return &lane{serving.Lane(width, answerTime, handler), make(chan struct{}, 1)}
}

func (p *Page) laneOf(r *http.Request) *lane {
	if r.URL.Path == "/api/explain" {
		return p.explanations
	}
	if limit, _ := strconv.Atoi(r.URL.Query().Get("limit")); limit > defaultLimit {
		return p.long
	}
	return p.short
}

// await waits for the caller's turn to work, which lasts until it calls done.
func (l *lane) await(ctx context.Context) (done func(), err error) {
	select {
	case l.turn <- struct{}{}:
	case <-ctx.Done():
		return nil, &refusal{status: http.StatusServiceUnavailable, Message: "too many requests at once"}
	}
	began := time.Now()
	return func() { time.AfterFunc(min(restFactor*time.Since(began), maxRest), func() { <-l.turn }) }, nil
}
