package plan

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/pack"
	"github.com/davit/davit/internal/reason"
	"github.com/davit/davit/provider"
)

// groupState is what the planner works out about a group and keeps to itself.
type groupState struct {
	memory groupMemory
	// strays are the instances that match no node and are not being deleted.
	strays []provider.Instance
	// claimed are the members that match no instance.
	claimed []*Node
	// live counts the machines that have a node.
	live int
	// unfilled is the part of the target that has no instance.
	unfilled int
	// offered is the provider's template, cleaned up, or nil.
	offered *cluster.Node
	uses    []pack.Use
	// ordered and leaving count the nodes that this plan adds, and those going or to go.
	ordered, leaving int
	similar          []*Group
}

type listed struct {
	group    *Group
	instance *provider.Instance
	matched  bool
}

// takeCensus ties nodes to groups and sorts both by state.
func (p *planner) takeCensus() {
	instances := p.listGroups()
	nodes := make([]Node, len(p.Cluster.Nodes))
	p.plan.Nodes, p.nodeByName = make([]*Node, len(nodes)), make(map[string]*Node, len(nodes))
	for i, node := range p.Cluster.Nodes {
		n := &nodes[i]
		n.Node, p.plan.Nodes[i], p.nodeByName[node.Name] = node, n, n
		p.identify(n, instances)
	}
	for _, g := range p.plan.Groups {
		g.findStrays(instances)
	}
	p.memory.arrived = map[string]time.Time{}
	for _, n := range p.plan.Nodes {
		p.classify(n)
		p.plan.Health.Counts.add(n)
		if g := n.Group; g != nil {
			g.Members = append(g.Members, n)
			if g.Counts.add(n); n.State == StateDraining {
				g.leaving++
			}
			if n.State != StateDeleted {
				g.live++
			}
		}
	}
}

func (p *planner) listGroups() map[string]*listed {
	p.groupByID = make(map[string]*Group, len(p.Cloud.Groups))
	instances := make(map[string]*listed, len(p.Cluster.Nodes))
	for _, from := range slices.SortedStableFunc(slices.Values(p.Cloud.Groups), func(a, b provider.Group) int { return cmp.Compare(a.ID, b.ID) }) {
		if p.groupByID[from.ID] != nil {
			p.plan.Warnings.Add(reason.DuplicateGroup, from.ID, "the provider lists group %s twice; the first is used", from.ID)
			continue
		}
		g := &Group{Group: from}
		g.memory, g.offered = p.last.groups[g.ID], p.offeredTemplate(from.Template)
		var err error
		if g.Settings, err = from.Options.Over(p.settings.Group); err != nil {
			p.plan.Warnings.Add(reason.BadGroupOptions, g.ID, "group %s: %v", g.ID, err)
		}
		entries := make([]listed, len(g.Instances))
		for i := range g.Instances {
			entries[i] = listed{group: g, instance: &g.Instances[i]}
			instances[g.Instances[i].ID] = &entries[i]
		}
		p.groupByID[g.ID], p.plan.Groups = g, append(p.plan.Groups, g)
	}
	maps.DeleteFunc(p.memory.groups, func(id string, _ groupMemory) bool { return p.groupByID[id] == nil })
	return instances
}

func (p *planner) identify(n *Node, instances map[string]*listed) {
	id := n.Object.Spec.ProviderID
	if p.Cloud.InstanceID != nil {
		id = p.Cloud.InstanceID(n.Ref())
	}
	if n.instance = id; id == "" && n.Object.Spec.ProviderID != "" {
		// The node is off limits, but its machine may still be in a group, and is no stray.
		if entry := instances[p.Cloud.InstanceID(provider.Node{ProviderID: n.Object.Spec.ProviderID})]; entry != nil && entry.instance.State != provider.Deleting {
			entry.matched = true
			entry.group.live++
		}
		return
	}
	if entry := instances[id]; entry != nil && id != "" {
		n.Group, entry.matched = entry.group, true
		if entry.instance.State == provider.Deleting {
			n.State = StateDeleted
		}
	} else if g := p.groupByID[p.Cloud.Claimed[n.Name]]; g != nil {
		n.Group, n.instance, g.claimed = g, n.Object.Spec.ProviderID, append(g.claimed, n)
	}
}

func (g *Group) findStrays(instances map[string]*listed) {
	g.unfilled = g.Target
	for _, instance := range g.Instances {
		if instance.State != provider.Deleting {
			g.unfilled--
			if !instances[instance.ID].matched {
				g.strays = append(g.strays, instance)
			}
		}
	}
	g.unfilled = max(0, g.unfilled)
	// A claimed node needs a machine that it could be. Where there are too few, those that were
	// being removed or have fallen silent are taken to have lost theirs.
	doubt := func(n *Node) (score int) {
		if n.Taint(cluster.RemovalTaint) != nil {
			score += 2
		}
		if !n.reportsReady() {
			score++
		}
		return score
	}
	slices.SortStableFunc(g.claimed, func(a, b *Node) int { return doubt(a) - doubt(b) })
	if room := len(g.strays) + g.unfilled; len(g.claimed) > room && g.Err == nil {
		for _, n := range g.claimed[room:] {
			n.State = StateDeleted
		}
		g.claimed = g.claimed[:room]
	}
}

func (c *Counts) add(n *Node) {
	c.Registered++
	switch n.State {
	case StateReady:
		c.Ready++
	case StateStarting:
		c.Starting++
	case StateSuspended:
		c.Suspended++
	case StateDraining, StateDeleted:
		c.Deleting++
	case StateUnready:
		if c.Unready++; n.LacksGPU {
			c.LackingGPU++
		}
	}
}
