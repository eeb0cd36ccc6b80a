package balancer

import (
	"cmp"
	"context"
	"crypto/sha1"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/davit/davit/provider/aws/internal/account"
)

// targetGroups lists a load balancer's target groups or, given nil, the region's, that have the
// Service's name or lead to one of its node ports.
func (j *job) targetGroups(ctx context.Context, lb *network) ([]types.TargetGroup, error) {
	input := &elbv2.DescribeTargetGroupsInput{}
	if lb != nil {
		if j.made[*lb.LoadBalancerArn] {
			return nil, nil
		}
		input.LoadBalancerArn = lb.LoadBalancerArn
	}
	groups, err := account.All(ctx, elbv2.NewDescribeTargetGroupsPaginator(j.elbv2, input),
		func(page *elbv2.DescribeTargetGroupsOutput) []types.TargetGroup { return page.TargetGroups })
	return slices.DeleteFunc(groups, func(g types.TargetGroup) bool {
		toNodePort := slices.ContainsFunc(j.spec.listeners, func(l listener) bool { return l.nodePort == aws.ToInt32(g.Port) })
		return !j.namesTargetGroup(g) && (!toNodePort || g.TargetType != types.TargetTypeEnumInstance)
	}), account.Ignore(err, "TargetGroupNotFound")
}

func (j *job) namesTargetGroup(g types.TargetGroup) bool {
	name := aws.ToString(g.TargetGroupName)
	return strings.HasPrefix(name, j.namePrefix()) || strings.HasPrefix(name, "k8s-tg-")
}

// ownTargetGroups keeps those that a cloud controller named. Only they are ever deleted.
func (j *job) ownTargetGroups(groups []types.TargetGroup) []types.TargetGroup {
	return slices.DeleteFunc(slices.Clone(groups), func(g types.TargetGroup) bool { return !j.namesTargetGroup(g) })
}

func arnsOf(groups []types.TargetGroup) (arns []string) {
	for _, group := range groups {
		arns = append(arns, aws.ToString(group.TargetGroupArn))
	}
	return arns
}

// nativeMark stands for the first digit of the digest in the names of a native load balancer's
// target groups. A tag would not do, as cloud-provider-aws's role cannot read tags.
const nativeMark = "x"

// isNative reports whether a load balancer has never been another program's.
func (j *job) isNative(listeners []types.Listener, groups []types.TargetGroup) bool {
	if len(groups) == 0 {
		return len(listeners) == 0
	}
	return !slices.ContainsFunc(groups, func(g types.TargetGroup) bool {
		digits, marked := strings.CutPrefix(aws.ToString(g.TargetGroupName), j.namePrefix()+nativeMark)
		return !marked || len(digits) != 9
	})
}

func (j *job) targetGroupName(l listener, native bool) string {
	id := fmt.Sprintf("%s%s%s%d%d%sinstance%s%d", j.settings.Cluster, j.service.Namespace, j.service.Name,
		l.port, l.nodePort, l.back, j.spec.probe.protocol, j.spec.probe.interval)
	digest := fmt.Sprintf("%.5x", sha1.Sum([]byte(id)))
	if native {
		digest = nativeMark + digest[1:]
	}
	return j.namePrefix() + digest
}

// ensureTargetGroup adopts the one on the listener's node port, whatever its name.
func (j *job) ensureTargetGroup(ctx context.Context, attached []types.TargetGroup, l listener) (types.TargetGroup, error) {
	if i := slices.IndexFunc(attached, func(g types.TargetGroup) bool {
		return aws.ToInt32(g.Port) == l.nodePort && string(g.Protocol) == l.back
	}); i >= 0 {
		return attached[i], j.syncNetworkProbe(ctx, attached[i])
	}
	// An interrupted sync may have made it without attaching it.
	name := j.targetGroupName(l, j.native)
	found, err := j.elbv2.DescribeTargetGroups(ctx, &elbv2.DescribeTargetGroupsInput{Names: []string{name}})
	if err == nil && len(found.TargetGroups) > 0 {
		return found.TargetGroups[0], j.syncNetworkProbe(ctx, found.TargetGroups[0])
	}
	if err = account.Ignore(err, "TargetGroupNotFound"); err != nil {
		return types.TargetGroup{}, err
	}
	check := j.spec.probe.forNetwork()
	out, err := j.elbv2.CreateTargetGroup(ctx, &elbv2.CreateTargetGroupInput{
		Name: &name, VpcId: &j.settings.VPC, Port: &l.nodePort, Protocol: types.ProtocolEnum(l.back),
		TargetType: types.TargetTypeEnumInstance, Tags: j.newTags().forNetwork(),
		HealthCheckProtocol: check.HealthCheckProtocol, HealthCheckPort: check.HealthCheckPort, HealthCheckPath: check.HealthCheckPath,
		HealthCheckIntervalSeconds: check.HealthCheckIntervalSeconds, HealthCheckTimeoutSeconds: check.HealthCheckTimeoutSeconds,
		HealthyThresholdCount: check.HealthyThresholdCount, UnhealthyThresholdCount: check.UnhealthyThresholdCount,
	})
	if err != nil || len(out.TargetGroups) == 0 {
		return types.TargetGroup{}, cmp.Or(err, errors.New("CreateTargetGroup returned no target group"))
	}
	j.made[*out.TargetGroups[0].TargetGroupArn] = true
	return out.TargetGroups[0], nil
}

func (p probe) forNetwork() *elbv2.ModifyTargetGroupInput {
	check := &elbv2.ModifyTargetGroupInput{
		HealthCheckProtocol: types.ProtocolEnum(p.protocol), HealthCheckPort: aws.String("traffic-port"),
		HealthCheckIntervalSeconds: &p.interval, HealthyThresholdCount: &p.up, UnhealthyThresholdCount: &p.down,
	}
	if p.port != 0 {
		check.HealthCheckPort = aws.String(strconv.Itoa(int(p.port)))
	}
	if p.path != "" {
		check.HealthCheckPath = &p.path
	}
	if p.timeout != 0 {
		check.HealthCheckTimeoutSeconds = &p.timeout
	}
	return check
}

func probeOf(group types.TargetGroup) probe {
	p := probe{
		protocol: string(group.HealthCheckProtocol),
		interval: aws.ToInt32(group.HealthCheckIntervalSeconds), timeout: aws.ToInt32(group.HealthCheckTimeoutSeconds),
		up: aws.ToInt32(group.HealthyThresholdCount), down: aws.ToInt32(group.UnhealthyThresholdCount),
	}
	if port, err := strconv.ParseInt(aws.ToString(group.HealthCheckPort), 10, 32); err == nil {
		p.port = int32(port)
	}
	if p.protocol != "TCP" {
		p.path = aws.ToString(group.HealthCheckPath)
	}
	return p
}

func (p probe) sameAim(other probe) bool {
	return p.protocol == other.protocol && p.port == other.port && p.path == other.path
}

func (j *job) keepNetworkProbe(groups []types.TargetGroup) {
	j.spec.keepProbe(func(p probe) bool {
		return slices.ContainsFunc(groups, func(g types.TargetGroup) bool { return probeOf(g).sameAim(p) })
	})
}

func (j *job) syncNetworkProbe(ctx context.Context, group types.TargetGroup) error {
	want, have := j.spec.probe, probeOf(group)
	changed := !have.sameAim(want) || have.interval != want.interval || have.up != want.up ||
		have.down != want.down && j.mayApply("healthcheck-unhealthy-threshold") ||
		want.timeout != 0 && have.timeout != want.timeout && j.mayApply("healthcheck-timeout")
	if !changed {
		return nil
	}
	input := want.forNetwork()
	input.TargetGroupArn = group.TargetGroupArn
	_, err := j.elbv2.ModifyTargetGroup(ctx, input)
	return err
}

func (j *job) registeredIn(ctx context.Context, group types.TargetGroup) (registered []string, err error) {
	if j.made[*group.TargetGroupArn] {
		return nil, nil
	}
	out, err := j.elbv2.DescribeTargetHealth(ctx, &elbv2.DescribeTargetHealthInput{TargetGroupArn: group.TargetGroupArn})
	if err != nil {
		return nil, err
	}
	for _, d := range out.TargetHealthDescriptions {
		if d.Target != nil && (d.TargetHealth == nil || d.TargetHealth.Reason != types.TargetHealthReasonEnumDeregistrationInProgress) {
			registered = append(registered, aws.ToString(d.Target.Id))
		}
	}
	return registered, nil
}

func (j *job) registerNetwork(ctx context.Context, group types.TargetGroup, t targets) error {
	registered, err := j.registeredIn(ctx, group)
	if err != nil {
		return err
	}
	named := func(ids []string) (all []types.TargetDescription) {
		for _, id := range ids {
			all = append(all, types.TargetDescription{Id: &id, Port: group.Port})
		}
		return all
	}
	return t.register(registered, func(ids []string) error {
		_, err := j.elbv2.RegisterTargets(ctx, &elbv2.RegisterTargetsInput{TargetGroupArn: group.TargetGroupArn, Targets: named(ids)})
		return err
	}, func(ids []string) error {
		_, err := j.elbv2.DeregisterTargets(ctx, &elbv2.DeregisterTargetsInput{TargetGroupArn: group.TargetGroupArn, Targets: named(ids)})
		return err
	})
}

// registerInAll goes on after a failure, so that a full group leaves no departed node in the others.
func (j *job) registerInAll(ctx context.Context, groups []types.TargetGroup, t targets) error {
	var faults []error
	for _, group := range groups {
		faults = append(faults, j.registerNetwork(ctx, group, t))
	}
	return errors.Join(faults...)
}

func (j *job) deleteTargetGroups(ctx context.Context, arns []string) error {
	for _, arn := range arns {
		if _, err := j.elbv2.DeleteTargetGroup(ctx, &elbv2.DeleteTargetGroupInput{TargetGroupArn: &arn}); account.Ignore(err, "TargetGroupNotFound") != nil {
			return err
		}
	}
	return nil
}
