package web

import (
	"slices"

	"github.com/davit/davit/internal/explain"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan/disrupt"
	"github.com/davit/davit/internal/reason"
)

// view is the latest plan with a verdict on each of its nodes, so that counts, rows and explanations
// agree. A pass that only grows gives none, so those of the last full pass stand for as long as a
// node is in the state that it was judged in.
func (s state) view() explain.View {
	v := s.latest
	if !v.Input.GrowOnly {
		return v
	}
	judgedAs, verdicts := map[string]fleet.NodeState{}, map[string]disrupt.Kept{}
	merged := *v.Plan
	merged.Removals, merged.Kept = slices.Clone(merged.Removals), make([]disrupt.Kept, 0, len(merged.Nodes))
	var earlier []disrupt.Removal
	if full := s.full.Plan; full != nil {
		earlier = full.Removals
		for _, n := range full.Nodes {
			judgedAs[n.Name] = n.State
		}
		for _, k := range full.Kept {
			verdicts[k.Node] = k
		}
	}
	for _, n := range merged.Nodes {
		removes := func(r disrupt.Removal) bool { return r.Node.Name == n.Name }
		kept, judged := verdicts[n.Name]
		switch i := slices.IndexFunc(earlier, removes); {
		case slices.ContainsFunc(v.Plan.Removals, removes):
		case i >= 0:
			merged.Removals = append(merged.Removals, earlier[i])
		case judged && judgedAs[n.Name] == n.State:
			merged.Kept = append(merged.Kept, kept)
		default:
			merged.Kept = append(merged.Kept, disrupt.Kept{Node: n.Name, Reason: unjudged(n)})
		}
	}
	v.Plan = &merged
	return v
}

// unjudged is what a node's state alone says.
func unjudged(n *fleet.Node) reason.Reason {
	switch n.State {
	case fleet.StateStarting:
		return reason.Reason{Code: reason.Starting, Text: "it is starting, and awaits " + n.Awaits}
	case fleet.StateDraining, fleet.StateDeleted:
		return reason.Reason{Code: reason.BeingRemoved, Text: "it is being removed"}
	}
	return reason.Reason{Text: "it is new or has just changed, and the next scan will look at it"}
}
