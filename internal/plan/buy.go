package plan

import (
	"slices"
	"time"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fit"
	"github.com/davit/davit/internal/pack"
	"github.com/davit/davit/internal/reason"
)

// errand describes one purchase.
type errand struct {
	why      reason.Cause
	mayDefer bool
	reuse    reuse
	// quick asks for a rough answer, to compare many purchases.
	quick bool
	// allowed, unless nil, narrows the groups that like demands may use.
	allowed func(like []*demand, g *Group) bool
}

// reuse is how a purchase treats the empty nodes that are on their way.
type reuse uint8

const (
	never   reuse = iota
	asKinds       // the optimiser packs them as free bins
	byLuck        // it ignores them, and they take the place of any bins of their groups
)

// maxRounds bounds how often a purchase goes back for pods that its packing could not seat.
const maxRounds = 6

// buy orders nodes for the demands and seats them there.
func (p *planner) buy(demands []*demand, e errand) {
	if len(demands) == 0 {
		return
	}
	open := filter(p.plan.Groups, func(g *Group) bool { return g.Closed.Code == "" })
	// A group that has failed a pod gets its next try only after the others, or pods would go
	// round the same broken groups for ever.
	failedAt := func(g *Group) time.Time { return p.memory.Backoffs[g.ID].Failed }
	failed := filter(open, func(g *Group) bool { return !failedAt(g).IsZero() })
	first := e
	if len(failed) > 0 {
		first.allowed = func(like []*demand, g *Group) bool {
			return !slices.ContainsFunc(like, func(d *demand) bool { return d.kind == waiting && d.pod.Created.Before(failedAt(g)) })
		}
	}
	p.buyByPreference(demands, open, first)
	slices.SortStableFunc(failed, func(a, b *Group) int { return failedAt(a).Compare(failedAt(b)) })
	for _, g := range failed {
		p.buyFrom(unseated(demands), []*Group{g}, e)
	}
}

// buyByPreference lets the expanders pick groups, buys from those, and goes on with what is left.
func (p *planner) buyByPreference(demands []*demand, groups []*Group, e errand) {
	for demands = unseated(demands); len(demands) > 0; demands = unseated(demands) {
		chosen := p.expand(demands, groups, e)
		p.buyFrom(demands, chosen, e)
		rest := filter(groups, func(g *Group) bool { return !slices.Contains(chosen, g) })
		if len(chosen) == 0 || len(rest) == 0 {
			return
		}
		groups = rest
	}
}

// buyFrom buys the cheapest mix of the groups.
func (p *planner) buyFrom(demands []*demand, groups []*Group, e errand) {
	whole := filter(groups, func(g *Group) bool { return g.Settings.ZeroOrMaxNodeScaling })
	groups = filter(groups, func(g *Group) bool { return !g.Settings.ZeroOrMaxNodeScaling })
	first := len(p.slots)
	p.buyTogether(entangled(demands), groups, e)
	for round, before := 0, -1; round < maxRounds && before != len(p.seated); round++ {
		before = len(p.seated)
		if len(p.slots) > first || e.reuse != never && round > 0 {
			p.seatAnywhere(demands, p.finder(coming, ordered))
		}
		if demands = unseated(demands); len(demands) == 0 {
			return
		}
		if o := p.pose(demands, groups, e); len(o.lots) > 0 {
			p.realise(o, p.solve(o, e), e)
		}
		e.mayDefer = false
	}
	p.buyTogether(unseated(demands), groups, e)
	slices.SortStableFunc(whole, func(a, b *Group) int { return int(1e6 * (a.Hourly*float64(a.Max) - b.Hourly*float64(b.Max))) })
	for _, g := range whole {
		p.buyWhole(unseated(demands), g, e)
	}
}

// buyWhole takes a zero-or-max group to its maximum, if that seats anything.
func (p *planner) buyWhole(demands []*demand, g *Group, e errand) {
	n := g.Max - g.Target - g.ordered
	if len(demands) == 0 || n <= 0 || p.limitOn(g, n).Code != "" || e.allowed != nil && !e.allowed(demands, g) {
		return
	}
	before := p.checkpoint()
	for range n {
		p.addNew(g, ordered).why = e.why
	}
	if p.seatAnywhere(demands, p.finder(ordered)); len(p.seated) == before.seated {
		p.restore(before)
	}
}

// The effort of one purchase. The full one is about half a second.
const (
	fullEffort  pack.Effort = 150e6
	stepEffort  pack.Effort = 30e6
	quickEffort pack.Effort = 1e6
)

func (p *planner) solve(o *order, e errand) pack.Solution {
	switch {
	case e.quick:
		return pack.Solve(&o.Problem, quickEffort)
	case p.settings.Grow.Hints && e.why == reason.PendingPods:
		// The pods will go where they are told, so the packing must do the spreading for them.
		tight := pack.Solve(&o.Problem, fullEffort/4)
		if o.loosen(len(tight.Bins)) {
			if loose := pack.Solve(&o.Problem, fullEffort/4); slices.Equal(loose.Left, tight.Left) {
				return loose
			}
		}
		return tight
	}
	effort := fullEffort
	if e.why == reason.Replacement {
		effort = stepEffort
	}
	choice := pack.Choose(&o.Problem, pack.Strategy{Scheduler: pack.Scheduler{Packs: p.settings.Scheduler.Packs}, MayDefer: e.mayDefer}, effort)
	for i, later := range choice.Later {
		for _, d := range o.lots[i] {
			d.later = later
		}
	}
	return choice.Solution
}

// realise orders a solution's bins and seats the pods through fit, which has the last word.
func (p *planner) realise(o *order, solution pack.Solution, e errand) {
	first := len(p.slots)
	taken := make([]int, len(o.lots))
	var bookings []booking
	for _, bin := range solution.Bins {
		s := p.slotFor(o, bin, e)
		if s == nil {
			continue
		}
		for _, part := range bin.Load {
			from := taken[part.Item]
			taken[part.Item] += part.Count
			bookings = append(bookings, booking{s, o.lots[part.Item][from:taken[part.Item]]})
		}
	}
	p.seatAt(bookings)
	for _, s := range p.slots[first:] {
		if len(s.seated) == 0 {
			p.cancel(s)
		}
	}
}

func (p *planner) slotFor(o *order, bin pack.Bin, e errand) *slot {
	g := o.groups[bin.Kind]
	if free := o.empty[g]; len(free) > 0 && (o.Kinds[bin.Kind].Owned || e.reuse == byLuck) {
		o.empty[g] = free[1:]
		return free[0]
	}
	if g = p.balanced(o, bin); p.limitOn(g, 1).Code != "" {
		return nil
	}
	s := p.addNew(g, ordered)
	s.why = e.why
	return s
}

// emptySlots lists, by group, the nodes on their way that nothing is meant for.
func (p *planner) emptySlots() map[*Group][]*slot {
	empty := map[*Group][]*slot{}
	for _, s := range p.slots {
		if (s.stage == coming || s.stage == ordered) && !slices.ContainsFunc(s.host.Pods(), func(pod *cluster.Pod) bool { return !pod.Resident() }) {
			empty[s.group] = append(empty[s.group], s)
		}
	}
	return empty
}

// lowerBound is a price below which no set of new nodes holds the pods that this plan orders for.
func (p *planner) lowerBound() float64 {
	classes := byClass(filter(p.seated, func(d *demand) bool { return d.slot.stage >= ordered }))
	if len(classes) == 0 {
		return 0
	}
	o := p.newOrder(classes, filter(p.plan.Groups, func(g *Group) bool { return g.Closed.Code == "" }), nil)
	// Only what holds on any node whatever is on the others keeps the bound true.
	o.drivers = nil
	p.describeKinds(o, func(like []*demand, _ int, h *fit.Host) bool {
		stand := *like[0].pod
		stand.Volumes = nil
		need := p.world.Need(&stand)
		return need.Suits(h)
	})
	for i, like := range classes {
		o.addLot(like, o.allowed[i], unlimited)
	}
	if o.findClashes(); len(o.lots) == 0 {
		return 0
	}
	return pack.LowerBound(&o.Problem, fullEffort)
}
