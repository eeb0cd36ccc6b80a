package pack

import (
	"slices"
	"testing"
)

// How many machines join at a time.
const together, oneByOne = 1000, 1

// Choose is judged by the scheduler of scheduler_test.go, on queues and arrivals that it never saw.
func TestChooseLowersTheBill(t *testing.T) {
	for _, c := range []struct {
		name     string
		workload workload
		problems int
		batch    int
		limit    float64
	}{
		{"services", services, 20, together, 0.988},
		{"gpu", gpu, 30, together, 0.928},
		{"gpu, one by one", gpu, 30, oneByOne, 0.975},
		{"on order", onOrder, 20, together, 0.981},
		{"a thousand pods", workload(services).times(4), 6, together, 0.965},
		{"a thousand pods, one by one", workload(services).times(4), 6, oneByOne, 0.99},
	} {
		t.Run(c.name, func(t *testing.T) {
			atMost(t, "bill over that of the tight mix", c.workload.mean(c.problems, func(p *Problem) float64 {
				choice := Choose(p, Strategy{MayDefer: true}, 100e6)
				check(t, p, choice.Solution)
				return bill(p, choice.Bins, c.batch) / bill(p, Solve(p, plenty).Bins, c.batch)
			}), c.limit)
		})
	}
}

// These problems are picked: each needs one of the ways in which Choose tries leaving pods for later.
func TestChooseDefersWhatWouldBeStranded(t *testing.T) {
	for _, c := range []struct {
		name  string
		seed  int
		limit float64
	}{
		{"only items that are nearly always stranded", 15, 103},
		{"also items that are often stranded", 109, 107},
		{"before kinds are excluded", 33, 133},
	} {
		p := workload(gpu).problem(c.seed)
		atMost(t, c.name, bill(p, Choose(p, Strategy{MayDefer: true}, 100e6).Bins, together), c.limit)
	}
}

// This problem is picked. On average the gain shows only over a series of purchases, as when pods trickle in.
func TestChooseTriesTheLargestKindsAlone(t *testing.T) {
	p := workload(services).problem(10)
	atMost(t, "the bill", bill(p, Choose(p, Strategy{}, 100e6).Bins, together), 12.3)
}

func TestChooseLeavesOutOnlyWhatItMustOrDefers(t *testing.T) {
	for seed := range uint64(60) {
		p, mayDefer := randomProblem(seed, 8, 10, true), seed%2 == 0
		tight, choice := Solve(p, plenty), Choose(p, Strategy{MayDefer: mayDefer}, 3*plenty)
		check(t, p, choice.Solution)
		for i, later := range choice.Later {
			if later && !mayDefer || !later && choice.Left[i] > tight.Left[i] {
				t.Errorf("seed %d: item %d has %d left, and %d in the tight mix; later is %v", seed, i, choice.Left[i], tight.Left[i], later)
			}
		}
	}
}

func TestChooseTakesTheTightMixIfItCannotAffordToRehearse(t *testing.T) {
	p := workload(services).times(20).problem(0)
	if choice := Choose(p, Strategy{}, plenty); choice.Expected != choice.Cost {
		t.Errorf("expected cost %v, want that of the mix, %v", choice.Expected, choice.Cost)
	}
}

func TestExcludedKindsRemainForPodsThatFitNoOther(t *testing.T) {
	c := &chooser{Problem: &Problem{
		Kinds: []Kind{{Room: []int64{2, 2}}, {Room: []int64{8, 8}}, {Room: []int64{2, 2}, Owned: true}},
		Items: []Item{{Size: []int64{1, 1}, Most: []int{9, 9, 9}}, {Size: []int64{5, 5}, Most: []int{9, 9, 9}}},
	}}
	items := c.restricted(restriction{[]bool{false, true, true}, make([]bool, 2)}).Items
	if !slices.Equal(items[0].Most, []int{9, 0, 9}) || items[1].Most[1] == 0 {
		t.Errorf("items = %v; want only the large pod on the large kind, and ordered machines kept", items)
	}
}

func TestChooserSavesItsEffort(t *testing.T) {
	p := workload(services).problem(0)
	none := restriction{make([]bool, len(p.Kinds)), make([]bool, len(p.Items))}
	c := &chooser{Problem: p, each: plenty, tight: Solve(p, plenty), tried: map[string]bool{}}
	spent := func(allowed Effort, step func()) Effort {
		c.effort = allowed
		step()
		return allowed - c.effort
	}
	try := func() { c.try(none) }
	if n := spent(-1, try); n > 0 {
		t.Errorf("spent %d with nothing left", n)
	}
	if first, second := spent(plenty, try), spent(plenty, try); first == 0 || second > 0 {
		t.Errorf("spent %d on a mix, and %d on it again", first, second)
	}
	c.best = nil
	evaluate := func() { c.evaluate(none, c.tight) }
	whole := spent(plenty, evaluate)
	c.best.Expected = 0
	if n := spent(plenty, evaluate); n > whole/2 {
		t.Errorf("spent %d on a mix that cannot win, and %d on all trials", n, whole)
	}
}
