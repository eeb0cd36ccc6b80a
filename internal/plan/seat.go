package plan

import (
	"slices"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fit"
)

// seatDemand gathers the pods that need a place, and gives back to each the one that it had.
func (p *planner) seatDemand() {
	p.demands = slices.Concat(p.unbound(), p.uncreated(), p.vacateAll(), p.headroom())
	p.prepare(p.demands)
	// Those that stay on ready nodes go first, so that the rest can be taken back and packed anew.
	near, far := p.recallBerths()
	booked := map[*demand]bool{}
	for _, b := range far {
		for _, d := range b.demands {
			booked[d] = true
		}
	}
	p.seatAt(near)
	p.seatAnywhere(filter(p.demands, func(d *demand) bool { return d.kind != spare && !booked[d] }), p.finder(ready))
	p.inFlight, p.farBerths = p.checkpoint(), far
	p.seatInFlight()
}

func (p *planner) seatInFlight() {
	p.seatAt(p.farBerths)
	p.seatAnywhere(filter(p.demands, func(d *demand) bool { return d.kind != spare }), p.finder(ready, coming, ordered))
}

func (p *planner) seat(d *demand, s *slot) {
	p.world.Place(d.pod, s.host)
	d.slot, s.seated, p.seated = s, append(s.seated, d), append(p.seated, d)
}

func (d *demand) accepts(s *slot) bool { return d.only == nil || d.only == s.group }

// booking is some like demands that are meant for one slot.
type booking struct {
	slot    *slot
	demands []*demand
}

// seatAt seats what fits where it is meant to go. Spread and affinity make the order matter, so it
// goes round until nothing more fits.
func (p *planner) seatAt(bookings []booking) {
	open := slices.Clone(bookings)
	for before := -1; before != len(p.seated) && len(open) > 0; {
		before = len(p.seated)
		left := open[:0]
		for _, b := range open {
			for len(b.demands) > 0 && (b.demands[0].slot != nil || b.demands[0].need.Fits(b.slot.host)) {
				if d := b.demands[0]; d.slot == nil {
					p.seat(d, b.slot)
				}
				b.demands = b.demands[1:]
			}
			if len(b.demands) > 0 && b.demands[0].need.Suits(b.slot.host) {
				left = append(left, b)
			}
		}
		open = left
	}
}

// seatAnywhere seats each demand on the first host that it fits, and returns those that fit none.
func (p *planner) seatAnywhere(demands []*demand, finder *fit.Finder) []*demand {
	for left := unseated(demands); ; left = unseated(left) {
		var full map[class]bool
		again := false
		for _, d := range left {
			if full[d.class] {
				continue
			}
			var accept func(*fit.Host) bool
			if d.only != nil {
				accept = func(h *fit.Host) bool { return d.accepts(p.slotOf[h.Index()]) }
			}
			if h := finder.Find(&d.need, accept); h != nil {
				p.seat(d, p.slotOf[h.Index()])
				again = again || full != nil
			} else if full == nil {
				full = map[class]bool{d.class: true}
			} else {
				full[d.class] = true
			}
		}
		// Only a pod that depends on others can gain by their being seated.
		if !again || !slices.ContainsFunc(left, func(d *demand) bool { return d.slot == nil && len(d.pod.Affinity)+len(d.pod.Spread) > 0 }) {
			return unseated(left)
		}
	}
}

// recallBerths matches the last plan's berths to slots: near ones are on ready nodes, far ones on
// nodes still to come. A tight packing is hard to find twice, and missing it would buy nodes again.
func (p *planner) recallBerths() (near, far []booking) {
	if len(p.last.berths) == 0 {
		return nil, nil
	}
	byName := make(map[cluster.Name]*demand, len(p.demands))
	for _, d := range p.demands {
		byName[d.pod.Key()] = d
	}
	// Machines of a group are alike until they are ready, so the first to come get the most pods.
	berths := slices.SortedStableFunc(slices.Values(p.last.berths), func(a, b berth) int { return len(b.pods) - len(a.pods) })
	vacant := p.vacantSlots()
	for _, b := range berths {
		var s *slot
		if n := p.nodeByName[b.node]; n != nil {
			s = n.slot
		} else if free := vacant[b.group]; b.node == "" && len(free) > 0 {
			s, vacant[b.group] = free[0], free[1:]
		}
		if s == nil || s.stage == closed {
			continue
		}
		var demands []*demand
		for _, name := range b.pods {
			if d := byName[name]; d != nil {
				demands = append(demands, d)
			}
		}
		for _, like := range byClass(demands) {
			if s.stage == ready {
				near = append(near, booking{s, like})
			} else {
				far = append(far, booking{s, like})
			}
		}
	}
	return near, far
}

// vacantSlots lists, by group and oldest first, the slots that were not ready at the last plan.
func (p *planner) vacantSlots() map[string][]*slot {
	named := map[string]bool{}
	for _, b := range p.last.berths {
		named[b.node] = true
	}
	vacant := map[string][]*slot{}
	for _, s := range p.slots {
		if s.node == nil {
			continue
		}
		_, young := p.memory.arrived[s.node.Name]
		_, known := p.last.arrived[s.node.Name]
		if s.group != nil && !named[s.node.Name] && (s.stage == coming || young && !known) {
			vacant[s.group.ID] = append(vacant[s.group.ID], s)
		}
	}
	for _, slots := range vacant {
		slices.SortStableFunc(slots, func(a, b *slot) int { return a.node.Created().Compare(b.node.Created()) })
	}
	for _, s := range p.slots {
		if s.node == nil {
			vacant[s.group.ID] = append(vacant[s.group.ID], s)
		}
	}
	return vacant
}

func (p *planner) rememberBerths() {
	p.memory.berths = nil
	for _, s := range p.slots {
		if s.stage == closed || s.stage == orderedLater || s.stage == ready && len(s.seated) == 0 {
			continue
		}
		var b berth
		var pods []*cluster.Pod
		for _, d := range s.seated {
			if d.kind != moving || p.leavesSoon(d.pod.Node) {
				b.pods = append(b.pods, d.pod.Key())
			}
			if d.kind == waiting && !d.pod.Preferences.Any {
				pods = append(pods, d.pod)
			}
		}
		if s.group != nil {
			b.group = s.group.ID
		}
		if n := s.node; n != nil {
			if s.stage == ready || n.held || len(n.Pods) > len(n.Daemons) {
				b.node = n.Name
			}
			if _, young := p.memory.arrived[n.Name]; p.settings.Grow.Hints && (s.stage == coming || young) {
				p.plan.Hints = append(p.plan.Hints, Hint{Node: n.Name, Ready: n.held || s.stage == ready, HasDaemons: p.furnished(n), Pods: pods, Price: n.Price})
			}
		}
		if len(b.pods) > 0 {
			p.memory.berths = append(p.memory.berths, b)
		}
	}
}

func (p *planner) leavesSoon(node string) bool {
	n := p.nodeByName[node]
	return p.going[n] || n.State == StateDraining || p.memory.step.includes(node)
}
