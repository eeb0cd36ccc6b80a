package simulate

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/provider"
)

// drainTick is how often a drain tries its evictions again and looks whether its pods have gone.
const drainTick = 10 * time.Second

// drain is a removal under way.
type drain struct {
	plan.Removal
	node *node
	// giveUp is when refused evictions are tried no more.
	giveUp time.Duration
	began  bool
}

func (r *run) beginDrain(removal plan.Removal) {
	d := &drain{Removal: removal, node: r.nodes[removal.Node.Name], giveUp: r.now + r.variant.AfterTaint + r.variant.EvictionRetry}
	r.controller.drains[removal.Node.Name] = d
	r.acted()
	if !hasTaint(d.node.object, cluster.RemovalTaint) {
		r.editNode(d.node, func(o *corev1.Node) {
			mark := cluster.Tainted
			if !o.Spec.Unschedulable && r.variant.Cordon {
				mark, o.Spec.Unschedulable = cluster.Cordoned, true
			}
			o.Annotations = labels.Merge(o.Annotations, labels.Set{cluster.RemovalAnnotation: mark})
			addTaint(o, corev1.Taint{Key: cluster.RemovalTaint, Value: unixTime(r.time()), Effect: corev1.TaintEffectNoSchedule})
		})
	}
	r.after(r.variant.AfterTaint, func() { r.continueDrain(d) })
}

func (r *run) continueDrain(d *drain) {
	if r.controller.drains[d.Node.Name] != d {
		return // it was called off, or the controller has restarted
	}
	pods := slices.DeleteFunc(r.podsOn(d.node), func(p *pod) bool { return p.resident })
	unplanned := func(p *pod) bool {
		return !p.stopping && !slices.ContainsFunc(d.Pods, func(planned *cluster.Pod) bool { return planned.Key() == nameOf(p.object) })
	}
	switch {
	case d.node.gone:
		r.endDrain(d)
	case slices.ContainsFunc(pods, unplanned):
		r.failDrain(d, "a pod arrived after the plan was made")
	case len(pods) == 0:
		r.finishDrain(d)
	case r.evictAll(d, pods) || r.now < d.giveUp:
		r.after(drainTick, func() { r.continueDrain(d) })
	default:
		r.failDrain(d, "a disruption budget refused an eviction")
	}
}

// evictAll reports whether every pod is now stopping.
func (r *run) evictAll(d *drain, pods []*pod) bool {
	all := true
	for _, p := range pods {
		if p.stopping || r.evict(p) {
			d.began = true
		} else {
			all = false
		}
	}
	return all
}

func (r *run) finishDrain(d *drain) {
	g := r.groupsByID[d.Group]
	if seen, busy := r.read(g); busy || seen.Err != nil {
		r.failDrain(d, "the group cannot be read")
	} else if err := r.remove(g, []provider.Machine{d.Machine}); err != nil {
		r.failDrain(d, err.Error())
	} else {
		r.endDrain(d)
	}
}

func (r *run) failDrain(d *drain, why string) {
	r.controller.failures = append(r.controller.failures, plan.Failure{Group: d.Group, Node: d.Node.Name, Code: "DrainFailed", Message: why, Harmless: !d.began})
	r.meter.totals.FailedDrains++
	r.endDrain(d)
	// A machine whose deletion is in doubt keeps its taint until the planner knows.
	if r.groupsByID[d.Group].doubt == 0 {
		r.release(d.node)
	}
}

func (r *run) endDrain(d *drain) {
	delete(r.controller.drains, d.Node.Name)
	r.changed()
}

// release undoes the marks of a drain.
func (r *run) release(n *node) {
	r.editNode(n, func(o *corev1.Node) {
		if o.Annotations[cluster.RemovalAnnotation] == cluster.Cordoned {
			o.Spec.Unschedulable = false
		}
		dropAnnotation(o, cluster.RemovalAnnotation)
		dropTaint(o, cluster.RemovalTaint)
	})
	r.roomFreed()
	r.acted()
}
