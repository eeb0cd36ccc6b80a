package plan_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/provider"
)

func TestAMachineIsSparedIfAStrayNodeCouldBeIts(t *testing.T) {
	type edit = func(*provider.Group, *corev1.Node)
	label := func(key, value string) edit {
		return func(_ *provider.Group, n *corev1.Node) { n.Labels[key] = value }
	}
	unmade := func(g *provider.Group, _ *corev1.Node) { g.Instances[0].State = provider.Creating }
	for _, c := range []struct {
		name, pool, instance string
		edit                 edit
		spared               bool
	}{
		{"another pool's node could not", "other", "test://i-2", nil, false},
		{"unless it has the machine's name", "other", "test://G-0", nil, true},
		{"or its provider id ends in that", "other", "test://I-1", nil, true},
		{"or nothing is known of the group's nodes", "other", "test://i-2", func(g *provider.Group, _ *corev1.Node) { g.Template = nil }, true},
		{"or its id has another scheme", "other", "cloud://i-2", nil, true},
		{"or other parts", "other", "test://a/i-2", nil, true},
		{"or it has none", "other", "test://i-2", func(_ *provider.Group, n *corev1.Node) { n.Spec.ProviderID = "" }, true},
		{"the control plane's could not", "other", "cloud://i-2", label("node-role.kubernetes.io/control-plane", ""), false},
		{"nor Fargate's", "g", "cloud://i-2", label("eks.amazonaws.com/compute-type", "fargate"), false},
		{"nor a virtual kubelet's", "g", "cloud://i-2", label("type", "virtual-kubelet"), false},
		{"the stand-in id of an unmade machine has no form", "other", "pending-machine", unmade, false},
		{"one without the template's labels could", "g", "test://i-2", func(g *provider.Group, _ *corev1.Node) { g.Template.Labels["team"] = "web" }, true},
		{"one in another zone could", "g", "test://i-2", label(zoneKey, "b"), true},
		{"one of an architecture that the template leaves open could", "g", "test://i-2", label(corev1.LabelArchStable, "arm64"), true},
		{"one of twice the size could not", "g", "test://i-2", func(_ *provider.Group, n *corev1.Node) { n.Status.Allocatable = resources("cpu", "8") }, false},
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

func TestALabelThatEveryMemberHasIsAskedOfAStrayNode(t *testing.T) {
	for key, want := range map[string][]string{"team": {"discard test://i-1"}, "node.kubernetes.io/instance-type": nil} {
		s := newScene(t)
		g := s.group("g", "4", 1, key, "x")
		s.pod("web", "3", on(s.node(g)))
		delete(s.node(&provider.Group{ID: "static", Template: g.Template}).Labels, key)
		g.Target, g.Instances = 2, append(g.Instances, provider.Instance{ID: "test://i-1"})
		s.decide(0).decide(time.Hour).want(want...)
	}
}

func TestANodeThatWasThereBeforeAMachineIsNotOnIt(t *testing.T) {
	stray := func(s *scene) *corev1.Node {
		n := s.boot(&provider.Group{ID: "static", Template: s.groups[0].Template})
		n.Spec.ProviderID = "metal:7"
		return n
	}
	launch := func(s *scene) *scene {
		g := s.groups[0]
		g.Target, g.Instances = 1, []provider.Instance{{ID: "test://i-1"}}
		return s.decide(time.Second).decide(time.Hour)
	}
	tell(t, []story{
		{"unless the machine's kubelet may have taken it over", func(s *scene) {
			s.group("g", "4", 1)
			n := stray(s)
			notReady(n)
			s.decide(0).decide(time.Hour)
			n.Status.Conditions[0] = corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(s.input.Now.Add(time.Second))}
			launch(s).want().wantWarning("matches no node")
		}},
		{"if it was there for minutes", func(s *scene) {
			s.group("g", "4", 1)
			stray(s.decide(0))
			launch(s.decide(time.Second).decide(3 * time.Minute)).want("discard test://i-1")
		}},
		{"but a list may lag behind a node", func(s *scene) {
			s.group("g", "4", 1)
			stray(s.decide(0))
			launch(s.decide(time.Second).decide(time.Minute)).want().wantWarning("matches no node")
		}},
	})
}

func TestAMachineWhoseIDChangesKeepsItsNode(t *testing.T) {
	s := newScene(t)
	g := s.group("g", "4", 1)
	s.pod("web", "3", on(s.node(g)))
	s.decide(0).decide(time.Hour).want()
	g.Instances = []provider.Instance{{ID: "test://4711"}}
	s.decide(time.Second).decide(time.Hour).want().wantWarning("matches no node")
}

func TestAMachineBeyondTheTargetIsNotRemovedAsUnregistered(t *testing.T) {
	s := newScene(t)
	g := s.group("g", "4", 1)
	s.pod("web", "3", on(s.node(g)))
	g.Instances = append(g.Instances, provider.Instance{ID: "test://powered-off"})
	s.decide(0).decide(time.Hour).want()
}

func TestTheNoteOfADeletion(t *testing.T) {
	deleted := func(s *scene, tainted time.Duration) *provider.Group {
		if len(s.groups) == 0 {
			s.group("g", "4", 1)
		}
		g := s.groups[0]
		n := s.node(g)
		draining(n)
		n.Spec.Taints[0].Value = fmt.Sprint(s.input.Now.Add(tainted).Unix())
		n.Annotations[cluster.DeletedAnnotation] = fmt.Sprint(s.input.Now.Add(-time.Minute).Unix())
		return g
	}
	tell(t, []story{
		{"holds, with a warning if the node lives on", func(s *scene) {
			deleted(s, -2*time.Minute).Target = 0
			s.decide(0).want().decide(time.Hour).want().wantWarning("still ready")
		}},
		{"holds for a node that only the provider ties to its group", func(s *scene) {
			deleted(s, -2*time.Minute).Instances[0].ID = "other://x"
			s.input.Cloud.Claimed = map[string]string{"g-0": "g"}
			s.decide(0).want()
		}},
		{"lapses if the target goes on counting the machine", func(s *scene) {
			deleted(s, -2*time.Minute)
			s.decide(0).want().decide(14 * time.Minute).want().decide(time.Minute).want().wantWake(time.Second)
			s.decide(time.Second).want("-g-0").decide(time.Second).want("-g-0")
		}},
		{"but not for an order that another listed machine could fill", func(s *scene) {
			deleted(s, -2*time.Minute)
			deleted(s, -2*time.Minute).Target = 1
			s.decide(0).decide(time.Hour).want("withdraw g to 0")
		}},
		{"says nothing of a later drain", func(s *scene) {
			deleted(s, 0)
			s.decide(0).want("-g-0")
		}},
	})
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
