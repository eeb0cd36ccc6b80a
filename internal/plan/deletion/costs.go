package deletion

import (
	"slices"

	"github.com/davit/davit/internal/plan/placement"
)

// Costs are negative, so that a pod with none is kept, and lie apart, so that a pod can be put
// between two others without a write to either.
const (
	lowest   = -1_000_000
	gap      = 100
	maxSteps = -lowest/gap - 1
)

// inOneZone returns the fewest writes that it can find to give the emptying nodes' pods rising costs,
// and the others none. It also counts the former.
func inOneZone(pods []replica) (hints []Hint, ordered int) {
	steps := byNode(placement.Filter(pods, replica.leaves))
	steps = steps[:min(len(steps), maxSteps)]
	written := make([]int32, len(steps))
	for i, step := range steps {
		written[i] = step[len(step)-1].DeletionHint
	}
	costs := rising(written)
	if slices.Contains(costs, 0) {
		costs = rising(make([]int32, len(steps)))
	}
	for i, step := range steps {
		ordered += len(step)
		for _, r := range step {
			if r.DeletionHint != costs[i] {
				hints = append(hints, Hint{r.Pod, costs[i]})
			}
		}
	}
	last := steps[len(steps)-1][0].turn
	return append(hints, takeBack(placement.Filter(pods, func(r replica) bool { return r.turn > last }))...), ordered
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
