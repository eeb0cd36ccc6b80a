package fleet

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/cluster"
)

// platformLabels are the kubelet's, which nobody edits, while a provider often has to guess them.
var platformLabels = []string{corev1.LabelOSStable, corev1.LabelArchStable, "beta.kubernetes.io/os", "beta.kubernetes.io/arch"}

// evidence is all that speaks of a group's next node. The provider comes first, and the other
// witnesses fill in what it leaves out. The jury overrules both, where all of it does.
type evidence struct {
	// offered may be nil.
	offered *cluster.Node
	// jury are the newborns of the latest round, and any newer node. Both lists have the newest first.
	jury, others []*cluster.Node
	// vouched are the keys of the taints that need not be the provider's.
	vouched []string
	// trustsNewest takes the labels and the size of the newest of the others over all else.
	trustsNewest bool
}

func (c templateCensus) weigh(offered *cluster.Node, witnesses []witness) evidence {
	e := evidence{offered: offered}
	newest := slices.IndexFunc(witnesses, func(w witness) bool { return w.newborn })
	for i, w := range witnesses {
		if i < newest || w.newborn && w.cameWith(&witnesses[newest]) {
			e.jury = append(e.jury, c.testimony(&w))
		} else if offered != nil || sameMachine(w.look, witnesses[0].look) {
			e.others = append(e.others, w.look)
		}
		e.vouched = append(e.vouched, w.vouched...)
	}
	return e
}

// belief is the node that the evidence comes to. It is nil if there is none.
func (e evidence) belief() *cluster.Node {
	all := slices.Concat(e.jury, e.others)
	if len(all) == 0 {
		return e.offered
	}
	newest := all[0].Object
	o := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: templateName, Labels: e.labels(all), Annotations: newest.Annotations},
		Spec:   corev1.NodeSpec{Taints: e.taints(), Unschedulable: newest.Spec.Unschedulable},
		Status: corev1.NodeStatus{Allocatable: corev1.ResourceList{}, Capacity: corev1.ResourceList{}}}
	if e.offered != nil {
		all = append(all, e.offered)
	}
	decided := map[corev1.ResourceName]bool{}
	for _, n := range all {
		for name := range n.Object.Status.Allocatable {
			if !decided[name] {
				decided[name] = true
				copyResource(o, e.sourceOf(name), name)
			}
		}
	}
	if len(e.jury) > 0 && o.Status.Allocatable.StorageEphemeral().IsZero() {
		o.Status.Allocatable[corev1.ResourceEphemeralStorage] = *o.Status.Allocatable.StorageEphemeral() // known to be none
	}
	return cluster.NewNode(o)
}

func (e evidence) labels(all []*cluster.Node) map[string]string {
	var promised map[string]string
	if e.offered != nil {
		promised = e.offered.Object.Labels
	}
	home := homeZone(promised, all)
	relocated := func(nodes []*cluster.Node) (sets []map[string]string) {
		for _, n := range nodes {
			sets = append(sets, inZoneOf(n.Object.Labels, home))
		}
		return sets
	}
	jury, others, labels := relocated(e.jury), relocated(e.others), map[string]string{}
	maps.Copy(labels, consensus(others))
	maps.Copy(labels, promised)
	if i := slices.IndexFunc(e.others, func(n *cluster.Node) bool { return e.offered != nil && sameMachine(n, e.offered) }); i >= 0 {
		for _, key := range platformLabels {
			if value, ok := others[i][key]; ok {
				labels[key] = value
			}
		}
	}
	if e.trustsNewest {
		for key, value := range others[0] {
			// Two values may be an old and a new one, but more are each node's own.
			if labels[key] != templateName || len(others) == 2 {
				labels[key] = value
			}
		}
	}
	verdict := consensus(jury)
	for key, value := range labels {
		bearsOut := func(juror map[string]string) bool {
			has, ok := juror[key]
			return ok && (has == value || value == templateName && len(jury) == 1)
		}
		if len(jury) == 0 || slices.ContainsFunc(jury, bearsOut) {
			verdict[key] = value
		}
	}
	return verdict
}

// consensus has the keys that most of the sets have, each with its commonest value. A key with
// another value in every set gets one that matches nothing.
func consensus(sets []map[string]string) map[string]string {
	agreed := map[string]string{}
	for i, set := range sets[:(len(sets)+1)/2] {
		for key := range set {
			if _, done := agreed[key]; done {
				continue
			}
			var room [maxWitnesses]string
			values := room[:0]
			for _, other := range sets[i:] {
				if value, ok := other[key]; ok {
					values = append(values, value)
				}
			}
			if 2*len(values) > len(sets) {
				agreed[key] = commonest(values)
			}
		}
	}
	return agreed
}

func commonest(values []string) string {
	best, most := templateName, min(1, len(values)-1)
	for _, value := range values {
		count := 0
		for _, other := range values {
			if other == value {
				count++
			}
		}
		if count > most {
			best, most = value, count
		}
	}
	return best
}

func hasLabel(n *cluster.Node, key, value string) bool {
	if n == nil {
		return false
	}
	has, ok := n.Object.Labels[key]
	return ok && has == value
}

// followsZone reports whether a label only says which zone a node is in.
func followsZone(labels map[string]string, key string) bool {
	// A value as short as Azure's "0" may equal the zone by chance.
	value := labels[key]
	named := value != "" && value == labels[corev1.LabelTopologyZone] && (len(value) > 2 || strings.Contains(key, "zone"))
	return named || namesZone(key)
}

// homeZone returns the labels of one zone: the provider's, else that of the newest node.
func homeZone(promised map[string]string, nodes []*cluster.Node) map[string]string {
	zone := promised[corev1.LabelTopologyZone]
	home := map[string]string{}
	if i := slices.IndexFunc(nodes, func(n *cluster.Node) bool { return zone == "" || hasLabel(n, corev1.LabelTopologyZone, zone) }); i >= 0 {
		maps.Copy(home, nodes[i].Object.Labels)
	}
	maps.Copy(home, promised)
	return home
}

// inZoneOf returns labels as they would be in the zone of another set. The result must not be changed.
func inZoneOf(labels, other map[string]string) map[string]string {
	from, to := labels[corev1.LabelTopologyZone], other[corev1.LabelTopologyZone]
	if from == to || from == "" || to == "" {
		return labels
	}
	moved := maps.Clone(labels)
	for key, value := range labels {
		switch there, known := other[key]; {
		case !followsZone(labels, key):
		case known:
			moved[key] = there
		case value == from:
			moved[key] = to
		default:
			delete(moved, key)
		}
	}
	return moved
}

// taints are the provider's that some witness has too, and those of all witnesses where there is
// more to go on than their being there: anyone may have tainted old nodes.
func (e evidence) taints() (taints []corev1.Taint) {
	witnesses := e.jury
	if len(witnesses) == 0 {
		witnesses = e.others
	}
	for _, n := range witnesses {
		for _, t := range n.Object.Spec.Taints {
			matches := func(other corev1.Taint) bool { return t.MatchTaint(&other) }
			lacks := func(n *cluster.Node) bool { return !slices.ContainsFunc(n.Object.Spec.Taints, matches) }
			promised := e.offered != nil && !lacks(e.offered)
			if promised && len(e.jury) == 0 {
				t = e.offered.Object.Spec.Taints[slices.IndexFunc(e.offered.Object.Spec.Taints, matches)]
			}
			credible := len(e.jury) > 0 || e.offered == nil || slices.Contains(e.vouched, t.Key)
			if (promised || credible && !slices.ContainsFunc(witnesses, lacks)) && !slices.ContainsFunc(taints, matches) {
				taints = append(taints, t)
			}
		}
	}
	return taints
}

// sourceOf returns the node to take a resource from, or nil. Old nodes of the provider's machine
// type know better what the kubelet holds back, but not how large the next machine is.
func (e evidence) sourceOf(name corev1.ResourceName) *cluster.Node {
	amount := func(n *cluster.Node) int64 {
		if n == nil {
			return 0
		}
		return n.Allocatable.Get(name)
	}
	byAmount := func(a, b *cluster.Node) int { return cmp.Compare(amount(a), amount(b)) }
	source, promised := e.offered, amount(e.offered) > 0
	alike := slices.DeleteFunc(slices.Clone(e.others), func(n *cluster.Node) bool {
		return e.offered != nil && (promised || slices.Contains(cluster.GPUResources, name)) && !sameMachine(n, e.offered)
	})
	if !promised {
		alike = append(alike, e.jury...)
	}
	if slices.SortStableFunc(alike, byAmount); len(alike) > 0 {
		if median := alike[len(alike)/2]; amount(median) > 0 && (!promised || !fallsShort(median, e.offered, name)) {
			source = median
		}
	}
	if e.trustsNewest && amount(e.others[0]) > amount(source) {
		return e.others[0]
	}
	if len(e.jury) == 0 {
		return source
	}
	if least := slices.MinFunc(e.jury, byAmount); amount(source) < amount(least) {
		return least
	}
	if most := slices.MaxFunc(e.jury, byAmount); amount(source) > amount(most) {
		return most
	}
	return source
}

// fallsShort reports whether a has less of a resource than b, by more than estimates of one machine differ.
func fallsShort(a, b *cluster.Node, name corev1.ResourceName) bool {
	switch {
	case name == corev1.ResourcePods:
		return false
	case isExtended(name):
		return a.Allocatable.Get(name) < b.Allocatable.Get(name)
	}
	return a.Capacity.Get(name) < b.Capacity.Get(name)/10*9
}

// machineType is empty if no label tells, or there is no node.
func machineType(n *cluster.Node) string {
	if n == nil {
		return ""
	}
	return n.Object.Labels[corev1.LabelInstanceTypeStable]
}

func sameMachine(a, b *cluster.Node) bool {
	if x, y := machineType(a), machineType(b); x != "" && y != "" {
		return x == y
	}
	differ := func(name corev1.ResourceName) bool { return fallsShort(a, b, name) || fallsShort(b, a, name) }
	return !differ(corev1.ResourceCPU) && !differ(corev1.ResourceMemory)
}

// copyResource takes a nil source for one that does not mention the resource.
func copyResource(to *corev1.Node, from *cluster.Node, name corev1.ResourceName) {
	if from == nil {
		return
	}
	if q, ok := from.Object.Status.Allocatable[name]; ok {
		to.Status.Allocatable[name] = q
	}
	if q, ok := from.Object.Status.Capacity[name]; ok {
		to.Status.Capacity[name] = q
	}
}
