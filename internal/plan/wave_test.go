package plan_test

import (
	"testing"
	"time"
)

func TestNoPodWaitsForEverForItsWave(t *testing.T) {
	begin := func(s *scene) {
		s.group("small", "4", 1).Max = 300
		s.group("huge", "64", 40)
		s.pods("train", 2, "63")
	}
	tell(t, []story{
		{"a slow wave holds up the next for five minutes", func(s *scene) {
			begin(s)
			s.pods("web", 100, "3900m")
			s.decide(0).want("small+100", "huge+2 later").decide(5*time.Minute - time.Second).want().decide(time.Second).want("huge+2")
		}},
		{"a stream of small pods goes first only twice", func(s *scene) {
			begin(s)
			for range 2 {
				pods := s.pods("web", 100, "3900m")
				s.decide(time.Minute).want("small+100", "huge+2 later")
				for _, pod := range pods {
					on(s.boot(s.groups[0]))(pod)
				}
			}
			s.pods("web", 100, "3900m")
			if s.decide(time.Minute); s.groups[1].Target < 2 {
				s.t.Errorf("scale-ups = %+v", s.plan.ScaleUps)
			}
		}},
	})
}
