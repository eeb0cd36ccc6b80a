// Package score is a model of how kube-scheduler ranks the hosts that a pod fits.
package score

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fit"
	"github.com/davit/davit/internal/pack"
)

// The default weights of kube-scheduler's plugins, times their top score.
const softTaintWeight, nodeAffinityWeight = 300, 200

// Hosts scores each of the hosts, of which there must be at least one. The highest wins.
func Hosts(model pack.Scheduler, pod *cluster.Pod, hosts []*fit.Host) []int {
	scores, measures := make([]int, len(hosts)), make([]int, len(hosts))
	measure := func(of func(*fit.Host) int) {
		for i, h := range hosts {
			measures[i] = of(h)
		}
	}
	// The host that measures most gets the whole weight, and the others their share.
	addScaled := func(weight int, of func(*fit.Host) int) {
		measure(of)
		most := max(1, slices.Max(measures))
		for i, m := range measures {
			scores[i] += weight * m / most
		}
	}
	for i, h := range hosts {
		size, want := &h.Node.Allocatable, &pod.Requests
		scores[i] = model.Score([2]int64{size.CPU, size.Memory}, [2]int64{size.CPU - h.Free.CPU, size.Memory - h.Free.Memory}, [2]int64{want.CPU, want.Memory})
	}
	addScaled(-softTaintWeight, func(h *fit.Host) int { return softTaints(pod, h) })
	if preferred := pod.Preferences.Nodes; preferred != nil {
		addScaled(nodeAffinityWeight, func(h *fit.Host) int { return int(preferred.Score(h.Node.Object)) })
	}
	// The built-in spread is for services and replica sets with no constraint of their own.
	if pod.Owner != nil && (pod.Owner.Kind != "Job" && len(pod.Spread) == 0 || len(pod.Preferences.Apart) > 0) {
		measure(func(h *fit.Host) int { return siblings(pod, h) })
		spreading := pack.NewSpreading(len(hosts), slices.Min(measures), slices.Max(measures))
		for i, m := range measures {
			scores[i] += spreading.Score(m)
		}
	}
	return scores
}

func softTaints(pod *cluster.Pod, h *fit.Host) (count int) {
	for _, taint := range h.Node.Object.Spec.Taints {
		tolerates := func(t corev1.Toleration) bool {
			return (t.Effect == "" || t.Effect == taint.Effect) && (t.Key == "" || t.Key == taint.Key) && (t.Operator == corev1.TolerationOpExists || t.Value == taint.Value)
		}
		if taint.Effect == corev1.TaintEffectPreferNoSchedule && !slices.ContainsFunc(pod.Placement.Tolerations, tolerates) {
			count++
		}
	}
	return count
}

// siblings relies on the pods of one store sharing their owners.
func siblings(pod *cluster.Pod, h *fit.Host) (count int) {
	for _, other := range h.Pods() {
		if other.Owner == pod.Owner && !other.Terminating() {
			count++
		}
	}
	return count
}
