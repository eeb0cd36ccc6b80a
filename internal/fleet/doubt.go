package fleet

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"

	"github.com/davit/davit/internal/cluster"
)

// doubtAfter is how long a pod waits on account of something that is only likely.
const doubtAfter = 10 * time.Minute

// waitingPods returns the oldest unschedulable pod of each spec, the oldest first.
func (c *census) waitingPods() []*cluster.Pod {
	if c.waiting != nil {
		return c.waiting
	}
	oldest := map[*cluster.Spec]*cluster.Pod{}
	for _, pod := range c.Cluster.Unbound {
		if other := oldest[pod.Spec]; pod.Verdict == cluster.Unschedulable && !pod.Resident() && (other == nil || pod.Created.Before(other.Created)) {
			oldest[pod.Spec] = pod
		}
	}
	c.waiting = slices.AppendSeq([]*cluster.Pod{}, maps.Values(oldest))
	slices.SortFunc(c.waiting, func(a, b *cluster.Pod) int { return cmp.Or(a.Created.Compare(b.Created), cluster.ByName(a, b)) })
	return c.waiting
}

// wanted reports whether a waiting pod goes by a label, or its volumes may.
func (c *census) wanted(key string) bool {
	return slices.ContainsFunc(c.waitingPods(), func(pod *cluster.Pod) bool {
		return len(pod.Volumes) > 0 && namesZone(key) || slices.Contains(pod.NodeKeys(), key)
	})
}

// reconsider returns what to expect of the group's next node. Too much hope costs one round of
// machines, which then settle the matter, while too little could strand a pod for good. So a pod
// that has waited long has the benefit of any doubt.
func (c *census) reconsider(g *Group, m *templateMemory) *cluster.Node {
	waiting := c.waitingPods()
	if len(waiting) == 0 || len(m.witnesses) == 0 {
		return m.believed
	}
	latest := slices.MaxFunc(m.witnesses, func(a, b witness) int { return a.taken.Compare(b.taken) })
	if c.Pending(latest.taken.Add(doubtAfter)) {
		return m.believed
	}
	witnesses := c.withLaterLabels(g, m.witnesses)
	e := weigh(g.offered, witnesses)
	e.vouched, e.trustsNewest = nil, m.jurors == 0
	if m.jurors == 1 && len(e.others) > 0 {
		e.jury, e.others = append(e.jury, e.others[0]), e.others[1:] // one node may be the odd one out
	}
	if hopeful := e.belief(); c.helps(hopeful, m.believed) {
		m.witnesses = witnesses
		return hopeful
	}
	if m.jurors == 0 && g.offered != nil && c.helps(g.offered, m.believed) {
		return g.offered
	}
	return m.believed
}

// withLaterLabels adds the labels that all live witnesses have gained, as they do from a new labeller.
func (c *census) withLaterLabels(g *Group, witnesses []witness) []witness {
	var live []*Node
	for _, w := range witnesses {
		if n := c.nodeOf(&w); n != nil {
			live = append(live, n)
		}
	}
	witnesses = slices.Clone(witnesses)
	for i := range witnesses {
		w := &witnesses[i]
		gained := func(key, value string) bool {
			lacks := func(n *Node) bool { return !hasLabel(n.Node, key, value) }
			return !hasLabel(w.look, key, value) && key != corev1.LabelHostname && !slices.ContainsFunc(live, lacks)
		}
		if n := c.nodeOf(w); n != nil && n.State == StateReady && anyLabel(n.Object.Labels, gained) {
			w.amend(c.lookAt(g, n), gained)
		}
	}
	return witnesses
}

func anyLabel(labels map[string]string, test func(key, value string) bool) bool {
	for key, value := range labels {
		if test(key, value) {
			return true
		}
	}
	return false
}

// helps reports whether expecting one node in place of another lets in a pod that has waited long,
// and shuts out no waiting pod.
func (c *census) helps(hopeful, believed *cluster.Node) (helps bool) {
	if hopeful.Profile == believed.Profile && slices.Equal(hopeful.Allocatable.Amounts(), believed.Allocatable.Amounts()) {
		return false
	}
	would, does := admission(hopeful), admission(believed)
	for _, pod := range c.waitingPods() {
		switch after, before := would(pod), does(pod); {
		case before && !after:
			return false
		case after && !before && !helps:
			helps = !c.Pending(pod.Created.Add(doubtAfter))
		}
	}
	return helps
}

// admission returns a test of whether a pod could run on a template, were it alone.
func admission(template *cluster.Node) func(*cluster.Pod) bool {
	n, welcome := completed(template), map[*cluster.Placement]bool{}
	return func(pod *cluster.Pod) bool {
		p := pod.Placement
		if _, known := welcome[p]; !known {
			welcome[p] = p.Selects(n.Object) && !slices.ContainsFunc(n.Object.Spec.Taints, func(t corev1.Taint) bool { return bars(t, p) })
		}
		return welcome[p] && !slices.ContainsFunc(pod.Requests.Amounts(), func(a cluster.Amount) bool { return a.Value > n.Allocatable.Get(a.Name) })
	}
}

func bars(t corev1.Taint, p *cluster.Placement) bool {
	return t.Effect != corev1.TaintEffectPreferNoSchedule && !schedulinghelper.TolerationsTolerateTaint(klog.Logger{}, p.Tolerations, &t, false)
}
