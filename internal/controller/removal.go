package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan/disrupt"
	"github.com/davit/davit/internal/reason"
	"github.com/davit/davit/provider"
)

// removal is the draining and deletion of one node, or of all of a group that only goes as a whole.
type removal struct {
	group  *fleet.Group
	nodes  []*drain
	cancel context.CancelCauseFunc
	// committed is set, under the controller's lock, once a plan can no longer call it off.
	committed bool
}

// errCalledOff is a removal that a later plan thought better of.
var errCalledOff = errors.New("called off")

func (c *controller) startRemoval(ctx context.Context, g *fleet.Group, nodes ...*disrupt.Removal) {
	ctx, cancel := context.WithCancelCause(ctx)
	r := &removal{group: g, cancel: cancel}
	c.mu.Lock()
	for _, node := range nodes {
		r.nodes, c.removals[node.Node.Name] = append(r.nodes, &drain{controller: c, Removal: node, group: g}), r
	}
	c.mu.Unlock()
	c.tasks.Go(func() {
		defer cancel(nil)
		c.finishRemoval(ctx, r, c.runRemoval(ctx, r))
	})
}

// each runs one stage on all the nodes at once.
func (r *removal) each(ctx context.Context, stage func(*drain, context.Context) error) error {
	nodes, ctx := errgroup.WithContext(ctx)
	for _, d := range r.nodes {
		nodes.Go(func() error { return stage(d, ctx) })
	}
	return nodes.Wait()
}

func (c *controller) runRemoval(ctx context.Context, r *removal) error {
	if err := r.each(ctx, (*drain).vet); err != nil {
		return err
	}
	if err := r.each(ctx, (*drain).taint); err != nil {
		return err
	}
	if !sleep(ctx, c.Drain.AfterTaint) {
		return ctx.Err()
	}
	if err := c.empty(ctx, r); err != nil {
		return err
	}
	if err := r.each(ctx, (*drain).awaitHolders); err != nil {
		return err
	}
	return c.deleteMachines(ctx, r)
}

func (c *controller) empty(ctx context.Context, r *removal) error {
	if slices.ContainsFunc(r.nodes, func(d *drain) bool { return len(d.Pods) > 0 }) {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case c.drains <- struct{}{}:
			defer func() { <-c.drains }()
		}
	}
	if err := r.each(ctx, (*drain).recheck); err != nil {
		return err
	}
	c.mu.Lock()
	r.committed = ctx.Err() == nil
	c.mu.Unlock()
	if !r.committed {
		return ctx.Err()
	}
	c.wakeUp(false)
	return r.each(ctx, (*drain).evictAll)
}

func (c *controller) finishRemoval(ctx context.Context, r *removal, err error) {
	if err != nil && !errors.Is(err, errInDoubt) && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	// A machine that may be on its way out must take no new pods. The next plan looks at it again.
	if err != nil && !errors.Is(err, errInDoubt) {
		_ = r.each(c.grace, func(d *drain, ctx context.Context) error {
			if d.tainted {
				c.release(ctx, &disrupt.Release{Node: d.Node.Name, Reason: reason.Reason{Code: reason.RecentlyFailed, Text: err.Error()}})
			}
			return nil
		})
	}
	c.mu.Lock()
	for _, d := range r.nodes {
		if delete(c.removals, d.Node.Name); err != nil && !errors.Is(err, errCalledOff) && !errors.Is(err, errInDoubt) {
			c.failures = append(c.failures, fleet.Failure{Group: r.group.ID, Node: d.Node.Name, Message: err.Error(), Harmless: !r.committed, Transient: transient(err)})
		}
	}
	c.mu.Unlock()
	for _, d := range r.nodes {
		if d.begun {
			c.report(engine.Action{Kind: engine.Removed, Group: r.group, Removal: d.Removal, Err: err})
		} else if ctx.Err() == nil {
			c.Log.Info("Keeping node", "node", d.Node.Name, "reason", err)
		}
	}
	c.wakeUp(true)
}

// callOff stops a removal that has evicted nothing, or cleans up after one that nobody is running.
func (c *controller) callOff(ctx context.Context, release *disrupt.Release) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r := c.removals[release.Node]; r != nil {
		if !r.committed {
			r.cancel(fmt.Errorf("%w: %s", errCalledOff, release.Reason))
		}
		return
	}
	c.removals[release.Node] = &removal{cancel: func(error) {}}
	c.tasks.Go(func() {
		if !c.release(ctx, release) {
			sleep(ctx, repairPause)
		}
		c.mu.Lock()
		delete(c.removals, release.Node)
		c.mu.Unlock()
		c.wakeUp(true)
	})
}

// awaitHolders waits for other controllers to lift their delay-deletion annotations.
func (d *drain) awaitHolders(ctx context.Context) error {
	for deadline := time.Now().Add(d.Drain.DelayTimeout); time.Now().Before(deadline); {
		node, err := d.freshNode(ctx)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(slices.Collect(maps.Keys(node.Annotations)), func(key string) bool { return strings.HasPrefix(key, cluster.DelayDeletionPrefix) }) {
			return nil
		}
		if !sleep(ctx, min(time.Second, time.Until(deadline))) {
			return ctx.Err()
		}
	}
	return nil
}

// batch gathers the removals of a group that are ready at about the same time, for one call.
type batch struct {
	removals []*removal
	results  map[*removal]error
	done     chan struct{}
}

// deleteAttempts is how often a deletion is sent that is known not to have landed.
const deleteAttempts = 3

func (c *controller) deleteMachines(ctx context.Context, r *removal) (err error) {
	for attempt := range deleteAttempts {
		if !sleep(ctx, time.Duration(attempt)*2*time.Second) {
			break
		}
		err = c.joinBatch(ctx, r)
		if errors.Is(err, errInDoubt) || !transient(err) && !errors.Is(err, provider.ErrConflict) {
			return err
		}
	}
	return errors.Join(err, ctx.Err())
}

func (c *controller) joinBatch(ctx context.Context, r *removal) error {
	c.cloud.mu.Lock()
	record := c.cloud.record(r.group.ID)
	b, leads := record.batch, record.batch == nil
	if leads {
		b = &batch{results: map[*removal]error{}, done: make(chan struct{})}
		record.batch = b
	}
	b.removals = append(b.removals, r)
	c.cloud.mu.Unlock()
	if leads {
		// Even with no interval set, nodes that were tainted together finish within moments of each other.
		sleep(ctx, max(c.Drain.BatchInterval, 50*time.Millisecond))
		c.sendBatch(ctx, r.group, record, b)
	}
	<-b.done
	return b.results[r]
}

func (c *controller) sendBatch(ctx context.Context, g *fleet.Group, record *groupRecord, b *batch) {
	defer close(b.done)
	w := c.cloud.begin(g.ID, 0)
	defer w.end()
	w.awaitTurn()
	c.cloud.mu.Lock()
	record.batch = nil
	c.cloud.mu.Unlock()

	// The last look comes after every wait, with nothing between it and the call.
	var machines []provider.Machine
	for _, r := range b.removals {
		if b.results[r] = r.each(ctx, (*drain).confirmEmpty); b.results[r] == nil {
			for _, d := range r.nodes {
				machines = append(machines, d.Machine)
			}
		}
	}
	if len(machines) == 0 {
		return
	}
	job := c.cloud.removing(g.ID, machines)
	job.patience = g.Settings.MaxNodeProvisionTime
	before := c.cloud.latest(g.ID)
	err := w.do(ctx, c.grace, job)
	if err != nil && len(machines) > 1 && !answered(err) && !errors.Is(err, errInDoubt) && lostAny(before, c.cloud.latest(g.ID), machines) {
		err = fmt.Errorf("%w: only some machines went: %w", errInDoubt, err)
	}
	for r, earlier := range b.results {
		if earlier == nil {
			b.results[r] = err
		}
	}
}

func (c *cloud) latest(group string) provider.Group {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.record(group).Group
}

func lostAny(before, now provider.Group, machines []provider.Machine) bool {
	return now.Target < before.Target || slices.ContainsFunc(machines, func(m provider.Machine) bool { return !runs(&now, m.ID) })
}
