package gce

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"strings"

	"google.golang.org/api/compute/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/provider/internal/kit"
)

const (
	labelDiskZone = "topology.gke.io/zone"
	resourceGPU   = "nvidia.com/gpu"

	mebibyte    = 1 << 20
	gibibyte    = 1 << 30
	localSSDGiB = 375
)

// node is the Node that the blueprint's machine would register as. Where the group may use several
// machine types, it has only what all of them have.
func (b blueprint) node(env kubeEnv) (*corev1.Node, error) {
	taints, errTaints := env.taints()
	storage, errStorage := b.ephemeralStorage(env)
	if err := errors.Join(errTaints, errStorage); err != nil {
		return nil, err
	}
	node := kit.NewNode(b.platform(env))
	node.Spec.Taints = taints
	kit.SetLabel(node, b.zone, labelDiskZone)
	declared := env.declared()
	for key, value := range declared.Labels {
		node.Labels[key] = cmp.Or(node.Labels[key], value)
	}

	var sizes []corev1.ResourceList
	for _, shape := range b.types {
		sizes = append(sizes, b.hardware(env, shape))
	}
	capacity := node.Status.Capacity
	maps.Copy(capacity, kit.Least(sizes...))
	if storage > 0 {
		capacity[corev1.ResourceEphemeralStorage] = kit.Bytes(storage)
	}
	if pods := env.number("--max-pods", env.kubeletFlag("--max-pods")); pods > 0 {
		capacity[corev1.ResourcePods] = kit.Count(pods)
	}
	maps.Copy(capacity, declared.Resources)

	node.Status.Allocatable = allocatable(capacity, env)
	if left := node.Status.Allocatable; left.Cpu().IsZero() || left.Memory().IsZero() {
		return nil, errors.New("the reservations leave no CPU or no memory for pods")
	}
	return node, nil
}

func (b blueprint) platform(env kubeEnv) kit.Platform {
	p := kit.Platform{OS: env.variable("os", ""), Arch: "amd64", Region: b.region, Zone: b.zone}
	if isArm(b.types[0]) {
		p.Arch = "arm64"
	}
	p.Arch = env.choice("arch", p.Arch, "amd64", "arm64")
	if len(b.types) == 1 {
		p.InstanceType = b.types[0].Name
	}
	return p
}

func (b blueprint) hardware(env kubeEnv, shape *compute.MachineType) corev1.ResourceList {
	capacity := corev1.ResourceList{
		corev1.ResourceCPU:    kit.Count(shape.GuestCpus),
		corev1.ResourceMemory: kit.Bytes(visibleMemory(shape.MemoryMb*mebibyte, env)),
	}
	var cards int64
	for _, n := range b.gpus(shape) {
		cards += n
	}
	if cards > 0 {
		capacity[resourceGPU] = kit.Count(cards)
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

// ephemeralStorage estimates the kubelet's file system, or is 0 if its size is not stated.
func (b blueprint) ephemeralStorage(env kubeEnv) (int64, error) {
	const fileSystemShare, systemPartitions = 0.98, 4.3 * gibibyte
	const name = "ephemeral_storage_local_ssd_count"
	ssds := env.number(name, env.variable(name, ""))
	switch attached := b.localSSDs(b.types[0]); {
	case ssds > attached:
		return 0, fmt.Errorf("%s is %d, and the machine has %d local SSDs", name, ssds, attached)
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

func allocatable(capacity corev1.ResourceList, env kubeEnv) corev1.ResourceList {
	reserves := []corev1.ResourceList{
		env.resources("kube_reserved", env.variable("kube_reserved", env.kubeletFlag("--kube-reserved"))),
		env.resources("--system-reserved", env.kubeletFlag("--system-reserved")),
		env.evictionReserve(capacity),
	}
	left := capacity.DeepCopy()
	for name, amount := range left {
		for _, reserve := range reserves {
			amount.Sub(reserve[name])
		}
		if amount.Sign() < 0 {
			amount = kit.Count(0)
		}
		left[name] = amount
	}
	return left
}
