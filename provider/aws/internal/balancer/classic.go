package balancer

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"

	"github.com/davit/davit/provider/aws/internal/account"
	"github.com/davit/davit/provider/aws/internal/instance"
)

type classic = types.LoadBalancerDescription

// findClassic returns nil if there is none.
func (j *job) findClassic(ctx context.Context) (*classic, error) {
	out, err := j.elb.DescribeLoadBalancers(ctx, &elb.DescribeLoadBalancersInput{LoadBalancerNames: []string{j.name}})
	if err != nil || len(out.LoadBalancerDescriptions) == 0 {
		return nil, account.Ignore(err, "LoadBalancerNotFound")
	}
	return &out.LoadBalancerDescriptions[0], nil
}

func (j *job) ensureClassic(ctx context.Context, t targets) (hostname *string, err error) {
	lb, other, err := j.findEither(ctx)
	switch {
	case err != nil:
		return nil, err
	case other != nil:
		return nil, errKindChanged
	case lb != nil:
		if err := j.checkScheme(aws.ToString(lb.Scheme)); err != nil {
			return nil, err
		}
	}
	subnets, err := j.subnets(ctx)
	if err != nil {
		return nil, err
	}
	groups, err := j.classicGroups(ctx)
	if err != nil {
		return nil, err
	}
	if lb == nil {
		if lb, err = j.createClassic(ctx, subnets, groups); err != nil {
			return nil, err
		}
	}
	return lb.DNSName, inOrder(
		func() error { return j.syncClassicGroups(ctx, lb, groups) },
		func() error { return j.syncClassicSubnets(ctx, lb, subnets) },
		func() error { return j.syncClassicListeners(ctx, lb) },
		func() error { return j.syncProxyProtocol(ctx, lb) },
		func() error { return j.syncSSLPolicy(ctx, lb) },
		func() error { return j.syncClassicAttributes(ctx) },
		func() error { return j.syncClassicProbe(ctx, lb) },
		func() error { return j.syncClassicTags(ctx) },
		func() error { return j.admitClassic(ctx, t, groups[0], len(j.spec.groups) == 0) },
		func() error { return j.registerClassic(ctx, lb, t) },
	)
}

// inOrder runs steps until one fails.
func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// classicGroups lists the load balancer's security groups. Nodes admit the first.
func (j *job) classicGroups(ctx context.Context) ([]string, error) {
	groups, err := j.resolveGroups(ctx, slices.Concat(j.spec.groups, j.spec.extraGroups))
	if err != nil || len(j.spec.groups) > 0 {
		return groups, err
	}
	own, err := j.ensureOwnGroup(ctx, j.classicGroupName())
	return slices.Concat([]string{own}, groups), err
}

func (j *job) createClassic(ctx context.Context, subnets []ec2types.Subnet, groups []string) (*classic, error) {
	input := &elb.CreateLoadBalancerInput{
		LoadBalancerName: &j.name, Listeners: classicListeners(j.spec.listeners),
		Subnets: subnetIDs(subnets), SecurityGroups: groups, Tags: j.newTags().forClassic(),
	}
	if j.spec.internal {
		input.Scheme = aws.String("internal")
	}
	out, err := j.elb.CreateLoadBalancer(ctx, input)
	if err != nil {
		return nil, err
	}
	j.made[j.name] = true
	lb := &classic{DNSName: out.DNSName, Subnets: input.Subnets, SecurityGroups: groups}
	for _, l := range input.Listeners {
		lb.ListenerDescriptions = append(lb.ListenerDescriptions, types.ListenerDescription{Listener: &l})
	}
	return lb, nil
}

func (j *job) syncClassicGroups(ctx context.Context, lb *classic, groups []string) error {
	added, dropped := difference(groups, lb.SecurityGroups)
	if len(added)+len(dropped) == 0 {
		return nil
	}
	if err := j.releaseSharedGroups(ctx, dropped); err != nil {
		return err
	}
	_, err := j.elb.ApplySecurityGroupsToLoadBalancer(ctx, &elb.ApplySecurityGroupsToLoadBalancerInput{LoadBalancerName: &j.name, SecurityGroups: groups})
	return err
}

// syncClassicSubnets adds new zones first, as a zone holds one subnet and the last cannot be detached.
func (j *job) syncClassicSubnets(ctx context.Context, lb *classic, subnets []ec2types.Subnet) error {
	missing, extra := difference(subnetIDs(subnets), lb.Subnets)
	attach := func(zoneTaken bool) error {
		ids := subnetIDs(slices.DeleteFunc(slices.Clone(subnets), func(s ec2types.Subnet) bool {
			return !slices.Contains(missing, *s.SubnetId) || slices.Contains(lb.AvailabilityZones, *s.AvailabilityZone) != zoneTaken
		}))
		if len(ids) == 0 {
			return nil
		}
		_, err := j.elb.AttachLoadBalancerToSubnets(ctx, &elb.AttachLoadBalancerToSubnetsInput{LoadBalancerName: &j.name, Subnets: ids})
		return err
	}
	if err := attach(false); err != nil {
		return err
	}
	if len(extra) > 0 {
		if _, err := j.elb.DetachLoadBalancerFromSubnets(ctx, &elb.DetachLoadBalancerFromSubnetsInput{LoadBalancerName: &j.name, Subnets: extra}); err != nil {
			return err
		}
	}
	return attach(true)
}

func (j *job) classicAttributes(ctx context.Context) (*types.LoadBalancerAttributes, error) {
	if j.made[j.name] {
		return &types.LoadBalancerAttributes{}, nil
	}
	out, err := j.elb.DescribeLoadBalancerAttributes(ctx, &elb.DescribeLoadBalancerAttributesInput{LoadBalancerName: &j.name})
	if err != nil {
		return nil, err
	}
	return cmp.Or(out.LoadBalancerAttributes, &types.LoadBalancerAttributes{}), nil
}

// syncClassicAttributes leaves alone those that no supported annotation sets, such as access logs.
func (j *job) syncClassicAttributes(ctx context.Context) error {
	have, err := j.classicAttributes(ctx)
	if err != nil {
		return err
	}
	s := j.spec
	crossZone := cmp.Or(have.CrossZoneLoadBalancing, &types.CrossZoneLoadBalancing{}).Enabled
	idle := aws.ToInt32(cmp.Or(have.ConnectionSettings, &types.ConnectionSettings{}).IdleTimeout)
	draining := cmp.Or(have.ConnectionDraining, &types.ConnectionDraining{})
	drainTimeout := aws.ToInt32(draining.Timeout)
	if crossZone == s.crossZone && idle == s.idleTimeout && draining.Enabled == s.draining && cmp.Or(s.drainTimeout, drainTimeout) == drainTimeout {
		return nil
	}
	_, err = j.elb.ModifyLoadBalancerAttributes(ctx, &elb.ModifyLoadBalancerAttributesInput{
		LoadBalancerName: &j.name,
		LoadBalancerAttributes: &types.LoadBalancerAttributes{
			CrossZoneLoadBalancing: &types.CrossZoneLoadBalancing{Enabled: s.crossZone},
			ConnectionSettings:     &types.ConnectionSettings{IdleTimeout: &s.idleTimeout},
			ConnectionDraining:     &types.ConnectionDraining{Enabled: s.draining, Timeout: aws.Int32(cmp.Or(s.drainTimeout, drainTimeout, 300))},
		},
	})
	return err
}

func (j *job) syncClassicProbe(ctx context.Context, lb *classic) error {
	p := j.spec.probe
	target := fmt.Sprintf("%s:%d%s", p.protocol, cmp.Or(p.port, j.spec.listeners[0].nodePort), p.path)
	if have := lb.HealthCheck; have != nil && aws.ToString(have.Target) == target &&
		aws.ToInt32(have.Interval) == p.interval && aws.ToInt32(have.Timeout) == p.timeout &&
		aws.ToInt32(have.HealthyThreshold) == p.up && aws.ToInt32(have.UnhealthyThreshold) == p.down {
		return nil
	}
	_, err := j.elb.ConfigureHealthCheck(ctx, &elb.ConfigureHealthCheckInput{LoadBalancerName: &j.name, HealthCheck: &types.HealthCheck{
		Target: &target, Interval: &p.interval, Timeout: &p.timeout, HealthyThreshold: &p.up, UnhealthyThreshold: &p.down,
	}})
	return err
}

// syncClassicTargets follows the nodes, with the security groups that the load balancer has now.
func (j *job) syncClassicTargets(ctx context.Context, lb *classic, t targets) error {
	own, err := j.securityGroups(ctx, instance.Filter("group-name", j.classicGroupName()))
	if err != nil {
		return err
	}
	given, err := j.resolveGroups(ctx, j.spec.groups)
	switch {
	case len(own) > 0 && slices.Contains(lb.SecurityGroups, *own[0].GroupId):
		err = j.admitClassic(ctx, t, *own[0].GroupId, true)
	case len(given) > 0 && slices.Contains(lb.SecurityGroups, given[0]):
		err = j.admitClassic(ctx, t, given[0], false)
	}
	return cmp.Or(j.registerClassic(ctx, lb, t), err)
}

func (j *job) registerClassic(ctx context.Context, lb *classic, t targets) error {
	var registered []string
	for _, in := range lb.Instances {
		registered = append(registered, aws.ToString(in.InstanceId))
	}
	named := func(ids []string) (instances []types.Instance) {
		for _, id := range ids {
			instances = append(instances, types.Instance{InstanceId: &id})
		}
		return instances
	}
	add, remove := t.changes(registered)
	for ids := range slices.Chunk(add, targetsPerCall) {
		if _, err := j.elb.RegisterInstancesWithLoadBalancer(ctx, &elb.RegisterInstancesWithLoadBalancerInput{LoadBalancerName: &j.name, Instances: named(ids)}); err != nil {
			return err
		}
	}
	for ids := range slices.Chunk(remove, targetsPerCall) {
		if _, err := j.elb.DeregisterInstancesFromLoadBalancer(ctx, &elb.DeregisterInstancesFromLoadBalancerInput{LoadBalancerName: &j.name, Instances: named(ids)}); err != nil {
			return err
		}
	}
	return nil
}
