package simulate

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fit"
	"github.com/davit/davit/internal/pack"
)

// The default weights of kube-scheduler's plugins, times their top score.
const (
	softTaintWeight    = 300
	nodeAffinityWeight = 200
)

// best picks the host with the highest score, and breaks ties at random.
func (o *round) best(p *cluster.Pod, hosts []*fit.Host) *fit.Host {
	model, scores := pack.Scheduler{Packs: o.variant.Plan.Scheduler.Packs}, make([]int, len(hosts))
	for i, h := range hosts {
		size := &h.Node.Allocatable
		scores[i] = model.Score([2]int64{size.CPU, size.Memory}, [2]int64{size.CPU - h.Free.CPU, size.Memory - h.Free.Memory}, [2]int64{p.Requests.CPU, p.Requests.Memory})
	}
	addScaled(scores, hosts, -softTaintWeight, func(h *fit.Host) int { return softTaints(p, h.Node.Object) })
	if preferred := p.Preferences.Nodes; preferred != nil {
		addScaled(scores, hosts, nodeAffinityWeight, func(h *fit.Host) int { return int(preferred.Score(h.Node.Object)) })
	}
	// The built-in spread is for services and replica sets with no constraint of their own.
	if p.Owner != nil && (p.Owner.Kind != "Job" && len(p.Spread) == 0 || len(p.Preferences.Apart) > 0) {
		addSpreading(scores, hosts, *p.Owner)
	}
	top := slices.Max(scores)
	var tied []*fit.Host
	for i, h := range hosts {
		if scores[i] == top {
			tied = append(tied, h)
		}
	}
	return tied[o.scheduler.ties.IntN(len(tied))]
}

// addScaled gives the whole weight to the host that measures most, and the others their share.
func addScaled(scores []int, hosts []*fit.Host, weight int, measure func(*fit.Host) int) {
	measures := make([]int, len(hosts))
	for i, h := range hosts {
		measures[i] = measure(h)
	}
	most := max(1, slices.Max(measures))
	for i, m := range measures {
		scores[i] += weight * m / most
	}
}

func softTaints(p *cluster.Pod, n *corev1.Node) (count int) {
	for _, taint := range n.Spec.Taints {
		tolerates := func(t corev1.Toleration) bool {
			return (t.Effect == "" || t.Effect == taint.Effect) && (t.Key == "" || t.Key == taint.Key) && (t.Operator == corev1.TolerationOpExists || t.Value == taint.Value)
		}
		if taint.Effect == corev1.TaintEffectPreferNoSchedule && !slices.ContainsFunc(p.Placement.Tolerations, tolerates) {
			count++
		}
	}
	return count
}

func addSpreading(scores []int, hosts []*fit.Host, owner cluster.Owner) {
	siblings := make([]int, len(hosts))
	for i, h := range hosts {
		for _, other := range h.Pods() {
			if other.Owner != nil && other.Owner.UID == owner.UID && !other.Terminating() {
				siblings[i]++
			}
		}
	}
	spreading := pack.NewSpreading(len(hosts), slices.Min(siblings), slices.Max(siblings))
	for i, n := range siblings {
		scores[i] += spreading.Score(n)
	}
}
