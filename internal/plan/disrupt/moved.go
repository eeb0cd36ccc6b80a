package disrupt

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fleet"
)

// restAfterMove is for how many beats an evicted pod's replacement is safe from consolidation.
const restAfterMove = 2

// moved has, by workload, when the replacements of the pods that were lately evicted were made.
type moved map[cluster.WorkloadKey]span

type span struct{ from, to time.Time }

// noteMoved takes any pod that is made while a node of its workload drains for a replacement.
func (p *Planner) noteMoved() {
	beat, all := p.Memory.Trend.Beat, moved{}
	maps.Copy(all, p.memory.moved)
	maps.DeleteFunc(all, func(_ cluster.WorkloadKey, m span) bool { return p.Now.After(m.to.Add(restAfterMove * beat)) })
	for n := range p.leaving {
		if n.State != fleet.StateDraining {
			continue
		}
		for _, pod := range n.Pods {
			if m := all[pod.Workload()]; pod.Owner != nil && !pod.Resident() {
				m.from, m.to = cmp.Or(m.from, p.Now.Truncate(time.Second)), p.Now.Add(p.Moment())
				all[pod.Workload()] = m
			}
		}
	}
	p.memory.moved = all
}

// justMoved reports whether the node has a pod that an eviction has only just put there.
func (p *Planner) justMoved(n *fleet.Node) bool {
	return len(p.memory.moved) > 0 && slices.ContainsFunc(n.Pods, func(pod *cluster.Pod) bool {
		m, known := p.memory.moved[pod.Workload()]
		return known && !pod.Created.Before(m.from) && !pod.Created.After(m.to) && p.Waits(pod.Created.Add(restAfterMove*p.Memory.Trend.Beat))
	})
}
