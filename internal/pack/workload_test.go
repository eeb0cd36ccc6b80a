package pack

import (
	"math"
	"math/rand/v2"
	"slices"
)

// A workload makes problems that look like one kind of cluster. Its dimensions are millicores,
// MiB, pods and GPUs.
type workload func(r *rand.Rand) *Problem

func (w workload) problem(seed int) *Problem { return w(rand.New(rand.NewPCG(uint64(seed), 11))) }

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func machineType(r *rand.Rand, cores, gibPerCore, gpus int64) Kind {
	list := float64(cores)*(0.033+0.004*float64(gibPerCore)) + 0.9*float64(gpus)
	return Kind{
		Room:     []int64{cores*995 - 350, cores*gibPerCore*970 - 1500, 108, gpus},
		Overhead: [2]int64{300, 500},
		Price:    list * (0.95 + 0.1*r.Float64()),
	}
}

// catalogue has three families of machine in four sizes, and no pods.
func catalogue(r *rand.Rand) *Problem {
	p := &Problem{}
	for _, gibPerCore := range []int64{2, 4, 8} {
		for _, cores := range []int64{4, 8, 16, 32} {
			p.Kinds = append(p.Kinds, machineType(r, cores, gibPerCore, 0))
		}
	}
	return p
}

func (p *Problem) deploy(replicas int, cpu, mibPerCore, gpus int64) {
	p.Items = append(p.Items, Item{Size: []int64{cpu, cpu * mibPerCore / 1000, 1, gpus}, Count: replicas, Most: slices.Repeat([]int{math.MaxInt32}, len(p.Kinds))})
}

func services(r *rand.Rand) *Problem {
	p := catalogue(r)
	for range 8 + r.IntN(10) {
		p.deploy(pick(r, 2, 3, 5, 10, 20, 40), pick[int64](r, 100, 250, 500, 1000, 2000, 4000), pick[int64](r, 512, 1024, 2048, 4096, 8192), 0)
	}
	return p
}

func memoryHeavy(r *rand.Rand) *Problem {
	p := catalogue(r)
	for range 6 + r.IntN(8) {
		p.deploy(2+r.IntN(20), 250*(1+r.Int64N(16)), 3000+r.Int64N(12000), 0)
	}
	return p
}

func gpu(r *rand.Rand) *Problem {
	p := catalogue(r)
	for _, size := range [][2]int64{{8, 1}, {16, 1}, {48, 4}, {96, 8}} {
		p.Kinds = append(p.Kinds, machineType(r, size[0], 4, size[1]))
	}
	for range 8 + r.IntN(8) {
		gpus := pick[int64](r, 0, 0, 1, 1, 1, 2, 8)
		p.deploy(1+r.IntN(20/int(1+gpus)), max(1, gpus)*1000*(2+r.Int64N(10)), 1500+r.Int64N(2300), gpus)
	}
	return p
}

func largePods(r *rand.Rand) *Problem {
	p := catalogue(r)
	for range 6 + r.IntN(6) {
		p.deploy(1+r.IntN(4), 1000*(3+r.Int64N(16)), 1000+r.Int64N(6000), 0)
	}
	return p
}

// conflicts has pods with anti-affinity, to their own kind and to others, and with node selectors.
func conflicts(r *rand.Rand) *Problem {
	p := services(r)
	for i := range p.Items {
		item := &p.Items[i]
		switch other := r.IntN(i + 1); r.IntN(4) {
		case 0:
			item.Count, item.Most = min(item.Count, 10), slices.Repeat([]int{1}, len(p.Kinds))
		case 1:
			clear(item.Most[4*r.IntN(3):][:4])
		case 2:
			if other < i {
				item.Clashes, p.Items[other].Clashes = []int{other}, append(p.Items[other].Clashes, i)
			}
		}
	}
	return p
}

// smallGroups has room for every pod, but not in the groups that suit it best.
func smallGroups(r *rand.Rand) *Problem {
	p := services(r)
	for k := range p.Kinds {
		p.Kinds[k].Uses, p.Limits = []Use{{k, 1}}, append(p.Limits, float64(r.IntN(3)))
	}
	p.Kinds[7].Price, p.Limits[7] = 1.3*p.Kinds[7].Price, 100
	return p
}

// quota allows too few nodes for the pods, which have three priorities.
func quota(r *rand.Rand) *Problem {
	p := services(r)
	p.Limits = []float64{float64(2 + r.IntN(3))}
	for k := range p.Kinds {
		p.Kinds[k].Uses = []Use{{0, 1}}
	}
	for i := range p.Items {
		p.Items[i].Rank = r.IntN(3)
	}
	return p
}

// onOrder has some machines on their way already.
func onOrder(r *rand.Rand) *Problem {
	p := memoryHeavy(r)
	for l := range 2 {
		kind := pick(r, p.Kinds[:12]...)
		kind.Owned, kind.Price, kind.Uses = true, 0, []Use{{l, 1}}
		p.Kinds, p.Limits = append(p.Kinds, kind), append(p.Limits, float64(1+r.IntN(4)))
		for i := range p.Items {
			p.Items[i].Most = append(p.Items[i].Most, math.MaxInt32)
		}
	}
	return p
}

// batch has more shapes of pod than column generation takes on.
func batch(r *rand.Rand) *Problem {
	p := catalogue(r)
	for range 90 + r.IntN(30) {
		p.deploy(1+r.IntN(3), 100*(1+r.Int64N(120)), 500+r.Int64N(8000), 0)
	}
	return p
}

// manyGroups offers each machine in eight groups, whose maximum sizes are far off.
func manyGroups(r *rand.Rand) *Problem {
	p := services(r)
	p.Kinds = slices.Repeat(p.Kinds, 8)
	for k := range p.Kinds {
		p.Kinds[k].Uses, p.Limits = []Use{{k, 1}}, append(p.Limits, 1000)
	}
	for i := range p.Items {
		p.Items[i].Most = slices.Repeat(p.Items[i].Most, 8)
	}
	return p
}

// times has so many times the replicas.
func (w workload) times(n int) workload {
	return func(r *rand.Rand) *Problem {
		p := w(r)
		for i := range p.Items {
			p.Items[i].Count *= n
		}
		return p
	}
}

// mean averages a measure over the first problems of a workload.
func (w workload) mean(problems int, measure func(p *Problem) float64) (mean float64) {
	for seed := range problems {
		mean += measure(w.problem(seed)) / float64(problems)
	}
	return mean
}
