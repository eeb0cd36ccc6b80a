package engine

import (
	"fmt"
	"slices"
	"time"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/plan/disrupt"
)

// clearance is what a drain has asked the planner, and the answer of the latest plan that was told of it.
type clearance struct {
	asked *disrupt.Drain
	// granted is set if there is an answer, which may clear no pod.
	granted bool
	cleared []*cluster.Pod
}

// clearanceTime is longer than the planner makes a drain wait, grace periods aside, unless no plan can be made.
const clearanceTime = 10 * time.Minute

// newcomerTime is how long a drain that has lost its ground waits for the watch, and then for a plan.
const newcomerTime = 5 * time.Second

// ask goes on naming the evicted pods, since the watch may not show them as such yet.
func (d *drain) ask(t *task, pods []*cluster.Pod, done bool) {
	d.clearance = clearance{asked: &disrupt.Drain{Pods: d.Pods, Evicting: slices.Concat(d.evicted, pods), Done: done}}
	t.loop.wantsQuick = true
}

// awaitClearance returns those of the pods that may be evicted now.
func (d *drain) awaitClearance(t *task, pods []*cluster.Pod, grace time.Duration) ([]*cluster.Pod, error) {
	d.ask(t, pods, false)
	err := poll(t, func() bool { return len(without(d.cleared, d.evicted)) > 0 }, grace+clearanceTime)
	return without(d.cleared, d.evicted), err
}

// awaitOutcome keeps the emptied node until no replacement is likely to need it back.
func (d *drain) awaitOutcome(t *task) error {
	d.ask(t, nil, true)
	return poll(t, func() bool { return d.granted }, clearanceTime)
}

// showNewcomer lets a plan see a pod before it ends the drain, since it may be an evicted one come back.
func (d *drain) showNewcomer(t *task, pod *cluster.Pod) error {
	if d.asked == nil {
		return nil
	}
	watched := func() bool {
		now := t.cache.Pod(pod.Key())
		return now != nil && now.UID == pod.UID && now.Node == pod.Node
	}
	_ = poll(t, watched, newcomerTime)
	d.ask(t, nil, false)
	_ = poll(t, func() bool { return d.granted }, newcomerTime)
	return t.err()
}

// poll asks for plans until one gives the answer, as no event says that a pod has been bound or has started.
func poll(t *task, answered func() bool, limit time.Duration) error {
	deadline, pauses := t.now.Add(limit), doubling(250*time.Millisecond, 2*time.Second)
	for t.await(answered, t.now.Add(pauses.Step())) == nil && !answered() {
		if t.reached(deadline) {
			return fmt.Errorf("no plan has let it go on within %v", limit)
		}
		t.loop.wantsQuick = true
	}
	return t.err()
}

// drainRequests are by node.
func (e *Engine) drainRequests() map[string]*disrupt.Drain {
	requests := map[string]*disrupt.Drain{}
	for _, r := range e.removals {
		for _, d := range r.drains {
			if d.asked != nil {
				requests[d.Node.Name] = d.asked
			}
		}
	}
	return requests
}

// answer passes a plan's word on to the drain that asked, unless that has asked something else since.
func (r *removal) answer(asked *disrupt.Drain, cleared map[string][]*cluster.Pod) {
	for _, d := range r.drains {
		if d.asked == asked {
			d.cleared, d.granted = cleared[d.Node.Name]
		}
	}
}
