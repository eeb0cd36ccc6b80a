package disrupt

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/davit/davit/internal/drainability"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan/placement"
	"github.com/davit/davit/internal/reason"
)

// budget says how much may be disrupted now: the pauses, the caps on parallel removals, and what
// is left of the pods' disruption budgets.
type budget struct {
	*fleet.Fleet
	state    *placement.State
	settings *Settings
	pauses   map[string]pauses
}

// pauses holds when each cause of a scale-down delay last happened.
type pauses [3]time.Time

const (
	afterAdd = iota
	afterDelete
	afterFailure
)

// retry is when a node whose removal was stopped may be tried again.
type retry struct {
	at  time.Time
	why string
}

// newBudget gives the memory maps of its own, and notes the removals that failed.
func newBudget(state *placement.State, settings *Settings, m *Memory) *budget {
	m.pauses, m.retries = maps.Collect(maps.All(m.pauses)), maps.Collect(maps.All(m.retries))
	b := &budget{Fleet: state.Fleet, state: state, settings: settings, pauses: m.pauses}
	for _, f := range b.Failures {
		g, wait := b.GroupByID[f.Group], settings.DelayAfterError
		switch {
		case g == nil || f.Node == "":
			continue
		case f.Transient:
			wait = 0
		case f.Harmless:
			wait = g.Settings.ScaleDownUnneededTime
		default:
			b.note(g, afterFailure)
		}
		m.retries[f.Node] = retry{b.Now.Add(min(max(wait, fleet.FirstRetry), fleet.LongestRetry)), f.Message}
	}
	maps.DeleteFunc(m.retries, func(_ string, r retry) bool { return !b.Pending(r.at) })
	return b
}

func (b *budget) scope(g *fleet.Group) string {
	if b.settings.DelayPerGroup {
		return g.ID
	}
	return ""
}

func (b *budget) note(g *fleet.Group, event int) {
	last := b.pauses[b.scope(g)]
	last[event] = b.Now
	b.pauses[b.scope(g)] = last
}

func (b *budget) notePurchases() {
	for _, h := range b.state.Hosts {
		if h.Stage == placement.Ordered && h.Why.Code != reason.Replacement && !b.state.Retries(h) {
			b.note(h.Group, afterAdd)
		}
	}
}

// pause says why the group may lose no node for now, and until when.
func (b *budget) pause(g *fleet.Group) (d delay) {
	for event, rule := range [...]struct {
		length      time.Duration
		after, flag string
	}{
		afterAdd:     {b.settings.DelayAfterAdd, "a scale-up", "add"},
		afterDelete:  {b.settings.DelayAfterDelete, "a removal", "delete"},
		afterFailure: {b.settings.DelayAfterError, "a failed removal", "failure"},
	} {
		if until := b.pauses[b.scope(g)][event].Add(rule.length); b.Waits(until) && until.After(d.until) {
			d = delay{reason.Reason{Code: reason.Cooldown, Text: "scale-down pauses after " + rule.after + ", until " + reason.Time(until),
				Advice: "lower --scale-down-delay-after-" + rule.flag}, until}
		}
	}
	return d
}

// count takes a removal into the caps.
func (b *budget) count(n *fleet.Node) {
	if n.Group != nil {
		b.state.Ledger.Start(drainability.Occupied(n.Pods, b.Now))
	}
}

// refuses says why a command's node must wait its turn.
func (b *budget) refuses(c *command, n *fleet.Node) reason.Reason {
	switch l := b.state.Ledger; {
	case !c.paced || c.phase != proposed:
	case b.Preview:
		return reason.Reason{} // each would have its turn
	case l.Removals >= b.settings.MaxRemovals:
		return reason.Reason{Code: reason.RemovalCap, Text: fmt.Sprintf("%d nodes are being removed already", l.Removals), Advice: "raise --max-scale-down-parallelism"}
	case l.Drains >= b.settings.MaxDrains && drainability.Occupied(n.Pods, b.Now):
		return reason.Reason{Code: reason.RemovalCap, Text: fmt.Sprintf("%d nodes are being drained already", l.Drains), Advice: "raise --max-drain-parallelism"}
	}
	return b.overspends(n)
}

// overspends names a budget that other drains have left too little of for the node's pods. A node
// that needs more than a budget allows at once may go, pod by pod, if it has the budget to itself.
func (b *budget) overspends(n *fleet.Node) reason.Reason {
	var names []string
	for pdb, evictions := range b.state.Rules.Charges(n.Pods) {
		if spent := b.state.Ledger.Spent(pdb); spent > 0 && spent+evictions > pdb.Allowed {
			names = append(names, pdb.Name.String())
		}
	}
	if len(names) == 0 {
		return reason.Reason{}
	}
	return reason.Reason{Code: reason.BudgetBlocks, Text: "other drains use up what budget " + slices.Min(names) + " allows"}
}

func (b *budget) spend(n *fleet.Node) { b.state.Ledger.Spend(b.state.Rules.Charges(n.Pods)) }
