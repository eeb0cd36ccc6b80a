package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/plan/placement"
)

const (
	// A cohort goes once no node has joined it for cohortLull, or its first has waited cohortWait.
	cohortLull = 300 * time.Millisecond
	cohortWait = 2 * time.Second
	// daemonWait is the longest that it is held for its DaemonSet pods, whose room others could take.
	daemonWait = 30 * time.Second
	// hintRounds is how often a nomination is written; each failed scheduling attempt clears it.
	hintRounds = 3
	// hintDeadline ends the writing of a cohort's hints, however far it got.
	hintDeadline = 20 * time.Second
	hintWriters  = 16
)

// hinter steers pods to the nodes that were bought for them. It holds each new node with a taint,
// and once a cohort is ready, nominates their pods and releases the nodes together.
type hinter struct {
	*controller
	// seen has an entry for each node that has been held, so that none is held twice.
	seen map[types.UID]*hold
}

type hold struct {
	readySince time.Time
	released   bool
}

// runHints also runs with hints off, to free the nodes that an earlier run left held.
func (c *controller) runHints(ctx context.Context) {
	h := &hinter{controller: c, seen: map[types.UID]*hold{}}
	var latest *plan.Plan
	var alarm <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			if c.Plan.Placement.Hints {
				if _, err := SweepHints(c.grace, c.Client); err != nil {
					c.Log.Warn("Could not release the held nodes; run davit hints sweep", "error", err)
				}
			}
			return
		case latest = <-c.toHints:
		case <-alarm:
		}
		if alarm = nil; h.step(ctx, latest) {
			alarm = time.After(100 * time.Millisecond)
			c.wakeUp(false) // a daemon pod's arrival is no news to the loop
		}
	}
}

// step reports whether a ready node is still held.
func (h *hinter) step(ctx context.Context, p *plan.Plan) (waiting bool) {
	held, coming := h.holdNew(ctx, p)
	var cohort []placement.Hint
	growing, overdue := false, false
	for _, n := range held {
		ready := time.Since(n.readySince)
		if n.HasDaemons || len(n.Pods) == 0 || ready >= daemonWait {
			cohort, growing, overdue = append(cohort, n.Hint), growing || coming && ready < cohortLull, overdue || ready >= cohortWait
		} else {
			waiting, growing = true, growing || ready < cohortWait
		}
	}
	if len(cohort) == 0 || growing && !overdue {
		return len(held) > 0
	}
	h.nominate(ctx, cohort)
	return !h.free(ctx, p, cohort) || waiting
}

type heldNode struct {
	placement.Hint
	readySince time.Time
}

// holdNew holds the starting nodes that pods are meant for. It returns the held nodes that have
// nothing else to wait for, and whether more are to come.
func (h *hinter) holdNew(ctx context.Context, p *plan.Plan) (held []heldNode, coming bool) {
	hints := make(map[string]placement.Hint, len(p.Hints))
	for _, hint := range p.Hints {
		hints[hint.Node] = hint
	}
	coming = slices.ContainsFunc(p.Groups, func(g *fleet.Group) bool { return g.Upcoming > 0 })
	var toHold []string
	seen := map[types.UID]*hold{}
	for _, n := range p.Nodes {
		hint, listed := hints[n.Name]
		state, tainted := h.seen[n.Object.UID], n.Taint(cluster.HoldTaint) != nil
		starting := listed && !hint.Ready
		if state == nil && (tainted || starting && len(hint.Pods) > 0) {
			if state = (&hold{}); !tainted {
				toHold = append(toHold, n.Name)
			}
		}
		if state == nil {
			continue
		}
		if seen[n.Object.UID], coming = state, coming || starting; tainted && !starting && !state.released {
			hint.Node, state.readySince = n.Name, cmp.Or(state.readySince, time.Now())
			held = append(held, heldNode{hint, state.readySince})
		}
	}
	h.seen = seen
	h.hold(ctx, toHold)
	return held, coming
}

func (h *hinter) hold(ctx context.Context, nodes []string) {
	err := inParallel(nodes, func(name string) error {
		return updateNode(ctx, h.Client, name, func(node *corev1.Node) (bool, error) {
			return addTaint(node, cluster.HoldTaint, corev1.TaintEffectNoSchedule, time.Now()), nil
		})
	})
	if err != nil && ctx.Err() == nil {
		h.Log.Warn("Could not hold a new node, so its pods get no hints", "error", err)
	}
}

type nomination struct {
	pod  *cluster.Pod
	node string
}

func (h *hinter) nominate(ctx context.Context, cohort []placement.Hint) {
	ctx, cancel := context.WithTimeout(ctx, hintDeadline)
	defer cancel()
	for round := range hintRounds {
		var due []nomination
		for _, hint := range cohort {
			for _, pod := range hint.Pods {
				if now := h.store.Pod(pod.Key()); now != nil && now.UID == pod.UID && now.Node == "" && now.Nominated == "" {
					due = append(due, nomination{pod, hint.Node})
				}
			}
		}
		if len(due) == 0 {
			return
		}
		err := inParallel(due, func(n nomination) error { return renominate(ctx, h.Client, n.pod.Key(), "", n.node) })
		if err != nil && !errors.Is(err, context.Canceled) {
			h.Log.Warn("Could not write a placement hint", "error", err)
		}
		if round < hintRounds-1 && !sleep(ctx, 50*time.Millisecond) {
			return
		}
	}
}

// free releases the dearest nodes first. The first release sets the scheduler going, and a pod
// that it tries before its own node is free loses its nomination.
func (h *hinter) free(ctx context.Context, p *plan.Plan, cohort []placement.Hint) (all bool) {
	slices.SortStableFunc(cohort, func(a, b placement.Hint) int { return cmp.Compare(b.Price, a.Price) })
	err := inParallel(cohort, func(hint placement.Hint) error { return liftHold(ctx, h.Client, hint.Node) })
	if err != nil {
		if ctx.Err() == nil {
			h.Log.Warn("Could not release a held node yet", "error", err)
		}
		sleep(ctx, time.Second)
		return false
	}
	for _, n := range p.Nodes {
		if state := h.seen[n.Object.UID]; state != nil && slices.ContainsFunc(cohort, func(hint placement.Hint) bool { return hint.Node == n.Name }) {
			state.released = true
		}
	}
	h.Log.Debug("Released new nodes", "nodes", len(cohort))
	return true
}

// renominate changes a waiting pod's nomination, if it is still the expected one.
func renominate(ctx context.Context, client kubernetes.Interface, name cluster.Name, from, to string) error {
	pods := client.CoreV1().Pods(name.Namespace)
	return retry.RetryOnConflict(onConflict, func() error {
		pod, err := pods.Get(ctx, name.Name, metav1.GetOptions{})
		if err != nil || pod.Spec.NodeName != "" || pod.Status.NominatedNodeName != from {
			return err
		}
		pod.Status.NominatedNodeName = to
		_, err = pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
		return err
	})
}

func liftHold(ctx context.Context, client kubernetes.Interface, name string) error {
	return updateNode(ctx, client, name, func(node *corev1.Node) (bool, error) { return liftTaint(node, cluster.HoldTaint), nil })
}

// inParallel does them all, and returns the first error that is not about something already gone.
func inParallel[T any](items []T, do func(T) error) error {
	var writers errgroup.Group
	writers.SetLimit(hintWriters)
	for _, item := range items {
		writers.Go(func() error {
			if err := do(item); !apierrors.IsNotFound(err) {
				return err
			}
			return nil
		})
	}
	return writers.Wait()
}

// SweepHints releases every held node, and clears the nominations to them. Those are davit's own,
// since the scheduler nominates no pod to a node whose taint keeps it off.
func SweepHints(ctx context.Context, client kubernetes.Interface) (released int, err error) {
	held := map[string]bool{}
	note := func(o object, _ bool) {
		if hasTaint(o.(*corev1.Node), cluster.HoldTaint) {
			held[o.GetName()] = true
		}
	}
	if _, err := newFeed(client, nodeKind, note, nil).list(ctx, metav1.ListOptions{}); err != nil || len(held) == 0 {
		return 0, err
	}
	var hinted []nomination
	note = func(o object, _ bool) {
		if pod := o.(*corev1.Pod); held[pod.Status.NominatedNodeName] {
			hinted = append(hinted, nomination{cluster.NewPod(pod), pod.Status.NominatedNodeName})
		}
	}
	_, listErr := newFeed(client, kind{resource: "pods", example: &corev1.Pod{}, fields: "spec.nodeName="}, note, nil).list(ctx, metav1.ListOptions{})
	err = errors.Join(listErr,
		inParallel(hinted, func(n nomination) error { return renominate(ctx, client, n.pod.Key(), n.node, "") }),
		inParallel(slices.Collect(maps.Keys(held)), func(name string) error { return liftHold(ctx, client, name) }))
	if err != nil {
		return 0, fmt.Errorf("sweeping up placement hints: %w", err)
	}
	return len(held), nil
}
