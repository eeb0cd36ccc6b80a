package instance

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// An error or an absence is shared for this long: enough for the callers of one burst.
	setbackLife = 2 * time.Second
	// Nothing asks for an answer this old, so it is dropped.
	answerLife = 5 * time.Minute
	// Beyond a burst, rounds are spaced out, so that a stream of questions gathers between them.
	roundGap   = 2 * time.Second
	roundBurst = 10
)

// Batch answers questions about one key with calls about many. Kubernetes' controllers ask about
// Nodes one by one, so waiting for questions to pile up is not enough: each round also reads the
// keys that the caller expects to be asked about next.
type Batch[K comparable, V any] struct {
	size  int
	fetch func(context.Context, []K) (map[K]*V, error)
	pace  *rate.Limiter
	// turn is held for a round. Those who wait for it often find their answer when they get it.
	turn chan struct{}

	mu      sync.Mutex
	answers map[K]answer[V]
}

type answer[V any] struct {
	value *V
	err   error
	at    time.Time
	// slack lets the answers of a long round last longer, so that rounds never run back to back.
	slack time.Duration
}

// NewBatch makes a Batch whose fetch is given at most size keys, and leaves out those that do not exist.
func NewBatch[K comparable, V any](size int, fetch func(context.Context, []K) (map[K]*V, error)) *Batch[K, V] {
	return &Batch[K, V]{
		size: size, fetch: fetch, pace: rate.NewLimiter(rate.Every(roundGap), roundBurst),
		turn: make(chan struct{}, 1), answers: map[K]answer[V]{},
	}
}

// Get returns a value about maxAge old at most, or nil if AWS has just said that there is none.
// next is only called if AWS must be asked.
func (b *Batch[K, V]) Get(ctx context.Context, key K, maxAge time.Duration, next func() []K) (*V, error) {
	if a, ok := b.recall(key, maxAge); ok {
		return a.value, a.err
	}
	select {
	case b.turn <- struct{}{}:
		defer func() { <-b.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if a, ok := b.recall(key, maxAge); ok {
		return a.value, a.err
	}
	if err := b.pace.Wait(ctx); err != nil {
		return nil, err
	}
	keys, listed := []K{key}, map[K]bool{key: true}
	for _, other := range next() {
		if _, known := b.recall(other, maxAge); !known && !listed[other] {
			keys, listed[other] = append(keys, other), true
		}
	}
	a := b.round(ctx, keys)[key]
	return a.value, a.err
}

func (b *Batch[K, V]) recall(key K, maxAge time.Duration) (answer[V], bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	a, ok := b.answers[key]
	if a.value == nil {
		maxAge = setbackLife
	}
	return a, ok && time.Since(a.at) < maxAge+a.slack
}

// round reads the keys. One failure stands for all that remain: more calls would only add to a throttle.
func (b *Batch[K, V]) round(ctx context.Context, keys []K) map[K]answer[V] {
	found := make(map[K]answer[V], len(keys))
	var err error
	for chunk := range slices.Chunk(keys, b.size) {
		var values map[K]*V
		if err == nil {
			values, err = b.fetch(ctx, chunk)
		}
		for _, key := range chunk {
			found[key] = answer[V]{value: values[key], err: err}
		}
	}
	if ctx.Err() != nil {
		return found // One caller's giving up is no answer for the others.
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	for key, a := range b.answers {
		if now.Sub(a.at) > answerLife {
			delete(b.answers, key)
		}
	}
	for key, a := range found {
		a.at, a.slack = now, time.Duration(len(keys)/b.size)*time.Second
		b.answers[key] = a
	}
	return found
}
