package telemetry

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/plan/disrupt"
	"github.com/davit/davit/internal/plan/scaleup"
	"github.com/davit/davit/provider"
)

// queued empties the queues, in the order of sending.
func queued(e *events) string {
	var all []string
	for _, queue := range []chan event{e.others, e.pods} {
		for range len(queue) {
			next := <-queue
			all = append(all, fmt.Sprintf("%s %s %s x%d", next.kind, next.severity, next.reason, next.count))
		}
	}
	return strings.Join(all, ", ")
}

func TestEventsOfActions(t *testing.T) {
	failure := errors.New("no")
	pod := cluster.NewPod(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "p"}})
	removal := &disrupt.Removal{Node: cluster.NewNode(&corev1.Node{}), Pods: []*cluster.Pod{pod}}
	machines := &fleet.Cleanup{Machines: []provider.Machine{{ID: "i"}}}
	for want, action := range map[string]engine.Action{
		"ConfigMap Warning FailedToScaleUpGroup x1":     {Kind: engine.Grew, ScaleUp: &scaleup.ScaleUp{Pods: removal.Pods}, Err: failure},
		"ConfigMap Normal DeleteUnregistered x1":        {Kind: engine.CleanedUp, Cleanup: machines},
		"ConfigMap Warning DeleteUnregisteredFailed x1": {Kind: engine.CleanedUp, Cleanup: machines, Err: failure},
		"ConfigMap Warning FailedToRevertScaleUp x1":    {Kind: engine.CleanedUp, Cleanup: &fleet.Cleanup{}, Err: failure},
		"":                                {Kind: engine.CleanedUp, Cleanup: &fleet.Cleanup{}, Err: provider.ErrConflict},
		"Pod Warning ScaleDownFailed x1":  {Kind: engine.Evicted, Removal: removal, Pod: pod, Err: failure},
		"Node Warning ScaleDownFailed x1": {Kind: engine.Removed, Removal: removal, Err: failure},
		"Node Normal ClusterAutoscalerCleanup x1":  {Kind: engine.Released, Release: &disrupt.Release{}},
		"Node Warning ClusterAutoscalerCleanup x1": {Kind: engine.Released, Release: &disrupt.Release{}, Err: failure},
	} {
		e := newEvents(testConfig(io.Discard), nil)
		e.acted(action)
		if got := queued(e); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestEventsOfPlans(t *testing.T) {
	priorities := func(text string) scaleup.Priorities {
		p, _ := scaleup.ParsePriorities(text)
		return p
	}
	capped, ranked := plan.Defaults(), plan.Defaults()
	capped.Placement.Limits.MaxNodes, ranked.ScaleUp.Expanders = 1, []scaleup.Expander{scaleup.PriorityExpander}
	for want, pass := range map[string]engine.Pass{
		"ConfigMap Warning MaxNodesTotalReached x1, Pod Normal NotTriggerScaleUp x1": realPass(3, capped, scaleup.Priorities{}),
		"ConfigMap Warning ClusterUnhealthy x1":                                      {Plan: &plan.Plan{}},
		"ConfigMap Warning PriorityConfigMapInvalid x1":                              realPass(1, ranked, priorities("high: [a]")),
		"ConfigMap Warning PriorityConfigMapNotMatchedGroup x1":                      realPass(1, ranked, priorities("1: [twin]")),
	} {
		e := newEvents(testConfig(io.Discard), nil)
		e.review(pass.Plan, unplacedCohorts(pass.Plan))
		if got := queued(e); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	e := newEvents(testConfig(io.Discard), nil)
	e.priorities(realPass(1, ranked, priorities("1: [spot]")).Plan)
	wantText(t, queued(e), "PriorityConfigMapNoGroupMatched")
}

func TestEventFilter(t *testing.T) {
	now := epoch
	e := newEvents(testConfig(io.Discard), nil)
	e.now = func() time.Time { return now }
	say := func(after time.Duration, message, want string) {
		t.Helper()
		now = now.Add(after)
		e.record(subject{kind: "Pod", name: "p"}, normal, "R", message)
		e.launchFailed(fleet.LaunchFailure{Code: timeoutCode, Message: message})
		if got := queued(e); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	const status = "ConfigMap Warning ScaleUpTimedOut"
	say(0, "a", status+" x1, Pod Normal R x1")
	say(time.Minute, "a", "")
	say(time.Minute, "b", status+" x1")
	say(3*time.Minute, "a", status+" x2, Pod Normal R x2")

	e.config.DuplicateEvents, e.config.WriteStatus = true, false
	say(10*time.Second, "a", "Pod Normal R x3")
	say(0, "c", "Pod Normal R x1")

	now = now.Add(time.Hour)
	if e.forget(); len(e.recent) > 0 {
		t.Errorf("the filter still holds %v", e.recent)
	}
}

func TestABurstOfPodsCrowdsNothingOut(t *testing.T) {
	dropped := 0
	e := newEvents(testConfig(io.Discard), func() { dropped++ })
	settings := plan.Defaults()
	settings.Placement.Limits.Cores.Max = 1
	p := realPass(queueSize, settings, scaleup.Priorities{}).Plan
	told := 0
	for range 3 {
		e.review(p, unplacedCohorts(p))
		told += strings.Count(queued(e), "NotTriggerScaleUp")
	}
	if told != queueSize || dropped != 0 {
		t.Errorf("%d pods were told, and %d events dropped", told, dropped)
	}

	up := &scaleup.ScaleUp{}
	for i := range queueSize + 7 {
		up.Pods = append(up.Pods, cluster.NewPod(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(i)}}))
	}
	e.acted(engine.Action{Kind: engine.Grew, Group: p.Groups[0], ScaleUp: up})
	e.launchFailed(fleet.LaunchFailure{})
	if len(e.others) != 2 || dropped != 7 {
		t.Errorf("%d other events wait, and %d were dropped", len(e.others), dropped)
	}
}
