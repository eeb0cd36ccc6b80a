package placement

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fit"
	"github.com/davit/davit/internal/fleet"
)

// KeepPreferences makes a requirement of whatever the nodes' pods prefer and have where they are.
// It comes before any of the nodes is evacuated.
func (s *State) KeepPreferences(nodes []*fleet.Node) {
	for _, n := range nodes {
		h, strict := s.Hosts[n.Index], map[*cluster.Pod]*cluster.Pod{}
		for _, pod := range n.Pods {
			if pod.Preferences.Any && !pod.Resident() && slices.Contains(h.Pods(), pod) {
				strict[pod] = s.insisting(pod, h.Host)
			}
		}
		set(s.log, &h.strict, strict)
	}
}

// asAssigned is the pod that stands for a demand in checks.
func (s *State) asAssigned(d *Demand) *cluster.Pod {
	if d.Kind == Displaced && d.Pod.Preferences.Any {
		if strict := s.Hosts[s.NodeByName[d.Pod.Node].Index].strict[d.Pod]; strict != nil {
			return strict
		}
	}
	return d.Pod
}

// tightening is one more requirement on a shape: a soft rule of it, or a least score for its node.
type tightening struct {
	shape *cluster.Shape
	term  *cluster.Term
	score int64
}

// insisting copies a pod, with those of its soft rules made hard that hold on its host.
func (s *State) insisting(pod *cluster.Pod, h *fit.Host) *cluster.Pod {
	defer s.World.Rollback(s.World.Mark())
	s.World.Evict(pod, h)
	prefers, strict := &pod.Preferences, pod
	try := func(t tightening, change func(*cluster.Spec)) {
		t.shape = strict.Shape
		if s.tightened[t] == nil {
			s.tightened[t] = reshaped(t.shape, change)
		}
		stand := *pod
		stand.Shape = s.tightened[t]
		if need := s.World.Need(&stand); t.term == nil || need.Obeys(h) {
			strict = &stand
		}
	}
	if prefers.Nodes != nil {
		score := prefers.Nodes.Score(h.Node.Object)
		try(tightening{score: score}, func(spec *cluster.Spec) { spec.Preferences.LeastScore = score })
	}
	for i, term := range prefers.AntiAffinity {
		try(tightening{term: &prefers.AntiAffinity[i]}, func(spec *cluster.Spec) { spec.AntiAffinity = append(slices.Clip(spec.AntiAffinity), term) })
	}
	for i, spread := range prefers.Spread {
		// An emptied node would count as a domain that lacks pods, so that no even spread could shrink.
		if spread.TopologyKey != corev1.LabelHostname {
			try(tightening{term: &prefers.Spread[i].Term}, func(spec *cluster.Spec) { spec.Spread = append(slices.Clip(spec.Spread), spread) })
		}
	}
	for i, term := range prefers.Affinity {
		// One pod must meet all required terms, so another would change what those mean.
		if len(pod.Affinity) == 0 {
			try(tightening{term: &prefers.Affinity[i]}, func(spec *cluster.Spec) { spec.Affinity = append(slices.Clip(spec.Affinity), term) })
		}
	}
	return strict
}

func reshaped(like *cluster.Shape, change func(*cluster.Spec)) *cluster.Shape {
	shape := *like
	shape.Spec = new(*like.Spec)
	change(shape.Spec)
	return &shape
}
