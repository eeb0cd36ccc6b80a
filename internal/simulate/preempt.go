package simulate

import (
	"cmp"
	"slices"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fit"
)

// preempt makes room by ending pods of a lower priority, the least and fewest that will do. It
// returns nil if that helps nowhere. The victims go at once.
func (o *round) preempt(need *fit.Need) *fit.Host {
	if need.Pod.NeverPreempts {
		return nil
	}
	var best *fit.Host
	var bestVictims []*cluster.Pod
	for _, h := range o.hosts {
		if h.Node.LowestPriority >= need.Pod.Priority {
			continue
		}
		victims := o.victims(need, h)
		if len(victims) > 0 && (best == nil || cmp.Or(cmp.Compare(victims[0].Priority, bestVictims[0].Priority), len(victims)-len(bestVictims)) < 0) {
			best, bestVictims = h, victims
		}
	}
	for _, victim := range bestVictims {
		o.world.Evict(victim, best)
		o.meter.totals.Preemptions++
		o.replace(o.pods[victim.Key()])
		clear(o.full)
	}
	return best
}

// victims returns the pods that must leave a host, highest priority first.
func (o *round) victims(need *fit.Need, h *fit.Host) (victims []*cluster.Pod) {
	defer o.world.Rollback(o.world.Mark())
	lower := slices.DeleteFunc(slices.Clone(h.Pods()), func(p *cluster.Pod) bool { return p.Priority >= need.Pod.Priority || p.Resident() })
	slices.SortStableFunc(lower, func(a, b *cluster.Pod) int { return cmp.Compare(b.Priority, a.Priority) })
	for _, p := range lower {
		o.world.Evict(p, h)
	}
	if !need.Fits(h) {
		return nil
	}
	for _, p := range lower {
		o.world.Place(p, h)
		if !need.Fits(h) {
			o.world.Evict(p, h)
			victims = append(victims, p)
		}
	}
	return victims
}
