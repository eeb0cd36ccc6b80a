package plan_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/plan"
)

// arrive buys one node for the waiting pods, and boots it a minute later.
func (s *scene) arrive() *corev1.Node {
	g := s.group("g", "4", 1)
	return s.decide(0).want("g+1").decide(time.Minute).boot(g)
}

func TestUndeclaredTaints(t *testing.T) {
	tell(t, []story{
		{"a pod waits two minutes for one to be lifted, and then gives the node up", func(s *scene) {
			s.pod("web", "3")
			taint(s.arrive(), "stuck")
			s.decide(0).decide(2*time.Minute-time.Second).wantPod("web-0", plan.AwaitsNode, "").decide(time.Second).want().wantPod("web-0", plan.Unplaced, "stuck")
		}},
		{"it does not wait for one that came after the node was ready", func(s *scene) {
			s.pod("web", "3")
			n := s.arrive()
			s.decide(0).want()
			taint(n, "maintenance")
			s.decide(time.Second).want("g+1")
		}},
		{"nor for a soft one", func(s *scene) {
			s.pod("web", "3")
			s.arrive().Spec.Taints = []corev1.Taint{{Key: "spot", Effect: corev1.TaintEffectPreferNoSchedule}}
			s.decide(0).want().wantPod("web-0", plan.FitsNode, "")
		}},
	})
}

func TestTheSchedulerIsGivenTimeToFillANewNode(t *testing.T) {
	// crowdOut has a stranger take the place of one of the pods that a node was bought for.
	crowdOut := func(s *scene) (*corev1.Node, []*corev1.Pod) {
		pods := s.pods("web", 20, "200m")
		n := s.arrive()
		s.pod("stranger", "200m", on(n))
		s.decide(0).want().wantPod("web-9", plan.Postponed, "still filling")
		return n, pods
	}
	tell(t, []story{
		{"a pod that seems left over is bought for after ten seconds", func(s *scene) {
			crowdOut(s)
			s.decide(9 * time.Second).want().decide(time.Second).want("g+1")
		}},
		{"or after two minutes, if pods keep landing", func(s *scene) {
			n, pods := crowdOut(s)
			for _, pod := range pods[:14] {
				on(n)(pod)
				s.decide(8 * time.Second).want()
			}
			on(n)(pods[14])
			s.decide(8 * time.Second).want("g+1")
		}},
		{"a pod that is newer than the node does not wait", func(s *scene) {
			crowdOut(s)
			s.decide(5*time.Second).pod("late", "3")
			s.decide(0).want("g+1")
		}},
	})
}
