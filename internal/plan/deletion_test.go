package plan_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/pause"
	"github.com/davit/davit/internal/plan/deletion"
)

func (s *scene) podsOf(app string) (pods []*corev1.Pod) {
	for _, o := range s.objects {
		if pod, ok := o.(*corev1.Pod); ok && pod.Labels["app"] == app {
			pods = append(pods, pod)
		}
	}
	return pods
}

func (s *scene) write(hint deletion.Hint) {
	pods := s.podsOf(hint.Pod.Labels["app"])
	pod := pods[slices.IndexFunc(pods, func(p *corev1.Pod) bool { return p.Name == hint.Pod.Name })]
	for key, value := range cluster.HintDeletion(pod.Annotations, hint.Cost) {
		delete(pod.Annotations, key)
		if value != nil {
			pod.Annotations[key] = *value
		}
	}
}

// hint plans, writes the deletion hints, and returns how many there were. The next plan must have none.
func (s *scene) hint() (writes int) {
	s.t.Helper()
	hints := s.hinting().decide(time.Second).plan.DeletionHints
	for _, hint := range hints {
		s.write(hint)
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
		{"of zones that are as full, the one whose node is to empty first loses a pod first", func(s *scene) {
			s.filled("a", []int{6, 6, 6, 6}, zoneKey, "a")
			s.filled("b", []int{1, 8, 8, 7}, zoneKey, "b")
			s.hint()
			if got := s.firstToGo("web"); got[0] != "b-0" {
				s.t.Fatalf("a scale-in begins with %v", got)
			}
		}},
		{"a pause takes them back, and the soft taints", func(s *scene) {
			s.filled("g", []int{7, 6, 7, 2, 7, 7})
			s.wantFirstToGo("web", "g-3", "g-1")
			s.pause(pause.ScaleDown).wantFirstToGo("web")
			s.wantSteered()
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

// zoned has four nodes in each of three zones, and a node's name begins with its zone.
func (s *scene) zoned(loads func() []int) (nodes []*corev1.Node) {
	for _, zone := range []string{"a", "b", "c"} {
		nodes = append(nodes, s.filled(zone, loads(), zoneKey, zone)...)
	}
	return nodes
}

// unevenness is the most by which the zone that a scale-in of web may take from is behind the
// fullest, at any size that the costs decide. Pods that are not ready go before all others.
func (s *scene) unevenness() (worst int) {
	zoneOf := func(p *corev1.Pod) string { return p.Spec.NodeName[:1] }
	pods := slices.DeleteFunc(s.podsOf("web"), func(p *corev1.Pod) bool { return p.Status.Conditions[0].Status != corev1.ConditionTrue })
	left := map[string]int{}
	for _, pod := range pods {
		left[zoneOf(pod)]++
	}
	for pods = slices.DeleteFunc(pods, func(p *corev1.Pod) bool { return costOf(p) == 0 }); len(pods) > 0; {
		next := slices.MinFunc(pods, func(a, b *corev1.Pod) int { return cmp.Or(costOf(a)-costOf(b), left[zoneOf(a)]-left[zoneOf(b)]) })
		worst = max(worst, max(left["a"], left["b"], left["c"])-left[zoneOf(next)])
		left[zoneOf(next)]--
		pods = slices.DeleteFunc(pods, func(p *corev1.Pod) bool { return p == next })
	}
	return worst
}

// Whatever comes, goes or fails, a scale-in of any size takes from the fullest zone each time, and
// the order is kept up with few writes.
func TestDeletionHintsKeepZonesEven(t *testing.T) {
	changes, writes := 0, 0
	for seed := range uint64(10) {
		random, s := rand.New(rand.NewPCG(seed, 1)), newScene(t)
		nodes := s.zoned(func() []int { return []int{1 + random.IntN(3), 6, 6 + random.IntN(2), 6} })
		s.hint()
		for range 10 {
			switch pods := s.podsOf("web"); random.IntN(3) {
			case 0:
				s.drop(pods[random.IntN(len(pods))])
			case 1:
				pods[random.IntN(len(pods))].Status.Conditions[0].Status = corev1.ConditionFalse
			default:
				s.pod("web", "1", on(nodes[random.IntN(len(nodes))]))
			}
			changes, writes = changes+1, writes+s.hint()
			if by := s.unevenness(); by > 0 || len(s.firstToGo("web")) < len(nodes)/2 {
				t.Fatalf("seed %d: a scale-in is uneven by %d, and takes from %v", seed, by, s.firstToGo("web"))
			}
		}
	}
	// To write the order anew would take some sixty each time.
	if writes > 9*changes {
		t.Errorf("%d changes took %d writes", changes, writes)
	}
}

// Writes are slow, so a scale-in or the next plan may come after any of them.
func TestDeletionHintsKeepZonesEvenWhileTheyAreWritten(t *testing.T) {
	s := newScene(t).hinting()
	nodes := s.zoned(func() []int { return []int{6, 7, 7, 7} })
	trickle := func(what string, most int) {
		t.Helper()
		for writes := 0; len(s.decide(time.Second).plan.DeletionHints) > 0; {
			for _, hint := range s.plan.DeletionHints[:min(5, len(s.plan.DeletionHints))] {
				s.write(hint)
				writes++
				if by := s.unevenness(); by > 1 || writes > most {
					t.Fatalf("after %d writes of %s, a scale-in is uneven by %d", writes, what, by)
				}
			}
		}
	}
	trickle("the first order", 81)
	nodes[0].Annotations = map[string]string{"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}
	trickle("the order for another node", 27)
	if first := s.firstToGo("web")[:3]; slices.Contains(first, "a-0") {
		t.Fatalf("a scale-in still takes from %v", first)
	}
	s.settings.ScaleDown.Enabled = false
	trickle("taking it back", 81)
	s.wantFirstToGo("web")
}

// An order that lacks a pod is worse than none, while a workload that has none yet loses nothing by waiting.
func TestAnOrderAcrossZonesIsMendedBeforeOthersAreWritten(t *testing.T) {
	s := newScene(t)
	nodes := s.zoned(func() []int { return []int{6, 7, 7, 7} })
	s.hint()
	added := s.pod("web", "1m", on(nodes[1]))
	s.pods("api", 2, "1m", on(s.node(s.groups[0])))
	hints := s.decide(time.Second).plan.DeletionHints
	place := func(prefix string) int {
		return slices.IndexFunc(hints, func(h deletion.Hint) bool { return strings.HasPrefix(h.Pod.Name, prefix) })
	}
	if place(added.Name) < 0 || place(added.Name) > place("api") {
		t.Errorf("the new pod is write number %d, and the other workload begins with number %d", place(added.Name), place("api"))
	}
}
