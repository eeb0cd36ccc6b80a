package kit

import (
	"context"
	"maps"
	"sync"
	"time"
)

const forgetAfter = time.Hour

// table holds a cache's entries. Its zero value is empty.
type table[K comparable, S any] struct {
	// mu guards the table and each entry's state. It is never held during a read.
	mu      sync.Mutex
	entries map[K]*entry[S]
	swept   time.Time
}

type entry[S any] struct {
	state S
	used  time.Time
	// turn is full while the key is being read.
	turn chan struct{}
}

// entry finds or makes a key's entry. The caller holds mu.
func (t *table[K, S]) entry(key K, now time.Time) *entry[S] {
	e := t.entries[key]
	if e == nil {
		if t.entries == nil {
			t.entries = map[K]*entry[S]{}
		}
		e = &entry[S]{turn: make(chan struct{}, 1)}
		t.entries[key] = e
	}
	e.used = now
	if now.Sub(t.swept) > forgetAfter {
		t.swept = now
		maps.DeleteFunc(t.entries, func(_ K, old *entry[S]) bool { return now.Sub(old.used) > forgetAfter })
	}
	return e
}

func (t *table[K, S]) load(key K, now time.Time) S {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.entry(key, now).state
}

func (t *table[K, S]) update(key K, now time.Time, change func(*S)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change(&t.entry(key, now).state)
}

// takeTurn waits until nobody else is reading the key.
func (t *table[K, S]) takeTurn(ctx context.Context, key K, now time.Time) (release func(), err error) {
	t.mu.Lock()
	turn := t.entry(key, now).turn
	t.mu.Unlock()
	select {
	case turn <- struct{}{}:
		return func() { <-turn }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
