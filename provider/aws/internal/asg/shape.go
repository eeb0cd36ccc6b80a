package asg

import (
	"cmp"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/davit/davit/provider/aws/internal/price"
)

const (
	mib = 1 << 20
	gib = 1 << 30

	defaultPods = 110
	// A mixed group is priced by this many of its smallest types, which its template stands for.
	pricedTypes = 5
)

// shape is the size of an instance type.
type shape struct {
	name, arch                   string
	cpus, memoryMiB              int64
	nvidiaGPUs, amdGPUs, neurons int64
	// addresses is how many pods the VPC network plugin can serve, or 0 if unknown.
	addresses int64
}

func shapeOf(info types.InstanceTypeInfo) *shape {
	if info.VCpuInfo == nil || info.MemoryInfo == nil {
		return nil
	}
	s := &shape{
		name: string(info.InstanceType), arch: "amd64",
		cpus: int64(aws.ToInt32(info.VCpuInfo.DefaultVCpus)), memoryMiB: aws.ToInt64(info.MemoryInfo.SizeInMiB),
	}
	if info.ProcessorInfo != nil && slices.Contains(info.ProcessorInfo.SupportedArchitectures, types.ArchitectureTypeArm64) {
		s.arch = "arm64"
	}
	for _, gpu := range cmp.Or(info.GpuInfo, &types.GpuInfo{}).Gpus {
		// A type with a fraction of a GPU counts none, but its driver shows one.
		count := int64(max(aws.ToInt32(gpu.Count), aws.ToInt32(gpu.LogicalGpuCount)))
		switch aws.ToString(gpu.Manufacturer) {
		case "NVIDIA":
			s.nvidiaGPUs += count
		case "AMD":
			s.amdGPUs += count
		}
	}
	for _, device := range cmp.Or(info.NeuronInfo, &types.NeuronInfo{}).NeuronDevices {
		s.neurons += int64(aws.ToInt32(device.Count))
	}
	if network := info.NetworkInfo; network != nil && aws.ToInt32(network.Ipv4AddressesPerInterface) > 0 {
		interfaces := aws.ToInt32(network.MaximumNetworkInterfaces)
		if len(network.NetworkCards) > 1 {
			interfaces = aws.ToInt32(network.NetworkCards[0].MaximumNetworkInterfaces)
		}
		s.addresses = int64(interfaces*(*network.Ipv4AddressesPerInterface-1) + 2)
	}
	return s
}

func goArch(arch types.ArchitectureType) string {
	if arch == types.ArchitectureTypeArm64 {
		return "arm64"
	}
	return "amd64"
}

// room is a machine's capacity, and what is left for pods with the EKS images' reservations.
func (s shape) room(managed bool) (capacity, allocatable corev1.ResourceList) {
	ceiling := int64(defaultPods)
	if s.cpus > 30 {
		ceiling = 250
	}
	networkPods := min(cmp.Or(s.addresses, defaultPods), ceiling)
	pods := int64(defaultPods)
	if managed {
		pods = networkPods
	}
	// The hypervisor and the kernel keep up to 7.5% of the nominal memory.
	memory := s.memoryMiB * 925 / 1000
	reservedMemory := 255 + 11*networkPods + 100
	// 6% of the first core, 1% of the second, 0.5% of the next two and 0.25% of the rest.
	reservedCPU := 60 + 10*min(max(s.cpus-1, 0), 1) + 5*min(max(s.cpus-2, 0), 2) + max(s.cpus-4, 0)*5/2

	capacity = corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewQuantity(s.cpus, resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(memory*mib, resource.BinarySI),
		corev1.ResourcePods:   *resource.NewQuantity(pods, resource.DecimalSI),
	}
	for name, count := range map[corev1.ResourceName]int64{"nvidia.com/gpu": s.nvidiaGPUs, "amd.com/gpu": s.amdGPUs, "aws.amazon.com/neuron": s.neurons} {
		if count > 0 {
			capacity[name] = *resource.NewQuantity(count, resource.DecimalSI)
		}
	}
	allocatable = capacity.DeepCopy()
	allocatable[corev1.ResourceCPU] = *resource.NewMilliQuantity(max(s.cpus*1000-reservedCPU, 0), resource.DecimalSI)
	allocatable[corev1.ResourceMemory] = *resource.NewQuantity(max(memory-reservedMemory, 0)*mib, resource.BinarySI)
	return capacity, allocatable
}

// least is what both lists have.
func least(a, b corev1.ResourceList) corev1.ResourceList {
	if a == nil {
		return b
	}
	for name, quantity := range a {
		if other, has := b[name]; !has {
			delete(a, name)
		} else if other.Cmp(quantity) < 0 {
			a[name] = other
		}
	}
	return a
}

// spotShare is the part of a group's next machines that are Spot.
func (b blueprint) spotShare(g group) float64 {
	if policy := g.MixedInstancesPolicy; policy != nil && policy.InstancesDistribution != nil {
		d := policy.InstancesDistribution
		if d.OnDemandPercentageAboveBaseCapacity == nil || g.target < int(aws.ToInt32(d.OnDemandBaseCapacity)) {
			return 0
		}
		return 1 - float64(*d.OnDemandPercentageAboveBaseCapacity)/100
	}
	if b.launch.spot {
		return 1
	}
	return 0
}

// expectedType is the type that AWS launches unless it is out of stock, or "" if AWS chooses freely.
func (b blueprint) expectedType(g group) string {
	switch {
	case len(b.types) == 0:
		return ""
	case len(b.types) == 1:
		return b.types[0]
	case len(g.overrides()) == 0 || g.overrides()[0].InstanceType == nil || b.spotShare(g) > 0:
		return ""
	}
	if d := g.MixedInstancesPolicy.InstancesDistribution; d != nil && aws.ToString(d.OnDemandAllocationStrategy) == "lowest-price" {
		return ""
	}
	return b.types[0]
}

// order is what to ask the price of.
func (b blueprint) order(g group) price.Order {
	order := price.Order{Zones: g.AvailabilityZones, SpotShare: b.spotShare(g), Windows: b.windows()}
	if name := b.expectedType(g); name != "" {
		order.Types = []string{name}
		return order
	}
	bySize := slices.SortedFunc(slices.Values(b.shapes), func(x, y shape) int {
		return cmp.Or(cmp.Compare(x.cpus, y.cpus), cmp.Compare(x.memoryMiB, y.memoryMiB), cmp.Compare(x.name, y.name))
	})
	for _, s := range bySize {
		if s.name != "" && len(order.Types) < pricedTypes {
			order.Types = append(order.Types, s.name)
		}
	}
	return order
}
