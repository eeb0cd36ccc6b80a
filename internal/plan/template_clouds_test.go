package plan_test

import (
	"maps"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan/scaleup"
	"github.com/davit/davit/provider"
)

const archKey = corev1.LabelArchStable

// getsATry has a pod wait for the benefit of the doubt.
func (s *scene) getsATry(cpu string, edits ...podEdit) *scene {
	s.t.Helper()
	s.pod("web", cpu, edits...)
	return s.decide(0).want().decide(10 * time.Minute).want("g+1")
}

func TestAProviderThatGuessesStrandsNoPod(t *testing.T) {
	tell(t, []story{
		{"nodes of its machine type know their platform better", func(s *scene) {
			for _, n := range s.full(s.group("g", "4", 1, archKey, "amd64", corev1.LabelOSStable, "linux"), 2) {
				n.Labels[archKey], n.Labels[corev1.LabelOSStable] = "arm64", "windows"
			}
			s.pod("intel", "3", selecting(archKey, "amd64"))
			s.decide(0).want()
			s.pod("arm", "3", selecting(archKey, "arm64", corev1.LabelOSStable, "windows"))
			s.decide(0).want("g+1")
		}},
		{"those of an older type do not", func(s *scene) {
			n := s.full(s.group("g", "4", 1, archKey, "arm64", typeKey, "m7g"), 1)[0]
			n.Labels[archKey], n.Labels[typeKey] = "amd64", "m5"
			s.pod("intel", "3", selecting(archKey, "amd64"))
			s.decide(0).want().decide(time.Hour).want()
		}},
		{"a label of its template is stale", func(s *scene) {
			g := s.group("g", "4", 1, "team", "new")
			s.full(g, 2)
			g.Template.Labels["team"] = "old"
			s.getsATry("3", selecting("team", "new"))
		}},
		{"its size is stale", func(s *scene) {
			g := s.group("g", "4", 1)
			s.full(g, 2)
			sized("2", "8Gi")(g.Template)
			s.getsATry("3")
		}},
		{"an upgrade has reached only the newest node", func(s *scene) {
			g := s.group("g", "4", 1, "image", "v1")
			n := s.full(g, 3)[2]
			n.Labels["image"], n.CreationTimestamp.Time = "v2", s.input.Now.Add(-time.Hour)
			g.Template = nil
			s.getsATry("3", selecting("image", "v2"))
		}},
		{"and the pod needs another of the group's zones", func(s *scene) {
			g := s.group("g", "4", 1, zoneKey, "a")
			g.Zones = []string{"a", "b"}
			s.full(g, 2)
			sized("2", "8Gi")(g.Template)
			s.getsATry("3", selecting(zoneKey, "b"))
		}},
		{"but a label that is each node's own gets no try", func(s *scene) {
			for i, n := range s.full(s.group("g", "4", 1), 3) {
				n.Labels["slot"] = []string{"x", "y", "z"}[i]
			}
			s.pod("tied", "3", selecting("slot", "x"))
			s.decide(0).want().decide(time.Hour).want()
		}},
	})
}

func TestACorrectionIsTriedAgain(t *testing.T) {
	tell(t, []story{
		{"once, if it rests on a group's only node", func(s *scene) {
			g := s.group("g", "4", 1, "disk", "ssd")
			s.terminate(g, s.joinRound(g, diskless)[0])
			n := s.getsATry("3", selecting("disk", "ssd")).decide(time.Minute).boot(g)
			diskless(n)
			s.decide(0).decide(2*time.Minute).terminate(g, n)
			s.decide(0).startAfresh().decide(0).decide(5 * time.Hour).want()
		}},
		{"after six hours, though its nodes are still at work", func(s *scene) {
			g := s.group("g", "4", 1, "disk", "ssd")
			for _, n := range s.joinRound(g, diskless, diskless) {
				s.pod("old", "4", on(n))
			}
			s.pod("db", "3", selecting("disk", "ssd"))
			s.decide(5 * time.Hour).want().decide(time.Hour).want("g+1")
		}},
		{"but not a taint that the group's pods are made for", func(s *scene) {
			n := s.joinRound(s.group("g", "4", 1), undeclared)[0]
			s.pod("old", "4", on(n), tolerating("undeclared"))
			s.pod("web", "3")
			s.decide(time.Hour).want().decide(24 * time.Hour).want()
		}},
		{"a sound node of long ago does not speak for one that joins after a restart", func(s *scene) {
			g := s.group("g", "4", 1, "disk", "ssd")
			s.pod("old", "4", on(s.joinRound(g, sound)[0]))
			s.pod("db", "3", selecting("disk", "ssd"))
			s.decide(time.Hour).want("g+1").startAfresh().decide(time.Minute)
			diskless(s.boot(g))
			s.decide(0).decide(2 * time.Minute).want().wantCorrections("no label disk=ssd")
		}},
	})
}

func TestASlowLabellerIsNotForgotten(t *testing.T) {
	// Each node has a pod before it has its label.
	joinAtWork := func(s *scene, g *provider.Group, count int) (nodes []*corev1.Node) {
		s.decide(0)
		g.Target += count
		s.decide(time.Second)
		for range count {
			n := s.boot(g)
			delete(n.Labels, "feature")
			s.pod("old", "4", on(n))
			nodes = append(nodes, n)
		}
		s.decide(time.Second)
		return nodes
	}
	tell(t, []story{
		{"while the label is still due", func(s *scene) {
			s.group("dear", "4", 2, "feature", "yes")
			joinAtWork(s, s.group("g", "4", 1, "feature", "yes"), 1)
			s.pod("web", "3", selecting("feature", "yes"))
			s.decide(30 * time.Second).want("g+1")
		}},
		{"when a large purchase has displaced every node that had it", func(s *scene) {
			g := s.group("g", "4", 1)
			s.full(g, 1)[0].Labels["feature"] = "yes"
			nodes := joinAtWork(s, g, 5)
			s.decide(3*time.Minute).wantLabel("feature", "")
			for _, n := range nodes {
				n.Labels["feature"] = "yes"
			}
			s.decide(time.Second).wantLabel("feature", "yes")
		}},
		{"when the group is empty again", func(s *scene) {
			g := s.group("g", "4", 1)
			n := s.joinRound(g, sound)[0]
			n.Labels["feature"] = "yes"
			s.decide(time.Minute).terminate(g, n)
			s.getsATry("3", selecting("feature", "yes"))
		}},
	})
}

func TestALostDeviceIsNoSecondStart(t *testing.T) {
	s := newScene(t)
	g := s.group("g", "4", 1)
	maps.Copy(g.Template.Status.Allocatable, resources("example.com/fpga", "1"))
	n := s.joinRound(g, sound)[0]
	s.pod("mine", "1", requesting("example.com/fpga", "1"), on(n))
	delete(n.Status.Allocatable, "example.com/fpga")
	s.pod("next", "1", requesting("example.com/fpga", "1"))
	s.startAfresh().decide(time.Minute).wantState(fleet.StateReady).want("g+1")
}

func TestAnExpanderIsToldOfNoAssumedStorage(t *testing.T) {
	s := newScene(t)
	s.settings.ScaleUp.Expanders = []scaleup.Expander{scaleup.GRPCExpander}
	s.input.Advisor = func(options []scaleup.Option) []string {
		if storage := options[0].Template.Status.Allocatable.StorageEphemeral(); !storage.IsZero() {
			t.Errorf("the template has %s of storage", storage)
		}
		return []string{"g"}
	}
	s.group("g", "4", 1)
	s.pod("web", "3")
	s.decide(0).want("g+1")
}

func TestAPodSentToADeadNodeDoesNotShowThatItWorked(t *testing.T) {
	s := newScene(t)
	s.pod("web", "3")
	n := s.arrive()
	notReady(n)
	s.decide(time.Minute).pod("debug", "100m", on(n))
	s.decide(0).wantState(fleet.StateStarting).want()
	s.startAfresh().decide(0).wantState(fleet.StateStarting).want()
}

func TestNodesThatAnOutageGaveMoreTimeToStartDoNotFreezeTheCluster(t *testing.T) {
	s := newScene(t)
	g := s.group("g", "4", 1)
	g.Target = 5
	for range g.Target {
		notReady(s.boot(g))
	}
	s.decide(0).input.Outage = fleet.Outage{From: s.input.Now.Add(14 * time.Minute), Until: s.input.Now.Add(18 * time.Minute)}
	s.decide(16 * time.Minute).decide(time.Minute).wantState(fleet.StateStarting).decide(time.Minute).wantState(fleet.StateUnready)
	if !s.plan.Health.Healthy {
		t.Error("the cluster counts as unhealthy")
	}
}
