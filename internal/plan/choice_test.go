package plan_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
)

func likingNodes(key, value string) podEdit {
	return func(p *corev1.Pod) {
		p.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{Weight: 10,
			Preference: corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}}}}}}}
	}
}

func softTerm(app, key string) []corev1.WeightedPodAffinityTerm {
	return []corev1.WeightedPodAffinityTerm{{Weight: 10, PodAffinityTerm: corev1.PodAffinityTerm{TopologyKey: key, LabelSelector: appSelector(app)}}}
}

func likingApart(app, key string) podEdit {
	return func(p *corev1.Pod) {
		p.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: softTerm(app, key)}}
	}
}

func likingNear(app, key string) podEdit {
	return func(p *corev1.Pod) {
		p.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{PreferredDuringSchedulingIgnoredDuringExecution: softTerm(app, key)}}
	}
}

func likingSpread(key string) podEdit {
	return func(p *corev1.Pod) {
		spreadOver(key, 1)(p)
		p.Spec.TopologySpreadConstraints[0].WhenUnsatisfiable = corev1.ScheduleAnyway
	}
}

var anchored = annotated(cluster.DoNotDisruptAnnotation, "true")

// onlyConsolidating leaves the nodes with any pod to consolidation.
func (s *scene) onlyConsolidating() *scene {
	s.consolidating().settings.Fleet.Group.ScaleDownUtilizationThreshold = 0
	return s
}

func TestCordonedNodesGoFirst(t *testing.T) {
	pair := func(s *scene) (usable, cordoned *corev1.Node) {
		g := s.eager().group("g", "4", 1)
		g.Min = 1
		usable, cordoned = s.node(g), s.node(g)
		cordoned.Spec.Unschedulable = true
		return usable, cordoned
	}
	tell(t, []story{
		{"though the other's timer was running", func(s *scene) {
			_, n := pair(s)
			n.Spec.Unschedulable, s.settings.Fleet.Group.ScaleDownUnneededTime = false, time.Minute
			s.decide(0).want()
			n.Spec.Unschedulable = true
			s.decide(time.Minute).want().decide(time.Minute).want("-g-1")
		}},
		{"though the other is empty", func(s *scene) {
			_, n := pair(s)
			s.pod("web", "1", on(n))
			s.decide(0).want("-g-1")
		}},
		{"unless a pod keeps them", func(s *scene) {
			_, n := pair(s)
			s.pod("web", "1", on(n), anchored)
			s.decide(0).want("-g-0")
		}},
		{"in consolidation too", func(s *scene) {
			usable, _ := pair(s.consolidating())
			s.group("cheap", "4", 0.1)
			s.pod("web", "3", on(usable))
			s.decide(0).want("-g-1")
		}},
	})
}

func TestConsolidationKeepsPreferences(t *testing.T) {
	onDemand := func(s *scene, likes string) {
		n := s.onlyConsolidating().node(s.group("dear", "10", 10, "capacity", "on-demand"))
		s.group("spot", "10", 1, "capacity", "spot")
		s.pod("db", "5", on(n), likingNodes("capacity", likes))
	}
	tell(t, []story{
		{"a pod stays on the kind of node that it prefers", func(s *scene) {
			onDemand(s, "on-demand")
			s.decide(0).want().group("small", "6", 6, "capacity", "on-demand")
			s.decide(0).want("small+1")
		}},
		{"a preference that is not met holds nothing", func(s *scene) {
			onDemand(s, "reserved")
			s.decide(0).want("spot+1")
		}},
		{"a step ends with its replacement, though a lesser node has room", func(s *scene) {
			onDemand(s, "on-demand")
			s.pod("anchor", "1", on(s.node(s.groups[1])), anchored)
			small := s.group("small", "6", 6, "capacity", "on-demand")
			s.decide(0).want("small+1")
			small.Failure = stockOut
			s.decide(time.Second).want("withdraw small to 0")
		}},
		{"no step begins if the scheduler would overrule the preference", func(s *scene) {
			onDemand(s, "on-demand")
			s.pod("anchor", "1", on(s.node(s.groups[1])), anchored)
			other := s.node(s.groups[0])
			other.Spec.Taints = []corev1.Taint{{Key: "shunned", Effect: corev1.TaintEffectPreferNoSchedule}}
			s.pod("anchor", "1", on(other), anchored)
			s.decide(0).want()
			other.Spec.Taints = nil
			s.decide(0).want("-dear-0")
		}},
		{"pods that are apart, as they prefer, stay apart", func(s *scene) {
			nodes := s.onlyConsolidating().nodes(s.group("g", "10", 1), 2)
			for _, n := range nodes {
				s.pod("web", "1", on(n), likingApart("web", hostKey))
			}
			s.decide(0).want().pod("web", "1", on(nodes[0]), likingApart("web", hostKey))
			s.decide(0).want("-g-0")
		}},
		{"a pod stays in the zone that it prefers", func(s *scene) {
			for _, likes := range []podEdit{likingNear("cache", zoneKey), likingSpread(zoneKey)} {
				s := newScene(s.t).onlyConsolidating()
				a, b := s.node(s.group("a", "10", 1, zoneKey, "a")), s.node(s.group("b", "10", 1, zoneKey, "b"))
				s.pod("cache", "10", on(s.node(s.groups[0])), anchored)
				s.pod("web", "1", on(a), likes)
				s.pod("web", "1", on(b), likes, anchored)
				s.decide(0).want().pod("anchor", "1", on(s.node(s.groups[0])), anchored)
				s.decide(0).want("-a-0")
			}
		}},
	})
}

func TestOfEqualSavingsTheFewestEvictionsWin(t *testing.T) {
	tell(t, []story{
		{"one node into the others, and not two into a new one", func(s *scene) {
			nodes := s.consolidating().nodes(s.group("g", "15890m", 1), 3)
			for i, pods := range []int{8, 9, 8} {
				s.pods("web", pods, "1", on(nodes[i]))
			}
			s.pod("anchor", "1", on(nodes[2]), anchored)
			s.decide(0).want("-g-0")
		}},
		{"of two nodes that are as full", func(s *scene) {
			nodes := s.eager().nodes(s.group("g", "10", 1), 2)
			s.pods("small", 4, "1", on(nodes[0]))
			s.pod("large", "4", on(nodes[1]))
			s.decide(0).want("-g-1")
		}},
	})
}

func TestNoGentlerStepFillsNodesThatAreToGoNext(t *testing.T) {
	s := newScene(t)
	s.consolidating().group("cheap", "10", 1)
	s.pods("web", 2, "1", on(s.node(s.group("dear", "10", 3))))
	s.pods("web", 3, "1", on(s.node(s.group("dearer", "10", 3.5))))
	s.settings.ScaleDown.MaxRemovals, s.settings.Fleet.Group.ScaleDownUtilizationThreshold = 1, 0
	// Moving two pods to the dearer node saves more at once, but they would move again.
	s.decide(0).want("cheap+1")
}
