package externalgrpc

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/providertest"
)

const groupForNode = "NodeGroupForNode"

func TestAListedMachineThatTheServerDisownsIsKept(t *testing.T) {
	node := provider.Node{Name: "node", ProviderID: "vm-subject", Labels: map[string]string{"pool": "a"}}
	standIn := nested(1, text(1, "vm-subject"), text(2, "vm-subject"), nested(4, text(1, standInReason), text(2, "unregistered")))
	for kind, c := range map[string]struct {
		machine  provider.Machine
		node     provider.Node
		question []byte
	}{
		"a Node":  {provider.Machine{ID: node.ProviderID, Node: &node}, node, nested(1, text(1, "vm-subject"), text(2, "node"), nested(3, text(1, "pool"), text(2, "a")))},
		"no Node": {provider.Machine{ID: node.ProviderID}, provider.Node{ProviderID: node.ProviderID}, standIn},
	} {
		for name, answer := range map[string]handler{
			"no group": reply(), "an empty id": reply(nested(1)), "another group": ownedBy("sound"), "an error": fail(codes.Internal),
		} {
			t.Run(kind+", "+name, func(t *testing.T) {
				p := newPeer(t)
				if reason := must(p.VetoRemoval(t.Context(), "subject", c.node)); reason != "" {
					t.Errorf("the group's own machine is vetoed: %s", reason)
				}
				p.on(groupForNode, answer)
				refreshes := p.count("Refresh")
				if reason, err := p.VetoRemoval(t.Context(), "subject", c.node); reason == "" && err == nil || p.count("Refresh") == refreshes {
					t.Errorf("veto %q, error %v, after %d refreshes", reason, err, p.count("Refresh")-refreshes)
				}
				p.received(t, groupForNode, c.question)
				err := p.Remove(t.Context(), "subject", []provider.Machine{c.machine})
				if err == nil || errors.Is(err, provider.ErrRefused) == (name == "an error") || p.count(deleteNodes) > 0 {
					t.Errorf("got %v and %d deletions", err, p.count(deleteNodes))
				}
			})
		}
	}
}

func TestAMachineWithNoIDOfItsOwnCountsAndIsNeverRemoved(t *testing.T) {
	for name, id := range map[string]string{"empty": "", "another's": "vm"} {
		t.Run(name, func(t *testing.T) {
			p := newPeer(t)
			p.on(getNodes, reply(nested(1, text(1, "vm")), nested(1, text(1, id))))
			p.on(getTarget, reply(integer(1, 2)))
			for range 2 {
				if g := p.after(t, time.Minute)[0]; g.Err != nil || g.Target != 2 || len(g.Instances) != 2 || g.Instances[0].ID != "vm" || !isUnnamed(g.Instances[1].ID) {
					t.Fatalf("got %+v", g)
				}
			}
			if n := p.logged("no id of its own"); n != 1 {
				t.Errorf("%d warnings, want 1", n)
			}
			succeeds(t, p.Grow(t.Context(), "subject", 2, 3))
			succeeds(t, p.Remove(t.Context(), "subject", []provider.Machine{{}, {ID: unnamedScheme + "subject/2"}}))
			if err := p.Withdraw(t.Context(), "subject", 2, 1); !errors.Is(err, provider.ErrConflict) || p.count(decrease)+p.count(deleteNodes) > 0 {
				t.Errorf("got %v, %d withdrawals and %d deletions", err, p.count(decrease), p.count(deleteNodes))
			}
		})
	}
}

func TestAFailedLaunchWithNoIDIsTheGroupsFailure(t *testing.T) {
	p := newPeer(t)
	p.on(getNodes, reply(nested(1, nested(2, integer(1, 2), nested(2, text(1, "Out"))))))
	if g := p.after(t, 0)[0]; g.Failure == nil || g.Failure.Code != "Out" || len(g.Instances) > 0 {
		t.Fatalf("got %+v", g)
	}
	succeeds(t, p.Withdraw(t.Context(), "subject", 1, 0))
	p.received(t, decrease, integer(1, -1))
}

func TestAServedProviderKeepsANodeThatIsOffLimits(t *testing.T) {
	for name, serve := range protocols {
		for _, providerID := range []string{"fake://main/0", "zone-a:fake://main/0"} {
			t.Run(name+" "+providerID, func(t *testing.T) {
				l := connect(t, serve(opinionated{providertest.NewFake(providertest.FakeGroup("main", 1))}))
				node := provider.Node{Name: "n", ProviderID: providerID, Labels: map[string]string{"managed": "false"}}
				if group := must(l.GroupOf(t.Context(), node)); group != "" {
					t.Errorf("the node is in group %q", group)
				}
				// Under any other id, the machine would be deleted as unregistered.
				if id := l.after(t, 0)[0].Instances[0].ID; id != providerID {
					t.Errorf("its machine is listed as %q", id)
				}
				if must(l.VetoRemoval(t.Context(), "main", node)) == "" {
					t.Error("it is not vetoed")
				}
				err := l.Remove(t.Context(), "main", []provider.Machine{{ID: providerID, Node: &node}})
				if g := l.after(t, 0)[0]; !errors.Is(err, provider.ErrRefused) || g.Target != 1 {
					t.Errorf("got %v and %+v", err, g)
				}
			})
		}
	}
}

func TestAServedProviderDisownsAMachineThatHasLeftItsGroup(t *testing.T) {
	for name, serve := range protocols {
		fake := providertest.NewFake(providertest.FakeGroup("main", 1))
		l, node := connect(t, serve(fake)), provider.Node{Name: "n", ProviderID: "fake://main/0"}
		if reason := must(l.VetoRemoval(t.Context(), "main", node)); reason != "" {
			t.Errorf("%s: the group's own machine is vetoed: %s", name, reason)
		}
		succeeds(t, fake.Edit("main", func(g *provider.Group) error { g.Target, g.Instances = 0, nil; return nil }))
		if must(l.VetoRemoval(t.Context(), "main", node)) == "" {
			t.Errorf("%s: the machine is not vetoed", name)
		}
	}
}

type holdsUnregistered struct{ *providertest.Fake }

func (holdsUnregistered) VetoRemoval(_ context.Context, _ string, n provider.Node) (string, error) {
	if n.Name == "" && n.ProviderID == "fake://main/0" {
		return "it is being repaired", nil
	}
	return "", nil
}

func TestAServedProviderIsAskedAboutAMachineWithNoNode(t *testing.T) {
	for name, serve := range protocols {
		l := connect(t, serve(holdsUnregistered{providertest.NewFake(providertest.FakeGroup("main", 1))}))
		l.after(t, 0)
		err := l.discard(t.Context(), "main", "fake://main/0")
		if err == nil || !strings.Contains(err.Error(), "being repaired") || l.after(t, 0)[0].Target != 1 {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
