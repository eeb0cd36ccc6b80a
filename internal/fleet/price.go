package fleet

import (
	"math"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
)

// Prices are hourly. A group's own beats that of its instance type.
type Prices struct {
	Groups, InstanceTypes map[string]float64
}

// EstimatedPrice is the source of a price that is a guess.
const EstimatedPrice = "estimated from CPU, memory and GPUs"

// Estimate prices resources by the hour, near the large clouds' list prices in dollars.
func Estimate(r *cluster.Resources) float64 {
	const core, gib, gpu = 0.033, 0.004, 0.9
	return core*float64(r.CPU)/1000 + gib*float64(r.Memory)/(1<<30) + gpu*float64(r.GPU().Value)
}

func (c *census) price(g *Group) {
	var node *cluster.Node
	if g.Template != nil {
		node = g.Template.Node
	}
	g.Hourly, g.PriceSource = c.settings.Prices.of(g, node)
	c.HourlyCost += float64(g.Upcoming) * g.Hourly
	for _, n := range g.Members {
		n.Price, _ = c.settings.Prices.of(g, n.Node)
		if n.State != StateDeleted {
			c.HourlyCost += n.Price
		}
	}
}

func (p *Prices) of(g *Group, node *cluster.Node) (price float64, source string) {
	price, listed := p.Groups[g.ID]
	if !listed && node != nil && len(p.InstanceTypes) > 0 {
		price, listed = p.InstanceTypes[node.Object.Labels[corev1.LabelInstanceTypeStable]]
	}
	switch {
	case listed:
		return price, "the price file"
	case g.Price != nil && g.Price.Hourly >= 0 && !math.IsInf(g.Price.Hourly, 0):
		return g.Price.Hourly, g.Price.Source
	case node == nil:
		return 0, EstimatedPrice
	case g.PriceFactor > 0 && !math.IsInf(g.PriceFactor, 0):
		return g.PriceFactor * Estimate(&node.Capacity), EstimatedPrice
	}
	return factorOf(node.Object.Labels) * Estimate(&node.Capacity), EstimatedPrice
}

// spotLabels are how the platforms mark a spot machine.
var spotLabels = []struct{ key, value string }{
	{"eks.amazonaws.com/capacityType", "spot"}, {"karpenter.sh/capacity-type", "spot"}, {"node.kubernetes.io/lifecycle", "spot"},
	{"cloud.google.com/gke-spot", "true"}, {"cloud.google.com/gke-preemptible", "true"}, {"kubernetes.azure.com/scalesetpriority", "spot"},
	{"node-role.kubernetes.io/spot-worker", "true"}, {"cluster.x-k8s.io/interruptible", ""},
}

// factorOf stands in for a provider's PriceFactor.
func factorOf(labels map[string]string) float64 {
	const arm, spot = 0.8, 0.35
	factor := 1.0
	if labels[corev1.LabelArchStable] == "arm64" {
		factor = arm
	}
	for _, label := range spotLabels {
		if value, ok := labels[label.key]; ok && strings.EqualFold(value, label.value) {
			return factor * spot
		}
	}
	return factor
}
