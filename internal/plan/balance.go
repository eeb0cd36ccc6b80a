package plan

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/pack"
)

var neverCompared = []string{corev1.LabelHostname, corev1.LabelTopologyZone, corev1.LabelTopologyRegion,
	corev1.LabelFailureDomainBetaZone, corev1.LabelFailureDomainBetaRegion, "beta.kubernetes.io/fluentd-ds-ready", "kops.k8s.io/instancegroup",
	"davit.dev/group"}

// similarTo lists the groups that g is kept even with, itself among them. It is empty if balancing is off.
func (p *planner) similarTo(g *Group) []*Group {
	if g.similar == nil && p.settings.Balance.Enabled && g.Template != nil && !g.Settings.ZeroOrMaxNodeScaling {
		g.similar = filter(p.plan.Groups, func(o *Group) bool {
			return o == g || o.Template != nil && !o.Settings.ZeroOrMaxNodeScaling && p.alike(g.Template, o.Template)
		})
	}
	return g.similar
}

func (p *planner) alike(a, b *Template) bool {
	s := &p.settings.Balance
	if len(s.OnlyLabels) > 0 {
		return !slices.ContainsFunc(s.OnlyLabels, func(key string) bool {
			x, inA := a.Node.Object.Labels[key]
			y, inB := b.Node.Object.Labels[key]
			return !inA || !inB || x != y
		})
	}
	compared := func(b *Template) map[string]string {
		labels := maps.Clone(b.Node.Object.Labels)
		for _, key := range slices.Concat(neverCompared, p.Cloud.Labels.BalancingIgnored, s.IgnoredLabels) {
			delete(labels, key)
		}
		return labels
	}
	roomA, roomB := a.room(), b.room()
	return near(&a.Node.Capacity, &b.Node.Capacity, 0, s.MemoryRatio) && near(&a.Node.Allocatable, &b.Node.Allocatable, s.AllocatableRatio, s.AllocatableRatio) &&
		near(&roomA, &roomB, s.FreeRatio, s.FreeRatio) && maps.Equal(compared(a), compared(b))
}

func near(a, b *cluster.Resources, ratio, memoryRatio float64) bool {
	return !slices.ContainsFunc(slices.Concat(a.Amounts(), b.Amounts()), func(r cluster.Amount) bool {
		if r.Name == corev1.ResourceMemory {
			return !within(a.Memory, b.Memory, memoryRatio)
		}
		return !within(a.Get(r.Name), b.Get(r.Name), ratio)
	})
}

// within reports whether two amounts differ by at most a share of the larger.
func within(a, b int64, ratio float64) bool {
	return float64(max(a, b)-min(a, b)) <= ratio*float64(max(a, b))
}

// balanced returns the smallest of the similar groups that could take the bin's pods.
func (p *planner) balanced(o *order, bin pack.Bin) *Group {
	best := o.groups[bin.Kind]
	size := func(g *Group) int { return g.Target + g.ordered - g.leaving }
	for _, g := range p.similarTo(best) {
		k := slices.Index(o.groups, g)
		if k < 0 || o.Kinds[k].Owned || p.limitOn(g, 1).Code != "" || size(g) >= size(best) && p.limitOn(best, 1).Code == "" {
			continue
		}
		if !slices.ContainsFunc(bin.Load, func(part pack.Portion) bool { return o.Items[part.Item].Most[k] == 0 }) {
			best = g
		}
	}
	return best
}
