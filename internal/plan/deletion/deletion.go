// Package deletion orders the pods of each ReplicaSet for its next scale-in, so that those on the
// nodes that are to empty go first. The order is written as pod deletion costs.
package deletion

import (
	"cmp"
	"math"
	"slices"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan/placement"
)

// Hint is a change to a pod's deletion cost. Zero takes it away.
type Hint struct {
	Pod  *cluster.Pod
	Cost int32
}

// standing is how many pods have hints in workloads whose size has not changed of late. It is what
// a cluster of any size pays in writes for a scale-in that may never come.
const standing = 200

// replica is a pod that a scale-in could take.
type replica struct {
	*cluster.Pod
	zone string
	// turn is its node's place among those that are to empty, or stays.
	turn int
	// crowd is how many of its siblings come before it on its node.
	crowd int
}

const stays = math.MaxInt

func (r replica) hinted() bool { return r.DeletionHint != 0 }
func (r replica) leaves() bool { return r.turn != stays }

// Hints lists the changes to make, in order. An order across zones that is out of date does harm, so
// those are mended first.
func Hints(f *fleet.Fleet, emptying []*fleet.Node) []Hint {
	var mends, others []Hint
	spent := 0
	for _, pods := range workloads(f, emptying) {
		var hints []Hint
		ordered, still := 0, !f.Memory.Trend.Moves(pods[0].Spec)
		zoned := slices.ContainsFunc(pods, func(r replica) bool { return r.zone != pods[0].zone })
		switch {
		case still && spent >= standing || !needsOrder(pods):
			hints = takeBack(pods)
		case zoned:
			hints, ordered = acrossZones(pods), len(pods)
		default:
			hints, ordered = inOneZone(pods)
		}
		if still {
			spent += ordered
		}
		if zoned && slices.ContainsFunc(pods, replica.hinted) {
			mends = append(mends, hints...)
		} else {
			others = append(others, hints...)
		}
	}
	return append(mends, others...)
}

// workloads gathers the pods of the ReplicaSets that have a pod on an emptying node, or one with a hint.
func workloads(f *fleet.Fleet, emptying []*fleet.Node) [][]replica {
	turns, places := make(map[*fleet.Node]int, len(emptying)), map[*cluster.Owner]int{}
	note := func(pod *cluster.Pod) {
		if _, known := places[pod.Owner]; !known && pod.Workload().Kind == "ReplicaSet" && !pod.Resident() {
			places[pod.Owner] = len(places)
		}
	}
	for turn, n := range emptying {
		if n.Ceded() {
			continue
		}
		turns[n] = turn + 1
		for _, pod := range n.Pods {
			note(pod)
		}
	}
	for _, n := range f.Nodes {
		for _, pod := range n.Pods {
			if pod.DeletionHint != 0 && !n.Ceded() {
				note(pod)
			}
		}
	}
	all := make([][]replica, len(places))
	for _, n := range f.Nodes {
		zone, turn := n.Zone(), cmp.Or(turns[n], stays)
		for _, pod := range n.Pods {
			if i, wanted := places[pod.Owner]; wanted && !pod.Terminating() {
				r := replica{Pod: pod, zone: zone, turn: turn}
				if last := len(all[i]) - 1; last >= 0 && all[i][last].Node == pod.Node {
					r.crowd = all[i][last].crowd + 1
				}
				all[i] = append(all[i], r)
			}
		}
	}
	return slices.DeleteFunc(all, func(pods []replica) bool { return len(pods) == 0 })
}

// needsOrder is false if someone has given any of the pods a cost. They have an order in mind, which
// davit's would cut across.
func needsOrder(pods []replica) bool {
	return len(pods) > 1 && slices.ContainsFunc(pods, replica.leaves) && !slices.ContainsFunc(pods, func(r replica) bool { return r.ForeignCost })
}

// takeBack begins with the last to go, or that would come before those that have lost their costs.
func takeBack(pods []replica) (hints []Hint) {
	hinted := placement.Filter(pods, replica.hinted)
	slices.SortStableFunc(hinted, func(a, b replica) int { return cmp.Compare(b.DeletionHint, a.DeletionHint) })
	for _, r := range hinted {
		hints = append(hints, Hint{Pod: r.Pod})
	}
	return hints
}

// byNode groups the pods by their turn, the first to go first. Within a turn it keeps the order that
// is written, with new pods at the front, and otherwise the ReplicaSet's own.
func byNode(pods []replica) (steps [][]replica) {
	written := func(r replica) int32 { return cmp.Or(r.DeletionHint, math.MinInt32) }
	pods = slices.SortedStableFunc(slices.Values(pods), func(a, b replica) int {
		return cmp.Or(cmp.Compare(a.turn, b.turn), cmp.Compare(written(a), written(b)), b.crowd-a.crowd, b.Created.Compare(a.Created))
	})
	for i, r := range pods {
		if i == 0 || r.turn != pods[i-1].turn {
			steps = append(steps, nil)
		}
		steps[len(steps)-1] = append(steps[len(steps)-1], r)
	}
	return steps
}
