package vm

import (
	"sync"
	"time"
)

// errorTTL keeps a thousand Nodes from each repeating a call that has just failed.
const errorTTL = 2 * time.Second

// reading is the outcome of one call, and when it began.
type reading[V any] struct {
	value V
	err   error
	began time.Time
}

// cache shares calls between callers, each of which says how fresh an answer it needs.
type cache[K comparable, V any] struct {
	mu      sync.Mutex
	entries map[K]*entry[V]
}

type entry[V any] struct {
	used time.Time // guarded by the cache's lock

	mu    sync.Mutex
	last  reading[V]
	ended time.Time
}

// get returns a reading that began at or after since. read is given the one before it.
func (c *cache[K, V]) get(key K, since time.Time, read func(previous reading[V]) (V, error)) reading[V] {
	e := c.entry(key)
	e.mu.Lock()
	defer e.mu.Unlock()
	stale := e.last.began.Before(since) || e.last.began.IsZero()
	if stale || e.last.err != nil && time.Since(e.ended) > errorTTL {
		began := time.Now()
		value, err := read(e.last)
		e.last, e.ended = reading[V]{value, err, began}, time.Now()
	}
	return e.last
}

func (c *cache[K, V]) entry(key K) *entry[V] {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entries[key]
	if e == nil {
		if c.entries == nil {
			c.entries = map[K]*entry[V]{}
		}
		for other, old := range c.entries {
			if time.Since(old.used) > time.Hour {
				delete(c.entries, other)
			}
		}
		e = &entry[V]{}
		c.entries[key] = e
	}
	e.used = time.Now()
	return e
}
