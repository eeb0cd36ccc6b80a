package telemetry

import (
	"errors"
	"testing"
	"time"

	"github.com/davit/davit/internal/engine"
)

func TestAStallFailsTheHealthCheckUntilTheNextPlan(t *testing.T) {
	h, now, refused := &health{limits: DefaultSettings()}, time.Now(), errors.New("connection refused")
	h.start(now)
	for i, step := range []struct {
		err     error
		healthy bool
	}{{engine.ErrStalled, true}, {nil, true}, {refused, true}, {engine.ErrStalled, false}, {refused, false}, {nil, true}} {
		h.passed(now, engine.Pass{Err: step.err})
		if err := h.check(now, liveness); err != nil {
			t.Errorf("after pass %d, a restart is asked for: %v", i, err)
		}
		if err := h.check(now, healthCheck); (err == nil) != step.healthy {
			t.Errorf("after pass %d, with %v, the check gave %v", i, step.err, err)
		}
	}
}
