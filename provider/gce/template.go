package gce

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"google.golang.org/api/compute/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

const (
	labelDiskZone       = "topology.gke.io/zone"
	resourceLabelPrefix = "clusterautoscaler-nodetemplate-resources."
	resourceGPU         = "nvidia.com/gpu"

	mebibyte    = 1 << 20
	gibibyte    = 1 << 30
	localSSDGiB = 375
)

// node is the Node that the blueprint's machine would register as. Where the group may use several
// machine types, it has only what all of them have.
func (b blueprint) node(env kubeEnv) (*corev1.Node, error) {
	node := &corev1.Node{}
	var err error
	if node.Labels, err = b.labels(env); err != nil {
		return nil, err
	}
	if node.Spec.Taints, err = env.taints(); err != nil {
		return nil, err
	}
	capacity := b.hardware(env, b.types[0])
	for _, shape := range b.types[1:] {
		other := b.hardware(env, shape)
		for name, amount := range capacity {
			if amount.Cmp(other[name]) > 0 {
				capacity[name] = other[name]
			}
		}
	}
	declared, err := b.declaredResources(env, node.Labels)
	if err != nil {
		return nil, err
	}
	maps.Copy(capacity, declared)
	node.Status.Capacity = capacity
	if node.Status.Allocatable, err = allocatable(capacity, env); err != nil {
		return nil, err
	}
	return node, nil
}

func (b blueprint) labels(env kubeEnv) (map[string]string, error) {
	arch := "amd64"
	if b.types[0].Architecture == "ARM64" {
		arch = "arm64"
	}
	labels := map[string]string{
		corev1.LabelOSStable:       cmp.Or(env.variable("os", ""), "linux"),
		corev1.LabelArchStable:     cmp.Or(env.variable("arch", ""), arch),
		corev1.LabelTopologyRegion: b.region,
	}
	if b.zone != "" {
		labels[corev1.LabelTopologyZone], labels[labelDiskZone] = b.zone, b.zone
	}
	if len(b.types) == 1 {
		labels[corev1.LabelInstanceTypeStable] = b.types[0].Name
	}
	own, err := env.labels()
	maps.Copy(labels, own)
	return labels, err
}

func count(n int64) resource.Quantity     { return *resource.NewQuantity(n, resource.DecimalSI) }
func byteCount(n int64) resource.Quantity { return *resource.NewQuantity(n, resource.BinarySI) }

func (b blueprint) hardware(env kubeEnv, shape *compute.MachineType) corev1.ResourceList {
	capacity := corev1.ResourceList{
		corev1.ResourceCPU:    count(shape.GuestCpus),
		corev1.ResourceMemory: byteCount(visibleMemory(shape.MemoryMb*mebibyte, env)),
		corev1.ResourcePods:   count(110),
	}
	var cards int64
	for _, n := range b.gpus(shape) {
		cards += n
	}
	if cards > 0 {
		capacity[resourceGPU] = count(cards)
	}
	return capacity
}

// visibleMemory is what Linux reports of a machine's RAM.
func visibleMemory(ram int64, env kubeEnv) int64 {
	if env.variable("os", "linux") == "windows" {
		return ram
	}
	// Page structures and the kernel itself, then a margin that grows with size.
	kept := ram/64 + 16*mebibyte + min(ram*175/100_000, 248*mebibyte)
	if ram > 3*gibibyte {
		kept += 64 * mebibyte // Bounce buffers.
	}
	if ram <= 8*gibibyte {
		kept += 8 * mebibyte
	}
	if strings.HasPrefix(env.variable("os_distribution", ""), "ubuntu") {
		kept += 4 * mebibyte
	}
	return (ram - kept) / 1024 * 1024
}

// declaredResources are the ones that kube-env states or shapes. Labels beat extended_resources.
func (b blueprint) declaredResources(env kubeEnv, labels map[string]string) (corev1.ResourceList, error) {
	declared := corev1.ResourceList{}
	if storage, err := b.ephemeralStorage(env); err != nil {
		return nil, err
	} else if storage > 0 {
		declared[corev1.ResourceEphemeralStorage] = byteCount(storage)
	}
	if text := env.kubeletFlag("--max-pods"); text != "" {
		pods, err := strconv.ParseUint(text, 10, 31)
		if err != nil || pods == 0 {
			return nil, fmt.Errorf("--max-pods: %q is not a number of pods", text)
		}
		declared[corev1.ResourcePods] = count(int64(pods))
	}
	extended, err := parseResources("extended_resources", env.variable("extended_resources", ""))
	if err != nil {
		return nil, err
	}
	maps.Copy(declared, extended)
	for key, value := range labels {
		if name, ok := strings.CutPrefix(key, resourceLabelPrefix); ok {
			if declared[corev1.ResourceName(name)], err = parseAmount(value); err != nil {
				return nil, fmt.Errorf("label %s: %w", key, err)
			}
		}
	}
	return declared, nil
}

// ephemeralStorage estimates the kubelet's file system, or is 0 if its size is not stated.
func (b blueprint) ephemeralStorage(env kubeEnv) (int64, error) {
	const fileSystemShare, systemPartitions = 0.98, 4.3 * gibibyte
	text := cmp.Or(env.variable("ephemeral_storage_local_ssd_count", ""), "0")
	ssds, err := strconv.ParseUint(text, 10, 8)
	switch attached := b.localSSDs(b.types[0]); {
	case err != nil || int64(ssds) > attached:
		return 0, fmt.Errorf("ephemeral_storage_local_ssd_count is %q, and the machine has %d local SSDs", text, attached)
	case ssds > 0:
		return int64(float64(ssds*localSSDGiB*gibibyte) * fileSystemShare), nil
	case env.variable("BLOCK_EPH_STORAGE_BOOT_DISK", "") == "true":
		return 0, nil
	}
	for _, disk := range b.properties.Disks {
		if disk.Boot && disk.InitializeParams != nil {
			return int64(max(0, float64(disk.InitializeParams.DiskSizeGb*gibibyte)*fileSystemShare-systemPartitions)), nil
		}
	}
	return 0, nil
}

func allocatable(capacity corev1.ResourceList, env kubeEnv) (corev1.ResourceList, error) {
	kube, errKube := parseResources("kube_reserved", env.variable("kube_reserved", env.kubeletFlag("--kube-reserved")))
	system, errSystem := parseResources("--system-reserved", env.kubeletFlag("--system-reserved"))
	eviction, errEviction := env.evictionReserve(capacity)
	if err := errors.Join(errKube, errSystem, errEviction); err != nil {
		return nil, err
	}
	left := capacity.DeepCopy()
	for name, amount := range left {
		for _, reserve := range []corev1.ResourceList{kube, system, eviction} {
			amount.Sub(reserve[name])
		}
		if amount.Sign() < 0 {
			amount = count(0)
		}
		left[name] = amount
	}
	if left.Cpu().IsZero() || left.Memory().IsZero() {
		return nil, errors.New("the reservations leave no CPU or no memory for pods")
	}
	return left, nil
}
