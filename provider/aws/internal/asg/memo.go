package asg

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"
)

// After a failed read, the next try waits this long.
const retryAfter = 10 * time.Second

// memo keeps answers that seldom change. If one cannot be renewed, the old one serves.
type memo[V any] struct {
	reading singleflight.Group
	mu      sync.Mutex
	entries map[string]memoEntry[V]
}

type memoEntry[V any] struct {
	value   V
	known   bool
	err     error
	expires time.Time
}

func (m *memo[V]) get(ctx context.Context, key string, life time.Duration, read func() (V, error)) (V, error) {
	_, _, _ = m.reading.Do(key, func() (any, error) {
		if m.due(key) {
			value, err := read()
			m.put(ctx, key, life, value, err)
		}
		return nil, nil
	})
	return m.peek(key)
}

func (m *memo[V]) due(key string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return time.Now().After(m.entries[key].expires)
}

func (m *memo[V]) peek(key string) (V, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	e := m.entries[key]
	return e.value, e.err
}

func (m *memo[V]) put(ctx context.Context, key string, life time.Duration, value V, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.entries == nil {
		m.entries = map[string]memoEntry[V]{}
	}
	e := m.entries[key]
	if err == nil {
		e = memoEntry[V]{value: value, known: true, expires: time.Now().Add(life)}
	} else {
		if !e.known {
			e.err = err
		}
		if ctx.Err() == nil {
			e.expires = time.Now().Add(retryAfter)
		}
	}
	m.entries[key] = e
}

// inParallel runs do(0) to do(n-1), few enough at once to stay clear of the API's rate limits.
func inParallel(n int, do func(i int)) {
	var workers errgroup.Group
	workers.SetLimit(8)
	for i := range n {
		workers.Go(func() error { do(i); return nil })
	}
	_ = workers.Wait()
}
