package controller

import (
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
	// waiting is since when each pod has been unschedulable. Only the feed of pods uses it.
	waiting map[cluster.Name]time.Time
}

func newView() *view {
	v := &view{store: cluster.NewStore(), waiting: map[cluster.Name]time.Time{}}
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

// receive takes in one object, and tells the engine unless the change is routine.
func (c *controller) receive(o object, present bool) {
	event := engine.ClusterChanged{Change: c.apply(o, present), Lag: c.Pacer.Lag()}
	if event.Change == cluster.Routine {
		return
	}
	if pod, ok := o.(*corev1.Pod); ok {
		event.Pod, event.Scheduler = nameOf(pod), pod.Spec.SchedulerName
		c.timeWait(pod, event.Change, present)
	}
	c.send(event)
}

func (c *controller) timeWait(pod *corev1.Pod, change cluster.Change, present bool) {
	name, now := nameOf(pod), time.Now()
	switch since, waited := c.waiting[name]; {
	case change == cluster.PodWaits && !waited:
		c.waiting[name] = now
	case change == cluster.PodSettled && waited:
		delete(c.waiting, name)
		if present && pod.Spec.NodeName != "" {
			c.carryOut(engine.Action{Kind: engine.Scheduled, Time: now, DryRun: c.DryRun, Pod: cluster.NewPod(pod), Waited: now.Sub(since)})
		}
	}
}
