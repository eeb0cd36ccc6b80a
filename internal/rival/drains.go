package rival

import (
	"maps"
	"slices"
	"time"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/provider"
)

// LongestDrain is when a removal taint stops showing that its author lives. Cluster Autoscaler
// waits 2 minutes for evictions, and 10 for pods to stop.
const LongestDrain = 15 * time.Minute

// drains tells whose each removal taint is.
type drains struct {
	// known is by node, and nil before the first look.
	known map[string]drain
	// own is when davit last had each node in hand, and now is the time of the last look.
	own map[string]time.Time
	now time.Time
}

type drain struct {
	// group is empty unless the drain is another's, and began in davit's time.
	group string
	seen  time.Time
	// explained is set if an autoscaler with a status was running then. The drain ends with that one.
	explained bool
}

// review returns the groups in which another is draining a node. Active says whether any that has a status runs.
func (d *drains) review(in *plan.Input, since time.Time, active bool) (groups map[string]bool) {
	known, groups := map[string]drain{}, map[string]bool{}
	d.now = in.Now
	maps.DeleteFunc(d.own, func(_ string, at time.Time) bool { return in.Now.Sub(at) > LongestDrain })
	for node := range in.Removing {
		d.claim(node)
	}
	for _, n := range in.Cluster.Nodes {
		if n.Taint(cluster.RemovalTaint) == nil {
			continue
		}
		_, claimed := d.own[n.Name]
		own := claimed && n.Object.Annotations[cluster.RemovalAnnotation] != ""
		entry, old := d.known[n.Name]
		// A taint from before davit's time is a leftover, even if it lands late.
		if !old && !own && d.known != nil && (&fleet.Node{Node: n}).TaintedAt(cluster.RemovalTaint).Unix() >= since.Unix() {
			entry = drain{groupOf(n, in.Cloud), in.Now, active}
		}
		known[n.Name] = entry
		if entry.group != "" && in.Now.Sub(entry.seen) < LongestDrain && (active || !entry.explained) && n.Object.Annotations[cluster.DeletedAnnotation] == "" {
			groups[entry.group] = true
		}
	}
	d.known = known
	return groups
}

// claim notes a drain as davit's own, as its taint may show only after it has ended.
func (d *drains) claim(node string) { d.own[node] = d.now }

func groupOf(n *cluster.Node, cloud fleet.Cloud) string {
	id := n.Object.Spec.ProviderID
	if cloud.InstanceID != nil {
		id = cloud.InstanceID(n.Ref())
	}
	for _, g := range cloud.Groups {
		if slices.ContainsFunc(g.Instances, func(i provider.Instance) bool { return i.ID == id }) {
			return g.ID
		}
	}
	return cloud.Claimed[n.Name]
}
