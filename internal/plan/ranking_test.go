package plan_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/reason"
)

var untilDone = annotated(cluster.SafeToEvictAnnotation, "on-completion")

func TestWhichNodeGoesFirst(t *testing.T) {
	// zones has two nodes in each of two similar groups. The caller fills a-1.
	zones := func(s *scene) *corev1.Node {
		s.eager().settings.ScaleUp.Balance.Enabled, s.settings.ScaleDown.MaxDrains = true, 1
		a, b := s.nodes(s.group("a", "4", 1, zoneKey, "a"), 2), s.nodes(s.group("b", "4", 1, zoneKey, "b"), 2)
		for _, n := range append(b, a[0]) {
			s.pod("web", "100m", on(n))
		}
		return a[1]
	}
	tell(t, []story{
		{"the emptier", func(s *scene) {
			nodes := s.eager().nodes(s.group("g", "4", 1), 2)
			s.pod("web", "2", on(nodes[0]))
			s.pod("api", "1", on(nodes[1]))
			s.decide(0).want("-g-1")
		}},
		{"the dearer", func(s *scene) {
			s.pod("web", "1", on(s.eager().node(s.group("cheap", "4", 1))))
			s.pod("web", "1", on(s.node(s.group("dear", "4", 2))))
			s.decide(0).want("-dear-0")
		}},
		{"one whose timer is running, though another has become emptier", func(s *scene) {
			nodes := s.nodes(s.group("g", "4", 1), 2)
			s.pod("web", "100m", on(nodes[0]))
			s.pod("api", "1", on(nodes[1]))
			visitor := s.pod("visitor", "2500m", on(nodes[0]))
			s.decide(0).drop(visitor)
			s.decide(5 * time.Minute).decide(5 * time.Minute).want("-g-1")
		}},
		{"one that can go now, before one that waits for a pod to finish", func(s *scene) {
			g := s.eager().group("g", "4", 1)
			nodes := s.nodes(g, 2)
			g.Min = 1
			notReady(nodes[0])
			s.pod("job", "1", on(nodes[0]), untilDone)
			s.decide(0).want("-g-1")
		}},
		{"not the last working node of a zone", func(s *scene) {
			n := zones(s)
			notReady(n)
			s.pod("api", "1", on(n))
			s.decide(0).want("-b-0")
		}},
		{"nor its last in use", func(s *scene) {
			s.pod("agent", "1", on(zones(s)), annotated(cluster.DaemonPodAnnotation, "true"))
			s.decide(0).want("-a-1", "-b-0")
		}},
	})
}

func TestPodsMoveToANodeThatStaysAnyway(t *testing.T) {
	for name, edit := range map[string]podEdit{"for good": staying, "until a pod has finished": untilDone} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t).eager()
			nodes := s.nodes(s.group("g", "4", 1), 3)
			s.pod("anchor", "100m", on(nodes[0]), edit)
			s.pod("web", "1", on(nodes[1]))
			s.pod("web", "1", on(nodes[2]))
			s.decide(0).want("-g-1", "-g-2")
		})
	}
}

func TestRoomIsSoughtWithBoundedEffort(t *testing.T) {
	tell(t, []story{
		{"in a small cluster, for a pod whose twin found none", func(s *scene) {
			s.eager().settings.Fleet.Group.ScaleDownUtilizationThreshold = 0.7
			s.pod("web", "2", on(s.node(s.group("big", "16", 1))))
			s.pod("web", "2", on(s.node(s.group("small", "3", 1))))
			s.decide(0).want("-small-0")
		}},
		{"but not once every node has been tried 400 times", func(s *scene) {
			for _, n := range s.eager().nodes(s.group("g", "4", 1), 450) {
				s.pod("web", "1", on(n), avoiding("web", hostKey))
			}
			s.decide(0).want().wantKept("g-0", reason.NoRoom, "anti-affinity").wantKept("g-99", reason.NoRoom, "is like another")
		}},
	})
}
