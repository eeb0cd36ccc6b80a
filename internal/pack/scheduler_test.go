package pack

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
)

// testCluster is a plain model of kube-scheduler that shares no code and no random numbers with
// the one that Choose consults.
type testCluster struct {
	*Problem
	nodes []testNode
}

type testNode struct {
	kind   int
	counts []int
}

// bestNode returns the feasible node with the best score, or nil.
func (c *testCluster) bestNode(item int) (best *testNode) {
	var feasible []*testNode
	most := 1
	for n := range c.nodes {
		node := &c.nodes[n]
		node.counts[item]++
		if holds(c.Problem, node.kind, node.counts) {
			feasible, most = append(feasible, node), max(most, node.counts[item]-1)
		}
		node.counts[item]--
	}
	bestScore := math.Inf(-1)
	for _, node := range feasible {
		var used [2]float64
		for d := range used {
			kind := &c.Kinds[node.kind]
			requested := kind.Overhead[d] + c.Items[item].Size[d]
			for i, n := range node.counts {
				requested += int64(n) * c.Items[i].Size[d]
			}
			used[d] = float64(requested) / float64(kind.Room[d]+kind.Overhead[d])
		}
		fit := 1 - (used[CPU]+used[Memory])/2
		weight := math.Log(float64(len(feasible) + 2))
		score := fit - math.Abs(used[CPU]-used[Memory])/2 - 2*weight*float64(node.counts[item])/(weight*float64(most)+2)
		if score > bestScore {
			best, bestScore = node, score
		}
	}
	return best
}

// play lets the machines of a purchase join in random order, so many at a time, and returns how
// many pods of each item stay pending. The scheduler goes through its queue after each batch.
func play(p *Problem, bins []Bin, batch int, r *rand.Rand) (pending []int) {
	var joining, queue []int
	for _, b := range bins {
		if !p.Kinds[b.Kind].Owned {
			joining = append(joining, b.Kind)
		}
	}
	for k, kind := range p.Kinds {
		if kind.Owned {
			joining = append(joining, slices.Repeat([]int{k}, int(p.Limits[kind.Uses[0].Limit]))...)
		}
	}
	for _, i := range r.Perm(len(p.Items)) {
		queue = append(queue, slices.Repeat([]int{i}, p.Items[i].Count)...)
	}
	for at := range queue {
		near := max(0, at-r.IntN(10))
		queue[at], queue[near] = queue[near], queue[at]
	}
	slices.SortStableFunc(queue, func(a, b int) int { return cmp.Compare(p.Items[b].Rank, p.Items[a].Rank) })
	r.Shuffle(len(joining), func(a, b int) { joining[a], joining[b] = joining[b], joining[a] })
	c := &testCluster{Problem: p}
	for _, item := range p.Items {
		pending = append(pending, item.Count)
	}
	for kinds := range slices.Chunk(joining, batch) {
		for _, k := range kinds {
			c.nodes = append(c.nodes, testNode{k, make([]int, len(p.Items))})
		}
		var waiting []int
		full := make([]bool, len(p.Items))
		for _, item := range queue {
			var node *testNode
			if !full[item] {
				node = c.bestNode(item)
			}
			if node == nil {
				waiting, full[item] = append(waiting, item), true
				continue
			}
			node.counts[item]++
			pending[item]--
		}
		queue = waiting
	}
	return pending
}

// bill is what a purchase has cost on average once every pod runs: what the scheduler leaves
// pending is bought for again, and again.
func bill(p *Problem, bins []Bin, batch int) (mean float64) {
	const plays = 6
	for seed := range uint64(plays) {
		r := rand.New(rand.NewPCG(seed, 99))
		rest, bought := &Problem{Items: slices.Clone(p.Items), Kinds: slices.Clone(p.Kinds), Limits: slices.Clone(p.Limits)}, bins
		for len(bought) > 0 {
			for _, b := range bought {
				mean += p.Kinds[b.Kind].Price / plays
			}
			for i, n := range play(rest, bought, batch, r) {
				rest.Items[i].Count = n
			}
			for _, kind := range p.Kinds {
				if kind.Owned {
					rest.Limits[kind.Uses[0].Limit] = 0
				}
			}
			bought = Solve(rest, 0).Bins
		}
	}
	return mean
}
