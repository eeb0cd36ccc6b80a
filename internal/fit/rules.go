package fit

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
)

// rules ties a shape's spread and affinity to the counters that decide them.
type rules struct {
	topology *topology
	entry    *shapeEntry
	// spread, affinity and antiAffinity go with the shape's Spread, Affinity and AntiAffinity.
	spread, affinity, antiAffinity []*counter
	// own is 1 where the pod counts towards its own spread constraint.
	own []int32
	// selfAffine is set if the pod meets its own affinity, and so may be the first of its kind.
	selfAffine bool

	repellers     []*counter
	repellerCount int
}

func (c *counter) perHost() bool { return c.axis.key == corev1.LabelHostname }

func (t *topology) rulesFor(shape *cluster.Shape) *rules {
	if !t.indexed {
		t.index()
	}
	e := t.entry(shape)
	if e.rules != nil {
		return e.rules
	}
	r := &rules{topology: t, entry: e}
	for i := range shape.Spread {
		s := &shape.Spread[i]
		r.spread, r.own = append(r.spread, t.picked(s.TopologyKey, t.scope(shape, s), s.Selector)), append(r.own, 0)
		if s.Selector.Labels.Matches(shape.Labels) {
			r.own[i] = 1
		}
	}
	// The scheduler wants one pod that meets every affinity term, not one for each.
	var all []*cluster.Selector
	for _, term := range shape.Affinity {
		all = append(all, term.Selector)
	}
	for _, term := range shape.Affinity {
		r.affinity = append(r.affinity, t.picked(term.TopologyKey, nil, all...))
	}
	r.selfAffine = len(all) > 0 && t.picks(r.affinity[0], shape)
	for _, term := range shape.AntiAffinity {
		r.antiAffinity = append(r.antiAffinity, t.picked(term.TopologyKey, nil, term.Selector))
	}
	e.rules = r
	return r
}

// repelledBy returns the counters of the pods whose anti-affinity picks this shape.
func (r *rules) repelledBy() []*counter {
	if t := r.topology; r.repellerCount != t.repellerCount {
		r.repellers, r.repellerCount = t.picking(&t.repellers, r.entry.shape), t.repellerCount
		for _, c := range r.repellers {
			t.wake(c)
		}
	}
	return r.repellers
}

// check applies the rules, but does not count pods over the topology key skip, which may be empty.
func (r *rules) check(h *Host, skip string) misfit {
	for i, c := range r.spread {
		if c.axis.domain(h) == noDomain {
			return misfit{code: TopologyLabel, index: i}
		}
		if s := &r.entry.shape.Spread[i]; c.axis.key != skip && c.at(h)+r.own[i]-c.minimum(s.MinDomains) > s.MaxSkew {
			return misfit{code: Spread, index: i}
		}
	}
	for i, c := range r.affinity {
		if c.axis.domain(h) == noDomain || c.axis.key != skip && c.at(h) == 0 && !r.mayBeFirst() {
			return misfit{code: PodAffinity, index: i}
		}
	}
	for i, c := range r.antiAffinity {
		if c.at(h) > 0 && c.axis.key != skip {
			return misfit{code: PodAntiAffinity, index: i}
		}
	}
	for i, c := range r.repelledBy() {
		if c.at(h) > 0 && c.axis.key != skip {
			return misfit{code: Repelled, index: i}
		}
	}
	return misfit{}
}

// barred is some domains of an axis, a bit for each.
type barred struct {
	axis    *axis
	domains uint64
}

func (b barred) has(h *Host) bool {
	return b.domains != 0 && b.domains>>max(0, b.axis.domain(h))&1 != 0
}

// overfull returns the domains that a spread over a few of them keeps the pod out of.
func (r *rules) overfull() (b barred) {
	for i, c := range r.spread {
		if c.perHost() || len(c.axis.ids) >= 64 {
			continue
		}
		s := &r.entry.shape.Spread[i]
		least := c.minimum(s.MinDomains)
		for domain, count := range c.counts {
			if count+r.own[i]-least > s.MaxSkew {
				b = barred{c.axis, b.domains | 1<<domain}
			}
		}
		break
	}
	return b
}

func (r *rules) mayBeFirst() bool {
	return r.selfAffine && !slices.ContainsFunc(r.affinity, func(c *counter) bool { return len(c.counts) > 0 })
}

// counted finds a pod that the counter counts in the host's domain, to name in a reason.
func (t *topology) counted(c *counter, in *Host) *cluster.Pod {
	for _, h := range slices.Concat([]*Host{in}, t.world.hosts) {
		if !h.present || c.axis.domain(h) != c.axis.domain(in) {
			continue
		}
		for _, pod := range h.pods {
			if slices.Contains(t.entry(pod.Shape).counters, c) {
				return pod
			}
		}
	}
	return nil
}
