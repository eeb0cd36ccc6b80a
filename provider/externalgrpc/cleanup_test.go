package externalgrpc

import (
	"context"
	"errors"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/externalgrpc/batchpb"
	"github.com/davit/davit/provider/providertest"
)

// discard removes machines that have no Node as the autoscaler does: it asks about each first.
func (l *link) discard(ctx context.Context, group string, ids ...string) error {
	var machines []provider.Machine
	for _, id := range ids {
		reason, err := l.VetoRemoval(ctx, group, provider.Node{ProviderID: id})
		if err != nil {
			return err
		}
		if reason != "" {
			return errors.New(reason)
		}
		machines = append(machines, provider.Machine{ID: id})
	}
	return l.Remove(ctx, group, machines)
}

func onOrder(id string, failure ...[]byte) []byte {
	return nested(1, text(1, id), nested(2, integer(1, 2), join(failure...)))
}

// byNodeOnly is how a server that goes by a Node's name or labels answers for a machine that has none.
var byNodeOnly = map[string]handler{"no group": reply(), "not found": fail(codes.NotFound), "a plain error": fail(codes.Unknown)}

func TestAFailedLaunchIsDeletedThoughItHasNoNodeToBeOwnedBy(t *testing.T) {
	for name, answer := range byNodeOnly {
		t.Run(name, func(t *testing.T) {
			p := newPeer(t)
			p.on(groupForNode, answer)
			p.on(getNodes, reply(onOrder("vm", nested(2, text(1, "Out")))))
			succeeds(t, p.discard(t.Context(), "subject", "vm"))
			p.received(t, deleteNodes, text(1, "vm"))
		})
	}
}

func TestAnOrderThatTheServerCannotPlaceIsWithdrawnAndNotDeleted(t *testing.T) {
	for name, answer := range byNodeOnly {
		t.Run(name, func(t *testing.T) {
			p := newPeer(t)
			p.on(groupForNode, answer)
			p.on(getNodes, reply(nested(1, text(1, "live")), onOrder("a"), onOrder("b")))
			p.on(getTarget, reply(integer(1, 3)))
			succeeds(t, p.discard(t.Context(), "subject", "a", "b"))
			p.received(t, decrease, integer(1, -2))
			// The server goes on listing them, so a second withdrawal would cost another machine.
			p.on(getTarget, reply(integer(1, 1)))
			if err := p.discard(t.Context(), "subject", "a"); !errors.Is(err, provider.ErrRefused) || p.count(decrease) != 1 || p.count(deleteNodes) > 0 {
				t.Errorf("got %v, %d withdrawals and %d deletions", err, p.count(decrease), p.count(deleteNodes))
			}
		})
	}
}

func TestAFailedLaunchAndAnOrderGoInOneCall(t *testing.T) {
	p := newPeer(t)
	p.on(groupForNode, reply())
	p.on(getNodes, sequence(reply(onOrder("failed", nested(2, text(1, "Out"))), onOrder("slow")), reply(onOrder("slow"))))
	p.on(getTarget, sequence(reply(integer(1, 2)), reply(integer(1, 1))))
	p.on(decrease, fail(codes.Unimplemented))
	err := p.Remove(t.Context(), "subject", []provider.Machine{{ID: "failed"}, {ID: "slow"}})
	p.received(t, deleteNodes, text(1, "failed"))
	p.received(t, decrease, integer(1, -1))
	if rejection, err := reject(err); rejection != nil || err == nil {
		t.Errorf("half of it was written, but the rejection is %v and the error %v", rejection, err)
	}
}

func TestAnOrderStaysIfItIsAnotherGroupsOrTheServerIsSilent(t *testing.T) {
	for name, answer := range map[string]handler{"another group": ownedBy("sound"), "no answer": fail(codes.DeadlineExceeded)} {
		p := newPeer(t)
		p.on(groupForNode, answer)
		p.on(getNodes, reply(onOrder("vm")))
		if err := p.discard(t.Context(), "subject", "vm"); err == nil || p.count(decrease)+p.count(deleteNodes) > 0 {
			t.Errorf("%s: got %v, %d withdrawals and %d deletions", name, err, p.count(decrease), p.count(deleteNodes))
		}
	}
}

func TestTheListDecidesIfTheServerCannotBeAskedAboutANode(t *testing.T) {
	p := newPeer(t)
	p.on(groupForNode, fail(codes.Unimplemented))
	if reason, err := p.VetoRemoval(t.Context(), "subject", *registered("vm-subject")[0].Node); err != nil || reason != "" {
		t.Errorf("veto %q, error %v", reason, err)
	}
	succeeds(t, p.Remove(t.Context(), "subject", registered("vm-sound")))
	if p.count(deleteNodes) > 0 {
		t.Error("a machine that is not on the list was deleted")
	}
	succeeds(t, p.Remove(t.Context(), "subject", registered("vm-subject")))
	p.received(t, deleteNodes, text(1, "vm-subject"))
}

func TestARunningMachineWithNoIDIsNotTakenForUnfilledCapacity(t *testing.T) {
	p := newPeer(t)
	p.on(getNodes, reply(nested(1, text(1, "vm")), nested(1)))
	p.on(getTarget, reply(integer(1, 3)))
	g := p.after(t, time.Minute)[0]
	succeeds(t, p.Withdraw(t.Context(), "subject", g.Target, len(g.Instances)))
	p.received(t, decrease, integer(1, -1))
	if err := p.discard(t.Context(), "subject", g.Instances[1].ID); err == nil || p.count(decrease) != 1 || p.count(deleteNodes) > 0 {
		t.Errorf("got %v, %d withdrawals and %d deletions", err, p.count(decrease), p.count(deleteNodes))
	}
}

// looksNodesUp is a batched server whose veto needs a Node that exists.
type looksNodesUp struct{ *batchServer }

func (looksNodesUp) VetoRemoval(_ context.Context, r *batchpb.VetoRemovalRequest) (*batchpb.VetoRemovalResponse, error) {
	return nil, status.Errorf(codes.NotFound, "there is no node %q", r.GetNode().GetName())
}

func TestABatchedServersVetoIsAskedOnlyAboutNodes(t *testing.T) {
	server := looksNodesUp{&batchServer{Server: NewServer(providertest.NewFake(providertest.FakeGroup("main", 1)))}}
	l := connect(t, func(r grpc.ServiceRegistrar) { batchpb.RegisterProviderServiceServer(r, server) })
	l.after(t, 0)
	succeeds(t, l.discard(t.Context(), "main", "fake://main/0"))
	if g := l.after(t, 0)[0]; g.Target != 0 {
		t.Errorf("got %+v", g)
	}
}
