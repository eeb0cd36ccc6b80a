package controller

import (
	"context"
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"

	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/provider"
)

// Config is what the controller works with.
type Config struct {
	Client   kubernetes.Interface
	Provider provider.Provider
	Plan     plan.Settings
	Drain    DrainSettings
	// ScanInterval is the longest pause between full passes and between reads of the provider.
	ScanInterval time.Duration
	// Namespace holds the priority expander's ConfigMap.
	Namespace string
	// Advisor is the gRPC expander. It may be nil.
	Advisor func(context.Context, []plan.Option) (groups []string, err error)
	// Backoffs are those that an earlier run left behind.
	Backoffs map[string]plan.Backoff
	// Extra objects are laid over the live ones by Look.
	Extra []runtime.Object
	// DryRun plans and reports, and writes nothing.
	DryRun    bool
	Observers []Observer
	Log       *slog.Logger
}

// DrainSettings say how a node is emptied.
type DrainSettings struct {
	Cordon bool
	// AfterTaint is the wait for the scheduler to see the taint.
	AfterTaint time.Duration
	// Bands are drained lowest first. There is always at least one.
	Bands []Band
	// OrderedDaemons makes the eviction of daemon pods part of their band, and binding.
	OrderedDaemons bool
	// EvictionRetry is how long a refused eviction is tried again.
	EvictionRetry                              time.Duration
	EvictDaemonsIfEmpty, EvictDaemonsIfDrained bool
	// DelayTimeout caps the wait for delay-deletion annotations to go.
	DelayTimeout time.Duration
	// BatchInterval gathers a group's deletions into one call.
	BatchInterval time.Duration
	// MaxSoftTaints caps the soft taints put on or lifted in one pass. Zero turns them off.
	MaxSoftTaints int
}

// Band gives the pods from a priority upwards a cap on their grace period.
type Band struct {
	Priority int32
	Grace    time.Duration
}

// DefaultDrain holds Cluster Autoscaler's defaults.
func DefaultDrain() DrainSettings {
	return DrainSettings{Cordon: true, AfterTaint: 5 * time.Second, Bands: []Band{{Grace: 600 * time.Second}}, EvictionRetry: 2 * time.Minute,
		EvictDaemonsIfDrained: true, DelayTimeout: 2 * time.Minute, MaxSoftTaints: 10}
}
