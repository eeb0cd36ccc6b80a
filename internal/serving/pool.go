// Package serving bounds what clients can cost a server.
//
// A plain cap lets whoever comes first, and then does nothing, keep everyone else out. So here a
// newcomer that finds no room takes the place of whoever has kept the server waiting longest.
package serving

import (
	"context"
	"sync"
	"time"
)

// pool has a fixed number of seats.
type pool struct {
	size int
	// grace is how long a holder may keep the server waiting before its seat can be taken.
	grace time.Duration
	// line lets those who wait for a seat try one at a time, in order.
	line chan struct{}

	mu    sync.Mutex
	seats map[*seat]struct{}
}

// seat is held by a connection or a request. The pool's lock guards it.
type seat struct {
	pool *pool
	// cut ends its holder's business. It must not block, or use the pool.
	cut func()
	// working counts what the server is doing for the holder. If nothing, it has waited since.
	working int
	since   time.Time
}

func newPool(size int, grace time.Duration) *pool {
	return &pool{size: size, grace: grace, line: make(chan struct{}, 1), seats: map[*seat]struct{}{}}
}

// offer reports whether s could be seated at once.
func (p *pool) offer(s *seat) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.seats) >= p.size {
		slowest := p.slowest()
		if slowest == nil || time.Since(slowest.since) < p.grace {
			return false
		}
		delete(p.seats, slowest)
		slowest.cut()
	}
	s.pool, s.since, p.seats[s] = p, time.Now(), struct{}{}
	return true
}

func (p *pool) slowest() (slowest *seat) {
	for s := range p.seats {
		if s.working == 0 && (slowest == nil || s.since.Before(slowest.since)) {
			slowest = s
		}
	}
	return slowest
}

// admit reports whether s could be seated before ctx ended.
func (p *pool) admit(ctx context.Context, s *seat) bool {
	select {
	case p.line <- struct{}{}:
		defer func() { <-p.line }()
	case <-ctx.Done():
		return false
	}
	for !p.offer(s) {
		select {
		case <-time.After(2 * time.Millisecond):
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// work notes that the server begins (1) or ends (-1) some work for the holder.
func (s *seat) work(change int) {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	s.working, s.since = s.working+change, time.Now()
}

func (s *seat) leave() {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	delete(s.pool.seats, s)
}
