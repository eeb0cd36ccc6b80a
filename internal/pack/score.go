package pack

import "math"

// Scheduler is a model of kube-scheduler's default scoring.
type Scheduler struct {
	// Packs scores by MostAllocated in place of LeastAllocated.
	Packs bool
	// BalanceByChange scores balance by what the pod does to it, as the newest releases do, and
	// not by where it ends up.
	BalanceByChange bool
}

// Score is what the resource plugins give a node for a pod. Each argument is CPU and memory.
func (m Scheduler) Score(allocatable, used, request [2]int64) int {
	cpu, memory := 1/float64(max(1, allocatable[CPU])), 1/float64(max(1, allocatable[Memory]))
	cpuAfter, memoryAfter := min(1, float64(used[CPU]+request[CPU])*cpu), min(1, float64(used[Memory]+request[Memory])*memory)
	fit := (int(100*(1-cpuAfter)) + int(100*(1-memoryAfter))) / 2
	if m.Packs {
		fit = 100 - fit
	}
	balance := int(100 - 50*math.Abs(cpuAfter-memoryAfter))
	if m.BalanceByChange {
		balance = 50 + (50+balance-int(100-50*math.Abs(float64(used[CPU])*cpu-float64(used[Memory])*memory)))/2
	}
	return fit + balance
}

// Spreading is the score for the spread over hosts that pods of one controller get by default.
type Spreading struct {
	weight      float64
	most, least int
}

// NewSpreading is for a pod that fits so many nodes, which hold between least and most of its siblings.
func NewSpreading(nodes, least, most int) Spreading {
	s := Spreading{weight: math.Log(float64(nodes + 2))}
	s.least, s.most = s.rawScore(least), s.rawScore(most)
	return s
}

// defaultSkew is the maxSkew of the scheduler's built-in constraint over hosts.
const defaultSkew = 3

func (s Spreading) rawScore(siblings int) int {
	return int(float64(siblings)*s.weight + defaultSkew - 0.5)
}

// Score is for a node with so many siblings, with the plugin's weight applied.
func (s Spreading) Score(siblings int) int {
	return 2 * (100 * (s.most + s.least - s.rawScore(siblings)) / s.most)
}

// Sample is how many feasible nodes the scheduler scores in a cluster of this size.
func Sample(nodes int) int { return min(nodes, max(100, nodes*max(5, 50-nodes/125)/100)) }
