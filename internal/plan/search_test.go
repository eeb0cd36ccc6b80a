package plan_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/provider"
)

var staying = annotated(cluster.DoNotDisruptAnnotation, "true")

// pinned adds a node of 2 CPUs in a group of its own, with a pod that can run in no other.
func (s *scene) pinned(cpu string) *provider.Group {
	id := s.name("pinned")
	g := s.group(id, "2", 1, "pool", id)
	s.pod(id, cpu, on(s.node(g)), selecting("pool", id))
	return g
}

// strangers has a node in each of two groups, 62% full, which one big node would replace.
func (s *scene) strangers() {
	for _, id := range []string{"a", "b"} {
		s.pod("web", "2500m", on(s.consolidating().node(s.group(id, "4", 1))))
	}
	s.group("big", "6", 1.5)
}

// trap has a node whose pods fit the other nodes of its pool, but only if the large ones land
// first, and the others are too near their size to wait for that. It is as many times the size of those as it has large pods.
func (s *scene) trap(pool string, large int, price float64) {
	g, within := s.consolidating().group(pool, "10", 1, "pool", pool), selecting("pool", pool)
	for range large {
		s.pod("anchor", "5", on(s.node(g)), staying)
		s.pod("anchor", "6", on(s.node(g)), staying)
	}
	n := s.node(s.group(pool+"-trap", fmt.Sprint(9*large), price, "pool", pool))
	s.pods(pool+"-large", large, "5", on(n), within)
	s.pods(pool+"-small", large, "4", on(n), within)
}

func TestWhichSetsOneSearchTries(t *testing.T) {
	tell(t, []story{
		{"the most wasteful node, wherever the rotation is", func(s *scene) {
			s.oversized()
			for range 20 {
				s.pinned("2")
			}
			s.search.Cursor, s.settings.ScaleDown.MaxRemovals = 1, 1
			s.decide(0).want("cheap+1")
		}},
		{"the most wasteful together, wherever the rotation is", func(s *scene) {
			s.strangers()
			s.pinned("2")
			s.pinned("2")
			s.search.Cursor = 1
			s.decide(0).want("big+1")
		}},
		{"the most wasteful of a group together", func(s *scene) {
			s.pair()
			s.pinned("1100m")
			s.decide(0).want("big+1")
		}},
		{"others together, once the rotation comes to them", func(s *scene) {
			s.strangers()
			s.pinned("1100m")
			s.pinned("1100m")
			s.pinned("2")
			s.decide(0).want().search.Cursor = 2
			s.decide(0).want("big+1")
		}},
		{"the most wasteful with the least", func(s *scene) {
			s.pod("web", "2500m", on(s.consolidating().node(s.group("small", "4", 1))))
			s.pod("api", "3500m", on(s.node(s.group("other", "4", 1))))
			s.pinned("1500m")
			s.group("big", "6", 1.5)
			s.decide(0).want("big+1")
		}},
		{"a set without the nodes that spoil it, up to three", func(s *scene) {
			s.strangers()
			for range 4 {
				s.pinned("1100m").Max = 1
			}
			s.settings.ScaleDown.Consolidation.MaxShare = 1
			s.decide(0).want().pod("anchor", "0", on(s.plan.Nodes[2].Object), staying)
			s.search.Cursor = 0
			s.decide(0).want("big+1")
		}},
		{"none of over 40 nodes", func(s *scene) {
			for _, n := range s.consolidating().nodes(s.group("dear", "4", 2), 50) {
				s.pod("web", "4", on(n))
			}
			s.group("cheap", "4", 1)
			s.settings.ScaleDown.Consolidation.MaxShare, s.settings.ScaleDown.MaxRemovals = 1, 100
			s.decide(0).want("cheap+40")
		}},
	})
}

func TestHowASetIsJudged(t *testing.T) {
	tell(t, []story{
		{"a step that evicts many pods must save more", func(s *scene) {
			nodes := s.consolidating().nodes(s.group("dear", "10", 10), 4)
			s.group("cheap", "10", 9)
			for _, n := range nodes[1:] {
				s.pod("anchor", "10", on(n), staying)
			}
			s.pods("web", 50, "200m", on(nodes[0]))
			s.decide(0).want().groups[1].Price.Hourly = 8
			s.decide(0).want("cheap+1")
		}},
		{"a node is not wasteful for being dearer than a group that its pods cannot use", func(s *scene) {
			s.oversized()
			s.pinned("2").Price.Hourly = 10
			if tainted := s.decide(0).want("cheap+1").plan.SoftTainted; len(tainted) != 1 {
				s.t.Errorf("soft-tainted: %v", tainted)
			}
		}},
		{"a node that was slow to start has its full time to fill", func(s *scene) {
			n := s.oversized()
			s.settings.Fleet.Group.ScaleDownUnneededTime = 10 * time.Minute
			n.CreationTimestamp.Time, n.Status.Conditions[0].LastTransitionTime.Time = s.input.Now.Add(-3*time.Minute), s.input.Now
			s.decide(0).decide(9 * time.Minute).want().decide(time.Minute).want("cheap+1")
		}},
		{"many stranded pods cost more than one node, in any currency", func(s *scene) {
			s.trap("g", 12, 2.3)
			s.group("costly", "1", 20) // the cluster's prices are high for their sizes
			for _, g := range s.groups {
				g.Price.Hourly *= 100
			}
			s.settings.ScaleDown.Consolidation.MinSaving = 0
			s.decide(0).want()
		}},
		{"a step must work however the scheduler's version scores balance", func(s *scene) {
			nodes := s.consolidating().nodes(s.group("g", "10", 1), 3)
			s.pod("a", "6", on(nodes[0]), requesting("memory", "4Gi"), staying)
			s.pod("b", "3", on(nodes[1]), requesting("memory", "48Gi"), staying)
			s.pod("large", "3", on(nodes[2]), requesting("memory", "24Gi"))
			s.pod("small", "3", on(nodes[2]), requesting("memory", "8Gi"))
			s.decide(0).want()
		}},
		{"a rehearsal counts on nodes beyond those in the plan, up to 100", func(s *scene) {
			s.trap("g", 1, 1)
			s.pod("anchor", "1", on(s.node(s.group("roomy", "20", 3, "pool", "g"))), staying)
			full := s.group("other", "1", 1)
			nodes := s.nodes(full, 100)
			for _, n := range nodes {
				s.pod("anchor", "1", on(n), staying)
			}
			s.decide(0).want().terminate(full, nodes[0])
			s.decide(0).want("-g-trap-0")
		}},
	})
}

func TestFiveSetsAreRehearsed(t *testing.T) {
	for traps, want := range map[int][]string{4: {"cheap+1"}, 5: nil} {
		t.Run(fmt.Sprint("behind ", traps, " that fail"), func(t *testing.T) {
			s := newScene(t)
			s.settings.ScaleDown.MaxRemovals = 1
			s.group("cheap", "2", 0.7, "pool", s.pinned("2").ID)
			for i := range traps {
				s.trap(fmt.Sprint("g", i), 1, 1)
			}
			s.decide(0).want(want...)
		})
	}
}
