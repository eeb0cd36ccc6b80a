package externalgrpc

import (
	"context"
	"hash/fnv"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// cacheLife is how long an answer is kept, on average.
	cacheLife  = 10 * time.Minute
	firstRetry = 5 * time.Second
	lastRetry  = 5 * time.Minute
)

// cached is the answer to an optional call that seldom changes.
type cached[T any] struct {
	current atomic.Pointer[answer[T]]

	mu    sync.Mutex // held during the call
	due   time.Time
	pause time.Duration // before the next retry; zero unless the last call failed
}

type answer[T any] struct {
	value T
	// err is why there has never been an answer. A failed re-read keeps the one before.
	err error
}

// pass is one round of reads.
type pass struct {
	now time.Time
	log *slog.Logger
	// rereads is how many more expired answers may be asked for, which caps the calls of a round
	// even if all expire or fail together. First reads are free.
	rereads atomic.Int64
}

func (c *cached[T]) latest() answer[T] {
	if a := c.current.Load(); a != nil {
		return *a
	}
	return answer[T]{}
}

// get returns the answer, reading it if it is due. Unimplemented gives the zero value.
func (c *cached[T]) get(ctx context.Context, p *pass, group, what string, read func() (T, error)) (T, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := c.current.Load()
	if before != nil && (p.now.Before(c.due) || p.rereads.Add(-1) < 0) {
		return before.value, before.err
	}
	value, err := read()
	switch {
	case err == nil || unimplemented(err):
		life := cacheLife
		if err != nil {
			life = askAgainAfter
		}
		c.due, c.pause = p.now.Add(staggered(life, group+what)), 0
		c.current.Store(&answer[T]{value: value})
	case ctx.Err() != nil:
		return value, err
	default:
		if c.pause == 0 {
			p.log.Warn("the provider did not give its "+what+"; asking again later", "group", group, "error", err)
		}
		c.pause = min(max(2*c.pause, firstRetry), lastRetry)
		c.due = p.now.Add(c.pause)
		if before == nil || before.err != nil {
			c.current.Store(&answer[T]{err: err})
		}
	}
	latest := c.latest()
	return latest.value, latest.err
}

// staggered spreads lives evenly from a half to one and a half of the given one.
func staggered(life time.Duration, key string) time.Duration {
	h := fnv.New32a()
	h.Write([]byte(key))
	return life/2 + life/1000*time.Duration(h.Sum32()%1000)
}
