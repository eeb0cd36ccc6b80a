// Package deletion orders the pods of each ReplicaSet for its next scale-in, so that those on the
// nodes that are to empty go first. The order is written as pod deletion costs.
package deletion

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fleet"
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

// Hints lists the changes to make, in order. Each workload's first pods to go come first, so that
// wherever the writing stops, a small scale-in goes as meant.
func Hints(f *fleet.Fleet, emptying []*fleet.Node) (hints []Hint) {
	spent := 0
	for _, pods := range workloads(f, emptying) {
		order := inOrder(pods)
		if !f.Memory.Trend.Moves(pods[0].Spec) {
			if spent >= standing {
				order = nil
			}
			spent += len(slices.Concat(order...))
		}
		hints = append(hints, changes(pods, order)...)
	}
	return hints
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
		for _, pod := range n.Pods {
			if i, wanted := places[pod.Owner]; wanted && !pod.Terminating() {
				r := replica{Pod: pod, zone: n.Zone(), turn: cmp.Or(turns[n], stays)}
				if last := len(all[i]) - 1; last >= 0 && all[i][last].Node == pod.Node {
					r.crowd = all[i][last].crowd + 1
				}
				all[i] = append(all[i], r)
			}
		}
	}
	return slices.DeleteFunc(all, func(pods []replica) bool { return len(pods) == 0 })
}

// inOrder returns the pods that need a cost, in steps from the first to go. Someone who gives any
// pod of a workload a cost has an order in mind, which davit's would cut across.
func inOrder(pods []replica) (steps [][]replica) {
	emptying := slices.DeleteFunc(slices.Clone(pods), func(r replica) bool { return r.turn == stays })
	if len(emptying) == 0 || len(pods) == 1 || slices.ContainsFunc(pods, func(r replica) bool { return r.ForeignCost }) {
		return nil
	}
	if slices.ContainsFunc(pods, func(r replica) bool { return r.zone != pods[0].zone }) {
		return slices.Collect(slices.Chunk(acrossZones(pods), 1))
	}
	slices.SortStableFunc(emptying, sooner)
	for i, r := range emptying {
		if i == 0 || r.turn != emptying[i-1].turn {
			steps = append(steps, nil)
		}
		steps[len(steps)-1] = append(steps[len(steps)-1], r)
	}
	return steps
}

// acrossZones always takes from the zone that has the most pods left, so no order leaves them more
// evenly spread at any size. That holds only if every pod has its place.
func acrossZones(pods []replica) (order []replica) {
	byZone := map[string][]replica{}
	for _, r := range slices.SortedStableFunc(slices.Values(pods), sooner) {
		byZone[r.zone] = append(byZone[r.zone], r)
	}
	zones := slices.Sorted(maps.Keys(byZone))
	for len(zones) > 0 {
		zone := slices.MinFunc(zones, func(a, b string) int {
			return cmp.Or(len(byZone[b])-len(byZone[a]), sooner(byZone[a][0], byZone[b][0]))
		})
		order, byZone[zone] = append(order, byZone[zone][0]), byZone[zone][1:]
		zones = slices.DeleteFunc(zones, func(z string) bool { return len(byZone[z]) == 0 })
	}
	return order
}

// sooner keeps the order that is written, which spares writes. A new pod joins it at the front, where it
// moves few others, and otherwise it is the ReplicaSet's own.
func sooner(a, b replica) int {
	written := func(r replica) int32 { return cmp.Or(r.DeletionHint, math.MinInt32) }
	return cmp.Or(cmp.Compare(a.turn, b.turn), cmp.Compare(written(a), written(b)), b.crowd-a.crowd, b.Created.Compare(a.Created))
}
