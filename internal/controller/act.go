package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/plan/disrupt"
	"github.com/davit/davit/internal/plan/scaleup"
	"github.com/davit/davit/provider"
)

// act starts everything that the plan calls for. By the time it returns, the next plan will see
// all of it as in flight.
func (c *controller) act(ctx context.Context, p *plan.Plan) {
	for i := range p.Cleanups {
		c.repair(ctx, groupOf(p, p.Cleanups[i].Group), &p.Cleanups[i])
	}
	for i := range p.ScaleUps {
		if up := &p.ScaleUps[i]; up.To > up.From {
			c.grow(ctx, groupOf(p, up.Group), up)
		}
	}
	for i := range p.Releases {
		c.callOff(ctx, &p.Releases[i])
	}
	together := map[string][]*disrupt.Removal{}
	for i := range p.Removals {
		if r := &p.Removals[i]; r.Together {
			together[r.Group] = append(together[r.Group], r)
		} else {
			c.startRemoval(ctx, groupOf(p, r.Group), r)
		}
	}
	for group, removals := range together {
		c.startRemoval(ctx, groupOf(p, group), removals...)
	}
	if offer(c.toHints, p); p.SoftTainted != nil {
		offer(c.toShun, p)
	}
}

func groupOf(p *plan.Plan, id string) *fleet.Group {
	return p.Groups[slices.IndexFunc(p.Groups, func(g *fleet.Group) bool { return g.ID == id })]
}

// preview reports each action once, for as long as it stays in the plan.
func (c *controller) preview(p *plan.Plan) {
	now := map[string]bool{}
	once := func(key string, a engine.Action) {
		if now[key] = true; !c.previewed[key] {
			c.report(a)
		}
	}
	for i, up := range p.ScaleUps {
		once(fmt.Sprint("grow ", up.Group, up.From, up.To), engine.Action{Kind: engine.Grew, Group: groupOf(p, up.Group), ScaleUp: &p.ScaleUps[i]})
	}
	for i, r := range p.Cleanups {
		once(fmt.Sprint("repair ", r.Group, r.Machines, r.To), engine.Action{Kind: engine.Repaired, Group: groupOf(p, r.Group), Cleanup: &p.Cleanups[i]})
	}
	for i, r := range p.Removals {
		once("remove "+r.Node.Name, engine.Action{Kind: engine.RemovalBegan, Group: groupOf(p, r.Group), Removal: &p.Removals[i]})
	}
	if p.Kept != nil {
		c.previewed = now
		return
	}
	for key := range c.previewed {
		now[key] = true
	}
	c.previewed = now
}

// maxConflicts is how many writes in a row may find the group changed before that counts as a failure.
const maxConflicts = 3

func (c *controller) grow(ctx context.Context, g *fleet.Group, up *scaleup.ScaleUp) {
	w := c.cloud.begin(g.ID, up.To-up.From)
	c.tasks.Go(func() {
		err := w.do(ctx, c.grace, change{
			send:     func(ctx context.Context) error { return c.Provider.Grow(ctx, g.ID, up.From, up.To) },
			landed:   func(now *provider.Group) bool { return now.Target > up.From },
			assume:   func(group *provider.Group) { group.Target, group.Failure = up.To, nil },
			patience: g.Settings.MaxNodeProvisionTime,
		})
		if conflict := errors.Is(err, provider.ErrConflict); ctx.Err() == nil && err != nil && (!conflict || w.conflicts > maxConflicts) {
			code := "cloudProviderError"
			if errors.Is(err, provider.ErrOutOfCapacity) {
				code = "OutOfCapacity"
			}
			c.fail(fleet.Failure{Group: g.ID, Code: code, Message: err.Error(), Transient: conflict || transient(err)})
		}
		w.end()
		if !errors.Is(err, provider.ErrConflict) || w.conflicts > maxConflicts {
			c.report(engine.Action{Kind: engine.Grew, Group: g, ScaleUp: up, Err: err})
		}
		if err == nil {
			go c.cloud.await(ctx, g.ID)
		}
	})
}

// repairPause is the wait after a repair that failed, which the next plan would only call for again.
const repairPause = 10 * time.Second

func (c *controller) repair(ctx context.Context, g *fleet.Group, r *fleet.Cleanup) {
	w := c.cloud.begin(g.ID, 0)
	c.tasks.Go(func() {
		defer w.end()
		job := change{
			send:   func(ctx context.Context) error { return c.Provider.Withdraw(ctx, g.ID, r.From, r.To) },
			landed: func(now *provider.Group) bool { return now.Target < r.From },
			assume: func(group *provider.Group) { group.Target = r.To },
		}
		if len(r.Machines) > 0 {
			job = c.cloud.removing(g.ID, r.Machines)
			remove := job.send
			job.send = func(ctx context.Context) error {
				if err := c.checkUnregistered(ctx, r.Machines); err != nil {
					return fmt.Errorf("%w: %w", provider.ErrConflict, err)
				}
				return remove(ctx)
			}
		}
		job.patience = g.Settings.MaxNodeProvisionTime
		err := w.do(ctx, c.grace, job)
		if c.report(engine.Action{Kind: engine.Repaired, Group: g, Cleanup: r, Err: err}); err != nil {
			sleep(ctx, repairPause)
		}
	})
}

// checkUnregistered asks the API server itself that none of the machines has a node, since the
// watch could be behind.
func (c *controller) checkUnregistered(ctx context.Context, machines []provider.Machine) (found error) {
	ids := map[string]bool{}
	for _, m := range machines {
		ids[m.ID] = true
	}
	look := func(o object, _ bool) {
		if node := cluster.NewNode(o.(*corev1.Node)); ids[c.cloud.instanceID(node.Ref())] {
			found = fmt.Errorf("one of the machines has just registered as node %s", node.Name)
		}
	}
	if _, err := newFeed(c.Client, nodeKind, look, nil).list(ctx, metav1.ListOptions{}); err != nil {
		return err
	}
	return found
}

// advisor lets every option pass if the gRPC expander fails or names none of them.
func (c *controller) advisor(ctx context.Context) func([]scaleup.Option) []string {
	if c.Advisor == nil {
		return nil
	}
	return func(options []scaleup.Option) []string {
		var all []string
		for _, o := range options {
			all = append(all, o.Group)
		}
		kept, err := c.Advisor(ctx, options)
		if err != nil {
			c.Log.Warn("The gRPC expander failed, so every group stays in the running", "error", err)
			return all
		}
		if len(kept) > 0 && !slices.ContainsFunc(kept, func(id string) bool { return slices.Contains(all, id) }) {
			return all
		}
		return kept
	}
}
