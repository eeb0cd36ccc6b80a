package e2e

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/provider"
)

// hangAfter applies a call and never answers it.
func hangAfter(ctx context.Context, _ any, serve func() (any, error)) (any, error) {
	_, _ = serve()
	<-ctx.Done()
	return nil, ctx.Err()
}

func (w *world) wantEvicted(pods ...string) {
	w.Helper()
	if got := slices.Sorted(slices.Values(w.evicted())); !slices.Equal(got, pods) {
		w.Errorf("evicted %v, want %v", got, pods)
	}
}

func TestKilledInMidScaleUp(t *testing.T) {
	w := newWorld(t, group("a", 0), group("b", 0))
	w.cloud.setBoot(never)
	w.cloud.inject(increase, hangAfter)
	w.queue(big("web"), 3)
	d := w.start()
	d.until("the order", func() bool { return w.cloud.bought() == 3 })
	d.Kill()
	want := sizes{}
	for _, id := range w.cloud.ordered() {
		want[id]++
	}

	w.cloud.inject(increase, nil)
	d = w.start()
	d.ponder()
	w.cloud.setBoot(nil)
	d.finish(outcome{want, 3})
}

// midDrain starts davit on an underused node, and returns once its pods are evicted, while web-0 is still stopping.
func (w *world) midDrain(flags ...string) *davit {
	w.underuse()
	w.stall("web-0")
	d := w.start(flags...)
	d.awaitEviction("web-0")
	d.until("the eviction of web-1", func() bool { return slices.Contains(w.evicted(), "web-1") })
	return d
}

func TestKilledInMidDrain(t *testing.T) {
	w := newWorld(t, group("a", 2))
	w.midDrain().Kill()

	// With these timers, only a drain that is taken up again can end in time.
	d := w.start("--scale-down-unneeded-time=1h")
	d.ponder()
	w.unstall("web-0")
	d.finish(outcome{sizes: sizes{"a": 1}})
	w.wantEvicted("web-0", "web-1")
}

func TestKilledInMidDrainOfANodeThatIsThenNeeded(t *testing.T) {
	w := newWorld(t, group("a", 2))
	w.midDrain().Kill()
	w.until("the evicted pods to run again", func() bool { return len(w.running("web")) == 2 })
	w.unstall("web-0")
	w.queue(newApp("batch", "3900m"), 1)
	w.start("--scale-down-unneeded-time=1h").finish(outcome{sizes: sizes{"a": 2}})
}

// deleteLazily lowers the target at each call and goes on listing the machine as running, as some clouds do.
func (w *world) deleteLazily(ctx context.Context, _ any, _ func() (any, error)) (any, error) {
	w.cloud.edit("a", func(g *provider.Group) { g.Target-- })
	<-ctx.Done()
	return nil, ctx.Err()
}

// finishLazyDeletion takes the last machine off the list.
func (w *world) finishLazyDeletion() {
	w.cloud.edit("a", func(g *provider.Group) { g.Instances = g.Instances[:len(g.Instances)-1] })
}

func TestKilledInMidDeletion(t *testing.T) {
	w := newWorld(t, group("a", 2))
	w.underuse()
	w.cloud.inject(deleteNodes, w.deleteLazily)
	d := w.start()
	d.until("the deletion", func() bool { return w.cloud.total() == 1 })
	d.Kill()

	d = w.start()
	d.ponder()
	d.ponder()
	w.finishLazyDeletion()
	d.finish(outcome{sizes: sizes{"a": 1}})
	if n := w.cloud.called(deleteNodes); n != 1 {
		t.Errorf("the machine was deleted %d times", n)
	}
}

func TestSIGTERMInMidDrainGivesTheNodeBack(t *testing.T) {
	w := newWorld(t, group("a", 2))
	if code := w.midDrain("--leader-elect", "--leader-elect-lease-duration=1h").Stop(t); code != 0 {
		t.Errorf("exit code %d", code)
	}
	if n := w.node("a-1"); marked(n) || n.Spec.Unschedulable {
		t.Errorf("the node was left with %+v", n.Spec)
	}
	w.unstall("web-0")
	// Had the lease not been given up, this one would wait an hour for it.
	w.start("--leader-elect").finish(outcome{sizes: sizes{"a": 1}})
}

func TestSIGTERMInMidScaleUpSeesTheOrderThrough(t *testing.T) {
	w := newWorld(t, group("a", 0))
	answer := make(chan struct{})
	w.cloud.inject(increase, func(ctx context.Context, _ any, serve func() (any, error)) (any, error) {
		select {
		case <-answer:
			return serve()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	})
	w.queue(big("web"), 2)
	d := w.start()
	d.until("the order", func() bool { return w.cloud.called(increase) == 1 })
	d.Signal(syscall.SIGTERM)
	time.Sleep(time.Second) // a davit that hung up on the cloud would have done so by now
	close(answer)
	if code := d.Wait(t); code != 0 || w.cloud.bought() != 2 {
		t.Errorf("exit code %d with %d machines ordered, want 0 and 2", code, w.cloud.bought())
	}
	w.start().finish(outcome{sizes{"a": 2}, 2})
}

func TestTwoReplicasAndALostLease(t *testing.T) {
	w := newWorld(t, group("a", 2), priced(group("b", 0), "16", 1))
	var cutOff atomic.Bool
	first := w.midDrain("--leader-elect", w.through(func(reply http.ResponseWriter, r *http.Request) bool {
		return cutOff.Load() && strings.Contains(r.URL.Path, "/leases") && unavailable(reply)
	}))
	second := w.start("--leader-elect")
	second.says("standing by")
	second.says(`msg="ready to lead"`)
	w.cloud.setBoot(never)
	w.queue(newApp("batch", "15"), 1)
	first.until("the order", func() bool { return w.cloud.bought() == 1 })
	if status, _ := second.request(http.MethodGet, "/health-check"); status != http.StatusOK || second.metric("davit_leader") != 0 {
		t.Errorf("the standby has health %d and davit_leader %v", status, second.metric("davit_leader"))
	}

	cutOff.Store(true)
	second.says("msg=leading")
	if !first.Exited() || first.Wait(t) == 0 {
		t.Fatal("the first replica must have exited with an error before the second leads")
	}
	second.ponder()
	w.unstall("web-0")
	w.cloud.setBoot(nil)
	second.finish(outcome{sizes{"a": 1, "b": 1}, 1})
	w.wantEvicted("web-0", "web-1")
}

func TestAPIServerDownForAMinute(t *testing.T)            { outage(t, false) }
func TestAPIServerDownForAMinuteUnderALease(t *testing.T) { outage(t, true) }

// outage begins in mid-drain and mid-scale-up. The new machine is up long before it can register.
// With no lease davit waits; with one it exits, and is restarted.
func outage(t *testing.T, elect bool) {
	t.Parallel()
	w := setUp(t, newPlane(t), "test", []provider.Group{group("a", 2), priced(group("b", 0), "16", 1)})
	flag := fmt.Sprint("--leader-elect=", elect)
	d := w.midDrain(flag)
	w.cloud.setBoot(never)
	w.queue(newApp("batch", "15"), 1)
	d.until("the order", func() bool { return w.cloud.bought() == 1 })

	w.StopAPIServer()
	back := time.After(time.Minute)
	w.cloud.setBoot(nil)
	if elect {
		if d.Wait(t) == 0 {
			t.Error("a lost lease gave exit code 0")
		}
		d = w.start(flag)
	}
	<-back
	if removed := w.cloud.removed(); len(removed) > 0 {
		t.Errorf("removed %v while the cluster could not be read", removed)
	}
	w.scheduler.Kill() // it would sit out a backoff of up to a minute
	w.StartAPIServer(t)
	w.restarted = true
	w.startScheduler()
	w.unstall("web-0")
	// A server that is just coming up may refuse davit its lease. The kubelet would restart it.
	w.until("davit to be at work", func() bool {
		if elect && d.Exited() {
			d = w.start(flag)
		}
		return strings.Contains(d.Output(), "msg=watching")
	})
	d.finish(outcome{sizes{"a": 1, "b": 1}, 1})
}

// Nothing may be bought for the pod that the node keeps, or for the one that it takes once free.
func TestClusterAutoscalersDrainIsUndone(t *testing.T) {
	w := newWorld(t, group("a", 1))
	w.place(small("db"), "a-0")
	w.editNode("a-0", func(n *corev1.Node) {
		n.Spec.Unschedulable, n.Spec.Taints = true, []corev1.Taint{{Key: cluster.RemovalTaint, Value: "1", Effect: corev1.TaintEffectNoSchedule}}
	})
	w.queue(big("web"), 1)
	w.start().finish(outcome{sizes: sizes{"a": 1}})
}
