package pack

import "math"

// simplex minimises cost subject to Ax = b and x >= 0, and takes new columns between solves.
// Column generation needs the dual prices and a warm start, and gonum's solver offers neither.
type simplex struct {
	columns []column
	// basis holds a column for each row, x its value, and inverse the inverse of their matrix.
	basis   []int
	x       []float64
	inverse [][]float64
	duals   []float64
}

type column struct {
	cost    float64
	entries []entry
}

type entry struct {
	row   int
	value float64
}

const epsilon = 1e-9

// newSimplex starts from one unit column for each row, at the given costs.
func newSimplex(b, costs []float64) *simplex {
	lp := &simplex{x: b, duals: costs}
	cells := make([]float64, len(b)*len(b))
	for r := range b {
		lp.columns = append(lp.columns, column{costs[r], []entry{{r, 1}}})
		lp.basis, lp.inverse = append(lp.basis, r), append(lp.inverse, cells[r*len(b):(r+1)*len(b)])
		lp.inverse[r][r] = 1
	}
	return lp
}

// optimise pivots until no column improves the cost, and returns the effort that it took.
func (lp *simplex) optimise() (spent Effort) {
	direction := make([]float64, len(lp.x))
	// The cap ends the cycles that degenerate problems can fall into.
	for range 20*len(lp.x) + 20 {
		entering, gain := -1, -1e-7
		for j := range lp.columns {
			reduced := lp.columns[j].cost
			for _, e := range lp.columns[j].entries {
				reduced -= lp.duals[e.row] * e.value
			}
			if reduced < gain {
				entering, gain = j, reduced
			}
		}
		spent += Effort(2*len(lp.columns) + len(lp.x)*len(lp.x)/4)
		if entering < 0 {
			break
		}
		leaving, step := lp.ratioTest(entering, direction)
		if leaving < 0 {
			break
		}
		lp.pivot(entering, leaving, gain, step, direction)
	}
	return spent
}

// ratioTest fills in the direction of a column, and returns the row that leaves for it, or -1.
func (lp *simplex) ratioTest(entering int, direction []float64) (leaving int, step float64) {
	leaving, step = -1, math.Inf(1)
	for r, row := range lp.inverse {
		direction[r] = 0
		for _, e := range lp.columns[entering].entries {
			direction[r] += row[e.row] * e.value
		}
		if direction[r] > 1e-7 {
			if ratio := lp.x[r] / direction[r]; ratio < step-epsilon || ratio < step+epsilon && direction[r] > direction[leaving] {
				leaving, step = r, ratio
			}
		}
	}
	return leaving, step
}

func (lp *simplex) pivot(entering, leaving int, gain, step float64, direction []float64) {
	pivotRow := lp.inverse[leaving]
	for c := range pivotRow {
		pivotRow[c] /= direction[leaving]
		lp.duals[c] += gain * pivotRow[c]
	}
	for r, row := range lp.inverse {
		if factor := direction[r]; r != leaving && factor != 0 {
			lp.x[r] = max(0, lp.x[r]-step*factor)
			for c, v := range pivotRow {
				row[c] -= factor * v
			}
		}
	}
	lp.basis[leaving], lp.x[leaving] = entering, step
}
