package telemetry

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/davit/davit/internal/engine"
)

// health is the liveness of the loop. A standby is always healthy.
type health struct {
	limits Settings

	mu                      sync.Mutex
	started, last, lastGood time.Time
	// stall is set while the API server is silent, and gap while one kind cannot be read.
	stall, gap error
}

func (h *health) start(now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.started = now
}

func (h *health) passed(now time.Time, good bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.last = now
	if good {
		h.lastGood = now
	}
}

// saw notes what a pass has to say of the watches.
func (h *health) saw(pass engine.Pass) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.gap = pass.Input.Gaps.Any()
	// Only a plan ends a stall: a silent connection that is then lost is no better.
	if pass.Err == nil || errors.Is(pass.Err, engine.ErrStalled) {
		h.stall = pass.Err
	}
}

// verdict is the text of a check that passes. A gap fails none, since a restart would stop what still works.
func (h *health) verdict() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.gap != nil {
		return "Degraded: " + h.gap.Error()
	}
	return "OK"
}

func (h *health) ready() bool { return h.check(time.Now()) == nil }

func (h *health) check(now time.Time) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	limit := func(since time.Time, most time.Duration, what, flag string) error {
		if age := now.Sub(since); age > most {
			return fmt.Errorf("%s for %s, which is past --%s", what, age.Round(time.Second), flag)
		}
		return nil
	}
	if h.started.IsZero() {
		return nil
	}
	if h.lastGood.IsZero() {
		return limit(h.started, h.limits.MaxStartup, "no first good pass", "max-startup-time")
	}
	if h.stall != nil {
		return h.stall
	}
	if err := limit(h.last, h.limits.MaxInactivity, "no pass", "max-inactivity"); err != nil {
		return err
	}
	return limit(h.lastGood, h.limits.MaxFailing, "no good pass", "max-failing-time")
}
