package placement

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/reason"
)

const (
	// These bound how long a scheduler may deal with none of the pods that await it. The longest
	// outlasts its restart or its change of leader.
	shortestSilence = 10 * time.Second
	longestSilence  = 2 * time.Minute
	// longestHold is the most that a pod holds room without being found unschedulable. It outlasts
	// the ten minutes that kube-scheduler waits for a volume.
	longestHold = 15 * time.Minute
	// preemptionStart is how long the scheduler has to choose a nominee's victims, and
	// longestPreemption how long they have to stop, whatever their grace period.
	preemptionStart   = 30 * time.Second
	longestPreemption = 5 * time.Minute
)

// patience times whatever holds room on the word of someone else: a scheduler, or a controller
// that is to make more pods.
type patience struct {
	pods map[podID]wait
	// heard is when each scheduler last dealt with a pod, while others await it.
	heard map[string]time.Time
	// silence is how long after that its pods hold room: less where nodes are meant to go quickly.
	silence    time.Duration
	shortfalls map[cluster.WorkloadKey]shortfall
}

// waitState is the part of a state that runs those timers.
type waitState struct{ *State }

type podID struct {
	name cluster.Name
	uid  types.UID
}

func idOf(pod *cluster.Pod) podID { return podID{pod.Key(), pod.UID} }

type wait struct {
	since time.Time
	// awaits is the pod's scheduler, until that has dealt with it.
	awaits string
}

// shortfall is the most pods that a workload has had while it wanted more, and since when.
type shortfall struct {
	most  int
	since time.Time
}

func untouched(pod *cluster.Pod) bool { return pod.Verdict == cluster.Untried && pod.Nominated == "" }

// timeWaits starts or keeps the timers of the pods that are in their scheduler's hands.
func (s waitState) timeWaits(last patience) {
	s.patience = patience{pods: map[podID]wait{}, heard: map[string]time.Time{}, shortfalls: map[cluster.WorkloadKey]shortfall{}}
	s.patience.silence = shortestSilence
	for _, g := range s.Groups {
		s.patience.silence = min(longestSilence, max(s.patience.silence, g.Settings.ScaleDownUnneededTime/2))
	}
	// behind has the schedulers that have left a pod untouched since the last plan.
	behind := map[string]bool{}
	for _, pod := range s.Cluster.Unbound {
		if pod.Resident() || pod.Verdict == cluster.Withheld || pod.Verdict == cluster.Unschedulable && pod.Nominated == "" {
			continue
		}
		w := wait{since: s.Now}
		if untouched(pod) {
			w.awaits = pod.Scheduler
		}
		old, known := last.pods[idOf(pod)]
		known = known && old.awaits == w.awaits
		if known {
			w = old
		} else if s.Preview && untouched(pod) {
			w.since = pod.Created // a single look has nothing else to go by
		}
		s.patience.pods[idOf(pod)] = w
		if w.awaits == "" {
			continue
		}
		behind[w.awaits] = behind[w.awaits] || known
		if heard, seen := s.patience.heard[w.awaits]; !seen || w.since.Before(heard) {
			s.patience.heard[w.awaits] = w.since
		}
	}
	for scheduler, is := range behind {
		if is {
			s.patience.heard[scheduler] = s.lastHeard(scheduler, last)
		}
	}
}

// lastHeard looks for a pod that the scheduler has dealt with since the last plan. One that was
// deleted instead shows nothing.
func (s waitState) lastHeard(scheduler string, last patience) time.Time {
	left := map[podID]bool{}
	for id, w := range last.pods {
		if w.awaits == scheduler && s.patience.pods[id].awaits == "" {
			left[id] = true
		}
	}
	if len(left) > 0 {
		for pod := range s.Cluster.Pods {
			if left[idOf(pod)] {
				return s.Now
			}
		}
	}
	return last.heard[scheduler]
}

// awaitsVerdict says why nothing is bought for a pod that is not found unschedulable, and whether
// it still holds room.
func (s waitState) awaitsVerdict(pod *cluster.Pod) (why *reason.Reason, holds bool) {
	w := s.patience.pods[idOf(pod)]
	until := w.since.Add(longestHold)
	why = &reason.Reason{Code: reason.NoVerdict, Text: "scheduler " + pod.Scheduler + " has not tried it yet", Advice: "check that this scheduler is running"}
	if pod.Verdict == cluster.Errored {
		why.Text, why.Advice = "scheduler "+pod.Scheduler+" met an error with it", "see its PodScheduled condition"
	}
	if silent := s.patience.heard[w.awaits].Add(s.patience.silence); w.awaits != "" && silent.Before(until) {
		until = silent
	}
	holds = s.Expects(until)
	if !holds {
		why.Text += ", and no room is kept for it any longer"
	}
	return why, holds
}

// nominatedTo returns the node that the scheduler has promised to a pod, or nil. A hint is no such promise.
func (s waitState) nominatedTo(pod *cluster.Pod) *fleet.Node {
	if n := s.NodeByName[pod.Nominated]; n != nil && n.State == fleet.StateReady && (n.Terminating || !s.Settings.Hints) {
		return n
	}
	return nil
}

// awaitsNode says what a nominee waits for, or returns nil once that has taken too long.
func (s waitState) awaitsNode(pod *cluster.Pod, n *fleet.Node) *reason.Reason {
	since := s.patience.pods[idOf(pod)].since
	until, text := since.Add(preemptionStart), "the scheduler is making room for it on "
	victims := Filter(n.Pods, func(p *cluster.Pod) bool { return p.Terminating() && p.Priority < pod.Priority })
	if len(victims) > 0 {
		slowest := slices.MaxFunc(victims, func(a, b *cluster.Pod) int { return a.Deadline.Compare(b.Deadline) })
		until = slices.MinFunc([]time.Time{s.Rules.ChangesAt(slowest), since.Add(longestPreemption)}, time.Time.Compare)
	} else if need := s.World.Need(pod); need.Fits(s.Hosts[n.Index].Host) {
		until, text = since.Add(longestHold), "the scheduler is binding it to "
	}
	if !s.Expects(until) {
		return nil
	}
	return &reason.Reason{Code: reason.Nominated, Text: text + n.Name + ", and has until " + reason.Time(until)}
}

// expectsMore reports whether a workload that lacks pods may yet make them. A quota or a webhook
// can refuse them for ever.
func (s waitState) expectsMore(key cluster.WorkloadKey, have int, last patience) bool {
	short := cmp.Or(last.shortfalls[key], shortfall{have, s.Now})
	if have > short.most {
		short = shortfall{have, s.Now}
	}
	s.patience.shortfalls[key] = short
	return s.Expects(short.since.Add(longestHold))
}

// Retries reports whether a host on its way is only one more try at what its group has failed at:
// taking such pods, or launching, if neither a pod for it nor a node has come since. Such tries
// may go on for ever, so nothing else waits for them.
func (s *State) Retries(h *Host) bool {
	if len(h.Assigned) > 0 && !slices.ContainsFunc(h.Assigned, func(d *Demand) bool { return d.MissedAt(h.Group).IsZero() }) {
		return true
	}
	failed := s.Memory.Backoffs[h.Group.ID].Failed
	newPod := func(d *Demand) bool { return d.Kind == Displaced || d.Kind == Pending && d.Pod.Created.After(failed) }
	newNode := func(n *fleet.Node) bool { return n.State == fleet.StateReady && n.Created().After(failed) }
	return !failed.IsZero() && !slices.ContainsFunc(h.Assigned, newPod) && !slices.ContainsFunc(h.Group.Members, newNode)
}
