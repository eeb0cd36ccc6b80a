// Package controller runs the planner against a live cluster, and carries its plans out.
//
// One goroutine plans, whenever something calls for it. Everything slow happens elsewhere and
// reports back: reads of the provider, writes to it (one at a time for each group), drains, hints,
// soft taints and the search for consolidation.
package controller

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/plan/disrupt"
)

// stopTimeout is how long a stop may take to undo taints and see writes to the provider through.
const stopTimeout = 20 * time.Second

type controller struct {
	Config
	*view
	feeds  []*feed
	loaded atomic.Bool
	cloud  *cloud
	lull   lull
	waits  waits

	// wake makes the loop look at its timers again; changed and wantsFull say that it has work.
	wake               chan struct{}
	changed, wantsFull atomic.Bool
	// tasks are the goroutines that a stop waits for, and grace is their context while it does.
	tasks sync.WaitGroup
	grace context.Context

	mu       sync.Mutex
	failures []fleet.Failure
	removals map[string]*removal
	proposal *disrupt.Proposal

	drains chan struct{} // one token for each drain under way
	// These take the latest plan to their workers.
	toHints, toShun chan *plan.Plan
	toSearch        chan plan.Input
	previewed       map[string]bool
}

// Run autoscales until ctx ends, and then undoes what it had begun. Call it only while leading.
func Run(ctx context.Context, config Config) error {
	c := newController(config)
	grace, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(stopTimeout, cancel) })()
	c.grace = grace

	missing, err := Missing(ctx, c.Client, Permissions(c.Config))
	for ; err != nil && sleep(ctx, 2*time.Second); missing, err = Missing(ctx, c.Client, Permissions(c.Config)) {
		c.publish(engine.Pass{Err: err})
	}
	if err != nil {
		return nil // stopped while the API server was away
	}
	kinds, err := readable(&c.Config, missing)
	if err != nil {
		return err
	}
	for _, k := range kinds {
		f := newFeed(c.Client, k, c.receive, func() { c.wakeUp(true) })
		c.feeds = append(c.feeds, f)
		go f.run(ctx)
	}
	go c.cloud.follow(ctx, c.ScanInterval, c.loaded.Load)
	if !c.DryRun {
		c.tasks.Go(func() { c.runHints(ctx) })
		go c.runShun(ctx)
	}
	go c.runSearch(ctx)
	c.loop(ctx)
	c.tasks.Wait()
	return nil
}

func newController(config Config) *controller {
	if config.Log == nil {
		config.Log = slog.Default()
	}
	c := &controller{Config: config, view: newView(), wake: make(chan struct{}, 1), removals: map[string]*removal{},
		drains:  make(chan struct{}, max(1, config.Plan.ScaleDown.MaxDrains)),
		toHints: make(chan *plan.Plan, 1), toShun: make(chan *plan.Plan, 1), toSearch: make(chan plan.Input, 1)}
	c.waits.since = map[cluster.Name]time.Time{}
	c.cloud = newCloud(config.Provider, c.store, config.Log, func() { c.wakeUp(false) })
	return c
}

func (c *controller) wakeUp(full bool) {
	if c.changed.Store(true); full {
		c.wantsFull.Store(true)
	}
	nudge(c.wake)
}

func (c *controller) loop(ctx context.Context) {
	memory := plan.NewMemory(c.Backoffs)
	// A pass is followed by a rest in proportion to its length, so that no cluster keeps a core busy.
	var rested, restedFull, alarm, alarmFull time.Time
	scan, idleSince := time.Now().Add(c.ScanInterval), time.Now()
	for ctx.Err() == nil {
		now := time.Now()
		fullAt := earliest(scan, alarmFull)
		if c.wantsFull.Load() {
			fullAt = now
		}
		if fullAt.Before(restedFull) {
			fullAt = restedFull
		}
		quickAt := earliest(c.lull.end(), alarm)
		if c.changed.Load() {
			quickAt = now
		}
		if !quickAt.IsZero() && quickAt.Before(rested) {
			quickAt = rested
		}
		if wait := earliest(fullAt, quickAt).Sub(now); wait > 0 {
			select {
			case <-ctx.Done():
			case <-c.wake:
			case <-time.After(wait):
			}
			continue
		}
		full := !fullAt.After(now)
		if c.changed.Store(false); full {
			c.wantsFull.Store(false)
		}
		made := c.pass(ctx, memory, full, now.Sub(idleSince))
		idleSince, alarm = time.Now(), time.Time{}
		took := idleSince.Sub(now)
		if made != nil {
			memory, alarm = made.Memory, made.Wake
		}
		if rested = idleSince.Add(min(took, 200*time.Millisecond) + 20*time.Millisecond); full {
			scan, restedFull, alarmFull = now.Add(c.ScanInterval), idleSince.Add(min(5*took+100*time.Millisecond, c.ScanInterval)), alarm
		}
	}
}

// pass plans once and acts. It returns nil if the cluster or the cloud is not known well enough.
func (c *controller) pass(ctx context.Context, memory *plan.Memory, full bool, waited time.Duration) *plan.Plan {
	hold := c.lull.holds(time.Now())
	if err := c.unready(); err != nil {
		if full && !errors.Is(err, errLoading) {
			c.publish(engine.Pass{Err: err, Waited: waited})
		}
		return nil
	}
	in := plan.Input{Memory: memory, GrowOnly: !full, HoldPurchases: hold, Priorities: *c.priorities.Load(), Advisor: c.advisor(ctx)}
	// What is in flight is read before what it changes, so that nothing falls between the two.
	c.mu.Lock()
	in.Removing = make(map[string]bool, len(c.removals))
	for name, r := range c.removals {
		in.Removing[name] = r.committed
	}
	if in.Cloud = c.cloud.state(); full {
		in.Proposal, c.proposal = c.proposal, nil
	}
	in.Failures, c.failures = c.failures, nil
	c.mu.Unlock()
	in.Cluster, in.Now = c.store.Snapshot(), time.Now()

	made := plan.Make(in, c.Plan)
	pass := engine.Pass{Input: in, Plan: made, Waited: waited, Took: time.Since(in.Now)}
	pass.Refresh, pass.CloudErr = c.cloud.lastRead()
	if c.DryRun {
		c.preview(made)
	} else {
		c.act(ctx, made)
	}
	if full && c.Plan.ScaleDown.Consolidation.Enabled && made.Step == nil && len(made.Removals) == 0 {
		in.Memory, in.Failures = made.Memory, nil
		offer(c.toSearch, in)
	}
	c.cloud.chaseStrangers(made, in.Now)
	c.publish(pass)
	return made
}

func (c *controller) unready() error {
	for _, f := range c.feeds {
		if err := f.err(); err != nil {
			return err
		}
	}
	if !c.loaded.Swap(true) {
		nudge(c.cloud.again)
	}
	return c.cloud.unknown()
}

func (c *controller) runSearch(ctx context.Context) {
	cursor := 0
	for {
		select {
		case <-ctx.Done():
			return
		case in := <-c.toSearch:
			found := plan.Search(in, c.Plan, cursor)
			cursor = found.Cursor
			c.mu.Lock()
			c.proposal = found.Proposal
			c.mu.Unlock()
			// The next scan checks it, which also paces a proposal that keeps being turned down.
			sleep(ctx, min(time.Since(in.Now), c.ScanInterval))
		}
	}
}

func (c *controller) fail(f fleet.Failure) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failures = append(c.failures, f)
}

func (c *controller) publish(pass engine.Pass) {
	for _, o := range c.Observers {
		o.Planned(pass)
	}
}

func (c *controller) report(a engine.Action) {
	a.Time, a.DryRun = time.Now(), c.DryRun
	for _, o := range c.Observers {
		o.Acted(a)
	}
}

// sleep reports whether ctx outlasted the pause.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func nudge(signal chan struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// offer replaces what waits in a channel of one place, which only the caller sends on.
func offer[T any](latest chan T, value T) {
	select {
	case <-latest:
	default:
	}
	latest <- value
}
