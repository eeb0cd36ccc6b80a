package pack

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const plenty Effort = 20e6

func atMost(t *testing.T, what string, got, limit float64) {
	t.Helper()
	t.Logf("%s: %.4f", what, got)
	if got > limit || math.IsNaN(got) {
		t.Errorf("%s: want at most %v", what, limit)
	}
}

// randomProblem has up to so many items and pods of each, with caps, clashes and, if asked, limits.
func randomProblem(seed uint64, items, count int, limited bool) *Problem {
	r := rand.New(rand.NewPCG(seed, 7))
	p := &Problem{}
	for k := range 1 + r.IntN(4) {
		cpu, memory := int64(4+r.IntN(28)), int64(8+r.IntN(100))
		kind := Kind{Room: []int64{cpu, memory, int64(3 + r.IntN(20))}, Price: (float64(cpu) + float64(memory)/8) * (0.7 + 0.6*r.Float64())}
		if limited {
			kind.Uses, p.Limits = []Use{{k, 1}}, append(p.Limits, float64(r.IntN(4)))
		}
		p.Kinds = append(p.Kinds, kind)
	}
	for i := range 1 + r.IntN(items) {
		item := Item{Size: []int64{int64(r.IntN(10)), int64(1 + r.IntN(30)), 1}, Count: 1 + r.IntN(count)}
		for range p.Kinds {
			item.Most = append(item.Most, []int{0, 1, 2, 99, 99, 99, 99, 99}[r.IntN(8)])
		}
		if other := r.IntN(4 * (i + 1)); other < i {
			item.Clashes, p.Items[other].Clashes = []int{other}, append(p.Items[other].Clashes, i)
		}
		p.Items = append(p.Items, item)
	}
	return p
}

// holds is the plain definition of a valid bin.
func holds(p *Problem, kind int, counts []int) bool {
	for d, room := range p.Kinds[kind].Room {
		for i, n := range counts {
			room -= int64(n) * p.Items[i].Size[d]
		}
		if room < 0 {
			return false
		}
	}
	for i, n := range counts {
		if n > p.Items[i].Most[kind] || n > 0 && slices.ContainsFunc(p.Items[i].Clashes, func(o int) bool { return counts[o] > 0 }) {
			return false
		}
	}
	return true
}

// check verifies a solution, and returns how many pods it leaves out.
func check(t *testing.T, p *Problem, s Solution) (left int) {
	t.Helper()
	total, limits, cost := slices.Clone(s.Left), slices.Clone(p.Limits), 0.0
	for _, b := range s.Bins {
		counts := make([]int, len(p.Items))
		for _, part := range b.Load {
			counts[part.Item] += part.Count
			total[part.Item] += part.Count
		}
		for _, u := range p.Kinds[b.Kind].Uses {
			limits[u.Limit] -= u.Amount
		}
		cost += p.Kinds[b.Kind].Price
		if !holds(p, b.Kind, counts) || slices.ContainsFunc(limits, func(l float64) bool { return l < 0 }) {
			t.Fatalf("bin %+v is not valid in %+v", b, p)
		}
	}
	for i, item := range p.Items {
		left += s.Left[i]
		if total[i] != item.Count || s.Left[i] < 0 {
			t.Fatalf("item %d: %d pods accounted for, of %d", i, total[i], item.Count)
		}
	}
	if math.Abs(cost-s.Cost) > 1e-9 {
		t.Fatalf("cost = %v, but the bins cost %v", s.Cost, cost)
	}
	return left
}

// bruteForce tries every pod in every bin, a new one of every kind, and none.
func bruteForce(p *Problem) (bestLeft int, bestCost float64) {
	var pods, kinds []int
	var bins [][]int
	for i, item := range p.Items {
		pods = append(pods, slices.Repeat([]int{i}, item.Count)...)
	}
	opened := make([]float64, len(p.Kinds))
	bestLeft = math.MaxInt
	var place func(pods []int, left int, cost float64)
	place = func(pods []int, left int, cost float64) {
		if left > bestLeft || left == bestLeft && cost >= bestCost {
			return
		}
		if len(pods) == 0 {
			bestLeft, bestCost = left, cost
			return
		}
		into := func(b int, cost float64) {
			bins[b][pods[0]]++
			if holds(p, kinds[b], bins[b]) {
				place(pods[1:], left, cost)
			}
			bins[b][pods[0]]--
		}
		for b := range bins {
			into(b, cost)
		}
		for k, kind := range p.Kinds {
			opened[k]++
			if len(kind.Uses) == 0 || opened[k] <= p.Limits[k] {
				bins, kinds = append(bins, make([]int, len(p.Items))), append(kinds, k)
				into(len(bins)-1, cost+kind.Price)
				bins, kinds = bins[:len(bins)-1], kinds[:len(kinds)-1]
			}
			opened[k]--
		}
		place(pods[1:], left+1, cost)
	}
	place(pods, 0, 0)
	return bestLeft, bestCost
}

func TestSolveMatchesBruteForce(t *testing.T) {
	for seed := range uint64(300) {
		p := randomProblem(seed, 3, 3, false)
		wantLeft, want := bruteForce(p)
		if seed%2 == 1 {
			// It is the pods that make a problem small, however many items have none.
			p.Items = append(p.Items, slices.Repeat([]Item{{Size: make([]int64, 3)}}, maxExactItems)...)
			for i := range p.Items {
				p.Items[i].Most = append(p.Items[i].Most, make([]int, len(p.Kinds)-len(p.Items[i].Most))...)
			}
		}
		s := Solve(p, plenty)
		if left := check(t, p, s); left != wantLeft || math.Abs(s.Cost-want) > 1e-3 {
			t.Errorf("seed %d: cost %v with %d left, want %v with %d", seed, s.Cost, left, want, wantLeft)
		}
		if bound := LowerBound(p, plenty); math.Abs(bound-want) > 1e-3 {
			t.Errorf("seed %d: bound %v is not the optimum %v", seed, bound, want)
		}
	}
}

// Solve goes the exact way on problems this small, so the methods for large ones are tried apart.
func TestLargeMethodsNearBruteForce(t *testing.T) {
	var best, greedy float64
	for seed := range uint64(300) {
		p := randomProblem(seed, 3, 3, false)
		_, want := bruteForce(p)
		s := newSolver(p, plenty)
		if dived := s.solution(s.dive()); math.Abs(dived.Cost-want) > 1e-3 {
			t.Errorf("seed %d: the dive costs %v, and the optimum %v", seed, dived.Cost, want)
		}
		got := s.solution(s.valueCorrection(1))
		check(t, p, got)
		best, greedy = best+want, greedy+got.Cost
		left := s.start().left
		for name, bound := range map[string]float64{"duals": s.farley(s.relax(s.start(), s.homogeneous(left), nil, 3000).values, 1000), "sizes": s.farley(s.fluidDuals(), 0)} {
			if bound > want+1e-6 {
				t.Errorf("seed %d: the bound from %s, %v, is above the optimum %v", seed, name, bound, want)
			}
		}
	}
	atMost(t, "one greedy pass over the optimum", greedy/best, 1.017)
}

func TestLimitsLeaveFewPodsOut(t *testing.T) {
	worse := 0
	for seed := range uint64(300) {
		p := randomProblem(seed, 3, 3, true)
		if want, _ := bruteForce(p); check(t, p, Solve(p, plenty)) > want {
			worse++
		}
	}
	atMost(t, "problems that leave more pods out than they must", float64(worse), 1)
}

func TestLargeSolutionsAreValidAndRepeat(t *testing.T) {
	for seed := range uint64(40) {
		p := randomProblem(seed, []int{20, 150}[seed%4/3], 60, false)
		s := Solve(p, plenty)
		check(t, p, s)
		if diff := cmp.Diff(s, Solve(p, plenty)); diff != "" {
			t.Errorf("seed %d: a second run differs: %s", seed, diff)
		}
		limited := randomProblem(seed, 20, 60, true)
		check(t, limited, Solve(limited, 0))
	}
}

func TestFewerBinsWinATie(t *testing.T) {
	p := &Problem{
		Kinds: []Kind{{Room: []int64{1, 1}, Price: 1}, {Room: []int64{4, 4}, Price: 4}},
		Items: []Item{{Size: []int64{1, 1}, Count: 8, Most: []int{9, 9}}},
	}
	if bins := Solve(p, plenty).Bins; len(bins) != 2 {
		t.Errorf("bins = %v, want two large ones", bins)
	}
}

func TestFullerBinsComeFirst(t *testing.T) {
	for seed := range 10 {
		bins := Solve(workload(services).problem(seed), plenty).Bins
		for i, b := range bins[1:] {
			if b.Kind == bins[i].Kind && pods(b.Load) > pods(bins[i].Load) {
				t.Errorf("seed %d: %v comes after %v", seed, b, bins[i])
			}
		}
	}
}
