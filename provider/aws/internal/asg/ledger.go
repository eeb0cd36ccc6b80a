package asg

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// For this long after a write, a read that shows an earlier size is taken to be behind.
	readLag = 30 * time.Second
	// After a write with no clear outcome, the next one lets it land before reading.
	settleTime = 5 * time.Second
	// An instance stays listed while its termination hooks run, but then says so itself.
	terminationMemory = 10 * time.Minute
)

// ledger remembers davit's own writes, as the Auto Scaling API's reads may lag behind them.
type ledger struct {
	mu     sync.Mutex
	groups map[string]*entry
}

type entry struct {
	// outdated are the sizes that writes have replaced, until a read shows target.
	outdated   []int
	target     int
	written    time.Time
	terminated map[string]time.Time
	unsure     time.Time
	// A failed launch that began before failuresFrom belongs to an earlier attempt.
	failuresFrom time.Time
	lastFailure  time.Time
}

func newLedger() *ledger {
	return &ledger{groups: map[string]*entry{}}
}

func (l *ledger) with(group string, do func(*entry)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.groups[group] == nil {
		l.groups[group] = &entry{terminated: map[string]time.Time{}}
	}
	do(l.groups[group])
}

// correct takes a size that was just read, and returns the true one and the instances terminated lately.
func (l *ledger) correct(group string, size int) (target int, terminated map[string]bool) {
	target, terminated = size, map[string]bool{}
	l.with(group, func(e *entry) {
		if slices.Contains(e.outdated, size) && size != e.target && time.Since(e.written) < readLag {
			target = e.target
		} else {
			e.outdated = nil
		}
		maps.DeleteFunc(e.terminated, func(_ string, at time.Time) bool { return time.Since(at) > terminationMemory })
		for id := range e.terminated {
			terminated[id] = true
		}
	})
	return target, terminated
}

// resized records a write, and the instances that it terminated.
func (l *ledger) resized(group string, from, to int, terminated ...string) {
	l.with(group, func(e *entry) {
		e.outdated, e.target, e.written = append(e.outdated, from), to, time.Now()
		for _, id := range terminated {
			e.terminated[id] = e.written
		}
	})
}

// grown starts a new attempt to launch, at a time by AWS's clock.
func (l *ledger) grown(group string, at time.Time) {
	l.with(group, func(e *entry) {
		// A reply's Date is rounded, and is written after the size has changed.
		e.failuresFrom = at.Add(-2 * time.Second)
		if e.lastFailure.After(e.failuresFrom) {
			e.failuresFrom = e.lastFailure
		}
	})
}

// current reports whether a failed launch belongs to the latest attempt, and notes it if so.
func (l *ledger) current(group string, started time.Time) (is bool) {
	l.with(group, func(e *entry) {
		if is = started.After(e.failuresFrom); is {
			e.lastFailure = started
		}
	})
	return is
}

// doubt records a write that may or may not have landed.
func (l *ledger) doubt(group string) {
	l.with(group, func(e *entry) { e.unsure = time.Now() })
}

// settle waits until a read would show a write that was in doubt.
func (l *ledger) settle(ctx context.Context, group string) error {
	var wait time.Duration
	l.with(group, func(e *entry) { wait = time.Until(e.unsure.Add(settleTime)) })
	select {
	case <-time.After(wait):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
