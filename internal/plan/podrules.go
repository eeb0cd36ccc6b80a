package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/reason"
)

// Lingers reports whether a pod is so far past its grace period that it will not finish stopping.
func Lingers(pod *cluster.Pod, now time.Time) bool {
	return pod.Terminating() && now.After(pod.Deadline.Add(30*time.Second))
}

// Occupants are the pods that must be gone from a node before its machine is.
func Occupants(pods []*cluster.Pod, now time.Time) []*cluster.Pod {
	return filter(pods, func(pod *cluster.Pod) bool { return !pod.Resident() && !Lingers(pod, now) })
}

// Utilisation is the share of the node's scarcest resource that is requested, and which that is.
func (n *Node) Utilisation(s Settings) (float64, corev1.ResourceName) {
	return n.utilisation(&s, time.Time{})
}

func (n *Node) utilisation(s *Settings, now time.Time) (float64, corev1.ResourceName) {
	ignoreDaemons := s.Group.IgnoreDaemonSetsUtilization
	if n.Group != nil {
		ignoreDaemons = n.Group.Settings.IgnoreDaemonSetsUtilization
	}
	used, total := n.Requested, n.Allocatable
	if ignoreDaemons || s.Shrink.IgnoreMirrorPods || n.Terminating || n.LowestPriority < s.Demand.PriorityCutoff {
		for _, pod := range n.Pods {
			if pod.Daemon && ignoreDaemons || pod.Mirror && s.Shrink.IgnoreMirrorPods {
				used.Add(&pod.Requests, -1)
				total.Add(&pod.Requests, -1)
			} else if pod.Priority < s.Demand.PriorityCutoff || Lingers(pod, now) {
				used.Add(&pod.Requests, -1)
			}
		}
	}
	share := func(name corev1.ResourceName) float64 {
		return float64(used.Get(name)) / float64(max(1, total.Get(name)))
	}
	if gpu := n.Allocatable.GPU(); gpu.Value > 0 {
		return share(gpu.Name), gpu.Name
	}
	if n.LacksGPU {
		return 0, cluster.GPUResources[0]
	}
	if share(corev1.ResourceMemory) > share(corev1.ResourceCPU) {
		return share(corev1.ResourceMemory), corev1.ResourceMemory
	}
	return share(corev1.ResourceCPU), corev1.ResourceCPU
}

// budgets finds the disruption budgets over a pod, and tracks what this plan has spent of them.
type budgets struct {
	index   *cluster.SelectorIndex[*cluster.Budget]
	byShape map[*cluster.Shape][]*cluster.Budget
	spent   map[*cluster.Budget]int
}

func (p *planner) budgetsOver(pod *cluster.Pod) []*cluster.Budget {
	b := &p.budgets
	if len(p.Cluster.Budgets) == 0 {
		return nil
	}
	if b.index == nil {
		*b = budgets{&cluster.SelectorIndex[*cluster.Budget]{}, map[*cluster.Shape][]*cluster.Budget{}, map[*cluster.Budget]int{}}
		for _, name := range slices.SortedFunc(maps.Keys(p.Cluster.Budgets), cluster.CompareNames) {
			b.index.Add(p.Cluster.Budgets[name].Selector, p.Cluster.Budgets[name])
		}
	}
	over, ok := b.byShape[pod.Shape]
	if !ok {
		over = filter(b.index.Candidates(pod.Shape), func(budget *cluster.Budget) bool { return budget.Selector.Matches(pod.Shape, nil) })
		b.byShape[pod.Shape] = over
	}
	return over
}

// charges counts the evictions that each budget would be asked for.
func (p *planner) charges(pods []*cluster.Pod) (order []*cluster.Budget, counts map[*cluster.Budget]int) {
	for _, pod := range pods {
		for _, b := range p.budgetsOver(pod) {
			if !b.Charges(pod) || pod.Resident() {
				continue
			}
			if counts == nil {
				counts = map[*cluster.Budget]int{}
			}
			if counts[b]++; counts[b] == 1 {
				order = append(order, b)
			}
		}
	}
	return order, counts
}

// overspends names a budget that other drains have left too little of for these pods. A node that
// needs more than a budget allows at once may go, pod by pod, if it has the budget to itself.
func (p *planner) overspends(pods []*cluster.Pod) reason.Reason {
	order, counts := p.charges(pods)
	for _, b := range order {
		if spent := p.budgets.spent[b]; spent > 0 && spent+counts[b] > b.Allowed {
			return reason.Reason{Code: reason.BudgetBlocks, Text: fmt.Sprintf("other drains use up what budget %s allows", b.Name)}
		}
	}
	return reason.Reason{}
}

func (p *planner) spend(pods []*cluster.Pod) {
	_, counts := p.charges(pods)
	for b, n := range counts {
		p.budgets.spent[b] += n
	}
}

// Obstruction says why a node with these pods must not be drained. Its code is empty if it may be.
// The controller asks again just before it evicts, with pods read afresh.
func Obstruction(in Input, settings Settings, pods []*cluster.Pod) reason.Reason {
	return (&planner{Input: in, settings: &settings}).obstruction(pods, false)
}

// obstruction returns the first pod that blocks, or else one that must complete first. Allowances
// change as a drain goes on, so they count only if heedAllowance is set.
func (p *planner) obstruction(pods []*cluster.Pod, heedAllowance bool) (why reason.Reason) {
	for _, pod := range pods {
		if pod.Mirror || Lingers(pod, p.Now) {
			continue
		}
		if text, advice := p.pins(pod); text != "" {
			return reason.Reason{Code: reason.PodBlocks, Text: "pod " + pod.String() + " " + text, Advice: advice}
		}
		if pod.Daemon || pod.Terminating() {
			continue
		}
		if pod.Eviction == cluster.EvictOnCompletion {
			why = reason.Reason{Code: reason.AwaitsPod, Text: "pod " + pod.String() + " must run to completion", Advice: "wait, or remove its safe-to-evict annotation"}
			continue
		}
		switch over := p.budgetsOver(pod); {
		case len(over) > 1 && pod.Started:
			return reason.Reason{Code: reason.BudgetBlocks, Advice: "make the budgets' selectors disjoint",
				Text: fmt.Sprintf("pod %s is covered by budgets %s and %s, and the Eviction API refuses a pod with two", pod, over[0].Name.Name, over[1].Name.Name)}
		case heedAllowance && len(over) == 1 && over[0].Allowed < 1 && over[0].Charges(pod):
			return reason.Reason{Code: reason.BudgetBlocks, Advice: "add a replica, or loosen the budget",
				Text: fmt.Sprintf("pod %s is covered by budget %s, which allows no disruption", pod, over[0].Name.Name)}
		case heedAllowance && len(over) == 1 && (p.expendable(pod) || len(pod.Affinity) > 0):
			// Going pod by pod needs each replacement to start while the others are still here.
			if _, counts := p.charges(pods); counts[over[0]] > over[0].Allowed {
				return reason.Reason{Code: reason.BudgetBlocks, Advice: "loosen the budget", Text: fmt.Sprintf(
					"budget %s allows %d of its %d pods here to go at once, and pod %s may find no place meanwhile", over[0].Name.Name, over[0].Allowed, counts[over[0]], pod)}
			}
		}
	}
	return why
}

const markSafe = "annotate it " + cluster.SafeToEvictAnnotation + "=true"

// pins says what, if anything, ties a pod to its node.
func (p *planner) pins(pod *cluster.Pod) (text, advice string) {
	s := &p.settings.Shrink
	switch {
	case pod.Daemon:
		if s.SkipCustomControllers && pod.Owner != nil && pod.Owner.APIVersion == "apps/v1" {
			return p.orphaned(pod)
		}
		return "", ""
	case pod.Malformed != "" && pod.Eviction == cluster.EvictNever:
		return "has an annotation that cannot be read: " + pod.Malformed, "correct it"
	case pod.Eviction == cluster.EvictNever:
		return "is annotated " + cluster.SafeToEvictAnnotation + "=false", "remove the annotation"
	case pod.DoNotDisrupt:
		return "is annotated " + cluster.DoNotDisruptAnnotation, "remove the annotation"
	case p.expendable(pod) || pod.Terminating():
		return "", ""
	}
	if text, advice = p.orphaned(pod); text != "" && s.SkipCustomControllers {
		return text, advice
	}
	switch {
	case pod.Eviction != cluster.EvictByRules:
	case pod.Owner == nil:
		return "has no controller to make it again", markSafe
	case s.SkipCustomControllers && p.soundOwners[pod.Owner] == "" && !builtIn(pod.Owner):
		return "belongs to a " + pod.Owner.Kind + ", which may not make it again", markSafe + ", or set --skip-nodes-with-custom-controller-pods=false"
	case s.SkipSystemPods && pod.Namespace == metav1.NamespaceSystem && len(p.budgetsOver(pod)) == 0 && p.Now.Sub(pod.Created) <= s.SystemPodTimeout:
		return fmt.Sprintf("is a system pod with no disruption budget, and younger than %v", s.SystemPodTimeout), "give it a budget"
	case s.SkipLocalStorage && pod.LocalVolume != "":
		return "has local data in volume " + pod.LocalVolume, "list the volume in " + cluster.SafeVolumesAnnotation
	}
	return "", ""
}

func builtIn(o *cluster.Owner) bool {
	group, _, _ := strings.Cut(o.APIVersion, "/")
	return slices.Contains([]string{"ReplicaSet", "ReplicationController", "StatefulSet", "Job", "DaemonSet"}, o.Kind) && !strings.Contains(group, ".")
}

func (p *planner) orphaned(pod *cluster.Pod) (text, advice string) {
	if pod.Owner == nil || p.soundOwners[pod.Owner] == pod.Namespace || !builtIn(pod.Owner) {
		return "", ""
	}
	owner, exists := p.Cluster.Workloads[workloadOf(pod)]
	switch least := p.settings.Shrink.MinReplicas; {
	case !exists:
		return fmt.Sprintf("belongs to %s %s, which is gone", pod.Owner.Kind, pod.Owner.Name), "delete the pod"
	case strings.HasPrefix(pod.Owner.Kind, "Replica") && owner.Replicas < least:
		return fmt.Sprintf("belongs to %s %s, which has fewer than %d replicas", pod.Owner.Kind, pod.Owner.Name, least), "add replicas, or lower --min-replica-count"
	}
	if p.soundOwners == nil {
		p.soundOwners = map[*cluster.Owner]string{}
	}
	p.soundOwners[pod.Owner] = pod.Namespace
	return "", ""
}
