package plan_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
)

func (s *scene) podsOf(app string) (pods []*corev1.Pod) {
	for _, o := range s.objects {
		if pod, ok := o.(*corev1.Pod); ok && pod.Labels["app"] == app {
			pods = append(pods, pod)
		}
	}
	return pods
}

// hint plans, writes the deletion hints, and returns how many there were. The next plan must have none.
func (s *scene) hint() (writes int) {
	s.t.Helper()
	hints := s.hinting().decide(time.Second).plan.DeletionHints
	for _, hint := range hints {
		pods := s.podsOf(hint.Pod.Labels["app"])
		pod := pods[slices.IndexFunc(pods, func(p *corev1.Pod) bool { return p.Name == hint.Pod.Name })]
		for key, value := range cluster.HintDeletion(pod.Annotations, hint.Cost) {
			delete(pod.Annotations, key)
			if value != nil {
				pod.Annotations[key] = *value
			}
		}
	}
	if again := s.decide(time.Second).plan.DeletionHints; len(again) > 0 {
		s.t.Fatalf("%d more hints follow the %d, with nothing changed", len(again), len(hints))
	}
	return len(hints)
}

func costOf(pod *corev1.Pod) int {
	cost, _ := strconv.Atoi(pod.Annotations[corev1.PodDeletionCost])
	return cost
}

// firstToGo names the nodes of an app's pods that have a cost, the cheapest first.
func (s *scene) firstToGo(app string) (nodes []string) {
	for _, pod := range slices.SortedStableFunc(slices.Values(s.podsOf(app)), func(a, b *corev1.Pod) int { return costOf(a) - costOf(b) }) {
		if costOf(pod) != 0 {
			nodes = append(nodes, pod.Spec.NodeName)
		}
	}
	return slices.Compact(nodes)
}

func (s *scene) wantFirstToGo(app string, nodes ...string) {
	s.t.Helper()
	s.hint()
	if got := s.firstToGo(app); !slices.Equal(got, nodes) {
		s.t.Fatalf("a scale-in of %s takes from %v, want %v", app, got, nodes)
	}
}

func TestDeletionHints(t *testing.T) {
	tell(t, []story{
		{"they are off by default", func(s *scene) {
			s.filled("g", []int{1, 7})
			if hints := s.decide(0).plan.DeletionHints; len(hints) > 0 {
				s.t.Fatal(hints)
			}
		}},
		{"they follow the order in which nodes are to empty, and go when demand returns", func(s *scene) {
			nodes := s.filled("g", []int{7, 6, 7, 2, 7, 7})
			s.wantFirstToGo("web", "g-3", "g-1")
			for _, n := range nodes {
				s.pods("web", 10-len(slices.DeleteFunc(s.podsOf("web"), func(p *corev1.Pod) bool { return p.Spec.NodeName != n.Name })), "1", on(n))
			}
			s.wantFirstToGo("web")
		}},
		{"a workload in which someone else has set a cost is theirs", func(s *scene) {
			s.filled("g", []int{7, 6, 7, 7})
			s.wantFirstToGo("web", "g-1")
			s.podsOf("web")[8].Annotations[corev1.PodDeletionCost] = "-5"
			if writes, cost := s.hint(), costOf(s.podsOf("web")[8]); writes != 5 || cost != -5 {
				s.t.Fatalf("%d hints were taken back, and the cost is %d", writes, cost)
			}
		}},
		{"only a ReplicaSet heeds them", func(s *scene) {
			s.pods("db", 2, "1m", on(s.filled("g", []int{7, 6, 7, 7})[1]), ownedBy("apps/v1", "StatefulSet", "db"))
			s.wantFirstToGo("db")
		}},
		{"few are written for workloads that stand still", func(s *scene) {
			nodes := s.nodes(s.group("g", "100", 1), 14)
			for i, n := range nodes {
				s.pods(fmt.Sprint("app", i), 60, "1", on(n))
			}
			if writes := s.hint(); writes != 240 {
				s.t.Fatalf("%d writes", writes)
			}
			s.wantFirstToGo("app12")
			s.drop(s.podsOf("app12")[0])
			s.decide(beat).wantFirstToGo("app12", "g-12")
		}},
	})
}

// Whatever comes and goes, a scale-in of any size takes from the fullest zone each time, and the
// order is kept up with few writes.
func TestDeletionHintsKeepZonesEven(t *testing.T) {
	changes, writes := 0, 0
	for seed := range uint64(10) {
		random, s := rand.New(rand.NewPCG(seed, 1)), newScene(t)
		var nodes []*corev1.Node
		zoneOf := map[string]string{}
		for _, zone := range []string{"a", "b", "c"} {
			for _, n := range s.filled(zone, []int{1 + random.IntN(3), 6, 6 + random.IntN(2), 6}, zoneKey, zone) {
				nodes, zoneOf[n.Name] = append(nodes, n), zone
			}
		}
		s.hint()
		for range 10 {
			pods := slices.SortedFunc(slices.Values(s.podsOf("web")), func(a, b *corev1.Pod) int { return costOf(a) - costOf(b) })
			left := map[string]int{}
			for _, pod := range pods {
				left[zoneOf[pod.Spec.NodeName]]++
			}
			for i, pod := range pods {
				zone := zoneOf[pod.Spec.NodeName]
				if left[zone] < max(left["a"], left["b"], left["c"]) || i > 0 && cmp.Compare(costOf(pods[i-1]), costOf(pod)) == 0 {
					t.Fatalf("seed %d: pod number %d to go is in zone %s, of %v, at a cost of %d", seed, i, zone, left, costOf(pod))
				}
				left[zone]--
			}
			if random.IntN(2) == 0 {
				s.drop(pods[0])
			} else {
				s.pod("web", "1", on(nodes[random.IntN(len(nodes))]))
			}
			changes, writes = changes+1, writes+s.hint()
		}
	}
	// To write the order anew would take some sixty each time.
	if writes > 12*changes {
		t.Errorf("%d changes took %d writes", changes, writes)
	}
}
