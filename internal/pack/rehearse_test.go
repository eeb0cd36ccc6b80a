package pack

import (
	"slices"
	"testing"
)

// stranding counts the trials in which the last item does not find room for all its pods.
func stranding(p *Problem, mix []int, scheduler Scheduler) (n int) {
	for t := range trials {
		if left, _ := rehearse(p, mix, scheduler, t); left[len(left)-1] > 0 {
			n++
		}
	}
	return n
}

// Two small pods go first. The large one finds room only if they share a machine.
func TestRehearsalFollowsTheScheduler(t *testing.T) {
	for _, c := range []struct {
		name      string
		scheduler Scheduler
		owners    []int
		spreads   bool
	}{
		{"LeastAllocated spreads pods", Scheduler{}, []int{1, 1}, true},
		{"MostAllocated packs them", Scheduler{Packs: true}, []int{1, 1}, false},
		{"but not those of one controller", Scheduler{Packs: true}, []int{2}, true},
	} {
		p := &Problem{
			Kinds: []Kind{{Room: []int64{4, 4}}},
			Items: []Item{{Size: []int64{2, 2}, Count: 2, Most: []int{9}, Rank: 1, Owners: c.owners}, {Size: []int64{4, 4}, Count: 1, Most: []int{9}}},
		}
		// Where the second machine is slow to arrive, nothing can be spread.
		if n := stranding(p, []int{2}, c.scheduler); c.spreads != (n > 0) || n == len(trials) {
			t.Errorf("%s: the large pod is stranded in %d of %d trials", c.name, n, len(trials))
		}
		if n := stranding(p, []int{1}, c.scheduler); n < len(trials) {
			t.Errorf("%s: the lower priority gets the only machine in %d trials", c.name, len(trials)-n)
		}
	}
}

func TestRehearsalInterleavesControllers(t *testing.T) {
	item := Item{Size: []int64{1, 1}, Count: 50, Most: []int{99}}
	p := &Problem{Kinds: []Kind{{Room: []int64{50, 50}}}, Items: []Item{item, item}}
	for trial := range trials {
		if left, _ := rehearse(p, []int{1}, Scheduler{}, trial); slices.Min(left) > 0 {
			return
		}
	}
	t.Error("in every trial, one controller's pods all come before the other's")
}

func TestRehearsalVariesWhichKindArrivesFirst(t *testing.T) {
	// The pods that go first could use either kind, and the others only the first.
	p := &Problem{
		Kinds: []Kind{{Room: []int64{1, 1}}, {Room: []int64{1, 1}}},
		Items: []Item{{Size: []int64{1, 1}, Count: 20, Most: []int{1, 1}, Rank: 1}, {Size: []int64{1, 1}, Count: 20, Most: []int{1, 0}}},
	}
	for trial := range trials {
		if left, _ := rehearse(p, []int{20, 20}, Scheduler{}, trial); left[1] < 4 || left[1] > 16 {
			t.Errorf("trial %d strands %d of 20 pods, want about half", trial, left[1])
		}
	}
}

func TestRehearsalIsCheapOnManyMachines(t *testing.T) {
	p := &Problem{Kinds: []Kind{{Room: []int64{4, 4}}}, Items: []Item{{Size: []int64{1, 1}, Count: 1000, Most: []int{9}}, {Size: []int64{5, 5}, Count: 1000, Most: []int{9}}}}
	_, spent := rehearse(p, []int{1000}, Scheduler{}, 0)
	atMost(t, "thousands of steps", float64(spent)/1000, 2000)
}

// Which release of the scheduler a cluster runs is not known.
func TestRehearsalTriesBothBalanceScores(t *testing.T) {
	// The old score sends the small pod to the balanced machine, and the new one to the emptier,
	// which the large pod needs whole.
	p := &Problem{
		Kinds: []Kind{{Room: []int64{70, 100}, Overhead: [2]int64{30, 0}}, {Room: []int64{80, 80}, Overhead: [2]int64{20, 20}}},
		Items: []Item{{Size: []int64{1, 1}, Count: 1, Most: []int{1, 1}, Rank: 1}, {Size: []int64{70, 100}, Count: 1, Most: []int{1, 1}}},
	}
	outcomes := map[int]bool{}
	for number, trial := range trials {
		if left, _ := rehearse(p, []int{1, 1}, Scheduler{}, number); trial.passes == 0 {
			outcomes[left[1]] = true
		}
	}
	if len(outcomes) != 2 {
		t.Errorf("pods stranded: %v, want none in some trials and one in others", outcomes)
	}
}
