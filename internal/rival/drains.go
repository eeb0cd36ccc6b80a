package rival

import (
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
	for _, n := range in.Cluster.Nodes {
		_, own := in.Removing[n.Name]
		if !own && n.Taint(cluster.RemovalTaint) == nil {
			continue
		}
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

// claim notes a drain as davit's own, in case it ends before the next look and leaves its taint.
func (d *drains) claim(node string) {
	if d.known != nil {
		d.known[node] = drain{}
	}
}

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
