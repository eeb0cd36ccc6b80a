package plan

import (
	"slices"

	"github.com/davit/davit/internal/cluster"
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
	// Reasons, for an unplaced pod, has one entry for each group, or in a plan with very many such
	// pods one for each cause. Pods that are alike share it.
	Reasons []reason.Reason

	// blockers has, by group, what stood in the way of any pod. It is nil unless Reasons are by cause.
	blockers []reason.Reason
}

func outcomes(state *placement.State, buyer *scaleup.Buyer) (all []Outcome) {
	all = slices.Grow(all, len(state.Cluster.Unbound))
	for _, d := range state.Ignored {
		all = append(all, Outcome{Pod: d.Pod, Fate: Ignored, Node: d.Pod.Nominated, Reasons: []reason.Reason{*d.Held}})
	}
	var unplaced []*placement.Demand
	var classes [][]*placement.Demand
	stuck := hopeless(state, buyer)
	for _, d := range state.Demands {
		switch o := outcome(state, d, buyer.HoldPurchases); {
		case d.Kind == placement.Displaced:
		case o.Fate != Unplaced && !stuck[d]:
			all = append(all, o)
		case len(d.Pod.Volumes) > 0:
			classes = append(classes, []*placement.Demand{d}) // it has claims of its own to name
		default:
			unplaced = append(unplaced, d)
		}
	}
	classes = append(placement.ByClass(unplaced), classes...)
	turnedDown := reason.Reason{Code: reason.NotChosen, Text: "a new node would take it, but the expander turned the group down", Advice: "check --expander"}
	var summed []reason.Reason
	blocked, byCause := blockers(state, buyer, turnedDown), tooManyToList(classes, len(state.Groups))
	if byCause {
		summed = blocked
	}
	for i, reasons := range obstacles(state, classes, blocked, byCause) {
		for _, d := range classes[i] {
			all = append(all, Outcome{Pod: d.Pod, Fate: Unplaced, Virtual: d.Kind != placement.Pending, Reasons: reasons, blockers: summed})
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
