package pack

import "math"

// maxStates bounds the subsets of pods that exact goes through.
const maxStates = 1024

// exact returns the best possible completion of a packing, by dynamic programming over the subsets
// of what is left. It returns nil if they are too many, or if the best way breaks a limit.
func (s *solver) exact(p *packing) *packing {
	states := s.subsets(p)
	if states > maxStates {
		return nil
	}
	// A state is a number whose digits count the pods of each item.
	loads, kind := make([][]Portion, states), make([]int, states)
	best, last := make([]float64, states), make([]int, states)
	for state := 1; state < states; state++ {
		var digits []Portion // a count and, in Item, the value of its place
		place := 1
		for i, left := range p.left {
			if left == 0 || s.unitCost[i] == 0 {
				continue
			}
			if n := state / place % (left + 1); n > 0 {
				loads[state], digits = append(loads[state], Portion{i, n}), append(digits, Portion{place, n})
			}
			place *= left + 1
		}
		kind[state], best[state] = s.cheapestKind(loads[state], p.limits), math.Inf(1)
		s.effort -= eachSubset(digits, func(part int) {
			if kind[part] >= 0 && best[state-part]+s.price[kind[part]] < best[state] {
				best[state], last[state] = best[state-part]+s.price[kind[part]], part
			}
		})
	}
	done := p.clone()
	for state := states - 1; state > 0; state -= last[state] {
		b := Bin{kind[last[state]], loads[last[state]]}
		if last[state] == 0 || !s.usable(done, b) {
			return nil
		}
		s.add(done, b)
	}
	return done
}

// subsets counts the subsets of the pods that are left and that some kind holds, up to too many.
func (s *solver) subsets(p *packing) int {
	states := 1
	for i := 0; i < len(p.left) && states <= maxStates; i++ {
		if s.unitCost[i] > 0 {
			states *= p.left[i] + 1
		}
	}
	return states
}

// eachSubset visits every state within the given one that has some of its first item.
func eachSubset(digits []Portion, visit func(part int)) (steps Effort) {
	counts := make([]int, len(digits))
	counts[0] = 1
	for part := digits[0].Item; ; steps += 2 {
		visit(part)
		j := 0
		for ; j < len(digits) && counts[j] == digits[j].Count; j++ {
			floor := max(0, 1-j)
			part, counts[j] = part-(counts[j]-floor)*digits[j].Item, floor
		}
		if j == len(digits) {
			return steps
		}
		part, counts[j] = part+digits[j].Item, counts[j]+1
	}
}
