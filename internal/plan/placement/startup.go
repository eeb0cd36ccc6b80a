package placement

import (
	"slices"
	"time"

	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/prediction"
)

// That a group's nodes start is one belief, whichever pods they are for. A round in which none does
// holds the whole group off, and it then grows by one node at a time until one has started.

const (
	// sameRound is how long before a node that never started another may have come, and still speak for the group.
	sameRound = 2 * time.Minute
	// failureNews is the age past which a node that never started says nothing of the next.
	failureNews = time.Hour
)

// checkStarts must come before anything is ordered.
func (s *State) checkStarts(g *fleet.Group) {
	key := prediction.Key{Act: prediction.Purchase, Group: g.ID, Subject: "start"}
	startedSince := func(t time.Time) bool {
		return slices.ContainsFunc(g.Members, func(n *fleet.Node) bool { return n.State == fleet.StateReady && !n.Created().Before(t) })
	}
	// A node that came earlier may be of an earlier round, so it speaks only for one that failed.
	excused := func(failed *fleet.Node) bool {
		round := Filter(g.Members, func(n *fleet.Node) bool { return !n.Created().Before(failed.Created().Add(-sameRound)) })
		sound := Filter(round, func(n *fleet.Node) bool { return n.State == fleet.StateReady })
		return len(sound) >= len(Filter(round, func(n *fleet.Node) bool { return n.NeverStarted }))
	}
	for _, n := range g.Members {
		if !n.NeverStarted {
			continue
		}
		last, _ := s.Misses.Get(key)
		if n.Created().After(last.At) && s.Now.Sub(n.Created()) < g.Settings.MaxNodeStartupTime+failureNews && !startedSince(n.Created()) && !excused(n) {
			s.Misses.Note(prediction.Miss{Key: key, Node: n.Name, Expected: "a new node of group " + g.ID + " to start", Saw: n.Name + " still awaits " + n.Awaits}, 1)
		}
	}
	m, missed := s.Misses.Get(key)
	if !missed {
		return
	}
	why := m.Reason("mend the group's nodes; to end the wait, add one by hand")
	switch culprit := s.NodeByName[m.Node]; {
	case startedSince(m.At) || culprit != nil && culprit.State == fleet.StateReady:
		s.Misses.Clear(key)
	case s.Pending(m.Until):
		s.Ledger.restrict(g, 0, why)
	case !g.Settings.ZeroOrMaxNodeScaling:
		why.Text = m.String() + "; nodes are tried one at a time until one starts"
		s.Ledger.restrict(g, max(0, 1-g.Upcoming-g.Counts.Starting), why)
	}
}
