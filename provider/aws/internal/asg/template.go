package asg

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

const (
	gpuLabel       = "k8s.amazonaws.com/accelerator"
	ebsZoneLabel   = "topology.ebs.csi.aws.com/zone"
	zoneIDLabel    = "topology.k8s.aws/zone-id"
	nodegroupLabel = "eks.amazonaws.com/nodegroup"
)

// template is the Node that the group's next machine is sure to be at least, or nil if that is
// not known. Of several instance types it has the least of each resource.
func template(region string, g group, b blueprint, declared declaration) *corev1.Node {
	node := &corev1.Node{Spec: corev1.NodeSpec{Taints: declared.taints}}
	for _, s := range b.shapes {
		capacity, allocatable := s.room(b.managed != nil)
		node.Status.Capacity, node.Status.Allocatable = least(node.Status.Capacity, capacity), least(node.Status.Allocatable, allocatable)
	}
	if len(b.shapes) == 0 {
		pods := *resource.NewQuantity(defaultPods, resource.DecimalSI)
		setResource(node, corev1.ResourcePods, pods, pods)
	}
	if disk := b.diskGiB() * gib; disk > 0 {
		// The kubelet evicts at 10% free, and the EKS images reserve 1 GiB.
		setResource(node, corev1.ResourceEphemeralStorage,
			*resource.NewQuantity(disk, resource.BinarySI), *resource.NewQuantity(max(disk*9/10-gib, 0), resource.BinarySI))
	}
	for name, quantity := range declared.resources {
		setResource(node, name, quantity, quantity)
	}
	if b.incomplete || node.Status.Capacity.Cpu().IsZero() || node.Status.Capacity.Memory().IsZero() {
		return nil
	}
	node.Labels = b.labels(region, g)
	maps.Copy(node.Labels, declared.labels)
	return node
}

func setResource(node *corev1.Node, name corev1.ResourceName, capacity, allocatable resource.Quantity) {
	if node.Status.Capacity == nil {
		node.Status.Capacity = corev1.ResourceList{}
	}
	if node.Status.Allocatable == nil {
		node.Status.Allocatable = corev1.ResourceList{}
	}
	node.Status.Capacity[name], node.Status.Allocatable[name] = capacity.DeepCopy(), allocatable.DeepCopy()
}

// labels are those that the kubelet, the cloud controller and EKS would set.
func (b blueprint) labels(region string, g group) map[string]string {
	labels := map[string]string{}
	set := func(value string, keys ...string) {
		for _, key := range keys {
			if value != "" {
				labels[key] = value
			}
		}
	}
	os := "linux"
	if b.windows() {
		os = "windows"
	}
	set(os, corev1.LabelOSStable, "beta.kubernetes.io/os")
	set(b.arch(), corev1.LabelArchStable, "beta.kubernetes.io/arch")
	set(b.expectedType(g), corev1.LabelInstanceTypeStable, corev1.LabelInstanceType)
	set(region, corev1.LabelTopologyRegion, corev1.LabelFailureDomainBetaRegion)
	if len(g.AvailabilityZones) > 0 {
		set(g.AvailabilityZones[0], corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone, ebsZoneLabel)
	}
	if len(g.AvailabilityZoneIds) == 1 {
		set(g.AvailabilityZoneIds[0], zoneIDLabel)
	}
	if b.managed != nil {
		set(aws.ToString(b.managed.NodegroupName), nodegroupLabel)
		set(string(b.managed.CapacityType), "eks.amazonaws.com/capacityType")
	}
	return labels
}

// arch is "" for a group that mixes architectures.
func (b blueprint) arch() string {
	if len(b.shapes) == 0 {
		return goArch(b.image.arch)
	}
	if slices.ContainsFunc(b.shapes, func(s shape) bool { return s.arch != b.shapes[0].arch }) {
		return ""
	}
	return b.shapes[0].arch
}

func (b blueprint) windows() bool {
	return b.image.windows || b.managed != nil && strings.HasPrefix(string(b.managed.AmiType), "WINDOWS")
}

func (b blueprint) diskGiB() int64 {
	var managed int64
	if b.managed != nil {
		managed = int64(aws.ToInt32(b.managed.DiskSize))
	}
	return cmp.Or(b.launch.diskGiB, managed, b.image.diskGiB)
}
