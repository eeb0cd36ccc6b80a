package disrupt

import (
	"cmp"
	"fmt"

	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/reason"
)

// unlessConsolidating drops advice to turn on what is on.
func (p *Planner) unlessConsolidating(advice string) string {
	if p.settings.Consolidation.Enabled {
		return ""
	}
	return advice
}

// Spared says why consolidation has not taken a node, with the lasting causes first. It tries the
// node's replacement, so it is for one node on request and no part of a plan.
func (p *Planner) Spared(n *fleet.Node) reason.Reason {
	m, settings := consolidation{}, p.settings.Consolidation
	if n.Group == nil || !m.applies(p, n) {
		return reason.Reason{Text: "it takes only ready nodes, of groups that can shrink by one"}
	}
	if why := cmp.Or(p.nodeBlocker(n, proposed), p.state.Ledger.Floor(n), p.podBlocker(n)); why.Code != "" {
		return why
	}
	switch t := newSearch(p).try([]*fleet.Node{n}, receivers(p.state, nil), false); {
	case t.culprit != nil:
		return reason.Reason{Text: "its pods have no other place, even on a new node, and no step with other nodes has been found"}
	case t.saving <= exactly*n.Price:
		return reason.Reason{Text: "no cheaper place for its pods has been found, alone or with those of other nodes"}
	case t.margin <= 0 && t.saving-t.harm <= t.margin:
		return reason.Reason{Advice: "lower --eviction-cost", Text: fmt.Sprintf("replacing it would save %.4g an hour, and its evictions would cost %.4g "+
			"an hour, over the time until demand changes or its pods end", t.saving, t.harm)}
	case t.margin <= 0:
		return reason.Reason{Advice: "lower --consolidation-min-saving",
			Text: fmt.Sprintf("replacing it would save %.4g an hour, and moving its pods takes a saving of %.4g", t.saving, t.saving-t.margin)}
	default:
		return reason.Reason{Text: fmt.Sprintf("replacing it would save %.4g an hour, but %s", t.saving, p.awaited(n, settings))}
	}
}

// awaited says what a step that would pay is waiting for.
func (p *Planner) awaited(n *fleet.Node, settings ConsolidationSettings) string {
	switch m, opens := (consolidation{}), nextOpen(settings.Windows, p.Now); {
	case p.Waits(opens):
		return "no --consolidation-window is open until " + opens.UTC().Format("Mon 15:04 MST")
	case p.budget.pause(n.Group).Code != "":
		return p.budget.pause(n.Group).Text
	case p.breaker.tripped(m.policy()):
		return undone.Text
	case p.justMoved(n):
		return "one of its pods has only just been moved"
	case !m.movable(p, n):
		return "it is too new to be replaced"
	case !m.mayBegin(p):
		return "no step begins while nodes are coming or going"
	}
	return "steps are taken one at a time, and its turn has not come"
}
