// Package template works out the Node that a scale set's next machine will register as.
package template

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v7"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/azure/internal/client"
	"github.com/davit/davit/provider/azure/internal/config"
	"github.com/davit/davit/provider/internal/kit"
)

// GPULabel marks a Node that has GPUs.
const GPULabel = "kubernetes.azure.com/accelerator"

const (
	priorityLabel = "kubernetes.azure.com/scalesetpriority"
	// smallestDiskGiB is the size of the usual images, which a scale set that names no size gets.
	smallestDiskGiB = 30
	// evictionMiB is the kubelet's default for memory.available.
	evictionMiB = 100
)

// Spec is what a scale set says of its machines.
type Spec struct {
	Region string
	// Sizes has more than one entry in a scale set with an instance mix.
	Sizes         []string
	Spot, Windows bool
	// Zones are in order, and spelt as a Node's label has them.
	Zones []string

	diskGiB int64
	// diskKind is "managed" or "ephemeral", and diskTier such as "Premium_LRS".
	diskKind, diskTier string
	// aksPool is the pool's name, if AKS manages the scale set.
	aksPool string
}

// SpecOf reads a scale set's model.
func SpecOf(set *armcompute.VirtualMachineScaleSet) Spec {
	properties := client.Value(set.Properties)
	profile := client.Value(properties.VirtualMachineProfile)
	disk := client.Value(client.Value(profile.StorageProfile).OSDisk)
	spec := Spec{
		Region: config.Region(client.Value(set.Location)),
		// A mix of priorities may launch a regular machine, so it is not priced or tainted as spot.
		Spot:     client.Value(profile.Priority) == armcompute.VirtualMachinePriorityTypesSpot && properties.PriorityMixPolicy == nil,
		Windows:  client.Value(profile.OSProfile).WindowsConfiguration != nil || client.Value(disk.OSType) == armcompute.OperatingSystemTypesWindows,
		diskGiB:  int64(cmp.Or(client.Value(disk.DiskSizeGB), smallestDiskGiB)),
		diskKind: "managed",
		diskTier: string(client.Value(client.Value(disk.ManagedDisk).StorageAccountType)),
		aksPool:  client.Value(set.Tags["aks-managed-poolName"]),
	}
	if client.Value(client.Value(disk.DiffDiskSettings).Option) == armcompute.DiffDiskOptionsLocal {
		spec.diskKind = "ephemeral"
	}
	for _, size := range client.Value(properties.SKUProfile).VMSizes {
		spec.Sizes = append(spec.Sizes, client.Value(size.Name))
	}
	if len(spec.Sizes) == 0 {
		spec.Sizes = []string{client.Value(client.Value(set.SKU).Name)}
	}
	for _, number := range slices.Sorted(slices.Values(client.Values(set.Zones))) {
		spec.Zones = append(spec.Zones, spec.Region+"-"+number)
	}
	return spec
}

// Build returns a scale set's template and options, and what is wrong with its tags. The template
// is nil if neither Azure nor the tags tell the machine's size.
func Build(ctx context.Context, set *armcompute.VirtualMachineScaleSet, sizes *Sizes) (*corev1.Node, provider.Options, []error) {
	spec := SpecOf(set)
	declared, plain, problems := readTags(set.Tags)
	machine, err := smallest(ctx, spec, sizes)
	if err != nil && (declared.Resources.Cpu().IsZero() || declared.Resources.Memory().IsZero()) {
		return nil, declared.Options, append(problems, err)
	}
	node := spec.node(machine, cmp.Or(spec.aksPool, client.Value(set.Tags["poolName"])))
	maps.Copy(plain, node.Labels)
	node.Labels = plain
	node.Status.Capacity, node.Status.Allocatable = spec.resources(machine, cmp.Or(declared.Resources.Pods().Value(), kit.DefaultPods))
	declared.Apply(node)
	kit.AddBetaLabels(node)
	return node, declared.Options, problems
}

// smallest is what every size of the scale set offers.
func smallest(ctx context.Context, spec Spec, sizes *Sizes) (shape, error) {
	var least shape
	for i, size := range spec.Sizes {
		s, ok := sizes.shape(ctx, spec.Region, size)
		if !ok {
			return shape{arch: "amd64"}, fmt.Errorf("the size %s is unknown, so the group cannot grow from zero without the tags %sresources_cpu and _memory", size, tagPrefix)
		}
		if i == 0 {
			least = s
		}
		least = shape{min(least.cpus, s.cpus), min(least.gpus, s.gpus), min(least.memoryMiB, s.memoryMiB), least.arch}
	}
	return least, nil
}

// node has the labels and taints that the kubelet, the cloud controller and AKS give.
func (s Spec) node(machine shape, pool string) *corev1.Node {
	zone := cmp.Or(s.Zones...)
	platform := kit.Platform{Arch: machine.arch, Region: s.Region, Zone: cmp.Or(zone, "0")}
	if s.Windows {
		platform.OS = "windows"
	}
	if len(s.Sizes) == 1 {
		platform.InstanceType = s.Sizes[0]
	}
	node := kit.NewNode(platform)
	node.Labels["topology.disk.csi.azure.com/zone"] = zone
	kit.SetLabel(node, pool, "agentpool", "kubernetes.azure.com/agentpool")
	kit.SetLabel(node, s.diskKind, "storageprofile", "kubernetes.azure.com/storageprofile")
	kit.SetLabel(node, s.diskTier, "storagetier", "kubernetes.azure.com/storagetier")
	if s.Spot && s.aksPool != "" {
		kit.SetLabel(node, "spot", priorityLabel)
		node.Spec.Taints = []corev1.Taint{{Key: priorityLabel, Value: "spot", Effect: corev1.TaintEffectNoSchedule}}
	}
	if s.nvidia(machine) {
		kit.SetLabel(node, "nvidia", GPULabel, "accelerator")
	}
	return node
}

// notNvidia matches the N-series sizes that have FPGAs or AMD's GPUs.
var notNvidia = regexp.MustCompile(`(?i)^standard_(np|ng|nv\d+as_v4$)|_(v710|mi\d+x)_`)

func (s Spec) nvidia(machine shape) bool {
	return machine.gpus > 0 && !slices.ContainsFunc(s.Sizes, notNvidia.MatchString)
}

// resources errs on the small side: a node that turns out too small for its pods is money wasted.
func (s Spec) resources(machine shape, pods int64) (capacity, allocatable corev1.ResourceList) {
	list := func(milliCPU, memoryMiB, diskMiB int64) corev1.ResourceList {
		out := corev1.ResourceList{
			corev1.ResourceCPU:              *resource.NewMilliQuantity(milliCPU, resource.DecimalSI),
			corev1.ResourceMemory:           kit.Bytes(max(memoryMiB, 0) << 20),
			corev1.ResourceEphemeralStorage: kit.Bytes(diskMiB << 20),
			corev1.ResourcePods:             kit.Count(pods),
		}
		if s.nvidia(machine) {
			out["nvidia.com/gpu"] = kit.Count(machine.gpus)
		}
		return out
	}
	// The hypervisor and the kernel keep some memory, and the file system some disk.
	memory, disk := machine.memoryMiB-machine.memoryMiB/40-100, s.diskGiB*1024*96/100
	var reservedCPU, reservedMemory int64
	if s.aksPool != "" {
		reservedCPU, reservedMemory = aksReservedCPU(machine.cpus), min(20*pods+50, machine.memoryMiB/4)
	}
	return list(machine.cpus*1000, memory, disk), list(machine.cpus*1000-reservedCPU, memory-reservedMemory-evictionMiB, disk*9/10)
}

// aksReservedCPU is in millicores: 60 for one core, 100 for two, 140 for four, and 10 for each further one.
func aksReservedCPU(cpus int64) int64 {
	return min(cpus, 1)*60 + min(max(cpus-1, 0), 1)*40 + min(max(cpus-2, 0), 2)*20 + max(cpus-4, 0)*10
}
