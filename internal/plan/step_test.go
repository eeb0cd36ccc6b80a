package plan_test

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/plan/disrupt"
	"github.com/davit/davit/internal/reason"
)

// pair has two small nodes that one big node would replace.
func (s *scene) pair() []*corev1.Node {
	nodes := s.consolidating().nodes(s.group("small", "4", 1), 2)
	for _, n := range nodes {
		s.pod("web", "2500m", on(n))
	}
	s.group("big", "6", 1.5)
	return nodes
}

// annotate writes the plan's records to the nodes.
func (s *scene) annotate(nodes ...*corev1.Node) *scene {
	for _, n := range nodes {
		metav1.SetMetaDataAnnotation(&n.ObjectMeta, cluster.CommandAnnotation, s.plan.Records[n.Name])
	}
	return s
}

// restart also turns the search off, so that whatever follows comes from the records.
func (s *scene) restart() *scene {
	s.input.Memory, s.settings.ScaleDown.Consolidation.MinSaving = plan.NewMemory(plan.Saved{}), 1
	return s
}

func (s *scene) wantRecords(nodes ...string) *scene {
	s.t.Helper()
	if got := slices.Sorted(maps.Keys(s.plan.Records)); !slices.Equal(got, nodes) {
		s.t.Fatalf("records are on %v, want %v", got, nodes)
	}
	return s
}

func (s *scene) wantNoStep() *scene {
	s.t.Helper()
	if s.plan.Step != nil {
		s.t.Fatalf("the step goes on: %+v", s.plan.Step)
	}
	return s.wantRecords()
}

func tolerateAll(p *corev1.Pod) {
	p.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
}

func TestProposalsStepsAndDrainsAreJudgedAlike(t *testing.T) {
	tell(t, []story{
		{"a step may not spend more of a budget than drains could", func(s *scene) {
			s.pair()
			b := s.budget("web", "web", 1)
			s.decide(0).want().wantNoStep()
			b.Status.DisruptionsAllowed = 2
			s.decide(0).want("big+1")
		}},
		{"a waiting step gives way to a pod that the scheduler has not tried yet", func(s *scene) {
			s.pair()
			s.decide(0).want("big+1").boot(s.groups[1])
			s.pod("new", "1", selecting(corev1.LabelHostname, "small-0")).Status.Conditions = nil
			s.decide(time.Second).want().wantNoStep()
		}},
		{"a step may not overspend a budget once it waits", func(s *scene) {
			s.pair()
			b := s.budget("web", "web", 2)
			s.decide(0).want("big+1").boot(s.groups[1])
			b.Status.DisruptionsAllowed = 1
			s.decide(time.Second).want().wantNoStep()
		}},
		{"a waiting step keeps its share of a budget from other drains", func(s *scene) {
			s.pair()
			s.budget("web", "web", 2)
			s.decide(0).want("big+1")
			nodes := s.nodes(s.group("other", "2", 1), 2)
			s.pod("web", "100m", on(nodes[0]))
			s.pod("full", "1500m", on(nodes[1]))
			s.decide(time.Second).want().wantKept("other-0", reason.BudgetBlocks, "other drains")
		}},
		{"a step's nodes go together, whatever the cap on drains", func(s *scene) {
			s.pair()
			s.settings.ScaleDown.MaxDrains = 1
			s.decide(0).want("big+1").boot(s.groups[1])
			s.decide(time.Second).want("-small-0", "-small-1")
		}},
		{"a pod that would come straight back ends a waiting step", func(s *scene) {
			nodes := s.pair()
			s.decide(0).want("big+1").pod("limpet", "100m", on(nodes[0]), tolerateAll)
			s.decide(time.Second).want().wantNoStep()
		}},
		{"and a drain", func(s *scene) {
			n, _ := s.twoNodes(tolerateAll)
			draining(n)
			s.decide(0).want("keep g-0")
		}},
		{"a pending pod that fits one of its nodes ends a waiting step, and nothing is bought", func(s *scene) {
			s.pair()
			s.decide(0).want("big+1").pod("late", "1500m")
			s.decide(time.Second).want().wantNoStep().wantPod("late-0", plan.FitsNode, "")
		}},
		{"so does a pod that is nominated to one", func(s *scene) {
			s.pair()
			s.decide(0).want("big+1").pod("urgent", "3").Status.NominatedNodeName = "small-1"
			s.decide(time.Second).want().wantNoStep()
		}},
		{"and its group turning zero-or-max", func(s *scene) {
			s.pair()
			s.decide(0).want("big+1").groups[0].Options.ZeroOrMaxNodeScaling = new(true)
			s.decide(time.Second).want().wantNoStep()
		}},
		{"a drain that is called off holds up the minimum, whatever called it off", func(s *scene) {
			nodes := s.nodes(s.group("g", "4", 1), 2)
			s.groups[0].Min = 1
			draining(nodes[0])
			draining(nodes[1])
			nodes[0].Annotations[cluster.ScaleDownDisabledAnnotation] = "true"
			s.decide(0).want("keep g-0", "-g-1")
		}},
		{"a drain under way is not called off by the budget that it uses up", func(s *scene) {
			n, _ := s.twoNodes()
			draining(n)
			s.budget("web", "web", 0)
			s.decide(0).want("-g-0")
		}},
	})
}

func TestStepsSurviveARestart(t *testing.T) {
	begin := func(s *scene) []*corev1.Node {
		nodes := s.pair()
		s.decide(0).want("big+1").wantRecords("small-0", "small-1").annotate(nodes...)
		return nodes
	}
	stories := []story{
		{"the replacement is awaited, and not bought again", func(s *scene) {
			nodes := begin(s)
			s.restart().decide(time.Minute).want().boot(s.groups[1])
			if why := s.decide(time.Second).want("-small-0", "-small-1").plan.Removals[0].Reason; why.Code != reason.Consolidated || !strings.Contains(why.Text, "saves 0.5") {
				s.t.Errorf("reason = %+v", why)
			}
			if got, want := s.plan.Records["small-0"], nodes[0].Annotations[cluster.CommandAnnotation]; got != want {
				s.t.Errorf("the record changed from %s to %s", want, got)
			}
		}},
		{"the record is as documented, and the same after a pass that only grows", func(s *scene) {
			begin(s)
			s.input.GrowOnly = true
			const want = `{"version":1,"cause":"consolidated","message":"consolidation replaces 2 nodes, such as small-0, which saves 0.5 an hour",` +
				`"nodes":["small-0","small-1"],"hourlySaving":0.5,"since":"2026-03-02T12:00:00Z","expires":"2026-03-02T12:30:00Z"}`
			if got := s.decide(time.Minute).plan.Records["small-1"]; got != want {
				s.t.Errorf("record = %s", got)
			}
		}},
		{"a packing that first fit would miss is found again", func(s *scene) {
			n := s.consolidating().node(s.group("dear", "30", 30))
			s.group("cheap", "10", 1).Max = 2
			s.pods("large", 2, "4", on(n), func(p *corev1.Pod) { p.Spec.Priority = new(int32(1)) })
			s.pods("small", 4, "3", on(n))
			s.settings.ScaleDown.Consolidation.MinSaving = 0
			s.decide(0).want("cheap+2").annotate(n).restart().decide(time.Second).want().wantRecords("dear-0")
		}},
		{"it is awaited even if the pods could squeeze in elsewhere", func(s *scene) {
			begin(s)
			s.settings.Fleet.Group.ScaleDownUnneededTime = time.Minute
			s.pod("full", "30", on(s.node(s.group("roomy", "36", 1))))
			s.restart().decide(time.Second).want().decide(time.Second).want().boot(s.groups[1])
			s.decide(time.Second).want("-small-0", "-small-1")
		}},
		{"a crash with only some nodes tainted finishes the step", func(s *scene) {
			nodes := begin(s)
			s.boot(s.groups[1])
			s.decide(time.Second).want("-small-0", "-small-1").input.Removing = map[string]bool{"small-0": false, "small-1": false}
			draining(nodes[0])
			s.decide(time.Second).want().wantRecords("small-0", "small-1").annotate(nodes...).restart().input.Removing = nil
			s.decide(time.Second).want("-small-0", "-small-1")
		}},
		{"the records end when a removal fails", func(s *scene) {
			begin(s)
			s.boot(s.groups[1])
			s.decide(time.Second).want("-small-0", "-small-1").input.Removing = map[string]bool{"small-0": true}
			s.decide(time.Second).want().wantNoStep()
		}},
		{"a step that this process dropped is not taken up from its records", func(s *scene) {
			begin(s)
			b := s.budget("web", "web", 0)
			s.decide(time.Second).wantNoStep().drop(b)
			s.decide(time.Second).want().wantNoStep()
		}},
		{"a step whose order never landed is dropped", func(s *scene) {
			begin(s)
			s.groups[1].Target = 0
			s.restart().decide(time.Second).want().wantNoStep()
		}},
		{"so is one after consolidation was turned off", func(s *scene) {
			begin(s)
			s.restart().settings.ScaleDown.Consolidation.Enabled = false
			s.decide(time.Second).want().wantNoStep()
		}},
		{"and one with more nodes than a step may take", func(s *scene) {
			begin(s)
			s.restart().settings.ScaleDown.MaxRemovals = 1
			s.decide(time.Second).want().wantNoStep()
		}},
		{"of many records, one is taken up", func(s *scene) {
			for _, n := range begin(s) {
				n.Annotations[cluster.CommandAnnotation] = strings.Replace(n.Annotations[cluster.CommandAnnotation], `"small-0","small-1"`, `"`+n.Name+`"`, 1)
			}
			s.restart().decide(time.Second).wantRecords("small-0")
		}},
		{"a record on nodes that are no longer managed holds nothing up", func(s *scene) {
			for _, n := range begin(s) {
				taint(n, cluster.RemovalTaint)
			}
			s.groups[0].Instances, s.groups[0].Target = nil, 0
			s.restart().decide(time.Second).wantNoStep()
		}},
		{"a node that is opted out of a step is said to stay for that", func(s *scene) {
			begin(s)[0].Annotations[cluster.ScaleDownDisabledAnnotation] = "true"
			s.decide(time.Second).wantNoStep().wantKept("small-0", reason.OptedOut, "scale-down-disabled")
		}},
		{"the record is no part of a template", func(s *scene) {
			begin(s)
			if notes := s.decide(time.Second).plan.Groups[1].Template.Node.Object.Annotations; len(notes) > 0 {
				s.t.Errorf("the template has %v", notes)
			}
		}},
		{"a half-written one is dropped", func(s *scene) {
			begin(s)[1].Annotations = nil
			s.restart().decide(time.Second).want().wantNoStep()
		}},
	}
	for name, edit := range map[string][2]string{
		"has expired":            {"12:30:00", "12:00:01"},
		"outlasts any wait":      {"2026-03-02T12:30:00Z", "2099-01-01T00:00:00Z"},
		"has no beginning":       {`"since"`, `"other"`},
		"saves beyond reason":    {`"hourlySaving":0.5`, `"hourlySaving":1e308`},
		"has an endless message": {"consolidation replaces", strings.Repeat("x", 1000)},
		"is malformed":           {"}", ""},
		"has another version":    {`"version":1`, `"version":2`},
		"has an unknown cause":   {`"consolidated"`, `"empty"`},
		"names a node twice":     {`["small-0",`, `["small-0","small-0",`},
		"names an unknown node":  {`["small-0",`, `["small-0","gone",`},
		"names no node":          {`["small-0","small-1"]`, `[]`},
	} {
		stories = append(stories, story{"a record that " + name + " is dropped", func(s *scene) {
			for _, n := range begin(s) {
				n.Annotations[cluster.CommandAnnotation] = strings.Replace(n.Annotations[cluster.CommandAnnotation], edit[0], edit[1], 1)
			}
			s.restart().decide(time.Second).want().wantNoStep()
		}})
	}
	tell(t, stories)
}

func TestPodsDoNotMoveTwice(t *testing.T) {
	tell(t, []story{
		{"a replacement rests for six unneeded times", func(s *scene) {
			old := s.oversized()
			s.settings.Fleet.Group.ScaleDownUnneededTime = 10 * time.Minute
			n := s.decide(0).want("cheap+1").boot(s.groups[1])
			s.decide(time.Second).want("-dear-0").terminate(s.groups[0], old)
			for _, o := range s.objects {
				if pod, ok := o.(*corev1.Pod); ok {
					on(n)(pod)
				}
			}
			s.group("cheaper", "6", 2)
			s.decide(59 * time.Minute).want().wantSearchWake(time.Minute).decide(time.Minute).want("cheaper+1")
		}},
		{"the nodes of later steps are soft-tainted until a minute after this one", func(s *scene) {
			nodes := s.consolidating().nodes(s.group("dear", "10", 10), 2)
			s.group("cheap", "6", 5)
			for _, n := range nodes {
				s.pod("web", "6", on(n))
			}
			s.settings.ScaleDown.MaxRemovals = 1
			marked := func(want bool) {
				if _, got := s.plan.SoftTainted["dear-1"]; got != want {
					s.t.Fatalf("soft-tainted at %v: %v", s.input.Now, s.plan.SoftTainted)
				}
			}
			s.decide(0).want("cheap+1").boot(s.groups[1])
			marked(true)
			s.decide(5 * time.Minute).want("-dear-0").input.Removing = map[string]bool{"dear-0": true}
			s.decide(59 * time.Second)
			marked(true)
			s.decide(time.Second)
			marked(false)
		}},
	})
}

func TestSearch(t *testing.T) {
	tell(t, []story{
		{"the rotation comes to the least wasteful node, with the clock standing still", func(s *scene) {
			for _, n := range s.consolidating().nodes(s.group("stuck", "10", 1, "pool", "stuck"), 47) {
				s.pod("web", "6", on(n), selecting("pool", "stuck"))
			}
			s.pod("big", "20", on(s.node(s.group("dear", "20", 10))))
			s.group("cheap", "20", 9)
			s.groups[0].Price.Hourly, s.settings.ScaleDown.MaxRemovals = 5, 1
			covered := s.decide(0).want().search.Coverage
			for covered < 1 && s.search.Proposal == nil {
				covered += s.decide(0).search.Coverage
			}
			s.want("cheap+1")
		}},
		{"it comes to every offset whatever the number of nodes", func(s *scene) {
			for _, n := range s.consolidating().nodes(s.group("g", "10", 1), 32) {
				s.pod("web", "6", on(n))
			}
			offsets := map[int]bool{}
			for range 32 {
				offsets[s.decide(0).search.Cursor%32] = true
			}
			if len(offsets) != 32 {
				s.t.Errorf("offsets = %v", offsets)
			}
		}},
		{"with nothing to search it is complete, and time changes nothing", func(s *scene) {
			s.consolidating().group("g", "4", 1)
			if found := s.decide(0).search; found.Coverage != 1 || !found.Wake.IsZero() {
				s.t.Errorf("found %+v", found)
			}
		}},
		{"it wakes when a node is old enough", func(s *scene) {
			s.oversized()
			s.settings.Fleet.Group.ScaleDownUnneededTime = 3 * time.Hour
			s.decide(0).want().wantSearchWake(time.Hour).decide(time.Hour).want("cheap+1")
		}},
		{"when a pause ends", func(s *scene) {
			s.oversized()
			s.input.Failures = []fleet.Failure{{Group: "dear", Node: "gone"}}
			s.decide(0).decide(time.Minute).want().wantSearchWake(2 * time.Minute).decide(2 * time.Minute).want("cheap+1")
		}},
		{"and when a window opens", func(s *scene) {
			s.oversized()
			w, _ := disrupt.ParseWindow("Sun 13:30-14:00 Europe/Berlin")
			s.settings.ScaleDown.Consolidation.Windows = []disrupt.Window{w}
			const wait = 6*24*time.Hour + 30*time.Minute
			s.decide(0).want().wantSearchWake(wait).decide(wait).want("cheap+1")
		}},
	})
}

func TestPlanWakesForEveryTimer(t *testing.T) {
	tell(t, []story{
		{"a system pod stops blocking", func(s *scene) {
			s.eager().twoNodes(func(p *corev1.Pod) { p.Namespace = metav1.NamespaceSystem })
			s.decide(0).want().wantWake(time.Hour - time.Second).decide(s.plan.Wake.Sub(s.input.Now)).want("-g-0")
		}},
		{"a pod lingers", func(s *scene) {
			s.eager().twoNodes(requesting("cpu", "3"), func(p *corev1.Pod) { p.DeletionTimestamp = &metav1.Time{Time: s.input.Now} })
			s.decide(0).want().wantWake(30 * time.Second).decide(s.plan.Wake.Sub(s.input.Now)).want("-g-0")
		}},
		{"a node settles, and becomes the template", func(s *scene) {
			g := s.group("g", "4", 1)
			g.Target = 1
			s.boot(g).Labels["late"] = "yes"
			s.pods("web", 2, "3", selecting("late", "yes"))
			s.decide(30 * time.Second).want().wantWake(30 * time.Second).decide(s.plan.Wake.Sub(s.input.Now)).want("g+1")
		}},
	})
}
