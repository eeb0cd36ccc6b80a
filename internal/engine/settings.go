// Package engine holds what the controller and the simulator have in common.
package engine

import "time"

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
