package gce

import (
	"sync"
	"time"
)

const (
	// Templates and machine types are immutable, but a name can be deleted and used again.
	memoLifetime = 30 * time.Minute
	// memoRetry spaces the attempts to renew a value during an outage.
	memoRetry = time.Minute
)

// memo remembers what seldom changes. Callers that want the same key share one read, and the last
// good value outlasts a failed renewal.
type memo[K comparable, V any] struct {
	entries sync.Map // K -> *memoEntry[V]
}

type memoEntry[V any] struct {
	sync.Mutex
	value   V
	expires time.Time
}

func (m *memo[K, V]) get(key K, read func() (V, error)) (V, error) {
	stored, _ := m.entries.LoadOrStore(key, &memoEntry[V]{})
	e := stored.(*memoEntry[V])
	e.Lock()
	defer e.Unlock()
	if time.Now().Before(e.expires) {
		return e.value, nil
	}
	value, err := read()
	switch {
	case err == nil:
		e.value, e.expires = value, time.Now().Add(memoLifetime)
	case e.expires.IsZero():
		return value, err
	default:
		e.expires = time.Now().Add(memoRetry)
	}
	return e.value, nil
}
