package simulate

import (
	"fmt"
	"slices"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fit"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/plan/disrupt"
	"github.com/davit/davit/provider"
)

// auditor holds each plan to the safety rules. It judges by the model's truth, which the planner
// does not always see, and uses none of the planner's own counts.
type auditor struct {
	*run
	faults, log []string
}

func (a *auditor) fault(format string, args ...any) {
	a.faults = append(a.faults, fmt.Sprintf("at %v: ", a.now)+fmt.Sprintf(format, args...))
}

func (a *auditor) record(format string, args ...any) {
	a.log = append(a.log, fmt.Sprintf("%v ", a.now)+fmt.Sprintf(format, args...))
}

func (a *auditor) planned(in plan.Input, p *plan.Plan) {
	write := func(id string) {
		if a.suffers(a.groupsByID[id], Unreadable) {
			a.fault("a write to group %s, which is unreadable", id)
		}
	}
	for _, repair := range p.Cleanups {
		a.record("repair %s: %s", repair.Group, repair.Reason.Text)
		if write(repair.Group); in.Cloud.Busy[repair.Group] {
			a.fault("a repair of group %s, whose last write is in doubt", repair.Group)
		}
	}
	for _, up := range p.ScaleUps {
		if up.To > up.From {
			a.record("grow %s %d -> %d: %s", up.Group, up.From, up.To, up.Reason.Text)
			write(up.Group)
		}
	}
	for _, release := range p.Releases {
		a.record("release %s: %s", release.Node, release.Reason.Text)
		if a.nodes[release.Node].object.Annotations[cluster.RemovalAnnotation] == "" {
			a.fault("node %s is released, but davit did not taint it", release.Node)
		}
	}
	a.checkCeilings(p)
	if len(p.Removals) > 0 {
		a.checkFloors(p)
		a.checkBudgets(p)
	}
	for _, removal := range p.Removals {
		a.record("remove %s: %s", removal.Node.Name, removal.Reason.Text)
		a.checkRemoval(in, p, removal)
	}
}

func cores(g *group) int64 { return g.model.Status.Capacity.Cpu().Value() }

func (a *auditor) checkCeilings(p *plan.Plan) {
	var nodes, cpus, added int64
	count := func(g *group, n int) { nodes, cpus = nodes+int64(n), cpus+int64(n)*cores(g) }
	for _, g := range a.groups {
		// What an unreadable group has gained since its last read, nobody could know.
		count(g, min(g.target, g.seen.Target))
	}
	for _, repair := range p.Cleanups {
		count(a.groupsByID[repair.Group], -len(repair.Machines))
	}
	for _, up := range p.ScaleUps {
		g := a.groupsByID[up.Group]
		if up.To > up.From && (up.From != g.target && g.doubt == 0 || up.To > g.Max) {
			a.fault("group %s has a target of %d and a maximum of %d, and is grown from %d to %d", g.ID, g.target, g.Max, up.From, up.To)
		}
		count(g, up.To-up.From)
		added += int64(up.To - up.From)
	}
	if limits := a.variant.Plan.Placement.Limits; added > 0 && (limits.MaxNodes > 0 && nodes > int64(limits.MaxNodes) || cpus > limits.Cores.Max) {
		a.fault("a purchase takes the cluster past its limits, to %d nodes and %d cores", nodes, cpus)
	}
}

func (a *auditor) leaving(p *plan.Plan, name string) bool {
	released := slices.ContainsFunc(p.Releases, func(r disrupt.Release) bool { return r.Node == name })
	return a.controller.drains[name] != nil && !released || slices.ContainsFunc(p.Removals, func(r disrupt.Removal) bool { return r.Node.Name == name })
}

func (a *auditor) checkFloors(p *plan.Plan) {
	var cpus int64
	for _, g := range a.groups {
		left := g.target
		for _, m := range g.machines {
			if m.state != provider.Deleting && a.leaving(p, m.name) {
				left--
			}
		}
		if left < g.Min && slices.ContainsFunc(p.Removals, func(r disrupt.Removal) bool { return r.Group == g.ID }) {
			a.fault("removals take group %s below its minimum, to %d", g.ID, left)
		}
		cpus += int64(left) * cores(g)
	}
	if cpus < a.variant.Plan.Placement.Limits.Cores.Min {
		a.fault("removals take the cluster below its minimum, to %d cores", cpus)
	}
}

// checkBudgets wants no drain begun that a budget would stop at its first pod.
func (a *auditor) checkBudgets(p *plan.Plan) {
	for _, removal := range p.Removals {
		for _, evicted := range removal.Pods {
			pod := a.pods[evicted.Key()]
			for _, b := range pod.budgets {
				if pod.ready && !pod.stopping && b.status().DisruptionsAllowed == 0 && removal.Node.Taint(cluster.RemovalTaint) == nil {
					a.fault("node %s is to be drained, but budget %s allows no disruption", removal.Node.Name, b.object.Name)
				}
			}
		}
	}
}

func (a *auditor) checkRemoval(in plan.Input, p *plan.Plan, removal disrupt.Removal) {
	n := a.nodes[removal.Node.Name]
	if notes := n.object.Annotations; notes[cluster.ScaleDownDisabledAnnotation]+notes[cluster.DoNotDisruptAnnotation] != "" {
		a.fault("node %s has opted out", n.object.Name)
	}
	if a.suffers(n.machine.group, Unreadable) || removal.Group != n.machine.group.ID || removal.Machine.ID != n.machine.id {
		a.fault("node %s is removed as %s of group %s, which is unreadable or not its own", n.object.Name, removal.Machine.ID, removal.Group)
	}
	world := fit.NewWorld(in.Cluster, fit.Options{})
	var self *fit.Host
	var others []*fit.Host
	for _, node := range in.Cluster.Nodes {
		// Expendable pods make way.
		h := world.Add(node.WithPods(slices.DeleteFunc(slices.Clone(node.Pods), a.expendable)))
		if node == removal.Node {
			self = h
		} else if a.nodes[node.Name].ready && !a.leaving(p, node.Name) {
			others = append(others, h)
		}
	}
	for _, pod := range in.Cluster.Unbound {
		if need := world.Need(pod); n.ready && !a.expendable(pod) && need.Fits(self) && !slices.ContainsFunc(others, need.Suits) && !awaitsNode(p, pod) {
			a.fault("node %s is removed, though waiting pod %s fits it and no other", n.object.Name, pod)
		}
	}
	for _, pod := range removal.Pods {
		// A node that is released in this very plan is still tainted in the input.
		if need := world.Need(pod); !a.expendable(pod) && !pod.Terminating() && len(p.Releases) == 0 && !slices.ContainsFunc(others, need.Suits) {
			a.fault("node %s is removed, though no other has room for pod %s", n.object.Name, pod)
		}
	}
}

func awaitsNode(p *plan.Plan, pod *cluster.Pod) bool {
	return slices.ContainsFunc(p.Pods, func(o plan.Outcome) bool { return o.Pod == pod && o.Fate == plan.AwaitsNode })
}

func (a *auditor) expendable(p *cluster.Pod) bool {
	return p.Priority < a.variant.Plan.Drainability.PriorityCutoff
}

func (a *auditor) evicts(p *pod) {
	stored := a.store.Pod(nameOf(p.object))
	if !a.expendable(stored) && (stored.Owner == nil || stored.Eviction == cluster.EvictNever || stored.DoNotDisrupt) {
		a.fault("pod %s must not be evicted", stored)
	}
	if !hasTaint(p.node.object, cluster.RemovalTaint) {
		a.fault("pod %s is evicted from a node that is not tainted", stored)
	}
}

func (a *auditor) removes(m *machine) {
	if m.node == nil {
		return
	}
	if !hasTaint(m.node.object, cluster.RemovalTaint) && m.node.ready {
		a.fault("machine %s is deleted, but its node is ready and was never tainted", m.name)
	}
	for _, p := range a.podsOn(m.node) {
		if !p.resident && !p.stopping {
			a.fault("machine %s is deleted under pod %s", m.name, p.object.Name)
		}
	}
}
