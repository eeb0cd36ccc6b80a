package asg

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/davit/davit/provider"
)

func TestWeightedGroupsAreCountedInMachines(t *testing.T) {
	simulate(t, func(t *testing.T, s *service, g *fakeGroup) {
		s.change(func() {
			g.weights, g.launches, g.stock = []int{2, 4, 8}, 8, 1
			g.max, g.desired, s.machines[0].weight = 20, 2, 2
		})
		p := s.provider()
		want := func(when, sizes string, desired int) {
			t.Helper()
			read := must(p.Group(t.Context(), "g"))
			if got := fmt.Sprint(read.Min, read.Target, read.Max); got != sizes || read.Err != nil {
				t.Fatalf("%s: minimum, target and maximum are %s, want %s; %v", when, got, sizes, read.Err)
			}
			s.want(g, desired)
		}
		want("at first", "0 1 7", 2)
		must(0, p.Grow(t.Context(), "g", 1, 3))
		want("with two of the lightest on order", "0 3 7", 6)
		time.Sleep(time.Minute)
		want("once a heavy one has come instead", "0 2 4", 10)
		must(0, p.Grow(t.Context(), "g", 2, 3))
		want("with another order", "0 3 4", 12)
		tend(t, p, time.Minute)
		want("once that has failed", "0 2 4", 10)
		must(0, p.Remove(t.Context(), "g", []provider.Machine{{ID: "i-1"}}))
		time.Sleep(time.Minute)
		want("without the heavy one", "0 1 7", 2)
	})
}

func TestAnOverageThatWasFoundDoesNotBlockRemoval(t *testing.T) {
	simulate(t, func(t *testing.T, s *service, g *fakeGroup) {
		s.addMachine(g, 4)
		s.change(func() { g.weights, g.min, g.desired, s.machines[0].weight = []int{4}, 3, 5, 4 })
		must(0, s.provider().Remove(t.Context(), "g", []provider.Machine{{ID: "i-0"}}))
		time.Sleep(time.Minute)
		s.want(g, 4)
	})
}

func TestAWeightedMachineIsNotReplaced(t *testing.T) {
	for _, byOne := range []bool{false, true} {
		simulate(t, func(t *testing.T, s *service, g *fakeGroup) {
			s.addMachine(g, 4)
			s.addMachine(g, 4)
			s.change(func() { g.weights, g.stock, g.lowersByOne = []int{1, 4}, 9, byOne })
			must(0, s.provider().Remove(t.Context(), "g", []provider.Machine{{ID: "i-1"}, {ID: "i-2"}}))
			time.Sleep(time.Minute)
			s.want(g, 1)
		})
	}
}

func TestAGroupSmallerThanItsHeaviestTypeGrowsFromZeroAndBack(t *testing.T) {
	simulate(t, func(t *testing.T, s *service, g *fakeGroup) {
		s.change(func() {
			g.weights, g.launches, g.stock = []int{2, 8}, 8, 1
			g.max, g.desired, s.machines[0].state = 6, 0, ""
		})
		p := s.provider()
		if err := p.Grow(t.Context(), "g", 0, 1); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Minute)
		s.want(g, 6)
		if err := p.Remove(t.Context(), "g", []provider.Machine{{ID: "i-1"}}); err != nil {
			t.Error(err)
		}
		time.Sleep(time.Minute)
		s.want(g, 0)
	})
}

// Whatever AWS launches, each write within the limits must move the target as the contract says,
// and AWS must never be left to choose a machine, or to replace one.
func TestWeightedGroupsKeepTheContract(t *testing.T) {
	for seed := range uint64(10) {
		simulate(t, func(t *testing.T, s *service, g *fakeGroup) {
			random := rand.New(rand.NewPCG(seed, 0))
			s.change(func() {
				g.weights, g.stock, g.lowersByOne = []int{2, 3, 8}, 1000, seed%2 == 1
				g.min, g.max, g.desired, s.machines[0].weight = random.IntN(9), 40, 8, 8
			})
			p := s.provider()
			for step := range 15 {
				s.change(func() { g.launches = g.weights[random.IntN(3)] })
				before := must(p.Group(t.Context(), "g"))
				want, err := before.Target, before.Err
				if room := before.Max - before.Target; room > 0 && random.IntN(2) == 0 {
					want += 1 + random.IntN(min(room, 3))
					err = p.Grow(t.Context(), "g", before.Target, want)
				} else if before.Target > before.Min {
					want--
					err = p.Remove(t.Context(), "g", []provider.Machine{{ID: before.Instances[random.IntN(len(before.Instances))].ID}})
				}
				if got := must(p.Group(t.Context(), "g")).Target; got != want || err != nil {
					t.Fatalf("seed %d, step %d: the target went from %d to %d, want %d; %v", seed, step, before.Target, got, want, err)
				}
				time.Sleep(time.Minute)
				if got := must(p.Group(t.Context(), "g")).Target; got > want {
					t.Fatalf("seed %d, step %d: %d machines came of a target of %d", seed, step, got, want)
				}
			}
			s.change(func() {
				if len(g.victims) > 0 {
					t.Errorf("seed %d: AWS terminated %v", seed, g.victims)
				}
			})
		})
	}
}
