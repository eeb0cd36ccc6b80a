package plan_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/plan/disrupt"
	"github.com/davit/davit/internal/plan/placement"
	"github.com/davit/davit/internal/plan/scaleup"
	"github.com/davit/davit/internal/reason"
)

func (s *scene) consolidating() *scene {
	s.eager().settings.ScaleDown.Consolidation.Enabled = true
	return s
}

// oversized has one dear node, 60% full, and a cheaper group that would do.
func (s *scene) oversized(edits ...podEdit) *corev1.Node {
	n := s.consolidating().node(s.group("dear", "10", 10))
	s.group("cheap", "6", 5)
	s.pods("web", 2, "3", append(edits, on(n))...)
	return n
}

func TestConsolidation(t *testing.T) {
	tell(t, []story{
		{"the new node is ready before the old one is drained", func(s *scene) {
			s.oversized()
			s.decide(0).want("cheap+1").decide(time.Minute).want()
			n := s.boot(s.groups[1])
			notReady(n)
			s.decide(time.Second).want()
			n.Status.Conditions[0].Status = corev1.ConditionTrue
			s.decide(time.Second).want("-dear-0").wantKept("cheap-0", reason.Wanted, "default/web-")
		}},
		{"it is off by default", func(s *scene) {
			s.oversized()
			s.settings.ScaleDown.Consolidation = plan.Defaults().ScaleDown.Consolidation
			s.decide(0).want()
		}},
		{"many go for one, within the share", func(s *scene) {
			for _, n := range s.consolidating().nodes(s.group("small", "4", 1), 4) {
				s.pod("web", "2500m", on(n))
			}
			s.group("big", "10", 2.5)
			s.decide(0).want().settings.ScaleDown.Consolidation.MaxShare, s.input.Preview = 1, true
			s.decide(0).want("big+1", "-small-0", "-small-1", "-small-2", "-small-3")
		}},
		{"one goes for many", func(s *scene) {
			s.oversized()
			s.groups[1].Template.Status.Allocatable, s.groups[1].Price.Hourly = resources("cpu", "3"), 2
			s.decide(0).want("cheap+2")
		}},
		{"nodes above the threshold are repacked with no purchase", func(s *scene) {
			for _, n := range s.consolidating().nodes(s.group("g", "10", 1), 3) {
				s.pods("web", 6, "1", on(n))
			}
			s.decide(0).want("-g-0")
		}},
		{"no step relies on a packing that the scheduler would not find", func(s *scene) {
			nodes := s.consolidating().nodes(s.group("g", "10", 1), 3)
			s.pod("a", "5", on(nodes[0]), annotated(cluster.DoNotDisruptAnnotation, "true"))
			s.pod("b", "6", on(nodes[1]), annotated(cluster.DoNotDisruptAnnotation, "true"))
			s.pod("large", "5", on(nodes[2]))
			s.pod("smaller", "4", on(nodes[2]))
			s.decide(0).want()
		}},
		{"a step must save the minimum", func(s *scene) {
			s.oversized()
			s.settings.ScaleDown.Consolidation.MinSaving = 0.51
			s.decide(0).want()
		}},
		{"opt-outs hold", func(s *scene) {
			s.oversized(annotated(cluster.DoNotDisruptAnnotation, "true"))
			s.decide(0).want()
		}},
		{"a budget that closes meanwhile ends the step", func(s *scene) {
			s.oversized()
			s.decide(0).want("cheap+1").budget("web", "web", 0)
			if s.decide(time.Second).want().plan.Step != nil {
				s.t.Error("the step goes on")
			}
		}},
		{"a stock-out ends the step, and nothing is drained", func(s *scene) {
			s.oversized()
			s.decide(0).want("cheap+1").groups[1].Failure = stockOut
			s.decide(time.Second).want("withdraw cheap to 0").decide(time.Second).want("withdraw cheap to 0").wantKept("dear-0", reason.TooFull, "")
		}},
		{"steps begin only in a window", func(s *scene) {
			s.oversized()
			w, _ := disrupt.ParseWindow("Mon 22:00-06:00 Asia/Tokyo")
			s.settings.ScaleDown.Consolidation.Windows = []disrupt.Window{w}
			s.decide(0).want().decide(time.Hour).want("cheap+1")
		}},
	})
}

func TestHeadroom(t *testing.T) {
	keep := func(s *scene, spec string) {
		h, err := placement.ParseHeadroom(spec)
		if err != nil {
			s.t.Fatal(err)
		}
		s.consolidating().settings.Placement.Headroom = []placement.Headroom{h}
	}
	tell(t, []story{
		{"room for pods is bought, kept, and refilled after use", func(s *scene) {
			g := s.group("g", "4", 1)
			keep(s, "pods=2,cpu=2")
			s.decide(0).want("g+1")
			n := s.boot(g)
			s.decide(time.Hour).want().wantKept("g-0", reason.NoRoom, "headroom")
			s.pod("web", "2", on(n))
			s.decide(0).want("g+1")
		}},
		{"a share of a group does not feed on itself", func(s *scene) {
			g := s.group("g", "10", 2)
			taint(g.Template, "dedicated")
			s.group("other", "5", 0.1)
			for _, n := range s.nodes(g, 4) {
				s.pod("web", "10", on(n))
			}
			keep(s, "group=g,percent=20")
			s.decide(0).want("g+1").boot(g)
			s.decide(time.Hour).want()
		}},
		{"it can be the spare room on nodes that are in use", func(s *scene) {
			s.pod("web", "8", on(s.node(s.group("g", "10", 1))))
			keep(s, "group=g,percent=20")
			s.decide(0).want()
		}},
		{"an unknown group is a warning", func(s *scene) {
			keep(s, "group=nope,percent=20")
			s.decide(0).wantWarning(`"nope"`)
		}},
	})
	for _, bad := range []string{"", "pods=2", "cpu=1", "pods=0,cpu=1", "pods=1,cpu=-1", "percent=20", "group=g,percent=NaN", "group=g,percent=5,cpu=1", "pods=1,cpus=1"} {
		if _, err := placement.ParseHeadroom(bad); err == nil {
			t.Errorf("ParseHeadroom(%q) gave no error", bad)
		}
	}
}

func TestWindows(t *testing.T) {
	for _, c := range []struct {
		window, at string
		open       bool
	}{
		{"09:00-17:00", "2026-03-01T09:00:00Z", true},
		{"09:00-17:00", "2026-03-01T17:00:00Z", false},
		{"Fri 22:00-06:00", "2026-03-07T05:59:00Z", true},
		{"Fri 22:00-06:00", "2026-03-06T05:59:00Z", false},
		{"Sat-Mon,Wed 00:00-24:00", "2026-03-01T23:59:00Z", true},
		{"Sat-Mon,Wed 00:00-24:00", "2026-03-03T12:00:00Z", false},
		{"02:00-03:00 Europe/Berlin", "2026-01-10T01:30:00Z", true},
		{"02:00-03:00 Europe/Berlin", "2026-07-10T01:30:00Z", false},
	} {
		w, err := disrupt.ParseWindow(c.window)
		at, _ := time.Parse(time.RFC3339, c.at)
		if err != nil || w.Contains(at) != c.open {
			t.Errorf("%q at %s: open = %v, error %v", c.window, c.at, w.Contains(at), err)
		}
	}
	for _, bad := range []string{"", "Mon", "Moon 01:00-02:00", "25:00-02:00", "01:00-01:00", "01:00", "01:00-02:00 Mars/Base", "Mon 01:00-02:00 UTC extra"} {
		if _, err := disrupt.ParseWindow(bad); err == nil {
			t.Errorf("ParseWindow(%q) gave no error", bad)
		}
	}
}

func FuzzSettings(f *testing.F) {
	for _, seed := range []string{"Mon-Fri 22:00-06:00 UTC", "pods=3,cpu=2,label:a=b", "group=g,percent=20", "priority,price", "{50: [a.*]}"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if w, err := disrupt.ParseWindow(text); err == nil {
			open := false
			for minute := range 8 * 24 * 60 {
				open = open || w.Contains(time.Unix(1.7e9+int64(minute)*60, 0))
			}
			if !open {
				t.Errorf("window %q never opens", text)
			}
		}
		if h, err := placement.ParseHeadroom(text); err == nil && (h.Pods > 0) == (h.Percent > 0) {
			t.Errorf("headroom %q = %+v", text, h)
		}
		if _, err := scaleup.ParseExpanders(text); err != nil && text == "" {
			t.Error(err)
		}
		if p, err := scaleup.ParsePriorities(text); (err == nil) != (p.Err == nil) {
			t.Errorf("priorities %q: %v, but %v is kept", text, err, p.Err)
		}
	})
}
