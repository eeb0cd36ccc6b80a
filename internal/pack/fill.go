package pack

import (
	"cmp"
	"math"
	"slices"
)

// offer is an item that a bin might take.
type offer struct {
	item, most int
	value      float64
	// weight is its size in the one dimension that a search folds all of them into.
	weight float64
}

func (s *solver) offered(kind int, values []float64, left []int) []offer {
	s.offers = s.offers[:0]
	for i, fits := range s.most[kind] {
		if most := min(fits, left[i]); most > 0 && values[i] > 1e-12 {
			s.offers = append(s.offers, offer{item: i, most: most, value: values[i]})
		}
	}
	s.effort -= Effort(len(values))
	return s.offers
}

// thin keeps the first offers, which are the most pressing, and a sample of the rest to fill gaps with.
func thin(offers []offer) []offer {
	const first, sample = 112, 48
	if len(offers) <= 2*(first+sample) {
		return offers
	}
	rest := len(offers) - first
	for i := range sample {
		offers[first+i] = offers[first+i*rest/sample]
	}
	return offers[:first+sample]
}

// greedyFill loads one bin greedily. Each step takes the item that is worth most for the share of the
// remaining room that it needs, but only half of what would fit, so that the mix stays balanced.
func (s *solver) greedyFill(kind int, values []float64, left []int) (load []Portion, value float64) {
	offers := s.offered(kind, values, left)
	if s.effort < 0 {
		offers = thin(offers)
	}
	room, inverse := s.room, s.inverse
	copy(room, s.Kinds[kind].Room)
	for {
		for d, r := range room {
			inverse[d] = 1 / (float64(max(0, r)) + 1e-3)
		}
		best, bestScore, kept := -1, 0.0, 0
		s.effort -= Effort(2*len(offers) + 8)
		for _, o := range offers {
			share := s.dominantShare(o.item, room, inverse)
			if share > 1 || o.most == 0 {
				continue
			}
			if o.value > bestScore*share {
				best, bestScore = kept, o.value/share
			}
			offers[kept], kept = o, kept+1
		}
		offers = offers[:kept]
		if best < 0 {
			return load, value
		}
		o := &offers[best]
		item := &s.Items[o.item]
		n := min(o.most, max(1, Fitting(item.Size, room, math.MaxInt32)/2))
		addSize(room, item.Size, -n)
		o.most, value, load = o.most-n, value+float64(n)*o.value, addTo(load, o.item, n)
		for j := range offers {
			if len(item.Clashes) > 0 && slices.Contains(item.Clashes, offers[j].item) {
				offers[j].most = 0
			}
		}
	}
}

// dominantShare is the largest part of any dimension of the room that one pod takes; above 1, it does not fit.
func (s *solver) dominantShare(item int, room []int64, inverse []float64) float64 {
	share := 1e-12
	for d, size := range s.Items[item].Size {
		if size > room[d] && size > 0 {
			return 2
		}
		if part := float64(size) * inverse[d]; part > share {
			share = part
		}
	}
	return min(share, 1)
}

func addTo(load []Portion, item, n int) []Portion {
	for j := range load {
		if load[j].Item == item {
			load[j].Count += n
			return load
		}
	}
	return append(load, Portion{item, n})
}

// knapsack is the pricing problem of one kind of bin.
type knapsack struct {
	*solver
	offers  []offer
	weights []float64
	room    []int64
	counts  []int
	nodes   int

	best  []Portion
	value float64
}

// branchAndBound looks for a load worth more than floor, in at most so many steps. No load at all is
// worth more than ceiling.
func (s *solver) branchAndBound(kind int, values []float64, left []int, floor float64, nodes int) (load []Portion, ceiling float64) {
	q := &knapsack{solver: s, offers: s.offered(kind, values, left), room: slices.Clone(s.Kinds[kind].Room), nodes: nodes, value: floor}
	q.counts = make([]int, len(q.offers))
	ceiling = q.surrogate()
	if ceiling > floor {
		q.branch(0, 0)
	}
	if q.nodes > 0 {
		ceiling = q.value
	}
	return q.best, ceiling
}

// surrogate weighs the dimensions into one, shifting weight to those that the relaxed answer overfills,
// and returns the lowest bound that it meets.
func (q *knapsack) surrogate() float64 {
	weights, used := make([]float64, len(q.room)), make([]float64, len(q.room))
	for d, r := range q.room {
		weights[d] = 1 / float64(max(1, r))
	}
	lowest, best := math.Inf(1), weights
	for round := 0; round < 12 && lowest > q.value; round++ {
		q.weigh(weights)
		clear(used)
		if bound := q.fractionalBound(0, used); bound < lowest {
			lowest, best = bound, slices.Clone(weights)
		}
		for d := range weights {
			weights[d] *= math.Exp(min(1, used[d]/float64(max(1, q.room[d]))-1) * 6 / float64(round+2))
		}
	}
	q.weigh(best)
	return lowest
}

func (q *knapsack) weigh(weights []float64) {
	q.weights = weights
	for j := range q.offers {
		o := &q.offers[j]
		o.weight = 1e-15
		for d, size := range q.Items[o.item].Size {
			o.weight += weights[d] * float64(size)
		}
	}
	slices.SortFunc(q.offers, func(a, b offer) int { return cmp.Or(cmp.Compare(b.value/b.weight, a.value/a.weight), a.item-b.item) })
	q.effort -= Effort(20 * len(q.offers))
}

// fractionalBound is the most that the offers from j on could add if pods could be cut and the
// dimensions were one. It adds what that answer takes to used, unless nil.
func (q *knapsack) fractionalBound(j int, used []float64) (value float64) {
	space := 1e-9
	for d, r := range q.room {
		space += q.weights[d] * float64(max(0, r))
	}
	for ; j < len(q.offers) && space > 1e-12; j++ {
		o := &q.offers[j]
		size := q.Items[o.item].Size
		n := min(float64(Fitting(size, q.room, o.most)), space/o.weight)
		value, space = value+n*o.value, space-n*o.weight
		for d := range used {
			used[d] += n * float64(size[d])
		}
		q.effort -= 3
	}
	return value
}

func (q *knapsack) branch(j int, value float64) {
	if value > q.value {
		q.value, q.best = value, nil
		for k, n := range q.counts[:j] {
			if n > 0 {
				q.best = append(q.best, Portion{q.offers[k].item, n})
			}
		}
	}
	most := 0
	for ; j < len(q.offers); j++ {
		q.counts[j], most = 0, q.mostOf(j)
		if most > 0 {
			break
		}
	}
	if most == 0 || value+q.fractionalBound(j, nil) <= q.value {
		return
	}
	o := &q.offers[j]
	for n := most; n >= 0 && q.nodes > 0; n-- {
		q.nodes--
		addSize(q.room, q.Items[o.item].Size, -n)
		q.counts[j] = n
		q.branch(j+1, value+float64(n)*o.value)
		addSize(q.room, q.Items[o.item].Size, n)
	}
}

func (q *knapsack) mostOf(j int) int {
	item := &q.Items[q.offers[j].item]
	q.effort -= 3
	if len(item.Clashes) > 0 {
		for k, n := range q.counts[:j] {
			if n > 0 && slices.Contains(item.Clashes, q.offers[k].item) {
				return 0
			}
		}
	}
	return Fitting(item.Size, q.room, q.offers[j].most)
}
