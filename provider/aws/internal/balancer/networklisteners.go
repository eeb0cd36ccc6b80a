package balancer

import (
	"cmp"
	"context"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/davit/davit/provider/aws/internal/account"
)

// defaultSSLPolicy is what AWS gives a new TLS listener. One that changes to TLS has to name it.
const defaultSSLPolicy = "ELBSecurityPolicy-2016-08"

// syncNetworkListeners fills each target group before a listener uses it, and empties none.
func (j *job) syncNetworkListeners(ctx context.Context, lb *network, have []types.Listener, groups []types.TargetGroup, t targets) error {
	var used []string
	for _, l := range j.spec.listeners {
		group, err := j.ensureTargetGroup(ctx, groups, l)
		if err != nil {
			return err
		}
		arn := *group.TargetGroupArn
		used = append(used, arn)
		var old types.Listener
		if i := slices.IndexFunc(have, func(old types.Listener) bool { return aws.ToInt32(old.Port) == l.port }); i >= 0 {
			old = have[i]
		}
		err = inOrder(
			func() error { return j.syncTargetGroupAttributes(ctx, l, arn, forwardsTo(old, arn)) },
			func() error { return j.registerNetwork(ctx, group, t) },
			func() error { return j.ensureNetworkListener(ctx, lb, old, l, arn) },
		)
		if err != nil {
			return err
		}
	}
	own := arnsOf(j.ownTargetGroups(groups))
	for _, old := range have {
		wanted := slices.ContainsFunc(j.spec.listeners, func(l listener) bool { return l.port == aws.ToInt32(old.Port) })
		// A listener that leads to someone else's target group is theirs.
		if !wanted && slices.Contains(own, forwardsTo(old, own...)) {
			if _, err := j.elbv2.DeleteListener(ctx, &elbv2.DeleteListenerInput{ListenerArn: old.ListenerArn}); err != nil {
				return err
			}
		}
	}
	_, unused := difference(used, own)
	if err := j.deleteTargetGroups(ctx, unused); err != nil {
		return err
	}
	if len(j.spec.tags) == 0 {
		return nil
	}
	return j.addNetworkTags(ctx, append(used, *lb.LoadBalancerArn), j.lateTags)
}

func (j *job) networkListeners(ctx context.Context, lb *network) ([]types.Listener, error) {
	if j.made[*lb.LoadBalancerArn] {
		return nil, nil
	}
	return account.All(ctx, elbv2.NewDescribeListenersPaginator(j.elbv2, &elbv2.DescribeListenersInput{LoadBalancerArn: lb.LoadBalancerArn}),
		func(page *elbv2.DescribeListenersOutput) []types.Listener { return page.Listeners })
}

// forwardsTo returns a listener's target group or, if it has several with weights, one that is among ours.
func forwardsTo(l types.Listener, ours ...string) string {
	if len(l.DefaultActions) == 0 {
		return ""
	}
	action := l.DefaultActions[0]
	for _, weighted := range cmp.Or(action.ForwardConfig, &types.ForwardActionConfig{}).TargetGroups {
		if arn := aws.ToString(weighted.TargetGroupArn); slices.Contains(ours, arn) {
			return arn
		}
	}
	return aws.ToString(action.TargetGroupArn)
}

// networkListenersOf gives each listener's port and protocols.
func networkListenersOf(listeners []types.Listener, groups []types.TargetGroup) (all []listener) {
	arns := arnsOf(groups)
	for _, l := range listeners {
		if i := slices.Index(arns, forwardsTo(l, arns...)); i >= 0 {
			all = append(all, listener{port: aws.ToInt32(l.Port), front: string(l.Protocol), back: string(groups[i].Protocol)})
		}
	}
	return all
}

// ensureNetworkListener is given the listener that is on the port, or else an empty one.
func (j *job) ensureNetworkListener(ctx context.Context, lb *network, old types.Listener, l listener, group string) error {
	actions := []types.Action{{Type: types.ActionTypeEnumForward, TargetGroupArn: &group}}
	var certificates []types.Certificate
	var policy *string
	if l.certificate != "" {
		certificates = []types.Certificate{{CertificateArn: &l.certificate}}
		if j.spec.sslPolicy != "" {
			policy = &j.spec.sslPolicy
		}
	}
	if old.ListenerArn == nil {
		_, err := j.elbv2.CreateListener(ctx, &elbv2.CreateListenerInput{
			LoadBalancerArn: lb.LoadBalancerArn, Port: &l.port, Protocol: types.ProtocolEnum(l.front),
			DefaultActions: actions, Certificates: certificates, SslPolicy: policy, Tags: j.newTags().forNetwork(),
		})
		return err
	}
	sameCertificate := l.certificate == "" || len(old.Certificates) > 0 && aws.ToString(old.Certificates[0].CertificateArn) == l.certificate
	if string(old.Protocol) == l.front && forwardsTo(old, group) == group && sameCertificate && (policy == nil || *policy == aws.ToString(old.SslPolicy)) {
		return nil
	}
	if l.certificate != "" && old.Protocol != types.ProtocolEnumTls {
		policy = cmp.Or(policy, aws.String(defaultSSLPolicy))
	}
	_, err := j.elbv2.ModifyListener(ctx, &elbv2.ModifyListenerInput{
		ListenerArn: old.ListenerArn, Port: &l.port, Protocol: types.ProtocolEnum(l.front),
		DefaultActions: actions, Certificates: certificates, SslPolicy: policy,
	})
	return err
}
