package web

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"
)

const (
	// maxQueued requests may wait in a lane, each for maxWait.
	maxQueued = 32
	maxWait   = 5 * time.Second
	// A lane rests for restFactor times as long as it worked, so it takes a sixth of a core. The rest is
	// capped because a process that was suspended seems to have worked all that time.
	restFactor = 5
	maxRest    = 2 * time.Second

	// maxAnswer is about where a list of pods ends, whatever its limit. No other row can be long.
	maxAnswer = 6 << 20
	// All answers on their way out share maxUnsent bytes. Each counts for minUnsent at least, which
	// bounds their number, and has sendTime.
	maxUnsent = 16 << 20
	minUnsent = maxUnsent / 64
	sendTime  = 30 * time.Second
)

var errBusy = &refusal{status: http.StatusTooManyRequests, Message: "davit has too many readers just now."}

// lane works out one answer at a time. Nothing that a client does or fails to do can hold it up.
type lane struct{ queue, turn chan struct{} }

func newLane() *lane { return &lane{make(chan struct{}, maxQueued), make(chan struct{}, 1)} }

// enter waits for the caller's turn, which lasts until it calls done.
func (l *lane) enter(ctx context.Context) (done func(), err error) {
	select {
	case l.queue <- struct{}{}:
		defer func() { <-l.queue }()
	default:
		return nil, errBusy
	}
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	select {
	case l.turn <- struct{}{}:
	case <-ctx.Done():
		return nil, errBusy
	}
	began := time.Now()
	return func() { time.AfterFunc(min(restFactor*time.Since(began), maxRest), func() { <-l.turn }) }, nil
}

// outbox holds the answers that clients have yet to take. To make room it hangs up on those that have
// had longest, so slow readers cost one another their answers and never keep out a new one.
type outbox struct {
	mu     sync.Mutex
	unsent []*parcel // oldest first
}

type parcel struct {
	size int
	to   *http.ResponseController
}

// expire covers reads too, as the server awaits any body that the request announced before it answers.
func (p *parcel) expire(at time.Time) {
	_ = p.to.SetReadDeadline(at)
	_ = p.to.SetWriteDeadline(at)
}

func (o *outbox) send(w http.ResponseWriter, status int, body []byte) {
	p := &parcel{max(len(body), minUnsent), http.NewResponseController(w)}
	p.expire(time.Now().Add(sendTime))
	o.add(p)
	defer o.remove(p)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	// These fail only if the client has gone or was cut off.
	_, _ = w.Write(body)
	_ = p.to.Flush()
}

func (o *outbox) add(p *parcel) {
	o.mu.Lock()
	defer o.mu.Unlock()
	total := p.size
	for _, other := range o.unsent {
		total += other.size
	}
	for total > maxUnsent && len(o.unsent) > 0 {
		o.unsent[0].expire(time.Now())
		total -= o.unsent[0].size
		o.unsent = slices.Delete(o.unsent, 0, 1)
	}
	o.unsent = append(o.unsent, p)
}

func (o *outbox) remove(p *parcel) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.unsent = slices.DeleteFunc(o.unsent, func(other *parcel) bool { return other == p })
}
