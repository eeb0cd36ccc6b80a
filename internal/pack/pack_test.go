package pack

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const plenty Effort = 20e6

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
		if cost += p.Kinds[b.Kind].Price; !holds(p, b.Kind, counts) || slices.ContainsFunc(limits, func(l float64) bool { return l < 0 }) {
			t.Fatalf("bin %+v is not valid in %+v", b, p)
		}
	}
	for i, item := range p.Items {
		if left += s.Left[i]; total[i] != item.Count || s.Left[i] < 0 {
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
			if bins[b][pods[0]]++; holds(p, kinds[b], bins[b]) {
				place(pods[1:], left, cost)
			}
			bins[b][pods[0]]--
		}
		for b := range bins {
			into(b, cost)
		}
		for k, kind := range p.Kinds {
			if opened[k]++; len(kind.Uses) == 0 || opened[k] <= p.Limits[k] {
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
		s := Solve(p, plenty)
		if left := check(t, p, s); left != wantLeft || math.Abs(s.Cost-want) > 1e-3 {
			t.Errorf("seed %d: cost %v with %d left, want %v with %d", seed, s.Cost, left, want, wantLeft)
		}
		if bound := LowerBound(p, plenty); bound > want+1e-3 {
			t.Errorf("seed %d: bound %v is above the optimum %v", seed, bound, want)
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
		got := s.solution(s.correctedGreedy(12))
		check(t, p, got)
		best, greedy = best+want, greedy+got.Cost
		left := s.start().left
		for name, bound := range map[string]float64{"duals": s.farley(s.relax(s.start(), s.lone(left), nil, 3000).values, 1000), "sizes": s.farley(s.bySize(), 0)} {
			if bound > want+1e-6 {
				t.Errorf("seed %d: the bound from %s, %v, is above the optimum %v", seed, name, bound, want)
			}
		}
	}
	if greedy > 1.02*best {
		t.Errorf("greedy costs %.3f times the optimum", greedy/best)
	}
}

func TestLimitsLeaveFewPodsOut(t *testing.T) {
	worse := 0
	for seed := range uint64(300) {
		p := randomProblem(seed, 3, 3, true)
		if want, _ := bruteForce(p); check(t, p, Solve(p, plenty)) > want {
			worse++
		}
	}
	if worse > 6 {
		t.Errorf("%d of 300 problems leave more pods out than they must", worse)
	}
}

func TestLargeProblems(t *testing.T) {
	var cost, bound float64
	for seed := range uint64(40) {
		p := randomProblem(seed, []int{20, 150}[seed%4/3], 60, false)
		s := Solve(p, plenty)
		check(t, p, s)
		least := LowerBound(p, plenty)
		if cost, bound = cost+s.Cost, bound+least; least > s.Cost+1e-6 {
			t.Errorf("seed %d: bound %v is above a solution at %v", seed, least, s.Cost)
		}
		if diff := cmp.Diff(s, Solve(p, plenty)); diff != "" {
			t.Errorf("seed %d: a second run differs: %s", seed, diff)
		}
		limited := randomProblem(seed, 20, 60, true)
		check(t, limited, Solve(limited, 0))
		check(t, limited, Choose(limited, Strategy{MayDefer: true}, plenty).Solution)
	}
	t.Logf("cost over bound: %.3f", cost/bound)
}

func TestChoosePrefersAMixThatSurvivesSpreading(t *testing.T) {
	// The tight mix gives the wide pods small bins of their own, which the scheduler would fill with the others.
	uncapped := []int{99, 99}
	p := &Problem{
		Kinds: []Kind{{Room: []int64{4000, 4000}, Price: 0.97}, {Room: []int64{32000, 32000}, Price: 8}},
		Items: []Item{{Size: []int64{3000, 3000}, Count: 30, Most: uncapped}, {Size: []int64{250, 250}, Count: 120, Most: uncapped}, {Size: []int64{2000, 2000}, Count: 20, Most: uncapped}},
	}
	stranded := func(s Solution) (n int) {
		mix := make([]int, len(p.Kinds))
		for _, b := range s.Bins {
			mix[b.Kind]++
		}
		for trial := range trials {
			left, _ := rehearse(p, mix, Scheduler{}, trial)
			n += left[0] + left[2]
		}
		return n
	}
	tight, choice := Solve(p, plenty), Choose(p, Strategy{}, 10*plenty)
	if check(t, p, choice.Solution) > 0 || stranded(choice.Solution) >= stranded(tight) {
		t.Errorf("the choice strands %d pods over all trials, and the tight mix %d", stranded(choice.Solution), stranded(tight))
	}
}

func TestScores(t *testing.T) {
	node, used, pod := [2]int64{4000, 10000}, [2]int64{1000, 0}, [2]int64{1000, 5000}
	for _, c := range []struct {
		scheduler Scheduler
		want      int
	}{{Scheduler{}, 50 + 100}, {Scheduler{BalanceByChange: true}, 50 + 81}} {
		if got := c.scheduler.Score(node, used, pod); got != c.want {
			t.Errorf("%+v: score = %d, want %d", c.scheduler, got, c.want)
		}
	}
	if packs := (Scheduler{Packs: true}); packs.Score(node, used, pod) <= packs.Score(node, [2]int64{}, pod) {
		t.Error("MostAllocated does not prefer the fuller node")
	}
	if s := NewSpreading(50, 0, 1); s.Score(0) != 200 || s.Score(1) != 66 {
		t.Errorf("spreading scores = %d and %d, want 200 and 66", s.Score(0), s.Score(1))
	}
}
