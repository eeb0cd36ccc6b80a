package engine

import (
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/drainability"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/plan/disrupt"
	"github.com/davit/davit/provider"
)

// releaseLeftover gives back a tainted node that no drain of this run holds.
func (e *Engine) releaseLeftover(p *plan.Plan, why *disrupt.Release) {
	n := p.Nodes[slices.IndexFunc(p.Nodes, func(n *fleet.Node) bool { return n.Name == why.Node })]
	// Later plans see it as under way. Calling it off cancels nothing, as a release is what they want.
	e.removals[n.Name] = &removal{task: &task{}}
	e.root.spawn(func(t *task) {
		if release(t, n.Node, n.Group, why) != nil {
			_ = t.sleep(retryPause)
		}
		delete(t.removals, n.Name)
		t.loop.wantsFull = true
	})
}

// release gives a node back to the scheduler. The node and its group are as a plan saw them,
// and the group is nil if it has vanished.
func release(t *task, node *cluster.Node, g *fleet.Group, why *disrupt.Release) error {
	if node.Taint(cluster.RemovalTaint) != nil && g != nil && !t.holdsPods(node.Name) {
		// Whoever drained it may have asked for its deletion, and that can land after they are gone.
		_ = t.sleep(t.started.Add(lateLanding).Sub(t.now))
		read, err := readGroup(t, g.ID)
		if t.warn(err, "Could not read the group, so a drained node stays tainted", node.Name) || shrank(g.Group, read, []provider.Machine{{ID: t.cloud.instanceID(node.Ref())}}) {
			t.cloud.stale = true
			return errInDoubt
		}
	}
	edit := &EditNode{Name: node.Name, Edit: Unmark{Cordons: t.settings.Drain.Cordon}}
	err := t.do(edit)
	if apierrors.IsNotFound(err) || err == nil && !edit.Changed {
		return nil
	}
	t.report(Action{Kind: Released, Release: why, Err: err})
	if err != nil {
		return err
	}
	// Until the watch shows it, a plan would take the taint for an unfinished drain.
	return t.await(func() bool {
		now := t.cache.Node(node.Name)
		return now == nil || now.Taint(cluster.RemovalTaint) == nil
	}, t.now.Add(2*time.Second))
}

func (e *Engine) holdsPods(name string) bool {
	node := e.cache.Node(name)
	return node != nil && drainability.Undrained(node.Pods)
}
