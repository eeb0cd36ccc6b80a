package plan_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/plan/disrupt"
	"github.com/davit/davit/internal/reason"
)

func (s *scene) stoppingWithin(grace time.Duration) podEdit {
	return func(p *corev1.Pod) { p.DeletionTimestamp = new(metav1.NewTime(s.input.Now.Add(grace))) }
}

// anchored adds a group whose first node stays and has so many CPUs in use, and returns the other nodes.
func (s *scene) anchored(cpu string, others int) []*corev1.Node {
	nodes := s.eager().nodes(s.group("g", "4", 1), 1+others)
	s.pod("anchor", cpu, on(nodes[0]), annotated(cluster.SafeToEvictAnnotation, "false"))
	return nodes[1:]
}

func TestDrainsThatAreSureToFailDoNotStart(t *testing.T) {
	tell(t, []story{
		{"a pod may take longer to stop than a drain waits", func(s *scene) {
			nodes := s.anchored("1", 2)
			s.settings.ScaleDown.MaxDrains = 1
			s.pod("slow", "100m", on(nodes[0]), s.stoppingWithin(time.Hour))
			s.pod("bystander", "100m", on(nodes[0]))
			web := s.pod("web", "1", on(nodes[1]))
			s.decide(0).want("-g-2").wantKept("g-1", reason.AwaitsPod, "longer than a drain waits").wantWake(50 * time.Minute)
			s.drop(web)
			s.terminate(s.groups[0], nodes[1])
			s.decide(50 * time.Minute).want("-g-1")
		}},
		{"a template names the node", func(s *scene) {
			nodes := s.anchored("1", 1)
			s.pod("fixed", "100m", on(nodes[0]), annotated(cluster.SafeToEvictAnnotation, "true"))
			owner := s.objects[len(s.objects)-1].(*appsv1.ReplicaSet)
			owner.Spec.Template.Spec.NodeName = "g-1"
			s.decide(0).want().wantKept("g-1", reason.PodBlocks, "would come straight back")
			owner.Spec.Template.Spec.NodeName = ""
			s.decide(0).want("-g-1")
		}},
	})
}

func TestWhatADrainLeavesRoomFor(t *testing.T) {
	tell(t, []story{
		{"a pod inside its scale-up delay", func(s *scene) {
			draining(s.anchored("3", 1)[0])
			s.input.Removing, s.settings.Placement.Demand.MinAge = map[string]bool{"g-1": false}, time.Minute
			s.pod("young", "2")
			s.decide(0).want("keep g-1")
		}},
		{"the replacement that a StatefulSet has yet to make", func(s *scene) {
			nodes := s.anchored("2", 2)
			draining(nodes[0])
			s.input.Removing = map[string]bool{"g-1": true}
			s.pod("db", "1500m", on(nodes[0]), ownedBy("apps/v1", "StatefulSet", "db"), s.stoppingWithin(time.Minute))
			s.pod("web", "1500m", on(nodes[1]))
			s.decide(0).want()
		}},
	})
}

// evicting has a drain under way ask to evict all of a node's pods.
func (s *scene) evicting(n *corev1.Node) *scene {
	draining(n)
	pods := s.look().Cluster.Node(n.Name).Pods
	s.input.Removing, s.input.Drains = map[string]bool{n.Name: false}, map[string]*disrupt.Drain{n.Name: {Pods: pods, Evicting: pods}}
	return s
}

// wantCleared compares the pods that may be evicted now, those that are gone aside.
func (s *scene) wantCleared(want ...string) *scene {
	s.t.Helper()
	var got []string
	for _, pods := range s.plan.Cleared {
		for _, pod := range pods {
			if s.look().Cluster.Pod(pod.Key()) != nil {
				got = append(got, pod.Name)
			}
		}
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		s.t.Fatalf("%v are cleared, want %v", got, want)
	}
	return s
}

func (s *scene) wantMissed(saw string) *scene {
	s.t.Helper()
	if len(s.plan.Misses) != 1 || !strings.Contains(s.plan.Misses[0].Saw, saw) {
		s.t.Fatalf("want one miss with %q, got %v", saw, s.plan.Misses)
	}
	return s
}

// replace swaps a pod for a new one of the same owner, which is unschedulable unless the edits say otherwise.
func (s *scene) replace(old *corev1.Pod, cpu string, edits ...podEdit) *corev1.Pod {
	s.drop(old)
	pod := s.pod("new", cpu, edits...)
	pod.OwnerReferences, pod.CreationTimestamp = old.OwnerReferences, metav1.NewTime(s.input.Now)
	return pod
}

func TestEvictionsGoInRounds(t *testing.T) {
	unstarted := func(p *corev1.Pod) { p.Status = corev1.PodStatus{Phase: corev1.PodPending} }
	safe := annotated(cluster.SafeToEvictAnnotation, "true")
	home := on(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "g-0"}})
	tell(t, []story{
		{"one pod, one of each workload, the rest, and those that need no place", func(s *scene) {
			n := s.anchored("1", 1)[0]
			a, b := s.pods("a", 2, "100m", on(n)), s.pods("b", 2, "100m", on(n))
			s.pod("bare", "100m", on(n), safe).OwnerReferences = nil
			s.pod("filler", "100m", on(n), priority(-100))
			s.evicting(n).decide(0).wantCleared("a-0")
			first := s.replace(a[0], "100m", home, unstarted)
			s.decide(time.Second).wantCleared()
			first.Status.Phase = corev1.PodRunning
			s.decide(time.Second).wantCleared("b-0")
			home(first)
			s.replace(b[0], "100m", home)
			s.decide(time.Second).wantCleared("a-1", "b-1")
			s.replace(a[1], "100m", home)
			s.replace(b[1], "100m", home)
			s.decide(time.Second).wantCleared("bare-0", "filler-0")
		}},
		{"the first is one whose replacement comes soonest", func(s *scene) {
			n := s.anchored("1", 1)[0]
			s.pod("custom", "100m", on(n), safe, ownedBy("example.com/v1", "Custom", "c"))
			s.pod("web", "100m", on(n))
			s.evicting(n).decide(0).wantCleared("web-0")
		}},
		{"a node that is down has nothing to lose", func(s *scene) {
			n := s.anchored("1", 1)[0]
			s.pods("web", 2, "100m", on(n))
			notReady(n)
			s.evicting(n).decide(0).wantCleared("web-0", "web-1")
		}},
		{"a replacement that does not start", func(s *scene) {
			n := s.anchored("1", 1)[0]
			web := s.pods("web", 2, "100m", on(n))
			s.evicting(n).decide(0)
			s.replace(web[0], "100m", home, unstarted)
			s.decide(time.Second).decide(4 * time.Minute).want().wantCleared()
			s.decide(time.Minute).want("keep g-1").wantMissed("does not get ready")
		}},
		{"a replacement that is larger than the pod was", func(s *scene) {
			n := s.anchored("1", 1)[0]
			web := s.pods("web", 2, "100m", on(n))
			s.evicting(n).decide(0)
			s.replace(web[0], "9")
			s.decide(time.Second).want("keep g-1").wantMissed("no ready node has room")
		}},
		{"one that finds room later is given time to be bound", func(s *scene) {
			n := s.anchored("1", 1)[0]
			web := s.pods("web", 2, "100m", on(n))
			s.evicting(n).decide(0)
			s.replace(web[0], "100m", selecting("disk", "ssd"))
			s.decide(time.Second).wantMissed("no ready node has room")
			s.nodes(s.groups[0], 1)[0].Labels["disk"] = "ssd"
			if s.decide(time.Minute); !strings.Contains(s.plan.Memory.Misses[0].Saw, "no ready node has room") {
				s.t.Errorf("got %v", s.plan.Memory.Misses)
			}
		}},
		{"a miss spares the other pods of its node", func(s *scene) {
			n := s.anchored("1", 1)[0]
			a := s.pod("a", "100m", on(n))
			s.pod("b", "100m", on(n))
			s.evicting(n).decide(0).drop(a)
			s.decide(time.Second).decide(20 * time.Second).want("keep g-1").wantMissed("no replacement")
		}},
		{"none goes while another of its workload has no verdict", func(s *scene) {
			n := s.anchored("1", 1)[0]
			web := s.pods("web", 2, "100m", on(n))
			s.replace(web[0], "100m").Status.Conditions = nil
			s.evicting(n).decide(0).wantCleared()
		}},
		{"a replacement that preempts is given time", func(s *scene) {
			n := s.anchored("1", 1)[0]
			web := s.pods("web", 2, "100m", on(n))
			s.evicting(n).decide(0)
			s.replace(web[0], "100m").Status.NominatedNodeName = "g-0"
			s.decide(time.Second).decide(time.Minute).want().wantCleared()
		}},
		{"and so is one whose volume is being made", func(s *scene) {
			n := s.anchored("1", 1)[0]
			web := s.pods("web", 2, "100m", on(n))
			s.evicting(n).decide(0)
			pod := s.replace(web[0], "100m")
			pod.Status.Conditions = nil
			pod.Spec.Volumes = []corev1.Volume{{Name: "scratch", VolumeSource: corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}}}}
			s.decide(time.Second).decide(time.Minute).want().wantCleared()
			s.decide(time.Minute).want("keep g-1").wantMissed("has not tried")
		}},
		{"a custom controller may be done with its only pod", func(s *scene) {
			n := s.anchored("1", 1)[0]
			only := s.pod("a", "100m", on(n), safe, ownedBy("example.com/v1", "Custom", "a"))
			s.pod("b", "100m", on(n), safe, ownedBy("example.com/v1", "Custom", "b"))
			s.evicting(n).decide(0).wantCleared("a-0").drop(only)
			s.decide(time.Second).wantCleared().decide(20 * time.Second).want().wantCleared("b-0")
		}},
		{"one that shrinks by the eviction is left alone for a time only", func(s *scene) {
			n := s.anchored("1", 1)[0]
			pods := s.pods("a", 2, "100m", on(n), safe, ownedBy("example.com/v1", "Custom", "a"))
			s.evicting(n).decide(0).drop(pods[0])
			s.decide(time.Second).decide(2 * time.Minute).want("keep g-1").wantMissed("no replacement")
			n.Spec.Taints, n.Annotations, s.input.Removing, s.input.Drains = nil, nil, nil, nil
			s.decide(14*time.Minute).wantKept("g-1", reason.PredictionFailed, "expected pod default/a-0 to run elsewhere")
			s.decide(time.Minute).want("-g-1")
		}},
	})
}

func TestStrandedRemovals(t *testing.T) {
	// lost adds a tainted node of a second group.
	lost := func(s *scene) *corev1.Node {
		n := s.node(s.group("lost", "4", 1))
		draining(n)
		return n
	}
	tell(t, []story{
		{"in an unreadable group it takes neither slot nor room", func(s *scene) {
			nodes := s.anchored("2", 1)
			s.settings.ScaleDown.MaxDrains = 1
			s.pod("web", "1500m", on(nodes[0]))
			s.pod("old", "1500m", on(lost(s)))
			s.groups[1].Err = errors.New("denied")
			s.decide(0).want("-g-1").wantKept("lost-0", reason.BeingRemoved, "cannot read its group: denied")
		}},
		{"an emptied node stays tainted there, as its deletion may have been asked for", func(s *scene) {
			lost(s)
			s.groups[0].Err = errors.New("denied")
			s.decide(0).decide(24 * time.Hour).want()
		}},
		{"in a vanished group it is given back once it has outlived any deletion", func(s *scene) {
			lost(s)
			s.groups = nil
			s.decide(0).decide(14 * time.Minute).want().decide(time.Minute).want("keep lost-0")
		}},
		{"a Node that a finalizer holds has its room for a moment", func(s *scene) {
			nodes := s.anchored("2", 2)
			s.settings.ScaleDown.MaxDrains, nodes[1].DeletionTimestamp = 1, new(metav1.NewTime(s.input.Now))
			s.pod("web", "1500m", on(nodes[0]))
			s.pod("old", "1500m", on(nodes[1]))
			s.decide(0).want().wantWake(10 * time.Second).decide(10 * time.Second).want("-g-1")
		}},
	})
}
