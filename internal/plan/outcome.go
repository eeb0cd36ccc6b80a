package plan

import (
	"slices"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fit"
	"github.com/davit/davit/internal/reason"
)

// reportPods says what becomes of each waiting pod.
func (p *planner) reportPods() {
	var stuck []*demand
	for _, d := range p.demands {
		out := Outcome{Pod: d.pod, Virtual: d.kind == expected || d.kind == spare}
		switch s := d.slot; {
		case d.kind == moving:
			continue
		case s != nil:
			out.Fate = [...]Fate{ready: FitsNode, coming: AwaitsNode, ordered: GetsNode, orderedLater: Postponed, closed: FitsNode}[s.stage]
			if s.node != nil {
				out.Node = s.node.Name
			}
			if s.group != nil {
				out.Group = s.group.ID
			}
			if s.stage == orderedLater {
				out.Reasons = []reason.Reason{nextWave}
			}
		case d.kind == unjudged:
			out.Fate, out.Reasons = Ignored, []reason.Reason{d.hold}
		case d.hold.Code != "":
			out.Fate, out.Reasons = Postponed, []reason.Reason{d.hold}
		case d.kind == spare && p.HoldPurchases:
			out.Fate = Postponed
		default:
			stuck = append(stuck, d)
			continue
		}
		p.plan.Pods = append(p.plan.Pods, out)
	}
	p.reportStuck(stuck)
	slices.SortStableFunc(p.plan.Pods, func(a, b Outcome) int { return cluster.ByName(a.Pod, b.Pod) })
}

func (p *planner) reportStuck(stuck []*demand) {
	// Pods with claims share a class, but each has claims of its own to name.
	classes := byClass(filter(stuck, func(d *demand) bool { return len(d.pod.Volumes) == 0 }))
	for _, d := range stuck {
		if len(d.pod.Volumes) > 0 {
			classes = append(classes, []*demand{d})
		}
	}
	var firsts []*demand
	for _, like := range classes {
		firsts = append(firsts, like[0])
	}
	reasons := p.obstacles(firsts, reason.Reason{Code: reason.NotChosen, Text: "a new node would take it, but the expander turned the group down", Advice: "check --expander"})
	for i, like := range classes {
		for _, d := range like {
			p.plan.Pods = append(p.plan.Pods, Outcome{Pod: d.pod, Fate: Unplaced, Virtual: d.kind != waiting, Reasons: reasons[i]})
		}
	}
}

// obstacles says, for each demand and group, what stands between them; where nothing does, it says otherwise.
func (p *planner) obstacles(demands []*demand, otherwise reason.Reason) [][]reason.Reason {
	reasons := make([][]reason.Reason, len(demands))
	if len(p.plan.Groups) == 0 {
		for i := range reasons {
			reasons[i] = []reason.Reason{{Code: reason.NoGroups, Text: "there is no node group", Advice: "check --nodes and --node-group-auto-discovery, or add a NodeGroup document"}}
		}
	}
	for _, g := range p.plan.Groups {
		if len(demands) == 0 {
			break
		}
		mark := p.world.Mark()
		var h *fit.Host
		if g.Template != nil && g.Closed.Code != reason.DaemonsTooLarge {
			h = p.probe(g)
		}
		for i, d := range demands {
			why := p.obstacle(d, g, h)
			if why.Code == "" {
				why = otherwise
			}
			why.Group = g.ID
			reasons[i] = append(reasons[i], why)
		}
		p.world.Rollback(mark)
	}
	return reasons
}

func (p *planner) obstacle(d *demand, g *Group, h *fit.Host) reason.Reason {
	if d.only != nil && d.only != g {
		return reason.Reason{Code: reason.NotChosen, Text: "the headroom is for group " + d.only.ID}
	}
	// A misfit comes first, since it would remain when the rest had passed.
	if h != nil {
		if why := d.need.Why(h); why.Code != fit.Fits {
			return reason.Reason{Code: reason.Cause(why.Code.String()), Text: why.Text, Advice: why.Advice}
		}
	}
	if g.Closed.Code != "" {
		return g.Closed
	}
	if g.Settings.ZeroOrMaxNodeScaling {
		return p.limitOn(g, max(1, g.Max-g.Target-g.ordered))
	}
	return p.limitOn(g, 1)
}
