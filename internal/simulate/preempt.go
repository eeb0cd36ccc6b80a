package simulate

import (
	"cmp"
	"slices"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fit"
)

// preempt makes room by ending pods of a lower priority, the least and fewest that will do. It
// returns nil if that helps nowhere. The victims go at once; if one lingers, the pod is nominated and waits.
func (o *round) preempt(need *fit.Need) *fit.Host {
	preemptor := o.pods[need.Pod.Key()]
	if need.Pod.NeverPreempts || o.awaitsVictims(need, o.nominatedHost(preemptor)) {
		return nil
	}
	if preemptor.nominated != nil {
		preemptor.nominated = nil
		o.roomFreed()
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
		o.meter.totals.Preemptions++
		if p := o.pods[victim.Key()]; o.lingers(p) {
			preemptor.nominated = o.nodes[best.Node.Name]
			o.deleteGracefully(p)
		} else {
			o.world.Evict(victim, best)
			o.replace(p)
			clear(o.full)
		}
	}
	if preemptor.nominated != nil {
		o.world.Nominate(need.Pod, best)
		return nil
	}
	return best
}

// awaitsVictims reports whether a nominee's host, which may be nil, is still worth waiting for. As in
// kube-scheduler, that is for as long as a pod of a lower priority is stopping there.
func (o *round) awaitsVictims(need *fit.Need, h *fit.Host) bool {
	stopping := func(p *cluster.Pod) bool { return p.Terminating() && p.Priority < need.Pod.Priority }
	return h != nil && slices.ContainsFunc(h.Pods(), stopping) && len(o.victims(need, h)) > 0
}

// victims returns the pods that must leave a host, highest priority first.
func (o *round) victims(need *fit.Need, h *fit.Host) (victims []*cluster.Pod) {
	defer o.world.Rollback(o.world.Mark())
	lower := slices.DeleteFunc(slices.Clone(h.Pods()), func(p *cluster.Pod) bool { return p.Priority >= need.Pod.Priority || p.Resident() })
	slices.SortStableFunc(lower, func(a, b *cluster.Pod) int { return cmp.Compare(b.Priority, a.Priority) })
	for _, p := range lower {
		o.world.Evict(p, h)
	}
	if !o.fits(need, h) {
		return nil
	}
	for _, p := range lower {
		o.world.Place(p, h)
		if !o.fits(need, h) {
			o.world.Evict(p, h)
			victims = append(victims, p)
		}
	}
	return victims
}
