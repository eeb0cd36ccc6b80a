package balancer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/davit/davit/provider/aws/internal/account"
)

type network = types.LoadBalancer

// findNetwork returns nil if there is none.
func (j *job) findNetwork(ctx context.Context) (*network, error) {
	out, err := j.elbv2.DescribeLoadBalancers(ctx, &elbv2.DescribeLoadBalancersInput{Names: []string{j.name}})
	if err != nil || len(out.LoadBalancers) == 0 {
		return nil, account.Ignore(err, "LoadBalancerNotFound")
	}
	return &out.LoadBalancers[0], nil
}

func (j *job) ensureNetwork(ctx context.Context, lb *network, t targets) (hostname *string, err error) {
	if lb == nil {
		lb, err = j.createNetwork(ctx)
	} else {
		err = j.checkPlacement(ctx, lb)
	}
	if err != nil {
		return nil, err
	}
	groups, err := j.targetGroups(ctx, lb)
	if err != nil {
		return nil, err
	}
	listeners, err := j.networkListeners(ctx, lb)
	if err != nil {
		return nil, err
	}
	j.native = j.isNative(listeners, groups)
	j.spec.keepListeners(networkListenersOf(listeners, groups))
	j.keepNetworkProbe(groups)
	return lb.DNSName, inOrder(
		func() error { return j.syncNetworkGroups(ctx, lb) },
		func() error { return j.syncNetworkRules(ctx, lb, t) },
		func() error { return j.syncNetworkListeners(ctx, lb, listeners, groups, t) },
		func() error { return j.syncNetworkAttributes(ctx, lb) },
	)
}

func (j *job) createNetwork(ctx context.Context) (*network, error) {
	subnets, err := j.subnets(ctx, nil)
	if err != nil {
		return nil, err
	}
	for suffix, addresses := range map[string][]string{"eip-allocations": j.spec.addresses, "private-ipv4-addresses": j.spec.privateAddresses} {
		if n := len(addresses); n > 0 && n != len(subnets) {
			return nil, fmt.Errorf("%s%s has %d addresses for %d subnets", annotationPrefix, suffix, n, len(subnets))
		}
	}
	input := &elbv2.CreateLoadBalancerInput{
		Name: &j.name, Type: types.LoadBalancerTypeEnumNetwork, Scheme: types.LoadBalancerSchemeEnumInternetFacing, Tags: j.newTags().forNetwork(),
	}
	if j.spec.internal {
		input.Scheme = types.LoadBalancerSchemeEnumInternal
	}
	for i, subnet := range subnets {
		mapping := types.SubnetMapping{SubnetId: subnet.SubnetId}
		if len(j.spec.addresses) > 0 {
			mapping.AllocationId = &j.spec.addresses[i]
		}
		if len(j.spec.privateAddresses) > 0 {
			mapping.PrivateIPv4Address = &j.spec.privateAddresses[i]
		}
		input.SubnetMappings = append(input.SubnetMappings, mapping)
	}
	if input.SecurityGroups, err = j.resolveGroups(ctx, j.spec.groups); err != nil {
		return nil, err
	}
	if len(input.SecurityGroups) == 0 && j.settings.NetworkGroups {
		own, err := j.ensureOwnGroup(ctx, j.networkGroupName())
		if err != nil {
			return nil, err
		}
		input.SecurityGroups = []string{own}
	}
	out, err := j.elbv2.CreateLoadBalancer(ctx, input)
	if err != nil || len(out.LoadBalancers) == 0 {
		return nil, cmp.Or(err, errors.New("CreateLoadBalancer returned no load balancer"))
	}
	j.made[*out.LoadBalancers[0].LoadBalancerArn] = true
	return &out.LoadBalancers[0], nil
}

// checkPlacement warns about subnets and addresses that differ, as changing them would change the address.
func (j *job) checkPlacement(ctx context.Context, lb *network) error {
	var subnets, addresses, private []string
	for _, zone := range lb.AvailabilityZones {
		subnets = append(subnets, aws.ToString(zone.SubnetId))
		for _, address := range zone.LoadBalancerAddresses {
			private = append(private, aws.ToString(address.PrivateIPv4Address))
			if address.AllocationId != nil {
				addresses = append(addresses, *address.AllocationId)
			}
		}
	}
	if !sameSet(addresses, j.spec.addresses) {
		j.warn("UnchangeableSetting", "The load balancer keeps the Elastic IPs %v; recreate the Service to change them", addresses)
	}
	if len(j.spec.privateAddresses) > 0 && !sameSet(private, j.spec.privateAddresses) {
		j.warn("UnchangeableSetting", "The load balancer keeps its private addresses; recreate the Service to change them")
	}
	if len(j.spec.subnets) == 0 {
		return nil
	}
	named, err := j.subnets(ctx, nil)
	if err == nil && !sameSet(subnetIDs(named), subnets) {
		j.warn("UnchangeableSetting", "The load balancer stays in %v; recreate the Service to change its subnets", subnets)
	}
	return err
}

// syncNetworkGroups replaces the security groups that it finds only in Managed mode, or where their annotation applies.
func (j *job) syncNetworkGroups(ctx context.Context, lb *network) error {
	if j.made[*lb.LoadBalancerArn] {
		return nil
	}
	if len(lb.SecurityGroups) == 0 {
		if len(j.spec.groups) > 0 {
			j.warn("UnchangeableSetting", "%ssecurity-groups restricts nothing: a network load balancer made without a security group cannot gain one; recreate the Service", annotationPrefix)
		}
		return nil
	}
	want, err := j.resolveGroups(ctx, j.spec.groups)
	if err != nil {
		return err
	}
	if len(want) == 0 {
		attached, err := j.ownAttachedGroups(ctx, lb)
		if err != nil {
			return err
		}
		if len(attached) > 0 {
			return j.syncOwnGroup(ctx, attached[0])
		}
		if !j.settings.NetworkGroups {
			return nil
		}
		// The annotation is gone, and the last security group cannot be taken off.
		own, err := j.ensureOwnGroup(ctx, j.networkGroupName())
		if err != nil {
			return err
		}
		want = []string{own}
	}
	if !sameSet(want, lb.SecurityGroups) && (j.settings.NetworkGroups || j.mayApply("security-groups")) {
		_, err = j.elbv2.SetSecurityGroups(ctx, &elbv2.SetSecurityGroupsInput{LoadBalancerArn: lb.LoadBalancerArn, SecurityGroups: want})
	}
	return err
}

// ownAttachedGroups needs less proof than ownsGroup, as the load balancer ties a group to the Service.
func (j *job) ownAttachedGroups(ctx context.Context, lb *network) ([]ec2types.SecurityGroup, error) {
	attached, err := j.groupsByID(ctx, lb.SecurityGroups)
	return slices.DeleteFunc(attached, func(group ec2types.SecurityGroup) bool {
		digest, named := strings.CutPrefix(aws.ToString(group.GroupName), j.namePrefix())
		made := named && len(digest) == 10 && tagsFromEC2(group.Tags)[j.settings.Cluster.TagKey()] == "owned"
		return !made && !j.ownsGroup(group)
	}), err
}

func (j *job) syncNetworkRules(ctx context.Context, lb *network, t targets) error {
	subnets, err := j.allSubnets(ctx)
	if err != nil {
		return err
	}
	var cidrs []string
	for _, subnet := range subnets {
		if slices.ContainsFunc(lb.AvailabilityZones, func(z types.AvailabilityZone) bool { return aws.ToString(z.SubnetId) == *subnet.SubnetId }) {
			cidrs = append(cidrs, aws.ToString(subnet.CidrBlock))
		}
	}
	return j.admitNetwork(ctx, t, cidrs)
}

// updateNetwork follows the nodes, with rules that come from the Service.
func (j *job) updateNetwork(ctx context.Context, lb *network, t targets) error {
	groups, err := j.targetGroups(ctx, lb)
	if err != nil {
		return err
	}
	j.keepNetworkProbe(groups)
	return errors.Join(j.syncNetworkRules(ctx, lb, t), j.registerInAll(ctx, groups, t))
}
