package plan_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/reason"
)

// keeperAndNode has a node that stays, and one whose pod would fit there.
func (s *scene) keeperAndNode(cpu string) (keeper, n *corev1.Node, pod *corev1.Pod) {
	nodes := s.nodes(s.group("g", "10", 1), 2)
	s.pod("anchor", "1", on(nodes[0]), annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"))
	return nodes[0], nodes[1], s.pod("web", cpu, on(nodes[1]))
}

// buyBack drains a node and has the scheduler strand its pod, so that another is bought.
func (s *scene) buyBack(keeper, n *corev1.Node, evicted *corev1.Pod) (*corev1.Node, *corev1.Pod) {
	s.terminate(s.groups[0], n)
	s.drop(evicted)
	pod := s.pod("web", evicted.Spec.Containers[0].Resources.Requests.Cpu().String())
	keeper.Spec.Unschedulable = true
	s.decide(time.Second).want("g+1")
	n, keeper.Spec.Unschedulable = s.boot(s.groups[0]), false
	on(n)(pod)
	return n, pod
}

// undoRemovals buys back each node that is drained, and returns how many it takes until davit stops.
func (s *scene) undoRemovals(cpu string) (removals int) {
	keeper, n, pod := s.keeperAndNode(cpu)
	for ; removals < 20 && len(s.decide(7*time.Hour).plan.Removals) > 0; removals++ {
		n, pod = s.buyBack(keeper, n, pod)
	}
	return removals
}

func TestNothingIsTriedForEver(t *testing.T) {
	tell(t, []story{
		{"drains that end in a purchase stop until demand changes", func(s *scene) {
			if n := s.eager().undoRemovals("2"); n != 4 {
				s.t.Fatalf("%d removals, want 4", n)
			}
			last := s.plan.Nodes[1]
			s.wantKept(last.Name, reason.RecentlyFailed, "ended in a purchase").pod("new", "100m", on(last.Object))
			s.decide(time.Second).want("-" + last.Name)
		}},
		{"a pod that loses and regains its node is no change of demand", func(s *scene) {
			keeper, n, pod := s.eager().keeperAndNode("2")
			filler := s.pod("filler", "1", priority(-100))
			waiting := filler.DeepCopy()
			for round := range 4 {
				s.decide(7 * time.Hour).want("-" + n.Name)
				n, pod = s.buyBack(keeper, n, pod)
				waiting.DeepCopyInto(filler)
				if round%2 == 0 {
					on(keeper)(filler)
				}
			}
			s.decide(7 * time.Hour).want()
		}},
		{"consolidation steps stop too", func(s *scene) {
			if n := s.consolidating().undoRemovals("6"); n != 4 {
				s.t.Fatalf("%d removals, want 4", n)
			}
		}},
		{"so do drains and steps that fail once they have evicted", func(s *scene) {
			for cpu, s := range map[string]*scene{"2": newScene(s.t).eager(), "6": newScene(s.t).consolidating()} {
				_, n, _ := s.keeperAndNode(cpu)
				for range 4 {
					s.decide(time.Hour).want("-" + n.Name).input.Failures = []fleet.Failure{{Group: "g", Node: n.Name, Message: "refused"}}
					s.decide(time.Minute).want()
				}
				s.decide(24 * time.Hour).want()
			}
		}},
		{"so do those that are called off each time", func(s *scene) {
			keeper, n, _ := s.eager().keeperAndNode("2")
			for range 4 {
				s.decide(time.Hour).want("-" + n.Name)
				s.input.Removing, keeper.Spec.Unschedulable = map[string]bool{n.Name: false}, true
				s.decide(time.Second).want("keep " + n.Name)
				s.input.Removing, keeper.Spec.Unschedulable = nil, false
			}
			s.decide(24 * time.Hour).want()
		}},
		{"under a load that only wobbles, each step that is undone makes the next wait longer", func(s *scene) {
			keeper, n, pod := s.consolidating().keeperAndNode("6")
			s.decide(0)
			for _, wait := range []time.Duration{0, 2 * time.Minute, 6 * time.Minute, 14 * time.Minute, 30 * time.Minute} {
				n, pod = s.want("-"+n.Name).buyBack(keeper, n, pod)
				s.pod("wobble", "10m", on(keeper))
				if wait > 0 {
					s.decide(wait - time.Second).want().wantSearchWake(time.Second)
				}
				s.decide(time.Second)
			}
			s.want("-"+n.Name).buyBack(keeper, n, pod)
			s.decide(time.Second).want().pod("surge", "1", on(keeper))
			if len(s.decide(time.Second).plan.Removals) != 1 {
				s.t.Error("the wait outlasts a real change of load")
			}
		}},
		{"empty nodes still go", func(s *scene) {
			s.eager().undoRemovals("2")
			n := s.node(s.groups[0])
			s.decide(time.Second).want("-" + n.Name)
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

func TestHalfDrainedNodeUnderAnotherIDKeepsItsMachine(t *testing.T) {
	s := newScene(t)
	g := s.group("g", "4", 1)
	n := s.node(g)
	s.pod("web", "1", on(n))
	draining(n)
	g.Instances[0].ID = "other"
	s.decide(0).want().decide(time.Hour).want("keep g-0")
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
