package telemetry

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/provider"
)

// probe is a question about a replica's health. Each fails whenever the one before it does.
type probe int

const (
	// liveness fails once trouble has lasted so long that a restart is worth trying.
	liveness probe = iota
	// healthCheck is the liveness probe of Cluster Autoscaler's chart. Before a replica leads, it
	// therefore sits out a slow start and every fault that may pass.
	healthCheck
	// readiness also fails on a standby whose latest proof did.
	readiness
)

// firstProofTime is how long healthCheck fails for want of a first proof. Where it is the readiness
// probe, that lets a faulty set-up show itself first. A liveness probe bears twice as long.
const firstProofTime = 10 * time.Second

var errStarting = errors.New("it is starting")

// health follows a replica's proofs while it stands by, and then its loop.
type health struct {
	limits Settings

	mu sync.Mutex
	// able is set by the first proof that passes. obstacle is the latest proof's.
	able     bool
	obstacle *Obstacle
	// unableSince is the start of the process, or of the present run of failed proofs.
	unableSince time.Time

	started, last, lastGood time.Time
	// stall is set while the API server is silent, and trouble while anything cannot be read.
	stall, trouble error
}

func newHealth(limits Settings, now time.Time) *health {
	return &health{limits: limits, unableSince: now, obstacle: &Obstacle{Source: Cloud, Err: errStarting}}
}

// proved reports whether the outcome differs from the last.
func (h *health) proved(now time.Time, obstacle *Obstacle) (news bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	before := h.obstacle
	h.obstacle, h.able = obstacle, h.able || obstacle == nil
	if before == nil {
		h.unableSince = now
	}
	if before == nil || obstacle == nil {
		return before != obstacle
	}
	return before.Err.Error() != obstacle.Err.Error()
}

func (h *health) start(now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.started, h.obstacle = now, nil
}

func (h *health) passed(now time.Time, pass engine.Pass) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.last, h.trouble = now, cmp.Or(pass.Err, pass.CloudErr, Unreadable(pass.Input.Cloud.Groups), pass.Input.Gaps.Any())
	if pass.Err == nil && pass.CloudErr == nil {
		h.lastGood = now
	}
	// Only a plan ends a stall: a silent connection that is then lost is no better.
	if pass.Err == nil || errors.Is(pass.Err, engine.ErrStalled) {
		h.stall = pass.Err
	}
}

// Unreadable returns an error if there are groups and none can be read. A leader works around any fewer.
func Unreadable(groups []provider.Group) error {
	if len(groups) == 0 || slices.ContainsFunc(groups, func(g provider.Group) bool { return g.Err == nil }) {
		return nil
	}
	return fmt.Errorf("no node group can be read: %s: %w", groups[0].ID, groups[0].Err)
}

// verdict is the text of a probe that passes.
func (h *health) verdict() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.obstacle != nil:
		return "Degraded: " + h.obstacle.Err.Error()
	case h.trouble != nil && !errors.Is(h.trouble, engine.ErrLoading):
		return "Degraded: " + h.trouble.Error()
	}
	return "OK"
}

func (h *health) ready() bool { return h.check(time.Now(), readiness) == nil }

func (h *health) check(now time.Time, p probe) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.started.IsZero() {
		return h.checkStandby(now, p)
	}
	if h.lastGood.IsZero() {
		return overdue(now.Sub(h.started), h.limits.MaxStartup, "no first good pass", "max-startup-time")
	}
	// A restart mends no stall: davit already connects afresh.
	if h.stall != nil && p != liveness {
		return h.stall
	}
	return cmp.Or(overdue(now.Sub(h.last), h.limits.MaxInactivity, "no pass", "max-inactivity"),
		overdue(now.Sub(h.lastGood), h.limits.MaxFailing, "no good pass", "max-failing-time"))
}

func (h *health) checkStandby(now time.Time, p probe) error {
	if h.obstacle == nil {
		return nil
	}
	most, flag := h.limits.MaxStartup, "max-startup-time"
	if h.able {
		most, flag = h.limits.MaxFailing, "max-failing-time"
	}
	if err := overdue(now.Sub(h.unableSince), most, "not ready to lead", flag); err != nil {
		return fmt.Errorf("%w: %w", err, h.obstacle.Err)
	}
	early := errors.Is(h.obstacle.Err, errStarting) && now.Sub(h.unableSince) < firstProofTime
	if p == liveness || p == healthCheck && h.obstacle.Source != SetUp && !early {
		return nil
	}
	return fmt.Errorf("not ready to lead: %w", h.obstacle.Err)
}

func overdue(age, most time.Duration, what, flag string) error {
	if age > most {
		return fmt.Errorf("%s for %s, which is past --%s", what, age.Round(time.Second), flag)
	}
	return nil
}
