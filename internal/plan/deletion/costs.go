package deletion

import (
	"slices"

	"github.com/davit/davit/internal/cluster"
)

// Costs are negative, so that a pod with none is kept, and lie apart, so that a pod can be put
// between two others without a write to either.
const (
	lowest   = -1_000_000
	gap      = 100
	maxSteps = -lowest/gap - 1
)

// changes returns the fewest writes that it can find to give the steps rising costs, and the
// workload's other pods none.
func changes(pods []replica, steps [][]replica) (hints []Hint) {
	steps = steps[:min(len(steps), maxSteps)]
	written := make([]int32, len(steps))
	for i, step := range steps {
		written[i] = step[len(step)-1].DeletionHint
	}
	costs := rising(written)
	if slices.Contains(costs, 0) {
		costs = rising(make([]int32, len(steps)))
	}
	ordered := map[*cluster.Pod]bool{}
	for i, step := range steps {
		for _, r := range step {
			ordered[r.Pod] = true
			if r.DeletionHint != costs[i] {
				hints = append(hints, Hint{r.Pod, costs[i]})
			}
		}
	}
	rest := slices.DeleteFunc(slices.Clone(pods), func(r replica) bool { return r.DeletionHint == 0 || ordered[r.Pod] })
	// The last to go loses its cost first, or it would come before those that have lost theirs.
	slices.SortStableFunc(rest, func(a, b replica) int { return int(b.DeletionHint) - int(a.DeletionHint) })
	for _, r := range rest {
		hints = append(hints, Hint{Pod: r.Pod})
	}
	return hints
}

// rising keeps the costs that are in order, and puts the others between them. It gives zero once there is no room.
func rising(written []int32) []int32 {
	costs, last := make([]int32, len(written)), int32(lowest)
	for i, cost := range written {
		next := int32(0)
		if j := slices.IndexFunc(written[i+1:min(len(written), i+1+gap)], func(c int32) bool { return c > last+1 && c < 0 }); j >= 0 {
			next = written[i+1+j]
		}
		if cost <= last || cost >= next {
			cost = min(0, last+min(gap, max(1, (next-last)/2)))
		}
		costs[i], last = cost, cost
	}
	return costs
}
