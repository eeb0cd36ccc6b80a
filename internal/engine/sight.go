package engine

import (
	"errors"
	"fmt"
	"time"

	"github.com/davit/davit/internal/fleet"
)

// recovery is how long after an outage the cluster has to do what was due during it.
const recovery = time.Minute

// sight is what the engine knows of its watches.
type sight struct {
	// watches is why the cache cannot be relied on, and loaded is set once it could.
	watches error
	loaded  bool
	gaps    fleet.Gaps
	// lapsed is set if more went out of sight since the present plan began.
	lapsed bool
	// planned is the time of the last plan that was taken up.
	planned time.Time
	outage  fleet.Outage
}

// broken tells a fault from the wait for a list.
func broken(watches error) bool { return watches != nil && !errors.Is(watches, ErrLoading) }

func (w WatchesChanged) apply(e *Engine) {
	l := &e.loop
	was := l.sight
	l.watches, l.gaps = w.Err, w.Gaps
	l.lapsed = l.lapsed || w.Err != nil ||
		w.Gaps.Volumes != nil && was.gaps.Volumes == nil || w.Gaps.Removals != nil && was.gaps.Removals == nil
	if broken(w.Err) {
		e.stopRemovals(w.Err)
	} else if err := w.Gaps.AgainstRemovals(); err != nil {
		e.stopRemovals(err)
	}
	switch {
	case broken(w.Err) && !broken(was.watches):
		// It may be mended before the next pass, and must not go unreported.
		e.emit(Pass{Err: w.Err})
	case broken(was.watches) && !broken(w.Err) && l.loaded:
		if l.planned.After(l.outage.Until) {
			l.outage.From = l.planned
		}
		l.outage.Until = e.now.Add(recovery)
	}
	if w.Err != nil {
		return
	}
	l.wantsFull = true
	if !l.loaded {
		l.loaded, e.cloud.stale = true, true
	}
}

// stopRemovals calls off every drain, as the view that it was planned on may have been out of date.
func (e *Engine) stopRemovals(cause error) {
	for _, r := range e.removals {
		r.task.cancel(fmt.Errorf("%w: %w", errCalledOff, cause))
	}
}

// mayDelete says why no machine may be deleted now.
func (s *sight) mayDelete() error {
	if broken(s.watches) {
		return fmt.Errorf("%w: %w", ErrTransient, s.watches)
	}
	return nil
}
