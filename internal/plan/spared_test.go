package plan_test

import (
	"strings"
	"testing"
	"time"

	"github.com/davit/davit/internal/plan"
)

func TestConsolidationSaysWhyItSparesANode(t *testing.T) {
	want := func(s *scene, words string) {
		s.t.Helper()
		if got := plan.Spared(s.look(), s.settings, "dear-0"); !strings.Contains(got.Text, words) {
			s.t.Errorf("got %+v, want %q", got, words)
		}
		for _, k := range s.decide(0).want().plan.Kept {
			if strings.Contains(k.Reason.Advice, "--consolidation") {
				s.t.Errorf("it advises what is set already: %+v", k)
			}
		}
	}
	tell(t, []story{
		{"nothing is cheaper", func(s *scene) {
			s.oversized()
			s.groups[1].Price.Hourly = 11
			want(s, "no cheaper place")
		}},
		{"it is under the threshold, and nothing is cheaper", func(s *scene) {
			s.oversized()
			s.groups[1].Price.Hourly, s.settings.Fleet.Group.ScaleDownUtilizationThreshold = 11, 0.9
			want(s, "no cheaper place")
		}},
		{"nothing can be bought", func(s *scene) {
			s.oversized()
			s.groups[0].Max, s.groups[1].Max = 1, 0
			want(s, "no other place")
		}},
		{"its evictions cost more", func(s *scene) {
			s.oversized()
			s.settings.ScaleDown.Consolidation.EvictionCost = new(5.0)
			want(s, "would save 5 an hour, and its evictions would cost 18 an hour")
		}},
		{"the saving is small", func(s *scene) {
			s.oversized()
			s.groups[1].Price.Hourly = 9.9
			want(s, "would save 0.1 an hour, and moving its pods takes a saving of 0.5")
		}},
		{"a budget keeps its pods", func(s *scene) {
			s.oversized()
			s.budget("web", "web", 0)
			want(s, "budget web")
		}},
		{"its group is at its minimum", func(s *scene) {
			s.oversized()
			s.groups[0].Min = 1
			want(s, "minimum")
		}},
		{"it is new", func(s *scene) {
			s.oversized()
			s.settings.Fleet.Group.ScaleDownUnneededTime = 3 * time.Hour
			want(s, "would save 5 an hour, but it is too new")
		}},
		{"a node is on its way", func(s *scene) {
			s.oversized()
			s.group("other", "1", 1).Target = 1
			want(s, "coming or going")
		}},
	})
}
