package externalgrpc

import (
	"errors"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/davit/davit/provider"
)

const (
	increase    = "NodeGroupIncreaseSize"
	decrease    = "NodeGroupDecreaseTargetSize"
	deleteNodes = "NodeGroupDeleteNodes"
)

func succeeds(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func registered(id string) []provider.Machine {
	return []provider.Machine{{ID: id, Node: &provider.Node{Name: "node", ProviderID: id}}}
}

func TestWritesAreSentAsDeltas(t *testing.T) {
	p := newPeer(t)
	p.on(getTarget, reply(integer(1, 3)))
	succeeds(t, p.Grow(t.Context(), "subject", 3, 7))
	p.received(t, increase, integer(1, 4), text(2, "subject"))
	succeeds(t, p.Withdraw(t.Context(), "subject", 3, 1))
	p.received(t, decrease, integer(1, -2), text(2, "subject"))
}

func TestAFailedWriteIsSentOnceAndPromisesNothing(t *testing.T) {
	for _, code := range []codes.Code{codes.Unavailable, codes.ResourceExhausted, codes.InvalidArgument} {
		p := newPeer(t)
		p.on(getTarget, reply(integer(1, 2)))
		for method, write := range map[string]func() error{
			increase:    func() error { return p.Grow(t.Context(), "subject", 2, 3) },
			decrease:    func() error { return p.Withdraw(t.Context(), "subject", 2, 1) },
			deleteNodes: func() error { return p.Remove(t.Context(), "subject", registered("vm-subject")) },
		} {
			p.on(method, fail(code))
			if rejection, err := reject(write()); rejection != nil || err == nil || p.count(method) != 1 {
				t.Errorf("%s with %v: rejection %v, error %v, %d calls", method, code, rejection, err, p.count(method))
			}
		}
	}
}

func TestAMachineThatComesUpDuringAWithdrawalIsAConflict(t *testing.T) {
	p := newPeer(t)
	p.on(getNodes, sequence(reply(nested(1, text(1, "vm"), nested(2, integer(1, 2)))), reply(nested(1, text(1, "vm")))))
	p.on(decrease, fail(codes.Unknown))
	if err := p.Withdraw(t.Context(), "subject", 1, 0); !errors.Is(err, provider.ErrConflict) {
		t.Errorf("got %v", err)
	}
}

func TestAMachineWithNoNodeGetsAStandIn(t *testing.T) {
	for reason, status := range map[string][]byte{"unregistered": integer(1, 1), "create-error": join(integer(1, 2), nested(2, text(1, "Out")))} {
		p := newPeer(t)
		p.on(getNodes, reply(nested(1, text(1, "vm"), nested(2, status))))
		succeeds(t, p.Remove(t.Context(), "subject", []provider.Machine{{ID: "vm"}, {ID: "vm"}, {ID: "gone"}}))
		standIn := nested(1, text(1, "vm"), text(2, "vm"), nested(4, text(1, "k8s.io/cluster-autoscaler/fake-node-reason"), text(2, reason)))
		if got, want := p.requests[deleteNodes], join(standIn, text(2, "subject")); string(got) != string(want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAMachineThatLingersAsRunningIsDeletedOnce(t *testing.T) {
	p := newPeer(t)
	for range 2 {
		succeeds(t, p.Remove(t.Context(), "subject", registered("vm-subject")))
	}
	if state := p.after(t, time.Minute)[0].Instances[0].State; p.count(deleteNodes) != 1 || state != provider.Deleting {
		t.Errorf("%d deletions, state %v", p.count(deleteNodes), state)
	}
	p.on(getNodes, reply())
	p.after(t, time.Minute)
	p.on(getNodes, nil)
	if state := p.after(t, time.Minute)[0].Instances[0].State; state != provider.Running {
		t.Errorf("a new machine with the old id has state %v", state)
	}
}

func TestAMachineKnownOnlyByItsNodeIsDeletedOnce(t *testing.T) {
	p := newPeer(t)
	for range 2 {
		succeeds(t, p.Remove(t.Context(), "subject", registered("")))
	}
	p.received(t, deleteNodes, nested(1, text(2, "node")))
	if n := p.count(deleteNodes); n != 1 {
		t.Errorf("%d deletions", n)
	}
}

func TestANodeIsNotRemovedBelowTheMinimum(t *testing.T) {
	p := newPeer(t)
	p.on("NodeGroups", reply(nested(1, text(1, "subject"), integer(2, 1), integer(3, 10))))
	if err := p.Remove(t.Context(), "subject", registered("vm-subject")); !errors.Is(err, provider.ErrRefused) || p.count(deleteNodes) != 0 {
		t.Errorf("got %v and %d deletions", err, p.count(deleteNodes))
	}
}
