package plan

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fit"
	"github.com/davit/davit/internal/pack"
)

const (
	rehearsals = 4
	// bystanders is how many nodes beyond those in the plan a rehearsal lets the scheduler use.
	bystanders = 100
	// strandedMarkup weighs a node bought for evicted pods, which wait while it boots.
	strandedMarkup = 2
)

// strandedCost plays the scheduler on seated pods, and returns the expected cost of new nodes for
// those that it would leave without one. Evicted pods bind before anyone can steer them, so a step
// that only works if each takes its planned seat does not work.
func (p *planner) strandedCost(demands []*demand, finder *fit.Finder) (cost float64) {
	demands = filter(demands, func(d *demand) bool { return d.kind == moving })
	defer p.world.Rollback(p.world.Mark())
	var hosts []*fit.Host
	for _, d := range demands {
		if p.world.Evict(d.pod, d.slot.host); !slices.Contains(hosts, d.slot.host) {
			hosts = append(hosts, d.slot.host)
		}
	}
	planned := len(hosts)
	for _, h := range finder.Hosts() {
		if len(hosts) < planned+bystanders && h.Present() && !slices.Contains(hosts[:planned], h) {
			hosts = append(hosts, h)
		}
	}
	random := rand.New(rand.NewPCG(1, 1))
	for i := range rehearsals {
		mark := p.world.Mark()
		random.Shuffle(len(demands), func(a, b int) { demands[a], demands[b] = demands[b], demands[a] })
		share, node := 0.0, 0.0
		for _, d := range demands {
			if h := favourite(d, hosts, pack.Scheduler{Packs: p.settings.Scheduler.Packs, BalanceByChange: i%2 == 1}); h != nil {
				p.world.Place(d.pod, h)
			} else {
				share, node = share+estimate(&d.pod.Requests), max(node, p.cheapestNodeFor(&d.pod.Requests))
			}
		}
		cost += strandedMarkup * max(node, share*p.priceLevel())
		p.world.Rollback(mark)
	}
	return cost / rehearsals
}

// cheapestNodeFor goes by size alone.
func (p *planner) cheapestNodeFor(want *cluster.Resources) float64 {
	price := math.MaxFloat32
	for _, g := range p.plan.Groups {
		if g.Closed.Code != "" {
			continue
		}
		room := g.Template.room()
		if !slices.ContainsFunc(want.Amounts(), func(a cluster.Amount) bool { return a.Value > room.Get(a.Name) }) {
			price = min(price, g.Hourly)
		}
	}
	return price
}

// favourite is the host that the scheduler would choose, or nil.
func favourite(d *demand, hosts []*fit.Host, scheduler pack.Scheduler) (best *fit.Host) {
	feasible := filter(hosts, d.need.Fits)
	if len(feasible) == 0 {
		return nil
	}
	siblings := make([]int, len(feasible))
	for i, h := range feasible {
		for _, pod := range h.Pods() {
			if pod.Owner == d.pod.Owner {
				siblings[i]++
			}
		}
	}
	spreading, bestScore := pack.NewSpreading(len(feasible), slices.Min(siblings), slices.Max(siblings)), -1
	for i, h := range feasible {
		all, want := &h.Node.Allocatable, &d.pod.Requests
		score := spreading.Score(siblings[i]) +
			scheduler.Score([2]int64{all.CPU, all.Memory}, [2]int64{all.CPU - h.Free.CPU, all.Memory - h.Free.Memory}, [2]int64{want.CPU, want.Memory})
		if score > bestScore {
			best, bestScore = h, score
		}
	}
	return best
}

// priceLevel converts an estimate to this cluster's prices, which may be in any unit.
func (p *planner) priceLevel() float64 {
	paid, estimated := 0.0, 1e-9
	for _, g := range p.plan.Groups {
		if g.Template != nil {
			paid, estimated = paid+g.Hourly, estimated+estimate(&g.Template.Node.Capacity)
		}
	}
	return paid / estimated
}
