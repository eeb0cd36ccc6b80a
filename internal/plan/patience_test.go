package plan_test

import (
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/reason"
	"github.com/davit/davit/provider"
)

func noVerdict(p *corev1.Pod) { p.Status.Conditions = nil }

func bindingFailed(p *corev1.Pod) { p.Status.Conditions[0].Reason = corev1.PodReasonSchedulerError }

func nominatedTo(n *corev1.Node) podEdit {
	return func(p *corev1.Pod) { p.Status.NominatedNodeName = n.Name }
}

func (s *scene) stopsIn(grace time.Duration) podEdit {
	return func(p *corev1.Pod) { p.DeletionTimestamp = new(metav1.NewTime(s.input.Now.Add(grace))) }
}

// roomyAndEmpty has a node that must stay, with 1 CPU free, and an empty one.
func (s *scene) roomyAndEmpty() (roomy, empty *corev1.Node) {
	nodes := s.eager().nodes(s.group("g", "4", 1), 2)
	s.pod("web", "3", on(nodes[1]), annotated(cluster.DoNotDisruptAnnotation, "true"))
	return nodes[1], nodes[0]
}

func TestPodsWithNoVerdict(t *testing.T) {
	tell(t, []story{
		{"a silent scheduler's pods give up their room, and so do those that follow", func(s *scene) {
			s.roomyAndEmpty()
			s.pod("batch", "2", noVerdict)
			s.decide(0).want().wantKept("g-0", reason.Wanted, "batch-0").wantWake(10 * time.Second)
			s.pod("batch", "2", noVerdict)
			s.decide(10*time.Second).want("-g-0").wantPod("batch-1", plan.Ignored, "no room is kept")
		}},
		{"a scheduler's change of leader costs no node, unless nodes are to go within seconds", func(s *scene) {
			s.roomyAndEmpty()
			s.settings.Fleet.Group.ScaleDownUnneededTime = 10 * time.Minute
			s.decide(0).decide(9*time.Minute).pod("first", "1m", noVerdict)
			s.decide(20*time.Second).pod("second", "2", noVerdict)
			s.decide(40*time.Second).want().wantKept("g-0", reason.Wanted, "second-0")
			s.decide(80*time.Second).wantKept("g-0", reason.UnneededTimer, "")
		}},
		{"an outage of the API server is not the scheduler's silence", func(s *scene) {
			s.roomyAndEmpty()
			s.pod("batch", "2", noVerdict)
			s.decide(0).input.Outage = fleet.Outage{From: s.input.Now, Until: s.input.Now.Add(time.Hour)}
			s.decide(59 * time.Minute).want().decide(time.Minute).want("-g-0")
		}},
		{"a scheduler that is only behind keeps its pods' room, up to a limit", func(s *scene) {
			roomy, _ := s.roomyAndEmpty()
			s.pod("last", "2", noVerdict)
			burst := s.pods("burst", 100, "1m", noVerdict)
			for _, pod := range burst {
				s.decide(9 * time.Second).want()
				on(roomy)(pod)
			}
			s.decide(9 * time.Second).want("-g-0")
		}},
		{"a pod that is deleted, or another scheduler's, is no sign of life", func(s *scene) {
			roomy, _ := s.roomyAndEmpty()
			pods := s.pods("batch", 2, "2", noVerdict)
			other := s.pod("other", "1m", noVerdict, func(p *corev1.Pod) { p.Spec.SchedulerName = "other" })
			s.decide(0).want().drop(pods[0])
			on(roomy)(other)
			s.decide(10 * time.Second).want("-g-0")
		}},
		{"a pod holds room from when its gate is lifted", func(s *scene) {
			s.roomyAndEmpty()
			s.settings.Fleet.Group.ScaleDownUnneededTime = time.Hour
			pod := s.pod("batch", "2", func(p *corev1.Pod) {
				p.Spec.SchedulingGates, p.Status.Conditions[0].Reason = []corev1.PodSchedulingGate{{Name: "queue"}}, corev1.PodReasonSchedulingGated
			})
			s.decide(0).wantKept("g-0", reason.UnneededTimer, "")
			pod.Spec.SchedulingGates = nil
			s.decide(time.Hour).want().wantKept("g-0", reason.Wanted, "batch-0")
		}},
		{"a trickle of pods does not keep the empty node while another has room", func(s *scene) {
			s.roomyAndEmpty()
			s.pod("passing", "100m", noVerdict)
			s.pod("retried", "100m")
			s.decide(0).want("-g-0")
		}},
		{"a pod whose binding failed keeps its node for a while, and buys none", func(s *scene) {
			s.roomyAndEmpty()
			s.pods("db", 2, "3", bindingFailed)
			s.decide(0).want().decide(14*time.Minute).want().wantKept("g-0", reason.Wanted, "db-0")
			s.decide(time.Minute).want("-g-0").wantPod("db-0", plan.Ignored, "met an error")
		}},
		{"replicas that are never created give up their room", func(s *scene) {
			roomy, _ := s.roomyAndEmpty()
			s.settings.Placement.Demand.Proactive = true
			s.pod("capped", "1", on(roomy))
			s.objects[len(s.objects)-1].(*appsv1.ReplicaSet).Spec.Replicas = new(int32(3))
			s.decide(0).want().decide(14 * time.Minute).want().decide(time.Minute).want("-g-0")
		}},
	})
}

func TestNominees(t *testing.T) {
	behind := func(s *scene, victim ...podEdit) {
		n := s.node(s.group("g", "4", 1))
		s.pod("victim", "3", append(victim, on(n))...)
		s.pod("urgent", "3", priority(1000), nominatedTo(n))
	}
	tell(t, []story{
		{"one whose victim outstays its grace period gets a node", func(s *scene) {
			behind(s, s.stopsIn(time.Minute))
			s.decide(0).want().decide(89 * time.Second).want().wantWake(time.Second).decide(2 * time.Second).want("g+1")
		}},
		{"also if the victim is expendable", func(s *scene) {
			behind(s, s.stopsIn(0), priority(-100))
			s.decide(0).want().decide(31 * time.Second).want("g+1")
		}},
		{"or has a day to stop", func(s *scene) {
			behind(s, s.stopsIn(24*time.Hour))
			s.decide(0).want().decide(4 * time.Minute).want().decide(time.Minute).want("g+1")
		}},
		{"or is never asked to stop", func(s *scene) {
			behind(s)
			s.decide(0).want().decide(30 * time.Second).want("g+1")
		}},
		{"one that is being bound keeps its node through errors, for a while", func(s *scene) {
			_, empty := s.roomyAndEmpty()
			pod := s.pod("db", "1", noVerdict, nominatedTo(empty))
			s.decide(0).want()
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonSchedulerError}}
			s.decide(14*time.Minute).want().wantPod("db-0", plan.Ignored, "binding it to g-0").decide(time.Minute).want("-g-0")
		}},
	})
}

func TestWaitingPodsDoNotStopConsolidation(t *testing.T) {
	beside := func(edits ...podEdit) func(*scene) {
		return func(s *scene) {
			s.oversized()
			s.pod("anchor", "9", on(s.node(s.groups[0])), annotated(cluster.DoNotDisruptAnnotation, "true"))
			s.pod("stuck", "10m", edits...)
			s.decide(0).want("cheap+1")
		}
	}
	tell(t, []story{
		{"one that seems to have room", beside()},
		{"one that delays its scale-up", beside(selecting("no", "such"), annotated(cluster.ScaleUpDelayAnnotation, "24h"))},
		{"a trickle that keeps the batch window open", func(s *scene) {
			s.input.HoldPurchases = true
			beside(selecting("no", "such"))(s)
		}},
	})
}

func TestOrderingAgainFromAFailedGroup(t *testing.T) {
	fails := func(s *scene, g *provider.Group) {
		g.Target, s.input.Failures = 0, []fleet.Failure{{Group: g.ID, Message: "out of stock"}}
		s.decide(time.Second)
	}
	tell(t, []story{
		{"undoes no drain", func(s *scene) {
			keeper, n, pod := s.eager().keeperAndNode("2")
			rare := s.group("rare", "4", 1, "rare", "gpu")
			s.pod("hopeless", "1", selecting("rare", "gpu"))
			fails(s, rare)
			for range 6 {
				s.want("-" + n.Name)
				s.terminate(s.groups[0], n)
				on(keeper)(pod)
				s.decide(time.Hour).want("rare+1")
				n = s.node(s.groups[0])
				on(n)(pod)
				fails(s, rare)
			}
		}},
		{"pauses scale-down once the group has delivered", func(s *scene) {
			g := s.group("g", "4", 1)
			s.settings.ScaleUp.EnforceMinSize = true
			fails(s, g)
			g.Min = 1
			if s.decide(time.Hour).want("g+1").plan.CoolingDown {
				s.t.Error("a retry pauses scale-down")
			}
			s.boot(g)
			g.Min = 2
			if !s.decide(time.Minute).want("g+1").plan.CoolingDown {
				s.t.Error("a purchase from a sound group does not pause scale-down")
			}
		}},
	})
}
