package kit

import (
	"cmp"
	"context"
	"time"
)

const (
	parallelReads          = 4
	longestBackgroundPause = 5 * time.Minute
)

// Source tells a [Background] how to read. Read and Life are required.
type Source[K comparable, V any] struct {
	Read func(ctx context.Context, key K) (V, error)
	// Life is how long an answer serves before it is read again.
	Life time.Duration
	// Timeout bounds one read. The default is a minute.
	Timeout time.Duration
	// Patience is how long Get may wait for a key's first read, counted from when the key was first
	// asked for. It lets a command that lists groups only once have answers too.
	Patience time.Duration
	// Failed is told of each failed read, except at shutdown.
	Failed func(key K, err error)
	// Denied recognises an error that every key would get and that no retry mends, such as a
	// missing permission. After one, nothing is read for Life.
	Denied func(error) bool
}

// Background keeps answers as [Memo] does, but reads them in the background, four at a
// time. After a failure, the key's next try waits 5 s, doubling up to 5 minutes. A key is only
// read when it is asked for.
type Background[K comparable, V any] struct {
	lifetime context.Context
	source   Source[K, V]
	slots    chan struct{}
	table    table[K, awaited[V]]
	// The table's lock guards these.
	denial      error
	deniedUntil time.Time
}

type awaited[V any] struct {
	kept[V]
	reading bool
	// first ends when the first read does, or the patience for it.
	first context.Context
}

// NewBackground returns a cache whose reads stop when lifetime ends.
func NewBackground[K comparable, V any](lifetime context.Context, source Source[K, V]) *Background[K, V] {
	return &Background[K, V]{lifetime: lifetime, source: source, slots: make(chan struct{}, parallelReads)}
}

// Start begins the reads that are due, and does not wait. Call it before a series of Gets, so that
// together they wait for one Patience at most.
func (b *Background[K, V]) Start(keys ...K) {
	now := time.Now()
	for _, key := range keys {
		b.table.update(key, now, func(a *awaited[V]) {
			if a.reading || now.Before(a.due) {
				return
			}
			a.reading = true
			ended := func() {}
			if a.first == nil {
				a.first, ended = context.WithTimeout(b.lifetime, b.source.Patience)
			}
			go b.renew(key, ended)
		})
	}
}

// Get returns the key's last good answer, and starts a read if one is due. If there has never been
// an answer, the error is the last read's, or [ErrPending].
func (b *Background[K, V]) Get(ctx context.Context, key K) (V, error) {
	b.Start(key)
	if first := b.table.load(key, time.Now()).first; first != nil {
		select {
		case <-first.Done():
		case <-ctx.Done():
		}
	}
	a := b.table.load(key, time.Now())
	return a.answer()
}

func (b *Background[K, V]) renew(key K, ended func()) {
	defer ended()
	b.slots <- struct{}{}
	defer func() { <-b.slots }()
	if b.skipIfDenied(key) {
		return
	}
	ctx, cancel := context.WithTimeout(b.lifetime, cmp.Or(b.source.Timeout, time.Minute))
	defer cancel()
	value, err := b.source.Read(ctx, key)
	if err != nil && b.source.Failed != nil && b.lifetime.Err() == nil {
		b.source.Failed(key, err)
	}
	now := time.Now()
	b.table.update(key, now, func(a *awaited[V]) {
		a.reading = false
		if err == nil {
			a.kept = kept[V]{value: value, known: true, due: now.Add(b.source.Life)}
			return
		}
		a.fail(err, now, longestBackgroundPause)
		if b.source.Denied != nil && b.source.Denied(err) {
			b.denial, b.deniedUntil = err, now.Add(b.source.Life)
		}
	})
}

func (b *Background[K, V]) skipIfDenied(key K) (skipped bool) {
	now := time.Now()
	b.table.update(key, now, func(a *awaited[V]) {
		skipped = now.Before(b.deniedUntil)
		if skipped {
			a.reading, a.err, a.due = false, b.denial, b.deniedUntil
		}
	})
	return skipped
}
