package pack

import "slices"

// LowerBound returns a price below which no set of bins holds every pod that some kind can hold.
// It ignores limits, so it holds whatever they are.
//
// Give each pod any value. No bin holds more value for its price than the best one, so the total
// value over that ratio is a bound (Farley's). The closer the values are to the relaxation's dual
// prices, the tighter it is.
func LowerBound(p *Problem, effort Effort) float64 {
	free := &Problem{Items: p.Items, Kinds: slices.Clone(p.Kinds)}
	for k := range free.Kinds {
		free.Kinds[k].Uses = nil
	}
	s := newSolver(free, effort)
	start := s.start()
	if optimal := s.exact(start); optimal != nil {
		return s.solution(optimal).Cost
	}
	bound := s.farley(s.fluidDuals(), 0)
	if len(p.Items) <= maxExactItems {
		return max(bound, s.farley(s.relax(start, s.homogeneous(start.left), nil, 3000).values, 100000))
	}
	return bound
}

func (s *solver) farley(values []float64, nodes int) float64 {
	left := s.start().left
	total, ratio := 0.0, 1e-300
	for i, n := range left {
		if s.unitCost[i] > 0 {
			total += float64(n) * values[i]
		}
	}
	for _, k := range s.kinds {
		if s.Kinds[k].Price <= 0 {
			return 0
		}
		_, ceiling := s.branchAndBound(k, values, left, ratio*s.Kinds[k].Price, nodes)
		ratio = max(ratio, ceiling/s.Kinds[k].Price)
	}
	return total / ratio
}

// fluidDuals values pods at the prices per unit of each resource that would hold if pods were a
// fluid, poured into whichever kinds make up the total most cheaply.
func (s *solver) fluidDuals() []float64 {
	dims := len(s.Items[0].Size)
	total := make([]float64, dims)
	for i, item := range s.Items {
		for d, size := range item.Size {
			if s.unitCost[i] > 0 {
				total[d] += float64(size) * float64(item.Count)
			}
		}
	}
	prices := s.fluidPrices(total)
	values := make([]float64, len(s.Items))
	for i, item := range s.Items {
		values[i] = worth(item.Size, prices)
	}
	return values
}

// FluidBound is a looser [LowerBound] that needs only the sum of the pods' sizes.
func FluidBound(load []int64, kinds []Kind) float64 {
	s, total := &solver{Problem: &Problem{Kinds: kinds}}, make([]float64, len(load))
	for d, amount := range load {
		total[d] = float64(amount)
	}
	dearest := 1e-9
	for _, kind := range kinds {
		dearest = max(dearest, kind.Price)
	}
	for k, kind := range kinds {
		if kind.Price <= 0 {
			return 0
		}
		s.kinds, s.price = append(s.kinds, k), append(s.price, kind.Price/dearest)
	}
	prices, ratio := s.fluidPrices(total), 1e-300
	for _, kind := range kinds {
		ratio = max(ratio, worth(kind.Room, prices)/kind.Price)
	}
	return worth(load, prices) / ratio
}

func worth(size []int64, prices []float64) (sum float64) {
	for d, amount := range size {
		sum += prices[d] * float64(max(0, amount))
	}
	return sum
}

// fluidPrices are by unit of each dimension.
func (s *solver) fluidPrices(total []float64) []float64 {
	dims := len(total)
	lp := newSimplex(slices.Repeat([]float64{1}, dims), slices.Repeat([]float64{1e7}, dims))
	for d := range dims {
		lp.columns = append(lp.columns, column{0, []entry{{d, -1}}})
		if total[d] == 0 {
			lp.columns = append(lp.columns, column{0, []entry{{d, 1}}})
		}
	}
	for _, k := range s.kinds {
		c := column{cost: s.price[k]}
		for d, room := range s.Kinds[k].Room {
			if total[d] > 0 {
				c.entries = append(c.entries, entry{d, float64(max(0, room)) / total[d]})
			}
		}
		lp.columns = append(lp.columns, c)
	}
	lp.optimise()
	prices := make([]float64, dims)
	for d := range prices {
		if total[d] > 0 {
			prices[d] = max(0, lp.duals[d]) / total[d]
		}
	}
	return prices
}
