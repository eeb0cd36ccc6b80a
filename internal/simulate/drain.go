package simulate

import (
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan/disrupt"
	"github.com/davit/davit/provider"
)

// drainTick is how often a drain tries its evictions again and looks whether its pods have gone.
const drainTick = 10 * time.Second

// drain is a removal under way.
type drain struct {
	disrupt.Removal
	node *node
	// giveUp is when refused evictions are tried no more.
	giveUp    time.Duration
	committed bool
}

func (r *run) beginDrain(removal disrupt.Removal) {
	d := &drain{Removal: removal, node: r.nodes[removal.Node.Name]}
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
	g, again := r.groupsByID[d.Group], func() { r.after(drainTick, func() { r.continueDrain(d) }) }
	pods := slices.DeleteFunc(r.podsOn(d.node), func(p *pod) bool { return p.resident })
	unplanned := func(p *pod) bool {
		return !p.stopping && !slices.ContainsFunc(d.Pods, func(planned *cluster.Pod) bool { return planned.UID == p.object.UID })
	}
	_, busy := r.read(g)
	switch {
	case len(pods) == 0 && busy, !r.commit(d):
		again()
	case d.node.machine.state == provider.Deleting:
		r.endDrain(d)
	case slices.ContainsFunc(pods, unplanned):
		r.failDrain(d, errors.New("a pod arrived after the plan was made"))
	case len(pods) > 0 && !r.evictAll(pods) && r.now >= d.giveUp:
		r.failDrain(d, errors.New("a disruption budget refused an eviction"))
	case len(pods) > 0:
		again()
	default:
		if err := r.remove(g, []provider.Machine{d.Machine}); err == nil {
			r.endDrain(d)
		} else if errors.Is(err, errTimeout) {
			again()
		} else {
			r.failDrain(d, err)
		}
	}
}

// commit reports whether it is the drain's turn. From then on no plan can call it off.
func (r *run) commit(d *drain) bool {
	if d.committed {
		return true
	}
	evicting := 0
	for _, other := range r.controller.drains {
		if other.committed && len(other.Pods) > 0 {
			evicting++
		}
	}
	d.committed, d.giveUp = len(d.Pods) == 0 || evicting < max(1, r.variant.Plan.ScaleDown.MaxDrains), r.now+r.variant.EvictionRetry
	return d.committed
}

// evictAll reports whether every pod is now stopping.
func (r *run) evictAll(pods []*pod) bool {
	all := true
	for _, p := range pods {
		all = (p.stopping || r.evict(p)) && all
	}
	return all
}

func (r *run) failDrain(d *drain, why error) {
	r.controller.failures = append(r.controller.failures, fleet.Failure{Group: d.Group, Node: d.Node.Name, Message: why.Error()})
	r.meter.totals.FailedDrains++
	r.endDrain(d)
	r.release(d.node)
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
