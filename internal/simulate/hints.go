package simulate

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan"
)

// holdTime is the longest that a ready node is held for the rest of its cohort.
const holdTime = 2 * time.Second

// steer nominates pods to the nodes that were bought for them, and releases the held nodes that
// are ready: together, once no other is on its way or the first has waited long enough.
func (r *run) steer(p *plan.Plan) {
	var cohort []*node
	due, more := always, slices.ContainsFunc(p.Groups, func(g *fleet.Group) bool { return g.Upcoming > 0 })
	for _, planned := range p.Nodes {
		switch n := r.nodes[planned.Name]; {
		case !hasTaint(n.object, cluster.HoldTaint):
		case n.ready:
			cohort, due = append(cohort, n), min(due, n.readySince+holdTime)
		default:
			more = true
		}
	}
	if len(cohort) == 0 {
		return
	}
	if more && r.now < due {
		r.ring(&r.controller.quick, due, r.quickPass)
		return
	}
	for _, hint := range p.Hints {
		for _, hinted := range hint.Pods {
			if waiting := r.pods[hinted.Key()]; hint.Ready && waiting != nil && hinted.Nominated == "" {
				r.editPod(waiting, func(o *corev1.Pod) { o.Status.NominatedNodeName = hint.Node })
			}
		}
	}
	for _, n := range cohort {
		r.editNode(n, func(o *corev1.Node) { dropTaint(o, cluster.HoldTaint) })
	}
	r.roomFreed()
	r.changed()
}
