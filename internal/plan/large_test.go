package plan_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/explain"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/plan/scaleup"
	"github.com/davit/davit/internal/reason"
)

// unlike has groups of many sizes, and pods of which no two ask for the same.
func (s *scene) unlike(groups, pods int, edit func(i int) podEdit) *scene {
	for i := range groups {
		cores, gib := 2+i%62, 8+i
		g := s.group(fmt.Sprint("g", i), "1", 0.033*float64(cores)+0.004*float64(gib), "pool", fmt.Sprint(i), zoneKey, fmt.Sprint(i%3))
		g.Template.Status.Allocatable = resources("cpu", fmt.Sprint(cores), "memory", fmt.Sprint(gib, "Gi"), "pods", "110")
	}
	random := rand.New(rand.NewPCG(1, 2))
	for i := range pods {
		s.pod(fmt.Sprint("app", i/2), fmt.Sprint(100+i/10, "m"), requesting("memory", fmt.Sprint(100+random.IntN(400+i/2), "Mi")), edit(i))
	}
	s.input.Preview = true
	return s
}

func anywhere(int) podEdit { return func(*corev1.Pod) {} }

func nowhere(i int) podEdit { return selecting("x", fmt.Sprint(i)) }

func TestVeryManyKindsOfPod(t *testing.T) {
	tell(t, []story{
		{"reasons are summed up by cause, and explain still has each group's", func(s *scene) {
			s.unlike(300, 400, nowhere)
			s.groups[7].Template.Labels["x"], s.groups[7].Max = "0", 0
			reasons := s.decide(0).plan.Pods[0].Reasons
			if len(reasons) != 2 || reasons[0].Others != 298 || reasons[1].Code != reason.MaxSize || reasons[1].Group != "g7" {
				s.t.Fatalf("got %d reasons, which begin %+v", len(reasons), reasons[:2])
			}
			e, err := explain.View{Input: s.look(), Plan: s.plan}.Pod("default/app0-0", s.settings)
			if err != nil || len(e.Groups) != 300 {
				s.t.Fatalf("explained as %+v, error %v", e, err)
			}
			for _, g := range e.Groups {
				if g.Fits || (g.Cause == reason.MaxSize) != (g.Group == "g7") {
					s.t.Errorf("got %+v", g)
				}
			}
		}},
		{"every batch is bought for, near a bound that holds", func(s *scene) {
			c := s.unlike(40, 2100, anywhere).decide(0).plan.Cost
			if s.count(plan.GetsNode) != 2100 || c.LowerBound > c.Purchase || c.Purchase > 1.1*c.LowerBound {
				s.t.Errorf("%d pods get nodes, at %+v", s.count(plan.GetsNode), c)
			}
		}},
		{"pods that must share a node stay together across batches", func(s *scene) {
			s.unlike(8, 1200, func(i int) podEdit { return joining(fmt.Sprint("app", i/2), hostKey) }).decide(0)
			if n := s.count(plan.GetsNode); n != 1200 {
				s.t.Errorf("%d pods get nodes", n)
			}
		}},
		{"a limit still serves the highest priority", func(s *scene) {
			s.unlike(2, 1100, anywhere).settings.Placement.Limits.MaxNodes = 1
			s.pod("urgent", "100m", priority(1))
			s.decide(0).wantPod("urgent-0", plan.GetsNode, "")
		}},
		{"each pod still gets the best group that the expander has for it", func(s *scene) {
			s.unlike(60, 1100, anywhere).pod("picky", "2", selecting("pool", "3"))
			s.settings.ScaleUp.Expanders = []scaleup.Expander{scaleup.PriorityExpander}
			s.input.Priorities, _ = scaleup.ParsePriorities("{2: [g59], 1: [.*]}")
			for _, o := range s.decide(0).plan.Pods {
				if want := map[bool]string{true: "g3", false: "g59"}[o.Pod.Name == "picky-0"]; o.Group != want {
					s.t.Fatalf("pod %s gets group %q, want %s", o.Pod, o.Group, want)
				}
			}
		}},
	})
}

// BenchmarkManyShapes plans for 20,000 unlike pods on 500 groups.
func BenchmarkManyShapes(b *testing.B) {
	app := func(i int) string { return fmt.Sprint("app", i/2) }
	pool := func(i int) podEdit { return selecting("pool", fmt.Sprint(i%500)) }
	leastWaste := []scaleup.Expander{scaleup.LeastWaste}
	for _, c := range []struct {
		name      string
		edit      func(int) podEdit
		expanders []scaleup.Expander
	}{
		{"unplaced", nowhere, nil},
		{"requests", anywhere, nil},
		{"requests-expander", anywhere, leastWaste},
		{"pools", pool, nil},
		{"pools-expander", pool, leastWaste},
		{"spread", func(int) podEdit { return spreadOver(zoneKey, 1) }, nil},
		{"anti-affinity", func(i int) podEdit { return avoiding(app(i), hostKey) }, nil},
		{"affinity", func(i int) podEdit { return joining(app(i), hostKey) }, nil},
	} {
		b.Run(c.name, func(b *testing.B) {
			s := newScene(b).unlike(500, 20000, c.edit)
			s.settings.ScaleUp.Expanders = c.expanders
			in := s.look()
			b.ReportAllocs()
			for b.Loop() {
				s.plan = plan.Make(in, s.settings)
			}
			b.ReportMetric(float64(s.count(plan.GetsNode)), "pods-bought-for")
			b.ReportMetric(s.plan.Cost.Purchase, "price")
		})
	}
}
