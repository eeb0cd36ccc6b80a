package externalgrpc

import (
	"context"
	"errors"
	"hash/fnv"
	"sync/atomic"
	"time"

	"github.com/davit/davit/provider/internal/kit"
)

// detailLife is how long an answer is kept, on average.
const detailLife = 10 * time.Minute

// detail is a group's answer to an optional call that seldom changes.
type detail[T any] = kit.Memo[string, T]

// pass is one round of reads.
type pass struct {
	notices *kit.Notices
	// rereads is how many more expired answers may be asked for, which caps the calls of a round
	// even if all expire or fail together. First reads are free.
	rereads atomic.Int64
}

// recall returns a detail, reading it if that is due. Unimplemented gives the zero value.
func recall[T any](ctx context.Context, p *pass, d *detail[T], group, what string, read func() (T, error)) (T, error) {
	if last, err := d.Peek(group); !errors.Is(err, kit.ErrPending) && d.Due(group) && p.rereads.Add(-1) < 0 {
		return last, err
	}
	return d.GetFor(ctx, group, func() (T, time.Duration, error) {
		value, err := read()
		if unimplemented(err) {
			return value, staggered(askAgainAfter, group+what), nil
		}
		if err != nil && ctx.Err() == nil {
			p.notices.Warn("the provider did not give its "+what+"; asking again later", "group", group, "error", err)
		}
		return value, staggered(detailLife, group+what), err
	})
}

// staggered spreads lives evenly from a half to one and a half of the given one.
func staggered(life time.Duration, key string) time.Duration {
	h := fnv.New32a()
	h.Write([]byte(key))
	return life/2 + life/1000*time.Duration(h.Sum32()%1000)
}
