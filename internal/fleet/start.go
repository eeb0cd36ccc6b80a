package fleet

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
)

const (
	// bootPatience is how long after turning Ready a node may lack a label or keep an undeclared taint.
	bootPatience = 2 * time.Minute
	// registration is how far from a node's creation the first report of its conditions may be.
	registration = time.Minute
)

// start is what is known of a young node's way up. A node starts once.
type start struct {
	// arrived is when it was first ready, or zero.
	created, arrived time.Time
	// joined is set if davit saw it before anyone could have changed it, and failed if it was found
	// broken after it had worked.
	joined, failed bool
}

// obstacle is what keeps a node from being ready.
type obstacle struct {
	what string
	// taint keeps pods off the node meanwhile, and condition reports it. Either may be empty.
	taint     string
	condition corev1.NodeConditionType
	gpu       bool
}

func (c *census) classifyByReadiness(n *Node) {
	deadline := n.Created().Add(c.settings.Group.MaxNodeStartupTime)
	if n.Group != nil {
		deadline = n.Created().Add(n.Group.Settings.MaxNodeStartupTime)
	}
	young, o := c.Now.Before(deadline), c.obstacle(n)
	s, known := c.recallStart(n)
	if young && (!known || c.last.starts == nil) {
		s = c.firstSight(n, o)
	}
	starting := (young || known) && s.arrived.IsZero() && !s.failed
	if starting && n.workedDespite(o) {
		starting, s.failed, s.joined = false, true, false
	}
	if starting && young && o.what == "" && n.Group != nil {
		o = c.shortOfTemplate(n, s.joined)
	}
	n.Awaits, n.LacksGPU, n.joined = o.what, o.gpu, s.joined
	switch {
	case o.what == "" && n.Taint(cluster.HoldTaint) != nil:
		n.State, n.Awaits, n.Held = StateStarting, "its placement hints", true
	case o.what == "":
		n.State, n.JustArrived = StateReady, starting
	case starting && c.Expects(deadline):
		n.State = StateStarting
	default:
		n.State, n.NeverStarted = StateUnready, starting
	}
	if n.JustArrived && c.last.starts == nil {
		s.arrived = n.readySince()
	} else if n.JustArrived {
		s.arrived = c.Now
	}
	if young || known && (starting || c.Now.Before(s.arrived.Add(bootPatience))) {
		n.Arrived, c.Memory.starts[n.Name] = s.arrived, s
	}
}

// recallStart also tells, at a run's first look, of a node that has never started.
func (c *census) recallStart(n *Node) (s start, known bool) {
	if c.last.starts == nil {
		return start{created: n.Created()}, c.datesFromBirth(n, c.obstacle(n))
	}
	s, known = c.last.starts[n.Name]
	return s, known && s.created.Equal(n.Created())
}

// firstSight goes by the node itself, since an earlier run may have seen more of it.
func (c *census) firstSight(n *Node, o obstacle) start {
	s := start{created: n.Created()}
	if o.what != "" {
		// A condition that has always been as it is dates from the node's registration.
		_, since := n.Condition(o.condition)
		s.failed = since.After(n.Created().Add(registration))
		s.joined = !s.failed
		return s
	}
	watched := c.last.starts != nil || n.Created().After(c.Memory.since) && !n.inUse()
	s.joined = watched && c.Now.Before(n.readySince().Add(bootPatience))
	return s
}

func (c *census) obstacle(n *Node) obstacle {
	if !n.ReportsReady() {
		return obstacle{what: "its Ready condition", taint: corev1.TaintNodeNotReady, condition: corev1.NodeReady}
	}
	if is, _ := n.Condition(corev1.NodeDiskPressure); is {
		return obstacle{what: "the end of DiskPressure", taint: corev1.TaintNodeDiskPressure, condition: corev1.NodeDiskPressure}
	}
	if is, _ := n.Condition(corev1.NodeNetworkUnavailable); is {
		return obstacle{what: "the end of NetworkUnavailable", taint: corev1.TaintNodeNetworkUnavailable, condition: corev1.NodeNetworkUnavailable}
	}
	for _, t := range n.Object.Spec.Taints {
		if slices.Contains(unreadyTaints, t.Key) || c.settings.Templates.isStartup(t.Key) {
			return obstacle{what: "the lifting of taint " + t.Key, taint: t.Key}
		}
	}
	if label := c.Cloud.Labels.GPU; label != "" && n.Object.Labels[label] != "" && n.Allocatable.GPU().Value == 0 {
		return obstacle{what: "its GPUs", gpu: true}
	}
	return obstacle{}
}

// datesFromBirth reports whether an obstacle seems to have kept a node from ever working.
func (c *census) datesFromBirth(n *Node, o obstacle) bool {
	if o.what == "" || n.workedDespite(o) {
		return false
	}
	if o.condition == "" {
		return o.gpu || c.settings.Templates.isStartup(o.taint)
	}
	// A kubelet that has fallen silent leaves its conditions unknown.
	return !n.Created().IsZero() && slices.ContainsFunc(n.Object.Status.Conditions, func(has corev1.NodeCondition) bool {
		return has.Type == o.condition && has.Status != corev1.ConditionUnknown && has.LastTransitionTime.Sub(n.Created()).Abs() <= registration
	})
}

// workedDespite reports whether the node runs a pod that the obstacle would have kept off it.
func (n *Node) workedDespite(o obstacle) bool {
	switch {
	case o.gpu:
		return n.runs(func(pod *cluster.Pod) bool { return pod.Requests.GPU().Value > 0 })
	case o.taint == "":
		return false
	}
	if t := n.Taint(o.taint); t != nil && o.condition == "" {
		return n.predates(*t)
	}
	// A pod that names its node can come after the failure too.
	_, since := n.Condition(o.condition)
	return n.runs(func(pod *cluster.Pod) bool {
		return (since.IsZero() || !pod.Created.After(since)) && bars(corev1.Taint{Key: o.taint, Effect: corev1.TaintEffectNoSchedule}, pod.Placement)
	})
}

// runs reports whether a pod that the scheduler has placed on the node passes the test.
func (n *Node) runs(test func(*cluster.Pod) bool) bool {
	return slices.ContainsFunc(n.Pods, func(pod *cluster.Pod) bool { return pod.Started && !pod.Resident() && test(pod) })
}

func (n *Node) inUse() bool { return n.runs(func(*cluster.Pod) bool { return true }) }

// predates reports whether the node has a pod that must have come before the taint.
func (n *Node) predates(t corev1.Taint) bool {
	return n.runs(func(pod *cluster.Pod) bool { return bars(t, pod.Placement) })
}

// shortOfTemplate holds a young node to its template: devices, labellers and network plugins come
// up after the kubelet.
func (c *census) shortOfTemplate(n *Node, joined bool) obstacle {
	expected := c.last.templates[n.Group.ID].expected
	if expected == nil {
		expected = n.Group.offered
	}
	if expected == nil {
		return obstacle{}
	}
	for _, a := range expected.Allocatable.Extra {
		uses := func(pod *cluster.Pod) bool { return pod.Requests.Get(a.Name) > 0 }
		if isExtended(a.Name) && n.Allocatable.Get(a.Name) == 0 && !n.runs(uses) {
			return obstacle{what: "resource " + string(a.Name) + ", which its template promises", gpu: slices.Contains(cluster.GPUResources, a.Name)}
		}
	}
	patience := n.readySince().Add(bootPatience)
	for _, t := range n.Object.Spec.Taints {
		unexpected := expected.Taint(t.Key) == nil && t.Effect != corev1.TaintEffectPreferNoSchedule && !c.settings.Templates.isTransient(t)
		if unexpected && !n.predates(t) && c.Pending(patience) {
			return obstacle{what: "the lifting of taint " + t.Key + ", which its template lacks (declare it with --startup-taint)"}
		}
	}
	if key := c.lateLabel(n, expected, joined); key != "" && c.Pending(patience) {
		return obstacle{what: "label " + key + ", which its template promises"}
	}
	return obstacle{}
}

// lateLabel names a promised label that the node lacks. Once it has pods, or has only davit's hold
// between it and them, it waits for no label that no pod is waiting for.
func (c *census) lateLabel(n *Node, expected *cluster.Node, joined bool) (late string) {
	inUse := n.inUse()
	if inUse && !joined {
		return ""
	}
	idle, has := !inUse && n.Taint(cluster.HoldTaint) == nil, withBetaLabels(n.Object.Labels)
	for key := range expected.Object.Labels {
		_, present := has[key]
		if !present && key != corev1.LabelHostname && (late == "" || key < late) && (idle || c.wanted(key)) {
			late = key
		}
	}
	return late
}

func isExtended(name corev1.ResourceName) bool { return strings.Contains(string(name), "/") }

// OnceReady returns a starting node of the group as it should be when it has started.
// Until then it is taken at its template's word: were its pods to leave it before it had corrected
// that, more of its kind would be bought for them.
func (t *Template) OnceReady(n *Node) *cluster.Node {
	template, o := t.Node, *n.Object
	promised := inZoneOf(template.Object.Labels, n.Object.Labels)
	o.Labels, o.Spec.Taints = withBetaLabels(n.Object.Labels), template.Object.Spec.Taints
	for key, value := range promised {
		switch _, has := o.Labels[key]; {
		case has && (n.Held || value == templateName):
		case value == templateName:
			o.Labels[key] = n.Name
		default:
			o.Labels[key] = value
		}
	}
	o.Status.Allocatable = n.Allocatable.List()
	for _, a := range template.Allocatable.Amounts() {
		if has := n.Allocatable.Get(a.Name); has == 0 || has < a.Value && !n.Held && a.Value != unknownStorage {
			o.Status.Allocatable[a.Name] = template.Object.Status.Allocatable[a.Name]
		}
	}
	return cluster.NewNode(&o).WithPods(n.Pods)
}
