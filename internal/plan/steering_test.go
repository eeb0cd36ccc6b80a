package plan_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/plan"
)

// wantMostTogether registers the nodes that were ordered, and checks how many of an app's pods share one.
func (s *scene) wantMostTogether(app string, want int) {
	s.t.Helper()
	for range s.groups[0].Target {
		taint(s.boot(s.groups[0]), cluster.HoldTaint)
	}
	most, byNode := 0, map[string]int{}
	for _, o := range s.decide(time.Second).want().plan.Pods {
		if o.Pod.Labels["app"] == app {
			byNode[o.Node]++
			most = max(most, byNode[o.Node])
		}
	}
	if most != want {
		s.t.Errorf("pods of %s by node = %v, want at most %d together", app, byNode, want)
	}
}

func TestSteeredPodsGetWhatTheSchedulerWouldGiveThem(t *testing.T) {
	// The tightest packing of these has the four web pods on one node.
	mixed := func(s *scene, others int, edits ...podEdit) {
		s.settings.Placement.Hints = true
		s.group("g", "12", 1)
		s.pods("web", 4, "3", edits...)
		s.pods("api", others, "4")
	}
	tell(t, []story{
		{"the group that they prefer", func(s *scene) {
			s.settings.Placement.Hints = true
			s.group("cheap", "4", 1)
			s.group("fast", "4", 2, "disk", "ssd")
			ssd := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "disk", Operator: corev1.NodeSelectorOpExists}}}
			s.pod("db", "3").Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
				PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{Weight: 1, Preference: ssd}}}}
			s.decide(0).want("fast+1")
		}},
		{"an even share of the nodes, if they ask to be apart", func(s *scene) {
			mixed(s, 3, spreadOver(hostKey, 1), func(p *corev1.Pod) { p.Spec.TopologySpreadConstraints[0].WhenUnsatisfiable = corev1.ScheduleAnyway })
			s.decide(0).wantMostTogether("web", 2)
		}},
		{"no more than half a workload on one node, in a purchase of four", func(s *scene) {
			mixed(s, 9)
			s.decide(0).wantMostTogether("web", 2)
		}},
		{"unless that would leave a pod out", func(s *scene) {
			mixed(s, 9)
			s.groups[0].Max = 4
			if left := s.decide(0).want("g+4").count(plan.Unplaced); left > 0 {
				s.t.Errorf("%d pods are unplaced", left)
			}
			s.wantMostTogether("web", 4)
		}},
	})
}
