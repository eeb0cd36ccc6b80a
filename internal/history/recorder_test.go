package history

import (
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/pause"
	"github.com/davit/davit/internal/plan/disrupt"
	"github.com/davit/davit/internal/prediction"
	"github.com/davit/davit/internal/reason"
	"github.com/davit/davit/provider"
)

func TestPurchasesShareOutTheNodesThatCome(t *testing.T) {
	w := newWorld(t, 0)
	w.buy(nil, "b", "c")
	w.pass(10 * time.Second)
	w.buy(nil, "a")
	w.now = w.now.Add(30 * time.Second)
	w.join("n1")
	w.pass(0)
	w.want("Grow g from 0 to 2 | under way | for 2 pods, such as shop/b; 1 node (n1) ready, of 2", "Grow g from 2 to 3 | under way | for pod shop/a")

	w.restart()
	w.now = w.now.Add(5 * time.Second)
	w.join("n2")
	w.now = w.now.Add(15 * time.Second)
	w.join("n3")
	w.pass(time.Hour)
	w.want("Grow g from 0 to 2 | done | for 2 pods, such as shop/b; 2 nodes (n1, n2) ready after 45s", "Grow g from 2 to 3 | done | for pod shop/a; 1 node (n3) ready after 50s")
}

func TestNodeThatCameJustBeforeAPurchaseIsNotOfIt(t *testing.T) {
	w := newWorld(t, 0)
	w.group.Target++
	w.join("theirs")
	w.addPod("a", "theirs")
	w.pass(0)
	w.now = w.now.Add(4 * time.Second)
	w.buy(nil, "b")
	w.pass(time.Second)
	w.want("Grow g from 1 to 2 | under way | for pod shop/b")
}

func TestPurchaseMayBringANameThatWasUsedBefore(t *testing.T) {
	w := newWorld(t, 0)
	for range 2 {
		w.buy(nil, "a")
		w.join("n")
		w.pass(time.Second)
		w.act(engine.Action{Kind: engine.Removed, Removal: w.drain("n", "empty")})
		w.terminate("n")
		delete(w.objects, "n")
		w.now = w.now.Add(time.Minute)
	}
	round := []string{"Grow g from 0 to 1 | done | for pod shop/a; 1 node (n) ready after 1s", "Remove n from g | done | empty; no pod evicted"}
	w.want(append(round, round...)...)
}

func TestPurchasesThatFallShort(t *testing.T) {
	stockout := provider.Instance{ID: "x", State: provider.Creating, Failure: &provider.Failure{Code: "Stockout", Message: "none left"}}
	for name, c := range map[string]struct {
		happen func(w *world)
		want   string
	}{
		"a stockout": {func(w *world) {
			w.join("n")
			w.group.Instances = append(w.group.Instances, stockout)
			w.pass(time.Second)
		},
			"partly done | for 2 pods, such as shop/a; 1 node (n) ready, of 2; 1 failed to launch: Stockout: none left"},
		"a timeout": {func(w *world) { w.pass(time.Second); w.pass(15 * time.Minute) },
			"failed | for 2 pods, such as shop/a; 2 failed to launch: timeout: no node came within 15m0s"},
		"a target lowered by hand": {func(w *world) { w.group.Target = 0; clear(w.objects); w.pass(time.Minute) },
			"unknown | for 2 pods, such as shop/a; 2 never showed as nodes, and davit no longer expects them"},
		"a target that is slow to show": {func(w *world) { w.group.Target = 0; clear(w.objects); w.pass(time.Second) },
			"under way | for 2 pods, such as shop/a"},
		"a group that cannot be read": {func(w *world) { w.group.Err = errors.New("denied"); w.pass(time.Hour) },
			"unknown | for 2 pods, such as shop/a; 2 never showed as nodes, and davit no longer expects them"},
		"a group that has gone": {func(w *world) { w.group.ID = "h"; clear(w.objects); w.pass(time.Second) },
			"unknown | for 2 pods, such as shop/a; the provider no longer lists the group"},
		"nodes that never start": {func(w *world) {
			clear(w.objects)
			for _, name := range []string{"n1", "n2"} {
				w.join(name)
				w.edit(name, func(n *corev1.Node) { n.Status.Conditions[0].Status = corev1.ConditionFalse })
			}
			w.pass(time.Second)
			w.pass(16 * time.Minute)
		}, "failed | for 2 pods, such as shop/a; node n1 never started: it awaits its Ready condition; expected a new node of group g to start, but n1 still awaits its Ready condition"},
		"no leader": {func(w *world) { w.now = w.now.Add(4 * time.Minute) },
			"unknown | for 2 pods, such as shop/a; it was under way at 2026-01-02 15:00:00 UTC, and davit has not reported on it since"},
		"a slow cloud": {func(w *world) { w.pass(10 * time.Minute) }, "under way | for 2 pods, such as shop/a"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 0)
			w.buy(nil, "a", "b")
			c.happen(w)
			w.want("Grow g from 0 to 2 | " + c.want)
		})
	}
}

func TestOrderThatWasNeverPlaced(t *testing.T) {
	w := newWorld(t, 0)
	w.addPod("a", "")
	w.pass(0)
	w.buy(nil) // the first met a conflict, which the engine does not report
	w.want("Grow g from 0 to 1 | under way | for pod shop/a")

	w = newWorld(t, 0)
	w.addPod("a", "")
	w.pass(0)
	w.restart()
	w.buy(nil)
	w.join("n")
	w.pass(time.Second)
	w.want("Grow g from 0 to 1 | unknown | for pod shop/a; 1 never showed as nodes, and davit no longer expects them",
		"Grow g from 0 to 1 | done | for pod shop/a; 1 node (n) ready after 1s")
}

func TestNodesThatComeBeforeTheProvidersAnswer(t *testing.T) {
	w := newWorld(t, 0)
	w.addPod("a", "")
	up := &w.pass(0).ScaleUps[0]
	w.busy, w.group.Target = true, 1
	w.pass(time.Minute)
	w.join("n")
	w.pass(0)
	w.act(engine.Action{Kind: engine.Grew, ScaleUp: up})
	w.want("Grow g from 0 to 1 | done | for pod shop/a; 1 node (n) ready after 1m0s")
}

func TestFailedPredictionsGoToTheirDecisions(t *testing.T) {
	w := newWorld(t, 1)
	w.addPod("a", "old-0")
	w.buy(nil, "b")
	w.join("n")
	w.pass(time.Second)
	r := w.drain("old-0", "underused")
	pass := w.plan(time.Second)
	pass.Plan.Misses = []prediction.Miss{
		{Key: prediction.Key{Act: prediction.Purchase, Group: "g"}, Node: "n", Expected: "b on n", Saw: "it waits"},
		{Key: prediction.Key{Act: prediction.Drain}, Node: "old-0", Expected: "a to run", Saw: "it crashes"},
	}
	w.Planned(pass)
	w.act(engine.Action{Kind: engine.Removed, Removal: r})
	w.want("Grow g from 1 to 2 | prediction failed | for pod shop/b; 1 node (n) ready after 1s; expected b on n, but it waits",
		"Remove old-0 from g | prediction failed | underused; evicted 1 pod (shop/a); expected a to run, but it crashes")
}

func TestDrainThatAKillLeftOpen(t *testing.T) {
	const begun = "underused; evicted 1 pod (shop/a)"
	release := &disrupt.Release{Node: "old-0", Reason: reason.Reason{Text: "a pod needs it"}}
	for name, c := range map[string]struct {
		happen func(w *world)
		want   string
	}{
		"taken up": {func(w *world) {
			w.pass(time.Second)
			w.act(engine.Action{Kind: engine.Removed, Removal: w.drain("old-0", "its drain was under way")})
		}, "done | " + begun},
		"given back": {func(w *world) { w.pass(time.Second); w.act(engine.Action{Kind: engine.Released, Release: release}) }, "called off | " + begun + "; a pod needs it"},
		"untainted by hand": {func(w *world) { w.edit("old-0", func(n *corev1.Node) { n.Spec.Taints = nil }) },
			"called off | " + begun + "; davit did not see the removal end, and found the node back in service"},
		"machine gone": {func(w *world) { w.terminate("old-0") }, "done | " + begun + "; " + unwatched},
		"node gone":    {func(w *world) { w.terminate("old-0"); delete(w.objects, "old-0") }, "done | " + begun + "; " + unwatched},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1)
			w.addPod("a", "old-0")
			w.drain("old-0", "underused")
			w.restart()
			c.happen(w)
			w.pass(time.Second)
			w.want("Remove old-0 from g | " + c.want)
		})
	}
}

func TestWhoTookANode(t *testing.T) {
	for name, c := range map[string]struct {
		happen func(w *world)
		want   []string
	}{
		"a person": {func(*world) {}, []string{"Lost old-0 from g | gone | davit did not remove it; when last seen it was ready; it had 1 pod (shop/a)"}},
		"the cloud": {func(w *world) {
			w.terminate("old-0")
			w.edit("old-0", func(n *corev1.Node) {
				n.Status.Conditions[0].Status, n.Spec.Taints = corev1.ConditionUnknown, []corev1.Taint{{Key: "spot-interruption"}}
			})
			w.pass(time.Second)
		}, []string{"Lost old-0 from g | gone | davit did not remove it; when last seen it was not ready, and tainted spot-interruption, " +
			"and its machine had left the group; it had 1 pod (shop/a)"}},
		"davit": {func(w *world) { w.act(engine.Action{Kind: engine.Removed, Removal: w.drain("old-0", "underused")}) },
			[]string{"Remove old-0 from g | done | underused; evicted 1 pod (shop/a)"}},
		"a person, in mid-drain": {func(w *world) {
			r := w.drain("old-0", "underused")
			w.pass(time.Second)
			delete(w.objects, "old-0")
			w.pass(time.Second)
			w.act(engine.Action{Kind: engine.Removed, Removal: r, Err: errors.New("not found")})
		}, []string{"Remove old-0 from g | failed | underused; evicted 1 pod (shop/a); not found",
			"Lost old-0 from g | gone | davit did not remove it; when last seen it was ready, and tainted ToBeDeletedByClusterAutoscaler"}},
		"a davit that stored nothing": {func(w *world) {
			w.drain("old-0", "underused")
			w.Recorder = NewRecorder(false)
			w.pass(time.Second)
		}, []string{"Remove old-0 from g | done | an earlier run began it, and its reason is not on record; " + unwatched}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 3)
			w.addPod("a", "old-0")
			w.pass(0)
			c.happen(w)
			delete(w.objects, "old-0")
			w.pass(time.Second)
			w.want(c.want...)
		})
	}
}

func TestRepeatedFailuresAreOneEntry(t *testing.T) {
	w := newWorld(t, 0)
	for i := range 50 {
		w.buy(fmt.Errorf("throttled, request id: 7f-%d", i), "a")
		w.now = w.now.Add(5 * time.Second)
	}
	w.buy(errors.New("no quota"))
	w.want("Grow g from 0 to 1 | failed | for pod shop/a; throttled, request id: 7f-49; 50 times since 2026-01-02 15:00:00 UTC",
		"Grow g from 0 to 1 | failed | for pod shop/a; no quota")
}

func TestCleanupsAndReleases(t *testing.T) {
	w := newWorld(t, 0)
	cleanup := &fleet.Cleanup{Group: "g", From: 3, To: 1, Reason: reason.Reason{Text: "never made"}}
	w.act(engine.Action{Kind: engine.CleanedUp, Cleanup: cleanup, Err: provider.ErrConflict})
	w.act(engine.Action{Kind: engine.CleanedUp, Cleanup: cleanup})
	w.act(engine.Action{Kind: engine.Released, Release: &disrupt.Release{Node: "n", Reason: reason.Reason{Text: "another left the taint"}}})
	w.want("Give up 2 of the machines of g | done | never made", "Keep n after all | done | another left the taint")
}

func TestDryRunAwaitsNothing(t *testing.T) {
	w := newWorld(t, 0)
	w.Recorder = NewRecorder(true)
	w.buy(nil, "a")
	w.group.Target = 0
	w.pass(time.Hour)
	w.want("Grow g from 0 to 1 | dry run | for pod shop/a")
}

func TestPausesAndResumes(t *testing.T) {
	w := newWorld(t, 0)
	var orders pause.Record
	give := func(r pause.Record) {
		w.NoteOrders(r, w.now)
		orders = r.TakenUp(w.now)
		w.restart()
		w.now = w.now.Add(time.Minute)
		w.NoteOrders(orders, w.now)
	}
	give(orders.Pause(pause.Pause{Subject: pause.ScaleDown, Since: w.now, Until: w.now.Add(90 * time.Second), By: "ops", Reason: "release"}))
	w.want("Pause scale-down | in force | by ops: release; until 2026-01-02 15:01:30 UTC")
	give(orders.Pause(pause.Pause{Subject: pause.Group("g"), Since: w.now}))
	give(orders.Resume(pause.Group("g"), w.now))
	give(orders.Resume(pause.Group("h"), w.now))
	w.want("Pause scale-down | done | by ops: release; it lasted 1m30s", "Pause group g | done | no reason was given; it lasted 1m0s",
		"Resume scale-down | done | the pause ran out", "Resume group g | done | an operator ended the pause", "Resume group h | done | an operator ended any backoff")
}

func TestResumingOneWayIsNoResumeOfAll(t *testing.T) {
	w := newWorld(t, 0)
	orders := pause.Record{}.Pause(pause.Pause{Subject: pause.All, Since: w.now})
	w.NoteOrders(orders, w.now)
	w.now = w.now.Add(time.Minute)
	w.NoteOrders(orders.Resume(pause.ScaleUp, w.now), w.now)
	w.want("Pause all scaling | done | no reason was given; it lasted 1m0s", "Pause scale-down | in force | no reason was given",
		"Resume scale-up | done | an operator ended the pause")
}

func TestPauseRunsOutWithNoLeader(t *testing.T) {
	w := newWorld(t, 0)
	w.NoteOrders(pause.Record{Pauses: pause.List{{Subject: pause.All, Since: w.now, Until: w.now.Add(time.Hour)}}}, w.now)
	w.now = w.now.Add(2 * time.Hour)
	w.want("Pause all scaling | done | no reason was given; it lasted 1h0m0s")
}

func TestPauseNotedBeforeTheStoredHistoryIsRead(t *testing.T) {
	w, orders := newWorld(t, 0), pause.Record{Pauses: pause.List{{Subject: pause.All, Since: epoch}}}
	w.NoteOrders(orders, w.now)
	check(t, w.Store(&w.status))
	w.Recorder = NewRecorder(false)
	w.NoteOrders(orders, w.now)
	check(t, w.Load(&w.status))
	w.NoteOrders(orders, w.now)
	w.want("Pause all scaling | in force | no reason was given")
}

func BenchmarkIdlePassAt5000Nodes(b *testing.B) {
	w := newWorld(b, 5000)
	w.flood(3000)
	pass := w.plan(0)
	check(b, w.Store(&w.status))
	for b.Loop() {
		w.Planned(pass)
		check(b, w.Store(&w.status))
	}
}
