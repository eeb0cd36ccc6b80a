package plan

import (
	"cmp"
	"math"
	"slices"

	"github.com/davit/davit/internal/fit"
	"github.com/davit/davit/internal/pack"
)

// domain is the kinds that agree on a class's wide topology keys, such as those of one zone.
type domain struct {
	kinds []bool
	// cheapest stands for them all, at this price for a pod.
	cheapest *Group
	price    float64
	demands  []*demand
}

// divide shares out the classes whose rules span zones or the like, which the optimiser cannot
// see. Each pod goes to the cheapest domain that its rules allow, tried on one boundless node for
// each; the optimiser then packs each domain's share.
func (p *planner) divide(o *order, wide [][]string, limits []int) {
	defer p.world.Rollback(p.world.Mark())
	probes := map[*Group]*fit.Host{}
	domains, done := make([][]*domain, len(wide)), make([]int, len(wide))
	for i, keys := range wide {
		if len(keys) > 0 {
			domains[i] = o.domainsOf(i, keys, limits[i])
		}
	}
	for progress := true; progress; {
		progress = false
		for i, like := range o.classes {
			for ; len(domains[i]) > 0 && done[i] < len(like); done[i]++ {
				if p.settings.Grow.Hints && len(like[0].pod.Preferences.Apart) > 0 {
					slices.SortStableFunc(domains[i], func(a, b *domain) int { return len(a.demands) - len(b.demands) })
				}
				if !p.assignDomain(like[done[i]], domains[i], probes) {
					break
				}
				progress = true
			}
		}
	}
	for i := range domains {
		for _, d := range domains[i] {
			if len(d.demands) > 0 {
				o.addLot(d.demands, d.kinds, limits[i])
			}
		}
	}
}

func (p *planner) assignDomain(d *demand, domains []*domain, probes map[*Group]*fit.Host) bool {
	for _, in := range domains {
		// A node in a new domain changes the rules for everyone, so it is kept only if it is used.
		mark, h := p.world.Mark(), probes[in.cheapest]
		if h == nil {
			h = p.probe(in.cheapest)
		}
		if d.need.FitsDomain(h) {
			p.world.Place(d.pod, h)
			probes[in.cheapest], in.demands = h, append(in.demands, d)
			return true
		}
		p.world.Rollback(mark)
	}
	return false
}

func (o *order) domainsOf(class int, keys []string, limit int) (domains []*domain) {
	byValues := map[string]*domain{}
	like := o.classes[class]
	size := o.vector(&like[0].pod.Requests)
	for k, g := range o.groups {
		if !o.allowed[class][k] {
			continue
		}
		values := ""
		for _, key := range keys {
			values += g.Template.Node.Object.Labels[key] + "\x00"
		}
		d := byValues[values]
		if d == nil {
			d = &domain{kinds: make([]bool, len(o.groups)), price: math.Inf(1)}
			byValues[values], domains = d, append(domains, d)
		}
		d.kinds[k] = true
		if price := o.Kinds[k].Price / float64(max(1, pack.Fitting(size, o.Kinds[k].Room, min(limit, len(like))))); price < d.price {
			d.cheapest, d.price = g, price
		}
	}
	slices.SortStableFunc(domains, func(a, b *domain) int { return cmp.Compare(a.price, b.price) })
	return domains
}
