package plan_test

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/reason"
	"github.com/davit/davit/provider"
)

var stockOut = &provider.Failure{Code: "Stockout", Message: "no capacity", OutOfCapacity: true}

func TestFailedLaunches(t *testing.T) {
	addInstance := func(g *provider.Group, failure *provider.Failure) {
		g.Target, g.Instances = max(1, g.Target), append(g.Instances, provider.Instance{ID: "unregistered", State: provider.Creating, Failure: failure})
	}
	tell(t, []story{
		{"a stock-out falls back in the same plan, even at the cluster's limit", func(s *scene) {
			spot := s.group("spot", "4", 1)
			s.group("demand", "4", 3)
			s.settings.Placement.Limits.MaxNodes = 1
			s.pod("web", "3")
			s.decide(0).want("spot+1")
			addInstance(spot, stockOut)
			s.decide(time.Second).want("discard unregistered", "demand+1")
		}},
		{"a failure with no instance is withdrawn at once", func(s *scene) {
			spot := s.group("spot", "4", 1)
			s.group("demand", "4", 3)
			s.pod("web", "3")
			s.decide(0).want("spot+1")
			spot.Failure = stockOut
			s.decide(time.Second).want("withdraw spot to 0", "demand+1")
		}},
		{"backoff doubles to its cap, and is forgotten", func(s *scene) {
			g := s.group("g", "4", 1)
			s.settings.Fleet.Health.MaxBackoff = 15 * time.Minute
			s.pod("web", "3")
			s.decide(0)
			for _, wait := range []time.Duration{5 * time.Minute, 10 * time.Minute, 15 * time.Minute} {
				g.Target, s.input.Failures = 0, []fleet.Failure{{Group: "g", Code: "Quota"}}
				s.decide(0).want().decide(wait-time.Second).want().wantPod("web-0", plan.Unplaced, "Quota").decide(time.Second).want("g+1")
			}
			if left := s.decide(3 * time.Hour).plan.Memory.Backoffs["g"]; left.Length > 5*time.Minute {
				s.t.Errorf("backoff = %+v", left)
			}
		}},
		{"failures in a row double it only once", func(s *scene) {
			s.group("g", "4", 1)
			s.pod("web", "3")
			s.input.Failures = slices.Repeat([]fleet.Failure{{Group: "g", Code: "Quota"}}, 3)
			s.decide(0).want().decide(5 * time.Minute).want("g+1")
		}},
		{"when all groups have failed a pod, the one that did so first is tried again", func(s *scene) {
			s.group("a", "4", 1)
			s.group("b", "4", 1)
			s.pod("web", "3")
			s.input.HoldPurchases = true
			for _, id := range []string{"b", "a"} {
				s.input.Failures = []fleet.Failure{{Group: id, Code: "Quota"}}
				s.decide(time.Minute)
			}
			s.input.HoldPurchases = false
			s.decide(time.Hour).want("b+1")
		}},
		{"an absurd target is believed only up to the maximum, and to 50,000", func(s *scene) {
			g := s.group("g", "4", 1)
			g.Target = 60000
			for most, want := range map[int]int{3: 3, 60000: 50000} {
				g.Max = most
				if got := fleet.New(fleet.Input{Cluster: s.look().Cluster, Cloud: s.look().Cloud}, &s.settings.Fleet, fleet.Memory{}).Groups[0].Upcoming; got != want {
					s.t.Errorf("with a maximum of %d, %d nodes are awaited", most, got)
				}
			}
		}},
		{"an outage is retried within seconds", func(s *scene) {
			s.group("g", "4", 1)
			s.pod("web", "3")
			s.input.Failures = []fleet.Failure{{Group: "g", Transient: true}}
			s.decide(0).want().decide(5 * time.Second).want("g+1")
		}},
		{"an unregistered machine goes after the provision time", func(s *scene) {
			addInstance(s.group("g", "4", 1), nil)
			s.decide(0).decide(14 * time.Minute).want().decide(time.Minute).want("discard unregistered")
		}},
		{"the minimum keeps useless machines unless forced", func(s *scene) {
			g := s.group("g", "4", 1)
			g.Min = 1
			addInstance(g, nil)
			s.decide(0).decide(time.Hour).want().settings.Fleet.Health.ForceDeleteUnregistered = true
			s.decide(0).want("discard unregistered")
			g.Instances[0].Failure = stockOut
			s.decide(0).want().settings.Fleet.Health.ForceDeleteFailed = true
			s.decide(0).want("discard unregistered")
		}},
		{"instances are spared while a node that the provider claims matches none", func(s *scene) {
			g := s.group("g", "4", 1)
			s.pod("old", "3", on(s.node(g)))
			g.Instances[0].ID, s.input.Cloud.Claimed = "other://x", map[string]string{"g-0": "g"}
			s.decide(0).decide(time.Hour).want().wantWarning(`"other://x" matches no node, while node g-0, with provider id "test://g-0"`)
			s.pod("web", "3")
			s.decide(0).want("g+1")
		}},
		{"or while a node that looks like the template does", func(s *scene) {
			g := s.group("g", "4", 1, "pool", "g")
			n := s.node(g)
			g.Instances[0].ID = "other://x"
			s.decide(0).decide(time.Hour).want().wantWarning("other://x")
			n.Labels["pool"], n.Labels["node-role.kubernetes.io/control-plane"] = "control-plane", ""
			s.decide(0).want("discard other://x")
		}},
		{"a machine whose node is off limits is neither awaited nor removed", func(s *scene) {
			n := s.eager().node(s.group("g", "4", 1))
			n.Labels["managed"] = "false"
			s.input.Cloud.InstanceID = func(n provider.Node) string {
				if n.Labels["managed"] == "false" {
					return ""
				}
				return n.ProviderID
			}
			web := s.pods("web", 2, "3")
			g := s.groups[0]
			on(s.decide(0).want("g+1").wantKept("g-0", reason.Unmanaged, "").boot(g))(web[1])
			on(n)(web[0])
			s.decide(time.Hour).want()
			// Its machine is known, so it cannot be on another.
			n.Status.Conditions[0].LastTransitionTime.Time = s.input.Now
			g.Target, g.Instances = 3, append(g.Instances, provider.Instance{ID: "test://lost"})
			s.decide(time.Second).decide(time.Hour).want("discard test://lost")
		}},
		{"nothing is cleaned up while a write is in doubt", func(s *scene) {
			addInstance(s.group("g", "4", 1), stockOut)
			s.input.Cloud.Busy = map[string]bool{"g": true}
			s.decide(0).want()
		}},
		{"an unhealthy cluster is not scaled", func(s *scene) {
			for _, n := range s.eager().nodes(s.group("g", "4", 1), 4) {
				n.Status.Conditions[0].Status = corev1.ConditionUnknown
			}
			s.node(s.group("other", "4", 1))
			s.pods("web", 2, "3")
			s.decide(0).want().wantPod("web-1", plan.Unplaced, "4 of the cluster's 5 nodes").wantKept("g-0", reason.ClusterUnhealthy, "")
			s.settings.Fleet.Health.MaxUnreadyPercent = 90
			s.decide(0).want("other+1")
		}},
		{"a few unready nodes are tolerated", func(s *scene) {
			notReady(s.node(s.group("g", "4", 1)))
			s.pod("web", "3")
			s.settings.Fleet.Health.OKUnready = 0
			s.decide(0).want().settings.Fleet.Health.OKUnready = 1
			s.decide(0).want("g+1")
		}},
	})
}

func TestTemplates(t *testing.T) {
	// tainted has one full node with a taint, and no template from the provider.
	tainted := func(s *scene, key string) {
		g := s.group("g", "4", 1)
		n := s.node(g)
		taint(n, key)
		s.pod("old", "4", on(n), tolerating(key))
		g.Template = nil
		s.pod("web", "3")
		s.decide(0).want().wantPod("web-0", plan.Unplaced, key).input.Memory = nil
	}
	tell(t, []story{
		{"a startup taint is stripped", func(s *scene) {
			tainted(s, "boot")
			s.settings.Fleet.Templates = fleet.TemplateSettings{StartupTaints: []string{"boot"}}
			s.decide(0).want("g+1").wantKept("g-0", reason.TooFull, "")
		}},
		{"so is one with a startup prefix", func(s *scene) {
			tainted(s, "boot/disk")
			s.settings.Fleet.Templates.StartupTaintPrefixes = []string{"boot/"}
			s.decide(0).want("g+1")
		}},
		{"and a status taint", func(s *scene) {
			tainted(s, "busy")
			s.settings.Fleet.Templates.StatusTaints = []string{"busy"}
			s.decide(0).want("g+1")
		}},
		{"a cordon is dropped on request", func(s *scene) {
			g := s.group("g", "4", 1)
			s.node(g).Spec.Unschedulable, g.Template = true, nil
			s.pod("web", "3")
			s.decide(0).want().settings.Fleet.Templates.Uncordon = true
			s.decide(0).want("g+1")
		}},
		{"a template is remembered for a while", func(s *scene) {
			g := s.group("g", "4", 1)
			n := s.node(g)
			g.Template, s.settings.Fleet.Templates.Remember = nil, time.Hour
			s.decide(0).terminate(g, n)
			s.pod("web", "3")
			s.decide(time.Minute).want("g+1")
			g.Target = 0
			s.decide(time.Hour).want().wantPod("web-0", plan.Unplaced, "no template")
		}},
		{"a taint that all nodes share beats the provider's silence if their pods are made for it", func(s *scene) {
			for _, n := range s.nodes(s.group("g", "4", 1), 2) {
				taint(n, "dedicated")
				s.pod("old", "4", on(n), tolerating("dedicated"))
			}
			s.pod("web", "3")
			s.decide(0).want().wantPod("web-0", plan.Unplaced, "dedicated")
		}},
		{"any other is not remembered", func(s *scene) {
			g := s.group("g", "4", 1)
			nodes := s.nodes(g, 2)
			for _, n := range nodes {
				taint(n, "maintenance")
			}
			s.decide(0)
			for _, n := range nodes {
				s.terminate(g, n)
			}
			s.pod("web", "3")
			s.decide(time.Minute).want("g+1")
		}},
		{"a label that the provider promises is expected, though older nodes lack it", func(s *scene) {
			g := s.group("g", "4", 1)
			s.node(g)
			g.Template.Labels["disk"] = "ssd"
			s.pod("db", "3", selecting("disk", "ssd"))
			s.decide(0).want("g+1")
		}},
		{"a taint on one node is not expected of the next", func(s *scene) {
			g := s.group("g", "4", 1)
			taint(s.nodes(g, 2)[0], "maintenance")
			g.Template = nil
			s.pods("web", 2, "3")
			s.decide(0).want("g+1")
		}},
		{"with no settled node, a working one is copied before a cordoned one", func(s *scene) {
			g := s.group("g", "4", 1)
			s.node(g).Spec.Unschedulable = true
			s.boot(g)
			g.Target, g.Template = 2, nil
			s.pods("web", 2, "3")
			s.decide(30 * time.Second).want("g+1")
		}},
		{"attach limits come from a node that has not settled", func(s *scene) {
			g := s.group("g", "4", 1)
			g.Target = 1
			s.limitDisks(s.boot(g), 1)
			for range 3 {
				s.pod("db", "1", s.claim(csiDisk, nil))
			}
			s.decide(30 * time.Second).want("g+2")
		}},
		{"or from another group's node of the same type", func(s *scene) {
			s.limitDisks(s.node(s.group("a", "4", 1, corev1.LabelInstanceTypeStable, "m5")), 1)
			s.group("b", "4", 1, corev1.LabelInstanceTypeStable, "m5", "pool", "b")
			for range 3 {
				s.pod("db", "1", s.claim(csiDisk, nil), selecting("pool", "b"))
			}
			s.decide(0).want("b+3")
		}},
		{"a label on one node is not expected of the next", func(s *scene) {
			nodes := s.nodes(s.group("g", "4", 1), 2)
			nodes[0].Labels["special"] = "yes"
			s.pods("web", 2, "3", selecting("special", "yes"))
			s.decide(0).want().wantPod("web-1", plan.Unplaced, "special=yes")
		}},
		{"a node that never turns ready stops counting", func(s *scene) {
			g := s.group("g", "4", 1)
			s.pod("web", "3")
			s.decide(0).want("g+1")
			notReady(s.boot(g))
			s.decide(14 * time.Minute).want().decide(time.Minute).want("g+1")
		}},
	})
}
