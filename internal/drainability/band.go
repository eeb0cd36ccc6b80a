package drainability

import (
	"slices"
	"time"

	"github.com/davit/davit/internal/cluster"
)

// Band gives the pods from a priority upwards a cap on their grace period.
type Band struct {
	Priority int32
	Grace    time.Duration
}

// BandOf is the highest band not above the pod's priority, or else the lowest.
func (s *Settings) BandOf(pod *cluster.Pod) Band {
	for _, band := range slices.Backward(s.Bands) {
		if band.Priority <= pod.Priority {
			return band
		}
	}
	return s.Bands[0]
}

// stopsInTimeFrom is the earliest that a drain can begin and still see a terminating pod gone.
func (s *Settings) stopsInTimeFrom(pod *cluster.Pod) time.Time {
	return pod.Deadline.Add(-s.BandOf(pod).Grace)
}
