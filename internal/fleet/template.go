package fleet

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fit"
	"github.com/davit/davit/internal/reason"
)

// TemplateSettings shape what is expected of a new node.
type TemplateSettings struct {
	StartupTaints, StartupTaintPrefixes, StatusTaints []string
	// Uncordon lets a cordoned node serve as a template, without its cordon.
	Uncordon bool
	// Remember is how long a template outlives the node that it came from.
	Remember time.Duration
}

// Template is what is expected of a group's next node.
type Template struct {
	// Node holds the daemon and mirror pods that it would get.
	Node    *cluster.Node
	CSINode *storagev1.CSINode
	// Room is what they leave for ordinary pods.
	Room cluster.Resources
	// Source says where it came from, and Adjusted what the provider changed.
	Source, Adjusted string
}

const (
	// settledAfter is how long a node must have been ready to serve as a template: over a minute.
	settledAfter = time.Minute + time.Nanosecond
	// templateName stands for the name of a node that does not exist. No real node can have it.
	templateName = "(new)"
)

// sample is what live nodes showed of a group.
type sample struct {
	// node has the label keys and taints that all of them shared, and the first one's values and
	// mirror pods. It is nil if there were none.
	node      *cluster.Node
	csiNode   *storagev1.CSINode
	from      string
	witnesses int
	taken     time.Time
}

var betaLabels = map[string]string{corev1.LabelInstanceTypeStable: corev1.LabelInstanceType,
	corev1.LabelTopologyZone: corev1.LabelFailureDomainBetaZone, corev1.LabelTopologyRegion: corev1.LabelFailureDomainBetaRegion}

// offeredTemplate completes a provider's template with what every kubelet adds.
func (c *census) offeredTemplate(template *corev1.Node) *cluster.Node {
	if template == nil {
		return nil
	}
	o := c.anonymous(cluster.NewNode(template).Object)
	for stable, beta := range betaLabels {
		if value, ok := o.Labels[stable]; ok && o.Labels[beta] == "" {
			o.Labels[beta] = value
		}
	}
	o.Labels[corev1.LabelOSStable] = cmp.Or(o.Labels[corev1.LabelOSStable], "linux")
	if o.Status.Allocatable.Pods().IsZero() {
		o.Status.Allocatable = maps.Collect(maps.All(o.Status.Allocatable))
		o.Status.Allocatable[corev1.ResourcePods] = *resource.NewQuantity(110, resource.DecimalSI)
	}
	return cluster.NewNode(o)
}

// anonymous copies a node without what is its own: name, state and transient taints.
func (c *census) anonymous(node *corev1.Node) *corev1.Node {
	o := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: templateName, Labels: maps.Collect(maps.All(node.Labels)), Annotations: maps.Clone(node.Annotations)}}
	delete(o.Annotations, cluster.CommandAnnotation)
	o.Labels[corev1.LabelHostname] = templateName
	o.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), c.settings.Templates.isTransient)
	o.Spec.Unschedulable = node.Spec.Unschedulable && !c.settings.Templates.Uncordon
	o.Status.Allocatable, o.Status.Capacity = node.Status.Allocatable, node.Status.Capacity
	return o
}

// buildTemplate goes by settled nodes, else those remembered, else the provider, else any node.
func (c *census) buildTemplate(g *Group) {
	s, source := c.sampleOf(g, c.settled), "live node "
	if old := g.memory.sample; s.node == nil && old.node != nil && c.Pending(old.taken.Add(c.settings.Templates.Remember)) {
		s, source = old, "remembered node "
	}
	g.memory.sample = s
	if s.node == nil && g.offered == nil {
		s = cmp.Or(c.sampleOf(g, func(n *Node) bool { return n.State == StateReady && !n.Object.Spec.Unschedulable }),
			c.sampleOf(g, func(n *Node) bool { return n.State != StateDraining && n.State != StateDeleted }))
	}
	switch {
	case s.node != nil:
		g.Template = &Template{Node: reconcile(s, g.offered, c.Now), CSINode: s.csiNode, Source: source + s.from}
	case g.offered != nil:
		g.Template = &Template{Node: g.offered, Source: "the provider"}
	default:
		return
	}
	c.addDaemonSets(g)
	if g.Template.CSINode == nil && len(c.Cluster.Storage.CSINodes) > 0 {
		g.Template.CSINode = c.attachLimits(g)
	}
}

func (c *census) settled(n *Node) bool {
	return n.State == StateReady && (!n.Object.Spec.Unschedulable || c.settings.Templates.Uncordon) && !c.Pending(n.readySince().Add(settledAfter))
}

func (c *census) sampleOf(g *Group, usable func(*Node) bool) sample {
	nodes := slices.DeleteFunc(slices.Clone(g.Members), func(n *Node) bool { return !usable(n) })
	if len(nodes) == 0 {
		return sample{}
	}
	first, o := nodes[0], c.anonymous(nodes[0].Object)
	for _, n := range nodes {
		if n.Profile == first.Profile {
			continue
		}
		// What only some nodes have was put there by hand, or by the workload.
		maps.DeleteFunc(o.Labels, func(key, _ string) bool {
			_, shared := n.Object.Labels[key]
			return !shared && key != corev1.LabelHostname
		})
		o.Spec.Taints = slices.DeleteFunc(o.Spec.Taints, func(t corev1.Taint) bool { return n.Taint(t.Key) == nil })
	}
	// A pod that only an annotation calls a daemon has no DaemonSet to speak for it.
	pods := slices.DeleteFunc(slices.Clone(first.Pods), func(pod *cluster.Pod) bool {
		if !pod.Resident() || pod.Terminating() {
			return true
		}
		_, known := c.Cluster.Workloads[pod.Workload()]
		return known && pod.Owner.Kind == "DaemonSet"
	})
	return sample{node: cluster.NewNode(o).WithPods(pods), csiNode: c.Cluster.Storage.CSINodes[first.Name], from: first.Name, witnesses: len(nodes), taken: c.Now}
}

// reconcile lets the provider's template correct a sample. A taint that the provider does not know
// is believed only while several live nodes have it.
func reconcile(s sample, offered *cluster.Node, now time.Time) *cluster.Node {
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

// addDaemonSets first lets the provider adjust the template, since that may change which belong.
func (c *census) addDaemonSets(g *Group) {
	t := g.Template
	pods := slices.Clone(t.Node.Pods)
	if c.Cloud.ProcessTemplate != nil {
		o := t.Node.Object.DeepCopy()
		t.Adjusted = c.Cloud.ProcessTemplate(g.ID, o)
		t.Node = cluster.NewNode(c.anonymous(o))
	}
	for _, ds := range c.Cluster.DaemonSets {
		if fit.Daemon(ds, t.Node).ShouldRun.Code == fit.Fits {
			pods = append(pods, ds.Pod)
		}
	}
	t.Node, t.Room = t.Node.WithPods(pods), t.Node.Allocatable
	t.Room.Add(&t.Node.Requested, -1)
}

// attachLimits go with the machine, so a node of the same type will do if the group has none.
func (c *census) attachLimits(g *Group) (limits *storagev1.CSINode) {
	machine := g.Template.Node.Object.Labels[corev1.LabelInstanceTypeStable]
	for _, n := range c.Nodes {
		switch csi := c.Cluster.Storage.CSINodes[n.Name]; {
		case csi == nil || len(csi.Spec.Drivers) == 0:
		case n.Group == g:
			return csi
		case machine != "" && n.Object.Labels[corev1.LabelInstanceTypeStable] == machine:
			limits = csi
		}
	}
	return limits
}

// overfull says why a group is of no use if its own DaemonSets do not fit its nodes.
func (t *Template) overfull() reason.Reason {
	for _, a := range t.Room.Amounts() {
		if a.Value >= 0 {
			continue
		}
		largest := slices.MaxFunc(t.Node.Pods, func(x, y *cluster.Pod) int { return int(x.Requests.Get(a.Name) - y.Requests.Get(a.Name)) })
		return reason.Reason{Code: reason.DaemonsTooLarge, Advice: "shrink that DaemonSet, or keep it off the group",
			Text: fmt.Sprintf("its DaemonSets need %s, %s the most, and a node has %s", cluster.Amount{Name: a.Name, Value: t.Node.Requested.Get(a.Name)},
				largest, cluster.Amount{Name: a.Name, Value: t.Node.Allocatable.Get(a.Name)}.Number())}
	}
	return reason.Reason{}
}

// OnceReady returns a starting node of the group as it will be when it has started.
func (t *Template) OnceReady(n *cluster.Node) *cluster.Node {
	o := *n.Object
	o.Labels, o.Spec.Taints = maps.Clone(t.Node.Object.Labels), t.Node.Object.Spec.Taints
	o.Labels[corev1.LabelHostname] = n.Name
	maps.Copy(o.Labels, n.Object.Labels)
	o.Status.Allocatable = maps.Collect(maps.All(t.Node.Object.Status.Allocatable))
	for name, q := range n.Object.Status.Allocatable {
		if !q.IsZero() {
			o.Status.Allocatable[name] = q
		}
	}
	return cluster.NewNode(&o).WithPods(n.Pods)
}
