package kit

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// DefaultPods is the kubelet's default for --max-pods.
const DefaultPods = 110

// Platform holds the values of a Node's well-known labels. An empty one gives no label, except
// that OS defaults to linux.
type Platform struct {
	OS, Arch, InstanceType, Region, Zone string
}

// NewNode starts a template: it has the platform's labels, and room for [DefaultPods].
func NewNode(p Platform) *corev1.Node {
	node := &corev1.Node{Status: corev1.NodeStatus{Capacity: corev1.ResourceList{}, Allocatable: corev1.ResourceList{}}}
	node.Labels = map[string]string{}
	SetLabel(node, cmp.Or(p.OS, "linux"), corev1.LabelOSStable)
	SetLabel(node, p.Arch, corev1.LabelArchStable)
	SetLabel(node, p.InstanceType, corev1.LabelInstanceTypeStable)
	SetLabel(node, p.Region, corev1.LabelTopologyRegion)
	SetLabel(node, p.Zone, corev1.LabelTopologyZone)
	SetResource(node, corev1.ResourcePods, Count(DefaultPods), Count(DefaultPods))
	return node
}

// SetLabel gives one value to each of the keys, unless it is empty.
func SetLabel(node *corev1.Node, value string, keys ...string) {
	if value == "" {
		return
	}
	for _, key := range keys {
		node.Labels[key] = value
	}
}

var betaLabels = map[string]string{
	corev1.LabelOSStable:           "beta.kubernetes.io/os",
	corev1.LabelArchStable:         "beta.kubernetes.io/arch",
	corev1.LabelInstanceTypeStable: corev1.LabelInstanceType,
	corev1.LabelTopologyRegion:     corev1.LabelFailureDomainBetaRegion,
	corev1.LabelTopologyZone:       corev1.LabelFailureDomainBetaZone,
}

// AddBetaLabels repeats the well-known labels under their old names, as the kubelet and the cloud
// controller do, where those are not set. Call it last, so that it follows what users declared.
func AddBetaLabels(node *corev1.Node) {
	for stable, beta := range betaLabels {
		SetLabel(node, cmp.Or(node.Labels[beta], node.Labels[stable]), beta)
	}
}

// MergeTaints returns the taints of both lists. A later one replaces one of the same key and effect.
func MergeTaints(taints []corev1.Taint, more ...corev1.Taint) []corev1.Taint {
	merged := slices.Clone(taints)
	for _, taint := range more {
		merged = slices.DeleteFunc(merged, func(t corev1.Taint) bool { return t.MatchTaint(&taint) })
		merged = append(merged, taint)
	}
	return merged
}

// SetResource sets one resource of a Node made by [NewNode].
func SetResource(node *corev1.Node, name corev1.ResourceName, capacity, allocatable resource.Quantity) {
	node.Status.Capacity[name], node.Status.Allocatable[name] = capacity.DeepCopy(), allocatable.DeepCopy()
}

// Count is a number of things, such as cores, pods or GPUs.
func Count(n int64) resource.Quantity { return *resource.NewQuantity(n, resource.DecimalSI) }

// Bytes is an amount of memory or storage.
func Bytes(n int64) resource.Quantity { return *resource.NewQuantity(n, resource.BinarySI) }

// Least is what a machine is sure to have if it may be of any of these sizes: the smallest amount
// of each resource that all of them have.
func Least(sizes ...corev1.ResourceList) corev1.ResourceList {
	least := corev1.ResourceList{}
	if len(sizes) > 0 {
		for name, amount := range sizes[0] {
			least[name] = amount.DeepCopy()
		}
	}
	for _, size := range sizes {
		for name, amount := range least {
			if other, has := size[name]; !has {
				delete(least, name)
			} else if other.Cmp(amount) < 0 {
				least[name] = other.DeepCopy()
			}
		}
	}
	return least
}
