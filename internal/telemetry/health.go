package telemetry

import (
	"fmt"
	"sync"
	"time"
)

// health is the liveness of the loop. A standby is always healthy.
type health struct {
	limits Settings

	mu                      sync.Mutex
	started, last, lastGood time.Time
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
	if err := limit(h.last, h.limits.MaxInactivity, "no pass", "max-inactivity"); err != nil {
		return err
	}
	return limit(h.lastGood, h.limits.MaxFailing, "no good pass", "max-failing-time")
}
