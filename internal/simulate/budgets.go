package simulate

import (
	"errors"
	"slices"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/davit/davit/internal/cluster"
)

// budget stands for the disruption controller's work on one PodDisruptionBudget.
type budget struct {
	object   *policyv1.PodDisruptionBudget
	selector labels.Selector
	pods     []*pod
	stale    bool
}

// disruptionController keeps the budgets' status.
type disruptionController struct {
	store   *cluster.Store
	budgets map[string][]*budget // by namespace
	// stale are those whose status must be counted again.
	stale []*budget
}

func (c *disruptionController) addBudget(o *policyv1.PodDisruptionBudget) {
	if selector, err := metav1.LabelSelectorAsSelector(o.Spec.Selector); err == nil {
		c.budgets[o.Namespace] = append(c.budgets[o.Namespace], &budget{object: o, selector: selector})
	}
}

func (c *disruptionController) cover(p *pod) {
	for _, b := range c.budgets[p.object.Namespace] {
		if b.selector.Matches(labels.Set(p.object.Labels)) {
			p.budgets, b.pods = append(p.budgets, b), append(b.pods, p)
		}
	}
	c.recount(p)
}

func (c *disruptionController) recount(p *pod) {
	for _, b := range p.budgets {
		if !b.stale {
			b.stale, c.stale = true, append(c.stale, b)
		}
	}
}

// countBudgets brings every budget's status up to date.
func (c *disruptionController) countBudgets() {
	for _, b := range c.stale {
		b.pods = slices.DeleteFunc(b.pods, func(p *pod) bool { return p.gone })
		b.stale, b.object = false, new(*b.object)
		b.object.Status = b.status()
		c.store.Set(b.object)
	}
	c.stale = c.stale[:0]
}

func (b *budget) status() policyv1.PodDisruptionBudgetStatus {
	var expected, healthy, desired int
	for _, p := range b.pods {
		// A stopping pod that has not been replaced yet is still expected.
		if !p.stopping || p.workload != nil {
			expected++
		}
		if p.ready && !p.stopping {
			healthy++
		}
	}
	if spec := b.object.Spec; spec.MaxUnavailable != nil {
		unavailable, _ := intstr.GetScaledValueFromIntOrPercent(spec.MaxUnavailable, expected, true)
		desired = max(0, expected-unavailable)
	} else if spec.MinAvailable != nil {
		desired, _ = intstr.GetScaledValueFromIntOrPercent(spec.MinAvailable, expected, true)
	}
	return policyv1.PodDisruptionBudgetStatus{ExpectedPods: int32(expected), CurrentHealthy: int32(healthy), DesiredHealthy: int32(desired),
		DisruptionsAllowed: int32(max(0, healthy-desired))}
}

// checkBudgets is the Eviction API's answer for a pod.
func (c *disruptionController) checkBudgets(p *pod) error {
	c.countBudgets()
	if len(p.budgets) > 1 {
		return apierrors.NewInternalError(errors.New("this pod has more than one PodDisruptionBudget"))
	}
	for _, b := range p.budgets {
		status := b.object.Status
		unreadyMayGo := ptr.Deref(b.object.Spec.UnhealthyPodEvictionPolicy, "") == policyv1.AlwaysAllow ||
			status.DesiredHealthy > 0 && status.CurrentHealthy >= status.DesiredHealthy
		if status.DisruptionsAllowed == 0 && (p.ready || !unreadyMayGo) {
			return apierrors.NewTooManyRequests("the eviction would violate the pod's disruption budget", 0)
		}
	}
	return nil
}
