package asg

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/davit/davit/provider/aws/internal/account"
	"github.com/davit/davit/provider/internal/kit"
)

// asRequest converts between the SDK's three types for requirements, whose fields have the same
// names. Going by name also carries over attributes that AWS adds later.
func asRequest[R types.InstanceRequirements | ec2types.InstanceRequirements](requirements *R, notices *kit.Notices) *ec2types.InstanceRequirementsRequest {
	request := &ec2types.InstanceRequirementsRequest{}
	encoded, err := json.Marshal(requirements)
	if err == nil {
		err = json.Unmarshal(encoded, request)
	}
	if err != nil {
		notices.Warn("Cannot read some of a group's instance requirements", "error", err)
	}
	return request
}

type requirementsQuery struct {
	// requirements are a request in JSON, which can be compared.
	requirements string
	arch         ec2types.ArchitectureType
}

// matching lists the instance types that attribute-based selection may launch.
func (c *catalog) matching(ctx context.Context, r *ec2types.InstanceRequirementsRequest, arch ec2types.ArchitectureType) []string {
	encoded, _ := json.Marshal(r) // It was decoded from JSON.
	names, _ := c.matches.Get(ctx, requirementsQuery{string(encoded), arch})
	return names
}

func (c *catalog) readMatches(ctx context.Context, query requirementsQuery) ([]string, error) {
	input := &ec2.GetInstanceTypesFromInstanceRequirementsInput{
		ArchitectureTypes:   []ec2types.ArchitectureType{query.arch},
		VirtualizationTypes: []ec2types.VirtualizationType{ec2types.VirtualizationTypeHvm},
	}
	if err := json.Unmarshal([]byte(query.requirements), &input.InstanceRequirements); err != nil {
		return nil, err
	}
	pager := ec2.NewGetInstanceTypesFromInstanceRequirementsPaginator(c.ec2, input)
	return account.All(ctx, pager, func(page *ec2.GetInstanceTypesFromInstanceRequirementsOutput) (names []string) {
		for _, t := range page.InstanceTypes {
			names = append(names, aws.ToString(t.InstanceType))
		}
		return names
	})
}

// likelyArch is for when the image does not say.
func likelyArch(r *ec2types.InstanceRequirementsRequest) ec2types.ArchitectureType {
	if slices.Equal(r.CpuManufacturers, []ec2types.CpuManufacturer{ec2types.CpuManufacturerAmazonWebServices}) {
		return ec2types.ArchitectureTypeArm64
	}
	return ec2types.ArchitectureTypeX8664
}

// smallestAllowed is the least machine that would meet the requirements.
func smallestAllowed(r *ec2types.InstanceRequirementsRequest, arch ec2types.ArchitectureType) shape {
	s := shape{arch: goArch(arch)}
	if r.VCpuCount != nil {
		s.cpus = int64(aws.ToInt32(r.VCpuCount.Min))
	}
	if r.MemoryMiB != nil {
		s.memoryMiB = int64(aws.ToInt32(r.MemoryMiB.Min))
	}
	if r.AcceleratorCount != nil && slices.Equal(r.AcceleratorManufacturers, []ec2types.AcceleratorManufacturer{ec2types.AcceleratorManufacturerNvidia}) {
		s.nvidiaGPUs = int64(aws.ToInt32(r.AcceleratorCount.Min))
	}
	return s
}
