package pack

import (
	"math"
	"slices"
)

// correctedGreedy packs greedily several times. After each pass, pods that ended up in poor bins
// are valued higher, so that the next pass places them while there is still a choice.
func (s *solver) correctedGreedy(passes int) (best *packing) {
	values := slices.Clone(s.alone)
	for pass := range min(passes, 12) {
		before := s.effort
		p := s.start()
		s.greedy(p, values, s.price)
		if best == nil || s.better(p, best) {
			best = p
		}
		if pass == 0 && s.unfinished(p) {
			// A limit binds, so what counts is priority and the pods in each bin, not their price.
			p = s.start()
			if s.greedy(p, s.byPenalty(values), slices.Repeat([]float64{1}, len(s.price))); s.better(p, best) {
				best = p
			}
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
func (s *solver) greedy(p *packing, values, prices []float64) {
	// A kind's worth only falls as pods are used up, so a stale figure is an upper bound.
	worth := make([]float64, len(s.Kinds))
	for _, k := range s.kinds {
		worth[k] = math.Inf(1)
	}
	for tried := false; s.unfinished(p); {
		if !tried && len(p.bins) > 0 && s.fewLeft(p) {
			if tried = true; s.finishExactly(p) {
				break
			}
		}
		best := s.worthiest(p, worth, values, prices)
		if best.Load == nil {
			break
		}
		for s.add(p, best) && pods(clip(best.Load, p.left)) == pods(best.Load) {
			s.effort--
		}
	}
	s.trim(p)
}

func (s *solver) fewLeft(p *packing) bool {
	states := 1
	for _, n := range p.left {
		if states *= n + 1; states > 64 {
			return false
		}
	}
	return true
}

func (s *solver) worthiest(p *packing, worth, values, prices []float64) (best Bin) {
	bestWorth := 0.0
	// The less effort is left, the sooner a good bin will do.
	tolerance := 1.002
	if s.effort < 0 {
		tolerance = 1.05
	}
	for {
		k := s.kinds[0]
		for _, other := range s.kinds {
			if worth[other] > worth[k] {
				k = other
			}
		}
		if worth[k] <= bestWorth*tolerance {
			return best
		}
		if worth[k] = 0; affordable(&s.Kinds[k], p.limits) > 0 {
			load, value := s.fill(k, values, p.left)
			if worth[k] = value / prices[k]; worth[k] > bestWorth {
				best, bestWorth = Bin{k, load}, worth[k]
			}
		}
	}
}

// correct moves each item's value towards its share of the price of the bins that it was put in.
func (s *solver) correct(values []float64, p *packing) {
	paid, counted := make([]float64, len(values)), make([]float64, len(values))
	for _, b := range p.bins {
		if s.Kinds[b.Kind].Owned {
			continue
		}
		total := valueOf(b.Load, values)
		for _, part := range b.Load {
			paid[part.Item] += float64(part.Count) * values[part.Item] * s.price[b.Kind] / total
			counted[part.Item] += float64(part.Count)
		}
	}
	for i := range values {
		if counted[i] > 0 {
			values[i] = 0.25*values[i] + 0.75*paid[i]/counted[i]
		}
	}
}

func valueOf(load []Portion, values []float64) (total float64) {
	for _, part := range load {
		total += float64(part.Count) * values[part.Item]
	}
	return total
}
