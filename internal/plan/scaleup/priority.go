package scaleup

import (
	"slices"

	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan/placement"
)

// buyByPriority buys for all the demands together, which packs best. If that spends a limit on pods
// below one that it leaves out, it tries buying for those from that priority up first.
func (b *Buyer) buyByPriority(demands []*placement.Demand, r request) {
	s, start := b.state, b.state.Checkpoint()
	open := placement.Filter(s.Open, func(g *fleet.Group) bool { return b.Blocker(g).Code == "" })
	b.buy(demands, r)
	spent := placement.Filter(open, func(g *fleet.Group) bool { return b.Blocker(g).Code != "" })
	starved := shortfallOf(slices.Concat(b.suited(placement.ByClass(placement.Unassigned(demands)), spent)...))
	if len(starved) == 0 || r.effort < roughEffort {
		return
	}
	lower := placement.Filter(demands, func(d *placement.Demand) bool { return d.Pod.Priority < starved[0] })
	if len(placement.Unassigned(lower)) == len(lower) {
		return
	}
	together, part := shortfallOf(demands), r
	part.effort, part.mayDefer = r.effort/2, false
	s.Rollback(start)
	b.buyByPriority(placement.Filter(demands, func(d *placement.Demand) bool { return d.Pod.Priority >= starved[0] }), part)
	b.buyByPriority(s.AssignAnywhere(lower, s.Finder(placement.Upcoming, placement.Ordered)), part)
	if slices.Compare(together, shortfallOf(demands)) <= 0 {
		s.Rollback(start)
		b.buy(demands, r)
	}
}

// shortfall has the priority of each pod that is left out, the highest first. Of two, the one that
// sorts first is the better, so no number of pods makes up for one of a higher priority.
type shortfall []int32

func shortfallOf(demands []*placement.Demand) (left shortfall) {
	for _, d := range placement.Unassigned(demands) {
		left = append(left, d.Pod.Priority)
	}
	slices.Sort(left)
	slices.Reverse(left)
	return left
}
