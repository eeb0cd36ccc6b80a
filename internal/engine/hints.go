package engine

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/plan/placement"
)

const (
	// A cohort goes once no node has joined it for cohortIdle, or its first has waited cohortWait.
	cohortIdle = 300 * time.Millisecond
	cohortWait = 2 * time.Second
	// daemonWait is the longest that a node is held for its DaemonSet pods, whose room others could take.
	daemonWait = 30 * time.Second
	// hintRounds is how often a nomination is written; each failed scheduling attempt clears it.
	hintRounds = 3
	// hintDeadline ends the writing of a cohort's hints, however far it got.
	hintDeadline = 20 * time.Second
)

// holds has an entry for each node that has been held, so that none is held twice.
type holds map[types.UID]*hold

type hold struct {
	placement.Hint
	readySince time.Time
	released   bool
}

// runHints steers pods to the nodes that were bought for them. It holds each new node with a taint,
// and once a cohort is ready, nominates their pods and releases the nodes together. It also runs
// with hints off, to free the nodes that an earlier run left held.
func runHints(t *task) {
	var p *plan.Plan
	var again time.Time
	var known holds
	for t.await(func() bool { return t.loop.latest != p }, again) == nil {
		p, again = t.loop.latest, time.Time{}
		held, coming := known.holdNew(t, p)
		cohort := readyCohort(held, coming, t.now)
		t.warn(t.within(hintDeadline, func(t *task) error { return nominate(t, cohort) }), "Could not write a placement hint", "")
		free(t, cohort)
		if slices.ContainsFunc(held, func(h *hold) bool { return !h.released }) {
			again = t.now.Add(100 * time.Millisecond)
			t.loop.wantsQuick = true // a daemon pod's arrival is no news to the loop
		}
	}
	if t.settings.Plan.Placement.Hints {
		t.regardless(func(t *task) {
			t.warn(t.do(&SweepHints{}), "Could not release the held nodes; run davit hints sweep", "")
		})
	}
}

// holdNew holds the starting nodes that pods are meant for. It returns the held nodes that have
// nothing else to wait for, and whether more are to come.
func (known *holds) holdNew(t *task, p *plan.Plan) (held []*hold, coming bool) {
	hints := make(map[string]placement.Hint, len(p.Hints))
	for _, hint := range p.Hints {
		hints[hint.Node] = hint
	}
	coming = expectsNodes(p)
	var toHold []string
	present := holds{}
	for _, n := range p.Nodes {
		hint, listed := hints[n.Name]
		h, tainted, starting := (*known)[n.Object.UID], n.Taint(cluster.HoldTaint) != nil, listed && !hint.Ready
		if h == nil && n.Ceded() {
			continue
		}
		if h == nil && !tainted {
			if !starting || len(hint.Pods) == 0 {
				continue
			}
			toHold = append(toHold, n.Name)
		}
		if h == nil {
			h = &hold{}
		}
		present[n.Object.UID], coming = h, coming || starting
		if tainted && !starting && !h.released {
			hint.Node = n.Name
			h.Hint, h.readySince = hint, cmp.Or(h.readySince, t.now)
			held = append(held, h)
		}
	}
	*known = present
	t.warn(each(t, toHold, parallelCalls, func(t *task, name string) error {
		return ignoreGone(t.do(&EditNode{Name: name, Edit: AddTaint{cluster.HoldTaint, corev1.TaintEffectNoSchedule, t.now}}))
	}), "Could not hold a new node, so its pods get no hints", "")
	return held, coming
}

// readyCohort returns the nodes to release now, or none while it pays to wait for more.
func readyCohort(held []*hold, coming bool, now time.Time) (cohort []*hold) {
	growing, overdue := false, false
	for _, h := range held {
		ready := now.Sub(h.readySince)
		if h.HasDaemons || len(h.Pods) == 0 || ready >= daemonWait {
			cohort = append(cohort, h)
			growing, overdue = growing || coming && ready < cohortIdle, overdue || ready >= cohortWait
		} else {
			growing = growing || ready < cohortWait
		}
	}
	if growing && !overdue {
		return nil
	}
	return cohort
}

func nominate(t *task, cohort []*hold) (failure error) {
	for round := range hintRounds {
		var due []*Nominate
		for _, h := range cohort {
			for _, pod := range h.Pods {
				if now := t.cache.Pod(pod.Key()); now != nil && now.UID == pod.UID && now.Node == "" && now.Nominated == "" {
					due = append(due, &Nominate{Pod: pod.Key(), Node: h.Node})
				}
			}
		}
		failure = cmp.Or(each(t, due, parallelCalls, func(t *task, n *Nominate) error { return ignoreGone(t.do(n)) }), failure)
		if len(due) == 0 || round == hintRounds-1 || t.sleep(50*time.Millisecond) != nil {
			break
		}
	}
	return failure
}

// free releases the dearest nodes first. The first release sets the scheduler going, and a pod
// that it tries before its own node is free loses its nomination.
func free(t *task, cohort []*hold) {
	slices.SortStableFunc(cohort, func(a, b *hold) int { return cmp.Compare(b.Price, a.Price) })
	err := each(t, cohort, parallelCalls, func(t *task, h *hold) error {
		err := ignoreGone(t.do(&EditNode{Name: h.Node, Edit: LiftTaint{cluster.HoldTaint}}))
		h.released = err == nil
		return err
	})
	if t.warn(err, "Could not release a held node yet", "") {
		_ = t.sleep(time.Second)
	}
}
