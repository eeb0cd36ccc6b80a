package deletion

import (
	"cmp"
	"maps"
	"slices"
)

// The pods of each zone are stacked, one on each level from 1 up, and a scale-in takes the highest.
// So it always takes from a zone that has the most pods left, and no order leaves them more evenly
// spread at any size. Pods that are not ready have no level, as they go first whatever their cost.

// slot is a place in a zone's stack.
type slot struct {
	zone  string
	level int
}

// slot is the one that the pod's cost stands for.
func (r replica) slot() slot { return slot{r.zone, -int(r.DeletionHint) / 2} }

// costAt has, of the pods on one level, those on emptying nodes go first.
func (r replica) costAt(level int) int32 {
	if r.leaves() {
		return int32(-2*level - 1)
	}
	return int32(-2 * level)
}

// acrossZones returns the writes that put the pods of the emptying nodes on top of their stacks.
func acrossZones(pods []replica) []Hint {
	byZone := map[string][]replica{}
	for _, r := range pods {
		if r.Ready {
			byZone[r.zone] = append(byZone[r.zone], r)
		}
	}
	moves := map[slot]replica{}
	for zone, stack := range byZone {
		top := len(stack)
		for _, step := range byNode(stack) {
			for i, r := range settle(step, top) {
				if r.DeletionHint != r.costAt(top-i) {
					moves[slot{zone, top - i}] = r
				}
			}
			top -= len(step)
		}
	}
	return inChains(moves)
}

// settle gives pods the levels from top down. One that is on such a level already stays there.
func settle(pods []replica, top int) []replica {
	settled := make([]replica, len(pods))
	var loose []replica
	for _, r := range pods {
		if i := top - r.slot().level; i >= 0 && i < len(pods) && settled[i].Pod == nil {
			settled[i] = r
		} else {
			loose = append(loose, r)
		}
	}
	for i := range settled {
		if settled[i].Pod == nil {
			settled[i], loose = loose[0], loose[1:]
		}
	}
	return settled
}

// inChains fills the empty slots first, from the top, and after each move the slot that it left. So
// wherever the writing stops, it has put no more than one pod out of place.
func inChains(moves map[slot]replica) (hints []Hint) {
	holders := map[slot]int{}
	for _, r := range moves {
		holders[r.slot()]++
	}
	for _, to := range slices.SortedFunc(maps.Keys(moves), func(a, b slot) int {
		return cmp.Or(holders[a]-holders[b], b.level-a.level, cmp.Compare(a.zone, b.zone))
	}) {
		for r := moves[to]; r.Pod != nil; r = moves[to] {
			hints = append(hints, Hint{r.Pod, r.costAt(to.level)})
			delete(moves, to)
			to = r.slot()
		}
	}
	return hints
}
