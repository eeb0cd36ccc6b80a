package engine

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/cluster"
)

const ms = time.Millisecond

// waiter is a pod that begins to wait at a time. Unless stays is zero, it ceases to after so long.
type waiter struct {
	at, stays time.Duration
	spec      *cluster.Spec
}

func stream(from time.Duration, pods int, gap time.Duration) (all []waiter) {
	for i := range pods {
		all = append(all, waiter{at: from + time.Duration(i)*gap, spec: new(cluster.Spec)})
	}
	return all
}

// flicker is a minute of pods that come at random and soon leave. With no spec, each has its own.
func flicker(perSecond int, stays time.Duration, spec *cluster.Spec) (all []waiter) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 60 * perSecond {
		w := waiter{time.Duration(random.Int64N(int64(time.Minute))), stays, spec}
		if spec == nil {
			w.spec = new(cluster.Spec)
		}
		all = append(all, w)
	}
	return all
}

// passes returns when a batcher calls for a pass in which purchases are allowed.
func passes(pods []waiter) (times []time.Duration) {
	type change struct {
		at    time.Time
		apply func(now time.Time)
	}
	var b batcher
	start := time.Unix(1000, 0)
	changes := []change{{start.Add(time.Hour), func(time.Time) {}}}
	for i, w := range pods {
		name, pod := cluster.Name{Name: fmt.Sprint(i)}, &cluster.Pod{Shape: &cluster.Shape{Spec: w.spec}}
		changes = append(changes, change{start.Add(w.at), func(now time.Time) { b.arrive(name, pod, now, 0) }})
		if w.stays > 0 {
			changes = append(changes, change{start.Add(w.at + w.stays), func(now time.Time) { b.settle(name, nil, now) }})
		}
	}
	slices.SortStableFunc(changes, func(a, b change) int { return a.at.Compare(b.at) })
	now := start
	for _, c := range changes {
		if due := b.due(); !due.IsZero() && due.Before(c.at) && !b.expire(due) {
			times = append(times, max(due.Sub(start), now.Sub(start)))
		}
		now = c.at
		c.apply(now)
	}
	return times
}

func waitAfter(at time.Duration, passes []time.Duration) time.Duration {
	i, _ := slices.BinarySearch(passes, at)
	return passes[i] - at
}

func TestBatchWindow(t *testing.T) {
	for _, c := range []struct {
		name      string
		pods      int
		gap, want time.Duration
	}{
		{"a lone pod hardly waits", 1, 0, 35 * ms},
		{"a burst gets a longer silence", 100, ms, 1299 * ms},
		{"a short gap ends a long burst", 200, 10 * ms, 2190 * ms},
		{"a stream that never pauses is cut", 400, 10 * ms, 4000 * ms},
	} {
		if got := passes(stream(0, c.pods, c.gap)); got[0] != c.want {
			t.Errorf("%s: passes at %v, want the first at %v", c.name, got, c.want)
		}
	}
}

func TestLagCountsTowardsTheWaitOfALonePodOnly(t *testing.T) {
	var b batcher
	now := time.Unix(1000, 0)
	for i, want := range []time.Duration{5 * ms, 80 * ms} {
		b.arrive(cluster.Name{Name: fmt.Sprint(i)}, nil, now, 30*ms)
		if got := b.due().Sub(now); got != want {
			t.Errorf("%d pods wait %v more, want %v", i+1, got, want)
		}
	}
}

func TestWindowStaysOpenWhileNewNodesFill(t *testing.T) {
	pods := stream(0, 100, 10*ms)
	for i := range pods {
		pods[i].stays = time.Minute
	}
	if got := waitAfter(time.Minute, passes(pods)); got < 990*ms {
		t.Errorf("the window closed after %v of 990ms of bindings", got)
	}
}

func TestPodsThatWaitForAMomentDelayNoOther(t *testing.T) {
	for name, noise := range map[string][]waiter{
		"a few of one kind":  flicker(5, time.Second, new(cluster.Spec)),
		"many of one kind":   flicker(100, 300*ms, new(cluster.Spec)),
		"no two alike":       flicker(30, time.Second, nil),
		"for a few seconds":  flicker(10, 4*time.Second, nil),
		"after a real burst": append(flicker(10, time.Second, nil), stream(time.Second, 500, ms)...),
	} {
		lone := stream(10*time.Second, 11, 4*time.Second)
		times := passes(slices.Concat(noise, lone))
		var waits []time.Duration
		for _, pod := range lone {
			waits = append(waits, waitAfter(pod.at, times))
		}
		if slices.Sort(waits); waits[len(waits)/2] > 100*ms {
			t.Errorf("%s: lone pods wait %v", name, waits)
		}
	}
}

func TestBurstIsGatheredAmongPodsThatWaitForAMoment(t *testing.T) {
	const from, length = 30 * time.Second, time.Second
	times := passes(append(flicker(5, time.Second, new(cluster.Spec)), stream(from, 200, length/200)...))
	if got := waitAfter(from, times); got < length {
		t.Errorf("the window closed after %v of a burst of %v", got, length)
	}
}

func TestLikePodsThatWaitForAMomentStartFewPasses(t *testing.T) {
	if got := len(passes(flicker(20, time.Second, new(cluster.Spec)))); got > 90 {
		t.Errorf("%d passes in a minute", got)
	}
}

func TestAPodThatANewNodeServedQuicklyDelaysNoSibling(t *testing.T) {
	var b batcher
	start, pod := time.Unix(1000, 0), &cluster.Pod{Shape: &cluster.Shape{Spec: new(cluster.Spec)}}
	booted, later := start.Add(3*time.Second), start.Add(4*time.Second)
	node := cluster.NewNode(&corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{
		{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(booted)}}}})
	b.arrive(cluster.Name{Name: "first"}, pod, start, 0)
	b.expire(b.due())
	b.settle(cluster.Name{Name: "first"}, node, booted)
	b.expire(b.due())
	b.arrive(cluster.Name{Name: "second"}, pod, later, 0)
	if got := b.due().Sub(later); got > 100*ms {
		t.Errorf("the second pod waits %v", got)
	}
}

func TestPodsThatABypassedSchedulerPlacesDelayNoOther(t *testing.T) {
	var settings Settings
	settings.Plan.Placement.Demand.BypassedSchedulers = []string{"batch"}
	store, now := cluster.NewStore(), time.Unix(1000, 0)
	e := &Engine{settings: settings, cache: store}
	e.loop.loaded = true
	set := func(name, node string) {
		e.now = now
		if !e.loop.batcher.due().After(now) {
			e.loop.batcher.expire(now)
		}
		change := store.Set(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{NodeName: node}})
		ClusterChanged{Pod: cluster.Name{Name: name}, Change: change, Scheduler: "batch"}.apply(e)
	}
	for i := range 100 {
		set(fmt.Sprint(i), "")
		now = now.Add(50 * ms)
		set(fmt.Sprint(i), "node")
	}
	store.Set(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "lone"}, Spec: corev1.PodSpec{Priority: new(int32(1))}})
	ClusterChanged{Pod: cluster.Name{Name: "lone"}, Change: cluster.PodWaits}.apply(e)
	if got := e.loop.batcher.due().Sub(now); got > 100*ms {
		t.Errorf("a lone pod waits %v", got)
	}
}
