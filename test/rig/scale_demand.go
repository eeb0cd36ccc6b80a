package main

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const podsPerStuckShape = 10

// load is a set of pods that fit no running node, each of them for one group.
type load struct{ firstGroup, groups, podsPerGroup, podsPerMachine int }

// The loads go to different groups, so they cannot share machines.
var (
	onePod = load{firstGroup: 1, groups: 1, podsPerGroup: 1, podsPerMachine: 1}
	burst  = load{firstGroup: 10, groups: 10, podsPerGroup: 100, podsPerMachine: 2}
)

// demand creates a load's pods, which the autoscaler may ignore until they are marked unschedulable.
func (r *scaleRun) demand(name string, l load) (pods []*corev1.Pod) {
	r.wanted += l.groups * l.podsPerGroup / l.podsPerMachine
	for i := range l.groups {
		rs := newReplicaSet(fmt.Sprintf("%s-%d", name, i), nodeMilliCPU/l.podsPerMachine)
		rs.Spec.Template.Spec.NodeSelector = map[string]string{poolLabel: poolName(l.firstGroup + i)}
		pods = append(pods, r.createPods(rs, l.podsPerGroup)...)
	}
	return pods
}

// makeStuck makes pods that fit no group: by turns too large, and asking for a pool that does not exist.
func (r *scaleRun) makeStuck(count int) {
	for shape := 0; shape*podsPerStuckShape < count; shape++ {
		name := fmt.Sprint("stuck-", shape)
		rs := newReplicaSet(name, nodeMilliCPU+1000+shape)
		if shape%2 == 1 {
			rs = newReplicaSet(name, 500+shape)
			rs.Spec.Template.Spec.NodeSelector = map[string]string{poolLabel: name}
		}
		left := count - shape*podsPerStuckShape
		r.markUnschedulable(r.createPods(rs, min(podsPerStuckShape, left)))
	}
}

func (r *scaleRun) createPods(rs *appsv1.ReplicaSet, count int) (pods []*corev1.Pod) {
	rs, err := r.cluster.Client.AppsV1().ReplicaSets(rs.Namespace).Create(r.t.Context(), rs, metav1.CreateOptions{})
	r.t.check(err)
	for i := range count {
		pod, err := r.cluster.Client.CoreV1().Pods(rs.Namespace).Create(r.t.Context(), newPod(rs, i), metav1.CreateOptions{})
		r.t.check(err)
		pods = append(pods, pod)
	}
	return pods
}

func (r *scaleRun) markUnschedulable(pods []*corev1.Pod) {
	for _, pod := range pods {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable}}
		_, err := r.cluster.Client.CoreV1().Pods(pod.Namespace).UpdateStatus(r.t.Context(), pod, metav1.UpdateOptions{})
		r.t.check(err)
	}
}
