package plan_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/reason"
)

// undoRemovals has the scheduler strand the pod of each node that is drained, so that one is bought
// back, and returns how many removals it takes until davit stops.
func (s *scene) undoRemovals(cpu string) (removals int) {
	g := s.group("g", "10", 1)
	keeper := s.node(g)
	s.pod("anchor", "1", on(keeper), annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"))
	n := s.node(g)
	for pod := s.pod("web", cpu, on(n)); removals < 20; removals++ {
		if len(s.decide(7*time.Hour).plan.Removals) == 0 {
			s.decide(7 * time.Hour) // the first look may only have started a timer
		}
		if len(s.plan.Removals) == 0 {
			break
		}
		s.terminate(g, n)
		s.drop(pod)
		pod = s.pod("web", cpu)
		keeper.Spec.Unschedulable = true
		s.decide(time.Second).want("g+1")
		n, keeper.Spec.Unschedulable = s.boot(g), false
		on(n)(pod)
	}
	return removals
}

func TestNothingIsTriedForEver(t *testing.T) {
	tell(t, []story{
		{"drains that end in a purchase stop until demand changes", func(s *scene) {
			if n := s.eager().undoRemovals("2"); n < 2 || n > 6 {
				s.t.Fatalf("%d removals", n)
			}
			last := s.plan.Nodes[1]
			s.wantKept(last.Name, reason.RecentlyFailed, "ended in a purchase").pod("new", "100m", on(last.Object))
			s.decide(time.Second).want("-" + last.Name)
		}},
		{"so do consolidation steps", func(s *scene) {
			if n := s.consolidating().undoRemovals("6"); n < 2 || n > 6 {
				s.t.Fatalf("%d removals", n)
			}
		}},
		{"expendable pods that exceed their budget keep the node", func(s *scene) {
			s.pods("filler", 2, "1", on(s.eager().node(s.group("g", "10", 1))), priority(-100))
			b := s.budget("filler", "filler", 1)
			s.decide(0).want().wantKept("g-0", reason.BudgetBlocks, "allows 1 of its 2 pods")
			b.Status.DisruptionsAllowed = 2
			s.decide(0).want("-g-0")
		}},
		{"so do pods that must stay together", func(s *scene) {
			nodes := s.eager().nodes(s.group("g", "10", 1), 2)
			s.pods("pair", 2, "1", on(nodes[0]), joining("pair", corev1.LabelHostname))
			s.pod("web", "6", on(nodes[1]))
			s.budget("pair", "pair", 1)
			s.decide(0).want().wantKept("g-0", reason.BudgetBlocks, "allows 1 of its 2 pods")
		}},
		{"an expendable pod that would come straight back keeps the node", func(s *scene) {
			s.pod("filler", "1", on(s.eager().node(s.group("g", "10", 1))), priority(-100)).Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
			s.decide(0).want().wantKept("g-0", reason.PodBlocks, "tolerates the removal taint")
		}},
	})
}

func TestSilentNodeUnderAnotherIDKeepsItsMachineWhileItHasPods(t *testing.T) {
	s := newScene(t)
	g := s.group("g", "4", 1)
	n := s.node(g)
	pod := s.pod("web", "1", on(n))
	g.Instances[0].ID = "other"
	notReady(n)
	s.decide(0).decide(time.Hour).want().drop(pod)
	s.decide(0).want("discard other")
}

func TestExpendablePodStillRepelsAcrossItsZone(t *testing.T) {
	s := newScene(t)
	s.pod("filler", "1", on(s.nodes(s.group("a", "4", 1, zoneKey, "a"), 2)[0]), priority(-100), avoiding("web", zoneKey))
	s.group("b", "4", 2, zoneKey, "b")
	s.pod("web", "1")
	s.decide(0).want("b+1")
}

func TestPodCannotPreemptThePodThatItMustJoin(t *testing.T) {
	s := newScene(t)
	s.pod("filler", "3", on(s.node(s.group("g", "4", 1))), priority(-100))
	s.pod("web", "2", joining("filler", corev1.LabelHostname))
	s.decide(0).want().wantPod("web-0", plan.Unplaced, "pod affinity")
}
