package plan

import (
	"math"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
)

// EstimatedPrice is the source of a price that is a guess.
const EstimatedPrice = "estimated from CPU, memory and GPUs"

// Hourly weights, near the large clouds' list prices in dollars.
const (
	corePrice = 0.033
	gibPrice  = 0.004
	gpuPrice  = 0.9
)

func estimate(r *cluster.Resources) float64 {
	return corePrice*float64(r.CPU)/1000 + gibPrice*float64(r.Memory)/(1<<30) + gpuPrice*float64(r.GPU().Value)
}

func (p *planner) price(g *Group) {
	var node *cluster.Node
	if g.Template != nil {
		node = g.Template.Node
	}
	g.Hourly, g.PriceSource = p.priceOf(g, node)
	for _, n := range g.Members {
		n.Price, _ = p.priceOf(g, n.Node)
	}
}

func (p *planner) priceOf(g *Group, node *cluster.Node) (float64, string) {
	if price, ok := p.settings.Prices.Groups[g.ID]; ok {
		return price, "the price file"
	}
	if node != nil && len(p.settings.Prices.InstanceTypes) > 0 {
		if price, ok := p.settings.Prices.InstanceTypes[node.Object.Labels[corev1.LabelInstanceTypeStable]]; ok {
			return price, "the price file"
		}
	}
	if g.Price != nil && g.Price.Hourly >= 0 && !math.IsInf(g.Price.Hourly, 0) {
		return g.Price.Hourly, g.Price.Source
	}
	if node == nil {
		return 0, EstimatedPrice
	}
	return estimate(&node.Capacity), EstimatedPrice
}

// running is the price of the machines that exist or are on their way.
func (p *planner) running() (total float64) {
	for _, g := range p.plan.Groups {
		total += float64(g.Upcoming) * g.Hourly
		for _, n := range g.Members {
			if n.State != StateDeleted {
				total += n.Price
			}
		}
	}
	return total
}

func (p *planner) addUpCost() {
	c := &p.plan.Cost
	c.Before = p.running()
	for _, g := range p.plan.Groups {
		c.Purchase += float64(g.ordered) * g.Hourly
		c.Estimated = c.Estimated || g.PriceSource == EstimatedPrice && g.Target+g.ordered > 0
	}
	c.After = c.Before + c.Purchase
	for n := range p.going {
		c.After -= n.Price
	}
	for _, price := range []*float64{&c.Before, &c.After, &c.Purchase, &c.LowerBound} {
		*price = max(0, math.Round(*price*1e6)/1e6)
	}
}
