package plan_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/plan/scaleup"
	"github.com/davit/davit/internal/reason"
	"github.com/davit/davit/provider"
)

const ebsZoneKey = "topology.ebs.csi.aws.com/zone"

// spanning is a group whose template is in zone a, with a full node in each of the given zones.
func (s *scene) spanning(zones ...string) *provider.Group {
	g := s.group("g", "4", 1, zoneKey, "a", ebsZoneKey, "a")
	for _, zone := range zones {
		s.pod("old", "4", on(putIn(zone, s.node(g))))
	}
	return g
}

func putIn(zone string, n *corev1.Node) *corev1.Node {
	n.Labels[zoneKey], n.Labels[ebsZoneKey] = zone, zone
	return n
}

// comesUp boots a node in a zone, and plans at once and again after the pause between tries.
func (s *scene) comesUp(g *provider.Group, zone string) *scene {
	s.t.Helper()
	s.input.Now = s.input.Now.Add(time.Minute)
	putIn(zone, s.boot(g))
	return s.decide(0).want().decide(10 * time.Second)
}

func (s *scene) startAgain() *scene {
	s.input.Memory = plan.NewMemory(s.plan.Memory.Saved())
	return s
}

func nodesWith(key string, values ...string) corev1.NodeSelectorTerm {
	return corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}}}
}

func TestAGroupThatSpansZonesGrows(t *testing.T) {
	tell(t, []story{
		{"for a pod that selects a zone of its nodes", func(s *scene) {
			s.spanning("a", "b", "c")
			s.pod("db", "3", selecting(zoneKey, "b"))
			s.decide(0).want("g+1").wantPod("db-0", plan.GetsNode, "zone b, but the cloud picks")
		}},
		{"for a volume under its driver's key, in a zone that only the provider names", func(s *scene) {
			s.spanning("a").Zones = []string{"a", "b"}
			s.pod("db", "3", s.claim(csiDisk, &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{nodesWith(ebsZoneKey, "b")}}}))
			s.decide(0).want("g+1")
		}},
		{"for a zone whose last node went before a restart", func(s *scene) {
			g := s.spanning("a")
			n := putIn("b", s.node(g))
			s.decide(0).terminate(g, n)
			s.decide(time.Minute).startAgain().pod("db", "3", selecting(zoneKey, "b"))
			s.decide(time.Minute).want("g+1")
		}},
		{"for a zone's id, which a node there shows", func(s *scene) {
			const id = "topology.k8s.aws/zone-id"
			g := s.spanning()
			for _, zone := range []string{"a", "b"} {
				n := putIn(zone, s.node(g))
				n.Labels[id] = "az-" + zone
				s.pod("old", "4", on(n))
			}
			s.pod("db", "3", selecting(id, "az-b"))
			s.decide(0).want("g+1").wantPod("db-0", plan.GetsNode, "zone b")
		}},
		{"for a whole spread in one decision", func(s *scene) {
			s.spanning("a", "b", "c")
			s.pods("web", 9, "3", spreadOver(zoneKey, 1))
			s.decide(0).want("g+9").decide(time.Second).want().startAgain().decide(time.Second).want()
		}},
		{"from zero, by what a spread will need once the cloud has evened the group out", func(s *scene) {
			s.spanning().Zones = []string{"a", "b", "c"}
			s.pods("web", 16, "1", spreadOver(zoneKey, 1))
			s.decide(0).want("g+6").startAgain().decide(time.Second).want()
		}},
		{"for pods that keep out of one another's zone", func(s *scene) {
			s.spanning("a", "b", "c")
			s.pods("db", 4, "1", avoiding("db", zoneKey))
			s.decide(0).want("g+3").wantPod("db-3", plan.Unplaced, "none of its zones (a, b, c)")
		}},
		{"for pods that share a node in a zone", func(s *scene) {
			s.spanning("a", "b", "c")
			s.pod("db", "2", selecting(zoneKey, "c"))
			s.pod("cache", "1", joining("db", corev1.LabelHostname))
			s.decide(0).want("g+1").wantPod("cache-0", plan.GetsNode, "")
		}},
		{"with the room that the zone's own DaemonSets leave", func(s *scene) {
			s.spanning().Zones = []string{"a", "b"}
			s.daemonSet("agent", "2").Spec.Template.Spec.NodeSelector = map[string]string{zoneKey: "b"}
			s.pods("db", 2, "2", selecting(zoneKey, "b"))
			s.decide(0).want("g+2")
		}},
		{"not for a zone that the provider has taken from it", func(s *scene) {
			s.spanning("a", "b", "c").Zones = []string{"b", "c"}
			s.pod("db", "3", selecting(zoneKey, "a"))
			s.decide(0).want().wantPod("db-0", plan.Unplaced, "none of its zones (b, c)")
		}},
		{"by its nodes, if the provider spells zones otherwise", func(s *scene) {
			s.spanning("a", "b").Zones = []string{"1", "2"}
			s.pod("db", "3", selecting(zoneKey, "b"))
			s.decide(0).want("g+1")
		}},
	})
}

func TestNothingIsBoughtTwiceForAZone(t *testing.T) {
	tell(t, []story{
		{"after a restart, at the group's maximum", func(s *scene) {
			s.spanning("a", "b", "c").Max = 5
			s.group("dear", "4", 10, zoneKey, "c")
			s.pods("db", 2, "3", selecting(zoneKey, "c"))
			s.decide(0).want("g+2").startAgain().decide(time.Second).want().wantPod("db-1", plan.AwaitsNode, "zone c")
		}},
		{"after a restart, where only a tight packing holds the pods", func(s *scene) {
			s.spanning("a", "b", "c")
			s.pods("large", 2, "1600m", selecting(zoneKey, "c"))
			s.pods("small", 4, "1200m", selecting(zoneKey, "c"))
			s.decide(0).want("g+2").startAgain().decide(time.Second).want()
		}},
		{"when the nodes come in another order", func(s *scene) {
			g := s.spanning("a", "b", "c")
			s.pod("db", "3", selecting(zoneKey, "b"))
			s.pod("web", "3")
			s.decide(0).want("g+2").comesUp(g, "c").want().wantPod("web-0", plan.FitsNode, "").wantPod("db-0", plan.AwaitsNode, "zone b")
		}},
		{"while its node has no zone label yet", func(s *scene) {
			g := s.spanning("a", "b", "c")
			s.pod("db", "3", selecting(ebsZoneKey, "c"))
			n := s.decide(0).want("g+1").boot(g)
			notReady(n)
			delete(n.Labels, zoneKey)
			delete(n.Labels, ebsZoneKey)
			s.decide(time.Minute).want()
			n.Labels[zoneKey] = "c"
			s.decide(time.Minute).want().wantPod("db-0", plan.AwaitsNode, "")
		}},
	})
}

func TestTriesForAZoneAreBounded(t *testing.T) {
	waiting := func(s *scene, zones ...string) *provider.Group {
		g := s.spanning(zones...)
		s.pod("db", "3", selecting(zoneKey, "b"))
		s.decide(0).want("g+1")
		return g
	}
	tell(t, []story{
		{"one for each zone, if the cloud passes the zone over", func(s *scene) {
			g := waiting(s, "a", "b", "c")
			s.comesUp(g, "a").want("g+1").wantPod("db-0", plan.GetsNode, "the cloud put node g-3 in zone a")
			s.comesUp(g, "a").want("g+1").startAgain().decide(time.Second).want()
			s.comesUp(g, "a").want().wantPod("db-0", plan.Unplaced, "holds off")
			s.pod("other", "3", selecting(zoneKey, "b"))
			s.pod("third", "3", selecting(zoneKey, "c"))
			s.startAgain().decide(time.Minute).want("g+1").wantPod("other-0", plan.Unplaced, "holds off").wantPod("third-0", plan.GetsNode, "")
		}},
		{"a node that is bought for one zone is not counted in another that is held off", func(s *scene) {
			g := waiting(s, "a", "b", "c")
			s.comesUp(g, "a").want("g+1").comesUp(g, "a").want("g+1").comesUp(g, "a").want()
			s.pods("many", 3, "1", selecting(zoneKey, "b"), priority(10))
			s.pod("third", "3", selecting(zoneKey, "c"))
			g.Max = g.Target + 1
			s.decide(time.Minute).want("g+1").decide(time.Second).wantPod("third-0", plan.AwaitsNode, "zone c")
			s.startAgain().decide(time.Second).wantPod("many-0", plan.Unplaced, "").wantPod("third-0", plan.AwaitsNode, "zone c")
		}},
		{"two for each, if it has too many emptier zones to fill", func(s *scene) {
			g := waiting(s, append(slices.Repeat([]string{"b"}, 12), "a", "c")...)
			s.settings.ScaleDown.Enabled = false
			for _, zone := range []string{"a", "c", "a", "c", "a"} {
				s.comesUp(g, zone).want("g+1")
			}
			s.comesUp(g, "c").want().decide(14 * time.Minute).want().decide(time.Minute).want("g+1")
		}},
		{"a large order that misses whole is one round", func(s *scene) {
			g := s.spanning("a", "b", "c")
			s.pods("db", 8, "3", selecting(zoneKey, "b"))
			s.decide(0).want("g+8")
			for range 7 {
				s.boot(g)
			}
			s.comesUp(g, "a").want()
		}},
		{"the pod then takes a sure group at any price", func(s *scene) {
			s.group("dear", "4", 10, zoneKey, "b")
			g := waiting(s, "a", "b")
			s.comesUp(g, "a").want("g+1").comesUp(g, "a").want("dear+1")
		}},
		{"a node in the zone ends the hold-off", func(s *scene) {
			g := waiting(s, "a", "b")
			s.comesUp(g, "a").comesUp(g, "a").want()
			g.Target++
			s.pod("old", "4", on(putIn("b", s.boot(g))))
			s.decide(time.Second).want("g+1")
		}},
		{"nodes in the wrong zone stay until the tries end", func(s *scene) {
			g := waiting(s.eager(), "a", "b", "c")
			s.comesUp(g, "a").want("g+1").wantKept("g-3", reason.Wanted, "default/db-0")
			s.input.Now = s.input.Now.Add(time.Minute)
			putIn("b", s.boot(g))
			s.decide(0).want("-g-3")
		}},
	})
}

func TestASureGroupComesBeforeAGamble(t *testing.T) {
	rivals := func(s *scene, cpu string, price float64) *provider.Group {
		s.spanning("a", "b", "c")
		return s.group("sure", cpu, price, zoneKey, "b")
	}
	tell(t, []story{
		{"though it is dearer", func(s *scene) {
			rivals(s, "4", 3)
			s.pod("db", "3", selecting(zoneKey, "b"))
			s.decide(0).want("sure+1")
		}},
		{"though it wastes more", func(s *scene) {
			rivals(s, "8", 2)
			s.settings.ScaleUp.Expanders = []scaleup.Expander{scaleup.LeastWaste}
			s.pod("db", "3", selecting(zoneKey, "b"))
			s.decide(0).want("sure+1")
		}},
		{"up to its maximum", func(s *scene) {
			rivals(s, "4", 2).Max = 1
			s.pods("db", 3, "3", selecting(zoneKey, "b"))
			s.decide(0).want("sure+1", "g+2")
		}},
		{"but a spread over all zones is no gamble", func(s *scene) {
			rivals(s, "4", 2)
			s.pods("web", 6, "3", spreadOver(zoneKey, 1))
			s.decide(0).want("g+6")
		}},
		{"nor is a pod that any of the zones suits", func(s *scene) {
			rivals(s, "4", 2)
			s.pod("web", "3", func(p *corev1.Pod) {
				p.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
					RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{nodesWith(zoneKey, "a", "b", "c")}}}}
			})
			s.decide(0).want("g+1")
		}},
	})
}

func TestConsolidationRestsOnNoForecast(t *testing.T) {
	oversized := func(s *scene) *corev1.Node {
		s.consolidating().spanning().Zones = []string{"a", "b"}
		return s.node(s.group("big", "16", 4, zoneKey, "a"))
	}
	tell(t, []story{
		{"a pod that any zone suits moves", func(s *scene) {
			s.pod("web", "3", on(oversized(s)))
			s.decide(0).want("g+1")
		}},
		{"a zonal pod stays", func(s *scene) {
			s.pod("db", "3", on(oversized(s)), selecting(zoneKey, "a"))
			s.decide(0).want()
		}},
		{"even where it would fit beside the other", func(s *scene) {
			n := oversized(s)
			s.pod("web", "2", on(n))
			s.pod("db", "1", on(n), selecting(zoneKey, "a"))
			s.decide(0).want()
		}},
	})
}

func TestAPreviewOfAGambleSaysSoAndHasABound(t *testing.T) {
	s := newScene(t)
	s.spanning("a", "b", "c")
	s.pods("db", 2, "3", selecting(zoneKey, "c"))
	s.input.Preview = true
	s.decide(0).want("g+2")
	if text := s.plan.ScaleUps[0].Reason.Text; !strings.Contains(text, "in the hope of zone c") || s.plan.Cost.LowerBound != 2 {
		t.Errorf("the reason is %q and the bound %v", text, s.plan.Cost.LowerBound)
	}
}
