package manifest

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// admitNode adds what a kubelet would report, where the document is silent.
func admitNode(node *corev1.Node, stored bool) {
	status := &node.Status
	fill(&status.Allocatable, status.Capacity)
	if !stored {
		fill(&status.Allocatable, corev1.ResourceList{corev1.ResourcePods: resource.MustParse("110")})
		for name, value := range map[string]string{corev1.LabelHostname: node.Name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64"} {
			if !metav1.HasLabel(node.ObjectMeta, name) {
				metav1.SetMetaDataLabel(&node.ObjectMeta, name, value)
			}
		}
	}
	fill(&status.Capacity, status.Allocatable)
	if !slices.ContainsFunc(status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady }) {
		status.Conditions = append(status.Conditions, corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionTrue})
	}
}

// fillPodStatus makes a bound pod run unless it says otherwise, and marks one that is not bound as
// the scheduler would after trying it.
func fillPodStatus(pod *corev1.Pod) {
	status := &pod.Status
	switch {
	case isFinished(pod):
	case pod.Spec.NodeName != "":
		if status.Phase == "" {
			status.Phase = corev1.PodRunning
		}
		if status.Phase == corev1.PodRunning && condition(pod, corev1.PodReady) == nil {
			setCondition(pod, corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionTrue})
		}
	default:
		status.Phase = corev1.PodPending
		reason := corev1.PodReasonUnschedulable
		if len(pod.Spec.SchedulingGates) > 0 {
			reason = corev1.PodReasonSchedulingGated
		}
		if c := condition(pod, corev1.PodScheduled); c == nil || c.Status != corev1.ConditionFalse || c.Reason != reason {
			setCondition(pod, corev1.PodCondition{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: reason})
		}
	}
}

func condition(pod *corev1.Pod, kind corev1.PodConditionType) *corev1.PodCondition {
	for i := range pod.Status.Conditions {
		if pod.Status.Conditions[i].Type == kind {
			return &pod.Status.Conditions[i]
		}
	}
	return nil
}

// setCondition makes a new slice, as pods may share the old one.
func setCondition(pod *corev1.Pod, c corev1.PodCondition) {
	others := slices.DeleteFunc(slices.Clone(pod.Status.Conditions), func(old corev1.PodCondition) bool { return old.Type == c.Type })
	pod.Status.Conditions = slices.Concat(others, []corev1.PodCondition{c})
}

func isFinished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// isActive reports whether a pod counts toward its workload's replicas.
func isActive(pod *corev1.Pod) bool { return !isFinished(pod) && pod.DeletionTimestamp == nil }
