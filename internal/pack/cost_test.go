package pack

import (
	"math"
	"testing"
)

// The limits here lie between what is measured (see go test -v) and what it is with one heuristic
// taken out.

// The bound ignores limits and allows fractions of bins, so not all of the gap can be closed.
func TestCostIsNearTheBound(t *testing.T) {
	for _, c := range []struct {
		name     string
		workload workload
		limit    float64
	}{
		{"services", services, 1.038},
		{"memory", memoryHeavy, 1.015},
		{"gpu", gpu, 1.025},
		{"large pods", largePods, 1.015},
		{"conflicts", conflicts, 1.035},
		{"small groups", smallGroups, 1.26},
		{"batch", batch, 1.084},
	} {
		t.Run(c.name, func(t *testing.T) {
			atMost(t, "cost over bound", c.workload.mean(20, func(p *Problem) float64 {
				s, bound := Solve(p, plenty), LowerBound(p, plenty)
				if left := check(t, p, s); left > 0 || bound > s.Cost+1e-6 {
					t.Errorf("%d pods are left out at a cost of %v, and the bound is %v", left, s.Cost, bound)
				}
				return s.Cost / bound
			}), c.limit)
		})
	}
}

// Once the effort is spent, and for every estimate that Choose makes, greedy passes are all there is.
func TestGreedyIsNearTheBestKnown(t *testing.T) {
	for _, c := range []struct {
		name     string
		workload workload
		passes   int
		limit    float64
	}{
		{"services", services, 1, 1.025},
		{"large pods", largePods, 1, 1.033},
		{"gpu", gpu, 1, 1.03},
		{"on order", onOrder, 1, 1.039},
		{"on order, corrected", onOrder, 12, 1.025},
	} {
		t.Run(c.name, func(t *testing.T) {
			atMost(t, "cost over that of Solve", c.workload.mean(30, func(p *Problem) float64 {
				s := newSolver(p, plenty)
				got := s.solution(s.valueCorrection(c.passes))
				check(t, p, got)
				return (1 + got.Cost) / (1 + Solve(p, plenty).Cost)
			}), c.limit)
		})
	}
}

// These problems are picked: each shows a step of the dive that saves too little on average to see.
func TestDiveOnHardProblems(t *testing.T) {
	for _, c := range []struct {
		name     string
		workload workload
		seed     int
		limit    float64
	}{
		{"a greedy finish at every step", services, 16, 7.3},
		{"homogeneous bins to start from", conflicts, 12, 5.05},
		{"the largest pivot among ties", conflicts, 3, 3.86},
	} {
		atMost(t, c.name, Solve(c.workload.problem(c.seed), plenty).Cost, c.limit)
	}
}

func TestSolveIsNoWorseThanValueCorrection(t *testing.T) {
	for _, w := range []workload{gpu, conflicts} {
		for seed := range 40 {
			p := w.problem(seed)
			s := newSolver(p, plenty)
			if got, want := Solve(p, plenty).Cost, s.solution(s.valueCorrection(3)).Cost; got > want+1e-3 {
				t.Errorf("seed %d: Solve costs %v, and value correction alone %v", seed, got, want)
			}
		}
	}
}

func TestADiveCutShortPlacesEveryPod(t *testing.T) {
	for seed := range 200 {
		p := workload(gpu).problem(seed)
		s := newSolver(p, Effort(seed%10)*10e3)
		if left := check(t, p, s.solution(s.dive())); left > 0 {
			t.Errorf("seed %d: %d pods are left out", seed, left)
		}
	}
}

func TestAQuotaGoesToTheHighestPriority(t *testing.T) {
	for name, c := range map[string]struct {
		solve func(s *solver) *packing
		limit float64
	}{
		"dive":   {func(s *solver) *packing { return s.dive() }, 0.18},
		"greedy": {func(s *solver) *packing { return s.valueCorrection(1) }, 0.28},
	} {
		t.Run(name, func(t *testing.T) {
			atMost(t, "share of pods left out, by priority", workload(quota).mean(30, func(p *Problem) float64 {
				s := newSolver(p, plenty)
				got := s.solution(c.solve(s))
				check(t, p, got)
				var left, all float64
				for i, item := range p.Items {
					weight := math.Pow(8, float64(item.Rank))
					left, all = left+weight*float64(got.Left[i]), all+weight*float64(item.Count)
				}
				return left / all
			}), c.limit)
		})
	}
}

func TestNoBinCouldBeACheaperKind(t *testing.T) {
	for seed := range uint64(100) {
		p := randomProblem(seed, 20, 20, false)
		s := newSolver(p, 0)
		for _, b := range s.valueCorrection(1).bins {
			counts := make([]int, len(p.Items))
			for _, part := range b.Load {
				counts[part.Item] = part.Count
			}
			for k, kind := range p.Kinds {
				if kind.Price < p.Kinds[b.Kind].Price && holds(p, k, counts) {
					t.Errorf("seed %d: kind %d holds %v for less", seed, k, b)
				}
			}
		}
	}
}

// A search that runs out of effort settles for less, so what saves effort saves money on large problems.
func TestEffortIsSpentSparingly(t *testing.T) {
	solve := func(s *solver) { s.solve() }
	greedy := func(s *solver) { s.valueCorrection(1) }
	for _, c := range []struct {
		name     string
		workload workload
		run      func(s *solver)
		allowed  Effort
		limit    float64
	}{
		{"services", services, solve, plenty, 850},
		{"copies of a kind", manyGroups, solve, plenty, 850},
		{"limits that bind", smallGroups, solve, plenty, 1090},
		{"many shapes", batch, solve, plenty, 750},
		{"many replicas", workload(services).times(100), greedy, plenty, 60},
		{"no effort, few shapes", services, solve, 0, 18},
		{"no effort, many shapes", batch, solve, 0, 55},
	} {
		t.Run(c.name, func(t *testing.T) {
			atMost(t, "thousands of steps", c.workload.mean(20, func(p *Problem) float64 {
				s := newSolver(p, c.allowed)
				c.run(s)
				return float64(c.allowed-s.effort) / 1000
			}), c.limit)
		})
	}
}
