package plan

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fit"
)

// settledAfter is how long a node must have been ready to serve as a template.
const settledAfter = time.Minute

// newNodeName stands for the name of a node that does not exist. No real node can have it.
const newNodeName = "(new)"

// sample is what live nodes showed of a group.
type sample struct {
	// node has the labels and taints that all of them shared, and the first one's mirror pods.
	node    *cluster.Node
	csiNode *storagev1.CSINode
	from    string
	// witnesses is how many nodes there were.
	witnesses int
	taken     time.Time
}

var betaLabels = map[string]string{corev1.LabelInstanceTypeStable: corev1.LabelInstanceType,
	corev1.LabelTopologyZone: corev1.LabelFailureDomainBetaZone, corev1.LabelTopologyRegion: corev1.LabelFailureDomainBetaRegion}

// offeredTemplate completes a provider's template with what every kubelet adds.
func (p *planner) offeredTemplate(template *corev1.Node) *cluster.Node {
	if template == nil {
		return nil
	}
	o := p.anonymous(cluster.NewNode(template).Object)
	for stable, beta := range betaLabels {
		if value, ok := o.Labels[stable]; ok && o.Labels[beta] == "" {
			o.Labels[beta] = value
		}
	}
	if o.Labels[corev1.LabelOSStable] == "" {
		o.Labels[corev1.LabelOSStable] = "linux"
	}
	if o.Status.Allocatable.Pods().IsZero() {
		o.Status.Allocatable = clone(o.Status.Allocatable)
		o.Status.Allocatable[corev1.ResourcePods] = *resource.NewQuantity(110, resource.DecimalSI)
	}
	return cluster.NewNode(o)
}

// anonymous copies a node without what is its own: name, state and passing taints.
func (p *planner) anonymous(node *corev1.Node) *corev1.Node {
	o := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: newNodeName, Labels: clone(node.Labels), Annotations: node.Annotations}}
	o.Labels[corev1.LabelHostname] = newNodeName
	o.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), p.settings.Templates.isPassing)
	o.Spec.Unschedulable = node.Spec.Unschedulable && !p.settings.Templates.Uncordon
	o.Status.Allocatable, o.Status.Capacity = node.Status.Allocatable, node.Status.Capacity
	return o
}

// draft works out what the group's next node will be like.
func (p *planner) draft(g *Group) {
	settled := func(n *Node) bool {
		_, since := n.Condition(corev1.NodeReady)
		return n.State == StateReady && p.Now.Sub(later(since, n.Created())) > settledAfter && (!n.Object.Spec.Unschedulable || p.settings.Templates.Uncordon)
	}
	s, source := p.sampleOf(g, settled), "live node "
	if s != nil {
		g.memory.sample = s
	} else if s, source = g.memory.sample, "remembered node "; s != nil && p.Now.Sub(s.taken) >= p.settings.Templates.Remember {
		s, g.memory.sample = nil, nil
	}
	if s == nil && g.offered == nil {
		s, source = p.sampleOf(g, func(n *Node) bool { return n.State == StateReady && !n.Object.Spec.Unschedulable }), "live node "
		if s == nil {
			s = p.sampleOf(g, func(n *Node) bool { return n.State != StateDraining && n.State != StateDeleted })
		}
	}
	switch {
	case s != nil:
		g.Template = &Template{Node: reconcile(s, g.offered, p.Now), CSINode: s.csiNode, Source: source + s.from}
	case g.offered != nil:
		g.Template = &Template{Node: g.offered, Source: "the provider"}
	default:
		return
	}
	p.furnish(g)
}

func (p *planner) sampleOf(g *Group, usable func(*Node) bool) *sample {
	var s *sample
	var o *corev1.Node
	var first *Node
	for _, n := range g.Members {
		switch {
		case !usable(n):
			continue
		case s == nil:
			s, o, first = &sample{from: n.Name, csiNode: p.Cluster.Storage.CSINodes[n.Name], taken: p.Now}, p.anonymous(n.Object), n
		case n.Profile != first.Profile:
			// What only some nodes have was put there by hand, or by the workload.
			maps.DeleteFunc(o.Labels, func(key, _ string) bool {
				_, shared := n.Object.Labels[key]
				return !shared && key != corev1.LabelHostname
			})
			o.Spec.Taints = slices.DeleteFunc(o.Spec.Taints, func(t corev1.Taint) bool { return n.Taint(t.Key) == nil })
		}
		s.witnesses++
	}
	if s != nil {
		// A pod that only an annotation calls a daemon has no DaemonSet to speak for it.
		s.node = cluster.NewNode(o).WithPods(slices.DeleteFunc(slices.Clone(first.Pods), func(pod *cluster.Pod) bool {
			return !pod.Resident() || pod.Terminating() || p.ofDaemonSet(pod)
		}))
	}
	return s
}

func (p *planner) ofDaemonSet(pod *cluster.Pod) bool {
	_, known := p.Cluster.Workloads[workloadOf(pod)]
	return known && pod.Owner.Kind == "DaemonSet"
}

// reconcile lets the provider's template correct a sample. A taint that the provider does not know
// is believed only while several live nodes have it.
func reconcile(s *sample, offered *cluster.Node, now time.Time) *cluster.Node {
	if offered == nil {
		return s.node
	}
	o := *s.node.Object
	o.Labels = maps.Clone(offered.Object.Labels)
	maps.Copy(o.Labels, s.node.Object.Labels)
	if s.witnesses < 2 || !s.taken.Equal(now) {
		o.Spec.Taints = offered.Object.Spec.Taints
	}
	return cluster.NewNode(&o).WithPods(s.node.Pods)
}

// furnish adds the provider's adjustments, the DaemonSets and the attach limits.
func (p *planner) furnish(g *Group) {
	b := g.Template
	pods := slices.Clone(b.Node.Pods)
	if p.Cloud.ProcessTemplate != nil {
		o := b.Node.Object.DeepCopy()
		b.Adjusted = p.Cloud.ProcessTemplate(g.ID, o)
		b.Node = cluster.NewNode(p.anonymous(o))
	}
	for _, ds := range p.Cluster.DaemonSets {
		if fit.Daemon(ds, b.Node).ShouldRun.Code == fit.Fits {
			pods = append(pods, ds.Pod)
		}
	}
	b.Node = b.Node.WithPods(pods)
	if b.CSINode != nil || len(p.Cluster.Storage.CSINodes) == 0 {
		return
	}
	// Attach limits go with the machine, so a node of the same type will do.
	machine := b.Node.Object.Labels[corev1.LabelInstanceTypeStable]
	for _, n := range p.plan.Nodes {
		if c := p.Cluster.Storage.CSINodes[n.Name]; c != nil && len(c.Spec.Drivers) > 0 &&
			(n.Group == g || machine != "" && n.Object.Labels[corev1.LabelInstanceTypeStable] == machine) {
			if b.CSINode = c; n.Group == g {
				return
			}
		}
	}
}

// room is what a new node has left for ordinary pods.
func (b *Template) room() cluster.Resources {
	room := b.Node.Allocatable
	room.Add(&b.Node.Requested, -1)
	return room
}

// grownUp is a starting node as it will be once it is ready.
func (b *Template) grownUp(n *cluster.Node) *cluster.Node {
	o := *n.Object
	o.Labels, o.Spec.Taints = maps.Clone(b.Node.Object.Labels), b.Node.Object.Spec.Taints
	o.Labels[corev1.LabelHostname] = n.Name
	maps.Copy(o.Labels, n.Object.Labels)
	o.Status.Allocatable = clone(b.Node.Object.Status.Allocatable)
	for name, q := range n.Object.Status.Allocatable {
		if !q.IsZero() {
			o.Status.Allocatable[name] = q
		}
	}
	return cluster.NewNode(&o).WithPods(n.Pods)
}
