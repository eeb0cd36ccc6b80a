package disrupt

import (
	"slices"
	"time"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan/placement"
	"github.com/davit/davit/internal/prediction"
	"github.com/davit/davit/internal/reason"
)

// scope is some pods, by one of its fields. The zero value is all pods.
type scope struct {
	workload                   cluster.WorkloadKey
	scheduler, namespace, node string
}

func scopesOf(pod *cluster.Pod) [5]scope {
	return [...]scope{{workload: workloadOf(pod)}, {scheduler: pod.Scheduler}, {namespace: pod.Namespace}, {node: pod.Node}, {}}
}

// holdOffs are the pods that must not be evicted, as others like them did not come back.
type holdOffs struct {
	scopes map[scope]reason.Reason
	// wanted are the nodes that a replacement has just been found to need, however empty they are.
	wanted map[string]reason.Reason
	// refilled are those that a replacement came back to, which it does even if they are down.
	refilled map[string]reason.Reason
}

var remedies = map[fault]string{
	unmade:    "see the events of its controller",
	untried:   "check that its scheduler is running",
	refused:   "see the events of the waiting pod",
	crowded:   "see why the waiting pod has no node",
	unstarted: "see the events of the new pod",
	belated:   "look for a rule of its scheduler's that davit cannot see",
	returned:  "let the pod run on other nodes",
}

// holdOffs makes each as wide as its evidence.
func (ms *moves) holdOffs() holdOffs {
	h := holdOffs{map[scope]reason.Reason{}, map[string]reason.Reason{}, map[string]reason.Reason{}}
	// A restart may have lost the move that this pod was the replacement in.
	for _, pod := range ms.Cluster.Unbound {
		if unanswered(pod) && ms.Now.Sub(pod.Created) >= bindTime(pod) {
			h.scopes[scope{workload: pod.Workload()}] = reason.Reason{Code: reason.NoVerdict, Advice: remedies[untried],
				Text: "scheduler " + pod.Scheduler + " has not tried pod " + pod.String() + " of the same " + pod.Owner.Kind}
		}
	}
	// A replacement would fare no better than this pod, and no move could tell the two apart.
	for _, d := range ms.Demands {
		if miss, refused := d.Refusal(); refused && d.Pod.Owner != nil && len(d.Pod.Volumes) == 0 {
			h.scopes[scope{workload: d.Pod.Workload()}] = reason.Reason{Code: reason.PredictionFailed, Text: miss.String(), Advice: remedies[belated]}
		}
	}
	failed := placement.Filter(ms.all, func(m Move) bool { return m.Fault != "" })
	for _, m := range failed {
		miss, _ := ms.Misses.Get(m.miss().Key)
		why := reason.Reason{Code: reason.PredictionFailed, Text: m.miss().String(), Advice: remedies[m.Fault]}
		if m.Fault == returned {
			why = miss.Reason(why.Advice)
			h.refilled[m.Node] = why
		}
		h.scopes[scope{workload: m.Workload}] = why
		if ms.Pending(m.Missed.Add(prediction.FirstHoldOff)) {
			h.scopes[scope{node: m.Node}] = why
		}
		if m.unplaced() && m.Missed.Equal(ms.Now) {
			h.wanted[m.Node] = why
		}
		if wide, shared := ms.sharedCause(&m, failed); shared && !ms.startedSince(wide, m.Missed) {
			h.scopes[wide] = why
		}
	}
	return h
}

func unanswered(pod *cluster.Pod) bool {
	return pod.Verdict == cluster.Untried && pod.Owner != nil && !pod.Resident() && !pod.Terminating()
}

// sharedCause returns the pods beyond its workload that a failed move speaks against. A silent
// scheduler fails all its pods. Anything else takes a second workload that failed in the same way,
// and as that may be chance, it holds for a time only.
func (ms *moves) sharedCause(m *Move, failed []Move) (wide scope, shared bool) {
	if m.Fault == untried {
		return scope{scheduler: m.Scheduler}, true
	}
	telling := func(o *Move) bool {
		return o.Fault == refused || o.Fault == unstarted || o.Fault == unmade && keepsStrength(o.Workload)
	}
	wide.namespace = m.Workload.Name.Namespace
	alike := map[cluster.WorkloadKey]bool{}
	for _, o := range placement.Filter(failed, func(o Move) bool { return o.Fault == m.Fault && telling(&o) && !o.Missed.After(m.Missed) }) {
		alike[o.Workload] = true
		if o.Workload.Name.Namespace != wide.namespace {
			wide = scope{}
		}
	}
	return wide, len(alike) > 1 && ms.Pending(m.Missed.Add(prediction.HoldOff(len(alike)-1)))
}

// startedSince reports whether a pod in the scope has been made, scheduled and started since then.
func (ms *moves) startedSince(s scope, t time.Time) bool {
	for pod := range ms.Cluster.Pods {
		if !pod.Created.After(t) || pod.Node == "" || !pod.Started || pod.Mirror || ms.Cluster.Workloads[pod.Workload()].NodeName != "" {
			continue
		}
		if scopes := scopesOf(pod); slices.Contains(scopes[:], s) {
			return true
		}
	}
	return false
}

// blocker says why the node's pods are not to be evicted. On a node that is down they have nothing to lose.
func (h holdOffs) blocker(n *fleet.Node) reason.Reason {
	if len(h.scopes) == 0 || !n.ReportsReady() {
		return h.refilled[n.Name]
	}
	for _, pod := range n.Pods {
		for _, s := range scopesOf(pod) {
			if why, held := h.scopes[s]; held && !pod.Resident() && !pod.Terminating() {
				why.Pod, why.Text = pod.String(), "pod "+pod.String()+" is left alone: "+why.Text
				return why
			}
		}
	}
	return h.wanted[n.Name]
}
