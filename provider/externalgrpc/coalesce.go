package externalgrpc

import (
	"context"
	"sync"
	"sync/atomic"
)

// coalescer lets concurrent callers share a costly read. Unlike singleflight, it never hands a
// caller a result that began too early, which might miss the caller's own write.
type coalescer[T any] struct {
	init    sync.Once
	gate    chan struct{}
	started atomic.Uint64

	// The gate guards these.
	number uint64
	value  T
}

// mark stands for the present moment in a call of since.
func (c *coalescer[T]) mark() uint64 { return c.started.Load() }

// since returns the result of a read that began after the mark.
func (c *coalescer[T]) since(ctx context.Context, mark uint64, read func(context.Context) (T, error)) (T, error) {
	c.init.Do(func() { c.gate = make(chan struct{}, 1) })
	select {
	case c.gate <- struct{}{}:
		defer func() { <-c.gate }()
	case <-ctx.Done():
		var none T
		return none, ctx.Err()
	}
	if c.number > mark {
		return c.value, nil
	}
	number := c.started.Add(1)
	value, err := read(ctx)
	if err == nil {
		c.number, c.value = number, value
	}
	return value, err
}
