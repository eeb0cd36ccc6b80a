package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fit"
	"github.com/davit/davit/internal/reason"
	"github.com/davit/davit/provider"
)

// vacancy is a node that has been emptied in the world. It stays there, tainted, since an empty
// node still counts as a topology domain while its pods are looking for a place.
type vacancy struct {
	node    *Node
	drained *fit.Host
	demands []*demand
	// expendables need no other place, but must not come back either.
	expendables []*demand
}

// vacate takes the pods off a node. Those that need another place become demands, not yet prepared.
func (p *planner) vacate(n *Node) *vacancy {
	h := n.slot.host
	v := &vacancy{node: n}
	for _, pod := range n.Pods {
		if !pod.Resident() && !pod.Terminating() && !p.expendable(pod) && pod.Eviction != cluster.EvictOnCompletion {
			v.demands = append(v.demands, &demand{pod: pod, kind: moving})
		}
	}
	for _, d := range n.slot.seated {
		if d.kind == spare {
			v.demands = append(v.demands, &demand{pod: d.pod, kind: spare, only: d.only})
		}
	}
	p.world.Remove(h)
	v.drained = p.world.Add(asDrained(h))
	for _, pod := range n.Pods {
		if p.expendable(pod) && !pod.Resident() && !pod.Terminating() && pod.Owner != nil {
			v.expendables = append(v.expendables, &demand{pod: pod, kind: moving, need: p.world.Need(pod)})
		}
	}
	return v
}

// vacateAll empties the nodes that are draining, and those that a consolidation step will drain.
func (p *planner) vacateAll() (demands []*demand) {
	for _, n := range p.plan.Nodes {
		if n.State == StateDraining || n.State == StateReady && p.memory.step.includes(n.Name) {
			v := p.vacate(n)
			n.slot.stage, p.vacated, demands = closed, append(p.vacated, v), append(demands, v.demands...)
		}
	}
	return demands
}

// returns names a pod that the scheduler could put straight back on the drained node.
func (v *vacancy) returns() reason.Reason {
	for _, d := range slices.Concat(v.demands, v.expendables) {
		if d.kind == moving && len(d.pod.Placement.Tolerations) > 0 && d.need.Fits(v.drained) {
			return reason.Reason{Code: reason.PodBlocks, Text: "pod " + d.pod.String() + " tolerates the removal taint, so the scheduler would put it back",
				Advice: "give its catch-all toleration a key"}
		}
	}
	return reason.Reason{}
}

// homeless says why a pod fits no other node, by the commonest obstacle among a sample of them.
func (p *planner) homeless(d *demand) reason.Reason {
	what := "pod " + d.pod.String()
	if d.kind == spare {
		what = "headroom"
	}
	counts, example := map[fit.Code]int{}, map[fit.Code]string{}
	why := reason.Reason{Code: reason.NoRoom, Text: what + " fits no other node", Advice: "set --consolidation to let davit buy a cheaper node for it"}
	const sample = 8
	for i := 0; i < len(p.slots); i += 1 + len(p.slots)/sample {
		if s := p.slots[i]; s.stage == ready && s.host.Present() {
			if r := d.need.Why(s.host); r.Code != fit.Fits {
				counts[r.Code]++
				example[r.Code] = cmp.Or(example[r.Code], fmt.Sprintf(" (on %s: %s)", s.node.Name, r.Text))
			}
		}
	}
	if len(counts) > 0 {
		why.Text += example[slices.MaxFunc(slices.Sorted(maps.Keys(counts)), func(a, b fit.Code) int { return counts[a] - counts[b] })]
	}
	return why
}

// reviewDrains calls off the drains that have lost their ground, and takes up those that an
// earlier run left unfinished.
func (p *planner) reviewDrains() {
	for _, v := range p.vacated {
		n := v.node
		if n.State != StateDraining {
			continue
		}
		p.spend(n.Pods)
		committed, running := p.Removing[n.Name]
		if committed || n.Group == nil || n.Group.Err != nil || n.Object.DeletionTimestamp != nil || !running && p.mayBeDeleted(n) {
			continue
		}
		if why := p.reconsider(v, running); why.Code != "" {
			p.plan.Releases = append(p.plan.Releases, Release{Node: n.Name, Reason: why})
			// Nothing is bought for the pods that the node will keep, or take once it is free.
			if why.Code != reason.Wanted {
				p.reopen(v, slices.Concat(filter(p.buyable(), v.holds), filter(p.buyable(), func(d *demand) bool { return !v.holds(d) })))
			}
		} else if !running {
			why = reason.Reason{Code: reason.Underutilized, Text: "its drain was under way"}
			if len(Occupants(n.Pods, p.Now)) == 0 {
				why.Code = reason.Empty
			}
			p.remove(n, why, p.Now)
		}
	}
}

// mayBeDeleted reports whether an earlier run seems to have asked for the node's deletion already:
// the group has more machines than its target. Asking twice could lower the target twice.
func (p *planner) mayBeDeleted(n *Node) bool {
	since, ok := taintTime(n.Taint(cluster.RemovalTaint))
	return ok && n.Group.live > n.Group.Target && len(Occupants(n.Pods, p.Now)) == 0 && p.pending(since.Add(n.Group.Settings.MaxNodeProvisionTime))
}

func taintTime(t *corev1.Taint) (time.Time, bool) {
	if t == nil {
		return time.Time{}, false
	}
	seconds, err := strconv.ParseInt(t.Value, 10, 64)
	return time.Unix(seconds, 0), err == nil
}

func (p *planner) reconsider(v *vacancy, running bool) reason.Reason {
	n := v.node
	if !running && n.Object.Annotations[cluster.RemovalAnnotation] == "" {
		return reason.Reason{Code: reason.BeingRemoved, Text: "its removal taint was left by another autoscaler"}
	}
	if why := p.exempt(n); why.Code != "" {
		return why
	}
	p.countLeaving(n, -1)
	why := cmp.Or(p.floorOn(n), p.obstruction(n.Pods, false))
	if why.Code == "" {
		why = p.stillFits(v)
	}
	if why.Code == "" {
		p.countLeaving(n, 1)
	}
	return why
}

// stillFits checks that the node's pods have seats, and that no waiting pod could use the node.
func (p *planner) stillFits(v *vacancy) reason.Reason {
	for _, d := range v.demands {
		if d.slot == nil || d.slot.stage != ready {
			return p.homeless(d)
		}
	}
	return p.reopen(v, p.buyable())
}

func (v *vacancy) holds(d *demand) bool { return d.kind == moving && d.pod.Node == v.node.Name }

// reopen seats what it can on a draining node, as it would be once released, and names the first.
func (p *planner) reopen(v *vacancy, waiting []*demand) reason.Reason {
	if len(waiting) == 0 || !v.node.reportsReady() {
		return reason.Reason{}
	}
	n, before := v.node, p.checkpoint()
	// The cordon that goes with another autoscaler's taint is lifted too.
	mark := n.Object.Annotations[cluster.RemovalAnnotation]
	ours := mark == cluster.Cordoned || mark == "" && n.Taint(cluster.RemovalTaint) != nil
	taints := filter(n.Object.Spec.Taints, func(t corev1.Taint) bool {
		return t.Key != cluster.RemovalTaint && (!ours || t.Key != corev1.TaintNodeUnschedulable)
	})
	p.world.Remove(v.drained)
	s := p.addSlot(&slot{host: p.world.Add(n.WithTaints(taints, n.Object.Spec.Unschedulable && !ours)), node: n, group: n.Group})
	if p.seatAnywhere(waiting, fit.NewFinder([]*fit.Host{s.host})); len(s.seated) == 0 {
		p.restore(before)
		return reason.Reason{}
	}
	p.inFlight, p.farBerths = p.checkpoint(), nil
	return wantedBy(s.seated[0])
}

func wantedBy(d *demand) reason.Reason {
	if d.kind == moving {
		return reason.Reason{Code: reason.Wanted, Text: fmt.Sprintf("it is to take pod %s from node %s", d.pod, d.pod.Node)}
	}
	return reason.Reason{Code: reason.Wanted, Text: "pending pod " + d.pod.String() + " fits it"}
}

func (p *planner) remove(n *Node, why reason.Reason, since time.Time) {
	ref := n.Ref()
	p.going[n] = true
	p.memory.pauses.deleted, n.Group.memory.pauses.deleted = p.Now, p.Now
	p.plan.Removals = append(p.plan.Removals, Removal{Node: n.Node, Group: n.Group.ID, Machine: provider.Machine{ID: n.instance, Node: &ref},
		Reason: why, Pods: Occupants(n.Pods, p.Now), Since: since, Together: n.Group.Settings.ZeroOrMaxNodeScaling})
}
