package pack

import (
	"cmp"
	"math"
	"slices"
)

// valueCorrection is sequential value correction: after each greedy pass, pods that ended up in
// poor bins are valued higher, so that the next places them while there is still a choice.
func (s *solver) valueCorrection(passes int) (best *packing) {
	values := slices.Clone(s.unitCost)
	for pass := range passes {
		before := s.effort
		p := s.greedy(s.start(), values, s.price)
		best = s.better(best, p)
		if pass == 0 && s.unfinished(p) {
			// A limit binds, so what counts is priority and the pods in each bin, not their price.
			p = s.greedy(s.start(), s.byPenalty(values), slices.Repeat([]float64{1}, len(s.price)))
			best = s.better(best, p)
		}
		if s.effort < before-s.effort {
			break
		}
		s.correct(values, p)
	}
	return best
}

func (s *solver) byPenalty(values []float64) []float64 {
	values = slices.Clone(values)
	for i := range values {
		values[i] *= s.penalty(i)
	}
	return values
}

// greedy completes a packing, always opening the bin that holds the most value for its price.
func (s *solver) greedy(p *packing, values, prices []float64) *packing {
	// A kind's ratio of the two only falls as pods are used up, so a stale figure is an upper bound.
	ratio := make([]float64, len(s.Kinds))
	for _, k := range s.kinds {
		ratio[k] = math.Inf(1)
	}
	for tried := false; s.unfinished(p); {
		if !tried && len(p.bins) > 0 && s.subsets(p) <= 64 {
			p, tried = cmp.Or(s.exact(p), p), true
			continue
		}
		best := s.bestBin(p, ratio, values, prices)
		if best.Load == nil {
			break
		}
		s.add(p, best)
		for s.usable(p, best) && pods(clip(best.Load, p.left)) == pods(best.Load) {
			s.add(p, best)
			s.effort--
		}
	}
	s.downsize(p)
	return p
}

// unfinished reports whether pods are left that some kind could hold.
func (s *solver) unfinished(p *packing) bool { return s.subsets(p) > 1 }

func (s *solver) bestBin(p *packing, ratio, values, prices []float64) (best Bin) {
	bestRatio := 0.0
	// Once the effort is spent, a good bin will do.
	tolerance := 1.0
	if s.effort < 0 {
		tolerance = 1.05
	}
	for {
		k := s.kinds[0]
		for _, other := range s.kinds {
			if ratio[other] > ratio[k] {
				k = other
			}
		}
		if ratio[k] <= bestRatio*tolerance {
			return best
		}
		ratio[k] = 0
		if affordable(&s.Kinds[k], p.limits) > 0 {
			load, value := s.greedyFill(k, values, p.left)
			ratio[k] = value / prices[k]
			if ratio[k] > bestRatio {
				best, bestRatio = Bin{k, load}, ratio[k]
			}
		}
	}
}

// correct sets each item's value to its share of the price of the bins that it was put in.
func (s *solver) correct(values []float64, p *packing) {
	paid, counted := make([]float64, len(values)), make([]float64, len(values))
	for _, b := range p.bins {
		total := 0.0
		for _, part := range b.Load {
			total += float64(part.Count) * values[part.Item]
		}
		for _, part := range b.Load {
			paid[part.Item] += float64(part.Count) * values[part.Item] * s.price[b.Kind] / total
			counted[part.Item] += float64(part.Count)
		}
	}
	for i := range values {
		if counted[i] > 0 {
			values[i] = paid[i] / counted[i]
		}
	}
}
