package aws_test

import (
	"slices"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/davit/davit/provider/aws/internal/instancetype"
)

// moto's instance types were read from EC2.
func TestNamesNeverPromiseMoreThanATypeHas(t *testing.T) {
	t.Parallel()
	all := must(newSky(t).ec2.DescribeInstanceTypes(t.Context(), &ec2.DescribeInstanceTypesInput{})).InstanceTypes
	var sized, exact int
	for _, info := range all {
		name, _ := instancetype.Parse(string(info.InstanceType))
		got := name.Size()
		if got.CPUs == 0 {
			continue
		}
		has := instancetype.Size{CPUs: int64(*info.VCpuInfo.DefaultVCpus), MemoryMiB: *info.MemoryInfo.SizeInMiB, NvidiaGPUs: nvidiaGPUs(info)}
		arm := slices.Contains(info.ProcessorInfo.SupportedArchitectures, types.ArchitectureTypeArm64)
		if got.CPUs > has.CPUs || got.MemoryMiB > has.MemoryMiB || got.NvidiaGPUs > has.NvidiaGPUs || got.NvidiaGPUs == 0 && has.NvidiaGPUs > 0 || arm != (name.Processor == instancetype.Graviton) {
			t.Errorf("%s is read as %+v with processor %d, but has %+v", info.InstanceType, got, name.Processor, has)
		}
		sized++
		if got == has {
			exact++
		}
	}
	t.Logf("of %d types, %d are sized and %d exactly", len(all), sized, exact)
	if sized*100 < len(all)*85 || exact*100 < len(all)*70 {
		t.Error("too few")
	}
}

func nvidiaGPUs(info types.InstanceTypeInfo) (n int64) {
	if info.GpuInfo == nil {
		return 0
	}
	for _, gpu := range info.GpuInfo.Gpus {
		if *gpu.Manufacturer == "NVIDIA" {
			// A fraction of a GPU counts as none, and shows as one.
			n += int64(max(*gpu.Count, 1))
		}
	}
	return n
}
