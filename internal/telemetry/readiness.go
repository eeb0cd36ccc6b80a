package telemetry

import (
	"context"
	"time"

	"go.yaml.in/yaml/v2"

	"github.com/davit/davit/internal/statusmap"
)

// Obstacle is why a replica that does not lead would not be able to.
type Obstacle struct {
	Source Source
	Err    error
}

// Source is where an [Obstacle] lies.
type Source int

// Only a fault of the set-up is sure not to pass by itself.
const (
	SetUp Source = iota
	Cloud
	APIServer
)

// Proved takes the outcome of a standby's proof, which is nil if it passed.
func (r *Reporter) Proved(obstacle *Obstacle) {
	r.metrics.proved(obstacle)
	news := r.health.proved(time.Now(), obstacle)
	switch {
	case news && obstacle == nil:
		r.config.Log.Info("ready to lead")
	case news:
		r.config.Log.Error("not ready to lead", "err", obstacle.Err)
	}
}

// Ready says why the readiness probe fails, or is nil.
func (r *Reporter) Ready() error { return r.health.check(time.Now(), readiness) }

// LeaderHasGroups reports whether the status ConfigMap is being kept up, and names a node group.
func (r *Reporter) LeaderHasGroups(ctx context.Context) bool {
	object, err := r.config.statusRef().Get(ctx, r.config.Client)
	if err != nil {
		return false
	}
	var s status
	if yaml.Unmarshal([]byte(object.Data[statusmap.StatusKey]), &s) != nil {
		return false
	}
	written, err := time.Parse(statusmap.TimeLayout, s.Time)
	return err == nil && len(s.Groups) > 0 && time.Since(written) < time.Minute+2*r.config.ScanInterval
}
