package balancer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/davit/davit/provider/aws/internal/account"
	"github.com/davit/davit/provider/aws/internal/instance"
)

type network = types.LoadBalancer

const crossZoneAttribute = "load_balancing.cross_zone.enabled"

// findNetwork returns nil if there is none.
func (j *job) findNetwork(ctx context.Context) (*network, error) {
	out, err := j.elbv2.DescribeLoadBalancers(ctx, &elbv2.DescribeLoadBalancersInput{Names: []string{j.name}})
	if err != nil || len(out.LoadBalancers) == 0 {
		return nil, account.Ignore(err, "LoadBalancerNotFound")
	}
	return &out.LoadBalancers[0], nil
}

// findEither returns at most one load balancer. It looks first for the kind that the Service asks for.
func (j *job) findEither(ctx context.Context) (c *classic, n *network, err error) {
	for _, isNetwork := range []bool{j.spec.network, !j.spec.network} {
		if isNetwork {
			n, err = j.findNetwork(ctx)
		} else {
			c, err = j.findClassic(ctx)
		}
		if err != nil || c != nil || n != nil {
			break
		}
	}
	return c, n, err
}

func (j *job) ensureNetwork(ctx context.Context, t targets) (hostname *string, err error) {
	other, lb, err := j.findEither(ctx)
	switch {
	case err != nil:
	case other != nil:
		err = errKindChanged
	case lb == nil:
		lb, err = j.createNetwork(ctx)
	default:
		err = inOrder(
			func() error { return j.checkScheme(string(lb.Scheme)) },
			func() error { return j.checkPlacement(ctx, lb) },
			func() error { return j.syncNetworkGroups(ctx, lb) },
		)
	}
	if err != nil {
		return nil, err
	}
	return lb.DNSName, inOrder(
		func() error { return j.syncCrossZone(ctx, lb) },
		func() error { return j.syncNetworkRules(ctx, lb, t) },
		func() error { return j.syncNetworkListeners(ctx, lb, t) },
	)
}

func (j *job) createNetwork(ctx context.Context) (*network, error) {
	subnets, err := j.subnets(ctx)
	if err != nil {
		return nil, err
	}
	if n := len(j.spec.addresses); n > 0 && n != len(subnets) {
		return nil, fmt.Errorf("%seip-allocations has %d addresses for %d subnets", annotationPrefix, n, len(subnets))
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
	var subnets, addresses []string
	for _, zone := range lb.AvailabilityZones {
		subnets = append(subnets, aws.ToString(zone.SubnetId))
		for _, address := range zone.LoadBalancerAddresses {
			if address.AllocationId != nil {
				addresses = append(addresses, *address.AllocationId)
			}
		}
	}
	if !sameSet(addresses, j.spec.addresses) {
		j.warn("UnchangeableSetting", "The load balancer keeps the Elastic IPs %v; recreate the Service to change them", addresses)
	}
	if len(j.spec.subnets) == 0 {
		return nil
	}
	named, err := j.subnets(ctx)
	if err == nil && !sameSet(subnetIDs(named), subnets) {
		j.warn("UnchangeableSetting", "The load balancer stays in %v; recreate the Service to change its subnets", subnets)
	}
	return err
}

func (j *job) syncNetworkGroups(ctx context.Context, lb *network) error {
	if len(lb.SecurityGroups) == 0 {
		if len(j.spec.groups) > 0 || j.settings.LeaveNodeGroups && !slices.Contains(j.spec.sources, everywhere) {
			return errors.New("access cannot be restricted: a network load balancer made without a security group cannot gain one; recreate the Service")
		}
		return nil
	}
	want, err := j.resolveGroups(ctx, j.spec.groups)
	if err != nil {
		return err
	}
	if len(want) == 0 {
		attached, err := j.securityGroups(ctx, instance.Filter("group-id", lb.SecurityGroups...))
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(attached, j.ownsAttachedGroup); i >= 0 {
			return j.syncOwnGroup(ctx, attached[i])
		}
		// The annotation is gone, and the last security group cannot be taken off.
		own, err := j.ensureOwnGroup(ctx, j.networkGroupName())
		if err != nil {
			return err
		}
		want = []string{own}
	}
	if !sameSet(want, lb.SecurityGroups) {
		_, err = j.elbv2.SetSecurityGroups(ctx, &elbv2.SetSecurityGroupsInput{LoadBalancerArn: lb.LoadBalancerArn, SecurityGroups: want})
	}
	return err
}

// ownsAttachedGroup needs less proof than ownsGroup, as the load balancer ties the group to the Service.
func (j *job) ownsAttachedGroup(group ec2types.SecurityGroup) bool {
	name, prefix := aws.ToString(group.GroupName), j.namePrefix()
	return j.ownsGroup(group) ||
		len(name) == len(prefix)+10 && name[:len(prefix)] == prefix && tagsFromEC2(group.Tags)[j.settings.Cluster.TagKey()] == "owned"
}

func (j *job) syncCrossZone(ctx context.Context, lb *network) error {
	var err error
	out := &elbv2.DescribeLoadBalancerAttributesOutput{}
	if !j.made[*lb.LoadBalancerArn] {
		out, err = j.elbv2.DescribeLoadBalancerAttributes(ctx, &elbv2.DescribeLoadBalancerAttributesInput{LoadBalancerArn: lb.LoadBalancerArn})
	}
	if err != nil {
		return err
	}
	on := slices.ContainsFunc(out.Attributes, func(a types.LoadBalancerAttribute) bool {
		return aws.ToString(a.Key) == crossZoneAttribute && aws.ToString(a.Value) == "true"
	})
	if on != j.spec.crossZone {
		_, err = j.elbv2.ModifyLoadBalancerAttributes(ctx, &elbv2.ModifyLoadBalancerAttributesInput{
			LoadBalancerArn: lb.LoadBalancerArn,
			Attributes:      []types.LoadBalancerAttribute{{Key: aws.String(crossZoneAttribute), Value: aws.String(strconv.FormatBool(j.spec.crossZone))}},
		})
	}
	return err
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

// updateNetwork follows the nodes. Their rules come from the Service, so they wait while it is refused.
func (j *job) updateNetwork(ctx context.Context, lb *network, t targets, specIsSound bool) error {
	var rulesErr error
	if specIsSound {
		rulesErr = j.syncNetworkRules(ctx, lb, t)
	}
	groups, err := j.targetGroups(ctx, lb)
	if err != nil {
		return err
	}
	for _, group := range groups {
		if err := j.registerNetwork(ctx, group, t); err != nil {
			return err
		}
	}
	return rulesErr
}
