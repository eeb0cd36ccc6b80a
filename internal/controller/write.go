package controller

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/davit/davit/provider"
)

const (
	writeTimeout = 5 * time.Minute
	// lateLanding is how long a write that got no answer is still expected to take effect.
	lateLanding = 15 * time.Second
)

// write is a place in a group's queue. Writes to a group go one at a time, in order.
type write struct {
	cloud        *cloud
	record       *groupRecord
	growth       int
	before, done chan struct{}
	// conflicts is how many of the group's writes in a row, this included, found it changed.
	conflicts int
}

// change is one request to the provider.
type change struct {
	send func(context.Context) error
	// landed tells from a later read whether a request with no clear answer took effect.
	landed func(*provider.Group) bool
	// assume makes the group what a success has made it.
	assume func(*provider.Group)
	// patience is how long to go on trying for that read.
	patience time.Duration
}

// begin queues a write that will add so many machines. Plans count them from now on.
func (c *cloud) begin(group string, growth int) *write {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.record(group)
	w := &write{cloud: c, record: r, growth: growth, before: r.last, done: make(chan struct{})}
	r.writes, r.growth, r.last = r.writes+1, r.growth+growth, w.done
	return w
}

// record makes one for a group that has vanished since the plan; the provider will refuse the write.
func (c *cloud) record(group string) *groupRecord {
	if c.groups[group] == nil {
		c.groups[group] = &groupRecord{Group: provider.Group{ID: group, Err: errors.New("it is no longer listed")}}
	}
	return c.groups[group]
}

func (w *write) awaitTurn() {
	if w.before != nil {
		<-w.before
	}
}

// end gives up the place in the queue.
func (w *write) end() {
	w.cloud.mu.Lock()
	w.record.writes, w.record.growth = w.record.writes-1, w.record.growth-w.growth
	w.cloud.mu.Unlock()
	close(w.done)
	w.cloud.changed()
}

// errInDoubt is a write of which it is still not known whether it landed.
var errInDoubt = errors.New("the outcome is unknown")

// do waits for its turn, sends the change and finds out what became of it. Once sent, a change
// runs on under grace after ctx has ended.
func (w *write) do(ctx, grace context.Context, job change) error {
	c, r := w.cloud, w.record
	w.awaitTurn()
	if err := ctx.Err(); err != nil {
		return err
	}
	c.mu.Lock()
	r.sending = true
	id := r.ID
	c.mu.Unlock()

	sendCtx, cancel := context.WithTimeout(grace, writeTimeout)
	err := job.send(sendCtx)
	cancel()
	var fresh *provider.Group
	if err != nil && !answered(err) {
		fresh, err = w.settle(ctx, id, job, err)
	} else if errors.Is(err, provider.ErrConflict) {
		fresh, _ = c.read(ctx, id)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.clock++
	r.sending, r.asOf = false, c.clock
	if r.conflicts++; !errors.Is(err, provider.ErrConflict) {
		r.conflicts = 0
	}
	if w.conflicts = r.conflicts; err == nil {
		job.assume(&r.Group)
		r.growth, w.growth = r.growth-w.growth, 0
	}
	if fresh != nil {
		c.accept(fresh, c.clock)
	} else if errors.Is(err, errInDoubt) {
		r.Err = err // until a read says how things stand
	}
	return err
}

// settle reads the group until it is clear whether the change landed, and returns nil if it did.
func (w *write) settle(ctx context.Context, id string, job change, cause error) (*provider.Group, error) {
	failed := time.Now()
	for pause := 250 * time.Millisecond; ; pause = min(2*pause, 2*time.Second) {
		g, err := w.cloud.read(ctx, id)
		switch {
		case err == nil && job.landed(g):
			return g, nil
		case err == nil && (!unheard(cause) || time.Since(failed) > lateLanding):
			return g, cause
		case time.Since(failed) > max(job.patience, lateLanding) || !sleep(ctx, pause):
			return nil, fmt.Errorf("%w: %w", errInDoubt, cause)
		}
	}
}

// answered reports whether the error promises that nothing was written.
func answered(err error) bool {
	return slices.ContainsFunc([]error{provider.ErrConflict, provider.ErrThrottled, provider.ErrRefused, provider.ErrOutOfCapacity},
		func(known error) bool { return errors.Is(err, known) })
}

// transient reports whether the error is about reaching the provider, and not about the group.
// The stock protocol can only say "throttled" with a code that promises nothing about the write.
func transient(err error) bool {
	return unheard(err) || errors.Is(err, provider.ErrThrottled) || status.Code(err) == codes.ResourceExhausted && !answered(err)
}

// unheard reports whether the provider gave no answer at all, so that the write may yet land.
func unheard(err error) bool {
	var network net.Error
	code := status.Code(err)
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) ||
		errors.As(err, &network) || code == codes.Unavailable || code == codes.DeadlineExceeded || code == codes.Canceled
}

// removing is the change that deletes machines.
func (c *cloud) removing(group string, machines []provider.Machine) change {
	var before provider.Group
	return change{
		send: func(ctx context.Context) error {
			before = c.latest(group)
			return c.provider.Remove(ctx, group, machines)
		},
		landed: func(now *provider.Group) bool {
			// Some providers lower the target at once, and list the machines as running for a while yet.
			if now.Target <= before.Target-len(machines) {
				return true
			}
			// A machine that is listed under another id than its node's shows only in the target.
			return !slices.ContainsFunc(machines, func(m provider.Machine) bool { return runs(now, m.ID) }) &&
				(runs(&before, machines[0].ID) || now.Target < before.Target)
		},
		assume: func(*provider.Group) {
			r := c.record(group)
			if r.removed == nil {
				r.removed = map[string]time.Time{}
			}
			for _, m := range machines {
				if r.removed[m.ID] = time.Now(); m.Node != nil {
					c.answers[m.Node.Name] = answer{providerID: m.Node.ProviderID, until: time.Now().Add(removedFor)}
				}
			}
			r.Target = max(0, r.Target-len(machines))
			r.markRemoved()
		},
	}
}

func runs(g *provider.Group, id string) bool {
	return slices.ContainsFunc(g.Instances, func(i provider.Instance) bool { return i.ID == id && i.State != provider.Deleting })
}
