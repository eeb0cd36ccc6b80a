package plan

import (
	"cmp"
	"slices"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fit"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan/placement"
	"github.com/davit/davit/internal/plan/scaleup"
	"github.com/davit/davit/internal/reason"
)

// Fate is what becomes of a waiting pod.
type Fate string

// The fates of a waiting pod.
const (
	// FitsNode is for a pod that has room on a ready node.
	FitsNode Fate = "fits"
	// AwaitsNode is for one that has room on a node on its way.
	AwaitsNode Fate = "awaits"
	// GetsNode is for one that this plan orders a node for.
	GetsNode Fate = "triggers"
	// Postponed is for one that will be looked at again shortly.
	Postponed Fate = "postponed"
	// Ignored is for one that is not demand, such as an expendable or a gated pod.
	Ignored Fate = "ignored"
	// Unplaced is for one that no group can take.
	Unplaced Fate = "unplaced"
)

var fateAt = [...]Fate{placement.Closed: FitsNode, placement.Ready: FitsNode, placement.Upcoming: AwaitsNode, placement.Ordered: GetsNode, placement.OrderedLater: Postponed}

// Outcome is the fate of one waiting pod.
type Outcome struct {
	Pod  *cluster.Pod
	Fate Fate
	// Virtual is set for headroom and for replicas that are not yet created.
	Virtual bool
	// Node and Group are where it should go, as far as they are known.
	Node, Group string
	// Reasons, for an unplaced pod, has one entry for each group. Pods that are alike share it.
	Reasons []reason.Reason
}

func outcomes(state *placement.State, buyer *scaleup.Buyer) (all []Outcome) {
	all = slices.Grow(all, len(state.Cluster.Unbound))
	for _, d := range state.Ignored {
		all = append(all, Outcome{Pod: d.Pod, Fate: Ignored, Node: d.Pod.Nominated, Reasons: []reason.Reason{*d.Held}})
	}
	var unplaced []*placement.Demand
	var classes [][]*placement.Demand
	for _, d := range state.Demands {
		switch o := outcome(state, d, buyer.HoldPurchases); {
		case d.Kind == placement.Displaced:
		case o.Fate != Unplaced:
			all = append(all, o)
		case len(d.Pod.Volumes) > 0:
			classes = append(classes, []*placement.Demand{d}) // it has claims of its own to name
		default:
			unplaced = append(unplaced, d)
		}
	}
	classes = append(placement.ByClass(unplaced), classes...)
	turnedDown := reason.Reason{Code: reason.NotChosen, Text: "a new node would take it, but the expander turned the group down", Advice: "check --expander"}
	for i, reasons := range obstacles(state, buyer, classes, turnedDown) {
		for _, d := range classes[i] {
			all = append(all, Outcome{Pod: d.Pod, Fate: Unplaced, Virtual: d.Kind != placement.Pending, Reasons: reasons})
		}
	}
	slices.SortStableFunc(all, func(a, b Outcome) int { return cluster.ByName(a.Pod, b.Pod) })
	return all
}

func outcome(state *placement.State, d *placement.Demand, purchasesHeld bool) Outcome {
	o := Outcome{Pod: d.Pod, Fate: Unplaced, Virtual: d.Kind == placement.Expected || d.Kind == placement.Spare}
	switch h := d.Host; {
	case h != nil:
		o.Fate = fateAt[h.Stage]
		if h.Member != nil {
			o.Node = h.Member.Name
		}
		if h.Group != nil {
			o.Group = h.Group.ID
		}
		if h.Stage == placement.OrderedLater {
			o.Reasons = []reason.Reason{scaleup.NextWave}
		} else if why := state.Zones.Gamble(d); why.Code != "" {
			o.Reasons = []reason.Reason{why}
		}
	case d.Kind == placement.Untried:
		o.Fate, o.Reasons = Ignored, []reason.Reason{*d.Held}
	case d.Held != nil:
		o.Fate, o.Reasons = Postponed, []reason.Reason{*d.Held}
	case d.Kind == placement.Spare && purchasesHeld:
		o.Fate = Postponed
	}
	return o
}

// Consider says of each group whether a new node of it would take the pod. The code is "Fits" if so.
func Consider(in Input, settings Settings, pod *cluster.Pod) []reason.Reason {
	state, buyer := takeStock(in, &settings)
	if n := state.NodeByName[pod.Node]; n != nil && slices.Contains(state.Hosts[n.Index].Pods(), pod) {
		state.World.Evict(pod, state.Hosts[n.Index].Host)
	}
	d := &placement.Demand{Pod: pod, Need: state.World.Need(pod)}
	return obstacles(state, buyer, [][]*placement.Demand{{d}}, reason.Reason{Code: reason.Cause(fit.Fits.String()), Text: "a new node would take it"})[0]
}

// obstacles says, for each class and group, what stands between them; where nothing does, it says otherwise.
func obstacles(state *placement.State, buyer *scaleup.Buyer, classes [][]*placement.Demand, otherwise reason.Reason) [][]reason.Reason {
	if len(classes) == 0 || len(state.Groups) == 0 {
		none := reason.Reason{Code: reason.NoGroups, Text: "there is no node group", Advice: "check --nodes and --node-group-auto-discovery, or add a NodeGroup document"}
		return slices.Repeat([][]reason.Reason{{none}}, len(classes))
	}
	reasons := make([][]reason.Reason, len(classes))
	for _, g := range state.Groups {
		before, blocker := state.Checkpoint(), cmp.Or(buyer.Blocker(g), otherwise)
		var h *fit.Host
		if g.Template != nil && g.Closed.Code != reason.DaemonsTooLarge {
			h = state.Probe(g)
		}
		for i, like := range classes {
			// A misfit comes first, since it would remain when the rest had passed.
			why := cmp.Or(misfit(state, like[0], g, h), like[0].Doubt(g), blocker)
			why.Group = g.ID
			reasons[i] = append(reasons[i], why)
		}
		state.Rollback(before)
	}
	return reasons
}

func misfit(state *placement.State, d *placement.Demand, g *fleet.Group, h *fit.Host) reason.Reason {
	if !d.Accepts(g) {
		return reason.Reason{Code: reason.NotChosen, Text: "the headroom is for group " + d.Only.ID}
	}
	if h != nil && len(g.Offerings) > 0 {
		return state.Zones.ZoneObstacle(d, g)
	}
	if h != nil {
		if why := d.Need.Why(h); why.Code != fit.Fits {
			return reason.Reason{Code: reason.Cause(why.Code.String()), Text: why.Text, Advice: why.Advice}
		}
	}
	return reason.Reason{}
}
