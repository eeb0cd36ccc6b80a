package plan

import (
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fit"
	"github.com/davit/davit/internal/reason"
)

// slot is a host, and what this plan has put on it.
type slot struct {
	host *fit.Host
	// node is nil until the machine registers; group is nil for an unmanaged node.
	node   *Node
	group  *Group
	stage  stage
	seated []*demand
	// why is the cause of an order.
	why reason.Cause
}

// stage is how far off a slot's node is.
type stage uint8

const (
	closed stage = iota // takes no pods
	ready
	coming
	ordered
	orderedLater
)

// buildWorld adds the nodes that exist and those on their way.
func (p *planner) buildWorld() {
	p.world, p.shadows = fit.NewWorld(p.Cluster, p.settings.Scheduler.Fit), map[*cluster.Shape]*cluster.Shape{}
	for _, n := range p.plan.Nodes {
		p.addNode(n)
	}
	for _, g := range p.plan.Groups {
		if g.Template != nil {
			for range g.Upcoming {
				p.addNew(g, coming)
			}
		}
	}
}

func (p *planner) addNode(n *Node) {
	node, at := n.Node, closed
	switch {
	case n.State == StateDeleted:
		node = node.WithPods(nil) // it remains a topology domain until its Node object goes
	case n.State == StateReady:
		at = ready
	case n.State == StateStarting && n.Group != nil && n.Group.Template != nil:
		node, at = n.Group.Template.grownUp(node), coming
	}
	var preemptible cluster.Resources
	if node.LowestPriority < p.settings.Demand.PriorityCutoff {
		preemptible = node.Requested
		node = node.WithPods(p.withShadows(node.Pods))
		preemptible.Add(&node.Requested, -1)
	}
	h := p.world.Add(node)
	h.Preemptible = preemptible
	if at == coming {
		if h.Planned = true; h.CSINode == nil || len(h.CSINode.Spec.Drivers) == 0 {
			h.CSINode = n.Group.Template.CSINode
		}
	}
	n.slot = p.addSlot(&slot{host: h, node: n, group: n.Group, stage: at})
	if at != closed {
		p.expectDaemons(n.slot)
	}
}

// withShadows replaces each expendable pod by one that takes no room but still counts for affinity
// and spread, since the scheduler preempts only on the node that it has picked.
func (p *planner) withShadows(pods []*cluster.Pod) []*cluster.Pod {
	pods = slices.Clone(pods)
	for i, pod := range pods {
		if !p.expendable(pod) || pod.Resident() {
			continue
		}
		if p.shadows[pod.Shape] == nil {
			shape, spec := *pod.Shape, *pod.Spec
			shape.Spec, spec.Requests, spec.Ports = &spec, cluster.Resources{}, nil
			p.shadows[pod.Shape] = &shape
		}
		pods[i] = new(*pod)
		pods[i].Shape, pods[i].Volumes = p.shadows[pod.Shape], nil
	}
	return pods
}

// cautious keeps a pod with required affinity from counting on the room of expendable pods: the
// scheduler will not preempt those that the pod needs beside it.
func (p *planner) cautious(pod *cluster.Pod) *cluster.Pod {
	if len(pod.Affinity) == 0 || len(p.shadows) == 0 || p.expendable(pod) {
		return pod
	}
	if p.shadows[pod.Shape] == nil {
		shape, spec := *pod.Shape, *pod.Spec
		shape.Spec, spec.NeverPreempts = &spec, true
		p.shadows[pod.Shape] = &shape
	}
	stand := *pod
	stand.Shape = p.shadows[pod.Shape]
	return &stand
}

// expectDaemons keeps room for the DaemonSet pods that have not reached a node yet.
func (p *planner) expectDaemons(s *slot) {
	for _, ds := range p.Cluster.DaemonSets {
		if p.world.Wants(ds, s.host) && !s.node.runs(ds) && p.world.Lacks(ds.Pod, s.host) == "" {
			p.world.Place(ds.Pod, s.host)
		}
	}
}

func (n *Node) runs(ds *cluster.DaemonSet) bool {
	return slices.ContainsFunc(n.Daemons, func(pod *cluster.Pod) bool {
		return pod.Owner != nil && pod.Owner.Name == ds.Name.Name && pod.Namespace == ds.Name.Namespace
	})
}

func (p *planner) furnished(n *Node) bool {
	return n.held && !slices.ContainsFunc(p.Cluster.DaemonSets, func(ds *cluster.DaemonSet) bool {
		return !n.runs(ds) && fit.Daemon(ds, n.Node).ShouldRun.Code == fit.Fits
	})
}

func (p *planner) addSlot(s *slot) *slot {
	p.slots = append(p.slots, s)
	p.slotOf = append(p.slotOf, make([]*slot, s.host.Index()+1-len(p.slotOf))...)
	p.slotOf[s.host.Index()] = s
	return s
}

// probe adds a node of the group to the world, and nothing else.
func (p *planner) probe(g *Group) *fit.Host {
	p.serial++
	h := p.world.Add(g.Template.Node.Renamed(newNodeName + strconv.Itoa(p.serial)))
	h.Planned, h.CSINode = true, g.Template.CSINode
	return h
}

func (p *planner) addNew(g *Group, at stage) *slot {
	if at >= ordered {
		p.drawLimits(g, 1)
	}
	return p.addSlot(&slot{host: p.probe(g), group: g, stage: at})
}

// cancel takes back an order made in this plan.
func (p *planner) cancel(s *slot) {
	p.world.Remove(s.host)
	p.drawLimits(s.group, -1)
	s.stage = closed
}

// finder searches the slots of the given stages, nearest stage first.
func (p *planner) finder(stages ...stage) *fit.Finder {
	var hosts []*fit.Host
	for _, at := range stages {
		for _, s := range p.slots {
			if s.stage == at {
				hosts = append(hosts, s.host)
			}
		}
	}
	return fit.NewFinder(hosts)
}

// checkpoint is a state of the planner that it can go back to.
type checkpoint struct {
	mark          fit.Mark
	slots, seated int
}

func (p *planner) checkpoint() checkpoint {
	return checkpoint{p.world.Mark(), len(p.slots), len(p.seated)}
}

func (p *planner) restore(c checkpoint) {
	for _, d := range slices.Backward(p.seated[c.seated:]) {
		d.slot.seated, d.slot = d.slot.seated[:len(d.slot.seated)-1], nil
	}
	for _, s := range p.slots[c.slots:] {
		if s.stage >= ordered {
			p.drawLimits(s.group, -1)
		}
	}
	p.seated, p.slots = p.seated[:c.seated], p.slots[:c.slots]
	p.world.Rollback(c.mark)
}

// overfull says why a group is of no use if its own DaemonSets do not fit its nodes.
func overfull(b *Template) reason.Reason {
	room := b.room()
	for _, a := range room.Amounts() {
		if a.Value >= 0 {
			continue
		}
		largest := slices.MaxFunc(b.Node.Pods, func(x, y *cluster.Pod) int { return int(x.Requests.Get(a.Name) - y.Requests.Get(a.Name)) })
		return reason.Reason{Code: reason.DaemonsTooLarge, Advice: "shrink that DaemonSet, or keep it off the group",
			Text: fmt.Sprintf("its DaemonSets need %s, %s the most, and a node has %s", cluster.Amount{Name: a.Name, Value: b.Node.Requested.Get(a.Name)},
				largest, cluster.Amount{Name: a.Name, Value: b.Node.Allocatable.Get(a.Name)}.Number())}
	}
	return reason.Reason{}
}

// asDrained returns the node as it is during a drain, holding only what stays on it.
func asDrained(h *fit.Host) *cluster.Node {
	taints := append(slices.Clip(h.Node.Object.Spec.Taints), corev1.Taint{Key: cluster.RemovalTaint, Effect: corev1.TaintEffectNoSchedule})
	var staying []*cluster.Pod
	for _, pod := range h.Pods() {
		if pod.Resident() {
			staying = append(staying, pod)
		}
	}
	return h.Node.WithTaints(taints, true).WithPods(staying)
}
