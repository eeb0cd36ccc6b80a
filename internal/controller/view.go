package controller

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/plan/scaleup"
)

// view is what the feeds have delivered.
type view struct {
	store      *cluster.Store
	priorities atomic.Pointer[scaleup.Priorities]
}

func newView() *view {
	v := &view{store: cluster.NewStore()}
	v.priorities.Store(&scaleup.Priorities{})
	return v
}

func (v *view) apply(o object, present bool) cluster.Change {
	if config, ok := o.(*corev1.ConfigMap); ok {
		var priorities scaleup.Priorities
		if present {
			priorities, _ = scaleup.ParsePriorities(config.Data["priorities"]) // plans warn of the error
		}
		v.priorities.Store(&priorities)
		return cluster.Routine
	}
	if present {
		return v.store.Set(o)
	}
	return v.store.Delete(o)
}

// receive takes in one object, and wakes the loop if it calls for a decision.
func (c *controller) receive(o object, present bool) {
	change := c.apply(o, present)
	if change == cluster.Routine {
		return
	}
	if change == cluster.NodeChanged {
		c.wakeUp(false)
		return
	}
	pod, now, demand := o.(*corev1.Pod), time.Now(), &c.Plan.Placement.Demand
	name := cluster.Name{Namespace: pod.Namespace, Name: pod.Name}
	switch change {
	case cluster.PodAppeared:
		if !slices.Contains(demand.BypassedSchedulers, pod.Spec.SchedulerName) {
			return
		}
	case cluster.PodWaits:
		c.waits.begin(name, now)
	case cluster.PodSettled:
		if since := c.waits.end(name); !since.IsZero() && present && pod.Spec.NodeName != "" {
			c.report(engine.Action{Kind: engine.Scheduled, Pod: cluster.NewPod(pod), Waited: now.Sub(since)})
		}
	}
	if c.loaded.Load() {
		c.lull.stir(now)
		nudge(c.wake)
	}
}

// waits holds since when each pod has been unschedulable.
type waits struct {
	mu    sync.Mutex
	since map[cluster.Name]time.Time
}

func (w *waits) begin(name cluster.Name, now time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, ok := w.since[name]; !ok {
		w.since[name] = now
	}
}

func (w *waits) end(name cluster.Name) time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer delete(w.since, name)
	return w.since[name]
}
