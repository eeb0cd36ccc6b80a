package plan

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
)

// bootTaintPatience is how long after turning Ready a node may keep a taint that nobody declared.
const bootTaintPatience = 2 * time.Minute

var (
	unreadyTaints = []string{corev1.TaintNodeNotReady, corev1.TaintNodeDiskPressure, corev1.TaintNodeNetworkUnavailable,
		"node.cloudprovider.kubernetes.io/uninitialized"}
	// passingTaints tell of one node's state, and say nothing of the next.
	passingTaints = slices.Concat(unreadyTaints, []string{cluster.RemovalTaint, cluster.CandidateTaint, cluster.HoldTaint,
		corev1.TaintNodeUnreachable, corev1.TaintNodeUnschedulable, corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure,
		corev1.TaintNodeOutOfService, "node.cloudprovider.kubernetes.io/shutdown", "cloud.google.com/impending-node-termination", "NodeWithImpairedVolumes"})
	startupPrefixes = []string{"startup-taint.cluster-autoscaler.kubernetes.io/", "ignore-taint.cluster-autoscaler.kubernetes.io/"}
)

func (s *TemplateSettings) isStartup(key string) bool {
	begins := func(prefix string) bool { return strings.HasPrefix(key, prefix) }
	return slices.Contains(s.StartupTaints, key) || slices.ContainsFunc(startupPrefixes, begins) || slices.ContainsFunc(s.StartupTaintPrefixes, begins)
}

func (s *TemplateSettings) isPassing(t corev1.Taint) bool {
	return slices.Contains(passingTaints, t.Key) || s.isStartup(t.Key) || slices.Contains(s.StatusTaints, t.Key) ||
		strings.HasPrefix(t.Key, "status-taint.cluster-autoscaler.kubernetes.io/")
}

func (n *Node) reportsReady() bool {
	ready, _ := n.Condition(corev1.NodeReady)
	return ready
}

func (p *planner) classify(n *Node) {
	if n.State == StateDeleted {
		return
	}
	_, removing := p.Removing[n.Name]
	if removing || n.Taint(cluster.RemovalTaint) != nil || n.Object.DeletionTimestamp != nil {
		n.State = StateDraining
		if n.Group == nil && n.Object.Annotations[cluster.RemovalAnnotation] != "" {
			n.State = StateDeleted
		}
		return
	}
	if suspended, _ := n.Condition("Suspended"); suspended {
		n.State = StateSuspended
		return
	}
	startup := p.settings.Group.MaxNodeStartupTime
	if n.Group != nil {
		startup = n.Group.Settings.MaxNodeStartupTime
	}
	young := p.Now.Before(n.Created().Add(startup))
	arrivedAt, arrived := p.last.arrived[n.Name]
	if p.checkReady(n); n.Awaits == "" && young && !arrived && n.Group != nil {
		p.checkPromises(n)
	}
	if n.Awaits == "" && n.Taint(cluster.HoldTaint) != nil {
		n.Awaits, n.held = "its placement hints", true
	}
	switch {
	case n.Awaits == "":
		if n.State = StateReady; !arrived {
			arrivedAt, arrived = p.Now, true
			if p.last.arrived == nil {
				_, arrivedAt = n.Condition(corev1.NodeReady)
			}
		}
	case n.held || young && p.pending(n.Created().Add(startup)):
		n.State = StateStarting
	default:
		n.State = StateUnready
	}
	if arrived && young {
		p.memory.arrived[n.Name] = arrivedAt
	}
}

func (p *planner) checkReady(n *Node) {
	if !n.reportsReady() {
		n.Awaits = "its Ready condition"
		return
	}
	for _, bad := range []corev1.NodeConditionType{corev1.NodeDiskPressure, corev1.NodeNetworkUnavailable} {
		if is, _ := n.Condition(bad); is {
			n.Awaits = "the end of " + string(bad)
			return
		}
	}
	for _, t := range n.Object.Spec.Taints {
		if slices.Contains(unreadyTaints, t.Key) || p.settings.Templates.isStartup(t.Key) {
			n.Awaits = "the lifting of taint " + t.Key
			return
		}
	}
	if label := p.Cloud.Labels.GPU; label != "" && n.Object.Labels[label] != "" && n.Allocatable.GPU().Value == 0 {
		n.Awaits, n.LacksGPU = "its GPUs", true
	}
}

// checkPromises holds a young node to its template: devices and network plugins come up after the kubelet.
func (p *planner) checkPromises(n *Node) {
	var templates []*cluster.Node
	if t := n.Group.offered; t != nil {
		templates = append(templates, t)
	}
	if s := n.Group.memory.sample; s != nil {
		templates = append(templates, s.node)
	}
	for _, t := range templates {
		for _, a := range t.Allocatable.Extra {
			if strings.Contains(string(a.Name), "/") && n.Allocatable.Get(a.Name) == 0 {
				n.Awaits, n.LacksGPU = "resource "+string(a.Name)+", which its template promises", slices.Contains(cluster.GPUResources, a.Name)
				return
			}
		}
	}
	_, since := n.Condition(corev1.NodeReady)
	for _, taint := range n.Object.Spec.Taints {
		expected := slices.ContainsFunc(templates, func(t *cluster.Node) bool { return t.Taint(taint.Key) != nil })
		if len(templates) > 0 && !expected && taint.Effect != corev1.TaintEffectPreferNoSchedule &&
			!p.settings.Templates.isPassing(taint) && p.pending(later(since, n.Created()).Add(bootTaintPatience)) {
			n.Awaits = "the lifting of taint " + taint.Key + ", which its template lacks (declare it with --startup-taint)"
			return
		}
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
