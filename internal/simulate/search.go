package simulate

import (
	"slices"
	"time"

	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/plan/disrupt"
)

const (
	// searchPause is the least time after a search that found nothing. It is longer than the
	// controller's, as searches are most of what a simulation of consolidation costs.
	searchPause = 60 * time.Second
	// nodesPerSearch is about how many nodes one search tries in rotation.
	nodesPerSearch = 16
	// The search has timers that no plan reports, so it is repeated now and then for a while after an action.
	idlePause, idleFor = 15 * time.Minute, 3 * time.Hour
)

// search paces the search for consolidation steps.
type search struct {
	alarm
	notBefore time.Duration
	// fruitless counts the searches since the last full pass.
	fruitless int
	cursor    int
}

func (r *run) searchForStep() {
	c := &r.controller
	found := plan.Search(r.look(), r.variant.Plan, c.search.cursor)
	c.proposal, c.search.cursor = found.Proposal, found.Cursor
	if c.proposal != nil {
		r.changed()
		return
	}
	c.search.notBefore = r.now + searchPause
	if c.search.fruitless++; c.search.fruitless <= min(2*len(r.nodes), 2*nodesPerSearch)+len(r.nodes)/nodesPerSearch {
		r.ring(&c.search.alarm, c.search.notBefore, r.searchForStep)
	} else if at := r.nextChance(); at != always {
		r.ring(&c.search.alarm, at, r.searchForStep)
	}
}

// nextChance is when time alone could next give a search something new: a node grows old enough
// to be replaced, or a window opens.
func (r *run) nextChance() time.Duration {
	next := always
	if r.now < r.meter.lastAction+idleFor {
		next = r.now + idlePause
	}
	for _, n := range r.nodes {
		if n.machine == nil {
			continue
		}
		settings, _ := n.machine.group.Options.Over(r.variant.Plan.Fleet.Group) // the planner warns of bad options
		if ripe := n.readySince + settings.ScaleDownUnneededTime + 2*r.variant.ScanInterval; ripe > r.now {
			next = min(next, ripe)
		}
	}
	windows := r.variant.Plan.ScaleDown.Consolidation.Windows
	closed := func(at time.Duration) bool {
		return len(windows) > 0 && !slices.ContainsFunc(windows, func(w disrupt.Window) bool { return w.Contains(r.Start.Add(at)) })
	}
	if at := roundUp(r.now, time.Minute); closed(r.now) {
		for at < next && closed(at) {
			at += time.Minute
		}
		next = min(next, at)
	}
	return next
}
