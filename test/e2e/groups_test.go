package e2e

import (
	"context"
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/certtest"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/grpcexpander/expanderpb"
	"github.com/davit/davit/internal/plan/scaleup"
	"github.com/davit/davit/provider"
)

func TestZeroOrMaxGroupMovesAsAWhole(t *testing.T) {
	slice := group("slice", 0)
	slice.Max, slice.Options.ZeroOrMaxNodeScaling = 3, new(true)
	w := newWorld(t, slice)
	w.queue(big("train"), 1)
	d := w.start()
	d.until("the pod to run", func() bool { return len(w.running("train")) == 1 && len(w.nodes()) == 3 })
	d.ponder()
	if draining := w.bearing(cluster.RemovalTaint); len(draining) > 0 || w.cloud.total() != 3 {
		t.Fatalf("%v are going, and the target is %d, while one node is needed", draining, w.cloud.total())
	}
	w.scale("train", 0)
	d.finish(outcome{bought: 3})
	if calls := w.cloud.removed(); len(calls) != 1 || w.cloud.called(increase) != 1 {
		t.Errorf("took %d increases and the deletions %v, want one of each", w.cloud.called(increase), calls)
	}
}

func (w *world) setPriorities(table string) {
	w.Apply(w, fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s, namespace: %s}\ndata: {priorities: %q}", scaleup.PriorityConfigMap, w.namespace, table))
}

func TestPriorityConfigMapIsReadLive(t *testing.T) {
	w := newWorld(t, priced(group("cheap", 0), "4", 0.1), group("first", 0), group("second", 0))
	w.setPriorities("10: [first]\n5: [second]")
	w.queue(big("web"), 1)
	d := w.start("--expander=priority")
	d.until("the pod to run", func() bool { return len(w.running("web")) == 1 })
	for i, table := range []string{"10: [first]\n50: [second]", "not: [a table"} {
		w.setPriorities(table)
		d.ponder()
		w.scale("web", i+2)
		d.until("the next pod to run", func() bool { return len(w.running("web")) == i+2 })
	}
	d.says("priority expander:")
	d.finish(outcome{sizes{"first": 1, "second": 1, "cheap": 1}, 3})
	if got := w.cloud.ordered(); !slices.Equal(got, []string{"first", "second", "cheap"}) {
		t.Errorf("ordered from %v", got)
	}
}

func TestGroupsThatFailSilentlyAreNotCircled(t *testing.T) {
	groups := []provider.Group{group("spot-1", 0), group("spot-2", 0), group("spot-3", 0), group("steady", 0)}
	for i := range 3 {
		groups[i].Options.MaxNodeProvisionTime = new(2 * time.Second)
	}
	w := newWorld(t, groups...)
	w.cloud.setBoot(func(n *corev1.Node) bool { return n.Labels[groupLabel] == "steady" })
	w.setPriorities("50: [spot]\n40: [steady]")
	w.queue(big("web"), 1)
	w.start("--expander=priority", "--initial-node-group-backoff-duration=2s").finish(outcome{sizes{"steady": 1}, 4})
}

// favouring is an expander that keeps one group.
type favouring struct {
	expanderpb.UnimplementedExpanderServer
	group string
}

func (f favouring) BestOptions(_ context.Context, r *expanderpb.BestOptionsRequest) (*expanderpb.BestOptionsResponse, error) {
	return &expanderpb.BestOptionsResponse{Options: keep(r.GetOptions(), func(o *expanderpb.Option) bool { return o.GetGroupId() == f.group })}, nil
}

func TestGRPCExpanderChoosesUntilItFails(t *testing.T) {
	w := newWorld(t, priced(group("cheap", 0), "4", 0.1), group("chosen", 0))
	cert, key := certtest.New(t)
	security, err := credentials.NewServerTLSFromFile(cert, key)
	check(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	server := grpc.NewServer(grpc.Creds(security))
	expanderpb.RegisterExpanderServer(server, favouring{group: "chosen"})
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	w.queue(big("web"), 1)
	d := w.start("--expander=grpc", "--grpc-expander-url="+listener.Addr().String(), "--grpc-expander-cert="+cert)
	d.until("the pod to run", func() bool { return len(w.running("web")) == 1 })
	server.Stop()
	w.scale("web", 2)
	d.finish(outcome{sizes{"chosen": 1, "cheap": 1}, 2})
}

// The twin costs the same as the cheap group, so a swap for it would save nothing.
func TestConsolidationStartsTheCheaperNodeFirst(t *testing.T) {
	w := newWorld(t, priced(group("dear", 1), "4", 1), group("cheap", 0), group("twin", 0))
	w.place(big("web"), "dear-0")
	w.cloud.setBoot(unready)
	d := w.start("--consolidation")
	d.until("the new node", func() bool { return len(w.nodes()) == 2 })
	d.ponder()
	w.wantEvicted()
	w.makeReady()
	d.finish(outcome{sizes{w.cloud.ordered()[0]: 1}, 1})
	w.wantEvicted("web-0")
}

func TestKilledInMidConsolidation(t *testing.T) {
	w := newWorld(t, priced(group("dear", 1), "4", 1), group("cheap", 0))
	w.place(big("web"), "dear-0")
	w.cloud.setBoot(never)
	d := w.start("--consolidation")
	d.until("the order", func() bool { return w.cloud.bought() == 1 })
	d.Kill()
	// The new node is empty when it comes. Under the usual timer, it lasts until the step is found again.
	d = w.start("--consolidation", "--scale-down-unneeded-time=10s")
	d.ponder()
	w.cloud.setBoot(nil)
	d.finish(outcome{sizes{"cheap": 1}, 1})
}
