package pack

import (
	"cmp"
	"slices"
)

// relaxation is the covering problem with fractions of bins allowed. Its columns are loads, made
// on demand: the dual prices say what each pod is worth, and a knapsack finds a bin worth buying.
type relaxation struct {
	*solver
	left   []int
	limits []float64
	lp     *simplex
	// itemRow and limitRow are -1 for what has no row.
	itemRow, limitRow []int
	// pool goes with the columns from firstBin on.
	pool     []Bin
	firstBin int
	values   []float64
}

// share is a bin, and how many of it the relaxation buys.
type share struct {
	Bin
	amount float64
}

// relax solves the relaxation of what is left. Limits get a row only once they are found to bind;
// binding records which.
func (s *solver) relax(p *packing, seeds []Bin, binding []bool, nodes int) *relaxation {
	for {
		r := s.newRelaxation(p, binding)
		for _, b := range seeds {
			r.offer(b)
		}
		r.generate(nodes)
		used, again := make([]float64, len(p.limits)), false
		for _, sh := range r.shares() {
			for _, u := range s.Kinds[sh.Kind].Uses {
				if used[u.Limit] += sh.amount * u.Amount; used[u.Limit] > p.limits[u.Limit]+1e-6 && !binding[u.Limit] {
					binding[u.Limit], again = true, true
				}
			}
		}
		if !again {
			return r
		}
		seeds = r.pool
	}
}

func (s *solver) newRelaxation(p *packing, binding []bool) *relaxation {
	r := &relaxation{solver: s, left: p.left, limits: p.limits, values: make([]float64, len(s.Items))}
	var b, costs []float64
	row := func(wanted bool, amount, cost float64) int {
		if !wanted {
			return -1
		}
		b, costs = append(b, amount), append(costs, cost)
		return len(b) - 1
	}
	for i, n := range p.left {
		r.itemRow = append(r.itemRow, row(n > 0 && s.alone[i] > 0, float64(n), s.penalty(i)))
	}
	for l, limit := range p.limits {
		r.limitRow = append(r.limitRow, row(binding[l], max(0, limit), 0))
	}
	r.lp = newSimplex(b, costs)
	for _, at := range r.itemRow {
		if at >= 0 {
			r.lp.columns = append(r.lp.columns, column{0, []entry{{at, -1}}}) // room to spare is free
		}
	}
	r.firstBin = len(r.lp.columns)
	return r
}

func (r *relaxation) offer(b Bin) {
	if b.Load = clip(b.Load, r.left); len(b.Load) == 0 || affordable(&r.Kinds[b.Kind], r.limits) == 0 {
		return
	}
	c := column{cost: r.price[b.Kind], entries: make([]entry, 0, len(b.Load)+1)}
	for _, part := range b.Load {
		c.entries = append(c.entries, entry{r.itemRow[part.Item], float64(part.Count)})
	}
	for _, u := range r.Kinds[b.Kind].Uses {
		if at := r.limitRow[u.Limit]; at >= 0 {
			c.entries = append(c.entries, entry{at, u.Amount})
		}
	}
	r.lp.columns, r.pool = append(r.lp.columns, c), append(r.pool, b)
	r.effort -= 30
}

// generate adds columns until none is found that is worth more than it costs.
func (r *relaxation) generate(nodes int) {
	for {
		r.effort -= r.lp.optimise()
		for i, at := range r.itemRow {
			if at >= 0 {
				r.values[i] = max(0, r.lp.duals[at])
			}
		}
		if r.effort < 0 || !r.improve(0) && (nodes == 0 || !r.improve(nodes)) {
			return
		}
	}
}

// improve offers each kind's best load if it beats its cost: a greedy one, or with nodes, a searched one.
func (r *relaxation) improve(nodes int) bool {
	before := len(r.pool)
	for _, k := range r.kinds {
		if affordable(&r.Kinds[k], r.limits) == 0 {
			continue
		}
		cost := r.price[k]
		for _, u := range r.Kinds[k].Uses {
			if at := r.limitRow[u.Limit]; at >= 0 {
				cost -= min(0, r.lp.duals[at]) * u.Amount
			}
		}
		// A gain of a thousandth is not worth another round.
		floor := cost*1.001 + 1e-6
		if nodes > 0 {
			load, _ := r.searchFill(k, r.values, r.left, floor, nodes)
			r.offer(Bin{k, load})
		} else if load, value := r.fill(k, r.values, r.left); value > floor {
			r.offer(Bin{k, load})
		}
	}
	return len(r.pool) > before
}

// shares lists what the relaxation buys, most first.
func (r *relaxation) shares() (shares []share) {
	for row, j := range r.lp.basis {
		if j >= r.firstBin && r.lp.x[row] > 1e-6 {
			shares = append(shares, share{r.pool[j-r.firstBin], r.lp.x[row]})
		}
	}
	slices.SortStableFunc(shares, func(a, b share) int { return cmp.Compare(b.amount, a.amount) })
	return shares
}

// lone returns, for each item, its cheapest bin to itself. They make a feasible start.
func (s *solver) lone(left []int) (bins []Bin) {
	for i, n := range left {
		best, bestPrice := Bin{}, 0.0
		for _, k := range s.kinds {
			if most := min(n, s.most[k][i]); most > 0 && !s.Kinds[k].Owned && (best.Load == nil || s.price[k]/float64(most) < bestPrice) {
				best, bestPrice = Bin{k, []Portion{{i, most}}}, s.price[k]/float64(most)
			}
		}
		bins = append(bins, best)
	}
	return bins
}

// dive buys the whole bins of the relaxation, or failing any its largest fraction, and solves
// again for the rest. Along the way it tries to finish greedily, and keeps the best.
func (s *solver) dive() (best *packing) {
	p, binding := s.start(), make([]bool, len(s.Limits))
	keep := func(done *packing) {
		if best == nil || s.better(done, best) {
			best = done
		}
	}
	var seeds []Bin
	for nodes := 200; !s.finishExactly(p); nodes = 40 {
		r := s.relax(p, append(seeds, s.lone(p.left)...), binding, nodes)
		shares, before := r.shares(), len(p.bins)
		seeds = seeds[:0]
		for _, sh := range shares {
			seeds = append(seeds, sh.Bin)
			for range int(sh.amount + 0.05) {
				s.add(p, sh.Bin)
			}
		}
		stuck := len(p.bins) == before && (len(shares) == 0 || !s.add(p, shares[0].Bin))
		// A pod that rides along for free in the relaxation still needs a place.
		for i := range r.values {
			r.values[i] += 0.02 * s.alone[i]
		}
		finished := p.clone()
		s.greedy(finished, r.values, s.price)
		if keep(finished); stuck || s.effort < 0 {
			return best
		}
	}
	s.trim(p)
	keep(p)
	return best
}
