package plan

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/reason"
)

const (
	// catchUp is how long the scheduler is given to fill a node that has just turned ready. It starts
	// again whenever a waiting pod is placed, up to longestCatchUp.
	catchUp        = 10 * time.Second
	longestCatchUp = 2 * time.Minute
	// wavePatience is the longest that a pod waits for the wave before its own, and maxWaves how often.
	wavePatience = 5 * time.Minute
	maxWaves     = 2
	// maxRepacked is the most pods on ordered nodes that are packed anew to make room for more.
	maxRepacked = 3000
	// jointAllowance is the share of those nodes' price that a purchase may cost extra for having been
	// rehearsed together with them, since the scheduler will mix old pods and new.
	jointAllowance = 0.1
)

// grow orders nodes for the demand that has no seat.
func (p *planner) grow() {
	if !p.HoldPurchases && p.topUpToMinimum() {
		p.inFlight, p.farBerths = p.checkpoint(), nil
		p.seatInFlight()
	}
	p.holdBack()
	if rest := p.buyable(); len(rest) > 0 {
		p.buyBest()
		p.buyLaterWave()
	}
	headroom := filter(p.demands, func(d *demand) bool { return d.kind == spare })
	if len(headroom) > 0 {
		if rest := p.seatAnywhere(headroom, p.finder(ready, coming, ordered)); !p.HoldPurchases {
			p.buy(rest, errand{why: reason.KeepHeadroom})
		}
	}
	if p.Preview {
		p.plan.Cost.LowerBound = p.lowerBound()
	}
}

func (d *demand) buys() bool { return d.kind <= expected && d.hold.Code == "" }

func (p *planner) buyable() []*demand { return filter(unseated(p.demands), (*demand).buys) }

// holdBack marks the pods that it is too early to buy for.
func (p *planner) holdBack() {
	// filling is the newest node that the scheduler is still placing pods on. Until it is done,
	// nobody knows which of the pods that waited for that node are left over.
	var filling *Node
	if p.memory.unbound = len(p.Cluster.Unbound); p.memory.unbound < p.last.unbound {
		p.memory.progress = p.Now
	}
	oldest := p.Now.Add(time.Hour) // of the pods that wait for a new node
	for _, d := range p.seated {
		if d.kind != waiting {
			continue
		}
		fresh := d.slot.stage == ready && p.beingFilled(d.slot.node)
		if fresh && (filling == nil || d.slot.node.Created().After(filling.Created())) {
			filling = d.slot.node
		}
		if (fresh || d.slot.stage == coming) && d.pod.Created.Before(oldest) {
			oldest = d.pod.Created
		}
	}
	stillWaiting := map[cluster.Name]bool{}
	for _, d := range p.demands {
		wave, deferred := p.memory.deferred[d.pod.Key()]
		if deferred {
			stillWaiting[d.pod.Key()] = true
		}
		switch {
		case d.slot != nil || !d.buys():
		case deferred && !oldest.After(wave.since) && p.waits(wave.since.Add(wavePatience)):
			d.hold = nextWave
		case filling != nil && !d.pod.Created.After(filling.Created()):
			d.hold = reason.Reason{Code: reason.Gathering, Text: "the scheduler is still filling new node " + filling.Name}
		case p.HoldPurchases:
			d.hold = reason.Reason{Code: reason.Gathering, Text: "more pods are arriving, and will be bought for together"}
		}
	}
	maps.DeleteFunc(p.memory.deferred, func(name cluster.Name, _ deferral) bool { return !stillWaiting[name] })
}

func (p *planner) beingFilled(n *Node) bool {
	arrived := p.memory.arrived[n.Name]
	return p.Now.Sub(arrived) < longestCatchUp && p.waits(later(arrived, p.memory.progress).Add(catchUp))
}

var nextWave = reason.Reason{Code: reason.NextWave, Text: "its node is ordered once the nodes on their way are in use; now, other pods would take it",
	Advice: "give it a higher priority, or set --placement-hints"}

func (p *planner) topUpToMinimum() (grew bool) {
	if !p.settings.Grow.EnforceMinSize {
		return false
	}
	for _, g := range p.plan.Groups {
		for g.Closed.Code == "" && !p.Cloud.Busy[g.ID] && g.Target+g.ordered < g.Min && p.limitOn(g, 1).Code == "" {
			p.addNew(g, ordered).why, grew = reason.BelowMinimum, true
		}
	}
	return grew
}

// buyBest buys for the pods without a seat. With nodes on their way, it also tries packing those
// anew, which may make the purchase smaller or needless.
func (p *planner) buyBest() {
	mayDefer := !p.settings.Grow.Hints && !slices.ContainsFunc(p.demands, func(d *demand) bool { return p.memory.deferred[d.pod.Key()].times >= maxWaves })
	ways := []errand{{why: reason.PendingPods, mayDefer: mayDefer}}
	inFlight := p.seated[p.inFlight.seated:]
	if n := len(inFlight); n > 0 && n <= maxRepacked && !slices.ContainsFunc(inFlight, func(d *demand) bool { return !d.buys() && d.kind != unjudged }) {
		ways = append(ways, errand{why: reason.PendingPods, reuse: asKinds})
		if len(p.last.berths) == 0 {
			// After a restart, making the same choice again finds the packing that was bought for.
			ways = append(ways, errand{why: reason.PendingPods, reuse: byLuck, mayDefer: mayDefer})
		}
	}
	best, lowest := 0, 0.0
	for i, way := range ways {
		cost := p.attempt(way, i > 0)
		if way.reuse == asKinds && !p.settings.Grow.Hints {
			cost -= min(cost, jointAllowance*p.onItsWay()) * 0.99 // buying nothing still wins
		}
		if i == 0 || cost < lowest-1e-9 {
			best, lowest = i, cost
		}
	}
	if best != len(ways)-1 {
		p.attempt(ways[best], true)
	}
}

func (p *planner) onItsWay() (price float64) {
	for _, s := range p.slots {
		if s.stage == coming {
			price += s.group.Hourly
		}
	}
	return price
}

// attempt makes one purchase in place of any before it, and scores it; lower is better.
func (p *planner) attempt(way errand, afresh bool) (score float64) {
	if afresh {
		p.restore(p.inFlight)
		for _, d := range p.demands {
			d.later = false
		}
		if way.reuse == never {
			p.seatInFlight()
		}
	}
	p.buy(p.buyable(), way)
	for _, g := range p.plan.Groups {
		score += float64(g.ordered) * g.Hourly
	}
	for _, d := range p.demands {
		switch {
		case d.later:
			score += estimate(&d.pod.Requests)
		case d.slot == nil && d.buys():
			score += 1e6
		}
	}
	return score
}

// buyLaterWave plans the nodes for deferred pods, so that users see the whole purchase.
func (p *planner) buyLaterWave() {
	wave := filter(p.demands, func(d *demand) bool { return d.later })
	for _, d := range wave {
		d.later = false
		p.memory.deferred[d.pod.Key()] = deferral{since: p.Now, times: p.memory.deferred[d.pod.Key()].times + 1}
	}
	first := len(p.slots)
	p.buy(wave, errand{why: reason.PendingPods})
	for _, s := range p.slots[first:] {
		if s.stage == ordered {
			s.stage = orderedLater
		}
	}
}

// placeOrders turns the ordered slots into one scale-up for each group.
func (p *planner) placeOrders() {
	orders := map[*Group]*ScaleUp{}
	for _, s := range p.slots {
		if s.stage < ordered {
			continue
		}
		g, up := s.group, orders[s.group]
		if up == nil {
			up = &ScaleUp{Group: g.ID, From: g.Target, To: g.Target, Reason: reason.Reason{Code: s.why, Group: g.ID}}
			orders[g] = up
		}
		if s.stage == orderedLater {
			up.Later++
			continue
		}
		up.To++
		for _, d := range s.seated {
			if d.kind == waiting {
				up.Pods = append(up.Pods, d.pod)
			}
		}
	}
	for _, g := range p.plan.Groups {
		if up := orders[g]; up != nil {
			up.Reason.Text = p.purpose(g, up)
			p.plan.ScaleUps = append(p.plan.ScaleUps, *up)
			if up.To > up.From && up.Reason.Code != reason.Replacement {
				p.memory.pauses.added, g.memory.pauses.added = p.Now, p.Now
			}
		}
	}
}

func (p *planner) purpose(g *Group, up *ScaleUp) string {
	switch {
	case up.Reason.Code == reason.BelowMinimum:
		return fmt.Sprintf("below its minimum of %d", g.Min)
	case up.Reason.Code == reason.KeepHeadroom:
		return "to keep headroom"
	case up.Reason.Code == reason.Replacement:
		return "to replace " + p.memory.step.String()
	case len(up.Pods) == 1:
		return "for pod " + up.Pods[0].String()
	case len(up.Pods) > 1:
		return fmt.Sprintf("for %d pods, such as %s", len(up.Pods), up.Pods[0])
	case up.To == up.From:
		return "for pods whose nodes others would take if they came together"
	}
	return "for replicas that are not created yet"
}
