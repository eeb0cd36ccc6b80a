package kit

import (
	"context"
	"time"
)

// errorLife keeps a thousand callers from each repeating a call that has just failed.
const errorLife = 2 * time.Second

// Reading is the outcome of one read, and when it began.
type Reading[V any] struct {
	Value V
	Err   error
	Began time.Time

	ended time.Time
}

func (r Reading[V]) serves(since time.Time) bool {
	return r.Began.After(since) && (r.Err == nil || time.Since(r.ended) <= errorLife)
}

// Fresh shares reads between callers, each of which says how recent an answer it needs. Unlike
// singleflight, it never hands over a read that began too early, which might miss the caller's own
// write. The zero Fresh is ready for use.
type Fresh[K comparable, V any] struct {
	table table[K, Reading[V]]
}

// Since returns a reading of the key that began after since, calling read if there is none. read
// is given the reading before it, and should use ctx. A failure is shared too, for 2 s, unless it
// came after its caller's ctx had ended.
func (f *Fresh[K, V]) Since(ctx context.Context, key K, since time.Time, read func(previous Reading[V]) (V, error)) Reading[V] {
	if last := f.table.load(key, time.Now()); last.serves(since) {
		return last
	}
	release, err := f.table.takeTurn(ctx, key, time.Now())
	if err != nil {
		return Reading[V]{Err: err}
	}
	defer release()
	last := f.table.load(key, time.Now())
	if last.serves(since) {
		return last
	}
	next := Reading[V]{Began: time.Now()}
	next.Value, next.Err = read(last)
	next.ended = time.Now()
	if next.Err == nil || ctx.Err() == nil {
		f.table.update(key, next.ended, func(r *Reading[V]) { *r = next })
	}
	return next
}
