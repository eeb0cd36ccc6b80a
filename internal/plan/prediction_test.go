package plan_test

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/prediction"
	"github.com/davit/davit/provider"
)

func (s *scene) wantMiss(act prediction.Act, words string) *scene {
	s.t.Helper()
	for _, m := range s.plan.Misses {
		if m.Act == act && strings.Contains(m.String(), words) {
			return s
		}
	}
	s.t.Fatalf("want a fresh %s miss with %q, got %v", act, words, s.plan.Misses)
	return s
}

func (s *scene) wantNoMiss() *scene {
	s.t.Helper()
	if len(s.plan.Memory.Misses) > 0 {
		s.t.Fatalf("want no miss, got %v", s.plan.Memory.Misses)
	}
	return s
}

func (s *scene) restarted() *scene {
	s.input.Memory = plan.NewMemory(s.plan.Memory.Saved())
	return s
}

// keeping turns scale-down off.
func (s *scene) keeping() *scene {
	s.settings.ScaleDown.Enabled = false
	return s
}

// bootWithAgent starts a node on which something that is no DaemonSet puts a pod of its own.
func (s *scene) bootWithAgent(g *provider.Group, edits ...podEdit) *corev1.Node {
	s.input.Now = s.input.Now.Add(time.Minute)
	n := s.boot(g)
	s.input.Now = s.input.Now.Add(2 * time.Second)
	s.pod("agent", "2", append(edits, on(n))...)
	return n
}

func (s *scene) bootPinned(g *provider.Group) *corev1.Node {
	return s.bootWithAgent(g, selecting(corev1.LabelHostname, "its own"))
}

func TestPurchasesAreChecked(t *testing.T) {
	tell(t, []story{
		{"a node that cannot take its pods costs one round, and they move on", func(s *scene) {
			cheap := s.keeping().group("cheap", "4", 0.1)
			s.group("dear", "4", 0.3)
			s.pods("web", 2, "3")
			s.decide(0).want("cheap+2")
			s.bootPinned(cheap)
			s.decide(0).want("dear+1").wantMiss(prediction.Purchase, "expected a new node of group cheap to take pod default/web-")
			s.bootPinned(cheap)
			s.decide(0).want("dear+1")
			s.pod("small", "2500m", priority(5))
			s.pod("other", "3500m")
			s.restarted().decide(0).want("cheap+2")
		}},
		{"the hold-off grows, outlasts a restart, and ends with one node", func(s *scene) {
			g := s.keeping().group("g", "4", 0.1)
			s.pods("web", 3, "3")
			s.decide(0).want("g+3")
			for range 3 {
				s.bootPinned(g)
			}
			s.decide(0).want().wantPod("web-0", plan.Unplaced, "g-2 cannot: ")
			s.restarted().decide(14*time.Minute).want().wantPod("web-1", plan.Unplaced, "holds off until")
			s.decide(time.Minute).want("g+1").decide(time.Second).want().wantPod("web-1", plan.Unplaced, "one at a time")
			s.bootPinned(g)
			s.decide(0).want().decide(59 * time.Minute).want().decide(time.Minute).want("g+1")

			s.input.Now = s.input.Now.Add(time.Minute)
			sound := s.boot(g)
			s.decide(0).want()
			on(sound)(s.objects[0].(*corev1.Pod))
			s.decide(time.Minute).want("g+2").wantNoMiss()
		}},
		{"a node that goes to newcomers is chance once, but not twice", func(s *scene) {
			g := s.keeping().group("g", "4", 0.1)
			s.pod("web", "3")
			s.decide(0).want("g+1")
			s.bootWithAgent(g)
			s.decide(0).want("g+1")
			s.bootWithAgent(g)
			s.decide(0).want().wantMiss(prediction.Purchase, "g-1 took no pod that had waited")
		}},
		{"a node that goes to other waiting pods is no miss", func(s *scene) {
			g := s.keeping().group("g", "4", 0.1)
			s.pod("web", "3")
			s.decide(0).want("g+1")
			other := s.pod("other", "2")
			s.input.Now = s.input.Now.Add(time.Minute)
			on(s.boot(g))(other)
			s.decide(0).want("g+1").wantNoMiss()
		}},
		{"a pod that loses its node after the node came is noticed", func(s *scene) {
			g := s.keeping().group("g", "4", 0.1)
			s.pod("web", "3")
			n := s.decide(0).want("g+1").boot(g)
			s.decide(time.Second).want().decide(time.Second).wantPod("web-0", plan.FitsNode, "")
			s.pod("agent", "2", on(n), selecting(corev1.LabelHostname, n.Name))
			s.decide(time.Second).want().wantMiss(prediction.Purchase, "g-0 cannot: ")
		}},
		{"a node that never starts", func(s *scene) {
			g := s.keeping().group("g", "4", 0.1)
			s.pod("web", "3")
			notReady(s.decide(0).want("g+1").boot(g))
			s.decide(time.Minute).want().decide(15*time.Minute).want("g+1").wantMiss(prediction.Purchase, "g-0 did not start")
			notReady(s.decide(time.Minute).boot(g))
			s.decide(time.Minute).want().decide(15 * time.Minute).want()
		}},
		{"one odd node among sound ones does not stop the group", func(s *scene) {
			g := s.keeping().group("g", "4", 0.1)
			web := s.pods("web", 2, "3")
			on(s.decide(0).want("g+2").boot(g))(web[0])
			s.decide(time.Second).want().bootPinned(g)
			s.decide(0).want("g+1")
		}},
		{"groups that have failed a pod are tried last, in turn", func(s *scene) {
			a, b := s.keeping().group("a", "4", 0.1), s.group("b", "4", 0.2)
			s.group("c", "4", 0.3)
			s.pod("web", "3")
			s.decide(0).want("a+1").bootPinned(a)
			notReady(s.decide(0).want("b+1").boot(b))
			s.decide(time.Minute).decide(20 * time.Minute).want("c+1")
		}},
	})
}

func TestRoomIsChecked(t *testing.T) {
	tell(t, []story{
		{"a pod that the scheduler keeps off the old nodes gets a new one", func(s *scene) {
			g := s.keeping().group("g", "4", 0.1)
			s.node(g)
			web := s.pods("web", 6, "500m")
			s.decide(0).want().wantWake(6 * time.Minute)
			s.decide(6*time.Minute).want("g+1").wantMiss(prediction.Placement, "on node g-0, which has room for it")
			s.input.Now = s.input.Now.Add(time.Minute)
			on(s.boot(g))(web[0])
			s.pods("web", 9, "500m")
			s.decide(time.Second).want()
		}},
		{"a pod that it keeps off every node costs a few, and then holds none", func(s *scene) {
			groups := []*provider.Group{s.group("a", "4", 0.1), s.group("b", "4", 0.2), s.group("c", "4", 0.3), s.group("d", "4", 0.4)}
			s.eager().pods("gang", 2, "3")
			s.decide(0).want("a+2")
			first := []*corev1.Node{s.boot(groups[0]), s.boot(groups[0])}
			s.decide(time.Second).want().decide(6*time.Minute).want("b+1", "-a-0", "-a-1").wantMiss(prediction.Purchase, "for no cause that davit can see")
			s.terminate(groups[0], first[0])
			s.terminate(groups[0], first[1])
			s.input.Now = s.input.Now.Add(time.Minute)
			second := s.boot(groups[1])
			s.decide(time.Second).want().decide(6*time.Minute).want("c+1", "-b-0").terminate(groups[1], second)
			s.input.Now = s.input.Now.Add(time.Minute)
			s.boot(groups[2])
			s.decide(time.Second).want().decide(6*time.Minute).want("-c-0").wantPod("gang-0", plan.Unplaced, "goes on finding the pod unschedulable")
			s.keeping().decide(15 * time.Minute).want("d+1")
		}},
		{"a scheduler that is behind is given longer", func(s *scene) {
			g := s.keeping().group("g", "40", 0.1)
			n, web := s.node(g), s.pods("web", 19, "1")
			s.pod("last", "500m")
			s.decide(0)
			for _, pod := range web {
				on(n)(pod)
				s.decide(30 * time.Second).want().wantNoMiss()
			}
			s.decide(time.Minute).want("g+1")
		}},
	})
}
