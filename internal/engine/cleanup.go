package engine

import (
	"fmt"
	"slices"
	"time"

	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/provider"
)

// retryPause is the wait after a failure of something that the next plan would only call for again.
const retryPause = 10 * time.Second

func (e *Engine) cleanUp(g *fleet.Group, c *fleet.Cleanup) {
	w := e.cloud.enqueue(g, 0)
	e.root.spawn(func(t *task) {
		if clearCapacity(t, w, g, *c) != nil {
			_ = t.sleep(retryPause)
		}
		w.end(t)
	})
}

// clearCapacity returns an error if the same is worth trying again soon. One refusal must not keep the
// other machines, so a batch that fails for a lasting cause is tried machine by machine.
func clearCapacity(t *task, w *write, g *fleet.Group, c fleet.Cleanup) error {
	err := w.awaitTurn(t)
	switch {
	case err != nil:
	case len(c.Machines) == 0:
		err = w.withdraw(t, c.From, c.To)
	default:
		err = removeUnregistered(t, w, c.Machines)
	}
	if isAny(err, errPaused) {
		return nil
	}
	if len(c.Machines) > 0 && isAny(err, provider.ErrConflict) && w.group.conflicts > maxConflicts {
		err = fmt.Errorf("%w again and again: %s", provider.ErrRefused, err.Error())
	}
	refused := len(c.Machines) > 0 && err != nil && !transient(err) && !isAny(err, provider.ErrConflict, errInDoubt, errStopping)
	if refused && len(c.Machines) > 1 {
		if !isAny(err, provider.ErrRefused, errVetoed) {
			_ = t.sleep(retryPause) // nothing was promised, so a later read may show some going
		}
		return clearEach(t, w, g, c)
	}
	t.report(Action{Kind: CleanedUp, Group: g, Cleanup: &c, Err: err})
	if refused {
		t.loop.fail(fleet.Failure{Group: g.ID, Instance: c.Machines[0].ID})
		return nil
	}
	return err
}

func clearEach(t *task, w *write, g *fleet.Group, c fleet.Cleanup) error {
	for one := range slices.Chunk(c.Machines, 1) {
		if !runs(w.group.Group, one[0]) {
			continue
		}
		if err := clearCapacity(t, w, g, fleet.Cleanup{Group: c.Group, Machines: one, Reason: c.Reason}); err != nil {
			return err
		}
	}
	return nil
}

// removeUnregistered first asks the API server that none of the machines has a node, since the
// watch could be behind.
func removeUnregistered(t *task, w *write, machines []provider.Machine) error {
	ask := func(t *task, m provider.Machine) error {
		return askProvider(t, w.group.ID, provider.Node{ProviderID: m.ID})
	}
	if err := each(t, machines, parallelCalls, ask); err != nil {
		return err
	}
	list := &ListNodes{}
	if err := t.do(list); err != nil {
		return fmt.Errorf("%w: %w", provider.ErrConflict, err)
	}
	for _, node := range list.Nodes {
		id := t.cloud.instanceID(node)
		if slices.ContainsFunc(machines, func(m provider.Machine) bool { return m.ID == id }) {
			return fmt.Errorf("%w: one of the machines has just registered as node %s", provider.ErrConflict, node.Name)
		}
	}
	return w.remove(t, machines)
}
