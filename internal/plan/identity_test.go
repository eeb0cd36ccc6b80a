package plan_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/provider"
)

func TestAMachineIsSparedIfAStrayNodeCouldBeIts(t *testing.T) {
	type edit = func(*provider.Group, *corev1.Node)
	for _, c := range []struct {
		name, pool, instance string
		edit                 edit
		spared               bool
	}{
		{"another pool's node could not", "other", "cloud://a/i-2", nil, false},
		{"unless it has the machine's name", "other", "cloud://a/G-0", nil, true},
		{"or its provider id ends in that", "other", "cloud://a/i-1", nil, true},
		{"or nothing is known of the group's nodes", "other", "cloud://a/i-2", func(g *provider.Group, _ *corev1.Node) { g.Template = nil }, true},
		{"one in another zone could", "g", "cloud://a/i-2", func(_ *provider.Group, n *corev1.Node) { n.Labels[zoneKey] = "b" }, true},
		{"one of twice the size could not", "g", "cloud://a/i-2", func(_ *provider.Group, n *corev1.Node) { n.Status.Allocatable = resources("cpu", "8") }, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newScene(t)
			g := s.group("g", "4", 1, "pool", "g", zoneKey, "a")
			n := s.node(g)
			n.Labels["pool"], n.Spec.ProviderID, g.Instances[0].ID = c.pool, "test://i-1", c.instance
			if c.edit != nil {
				c.edit(g, n)
			}
			s.decide(0).decide(time.Hour)
			if c.spared {
				s.want().wantWarning("matches no node")
			} else {
				s.want("discard " + c.instance)
			}
		})
	}
}

func TestOfTwoClaimedNodesWithOneMachineTheWorkingOneHasIt(t *testing.T) {
	for name, ail := range map[string]func(*corev1.Node){"the other is silent": notReady, "the other was being removed": draining} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			g := s.group("g", "4", 1)
			ail(s.nodes(g, 2)[0])
			g.Target, g.Instances = 1, []provider.Instance{{ID: "other://x"}}
			s.input.Cloud.Claimed = map[string]string{"g-0": "g", "g-1": "g"}
			s.pod("web", "3")
			s.decide(0).want().wantPod("web-0", plan.FitsNode, "")
		})
	}
}
