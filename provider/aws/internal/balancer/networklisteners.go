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

const targetsPerCall = 100

// syncNetworkListeners fills each target group before a listener uses it, and empties none.
func (j *job) syncNetworkListeners(ctx context.Context, lb *network, t targets) error {
	groups, err := j.targetGroups(ctx, lb)
	if err != nil {
		return err
	}
	have, err := j.networkListeners(ctx, lb)
	if err != nil {
		return err
	}
	var used []string
	for _, l := range j.spec.listeners {
		group, err := j.ensureTargetGroup(ctx, groups, l)
		if err != nil {
			return err
		}
		used = append(used, *group.TargetGroupArn)
		if err := j.registerNetwork(ctx, group, t); err != nil {
			return err
		}
		if err := j.ensureNetworkListener(ctx, lb, have, l, *group.TargetGroupArn); err != nil {
			return err
		}
	}
	for _, old := range have {
		wanted := slices.ContainsFunc(j.spec.listeners, func(l listener) bool { return l.port == aws.ToInt32(old.Port) })
		// A listener that leads to someone else's target group is theirs.
		if !wanted && slices.Contains(arnsOf(groups), forwardsTo(old)) {
			if _, err := j.elbv2.DeleteListener(ctx, &elbv2.DeleteListenerInput{ListenerArn: old.ListenerArn}); err != nil {
				return err
			}
		}
	}
	_, unused := difference(used, arnsOf(groups))
	if err := j.deleteTargetGroups(ctx, unused); err != nil {
		return err
	}
	return j.syncNetworkTags(ctx, j.spec.tags, append(used, *lb.LoadBalancerArn)...)
}

func (j *job) networkListeners(ctx context.Context, lb *network) ([]types.Listener, error) {
	if j.made[*lb.LoadBalancerArn] {
		return nil, nil
	}
	return account.All(ctx, elbv2.NewDescribeListenersPaginator(j.elbv2, &elbv2.DescribeListenersInput{LoadBalancerArn: lb.LoadBalancerArn}),
		func(page *elbv2.DescribeListenersOutput) []types.Listener { return page.Listeners })
}

func forwardsTo(l types.Listener) string {
	if len(l.DefaultActions) == 0 {
		return ""
	}
	return aws.ToString(l.DefaultActions[0].TargetGroupArn)
}

func (j *job) ensureNetworkListener(ctx context.Context, lb *network, have []types.Listener, l listener, group string) error {
	actions := []types.Action{{Type: types.ActionTypeEnumForward, TargetGroupArn: &group}}
	var certificates []types.Certificate
	var policy *string
	if l.certificate != "" {
		certificates = []types.Certificate{{CertificateArn: &l.certificate}}
		if j.spec.sslPolicy != "" {
			policy = &j.spec.sslPolicy
		}
	}
	i := slices.IndexFunc(have, func(old types.Listener) bool { return aws.ToInt32(old.Port) == l.port })
	if i < 0 {
		_, err := j.elbv2.CreateListener(ctx, &elbv2.CreateListenerInput{
			LoadBalancerArn: lb.LoadBalancerArn, Port: &l.port, Protocol: types.ProtocolEnum(l.front),
			DefaultActions: actions, Certificates: certificates, SslPolicy: policy, Tags: j.newTags().forNetwork(),
		})
		return err
	}
	old := have[i]
	sameCertificate := l.certificate == "" || len(old.Certificates) > 0 && aws.ToString(old.Certificates[0].CertificateArn) == l.certificate
	if string(old.Protocol) == l.front && forwardsTo(old) == group && sameCertificate && (policy == nil || *policy == aws.ToString(old.SslPolicy)) {
		return nil
	}
	_, err := j.elbv2.ModifyListener(ctx, &elbv2.ModifyListenerInput{
		ListenerArn: old.ListenerArn, Port: &l.port, Protocol: types.ProtocolEnum(l.front),
		DefaultActions: actions, Certificates: certificates, SslPolicy: policy,
	})
	return err
}

// targetGroups lists a load balancer's own target groups or, given nil, every cluster's in the region.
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
		name := aws.ToString(g.TargetGroupName)
		return !strings.HasPrefix(name, j.namePrefix()) && !strings.HasPrefix(name, "k8s-tg-")
	}), account.Ignore(err, "TargetGroupNotFound")
}

func arnsOf(groups []types.TargetGroup) (arns []string) {
	for _, group := range groups {
		arns = append(arns, aws.ToString(group.TargetGroupArn))
	}
	return arns
}

func (j *job) targetGroupName(l listener) string {
	id := fmt.Sprintf("%s%s%s%d%d%sinstance%s%d", j.settings.Cluster, j.service.Namespace, j.service.Name,
		l.port, l.nodePort, l.back, j.spec.probe.protocol, j.spec.probe.interval)
	return fmt.Sprintf("%s%.5x", j.namePrefix(), sha1.Sum([]byte(id)))
}

// ensureTargetGroup adopts the one on the listener's node port, whatever its name.
func (j *job) ensureTargetGroup(ctx context.Context, attached []types.TargetGroup, l listener) (types.TargetGroup, error) {
	if i := slices.IndexFunc(attached, func(g types.TargetGroup) bool {
		return aws.ToInt32(g.Port) == l.nodePort && string(g.Protocol) == l.back
	}); i >= 0 {
		return attached[i], j.syncNetworkProbe(ctx, attached[i])
	}
	// An interrupted sync may have made it without attaching it.
	name := j.targetGroupName(l)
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

func (j *job) syncNetworkProbe(ctx context.Context, group types.TargetGroup) error {
	want := j.spec.probe
	have := probe{
		protocol: string(group.HealthCheckProtocol), interval: aws.ToInt32(group.HealthCheckIntervalSeconds),
		up: aws.ToInt32(group.HealthyThresholdCount), down: aws.ToInt32(group.UnhealthyThresholdCount),
	}
	if port, err := strconv.ParseInt(aws.ToString(group.HealthCheckPort), 10, 32); err == nil {
		have.port = int32(port)
	}
	if want.path != "" {
		have.path = aws.ToString(group.HealthCheckPath)
	}
	if want.timeout != 0 {
		have.timeout = aws.ToInt32(group.HealthCheckTimeoutSeconds)
	}
	if have == want {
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
	add, remove := t.changes(registered)
	for ids := range slices.Chunk(add, targetsPerCall) {
		if _, err := j.elbv2.RegisterTargets(ctx, &elbv2.RegisterTargetsInput{TargetGroupArn: group.TargetGroupArn, Targets: named(ids)}); err != nil {
			return err
		}
	}
	for ids := range slices.Chunk(remove, targetsPerCall) {
		if _, err := j.elbv2.DeregisterTargets(ctx, &elbv2.DeregisterTargetsInput{TargetGroupArn: group.TargetGroupArn, Targets: named(ids)}); err != nil {
			return err
		}
	}
	return nil
}

func (j *job) deleteTargetGroups(ctx context.Context, arns []string) error {
	for _, arn := range arns {
		if _, err := j.elbv2.DeleteTargetGroup(ctx, &elbv2.DeleteTargetGroupInput{TargetGroupArn: &arn}); account.Ignore(err, "TargetGroupNotFound") != nil {
			return err
		}
	}
	return nil
}
