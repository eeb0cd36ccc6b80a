package scaleup

import (
	"cmp"
	"math"
	"slices"

	"github.com/davit/davit/internal/fit"
	"github.com/davit/davit/internal/pack"
)

// domain is the kinds that agree on a class's wide keys, such as those of one zone.
type domain struct {
	class
	// cheapest stands for them all, at this price for a pod.
	cheapest offer
	price    float64
	// each is how many of the pods such a node holds.
	each int
}

func (p *problem) findDomains(c *class) {
	byValues, size := map[string]*domain{}, p.vector(&c.like[0].Pod.Requests)
	for k, o := range p.offers {
		if !c.allowed[k] {
			continue
		}
		values := ""
		for _, key := range c.wide {
			values += o.labels()[key] + "\x00"
		}
		d := byValues[values]
		if d == nil {
			d = &domain{class: class{risky: c.risky, allowed: make([]bool, len(p.offers)), most: c.most}, price: math.Inf(1)}
			byValues[values], c.domains = d, append(c.domains, d)
		}
		d.allowed[k] = true
		each := max(1, pack.Fitting(size, p.Kinds[k].Room, min(c.most, len(c.like))))
		price := p.Kinds[k].Price / float64(each)
		if c.risky[k] {
			price *= o.stake()
		}
		if price < d.price {
			d.cheapest, d.price, d.each = o, price, each
		}
	}
	pod := c.like[0].Pod
	slices.SortStableFunc(c.domains, func(a, b *domain) int {
		return cmp.Or(cmp.Compare(a.price, b.price), cmp.Compare(b.cheapest.liking(pod), a.cheapest.liking(pod)))
	})
}

// crowd is the machines that the domain's zone would have, if the cloud is left to pick it.
func (p *problem) crowd(d *domain) int {
	if d.cheapest.zone == nil {
		return 0
	}
	return p.state.Zones.Machines(d.cheapest.zone) + len(d.like)/d.each
}

// divide shares out the classes whose rules span zones or the like, which the optimiser cannot
// see. Each pod goes to the cheapest domain that its rules allow, tried on one boundless node for
// each; the optimiser then packs each domain's share.
func (p *problem) divide() {
	defer p.state.Rollback(p.state.Checkpoint())
	probes := map[offer]*fit.Host{}
	for progress := true; progress; {
		progress = false
		for _, c := range p.classes {
			for len(c.like) > 0 {
				in := p.enterDomain(c, probes)
				if in == nil {
					break
				}
				in.like, c.like, progress = append(in.like, c.like[0]), c.like[1:], true
			}
		}
	}
	for _, c := range p.classes {
		for _, d := range c.domains {
			p.addItem(&d.class)
		}
	}
}

// enterDomain places the class's first pod in a domain, and returns that, or nil.
func (p *problem) enterDomain(c *class, probes map[offer]*fit.Host) *domain {
	if p.gambles {
		slices.SortStableFunc(c.domains, func(a, b *domain) int { return cmp.Or(cmp.Compare(a.price, b.price), p.crowd(a)-p.crowd(b)) })
	}
	if p.steered && len(c.like[0].Pod.Preferences.Apart) > 0 {
		slices.SortStableFunc(c.domains, func(a, b *domain) int { return len(a.like) - len(b.like) })
	}
	for _, in := range c.domains {
		// A node in a new domain changes the rules for everyone, so it is kept only if it is used.
		before, h := p.state.Checkpoint(), probes[in.cheapest]
		if h == nil {
			h = p.state.ProbeIn(in.cheapest.group, in.cheapest.zone)
		}
		if c.like[0].Need.FitsDomain(h) {
			p.state.World.Place(c.like[0].Pod, h)
			probes[in.cheapest] = h
			return in
		}
		p.state.Rollback(before)
	}
	return nil
}
