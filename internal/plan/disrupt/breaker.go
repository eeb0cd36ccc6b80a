package disrupt

import (
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/reason"
)

// breaker stops a method whose removals keep being undone, as when the scheduler puts evicted pods
// where they leave others no room, and a node is bought back. A try is a miss if a purchase
// follows it or a drain fails or is called off, and the cost reaches no new low under the same load.
// After each miss the method waits longer, and after maxMisses it stops until something changes.
type breaker struct {
	*fleet.Fleet
	churn map[reason.Cause]churn
	read  func() reading
}

const (
	maxMisses = 4
	// longestWait is in moments, which as a rule are minutes.
	longestWait = 360
	// exactly is a share of the load that only rounding stays within.
	exactly = 1e-9
)

var undone = reason.Reason{Code: reason.RecentlyFailed, Text: "the last few drains each failed or ended in a purchase, and demand has not changed since",
	Advice: "lower --scale-down-utilization-threshold"}

// churn is one method's run of tries that came to nothing.
type churn struct {
	first, last reading
	misses      int
	// missed is the time of the last miss. It is zero until one follows the last try.
	missed time.Time
}

// reading is what all pods ask for, DaemonSets aside, and what the nodes cost. Those that wait count
// too, or a pod that davit's own removal left without a node would pass for a change of demand.
type reading struct{ load, cost float64 }

// noBetter reports whether the load is the same as before, and the cost no lower.
func (r reading) noBetter(before reading, sameLoad float64) bool {
	return math.Abs(r.load-before.load) <= sameLoad*before.load && r.cost > before.cost-1e-9
}

func newBreaker(f *fleet.Fleet, m *Memory) breaker {
	m.churn = maps.Collect(maps.All(m.churn))
	b := breaker{f, m.churn, sync.OnceValue(func() reading { return read(f) })}
	if slices.ContainsFunc(f.Failures, func(f fleet.Failure) bool { return f.Node != "" && !f.Harmless }) {
		b.noteMiss()
	}
	return b
}

func read(f *fleet.Fleet) reading {
	r := reading{cost: f.HourlyCost}
	for _, n := range f.Nodes {
		r.load += fleet.Estimate(&n.Requested)
		for _, pod := range n.Daemons {
			r.load -= fleet.Estimate(&pod.Requests)
		}
	}
	for _, pod := range f.Cluster.Unbound {
		if !pod.Daemon {
			r.load += fleet.Estimate(&pod.Requests)
		}
	}
	return r
}

func (b breaker) tripped(m policy) bool {
	c := b.churn[m.cause]
	if c.misses == 0 {
		return false
	}
	now, wait := b.read(), time.Duration(min(longestWait, 1<<min(c.misses, 10)-2))*b.Moment()
	return now.noBetter(c.first, m.sameLoad) && (c.misses >= maxMisses && now.noBetter(c.last, exactly) || b.Waits(c.missed.Add(wait)))
}

func (b breaker) noteTry(m policy) {
	if m.sameLoad == 0 {
		return
	}
	c, now := b.churn[m.cause], b.read()
	if !now.noBetter(c.first, m.sameLoad) {
		c = churn{first: now}
	}
	c.last, c.missed = now, time.Time{}
	b.churn[m.cause] = c
}

func (b breaker) noteMiss() {
	for cause, c := range b.churn {
		if c.missed.IsZero() {
			b.churn[cause] = churn{c.first, c.last, c.misses + 1, b.Now}
		}
	}
}
