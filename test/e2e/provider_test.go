package e2e

import (
	"context"
	"fmt"
	"math"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/externalgrpc"
	"github.com/davit/davit/provider/externalgrpc/stockpb"
)

func failWith(code codes.Code) fault {
	return func(context.Context, any, func() (any, error)) (any, error) {
		return nil, status.Error(code, "injected by the test")
	}
}

func answerWith(reply any) fault {
	return func(context.Context, any, func() (any, error)) (any, error) { return reply, nil }
}

// when applies a fault to the calls that match, and lets the others through.
func when(matches func(request any) bool, f fault) fault {
	return func(ctx context.Context, request any, serve func() (any, error)) (any, error) {
		if matches(request) {
			return f(ctx, request, serve)
		}
		return serve()
	}
}

func firstCalls(n int32, f fault) fault {
	var calls atomic.Int32
	return when(func(any) bool { return calls.Add(1) <= n }, f)
}

func inGroup(id string, f fault) fault {
	return when(func(request any) bool { return groupOf(request) == id }, f)
}

// bothWays needs the underused node a-1 removed, and one node of b added.
func bothWays(t *testing.T) (*world, outcome) {
	w := newWorld(t, group("a", 2), priced(group("b", 0), "16", 1))
	w.underuse()
	w.queue(newApp("batch", "15"), 1)
	return w, outcome{sizes{"a": 1, "b": 1}, 1}
}

func TestProviderDownFromTheStart(t *testing.T) {
	w, want := bothWays(t)
	w.cloud.server.Stop()
	d := w.start()
	d.says("connection refused")
	w.cloud.serve((*externalgrpc.Server).RegisterStock)
	d.finish(want)
}

func TestProviderDownInMidDrain(t *testing.T) {
	w := newWorld(t, group("a", 2), priced(group("b", 0), "16", 1))
	d := w.midDrain()
	w.cloud.server.Stop()
	w.unstall("web-0")
	w.queue(newApp("batch", "15"), 1)
	d.says("connection refused")
	d.ponder()
	w.cloud.serve((*externalgrpc.Server).RegisterStock)
	d.finish(outcome{sizes{"a": 1, "b": 1}, 1})
	w.wantEvicted("web-0", "web-1")
}

func TestProviderSlow(t *testing.T) {
	w, want := bothWays(t)
	slow := func(delay time.Duration) fault {
		return func(_ context.Context, _ any, serve func() (any, error)) (any, error) {
			// The answer is stale by the time that it arrives.
			defer time.Sleep(delay)
			time.Sleep(delay)
			return serve()
		}
	}
	w.cloud.inject(anyMethod, slow(200*time.Millisecond))
	w.cloud.inject(increase, slow(2*time.Second))
	w.cloud.inject(deleteNodes, slow(2*time.Second))
	w.start().finish(want)
}

func TestProviderThrottled(t *testing.T) {
	w, want := bothWays(t)
	throttled := failWith(codes.ResourceExhausted)
	w.cloud.inject(anyMethod, firstCalls(4, throttled))
	w.cloud.inject(increase, firstCalls(1, throttled))
	w.cloud.inject(deleteNodes, firstCalls(1, throttled))
	// Throttling says nothing against a group or a node, so neither of these waits may apply.
	w.start("--initial-node-group-backoff-duration=30m", "--scale-down-delay-after-failure=30m").finish(want)
}

func TestWritesThatLandAndThenFail(t *testing.T) {
	t.Parallel()
	for name, f := range map[string]fault{
		"they time out": hangAfter,
		"they give an error": func(_ context.Context, _ any, serve func() (any, error)) (any, error) {
			_, _ = serve()
			return nil, status.Error(codes.Internal, "the reply was lost")
		},
		"they land only after the timeout": func(ctx context.Context, _ any, serve func() (any, error)) (any, error) {
			<-ctx.Done()
			time.Sleep(2 * time.Second)
			return serve()
		},
	} {
		t.Run(name, func(t *testing.T) {
			w, want := bothWays(t)
			w.cloud.timeout = 3 * time.Second
			w.cloud.inject(increase, f)
			w.cloud.inject(deleteNodes, f)
			w.start().finish(want)
			if up, down := w.cloud.called(increase), w.cloud.called(deleteNodes); up != 1 || down != 1 {
				t.Errorf("sent %d increases and %d deletions, want one of each", up, down)
			}
		})
	}
}

func TestDeletionThatTimesOutWhileTheMachineIsStillListed(t *testing.T) {
	w := newWorld(t, group("a", 2))
	w.underuse()
	w.cloud.timeout = 3 * time.Second
	w.cloud.inject(deleteNodes, w.deleteLazily)
	d := w.start()
	d.until("the removal to end", func() bool {
		if n := w.cloud.called(deleteNodes); n > 1 {
			t.Fatalf("the target was lowered %d times for one machine", n)
		}
		return d.metric(`davit_actions_total{action="scaleDown",reason="underutilized",result="ok"}`) == 1
	})
	w.finishLazyDeletion()
	d.finish(outcome{sizes: sizes{"a": 1}})
}

func TestRefusedDeletionGivesTheNodeBack(t *testing.T) {
	w := newWorld(t, group("a", 1))
	w.cloud.inject(deleteNodes, failWith(codes.PermissionDenied))
	d := w.start("--scale-down-delay-after-failure=1h")
	d.says("injected by the test")
	d.finish(outcome{sizes: sizes{"a": 1}})
}

// The broken group is the cheaper, and has an empty node: davit would both grow and shrink it.
func TestBadRepliesStopOneGroupOnly(t *testing.T) {
	t.Parallel()
	huge := &stockpb.NodeGroupNodesResponse{}
	for i := range 80 {
		huge.Instances = append(huge.Instances, &stockpb.Instance{Id: fmt.Sprint(i, strings.Repeat("x", 64<<10))})
	}
	for name, c := range map[string]struct {
		method string
		fault  fault
	}{
		"an error":                {listInstances, failWith(codes.Internal)},
		"huge instance ids":       {listInstances, answerWith(huge)},
		"a huge target":           {getTarget, answerWith(&stockpb.NodeGroupTargetSizeResponse{TargetSize: math.MaxInt32})},
		"a negative target":       {getTarget, answerWith(&stockpb.NodeGroupTargetSizeResponse{TargetSize: -1})},
		"a template that is junk": {getTemplate, answerWith(&stockpb.NodeGroupTemplateNodeInfoResponse{Node: []byte("\xff\xff\xff")})},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, priced(group("broken", 2), "4", 0.1), group("sound", 0))
			w.place(big("web"), "broken-0")
			w.cordon("broken-1")
			w.queue(big("batch"), 1)
			w.cloud.inject(c.method, inGroup("broken", c.fault))
			d := w.start()
			d.says("group broken cannot be read")
			d.finish(outcome{sizes{"broken": 2, "sound": 1}, 1})
		})
	}
}

func TestWithNoOptionalCallsALiveNodeIsTheTemplate(t *testing.T) {
	w := newWorld(t, group("a", 1))
	for _, method := range []string{getTemplate, getOptions, getPrice} {
		w.cloud.inject(method, failWith(codes.Unimplemented))
	}
	w.place(big("web"), "a-0")
	w.queue(big("batch"), 1)
	d := w.start()
	d.until("the pod to run", func() bool { return len(w.running("batch")) == 1 })
	w.scale("batch", 0)
	d.finish(outcome{sizes{"a": 1}, 1})
}

func TestUnavailableOptionalCallsAreTriedAgain(t *testing.T) {
	w, want := bothWays(t)
	w.cloud.inject(getTemplate, failWith(codes.Unavailable))
	w.cloud.inject(getOptions, failWith(codes.Unavailable))
	d := w.start()
	d.ponder()
	if evicted := w.evicted(); len(evicted) > 0 {
		t.Errorf("evicted %v while the group's options were unknown", evicted)
	}
	w.cloud.inject(getTemplate, nil)
	w.cloud.inject(getOptions, nil)
	d.finish(want)
}

func TestEchoedOptionsKeepTheStartupTime(t *testing.T) {
	w := newWorld(t, group("a", 0))
	w.cloud.inject(getOptions, func(_ context.Context, request any, _ func() (any, error)) (any, error) {
		return &stockpb.NodeGroupGetOptionsResponse{Options: request.(*stockpb.NodeGroupGetOptionsRequest).GetDefaults()}, nil
	})
	w.cloud.setBoot(unready)
	w.queue(big("web"), 1)
	d := w.start("--scale-down-unready-time=0s")
	d.until("the node to count as starting", func() bool { return d.metric(`cluster_autoscaler_nodes_count{state="notStarted"}`) == 1 })
	d.ponder()
	w.makeReady()
	d.finish(outcome{sizes{"a": 1}, 1})
}

func TestOptionsOutOfRangeLeaveTheFlags(t *testing.T) {
	w := newWorld(t, group("a", 2), priced(group("b", 0), "16", 1))
	w.cloud.inject(getOptions, answerWith(&stockpb.NodeGroupGetOptionsResponse{
		Options: &stockpb.Options{UtilizationThreshold: new(10.0), ProvisionTime: durationpb.New(0)}}))
	w.spare("a-0")
	w.place(big("web"), "a-1")
	w.cloud.setBoot(never)
	w.queue(newApp("batch", "15"), 1)
	d := w.start()
	d.until("the order", func() bool { return w.cloud.bought() == 1 })
	d.ponder()
	w.cloud.setBoot(nil)
	d.finish(outcome{sizes{"a": 2, "b": 1}, 1})
	for _, warning := range []string{"group a: utilization threshold 10 is out of range", `provision time of 0, so the flag's value holds" provider=externalgrpc group=b`} {
		if n := strings.Count(d.Output(), warning); n != 1 {
			t.Errorf("warned %d times: %s", n, warning)
		}
	}
}

func TestRemovalVeto(t *testing.T) {
	w := newWorld(t, group("a", 2))
	w.underuse()
	// Only the batched service carries a veto.
	w.cloud.server.Stop()
	w.cloud.locked(func() { w.cloud.veto = "it holds the only copy of the index" })
	w.cloud.serve((*externalgrpc.Server).Register)
	d := w.start()
	d.says("it holds the only copy of the index")
	d.ponder()
	if w.wantEvicted(); len(w.bearing(cluster.RemovalTaint)) > 0 {
		t.Error("the vetoed node was tainted")
	}
	w.cloud.locked(func() { w.cloud.veto = "" })
	d.finish(outcome{sizes: sizes{"a": 1}})
}

func TestStockOutFallsBackToAnotherGroup(t *testing.T) {
	w := newWorld(t, priced(group("spot", 0), "4", 0.1), group("steady", 0))
	w.cloud.setBoot(never)
	w.queue(big("web"), 1)
	d := w.start()
	d.until("the order", func() bool { return w.cloud.bought() == 1 })
	w.failLaunch("spot", 0)
	w.cloud.setBoot(nil)
	d.finish(outcome{sizes{"steady": 1}, 2})
}

func (w *world) failLaunch(group string, index int) {
	w.cloud.edit(group, func(g *provider.Group) {
		g.Instances[index].Failure = &provider.Failure{Code: "StockOut", Message: "none left", OutOfCapacity: true}
	})
}
