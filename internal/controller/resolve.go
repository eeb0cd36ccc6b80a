package controller

import (
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/provider"
)

// answer is what the provider said of a node that matches no instance.
type answer struct {
	group, providerID string
	until             time.Time
}

func (c *cloud) instanceID(node provider.Node) string {
	if m, ok := c.provider.(provider.IDMapper); ok {
		return m.InstanceID(node)
	}
	return node.ProviderID
}

// resolve asks the provider about the nodes that match no instance, and reports whether it learnt anything.
func (c *cloud) resolve(ctx context.Context) (news bool) {
	resolver, ok := c.provider.(provider.NodeResolver)
	if !ok {
		return false
	}
	var asks errgroup.Group
	asks.SetLimit(16)
	for _, node := range c.unanswered() {
		asks.Go(func() error {
			group, err := resolver.GroupOf(ctx, node.Ref())
			if err != nil {
				return err
			}
			// The answer about a young node is the likeliest to change.
			lasts := min(time.Hour, max(5*time.Second, time.Since(node.Created())))
			c.mu.Lock()
			defer c.mu.Unlock()
			news = news || group != c.answers[node.Name].group
			c.answers[node.Name] = answer{group, node.Object.Spec.ProviderID, time.Now().Add(lasts)}
			return nil
		})
	}
	if err := asks.Wait(); err != nil && ctx.Err() == nil {
		c.log.Warn("The provider could not say which group a node is in", "error", err)
	}
	return news
}

func (c *cloud) unanswered() (nodes []*cluster.Node) {
	snapshot := c.store.Snapshot()
	c.mu.Lock()
	defer c.mu.Unlock()
	listed := make(map[string]bool, len(snapshot.Nodes))
	for _, r := range c.groups {
		for _, instance := range r.Instances {
			listed[instance.ID] = true
		}
	}
	maps.DeleteFunc(c.answers, func(name string, a answer) bool {
		node := snapshot.Node(name)
		return node == nil || node.Object.Spec.ProviderID != a.providerID
	})
	for _, node := range snapshot.Nodes {
		id := c.instanceID(node.Ref())
		offLimits := id == "" && node.Object.Spec.ProviderID != ""
		if !listed[id] && !offLimits && time.Now().After(c.answers[node.Name].until) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// chaseStrangers asks for a read if a node that has just registered is in no group while machines
// are on their way: it is probably one of them, and is being counted twice.
func (c *cloud) chaseStrangers(p *plan.Plan, now time.Time) {
	const gap = 2 * time.Second
	if now.Sub(c.chased) > gap && slices.ContainsFunc(p.Groups, func(g *fleet.Group) bool { return g.Upcoming > 0 }) &&
		slices.ContainsFunc(p.Nodes, func(n *fleet.Node) bool { return n.Group == nil && now.Sub(n.Created()) < 5*gap }) {
		c.chased = now
		nudge(c.again)
	}
}
