package engine

import "time"

// A lone pod is bought for almost at once. The more pods have come lately, the longer a silence it
// takes to believe that they have stopped. Once the batch is old, a short gap will do.
const (
	minIdle    = 50 * time.Millisecond
	idlePerPod = 15 * time.Millisecond
	maxIdle    = 1200 * time.Millisecond
	oldBatch   = 1500 * time.Millisecond
	oldIdle    = 200 * time.Millisecond
	maxBatch   = 4 * time.Second
	// lately is how long a silence makes the next pod a lone one again.
	lately = 2 * time.Second
)

// batcher holds the batch window, in which a burst of pods is gathered into one purchase.
type batcher struct {
	// first is when the window opened, and zero if it is closed; last is the latest trigger.
	first, last time.Time
	recent      int
}

// trigger notes that a pod began or ceased to wait.
func (b *batcher) trigger(now time.Time) {
	if now.Sub(b.last) > lately {
		b.recent = 0
	}
	if b.first.IsZero() {
		b.first = now
	}
	b.last = now
	b.recent++
}

// end returns when the window closes, or zero if it is closed.
func (b *batcher) end() time.Time {
	if b.first.IsZero() {
		return time.Time{}
	}
	idle := min(maxIdle, minIdle+time.Duration(b.recent)*idlePerPod, max(oldIdle, b.first.Add(oldBatch).Sub(b.last)))
	return earliest(b.last.Add(idle), b.first.Add(maxBatch))
}

// expire closes the window if its time has come, and reports whether it is still open.
func (b *batcher) expire(now time.Time) (open bool) {
	if !b.end().After(now) {
		b.first = time.Time{}
	}
	return !b.first.IsZero()
}
