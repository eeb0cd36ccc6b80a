package disrupt

import (
	"time"

	"github.com/davit/davit/internal/cluster"
)

// strength counts pods by how far they have come.
type strength struct {
	Made    int `json:"made"`
	Bound   int `json:"bound"`
	Started int `json:"started"`
	Ready   int `json:"ready"`
}

func (s *strength) count(pod *cluster.Pod) {
	s.Made++
	if pod.Node == "" {
		return
	}
	s.Bound++
	if pod.Started {
		s.Started++
	}
	if pod.Ready {
		s.Ready++
	}
}

func (s strength) atMost(o strength) strength {
	return strength{min(s.Made, o.Made), min(s.Bound, o.Bound), min(s.Started, o.Started), min(s.Ready, o.Ready)}
}

// completed is the strength once so many pods have replacements, of which some have come already.
func (s strength) completed(pods int, come strength) strength {
	rest := func(come int) int { return max(0, pods-come) }
	return strength{s.Made + rest(come.Made), s.Bound + rest(come.Bound), s.Started + rest(come.Started), s.Ready + rest(come.Ready)}
}

// workload has the pods that are not terminating.
type workload struct {
	strength
	pods []*cluster.Pod
	// youngest is when the last of them was made, and waiting the last made of those that have no node.
	youngest time.Time
	waiting  *cluster.Pod
}

func (w *workload) add(pod *cluster.Pod) {
	w.count(pod)
	w.pods = append(w.pods, pod)
	if pod.Created.After(w.youngest) {
		w.youngest = pod.Created
	}
	if pod.Node == "" && (w.waiting == nil || pod.Created.After(w.waiting.Created)) {
		w.waiting = pod
	}
}

func (w *workload) madeAfter(t time.Time) (young strength) {
	for _, pod := range w.pods {
		if pod.Created.After(t) {
			young.count(pod)
		}
	}
	return young
}

// workload finds those of all the moves and drains at its first call, as that visits every pod.
func (ms *moves) workload(key cluster.WorkloadKey) *workload {
	if ms.workloads[key] != nil {
		return ms.workloads[key]
	}
	ms.workloads = map[cluster.WorkloadKey]*workload{key: {}}
	for _, m := range ms.all {
		ms.workloads[m.Workload] = &workload{}
	}
	for _, d := range ms.drains {
		for _, pod := range d.Evicting {
			ms.workloads[workloadOf(pod)] = &workload{}
		}
	}
	for pod := range ms.Cluster.Pods {
		if w := ms.workloads[pod.Workload()]; w != nil && !pod.Terminating() {
			w.add(pod)
		}
	}
	return ms.workloads[key]
}
