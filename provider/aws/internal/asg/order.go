package asg

import (
	"cmp"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/davit/davit/provider/aws/internal/price"
)

// A mixed group is priced by this many of its smallest types, which its template stands for.
const pricedTypes = 5

// spotShare is the part of a group's next machines that are Spot.
func (b blueprint) spotShare(g group) float64 {
	if policy := g.MixedInstancesPolicy; policy != nil && policy.InstancesDistribution != nil {
		d := policy.InstancesDistribution
		if d.OnDemandPercentageAboveBaseCapacity == nil || g.size() < int(aws.ToInt32(d.OnDemandBaseCapacity)) {
			return 0
		}
		return 1 - float64(*d.OnDemandPercentageAboveBaseCapacity)/100
	}
	if b.launch.spot || b.managed != nil && b.managed.CapacityType == ekstypes.CapacityTypesSpot {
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
	if name := b.expectedType(g); name != "" && g.isLightest(name) {
		order.Types = []string{name}
		return order
	}
	bySize := slices.SortedFunc(slices.Values(b.shapes), func(x, y shape) int {
		return cmp.Or(cmp.Compare(x.cpus, y.cpus), cmp.Compare(x.memoryMiB, y.memoryMiB), cmp.Compare(x.name, y.name))
	})
	for _, s := range bySize {
		if s.name != "" && g.isLightest(s.name) && len(order.Types) < pricedTypes {
			order.Types = append(order.Types, s.name)
		}
	}
	return order
}

// isLightest reports whether a machine of the type fills just one place in the group's target.
func (g group) isLightest(instanceType string) bool {
	lightest, _ := g.weights()
	return !slices.ContainsFunc(g.overrides(), func(o types.LaunchTemplateOverrides) bool {
		return aws.ToString(o.InstanceType) == instanceType && weightOf(o.WeightedCapacity) > lightest
	})
}
