package plan_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/plan/placement"
	"github.com/davit/davit/internal/plan/scaleup"
	"github.com/davit/davit/provider"
)

const hostKey = corev1.LabelHostname

func TestPurchases(t *testing.T) {
	tell(t, []story{
		{"the cheapest mix spans groups", func(s *scene) {
			s.group("small", "2", 1.2)
			s.group("big", "8", 4)
			s.pods("web", 5, "2")
			s.decide(0).want("big+1", "small+1").decide(time.Second).want()
		}},
		{"with no prices, size is the cost", func(s *scene) {
			s.group("a-big", "16", 0).Price = nil
			s.group("b-small", "4", 0).Price = nil
			s.pod("web", "3")
			if !s.decide(0).want("b-small+1").plan.Cost.Estimated {
				s.t.Error("the cost is not marked as estimated")
			}
		}},
		{"the price file beats the provider", func(s *scene) {
			s.group("a", "4", 1)
			s.group("b", "4", 2, corev1.LabelInstanceTypeStable, "discounted")
			s.settings.Fleet.Prices.InstanceTypes = map[string]float64{"discounted": 0.5}
			s.pod("web", "3")
			s.decide(0).want("b+1")
		}},
		{"spare room on a node on its way is used", func(s *scene) {
			s.group("g", "4", 1)
			s.pod("web", "2")
			s.decide(0).want("g+1").pod("api", "2")
			s.decide(time.Second).want().wantPod("api-0", plan.AwaitsNode, "")
		}},
		{"nodes on their way are packed anew before more are bought", func(s *scene) {
			s.group("g", "10", 1)
			s.pods("small", 4, "3")
			s.decide(0).want("g+2").pods("large", 2, "4")
			s.decide(time.Second).want()
		}},
		{"unless over 3,000 pods wait for them", func(s *scene) {
			s.group("g", "10", 1)
			s.group("dense", "1", 1, "pool", "dense").Template.Status.Allocatable = resources("cpu", "1", "pods", "3000")
			s.pods("tiny", 2997, "0", selecting("pool", "dense"))
			s.pods("small", 4, "3")
			s.decide(0).want("g+2", "dense+1").pods("large", 2, "4")
			s.decide(time.Second).want("g+1")
		}},
		{"a little more is paid for a node that the pods on their way cannot spoil", func(s *scene) {
			s.group("big", "16", 1.6)
			s.group("small", "4", 0.5)
			s.pods("first", 12, "5")
			// Two small nodes would hold these for less. But the scheduler may put one beside two of
			// the first on a big node, which leaves a third of those with no place.
			s.decide(0).want("big+4").pods("second", 2, "4")
			s.decide(time.Second).want("big+1")
		}},
		{"but not if pods are steered", func(s *scene) {
			s.settings.Placement.Hints = true
			s.group("g", "10", 1)
			s.pods("first", 26, "6")
			s.decide(0).want("g+26").pods("second", 2, "5")
			s.decide(time.Second).want("g+1")
		}},
		{"a step's replacement is not given away", func(s *scene) {
			s.pair()
			s.decide(0).want("big+1").pod("large", "6")
			s.decide(time.Second).want("big+1")
		}},
		{"a restart buys nothing twice", func(s *scene) {
			s.settings.Placement.Hints = true
			s.group("a", "16", 1)
			s.group("b", "7", 0.45)
			for i := range 12 {
				s.pods(fmt.Sprint("app", i), 3+i*5%11, fmt.Sprint(700+i*613%5000, "m"))
			}
			s.decide(0).input.Memory = nil
			s.decide(time.Second).want()
		}},
		{"even if spread would lead a new packing to other zones", func(s *scene) {
			s.settings.Placement.Hints = true
			s.group("a", "10", 10, zoneKey, "a")
			s.group("b", "7", 8, zoneKey, "b")
			s.pod("api", "5")
			s.pods("web", 8, "4")
			s.pod("db", "7", spreadOver(zoneKey, 1))
			s.pods("cache", 4, "6")
			s.decide(0).input.Memory = nil
			s.decide(time.Second).want()
		}},
		{"or if a new packing would cost only a little", func(s *scene) {
			s.group("a", "10", 10, zoneKey, "a")
			s.group("b", "7", 8, zoneKey, "b")
			s.pods("db", 9, "7", spreadOver(zoneKey, 1))
			s.pods("api", 3, "4")
			s.pods("web", 5, "4")
			s.decide(0).input.Memory = nil
			s.decide(time.Second).want()
		}},
		{"anti-affinity gets a node for each pod", func(s *scene) {
			s.group("g", "4", 1)
			s.pods("web", 3, "100m", avoiding("web", hostKey))
			s.pods("api", 2, "100m", avoiding("web", hostKey))
			s.decide(0).want("g+4")
		}},
		{"anti-affinity over zones runs out of zones", func(s *scene) {
			s.group("a", "4", 1, zoneKey, "a")
			s.group("b", "4", 2, zoneKey, "b")
			s.pods("db", 3, "1", avoiding("db", zoneKey))
			s.decide(0).want("a+1", "b+1").wantPod("db-2", plan.Unplaced, "anti-affinity keeps it from pod default/db-0")
		}},
		{"spread opens no zone that it does not need", func(s *scene) {
			s.group("a", "4", 1, zoneKey, "a")
			s.group("b", "4", 1, zoneKey, "b")
			s.pods("web", 4, "500m", spreadOver(zoneKey, 1))
			s.decide(0).want("a+1")
		}},
		{"spread over hosts counts the full nodes", func(s *scene) {
			s.pod("full", "4", on(s.node(s.group("g", "4", 1))))
			s.pods("web", 3, "100m", spreadOver(hostKey, 1))
			s.decide(0).want("g+3")
		}},
		{"pods that must share a node get one that holds them both", func(s *scene) {
			s.group("small", "4", 1)
			s.group("big", "8", 3)
			s.pod("cache", "3")
			s.pod("web", "3", joining("cache", hostKey))
			s.decide(0).want("big+1")
		}},
		{"so do replicas that must all be together", func(s *scene) {
			s.group("small", "4", 1)
			s.group("big", "8", 3)
			s.pods("pair", 2, "4", joining("pair", hostKey))
			s.decide(0).want("big+1")
		}},
		{"several apps that each keep together are not split to fill a node", func(s *scene) {
			s.group("g", "5", 1)
			for _, app := range []string{"a", "b", "c", "d"} {
				s.pods(app, 2, "1", joining(app, hostKey))
			}
			if n := s.decide(0).want("g+2").count(plan.GetsNode); n != 8 {
				s.t.Errorf("%d pods get nodes", n)
			}
		}},
		{"followers are shared out among the pods that they follow", func(s *scene) {
			s.group("g", "8", 1)
			s.pods("cache", 4, "3")
			s.pods("web", 4, "1", joining("cache", hostKey))
			s.decide(0).want("g+2")
		}},
		{"pods that follow others into a zone use the room beside them", func(s *scene) {
			s.group("g", "8", 1, zoneKey, "a")
			s.pods("db", 4, "1")
			s.pods("web", 4, "1", joining("db", zoneKey))
			s.decide(0).want("g+1")
		}},
		{"the last node is bought even if its best packing leaves out the pod that the rest follow", func(s *scene) {
			s.group("g", "4", 1, zoneKey, "a").Max = 1
			s.pod("db", "1", spreadOver(zoneKey, 1))
			s.pods("batch", 3, "4")
			s.pods("web", 4, "2", joining("db", zoneKey))
			s.decide(0).want("g+1")
		}},
		{"spread pods fill the nodes of all zones in turn", func(s *scene) {
			s.group("a", "4", 5, zoneKey, "a")
			s.group("b", "6", 5, zoneKey, "b")
			s.pods("web", 38, "1", spreadOver(zoneKey, 1))
			s.pod("batch", "2", avoiding("web", hostKey))
			s.decide(0).want("a+6", "b+4")
		}},
		{"a chain of pods that each need the last gets six rounds in one plan, and the rest in the next", func(s *scene) {
			s.group("small", "4", 1, zoneKey, "a")
			s.pod("link0", "4")
			for i := range 9 {
				stage := fmt.Sprint("stage", i)
				s.pod(stage, "3", joining(fmt.Sprint("link", i), zoneKey))
				s.pod(fmt.Sprint("link", i+1), "1", joining(stage, hostKey))
			}
			s.decide(0).want("small+6").decide(time.Second).want("small+4")
		}},
		{"pods that must share a zone get the cheapest", func(s *scene) {
			s.group("a", "4", 2, zoneKey, "a")
			s.group("b", "4", 1, zoneKey, "b")
			s.pods("web", 2, "3", joining("web", zoneKey))
			s.decide(0).want("b+2")
		}},
		{"affinity follows a pending pod into its zone", func(s *scene) {
			s.group("a", "4", 1, zoneKey, "a")
			s.group("b", "4", 2, zoneKey, "b")
			s.pod("db", "3", selecting(zoneKey, "b"))
			s.pod("web", "3", joining("db", zoneKey))
			s.decide(0).want("b+2")
		}},
		{"a node that small pods would take is ordered after theirs", func(s *scene) {
			s.group("small", "4", 1).Max = 200
			s.group("huge", "64", 40)
			s.pods("web", 100, "3900m")
			s.pods("train", 2, "63")
			s.decide(0).want("small+100", "huge+2 later").decide(time.Minute).want().wantPod("train-0", plan.Postponed, "other pods would take it")
			for _, o := range s.objects {
				if pod, ok := o.(*corev1.Pod); ok && pod.Labels["app"] == "web" {
					on(s.boot(s.groups[0]))(pod)
				}
			}
			s.decide(time.Second).want("huge+2")
		}},
		{"nothing is bought while pods are still arriving", func(s *scene) {
			s.group("g", "4", 1)
			s.pod("web", "1")
			s.input.HoldPurchases = true
			s.decide(0).want().wantPod("web-0", plan.Postponed, "more pods")
		}},
		{"a zero-or-max group grows whole", func(s *scene) {
			g := s.group("g", "4", 1)
			g.Max, g.Options.ZeroOrMaxNodeScaling = 4, new(true)
			s.pod("web", "1")
			s.decide(0).want("g+4")
		}},
		{"of two, the one that is cheaper as a whole", func(s *scene) {
			a, b := s.group("a", "4", 1), s.group("b", "4", 2)
			a.Max, a.Options.ZeroOrMaxNodeScaling = 8, new(true)
			b.Max, b.Options.ZeroOrMaxNodeScaling = 2, new(true)
			s.pod("web", "1")
			s.decide(0).want("b+2")
		}},
		{"an unreadable group stops no other", func(s *scene) {
			s.group("bad", "4", 1, "pool", "bad").Err = errors.New("denied")
			s.group("good", "4", 2)
			s.pod("web", "3")
			s.pod("pinned", "3", selecting("pool", "bad"))
			s.decide(0).want("good+1").wantPod("pinned-0", plan.Unplaced, "denied")
		}},
		{"a DaemonSet that is too large rules its group out", func(s *scene) {
			s.group("small", "1", 1)
			s.daemonSet("agent", "2")
			s.pod("web", "0")
			s.decide(0).want().wantPod("web-0", plan.Unplaced, "default/agent")
		}},
		{"a preview bounds the price from below", func(s *scene) {
			s.group("g", "4", 1)
			s.pods("web", 5, "3")
			s.input.Preview = true
			if got, want := s.decide(0).plan.Cost, (plan.Cost{After: 5, Purchase: 5, LowerBound: 5}); got != want {
				s.t.Errorf("cost = %+v, want %+v", got, want)
			}
		}},
	})
}

func TestDemand(t *testing.T) {
	untried := func(p *corev1.Pod) { p.Status.Conditions, p.Spec.SchedulerName = nil, "batch" }
	for _, c := range []struct {
		name  string
		pod   podEdit
		set   func(*plan.Settings)
		fate  plan.Fate
		words string
	}{
		{"expendable", priority(-11), nil, plan.Ignored, "below the cutoff"},
		{"above a lowered cutoff", priority(-11), func(s *plan.Settings) { s.Drainability.PriorityCutoff = -20 }, plan.GetsNode, ""},
		{"untried", untried, nil, plan.Ignored, "has not tried"},
		{"untried by a bypassed scheduler", untried, func(s *plan.Settings) { s.Placement.Demand.BypassedSchedulers = []string{"batch"} }, plan.GetsNode, ""},
		{"of a scheduler that is not allowed", priority(0), func(s *plan.Settings) { s.Placement.Demand.AllowedSchedulers = []string{"batch"} }, plan.Ignored, "not among"},
		{"gated", func(p *corev1.Pod) { p.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "quota"}} }, nil, plan.Ignored, "gate"},
		{"younger than the flag", priority(0), func(s *plan.Settings) { s.Placement.Demand.MinAge = time.Minute }, plan.Postponed, "12:00:59"},
		{"younger than its own delay", annotated(cluster.ScaleUpDelayAnnotation, "2m"), nil, plan.Postponed, "12:01:59"},
		{"with a DRA claim", func(p *corev1.Pod) { p.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu"}} }, nil, plan.Unplaced, "unknown"},
		{"with a TPU request", requesting("cloud-tpus.google.com/v3", "8"), nil, plan.GetsNode, ""},
		{"nominated", func(p *corev1.Pod) { p.Status.NominatedNodeName = "g-0" }, nil, plan.Ignored, "making room"},
		{"nominated to a node that is gone", func(p *corev1.Pod) { p.Status.NominatedNodeName = "gone" }, nil, plan.GetsNode, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newScene(t)
			s.pod("full", "4", on(s.node(s.group("g", "4", 1))))
			if s.pod("web", "1", c.pod); c.set != nil {
				c.set(&s.settings)
			}
			s.decide(0).wantPod("web-0", c.fate, c.words)
		})
	}
	tell(t, []story{
		{"expendable pods make way, but only for a pod that preempts", func(s *scene) {
			s.pod("filler", "4", on(s.node(s.group("g", "4", 1))), priority(-100))
			pod := s.pod("web", "3")
			s.decide(0).want()
			pod.Spec.PreemptionPolicy = new(corev1.PreemptNever)
			s.decide(0).want("g+1")
		}},
		{"proactive scale-up counts replicas up to its limit", func(s *scene) {
			s.group("g", "4", 1)
			s.pod("web", "3")
			s.objects[1].(*appsv1.ReplicaSet).Spec.Replicas = new(int32(10))
			s.settings.Placement.Demand.Proactive, s.settings.Placement.Demand.ProactiveLimit = true, 4
			s.decide(0).want("g+4")
		}},
		{"the scheduler's ignored resources are ignored", func(s *scene) {
			s.group("g", "4", 1)
			s.pod("web", "1", requesting("example.com/licence", "1"))
			s.decide(0).want().settings.Placement.Scheduler.Fit.IgnoredResourceGroups = []string{"example.com"}
			s.decide(0).want("g+1")
		}},
	})
}

func TestLimits(t *testing.T) {
	for _, c := range []struct {
		name, words string
		set         func(*scene)
	}{
		{"group", "maximum of 3", func(s *scene) { s.groups[0].Max = 3 }},
		{"nodes", "3 nodes", func(s *scene) { s.settings.Placement.Limits.MaxNodes = 3 }},
		{"cores", "15 cores", func(s *scene) { s.settings.Placement.Limits.Cores.Max = 15 }},
		{"memory", "200 GiB", func(s *scene) { s.settings.Placement.Limits.Memory.Max = 200 << 30 }},
		{"GPUs", "6 t4 GPUs", func(s *scene) { s.settings.Placement.Limits.GPUs = map[string]placement.Range{"t4": {Max: 6}} }},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newScene(t)
			g := s.group("g", "4", 1, "gpu", "t4")
			g.Template.Status.Allocatable, s.input.Cloud.Labels.GPU = resources("cpu", "4", "memory", "64Gi", "nvidia.com/gpu", "2"), "gpu"
			g.Target = 1 // on its way
			c.set(s)
			s.pods("low", 3, "3")
			s.pods("urgent", 3, "3", priority(9))
			s.decide(0).want("g+2").wantPod("low-0", plan.Unplaced, c.words).decide(time.Second).want().wantPod("urgent-2", plan.AwaitsNode, "")
		})
	}
	tell(t, []story{
		{"a cap on nodes buys large ones", func(s *scene) {
			s.group("small", "2", 1)
			s.group("big", "8", 5)
			s.settings.Placement.Limits.MaxNodes = 2
			s.pods("web", 8, "2")
			s.decide(0).want("big+2")
		}},
		{"one decision is capped", func(s *scene) {
			s.group("g", "4", 1)
			s.settings.Placement.Limits.MaxNodesAtOnce = 2
			s.pods("web", 3, "3")
			s.decide(0).want("g+2").decide(time.Second).want("g+1")
		}},
		{"the minimum is enforced on request, and its nodes are used", func(s *scene) {
			s.group("cheap", "4", 1)
			s.group("g", "4", 2).Min = 2
			s.decide(0).want().settings.ScaleUp.EnforceMinSize = true
			s.pod("web", "3")
			s.decide(0).want("g+2")
		}},
		{"growth from no ready node can be turned off", func(s *scene) {
			s.group("g", "4", 1)
			s.settings.Fleet.Health.GrowFromZero = false
			s.pod("web", "1")
			s.decide(0).want().wantPod("web-0", plan.Unplaced, "no ready node")
		}},
	})
}

func TestExpanders(t *testing.T) {
	for chain, want := range map[string][]string{
		"":                     {"cheap+4"},
		"price":                {"cheap+4"},
		"least-nodes":          {"huge+1"},
		"least-waste":          {"snug+2"},
		"most-pods,price":      {"cheap+4"},
		"priority":             {"capped+1", "snug+2"},
		"priority,least-nodes": {"capped+1", "huge+1"},
		"grpc":                 {"huge+1"},
	} {
		t.Run(chain, func(t *testing.T) {
			s := newScene(t)
			s.group("capped", "3500m", 2).Max = 1
			s.group("cheap", "4", 1)
			s.group("snug", "6", 3)
			s.group("huge", "32", 20)
			s.pods("web", 4, "3")
			s.input.Priorities, _ = scaleup.ParsePriorities("50: [capped]\n10: [snug, '^h.*e']")
			s.input.Advisor = func([]scaleup.Option) []string { return []string{"huge"} }
			s.settings.ScaleUp.Expanders, _ = scaleup.ParseExpanders(chain)
			s.decide(0).want(want...)
		})
	}
	tell(t, []story{
		{"random picks one group, and the same one again", func(s *scene) {
			s.settings.ScaleUp.Expanders = []scaleup.Expander{scaleup.RandomExpander}
			for i := range 5 {
				s.group(fmt.Sprint("g", i), "4", 1)
			}
			s.pods("web", 3, "3")
			first := plan.Make(s.look(), s.settings).ScaleUps[0].Group
			s.decide(0).want(first + "+3")
		}},
		{"balancing adds the groups that are like the chosen one, unless they rank lower", func(s *scene) {
			s.settings.ScaleUp.Balance.Enabled, s.settings.ScaleUp.Expanders = true, []scaleup.Expander{scaleup.RandomExpander}
			s.group("a", "4", 1, zoneKey, "a")
			s.group("b", "4", 1, zoneKey, "b")
			s.pods("web", 2, "3")
			s.decide(0).want("a+1", "b+1").pods("api", 2, "3")
			s.settings.ScaleUp.Expanders = []scaleup.Expander{scaleup.PriorityExpander}
			s.input.Priorities, _ = scaleup.ParsePriorities("{2: [a], 1: [b]}")
			s.decide(0).want("a+2")
		}},
		{"a gRPC expander may refuse", func(s *scene) {
			s.settings.ScaleUp.Expanders, s.input.Advisor = []scaleup.Expander{scaleup.GRPCExpander}, func([]scaleup.Option) []string { return nil }
			s.group("g", "4", 1)
			s.pod("web", "3")
			s.decide(0).want().wantPod("web-0", plan.Unplaced, "expander")
		}},
		{"bad priorities warn and fall to cost", func(s *scene) {
			s.settings.ScaleUp.Expanders = []scaleup.Expander{scaleup.PriorityExpander}
			s.input.Priorities, _ = scaleup.ParsePriorities(`{1: ["("]}`)
			s.group("a", "4", 2)
			s.group("b", "4", 1)
			s.pod("web", "3")
			s.decide(0).want("b+1").wantWarning("is invalid")
		}},
	})
	for _, chain := range []string{"cheapest", "price,price", "random,price", "price,"} {
		if _, err := scaleup.ParseExpanders(chain); err == nil {
			t.Errorf("ParseExpanders(%q) gave no error", chain)
		}
	}
}

func TestBalancing(t *testing.T) {
	even, lopsided := []string{"a+1", "b+3"}, []string{"a+4"}
	extra := func(_ *scene, b *provider.Group) { b.Template.Labels["team"] = "x" }
	size := func(cpu, memory string, allocatableOnly bool) func(*scene, *provider.Group) {
		return func(_ *scene, b *provider.Group) {
			if allocatableOnly {
				b.Template.Status.Capacity = b.Template.Status.Allocatable
			}
			b.Template.Status.Allocatable = resources("cpu", cpu, "memory", memory, "pods", "110")
		}
	}
	for _, c := range []struct {
		name   string
		differ func(*scene, *provider.Group)
		set    func(*scaleup.BalanceSettings)
		want   []string
	}{
		{"similar groups even out", size("4", "63.5Gi", false), nil, even},
		{"unless it is off", size("4", "64Gi", false), func(b *scaleup.BalanceSettings) { b.Enabled = false }, lopsided},
		{"a label sets them apart", extra, nil, lopsided},
		{"an ignored label does not", extra, func(b *scaleup.BalanceSettings) { b.IgnoredLabels = []string{"team"} }, even},
		{"nor one that the provider ignores", func(s *scene, b *provider.Group) {
			extra(s, b)
			s.input.Cloud.Labels.BalancingIgnored = []string{"team"}
		}, nil, even},
		{"named labels replace the comparison", size("4", "32Gi", false), func(b *scaleup.BalanceSettings) { b.OnlyLabels = []string{corev1.LabelOSStable} }, even},
		{"memory beyond its ratio", size("4", "62Gi", false), nil, lopsided},
		{"memory within a wider ratio", size("4", "62Gi", false), func(b *scaleup.BalanceSettings) { b.MemoryRatio = 0.04 }, even},
		{"allocatable beyond its ratio", size("3900m", "64Gi", true), func(b *scaleup.BalanceSettings) { b.AllocatableRatio = 0.01 }, lopsided},
		{"free room beyond its ratio", size("3900m", "64Gi", true), func(b *scaleup.BalanceSettings) { b.FreeRatio = 0.01 }, lopsided},
		{"a partner must take the pods", func(_ *scene, b *provider.Group) { taint(b.Template, "reserved") }, nil, lopsided},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newScene(t)
			if s.settings.ScaleUp.Balance.Enabled = true; c.set != nil {
				c.set(&s.settings.ScaleUp.Balance)
			}
			for _, n := range s.nodes(s.group("a", "4", 1, zoneKey, "a"), 2) {
				s.pod("old", "3", on(n))
			}
			c.differ(s, s.group("b", "4", 1.1, zoneKey, "b"))
			s.pods("web", 4, "3")
			s.decide(0).want(c.want...)
		})
	}
}

func TestHints(t *testing.T) {
	tell(t, []story{
		{"a node's pods are named once it registers, and it is ready but for the hold", func(s *scene) {
			s.settings.Placement.Hints = true
			g := s.group("g", "4", 1)
			s.pods("web", 2, "2")
			s.decide(0).want("g+1")
			taint(s.boot(g), cluster.HoldTaint)
			if h := s.decide(time.Second).want().plan.Hints; len(h) != 1 || !h[0].Ready || len(h[0].Pods) != 2 {
				s.t.Errorf("hints = %+v", h)
			}
		}},
		{"soft spread shapes the packing, and such pods are left to the scheduler", func(s *scene) {
			s.settings.Placement.Hints = true
			s.group("a", "4", 1, zoneKey, "a")
			b := s.group("b", "4", 1.1, zoneKey, "b")
			s.pods("web", 4, "2", spreadOver(zoneKey, 1), func(p *corev1.Pod) { p.Spec.TopologySpreadConstraints[0].WhenUnsatisfiable = corev1.ScheduleAnyway })
			s.decide(0).want("a+1", "b+1")
			taint(s.boot(b), cluster.HoldTaint)
			if h := s.decide(time.Second).plan.Hints; len(h) != 1 || len(h[0].Pods) != 0 {
				s.t.Errorf("hints = %+v", h)
			}
		}},
	})
}

func TestSameInputSamePlan(t *testing.T) {
	in, settings := largeCluster(t, scale{nodes: 100, pending: 400, underused: true}), plan.Defaults()
	in.Preview = true
	digest := func() string {
		p := plan.Make(in, settings)
		var b []byte
		for _, up := range p.ScaleUps {
			b = fmt.Appendln(b, up.Group, up.To, up.Later, up.Pods)
		}
		for _, r := range p.Removals {
			b = fmt.Appendln(b, r.Node.Name)
		}
		return fmt.Sprint(string(b), p.Kept, p.Cost)
	}
	first := digest()
	for range 3 {
		if diff := cmp.Diff(first, digest()); diff != "" {
			t.Fatal(diff)
		}
	}
}
