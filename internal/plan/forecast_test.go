package plan_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/plan/placement"
	"github.com/davit/davit/internal/prediction"
	"github.com/davit/davit/provider"
)

func ofAGang(p *corev1.Pod) { p.Spec.SchedulerName = "gangs" }

// halfBooted buys a node in each of two zones for pods that spread, and starts the one in zone a.
// The second pod there must wait for the first in zone b.
func (s *scene) halfBooted() (a, b *provider.Group) {
	a, b = s.keeping().group("a", "4", 0.1, zoneKey, "a"), s.group("b", "4", 0.1, zoneKey, "b")
	s.pod("old", "4", on(s.node(a)))
	s.pod("old", "4", on(s.node(b)))
	web := s.pods("web", 4, "3", spreadOver(zoneKey, 1))
	s.decide(0).want("a+2", "b+2")
	s.input.Now = s.input.Now.Add(time.Minute)
	on(s.boot(a))(web[0])
	s.boot(a)
	s.decide(time.Second).want()
	return a, b
}

func TestASoundGroupIsNotBlamed(t *testing.T) {
	tell(t, []story{
		{"while a spread waits for another zone's nodes", func(s *scene) {
			s.halfBooted()
			s.decide(7 * time.Minute).want().wantNoMiss()
		}},
		{"when those do not come", func(s *scene) {
			_, b := s.halfBooted()
			b.Target, b.Max = 1, 1
			s.decide(time.Minute).want().wantNoMiss()
		}},
		{"while a gang waits for its last node", func(s *scene) {
			g := s.keeping().group("g", "4", 0.1)
			s.pods("job", 2, "3", ofAGang)
			s.decide(0).want("g+2").boot(g)
			s.decide(time.Second).decide(7 * time.Minute).want().wantNoMiss().boot(g)
			s.decide(time.Second).decide(time.Minute).want().wantNoMiss()
		}},
		{"while a long queue of like pods is being served", func(s *scene) {
			g := s.keeping().group("g", "4", 0.1)
			g.Max = 1
			n, jobs := s.node(g), s.pods("job", 80, "1500m")
			s.decide(0)
			for i := 79; i > 10; i-- {
				on(n)(jobs[i])
				s.decide(30 * time.Second).wantNoMiss().drop(jobs[i])
			}
		}},
		{"when pods use the headroom", func(s *scene) {
			g := s.keeping().group("g", "4", 0.1)
			s.settings.Placement.Headroom = []placement.Headroom{{Pods: 2, Requests: resources("cpu", "3")}}
			s.decide(0).want("g+2")
			first, second := s.boot(g), s.boot(g)
			s.decide(time.Second).want().decide(time.Hour).want()
			s.pod("web", "3", on(first))
			s.pod("web", "3", on(second))
			s.decide(time.Second).want("g+2").wantNoMiss()
		}},
		{"for long, after what may have been chance", func(s *scene) {
			g := s.keeping().group("g", "4", 0.1)
			web := s.pod("web", "3")
			s.decide(0).want("g+1").bootWithAgent(g)
			s.decide(0).want("g+1").drop(web)
			g.Target--
			s.group("dear", "4", 0.3)
			s.decide(time.Hour).pods("web", 5, "3")
			s.decide(0).want("g+5")
		}},
		{"after a restart, for a node that came for other pods", func(s *scene) {
			g := s.keeping().group("g", "4", 0.1)
			s.group("large", "16", 1).Max = 0
			s.pod("huge", "12")
			web := s.pods("web", 2, "3")
			g.Max = 1
			on(s.decide(0).want("g+1").boot(g))(web[0])
			g.Max = 2
			s.restarted().decide(time.Minute).want("g+1").wantNoMiss()
		}},
	})
}

func TestAMissIsNotOverlooked(t *testing.T) {
	tell(t, []story{
		{"if the nodes came while davit was down", func(s *scene) {
			g := s.keeping().group("g", "4", 0.1)
			s.pods("web", 2, "3")
			s.decide(0).want("g+2").bootPinned(g)
			s.bootPinned(g)
			s.restarted().decide(time.Minute).want().wantMiss(prediction.Purchase, "cannot: ")
		}},
		{"if an agent of high priority comes with every node", func(s *scene) {
			g := s.keeping().group("g", "4", 0.1)
			s.pod("web", "3")
			for range 2 {
				s.decide(0).want("g+1").bootWithAgent(g, priority(9), avoiding("agent", corev1.LabelHostname))
			}
			s.decide(0).want()
		}},
		{"if the search for a consolidation step saw it first", func(s *scene) {
			s.consolidating().node(s.group("g", "4", 0.1))
			s.pod("web", "3")
			s.decide(0).decide(6*time.Minute).wantMiss(prediction.Placement, "has room")
		}},
		{"if the pod is made anew with slightly other requests", func(s *scene) {
			g := s.keeping().group("g", "4", 0.1)
			pod := s.pod("tuned", "3")
			s.decide(0).want("g+1").bootPinned(g)
			s.decide(0).want().drop(pod)
			s.pod("tuned", "2950m")
			s.decide(time.Minute).want()
		}},
		{"if the pod is made anew while it waits", func(s *scene) {
			g := s.keeping().group("g", "4", 0.1)
			s.group("other", "4", 0.2)
			pod := s.pod("runner", "3")
			s.decide(0).want("g+1").boot(g)
			for range 3 {
				s.decide(time.Second).want().decide(110 * time.Second).want().drop(pod)
				s.decide(time.Second).want()
				pod = s.pod("runner", "3")
			}
			s.decide(time.Second).decide(30*time.Second).want("other+1").wantMiss(prediction.Purchase, "did not put it on g-0")
		}},
	})
}

func TestAGangIsTriedAgainAsAWhole(t *testing.T) {
	s := newScene(t)
	g := s.eager().group("g", "4", 0.1)
	s.pods("job", 2, "3", ofAGang)
	s.decide(0).want("g+2")
	first, second := s.boot(g), s.boot(g)
	s.decide(time.Second).want().decide(6*time.Minute).want("-g-0", "-g-1")
	s.terminate(g, first)
	s.terminate(g, second)
	s.decide(14 * time.Minute).want().decide(time.Minute).want("g+2")
}

func TestAnAgentThatHasCostARoundSpeaksForOtherSizes(t *testing.T) {
	s := newScene(t)
	g := s.keeping().group("g", "4", 0.1)
	s.pod("web", "3")
	s.decide(0).want("g+1").bootPinned(g)
	s.decide(0).want().decide(5*time.Minute).pod("larger", "3900m")
	s.decide(0).want().wantPod("larger-0", plan.Unplaced, "g-0 cannot: ")
	s.pods("small", 2, "2")
	s.decide(0).want("g+1")
}

func TestNoNodeIsFilledForFollowersThatMayNotUseItsGroup(t *testing.T) {
	s := newScene(t)
	cheap := s.keeping().group("cheap", "4", 0.1)
	s.group("dear", "4", 3)
	follows := joining("cache", corev1.LabelHostname)
	pods := []*corev1.Pod{s.pod("cache", "500m"), s.pod("web", "3", follows)}
	n := s.decide(0).want("cheap+1").bootPinned(cheap)
	on(n)(pods[0])
	s.decide(0).wantMiss(prediction.Purchase, "cannot: ").terminate(cheap, n)
	s.objects = nil
	s.pod("cache", "500m")
	s.pod("web", "3", follows)
	s.decide(time.Minute).want("dear+1")
}

func TestANodeThatNeverStartedIsReportedOnce(t *testing.T) {
	s := newScene(t)
	g := s.keeping().group("g", "4", 0.1)
	web := s.pod("web", "3")
	notReady(s.decide(0).want("g+1").boot(g))
	s.decide(time.Minute).decide(15*time.Minute).want("g+1").wantMiss(prediction.Purchase, "to start")
	sound := s.decide(time.Minute).boot(g)
	on(sound)(web)
	s.decide(time.Minute).drop(web)
	s.terminate(g, sound)
	if s.decide(time.Minute); len(s.plan.Misses) > 0 {
		t.Errorf("got %v", s.plan.Misses)
	}
}

func TestDoubtedPodsDoNotHaveOthersBuyForThem(t *testing.T) {
	s := newScene(t)
	g := s.keeping().group("g", "4", 0.1)
	s.pods("web", 5, "3")
	s.decide(0).want("g+5")
	for range 5 {
		n := s.boot(g)
		s.pod("agent", "2", on(n), selecting(corev1.LabelHostname, n.Name))
		s.decide(time.Second).want().terminate(g, n)
	}
	s.decide(15*time.Minute).want("g+1").pod("other", "2")
	s.decide(time.Second).want("g+1").decide(time.Second).want()
}
