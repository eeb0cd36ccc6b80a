package kit

import (
	"cmp"
	"context"
	"errors"
	"time"
)

const (
	firstPause       = 5 * time.Second
	longestMemoPause = time.Minute
)

// ErrPending is the error for a key whose first read has not ended.
var ErrPending = errors.New("not read yet")

// kept is the last good answer for a key, and when to read it again.
type kept[V any] struct {
	value V
	known bool
	err   error
	due   time.Time
	pause time.Duration
}

func (k *kept[V]) answer() (V, error) {
	if k.known {
		return k.value, nil
	}
	return k.value, cmp.Or(k.err, ErrPending)
}

func (k *kept[V]) fail(err error, now time.Time, longest time.Duration) {
	k.pause = min(max(2*k.pause, firstPause), longest)
	k.err, k.due = err, now.Add(k.pause)
}

// Memo keeps answers that seldom change. Callers that want the same key share one read. If a read
// fails, the answer before it serves, so an error means that there has never been one. The next try
// waits 5 s, doubling up to a minute. The zero Memo is ready for use.
type Memo[K comparable, V any] struct {
	// Now, if set, replaces the clock.
	Now func() time.Time

	table table[K, kept[V]]
}

func (m *Memo[K, V]) now() time.Time {
	if m.Now != nil {
		return m.Now()
	}
	return time.Now()
}

// Get returns the key's answer, after calling read if that is due. A new answer is kept for life.
// read should use ctx: a failure after ctx has ended is not held against the key.
func (m *Memo[K, V]) Get(ctx context.Context, key K, life time.Duration, read func() (V, error)) (V, error) {
	return m.GetFor(ctx, key, func() (V, time.Duration, error) {
		value, err := read()
		return value, life, err
	})
}

// GetFor is [Memo.Get] for a life that depends on the answer.
func (m *Memo[K, V]) GetFor(ctx context.Context, key K, read func() (V, time.Duration, error)) (V, error) {
	if !m.Due(key) {
		return m.Peek(key)
	}
	release, err := m.table.takeTurn(ctx, key, m.now())
	if err == nil {
		defer release()
		err = m.renew(ctx, key, read)
	}
	value, unknown := m.Peek(key)
	if unknown != nil {
		return value, cmp.Or(err, unknown)
	}
	return value, nil
}

func (m *Memo[K, V]) renew(ctx context.Context, key K, read func() (V, time.Duration, error)) error {
	if !m.Due(key) {
		return nil
	}
	value, life, err := read()
	now := m.now()
	m.table.update(key, now, func(k *kept[V]) {
		if err == nil {
			*k = kept[V]{value: value, known: true, due: now.Add(life)}
		} else if ctx.Err() == nil {
			k.fail(err, now, longestMemoPause)
		}
	})
	return err
}

// Due reports whether Get would read.
func (m *Memo[K, V]) Due(key K) bool {
	now := m.now()
	return !now.Before(m.table.load(key, now).due)
}

// Peek returns the key's answer, however old, and never reads or waits. The error is [ErrPending]
// if there has been no read.
func (m *Memo[K, V]) Peek(key K) (V, error) {
	k := m.table.load(key, m.now())
	return k.answer()
}
