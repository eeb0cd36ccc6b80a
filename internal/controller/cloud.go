package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/provider"
)

// readTimeout bounds one read of the provider.
const readTimeout = 2 * time.Minute

// cloud is the provider's groups as last read, with davit's own writes laid over them.
type cloud struct {
	provider provider.Provider
	store    *cluster.Store
	log      *slog.Logger
	changed  func()
	// again asks for a full read.
	again chan struct{}

	mu     sync.Mutex
	groups map[string]*groupRecord
	// clock orders the starts of reads against the ends of writes.
	clock   uint64
	known   bool
	err     error
	took    time.Duration
	chased  time.Time
	answers map[string]answer
}

type groupRecord struct {
	provider.Group
	// asOf is the clock when what Group holds was still true. An earlier read is thrown away.
	asOf uint64
	// writes counts those queued or under way, growth what they would add, and last is the end of the queue.
	writes, growth int
	last           chan struct{}
	sending        bool
	conflicts      int
	// removed are the instances that davit has removed, and when. A provider may go on listing one as running.
	removed map[string]time.Time
	batch   *batch
}

func newCloud(p provider.Provider, store *cluster.Store, log *slog.Logger, changed func()) *cloud {
	return &cloud{provider: p, store: store, log: log, changed: changed, again: make(chan struct{}, 1),
		groups: map[string]*groupRecord{}, answers: map[string]answer{}, err: errLoading}
}

// follow reads the provider at every interval, and whenever it says that something changed.
func (c *cloud) follow(ctx context.Context, interval time.Duration, nodesLoaded func() bool) {
	if w, ok := c.provider.(provider.Watcher); ok {
		go func() {
			for !errors.Is(w.Watch(ctx, func() { nudge(c.again) }), errors.ErrUnsupported) && sleep(ctx, 2*time.Second) {
				nudge(c.again)
			}
		}()
	}
	for retry := time.Second; ; {
		pause := interval
		if err := c.refresh(ctx, nodesLoaded()); err != nil {
			pause, retry = min(retry, interval), min(2*retry, interval)
		} else {
			retry = time.Second
		}
		if !sleep(ctx, 100*time.Millisecond) {
			return
		}
		select {
		case <-ctx.Done():
		case <-c.again:
		case <-time.After(pause - 100*time.Millisecond):
		}
	}
}

func (c *cloud) tick() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clock++
	return c.clock
}

// refresh reads every group. The cloud is not known until nodes have been matched to it once.
func (c *cloud) refresh(ctx context.Context, nodesLoaded bool) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	began, asOf := time.Now(), c.tick()
	groups, err := c.provider.Groups(ctx)

	c.mu.Lock()
	news := (err == nil) != (c.err == nil)
	if c.err, c.took = err, time.Since(began); err == nil {
		listed := make(map[string]bool, len(groups))
		for i := range groups {
			if !listed[groups[i].ID] {
				listed[groups[i].ID], news = true, c.accept(&groups[i], asOf) || news
			}
		}
		maps.DeleteFunc(c.groups, func(id string, r *groupRecord) bool { return !listed[id] && r.writes == 0 })
	}
	c.mu.Unlock()

	if err == nil && nodesLoaded {
		news = c.resolve(ctx) || news
		c.mu.Lock()
		news, c.known = news || !c.known, true
		c.mu.Unlock()
	}
	if news {
		c.changed()
	}
	return err
}

// removedFor is how long an instance counts as deleting after its removal, whatever the provider lists.
const removedFor = 15 * time.Minute

// accept takes in a read of one group, and reports whether it holds news.
func (c *cloud) accept(g *provider.Group, asOf uint64) bool {
	r := c.groups[g.ID]
	if r == nil {
		r = &groupRecord{Group: provider.Group{ID: g.ID}}
		c.groups[g.ID] = r
	}
	if r.sending || asOf < r.asOf {
		return false
	}
	old := r.Group
	if r.asOf, r.Err = asOf, g.Err; g.Err == nil {
		r.Group = *g
		maps.DeleteFunc(r.removed, func(id string, at time.Time) bool {
			return time.Since(at) > removedFor || !slices.ContainsFunc(g.Instances, func(i provider.Instance) bool { return i.ID == id })
		})
		r.markRemoved()
	}
	sameInstance := func(a, b provider.Instance) bool {
		return a.ID == b.ID && a.State == b.State && (a.Failure == nil) == (b.Failure == nil)
	}
	return old.Target != r.Target || old.Min != r.Min || old.Max != r.Max || (old.Err == nil) != (r.Err == nil) ||
		(old.Failure == nil) != (r.Failure == nil) || !slices.EqualFunc(old.Instances, r.Instances, sameInstance)
}

func (r *groupRecord) markRemoved() {
	if len(r.removed) == 0 {
		return
	}
	r.Instances = slices.Clone(r.Instances)
	for i := range r.Instances {
		if _, ok := r.removed[r.Instances[i].ID]; ok {
			r.Instances[i].State = provider.Deleting
		}
	}
}

// read reads one group afresh, without taking the answer in.
func (c *cloud) read(ctx context.Context, id string) (*provider.Group, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	g := provider.Group{Err: fmt.Errorf("group %s is not listed", id)}
	var err error
	if reader, ok := c.provider.(provider.GroupReader); ok {
		g, err = reader.Group(ctx, id)
	} else {
		var groups []provider.Group
		groups, err = c.provider.Groups(ctx)
		if i := slices.IndexFunc(groups, func(g provider.Group) bool { return g.ID == id }); i >= 0 {
			g = groups[i]
		}
	}
	if err = cmp.Or(err, g.Err); err != nil {
		return nil, err
	}
	return &g, nil
}

// await looks at a group often just after it grew, since that is when launches fail.
func (c *cloud) await(ctx context.Context, id string) {
	for pause := 250 * time.Millisecond; pause <= 8*time.Second && sleep(ctx, pause); pause *= 2 {
		if _, ok := c.provider.(provider.GroupReader); !ok {
			nudge(c.again)
			continue
		}
		asOf := c.tick()
		if g, err := c.read(ctx, id); err == nil {
			c.mu.Lock()
			news := c.accept(g, asOf)
			c.mu.Unlock()
			if news {
				c.changed()
			}
		}
	}
}

// unknown says why there is nothing to plan with yet, or is nil.
func (c *cloud) unknown() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.known:
		return nil
	case c.err != nil:
		return fmt.Errorf("reading the provider: %w", c.err)
	}
	return errLoading
}

func (c *cloud) lastRead() (time.Duration, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.took, c.err
}

// state is the planner's input.
func (c *cloud) state() fleet.Cloud {
	c.mu.Lock()
	defer c.mu.Unlock()
	state := fleet.Cloud{Busy: map[string]bool{}, Claimed: map[string]string{}}
	for _, id := range slices.Sorted(maps.Keys(c.groups)) {
		r := c.groups[id]
		g := r.Group
		if g.Target += r.growth; c.err != nil {
			g.Err = c.err
		}
		if state.Groups = append(state.Groups, g); r.writes > 0 {
			state.Busy[id] = true
		}
	}
	for node, a := range c.answers {
		if a.group != "" {
			state.Claimed[node] = a.group
		}
	}
	if p, ok := c.provider.(provider.IDMapper); ok {
		state.InstanceID = p.InstanceID
	}
	if p, ok := c.provider.(provider.Labeller); ok {
		state.Labels = p.Labels()
	}
	if p, ok := c.provider.(provider.TemplateProcessor); ok {
		state.ProcessTemplate = p.ProcessTemplate
	}
	return state
}
