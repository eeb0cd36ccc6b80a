package plan_test

import (
	"testing"
	"time"

	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/pause"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/prediction"
	"github.com/davit/davit/internal/reason"
	"github.com/davit/davit/provider"
)

func (s *scene) pause(subject pause.Subject) *scene {
	s.input.Orders = s.input.Orders.Pause(pause.Pause{Subject: subject, Since: s.input.Now, Reason: "an upgrade"})
	return s
}

// resume comes a second after the last plan.
func (s *scene) resume(subject pause.Subject) *scene {
	s.input.Now = s.input.Now.Add(time.Second)
	s.input.Orders = s.input.Orders.Resume(subject, s.input.Now).TakenUp(s.input.Now)
	return s
}

func TestEachSubjectStopsItsOwnActs(t *testing.T) {
	for subject, want := range map[pause.Subject][]string{
		pause.Group("other"): {"small+1", "big+1", "-idle-0", "discard stillborn"},
		pause.All:            nil,
		pause.ScaleUp:        {"-idle-0", "discard stillborn"},
		pause.ScaleDown:      {"small+1", "big+1"},
		pause.Group("idle"):  {"small+1", "big+1"},
		pause.Group("small"): {"big+1", "-idle-0", "discard stillborn"},
	} {
		t.Run(string(subject), func(t *testing.T) {
			s := newScene(t).eager()
			s.settings.ScaleUp.EnforceMinSize = true
			s.group("small", "1", 1).Min = 1
			s.group("big", "8", 1)
			s.pod("web", "6")
			idle := s.group("idle", "1", 1)
			s.node(idle)
			idle.Target, idle.Instances = 2, append(idle.Instances, provider.Instance{ID: "stillborn", State: provider.Creating, Failure: &provider.Failure{Code: "Quota"}})
			s.pause(subject).decide(0).want(want...)
		})
	}
}

func TestPauses(t *testing.T) {
	tell(t, []story{
		{"one ends at its time, and the plan wakes for that", func(s *scene) {
			s.group("g", "4", 1)
			s.pod("web", "3")
			s.pause(pause.ScaleUp).input.Orders.Pauses[0].Until = s.input.Now.Add(time.Hour)
			s.decide(0).want().wantWake(time.Hour).wantPod("web-0", plan.Unplaced, "scale-up is paused until 2026-03-02 13:00:00 UTC: an upgrade")
			s.decide(time.Hour).want("g+1")
		}},
		{"a paused group's pods go to another", func(s *scene) {
			s.group("cheap", "4", 1)
			s.group("dear", "4", 2)
			s.pod("web", "3")
			s.pause(pause.Group("cheap")).decide(0).want("dear+1")
		}},
		{"soft taints go, and timers start again afterwards", func(s *scene) {
			s.node(s.group("g", "4", 1))
			s.decide(0).pause(pause.ScaleDown).decide(time.Hour).want().wantKept("g-0", reason.Paused, "an upgrade")
			if len(s.plan.SoftTainted) > 0 {
				s.t.Errorf("%v are soft-tainted", s.plan.SoftTainted)
			}
			s.resume(pause.All).decide(0).want().decide(10 * time.Minute).want("-g-0")
		}},
		{"a waiting step is called off, with its soft taints", func(s *scene) {
			s.pair()
			s.decide(0).want("big+1").pause(pause.ScaleDown).boot(s.groups[1])
			if s.decide(time.Second).want().wantNoStep(); len(s.plan.SoftTainted) > 0 {
				s.t.Errorf("%v are soft-tainted", s.plan.SoftTainted)
			}
		}},
		{"no step buys while scale-up is paused", func(s *scene) {
			s.pair()
			s.pause(pause.ScaleUp).decide(0).want().wantNoStep()
		}},
		{"an earlier run's drain is called off", func(s *scene) {
			n, _ := s.twoNodes()
			draining(n)
			s.pause(pause.All).decide(0).want("keep g-0")
		}},
		{"drains that pauses call off do not trip the breaker", func(s *scene) {
			_, n, _ := s.eager().keeperAndNode("2")
			for range 6 {
				s.decide(0).want("-" + n.Name)
				s.input.Removing = map[string]bool{n.Name: false}
				s.pause(pause.All).decide(time.Second).want("keep " + n.Name)
				s.resume(pause.All).input.Removing = nil
			}
		}},
		{"a name that is no group's is warned of", func(s *scene) {
			s.pause(pause.Group("gone")).decide(0).wantWarning("group gone is paused, but there is no such group")
		}},
		{"resuming a group ends its backoff once, across restarts too", func(s *scene) {
			g := s.group("g", "4", 1)
			s.pod("web", "3")
			fail := func() { g.Target, s.input.Failures = 0, []fleet.Failure{{Group: "g", Code: "Quota"}} }
			fail()
			saved := s.decide(0).want().plan.Memory.Saved()
			s.resume(pause.All).resume(pause.Group("other")).decide(0).want()
			s.resume(pause.Group("g")).input.Memory = plan.NewMemory(saved)
			s.decide(0).want("g+1")
			fail()
			s.input.Memory = plan.NewMemory(s.decide(time.Second).want().plan.Memory.Saved())
			s.decide(time.Second).want().decide(5 * time.Minute).want("g+1")
		}},
		{"and its hold-offs", func(s *scene) {
			s.group("g", "4", 1)
			s.pod("web", "3")
			s.input.Memory = plan.NewMemory(plan.Saved{Misses: []prediction.Miss{{Key: prediction.Key{Act: prediction.Purchase, Group: "g", Subject: "start"},
				At: s.input.Now, Until: s.input.Now.Add(time.Hour), Count: 2}}})
			s.decide(0).want().resume(pause.Group("g")).decide(0).want("g+1")
		}},
	})
}
