package plan

import (
	"fmt"
	"maps"
	"slices"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/pack"
	"github.com/davit/davit/internal/reason"
)

// limit is a total that nodes count towards.
type limit struct {
	// left is how much more may be bought, and spare how much may go.
	left, spare float64
	// amount is what one node counts for.
	amount       func(*cluster.Node) float64
	above, below reason.Reason
}

// setLimits works out what is left of each limit, counting what is in flight in both directions.
func (p *planner) setLimits() {
	s := &p.settings.Limits
	one := func(*cluster.Node) float64 { return 1 }
	if s.MaxNodes > 0 {
		p.addLimit(Range{Max: int64(s.MaxNodes)}, one, reason.MaxNodesTotal, fmt.Sprint(s.MaxNodes, " nodes"), "", "--max-nodes-total")
	}
	cores := p.addLimit(s.Cores, physical(func(n *cluster.Node) float64 { return float64((n.Capacity.CPU + 999) / 1000) }),
		reason.CoresLimit, fmt.Sprint(s.Cores.Max, " cores"), fmt.Sprint(s.Cores.Min, " cores"), "--cores-total")
	memory := p.addLimit(s.Memory, physical(func(n *cluster.Node) float64 { return float64(n.Capacity.Memory) }),
		reason.MemoryLimit, fmt.Sprint(s.Memory.Max>>30, " GiB"), fmt.Sprint(s.Memory.Min>>30, " GiB"), "--memory-total")
	p.plan.Health.Cores, p.plan.Health.Memory = int64(cores), int64(memory)
	for _, kind := range slices.Sorted(maps.Keys(s.GPUs)) {
		r := s.GPUs[kind]
		p.addLimit(r, func(n *cluster.Node) float64 { return p.gpusOf(n, kind) },
			reason.GPULimit, fmt.Sprintf("%d %s GPUs", r.Max, kind), fmt.Sprintf("%d %s GPUs", r.Min, kind), "--gpu-total")
	}
	if most := p.settings.Grow.MaxNodes; most > 0 {
		p.limits = append(p.limits, limit{left: float64(most), spare: float64(len(p.plan.Nodes)), amount: one,
			above: reason.Reason{Code: reason.MaxNodesAtOnce, Text: fmt.Sprintf("one decision adds at most %d nodes", most), Advice: "wait for the next"}})
	}
	shared := len(p.limits)
	for _, g := range p.plan.Groups {
		if g.Template == nil {
			continue
		}
		g.uses = []pack.Use{{Limit: len(p.limits), Amount: 1}}
		p.limits = append(p.limits, limit{left: float64(g.Max - g.Target),
			above: reason.Reason{Code: reason.MaxSize, Text: fmt.Sprintf("at its maximum of %d nodes", g.Max), Advice: "raise the group's maximum size"}})
		for i, l := range p.limits[:shared] {
			if amount := l.amount(g.Template.Node); amount > 0 {
				g.uses = append(g.uses, pack.Use{Limit: i, Amount: amount})
			}
		}
	}
}

func physical(amount func(*cluster.Node) float64) func(*cluster.Node) float64 {
	return func(n *cluster.Node) float64 {
		if n.Object.Labels["type"] == "virtual-kubelet" {
			return 0
		}
		return amount(n)
	}
}

func (p *planner) gpusOf(n *cluster.Node, kind string) float64 {
	if n.Object.Labels[p.Cloud.Labels.GPU] != kind {
		return 0
	}
	gpus := max(n.Capacity.GPU().Value, n.Allocatable.GPU().Value)
	if known := p.nodeByName[n.Name]; gpus == 0 && known != nil && known.Group != nil && known.Group.Template != nil {
		gpus = known.Group.Template.Node.Allocatable.GPU().Value // its driver is not up yet
	}
	return float64(gpus)
}

// addLimit returns the total of the registered nodes.
func (p *planner) addLimit(r Range, amount func(*cluster.Node) float64, cause reason.Cause, most, least, flag string) float64 {
	var present, leaving, coming float64
	for _, n := range p.plan.Nodes {
		if n.State != StateDeleted {
			a := amount(n.Node)
			if present += a; n.State == StateDraining {
				leaving += a
			}
		}
	}
	for _, g := range p.plan.Groups {
		if g.Template != nil {
			// All of the target counts, even what is given up on: it could still turn up.
			coming += float64(max(0, g.Target-g.live-g.repairing(p.plan))) * amount(g.Template.Node)
		}
	}
	p.limits = append(p.limits, limit{left: float64(r.Max) - present - coming, spare: present - leaving - float64(r.Min), amount: amount,
		above: reason.Reason{Code: cause, Text: "another node would take the cluster past its limit of " + most, Advice: "raise " + flag},
		below: reason.Reason{Code: cause, Text: "the cluster would fall below its minimum of " + least, Advice: "lower " + flag}})
	return present
}

// repairing is how many machines that failed outright this plan removes. They will never run, so
// their share of the limits can go to another group at once.
func (g *Group) repairing(plan *Plan) int {
	for _, r := range plan.Cleanups {
		if r.Group == g.ID && r.Reason.Code == reason.FailedLaunch {
			return len(r.Machines)
		}
	}
	return 0
}

// limitOn says which limit keeps the group from adding so many nodes. Its code is empty if none does.
func (p *planner) limitOn(g *Group, nodes int) reason.Reason {
	for _, u := range g.uses {
		if l := &p.limits[u.Limit]; l.left < u.Amount*float64(nodes) {
			why := l.above
			why.Group = g.ID
			return why
		}
	}
	return reason.Reason{}
}

func (p *planner) drawLimits(g *Group, nodes int) {
	g.ordered += nodes
	for _, u := range g.uses {
		p.limits[u.Limit].left -= u.Amount * float64(nodes)
	}
}

// floorOn says which minimum keeps the node. Its code is empty if none does.
func (p *planner) floorOn(n *Node) reason.Reason {
	if g := n.Group; !g.Settings.ZeroOrMaxNodeScaling && min(g.Target, g.live)-g.leaving <= g.Min {
		return reason.Reason{Code: reason.MinSize, Text: fmt.Sprintf("group %s would fall below its minimum of %d", g.ID, g.Min), Advice: "lower the group's minimum size"}
	}
	for _, l := range p.limits {
		if l.amount == nil {
			break
		}
		if amount := l.amount(n.Node); amount > 0 && l.spare < amount {
			return l.below
		}
	}
	return reason.Reason{}
}

// countLeaving takes a node out of the minimums, or with -1 puts it back.
func (p *planner) countLeaving(n *Node, sign int) {
	n.Group.leaving += sign
	for i := 0; i < len(p.limits) && p.limits[i].amount != nil; i++ {
		p.limits[i].spare -= float64(sign) * p.limits[i].amount(n.Node)
	}
}
