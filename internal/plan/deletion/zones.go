package deletion

import (
	"cmp"
	"maps"
	"slices"

	"github.com/davit/davit/internal/plan/placement"
)

// The pods of each zone are stacked, one on each level from 1 up, and a scale-in takes the highest.
// So it always takes from a zone that has the most pods left, and no order leaves them more evenly
// spread at any size. Pods that are not ready have no level, as they go first whatever their cost.

// slot is a place in a zone's stack.
type slot struct {
	zone  string
	level int
}

// ranks is how many costs a level has, to put its pods of different zones in the order of their nodes.
const ranks = 10

// slot is the one that the pod's cost stands for.
func (r replica) slot() slot { return slot{r.zone, -int(r.DeletionHint) / ranks} }

// move takes a pod from its slot to another, or to another rank.
type move struct {
	Hint
	from slot
}

// acrossZones returns the writes that put the pods of the emptying nodes on top of their stacks.
func acrossZones(pods []replica) []Hint {
	byZone := map[string][]replica{}
	for _, r := range pods {
		if r.Ready {
			byZone[r.zone] = append(byZone[r.zone], r)
		}
	}
	byLevel := map[int][]replica{}
	for _, stack := range byZone {
		top := len(stack)
		for _, step := range byNode(stack) {
			for _, r := range settle(step, top) {
				byLevel[top] = append(byLevel[top], r)
				top--
			}
		}
	}
	moves := map[slot]move{}
	for level, peers := range byLevel {
		for _, r := range peers {
			later := placement.Filter(peers, func(peer replica) bool { return peer.turn > r.turn })
			if cost := -int32(ranks*level + min(ranks-1, len(later))); cost != r.DeletionHint {
				moves[slot{r.zone, level}] = move{Hint{r.Pod, cost}, r.slot()}
			}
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
func inChains(moves map[slot]move) (hints []Hint) {
	holders := map[slot]int{}
	for _, m := range moves {
		holders[m.from]++
	}
	for _, to := range slices.SortedFunc(maps.Keys(moves), func(a, b slot) int {
		return cmp.Or(holders[a]-holders[b], b.level-a.level, cmp.Compare(a.zone, b.zone))
	}) {
		for m := moves[to]; m.Pod != nil; m = moves[to] {
			hints = append(hints, m.Hint)
			delete(moves, to)
			to = m.from
		}
	}
	return hints
}
