package balancer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"

	"github.com/davit/davit/provider/aws/internal/account"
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

func (j *job) ensureClassic(ctx context.Context, lb *classic, t targets) (hostname *string, err error) {
	var attached []string
	if lb != nil {
		attached = lb.Subnets
		j.spec.keepListeners(listenersOf(lb))
		j.spec.keepProbe(func(p probe) bool { return j.hasClassicTarget(lb, p) })
	}
	subnets, err := j.subnets(ctx, attached)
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
	admit := sync.OnceValue(func() error { return j.admitClassic(ctx, t, groups[0], groups, len(j.spec.groups) == 0) })
	return lb.DNSName, inOrder(
		func() error { return j.syncClassicGroups(ctx, lb, groups, admit) },
		func() error { return j.syncClassicSubnets(ctx, lb, subnets) },
		func() error { return j.syncClassicListeners(ctx, lb) },
		func() error { return j.syncProxyProtocol(ctx, lb) },
		func() error { return j.syncSSLPolicy(ctx, lb) },
		func() error { return j.syncClassicProbe(ctx, lb) },
		admit,
		func() error { return j.registerClassic(ctx, lb, t) },
		func() error { return j.syncClassicAttributes(ctx) },
		func() error { return j.syncClassicTags(ctx) },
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

// syncClassicGroups has the nodes admit the new groups first and shut out the old ones last, so
// that a failure between the two cuts nothing off.
func (j *job) syncClassicGroups(ctx context.Context, lb *classic, groups []string, admit func() error) error {
	added, dropped := difference(groups, lb.SecurityGroups)
	if len(added)+len(dropped) == 0 {
		return nil
	}
	if err := admit(); err != nil {
		return err
	}
	_, err := j.elb.ApplySecurityGroupsToLoadBalancer(ctx, &elb.ApplySecurityGroupsToLoadBalancerInput{LoadBalancerName: &j.name, SecurityGroups: groups})
	if err != nil {
		return err
	}
	lb.SecurityGroups = groups
	return j.releaseSharedGroups(ctx, dropped)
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

func (j *job) classicTarget(p probe) string {
	return fmt.Sprintf("%s:%d%s", p.protocol, cmp.Or(p.port, j.spec.listeners[0].nodePort), p.path)
}

// hasClassicTarget allows for a protocol in the case that an annotation gave it.
func (j *job) hasClassicTarget(lb *classic, p probe) bool {
	protocol, rest, _ := strings.Cut(aws.ToString(cmp.Or(lb.HealthCheck, &types.HealthCheck{}).Target), ":")
	return strings.ToUpper(protocol)+":"+rest == j.classicTarget(p)
}

func (j *job) syncClassicProbe(ctx context.Context, lb *classic) error {
	p := j.spec.probe
	if have := lb.HealthCheck; j.hasClassicTarget(lb, p) &&
		aws.ToInt32(have.Interval) == p.interval && aws.ToInt32(have.Timeout) == p.timeout &&
		aws.ToInt32(have.HealthyThreshold) == p.up && aws.ToInt32(have.UnhealthyThreshold) == p.down {
		return nil
	}
	_, err := j.elb.ConfigureHealthCheck(ctx, &elb.ConfigureHealthCheckInput{LoadBalancerName: &j.name, HealthCheck: &types.HealthCheck{
		Target: aws.String(j.classicTarget(p)), Interval: &p.interval, Timeout: &p.timeout, HealthyThreshold: &p.up, UnhealthyThreshold: &p.down,
	}})
	return err
}

// admitAttachedGroup opens the way to the targets for the security groups that the load balancer has now.
func (j *job) admitAttachedGroup(ctx context.Context, lb *classic, t targets) error {
	groups, err := j.securityGroups(ctx)
	if err != nil {
		return err
	}
	var admitted []string
	for _, group := range groups {
		if aws.ToString(group.GroupName) == j.classicGroupName() && slices.Contains(lb.SecurityGroups, *group.GroupId) {
			return j.admitClassic(ctx, t, *group.GroupId, lb.SecurityGroups, true)
		}
		for _, r := range rulesOf(group) {
			if r.protocol == anyProtocol && j.settings.Cluster.Marks(group.Tags) {
				admitted = append(admitted, r.source)
			}
		}
	}
	// The annotation may name groups that were never attached. Then one that other nodes admit will do.
	given, err := j.resolveGroups(ctx, j.spec.groups)
	for _, source := range slices.Concat(given[:min(1, len(given))], admitted) {
		if slices.Contains(lb.SecurityGroups, source) {
			return j.admitClassic(ctx, t, source, lb.SecurityGroups, false)
		}
	}
	return err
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
	return t.register(registered, func(ids []string) error {
		_, err := j.elb.RegisterInstancesWithLoadBalancer(ctx, &elb.RegisterInstancesWithLoadBalancerInput{LoadBalancerName: &j.name, Instances: named(ids)})
		return err
	}, func(ids []string) error {
		_, err := j.elb.DeregisterInstancesFromLoadBalancer(ctx, &elb.DeregisterInstancesFromLoadBalancerInput{LoadBalancerName: &j.name, Instances: named(ids)})
		return err
	})
}
