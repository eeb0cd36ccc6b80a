package plan_test

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/plan"
)

// wantHinted compares how many pods each new node is for.
func (s *scene) wantHinted(want map[string]int) {
	s.t.Helper()
	got := map[string]int{}
	for _, h := range s.plan.Hints {
		got[h.Node] = len(h.Pods)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		s.t.Fatalf("pods by node (-want +got):\n%s", diff)
	}
}

func TestWhichPodGetsFreeRoom(t *testing.T) {
	tell(t, []story{
		{"one that is pending, before one that is untried", func(s *scene) {
			s.node(s.group("g", "4", 1))
			s.pod("batch", "4").Status.Conditions = nil
			s.pod("web", "3")
			s.decide(0).want()
		}},
		{"the more urgent", func(s *scene) {
			s.node(s.group("g", "4", 1))
			s.pod("batch", "4")
			s.pod("urgent", "3", priority(9))
			s.decide(0).want("g+1").wantPod("urgent-0", plan.FitsNode, "")
		}},
		{"one that follows another, once that has its place", func(s *scene) {
			s.node(s.group("g", "6", 1))
			s.pod("cache", "1")
			s.pod("api", "2", joining("cache", hostKey))
			s.pod("web", "3", joining("api", hostKey))
			s.decide(0).want().wantPod("web-0", plan.FitsNode, "")
		}},
		{"the larger, since the smaller fits in more places", func(s *scene) {
			s.pod("old", "2", on(s.nodes(s.group("g", "4", 1), 2)[1]))
			s.pod("api", "2")
			s.pod("web", "4")
			s.decide(0).want()
		}},
	})
}

func TestAssignmentsAreRemembered(t *testing.T) {
	// order buys three nodes, for one, three and four pods.
	order := func(s *scene) {
		s.settings.Placement.Hints = true
		s.group("g", "12", 1)
		s.pod("large", "12")
		s.decide(0).want("g+1").pods("medium", 3, "4")
		s.decide(0).want("g+1").pods("small", 4, "3")
		s.decide(0).want("g+1")
	}
	register := func(s *scene) *corev1.Node {
		n := s.boot(s.groups[0])
		taint(n, cluster.HoldTaint)
		return n
	}
	tell(t, []story{
		{"the first node to be ready gets the most pods", func(s *scene) {
			order(s)
			s.boot(s.groups[0])
			s.decide(time.Second).want().wantHinted(map[string]int{"g-0": 4})
		}},
		{"it keeps them, and the second gets the most of the rest", func(s *scene) {
			order(s)
			register(s)
			register(s.decide(time.Second))
			s.decide(time.Second).want().wantHinted(map[string]int{"g-0": 4, "g-1": 3})
		}},
		{"of two that are starting, the older counts as the first", func(s *scene) {
			order(s)
			register(s).CreationTimestamp.Time = s.input.Now.Add(time.Second)
			register(s)
			s.decide(time.Second).want().wantHinted(map[string]int{"g-0": 3, "g-1": 4})
		}},
		{"a starting node that has some of its pods keeps the rest", func(s *scene) {
			order(s)
			n := s.boot(s.groups[0])
			notReady(n)
			for _, o := range s.objects {
				if pod, ok := o.(*corev1.Pod); ok && pod.Labels["app"] == "small" && pod.Name != "small-0" {
					pod.Spec.NodeName = n.Name
				}
			}
			s.decide(time.Second).decide(time.Second).want().wantHinted(map[string]int{"g-0": 1})
		}},
		{"a step's pods wait for their new node, though one that is to go later has room", func(s *scene) {
			for _, n := range s.consolidating().nodes(s.group("dear", "12", 10), 2) {
				s.pod("web", "6", on(n))
			}
			s.group("cheap", "6", 3)
			s.settings.ScaleDown.MaxRemovals, s.settings.Fleet.Group.ScaleDownUtilizationThreshold = 1, 0
			s.decide(0).want("cheap+1").decide(time.Second).want()
		}},
	})
}
