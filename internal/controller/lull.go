package controller

import (
	"sync"
	"time"
)

// A lone pod is bought for almost at once. The more pods have come lately, the longer a silence
// it takes to believe that they have stopped. Once the first has waited for patience, a breather
// will do, and none waits beyond longestWait.
const (
	shortestLull = 50 * time.Millisecond
	lullPerPod   = 15 * time.Millisecond
	longestLull  = 1200 * time.Millisecond
	patience     = 1500 * time.Millisecond
	breather     = 200 * time.Millisecond
	longestWait  = 4 * time.Second
	// lately is how long a silence makes the next pod a lone one again.
	lately = 2 * time.Second
)

// lull decides when a burst of pods is over.
type lull struct {
	mu sync.Mutex
	// first is the start of the burst, and zero if there is none; last is its latest sign of life.
	first, last time.Time
	recent      int
}

// stir notes that a pod began or ceased to wait.
func (l *lull) stir(now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now.Sub(l.last) > lately {
		l.recent = 0
	}
	if l.first.IsZero() {
		l.first = now
	}
	l.last, l.recent = now, l.recent+1
}

// end returns when the present burst will count as over, or zero if there is none.
func (l *lull) end() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.endLocked()
}

func (l *lull) endLocked() time.Time {
	if l.first.IsZero() {
		return time.Time{}
	}
	silence := min(longestLull, shortestLull+time.Duration(l.recent)*lullPerPod, max(breather, l.first.Add(patience).Sub(l.last)))
	return earliest(l.last.Add(silence), l.first.Add(longestWait))
}

// holds reports whether a burst is still going on. If one is over, it is forgotten.
func (l *lull) holds(now time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.endLocked().After(now) {
		return true
	}
	l.first = time.Time{}
	return false
}

// earliest passes over zero times.
func earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if !t.IsZero() && (first.IsZero() || t.Before(first)) {
			first = t
		}
	}
	return first
}
