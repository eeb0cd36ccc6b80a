package pack

import "math"

// maxStates bounds the subsets of pods that finishExactly goes through.
const maxStates = 1024

// finishExactly packs what is left in the best possible way, if that is little enough to try every
// split. It reports false, and changes nothing, if it is not or if the best way breaks a limit.
func (s *solver) finishExactly(p *packing) bool {
	var items []int
	states := 1
	for i, n := range p.left {
		if n > 0 && s.alone[i] > 0 {
			if items, states = append(items, i), states*(n+1); states > maxStates {
				return false
			}
		}
	}
	// A state is a number whose digits count the pods of each item.
	loads, kind := make([][]Portion, states), make([]int, states)
	best, last := make([]float64, states), make([]int, states)
	for state := 1; state < states; state++ {
		var digits []Portion // a count and, in Item, the value of its place
		for place, j := 1, 0; j < len(items); place, j = place*(p.left[items[j]]+1), j+1 {
			if n := state / place % (p.left[items[j]] + 1); n > 0 {
				loads[state], digits = append(loads[state], Portion{items[j], n}), append(digits, Portion{place, n})
			}
		}
		kind[state], best[state] = s.cheapestFor(loads[state], p.limits), math.Inf(1)
		s.effort -= eachPart(digits, func(part int) {
			if kind[part] >= 0 && best[state-part]+s.price[kind[part]] < best[state] {
				best[state], last[state] = best[state-part]+s.price[kind[part]], part
			}
		})
	}
	done := p.clone()
	for state := states - 1; state > 0; state -= last[state] {
		if last[state] == 0 || !s.add(done, Bin{kind[last[state]], loads[last[state]]}) {
			return false
		}
	}
	*p = *done
	return true
}

// eachPart visits every state within the given one that has some of its first item.
func eachPart(digits []Portion, visit func(part int)) (steps Effort) {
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
