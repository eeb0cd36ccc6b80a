package engine

import (
	"maps"
	"slices"
	"time"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/provider"
)

// claim is what the provider said of a node that matches no instance.
type claim struct {
	group, providerID string
	until             time.Time
}

// parallelCalls bounds the calls of one kind that are made for many nodes or pods at once.
const parallelCalls = 16

func (c *cloud) instanceID(node provider.Node) string {
	if c.InstanceID != nil {
		return c.InstanceID(node)
	}
	return node.ProviderID
}

// resolveNodes asks the provider about the nodes that match no instance, and reports whether it learnt anything.
func resolveNodes(t *task) (news bool) {
	c := &t.cloud
	if !c.ResolvesNodes {
		return false
	}
	resolve := func(t *task, node *cluster.Node) error {
		ask := &GroupOf{Node: node.Ref()}
		if err := t.do(ask); err != nil {
			return err
		}
		// The answer about a young node is the likeliest to change.
		lasts := min(time.Hour, max(5*time.Second, t.now.Sub(node.Created())))
		news = news || ask.Group != c.claims[node.Name].group
		c.claims[node.Name] = claim{ask.Group, ask.Node.ProviderID, t.now.Add(lasts)}
		return nil
	}
	// The next list of the groups waits for this.
	err := t.within(2*time.Minute, func(t *task) error { return each(t, c.unresolved(t.cache.Snapshot(), t.now), parallelCalls, resolve) })
	t.warn(err, "The provider could not say which group a node is in", "")
	return news
}

func (c *cloud) unresolved(snapshot *cluster.Snapshot, now time.Time) (nodes []*cluster.Node) {
	listed := make(map[string]bool, len(snapshot.Nodes))
	for _, g := range c.groups {
		for _, instance := range g.Instances {
			listed[instance.ID] = true
		}
	}
	maps.DeleteFunc(c.claims, func(name string, old claim) bool {
		node := snapshot.Node(name)
		return node == nil || node.Object.Spec.ProviderID != old.providerID
	})
	for _, node := range snapshot.Nodes {
		id := c.instanceID(node.Ref())
		offLimits := id == "" && node.Object.Spec.ProviderID != ""
		if !listed[id] && !offLimits && now.After(c.claims[node.Name].until) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// chaseNewNodes asks for a read if a node that has just registered is in no group while machines
// are on their way: it is probably one of them, and is being counted twice.
func (c *cloud) chaseNewNodes(p *plan.Plan, now time.Time) {
	const gap = 2 * time.Second
	if now.Sub(c.chased) > gap && expectsNodes(p) &&
		slices.ContainsFunc(p.Nodes, func(n *fleet.Node) bool { return n.Group == nil && now.Sub(n.Created()) < 5*gap }) {
		c.chased, c.stale = now, true
	}
}

func expectsNodes(p *plan.Plan) bool {
	return slices.ContainsFunc(p.Groups, func(g *fleet.Group) bool { return g.Upcoming > 0 })
}
