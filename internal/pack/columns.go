package pack

import (
	"cmp"
	"slices"
)

// master is the restricted master problem, in which fractions of bins are allowed. Its columns are
// made on demand: the duals say what each pod is worth, and a knapsack finds a bin worth buying.
type master struct {
	*solver
	*packing
	lp *simplex
	// itemRow and limitRow are -1 for what has no row.
	itemRow, limitRow []int
	// patterns goes with the columns from firstBin on.
	patterns []Bin
	firstBin int
	values   []float64
}

// variable is a bin, and how many of it the relaxation buys.
type variable struct {
	Bin
	amount float64
}

// relax solves the relaxation of what is left. Limits get a row only once they are found to bind;
// binding records which.
func (s *solver) relax(p *packing, seeds []Bin, binding []bool, nodes int) *master {
	for {
		r := s.newMaster(p, binding)
		for _, b := range seeds {
			r.addColumn(b)
		}
		r.generateColumns(nodes)
		used, again := make([]float64, len(p.limits)), false
		for _, v := range r.primal() {
			for _, u := range s.Kinds[v.Kind].Uses {
				used[u.Limit] += v.amount * u.Amount
				if used[u.Limit] > p.limits[u.Limit]+1e-6 && !binding[u.Limit] {
					binding[u.Limit], again = true, true
				}
			}
		}
		if !again {
			return r
		}
		seeds = r.patterns
	}
}

func (s *solver) newMaster(p *packing, binding []bool) *master {
	r := &master{solver: s, packing: p, values: make([]float64, len(s.Items))}
	var b, costs []float64
	row := func(wanted bool, amount, cost float64) int {
		if !wanted {
			return -1
		}
		b, costs = append(b, amount), append(costs, cost)
		return len(b) - 1
	}
	for i, n := range p.left {
		r.itemRow = append(r.itemRow, row(n > 0 && s.unitCost[i] > 0, float64(n), s.penalty(i)))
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

func (r *master) addColumn(b Bin) {
	if !r.usable(r.packing, b) {
		return
	}
	b.Load = clip(b.Load, r.left)
	c := column{cost: r.price[b.Kind], entries: make([]entry, 0, len(b.Load)+1)}
	for _, part := range b.Load {
		c.entries = append(c.entries, entry{r.itemRow[part.Item], float64(part.Count)})
	}
	for _, u := range r.Kinds[b.Kind].Uses {
		if at := r.limitRow[u.Limit]; at >= 0 {
			c.entries = append(c.entries, entry{at, u.Amount})
		}
	}
	r.lp.columns, r.patterns = append(r.lp.columns, c), append(r.patterns, b)
	r.effort -= 30
}

// generateColumns adds columns until none is found that is worth more than it costs.
func (r *master) generateColumns(nodes int) {
	for columns := -1; columns < len(r.patterns); {
		columns = len(r.patterns)
		r.effort -= r.lp.optimise()
		for i, at := range r.itemRow {
			if at >= 0 {
				r.values[i] = max(0, r.lp.duals[at])
			}
		}
		if r.effort < 0 {
			return
		}
		r.priceOut(0)
		if len(r.patterns) == columns {
			r.priceOut(nodes)
		}
	}
}

// priceOut offers each kind's best load if it beats its cost: a greedy one, or with nodes, a searched one.
func (r *master) priceOut(nodes int) {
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
			load, _ := r.branchAndBound(k, r.values, r.left, floor, nodes)
			r.addColumn(Bin{k, load})
		} else if load, value := r.greedyFill(k, r.values, r.left); value > floor {
			r.addColumn(Bin{k, load})
		}
	}
}

// primal lists what the relaxation buys, most first.
func (r *master) primal() (primal []variable) {
	for row, j := range r.lp.basis {
		if j >= r.firstBin && r.lp.x[row] > 1e-6 {
			primal = append(primal, variable{r.patterns[j-r.firstBin], r.lp.x[row]})
		}
	}
	slices.SortStableFunc(primal, func(a, b variable) int { return cmp.Compare(b.amount, a.amount) })
	return primal
}

// homogeneous returns, for each item, its cheapest bin to itself. They make a feasible start.
func (s *solver) homogeneous(left []int) (bins []Bin) {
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
	var seeds []Bin
	for nodes := 200; ; nodes = 40 {
		if done := s.exact(p); done != nil {
			return s.better(best, done)
		}
		r := s.relax(p, append(seeds, s.homogeneous(p.left)...), binding, nodes)
		primal, before := r.primal(), len(p.bins)
		seeds = seeds[:0]
		for _, v := range primal {
			seeds = append(seeds, v.Bin)
			for range int(v.amount + 0.05) {
				if s.usable(p, v.Bin) {
					s.add(p, v.Bin)
				}
			}
		}
		if len(p.bins) == before && len(primal) > 0 {
			s.add(p, primal[0].Bin)
		}
		// A pod that rides along for free in the relaxation still needs a place.
		for i := range r.values {
			r.values[i] += 0.02 * s.unitCost[i]
		}
		best = s.better(best, s.greedy(p.clone(), r.values, s.price))
		if len(p.bins) == before || s.effort < 0 {
			return best
		}
	}
}
