package scaleup

import (
	"cmp"
	"slices"
	"time"

	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/pack"
	"github.com/davit/davit/internal/plan/placement"
	"github.com/davit/davit/internal/reason"
)

// request describes one purchase.
type request struct {
	why      *reason.Reason
	effort   pack.Effort
	upcoming upcomingUse
	// steered is set if the pods will go where hints tell them to.
	mayDefer, steered bool
	// estimates, unless nil, are the options that the expanders judge.
	estimates map[*fleet.Group]*estimate
	// backoffs, unless nil, keep each group from the pods that it has failed already.
	backoffs map[string]fleet.Backoff
	// sure takes no node whose use depends on the zone that the cloud picks.
	sure bool
}

func (r request) allows(like []*placement.Demand, g *fleet.Group) bool {
	failed := func(d *placement.Demand) bool {
		return d.Kind == placement.Pending && d.Pod.Created.Before(r.backoffs[g.ID].Failed) || !d.MissedAt(g).IsZero()
	}
	return like[0].Doubt(g).Code == "" && (r.backoffs == nil || !slices.ContainsFunc(like, failed))
}

// upcomingUse is how a purchase treats the empty nodes that are on their way.
type upcomingUse uint8

const (
	leaveUpcoming upcomingUse = iota
	packUpcoming              // the optimiser packs them as free bins
	matchUpcoming             // it ignores them, and they take the place of any bins of their groups
)

const (
	// The effort of one purchase. The full one is about half a second.
	fullEffort        pack.Effort = 150e6
	replacementEffort pack.Effort = 30e6
	roughEffort       pack.Effort = 1e6
	// maxRounds bounds how often a purchase goes back for pods that its packing could not assign.
	maxRounds = 6
)

// buy orders nodes for the demands and assigns them there. The expanders pick groups, those take
// what they can, and the rest goes round again.
func (b *Buyer) buy(demands []*placement.Demand, r request) {
	// A group that has failed a pod gets its next try only after the others, or pods would go
	// round the same broken groups for ever.
	failed, first := b.failedGroups(demands), r
	if len(failed) > 0 {
		first.backoffs = b.state.Memory.Backoffs
	}
	first = b.estimating(demands, first)
	for groups := b.state.Open; slices.ContainsFunc(demands, (*placement.Demand).Unassigned); {
		demands = placement.Unassigned(demands)
		chosen := b.expand(demands, groups, first)
		b.buyFrom(demands, chosen, first)
		if len(chosen) == 0 || len(chosen) == len(groups) {
			break
		}
		groups = placement.Filter(groups, func(g *fleet.Group) bool { return !slices.Contains(chosen, g) })
	}
	for _, g := range failed {
		b.buyFrom(placement.Unassigned(demands), []*fleet.Group{g}, r)
	}
}

// failedGroups are the open groups that have failed to launch, or failed such demands, longest ago first.
func (b *Buyer) failedGroups(demands []*placement.Demand) []*fleet.Group {
	failedAt, scouts := map[*fleet.Group]time.Time{}, placement.Filter(demands, (*placement.Demand).Scouts)
	for _, g := range b.state.Open {
		times := []time.Time{b.state.Memory.Backoffs[g.ID].Failed}
		for _, d := range scouts {
			times = append(times, d.MissedAt(g))
		}
		failedAt[g] = slices.MaxFunc(times, time.Time.Compare)
	}
	failed := placement.Filter(b.state.Open, func(g *fleet.Group) bool { return !failedAt[g].IsZero() })
	slices.SortStableFunc(failed, func(x, y *fleet.Group) int { return failedAt[x].Compare(failedAt[y]) })
	return failed
}

// buyBatch packs the demands together.
func (b *Buyer) buyBatch(demands []*placement.Demand, groups []*fleet.Group, r request) {
	s, first := b.state, len(b.state.Hosts)
	whole := placement.Filter(groups, growsWhole)
	groups = slices.DeleteFunc(slices.Clone(groups), growsWhole)
	b.buyTogether(colocated(demands), groups, r)
	for round, before := 0, -1; round < maxRounds && before != len(s.Assigned); round++ {
		before = len(s.Assigned)
		if len(s.Hosts) > first || r.upcoming != leaveUpcoming && round > 0 {
			s.AssignAnywhere(demands, s.Finder(placement.Upcoming, placement.Ordered))
		}
		demands = placement.Unassigned(demands)
		if len(demands) == 0 {
			return
		}
		if p := pose(s, demands, groups, r); len(p.Items) > 0 {
			b.realise(p, p.solve())
		}
	}
	b.buyTogether(placement.Unassigned(demands), groups, r)
	slices.SortStableFunc(whole, func(x, y *fleet.Group) int { return cmp.Compare(x.Hourly*float64(x.Max), y.Hourly*float64(y.Max)) })
	for _, g := range whole {
		b.buyWhole(placement.Unassigned(demands), g, r)
	}
}

func growsWhole(g *fleet.Group) bool { return g.Settings.ZeroOrMaxNodeScaling }

// increment is the fewest nodes that the group can be grown by.
func (b *Buyer) increment(g *fleet.Group) int {
	if growsWhole(g) {
		return max(1, g.Max-g.Target-b.state.Ledger.Groups[g.Index].Ordered)
	}
	return 1
}

// Blocker says why the group cannot grow any further in this plan.
func (b *Buyer) Blocker(g *fleet.Group) reason.Reason {
	why := cmp.Or(g.Closed, b.state.Ledger.Ceiling(g, b.increment(g)))
	if why.Code == "" && growsWhole(g) && slices.ContainsFunc(g.Members, func(n *fleet.Node) bool { return n.State == fleet.StateDraining }) {
		return reason.Reason{Code: reason.GroupBusy, Text: "it grows only as a whole, and its nodes are being removed", Advice: "wait until they are gone"}
	}
	return why
}

// buyWhole takes a zero-or-max group to its maximum, if that gives any pod a place.
func (b *Buyer) buyWhole(demands []*placement.Demand, g *fleet.Group, r request) {
	s, before := b.state, b.state.Checkpoint()
	demands = placement.Filter(demands, func(d *placement.Demand) bool { return d.Doubt(g).Code == "" })
	if len(demands) == 0 || b.Blocker(g).Code != "" || !r.allows(demands, g) {
		return
	}
	for range b.increment(g) {
		s.Order(g, r.why)
	}
	s.Zones.ClaimForecasts(s.AssignAnywhere(demands, s.Finder(placement.Ordered)))
	if len(placement.Unassigned(demands)) == len(demands) {
		s.Rollback(before)
	}
}

// realise orders a solution's bins and assigns the pods through fit, which has the last word.
func (b *Buyer) realise(p *problem, solution pack.Solution) {
	s, first := b.state, len(b.state.Hosts)
	waiting := slices.Clone(p.demands)
	var assignments []placement.Assignment
	for _, bin := range p.gamblesFirst(solution.Bins) {
		h := b.hostFor(p, bin)
		if h == nil {
			continue
		}
		for _, part := range bin.Load {
			assignments = append(assignments, placement.Assignment{Host: h, Demands: waiting[part.Item][:part.Count]})
			waiting[part.Item] = waiting[part.Item][part.Count:]
		}
	}
	s.AssignAt(assignments)
	for _, h := range s.Hosts[first:] {
		if len(h.Assigned) == 0 {
			s.Cancel(h)
		}
	}
}

// hostFor takes a node on its way, or orders one. It returns nil if it can do neither.
func (b *Buyer) hostFor(p *problem, bin pack.Bin) *placement.Host {
	if owned := p.Kinds[bin.Kind].Owned; owned || p.upcoming == matchUpcoming {
		if h := p.takeEmpty(p.offers[bin.Kind]); h != nil || owned {
			return h
		}
	}
	if o := b.balanced(p, bin); b.state.Ledger.Allows(o.group, 1) {
		return b.state.OrderIn(o.group, o.zone, p.why)
	}
	return nil
}

// colocated picks the demands that must share a node with one another: those that follow, then
// those that they follow. The optimiser cannot express that.
func colocated(demands []*placement.Demand) []*placement.Demand {
	classes := placement.ByClass(demands)
	followers := placement.Filter(classes, func(like []*placement.Demand) bool { return like[0].Need.Follows() })
	leaders := placement.Filter(classes, func(like []*placement.Demand) bool {
		return slices.ContainsFunc(followers, func(f []*placement.Demand) bool { return like[0].Need.Leads(&f[0].Need) }) && !like[0].Need.Follows()
	})
	return slices.Concat(append(followers, leaders...)...)
}

// load is what one new node would do for some classes.
type load struct {
	// served is 1 if no followers fell behind the pods that they follow, and less by how far.
	served float64
	// worth is that of the pods, for the node's price.
	worth float64
	// liking is their mean score for the node.
	liking float64
}

// buyTogether buys one node at a time, trying each group through fit. It is slow and short-sighted,
// but it honours every rule, so it serves the pods that the optimiser cannot.
func (b *Buyer) buyTogether(demands []*placement.Demand, groups []*fleet.Group, r request) {
	s := b.state
	for classes := placement.ByClass(demands); len(classes) > 0; {
		chosen, best := b.goodToFill(classes, groups, r)
		if chosen.group == nil {
			return
		}
		// The same group will do for as long as it does as well.
		for {
			before := s.Checkpoint()
			l := b.fillNew(classes, chosen, r)
			if l.served < best.served || l.worth < best.worth {
				s.Rollback(before)
				break
			}
			for i := range classes {
				for len(classes[i]) > 0 && classes[i][0].Host != nil {
					classes[i] = classes[i][1:]
				}
			}
			classes = slices.DeleteFunc(classes, func(like []*placement.Demand) bool { return len(like) == 0 })
		}
	}
}

func (b *Buyer) bestToFill(classes [][]*placement.Demand, groups []*fleet.Group, r request) (chosen offer, best load) {
	s := b.state
	for _, g := range groups {
		for _, o := range forSale(s, r.offersOf(s, g, classes)) {
			before := s.Checkpoint()
			l := b.fillNew(classes, o, r)
			s.Rollback(before)
			// A follower left out may have no other chance, so that comes before price.
			if l.worth > 0 && cmp.Or(cmp.Compare(l.served, best.served), cmp.Compare(l.worth, best.worth), cmp.Compare(l.liking, best.liking)) > 0 {
				chosen, best = o, l
			}
		}
	}
	return chosen, best
}

// fillNew orders one node and fills it.
func (b *Buyer) fillNew(classes [][]*placement.Demand, o offer, r request) load {
	g := o.group
	if !b.state.Ledger.Allows(g, 1) {
		return load{}
	}
	h, next, worth, liking := b.state.OrderIn(g, o.zone, r.why), make([]int, len(classes)), 0.0, 0.0
	for i, like := range classes {
		if !o.serves(b.state, like[0]) || !r.allows(like, g) {
			next[i] = len(like)
		}
	}
	// Each turn goes to the class that is furthest behind, so that all run out together.
	behind := func(i int) float64 { return float64(next[i]) / float64(len(classes[i])) }
	for {
		turn := -1
		for i, like := range classes {
			if next[i] < len(like) && (turn < 0 || behind(i) < behind(turn)) && like[next[i]].Need.Fits(h.Host) {
				turn = i
			}
		}
		if turn < 0 {
			return load{followersServed(classes, next), worth / (o.stake()*g.Hourly + 1e-9), liking / float64(max(1, len(h.Assigned)))}
		}
		d := classes[turn][next[turn]]
		b.state.Assign(d, h)
		next[turn]++
		worth += fleet.Estimate(&d.Pod.Requests) + 1e-6
		liking += float64(o.liking(d.Pod))
	}
}

func followersServed(classes [][]*placement.Demand, assigned []int) float64 {
	served := 1.0
	for j, leaders := range classes {
		if assigned[j] == 0 {
			continue
		}
		for i, like := range classes {
			if leaders[0].Need.Leads(&like[0].Need) {
				due := max(1, assigned[j]*len(like)/len(leaders))
				if i == j {
					due = len(like) // the first to be placed decides the node for all
				}
				served = min(served, float64(assigned[i])/float64(due))
			}
		}
	}
	return served
}
