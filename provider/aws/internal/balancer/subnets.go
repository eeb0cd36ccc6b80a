package balancer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/davit/davit/provider/aws/internal/account"
	"github.com/davit/davit/provider/aws/internal/instance"
)

func (j *job) inVPC() []types.Filter {
	return []types.Filter{instance.Filter("vpc-id", j.settings.VPC)}
}

func (j *job) allSubnets(ctx context.Context) ([]types.Subnet, error) {
	return account.All(ctx, ec2.NewDescribeSubnetsPaginator(j.ec2, &ec2.DescribeSubnetsInput{Filters: j.inVPC()}),
		func(page *ec2.DescribeSubnetsOutput) []types.Subnet { return page.Subnets })
}

// subnets returns those that the Service names, in its order, or else the best of each zone.
// attached are those of the load balancer, if there is one.
func (j *job) subnets(ctx context.Context, attached []string) ([]types.Subnet, error) {
	all, err := j.allSubnets(ctx)
	if err != nil {
		return nil, err
	}
	if len(j.spec.subnets) > 0 {
		return namedSubnets(all, j.spec.subnets)
	}
	usable := slices.DeleteFunc(slices.Clone(all), func(s types.Subnet) bool {
		// Local and Wavelength Zones have longer names, and Outposts have an ARN.
		regular := len(aws.ToString(s.AvailabilityZone)) == len(j.region)+1 && s.OutpostArn == nil && !aws.ToBool(s.Ipv6Native)
		return !regular || !j.mayUse(s, attached)
	})
	if len(usable) == 0 {
		usable = slices.DeleteFunc(all, func(s types.Subnet) bool { return aws.ToString(s.SubnetId) != j.settings.Subnet })
	}
	role := "kubernetes.io/role/internal-elb"
	if !j.spec.internal {
		role = "kubernetes.io/role/elb"
		if usable, err = j.public(ctx, usable); err != nil {
			return nil, err
		}
	}
	if len(usable) == 0 {
		return nil, fmt.Errorf("no subnet of %s suits the load balancer: it needs this cluster's tag or no cluster's, and a route to an internet gateway unless it is internal", j.settings.VPC)
	}
	return bestOfEachZone(usable, role, j.settings.Cluster), nil
}

// mayUse allows any subnet without another cluster's tag. The tag's old form can name only one
// cluster, so it bars no other; but a load balancer that has done without such a subnet stays out of it.
func (j *job) mayUse(subnet types.Subnet, attached []string) bool {
	switch {
	case j.settings.Cluster.Marks(subnet.Tags), len(instance.Clusters(subnet.Tags)) == 0:
		return true
	case instance.Claimed(subnet.Tags):
		return false
	}
	return len(attached) == 0 || slices.Contains(attached, aws.ToString(subnet.SubnetId))
}

func namedSubnets(all []types.Subnet, names []string) (chosen []types.Subnet, err error) {
	for _, name := range names {
		matches := slices.DeleteFunc(slices.Clone(all), func(s types.Subnet) bool {
			return aws.ToString(s.SubnetId) != name && tagsFromEC2(s.Tags)["Name"] != name
		})
		if len(matches) != 1 {
			return nil, fmt.Errorf("%ssubnets: %q is the id or Name of %d subnets in the VPC", annotationPrefix, name, len(matches))
		}
		chosen = append(chosen, matches[0])
	}
	return chosen, nil
}

func bestOfEachZone(subnets []types.Subnet, role string, cluster instance.Cluster) []types.Subnet {
	demerits := func(s types.Subnet) (n int) {
		if _, has := tagsFromEC2(s.Tags)[role]; !has {
			n += 2
		}
		if !cluster.Marks(s.Tags) {
			n++
		}
		return n
	}
	slices.SortFunc(subnets, func(a, b types.Subnet) int {
		return cmp.Or(cmp.Compare(*a.AvailabilityZone, *b.AvailabilityZone), demerits(a)-demerits(b), cmp.Compare(*a.SubnetId, *b.SubnetId))
	})
	return slices.CompactFunc(subnets, func(a, b types.Subnet) bool { return *a.AvailabilityZone == *b.AvailabilityZone })
}

// public keeps the subnets whose route table, or else the VPC's main one, has an internet gateway.
func (j *job) public(ctx context.Context, subnets []types.Subnet) ([]types.Subnet, error) {
	tables, err := account.All(ctx, ec2.NewDescribeRouteTablesPaginator(j.ec2, &ec2.DescribeRouteTablesInput{Filters: j.inVPC()}),
		func(page *ec2.DescribeRouteTablesOutput) []types.RouteTable { return page.RouteTables })
	if err != nil {
		return nil, err
	}
	own, byDefault := map[string]bool{}, false
	for _, table := range tables {
		open := slices.ContainsFunc(table.Routes, func(r types.Route) bool { return strings.HasPrefix(aws.ToString(r.GatewayId), "igw") })
		for _, a := range table.Associations {
			if aws.ToBool(a.Main) {
				byDefault = open
			} else {
				own[aws.ToString(a.SubnetId)] = open
			}
		}
	}
	return slices.DeleteFunc(subnets, func(s types.Subnet) bool {
		open, hasOwn := own[*s.SubnetId]
		return !open && (hasOwn || !byDefault)
	}), nil
}

func subnetIDs(subnets []types.Subnet) (ids []string) {
	for _, s := range subnets {
		ids = append(ids, aws.ToString(s.SubnetId))
	}
	return ids
}
