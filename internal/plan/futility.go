package plan

import (
	"math"
	"time"

	"github.com/davit/davit/internal/reason"
)

// The scheduler may put evicted pods where they leave others no room, so that the node is bought
// back. After so many tries in a row that saved nothing, the next waits until demand changes at all.
const maxFutile = 4

// futility counts the tries at saving money that began at one load, and at no lower a cost.
type futility struct {
	load, lowest float64
	tries        int
	last         time.Time
}

var drainsUndone = reason.Reason{Code: reason.RecentlyFailed, Text: "the last few drains each ended in a purchase, and demand has not changed since",
	Advice: "lower --scale-down-utilization-threshold"}

// load sums what the pods on all nodes ask for, DaemonSets aside.
func (p *planner) load() (load float64) {
	for _, n := range p.plan.Nodes {
		load += estimate(&n.Requested)
		for _, pod := range n.Daemons {
			load -= estimate(&pod.Requests)
		}
	}
	return load
}

func (p *planner) unchangedSince(f *futility) bool {
	return math.Abs(p.load()-f.load) < 1e-7 && p.running() > f.lowest-1e-9
}

func (p *planner) attemptSaving(f *futility) {
	if !p.unchangedSince(f) {
		*f = futility{load: p.load(), lowest: p.running()}
	}
	f.tries, f.last = f.tries+1, p.Now
}

func (p *planner) futile(f *futility) bool { return f.tries >= maxFutile && p.unchangedSince(f) }

// noteDrain counts a drain only if there has been a purchase since the one before.
func (p *planner) noteDrain() {
	if f := &p.memory.drained; p.last.pauses.added.After(f.last) {
		p.attemptSaving(f)
	}
}
