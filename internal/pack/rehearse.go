package pack

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
)

// trial is one way that things might go. Nobody can know the order of the scheduler's queue or of
// the machines' arrival, so a mix is judged over several.
type trial struct {
	// passes is how often the scheduler goes through its queue between the first machine and the last.
	passes float64
	// interleave is how many controllers' pods are interleaved in the queue.
	interleave      int
	balanceByChange bool
}

var trials = []trial{{0, 3, false}, {20, 1, false}, {1, 3, true}, {20, 2, false}, {0, 1, true}, {20, 5, true}, {5, 2, false}, {0.3, 2, false}}

// rehearsal plays the scheduler on one mix of machines.
type rehearsal struct {
	*Problem
	scheduler Scheduler
	random    *rand.Rand
	machines  []machine
	next      int // where the scheduler's round of the machines goes on
	feasible  []int
	spent     Effort
	// siblings and holds count the pods on each machine, by owner and by item.
	siblings, holds [][]int16
}

type machine struct {
	kind        int
	free        []int64
	allocatable [2]int64
}

type queued struct {
	item, owner int
	place       float64
}

// rehearse returns how many pods of each item the scheduler would find no room for.
func rehearse(p *Problem, mix []int, scheduler Scheduler, number int) (left []int, spent Effort) {
	t := trials[number]
	scheduler.BalanceByChange = t.balanceByChange
	r := &rehearsal{Problem: p, scheduler: scheduler, random: rand.New(rand.NewPCG(1, uint64(number)))}
	r.build(mix)
	queue := r.queue(t.interleave, len(r.machines))
	interval := t.passes * float64(len(queue)) / float64(len(r.machines))
	// refused is how many machines there were when each item last found none.
	refused := slices.Repeat([]int{-1}, len(p.Items))
	for attempts, final := 0, false; !final && len(queue) > 0; {
		waiting := queue[:0]
		final = true
		for _, pod := range queue {
			arrived := len(r.machines)
			attempts++
			if interval > 0 {
				arrived = min(arrived, 1+int(float64(attempts)/interval))
			}
			if refused[pod.item] != arrived {
				r.filter(pod.item, arrived)
				if len(r.feasible) > 0 {
					r.bind(pod, r.selectHost(pod))
					continue
				}
			}
			refused[pod.item], waiting, final = arrived, append(waiting, pod), final && arrived == len(r.machines)
		}
		r.spent += Effort(len(queue))
		queue = waiting
	}
	left = make([]int, len(p.Items))
	for _, pod := range queue {
		left[pod.item]++
	}
	return left, r.spent
}

func (r *rehearsal) build(mix []int) {
	for k, n := range mix {
		kind := &r.Kinds[k]
		for range n {
			r.machines = append(r.machines, machine{k, slices.Clone(kind.Room),
				[2]int64{kind.Room[CPU] + kind.Overhead[CPU], kind.Room[Memory] + kind.Overhead[Memory]}})
		}
	}
	// A source of its own, so that every mix meets the same queue.
	rand.New(rand.NewPCG(2, r.random.Uint64())).Shuffle(len(r.machines), func(i, j int) { r.machines[i], r.machines[j] = r.machines[j], r.machines[i] })
}

// queue lines the pods up by priority. A controller makes its pods together, so they stand together.
func (r *rehearsal) queue(interleave, machines int) (queue []queued) {
	owners := 0
	for _, item := range r.Items {
		owners += max(1, len(item.Owners))
	}
	for i, item := range r.Items {
		r.holds = append(r.holds, make([]int16, machines))
		counts := item.Owners
		if counts == nil {
			counts = []int{item.Count}
		}
		for _, n := range counts {
			start := r.random.Float64() * float64(owners)
			for range n {
				queue = append(queue, queued{i, len(r.siblings), start + r.random.Float64()*float64(interleave)})
			}
			r.siblings = append(r.siblings, make([]int16, machines))
		}
	}
	slices.SortFunc(queue, func(a, b queued) int {
		return cmp.Or(r.Items[b.item].Rank-r.Items[a.item].Rank, cmp.Compare(a.place, b.place))
	})
	r.spent += Effort(40*len(queue) + owners*machines/8)
	return queue
}

// filter samples the feasible machines among those that have arrived.
func (r *rehearsal) filter(item, arrived int) {
	r.feasible = r.feasible[:0]
	for seen, sample := 0, Sample(len(r.machines)); seen < arrived && len(r.feasible) < sample; seen++ {
		r.next++
		if r.next >= arrived {
			r.next = 0
		}
		if r.fits(item, r.next) {
			r.feasible = append(r.feasible, r.next)
		}
		r.spent++
	}
}

func (r *rehearsal) selectHost(pod queued) int {
	item, siblings := &r.Items[pod.item], r.siblings[pod.owner]
	least, most := math.MaxInt, 0
	for _, at := range r.feasible {
		least, most = min(least, int(siblings[at])), max(most, int(siblings[at]))
	}
	spreading, best, bestScore := NewSpreading(len(r.feasible), least, most), 0, -1
	for _, at := range r.feasible {
		m := &r.machines[at]
		used := [2]int64{m.allocatable[CPU] - m.free[CPU], m.allocatable[Memory] - m.free[Memory]}
		score := r.scheduler.Score(m.allocatable, used, [2]int64(item.Size)) + spreading.Score(int(siblings[at]))
		if score > bestScore {
			best, bestScore = at, score
		}
	}
	r.spent += Effort(3 * len(r.feasible))
	return best
}

func (r *rehearsal) bind(pod queued, at int) {
	addSize(r.machines[at].free, r.Items[pod.item].Size, -1)
	r.siblings[pod.owner][at]++
	r.holds[pod.item][at]++
}

func (r *rehearsal) fits(i, at int) bool {
	item, m := &r.Items[i], &r.machines[at]
	for d, size := range item.Size {
		if size > m.free[d] && size > 0 {
			return false
		}
	}
	for _, other := range item.Clashes {
		if r.holds[other][at] > 0 {
			return false
		}
	}
	return int(r.holds[i][at]) < item.Most[m.kind]
}
