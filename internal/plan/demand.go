package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fit"
	"github.com/davit/davit/internal/reason"
)

// demand is a pod that needs a place.
type demand struct {
	pod  *cluster.Pod
	kind demandKind
	// only confines it to one group.
	only *Group

	need  fit.Need
	class class
	slot  *slot
	// hold is why nothing is bought for it now.
	hold reason.Reason
	// later is set once it is left for a later wave.
	later bool
}

type demandKind uint8

const (
	waiting  demandKind = iota // found unschedulable
	expected                   // a replica that is not created yet
	moving                     // on a node that is to go
	unjudged                   // not tried by the scheduler yet; it holds room but buys none
	spare                      // headroom
)

// class is equal for demands that can stand in for one another.
type class struct {
	fit.Class
	only *Group
}

func (p *planner) expendable(pod *cluster.Pod) bool {
	return pod.Priority < p.settings.Demand.PriorityCutoff
}

func workloadOf(pod *cluster.Pod) cluster.WorkloadKey {
	if pod.Owner == nil {
		return cluster.WorkloadKey{}
	}
	return cluster.WorkloadKey{Kind: pod.Owner.Kind, Name: cluster.Name{Namespace: pod.Namespace, Name: pod.Owner.Name}}
}

// unbound sorts the pods without a node into demand and the rest.
func (p *planner) unbound() (all []*demand) {
	s := &p.settings.Demand
	for _, pod := range p.Cluster.Unbound {
		if pod.Resident() || pod.Terminating() {
			continue
		}
		if pod.Malformed != "" {
			p.plan.Warnings.Add(reason.MalformedPod, pod.String(), "pod %s: %s", pod, pod.Malformed)
		}
		if why := p.ignores(pod); why.Code != "" {
			p.plan.Pods = append(p.plan.Pods, Outcome{Pod: pod, Fate: Ignored, Node: pod.Nominated, Reasons: []reason.Reason{why}})
			continue
		}
		d := &demand{pod: pod}
		if due := pod.Created.Add(max(s.MinAge, pod.ScaleUpDelay)); pod.Verdict == cluster.Untried && !slices.Contains(s.BypassedSchedulers, pod.Scheduler) {
			d.kind, d.hold = unjudged, reason.Reason{Code: reason.NoVerdict, Text: "scheduler " + pod.Scheduler + " has not tried it yet", Advice: "check that this scheduler is running"}
		} else if due.After(pod.Created) && p.waits(due) {
			d.hold = reason.Reason{Code: reason.TooYoung, Text: "too new for a scale-up until " + clock(due), Advice: "lower --new-pod-scale-up-delay or the pod's own delay"}
		}
		all = append(all, d)
	}
	return all
}

func (p *planner) ignores(pod *cluster.Pod) reason.Reason {
	s := &p.settings.Demand
	switch nominee := p.nodeByName[pod.Nominated]; {
	case p.expendable(pod):
		return reason.Reason{Code: reason.Expendable, Text: fmt.Sprintf("its priority %d is below the cutoff of %d", pod.Priority, s.PriorityCutoff),
			Advice: "raise its priority, or lower --expendable-pods-priority-cutoff"}
	case len(s.AllowedSchedulers) > 0 && !slices.Contains(s.AllowedSchedulers, pod.Scheduler):
		return reason.Reason{Code: reason.OtherScheduler, Text: "scheduler " + pod.Scheduler + " is not among the allowed", Advice: "add it to --allowed-scheduler-names"}
	case pod.Verdict == cluster.Withheld:
		return reason.Reason{Code: reason.NoVerdict, Text: "a scheduling gate or a scheduler error holds it", Advice: "see its PodScheduled condition"}
	case nominee != nil && nominee.State == StateReady && (nominee.Terminating || !p.settings.Grow.Hints):
		// A hint stays demand with a berth. Any other nomination is the scheduler's, which is making room.
		p.world.Nominate(pod, nominee.slot.host)
		return reason.Reason{Code: reason.Nominated, Text: "the scheduler is making room for it on " + nominee.Name}
	}
	return reason.Reason{}
}

// uncreated makes a stand-in for each replica that a controller wants and has not made yet.
func (p *planner) uncreated() (all []*demand) {
	if !p.settings.Demand.Proactive {
		return nil
	}
	budget := p.settings.Demand.ProactiveLimit
	have := map[cluster.WorkloadKey]int{}
	var models []*cluster.Pod
	for pod := range p.Cluster.Pods {
		budget--
		if key := workloadOf(pod); pod.Owner != nil && !pod.Terminating() {
			if have[key]++; have[key] == 1 {
				models = append(models, pod)
			}
		}
	}
	for _, model := range models {
		stand := *model
		stand.Node, stand.Nominated, stand.Verdict, stand.Volumes, stand.Created = "", "", cluster.Unschedulable, nil, p.Now
		key := workloadOf(model)
		for i := have[key]; i < p.Cluster.Workloads[key].Replicas && budget > 0 && p.ignores(&stand).Code == ""; i++ {
			pod := stand
			pod.Name, pod.UID = model.Owner.Name+"-(replica "+strconv.Itoa(i+1)+")", ""
			all, budget = append(all, &demand{pod: &pod, kind: expected}), budget-1
		}
	}
	return all
}

// prepare readies demands for seating, the most pressing and then the largest first.
func (p *planner) prepare(demands []*demand) {
	for _, d := range demands {
		d.need = p.world.Need(p.cautious(d.pod))
	}
	var last *demand
	for _, d := range demands {
		if last != nil && last.pod.Shape == d.pod.Shape && len(last.pod.Volumes)+len(d.pod.Volumes) == 0 {
			d.class = class{last.class.Class, d.only}
		} else {
			d.class = class{d.need.Class(), d.only}
		}
		last = d
	}
	slices.SortStableFunc(demands, func(a, b *demand) int {
		if a.kind != b.kind || a.pod.Spec == b.pod.Spec {
			return cmp.Compare(a.kind, b.kind)
		}
		return cmp.Or(cmp.Compare(b.pod.Priority, a.pod.Priority), cmp.Compare(estimate(&b.pod.Requests), estimate(&a.pod.Requests)))
	})
}

// byClass groups demands, keeping their order.
func byClass(demands []*demand) (classes [][]*demand) {
	index := map[class]int{}
	for _, d := range demands {
		i, ok := index[d.class]
		if !ok {
			i, index[d.class], classes = len(classes), len(classes), append(classes, nil)
		}
		classes[i] = append(classes[i], d)
	}
	return classes
}

func filter[T any](all []T, keep func(T) bool) (kept []T) {
	for _, v := range all {
		if keep(v) {
			kept = append(kept, v)
		}
	}
	return kept
}

func unseated(demands []*demand) []*demand {
	return filter(demands, func(d *demand) bool { return d.slot == nil && !d.later })
}
