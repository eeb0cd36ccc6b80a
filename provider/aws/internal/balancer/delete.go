package balancer

import (
	"context"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/provider/aws/internal/account"
)

// GetLoadBalancer says that the load balancer exists while any part of it does, as the service
// controller only cleans up what exists.
func (m *Manager) GetLoadBalancer(ctx context.Context, clusterName string, service *corev1.Service) (*corev1.LoadBalancerStatus, bool, error) {
	if elsewhere(service) {
		return nil, false, nil
	}
	j := m.job(clusterName, service)
	j.spec, _ = readSpec(service, m.settings)
	lb, err := j.find(ctx)
	if err != nil {
		return nil, false, err
	}
	if lb.exists() {
		return status(lb.hostname()), true, nil
	}
	strays, err := j.strayTargetGroups(ctx)
	if err != nil {
		return nil, false, err
	}
	groups, err := j.securityGroups(ctx)
	if err != nil {
		return nil, false, err
	}
	remains := len(strays) > 0 || slices.ContainsFunc(groups, func(g ec2types.SecurityGroup) bool {
		return j.ownsGroup(g) || !m.settings.LeaveNodeGroups && slices.ContainsFunc(rulesOf(g), j.staleNetworkRules(g, nil))
	})
	return &corev1.LoadBalancerStatus{}, remains, nil
}

// EnsureLoadBalancerDeleted removes every part. Each can be found without the load balancer, so it
// may be interrupted anywhere. It never waits: a part still in use is an error, and is retried.
func (m *Manager) EnsureLoadBalancerDeleted(ctx context.Context, clusterName string, service *corev1.Service) error {
	if elsewhere(service) {
		return nil
	}
	j := m.job(clusterName, service)
	j.spec, _ = readSpec(service, m.settings)
	m.histories.Delete(service.UID)
	return inOrder(
		func() error { return j.deleteClassic(ctx) },
		func() error { return j.deleteNetwork(ctx) },
		func() error {
			strays, err := j.strayTargetGroups(ctx)
			if err != nil {
				return err
			}
			return j.deleteTargetGroups(ctx, strays)
		},
		func() error { return j.deleteSecurityGroups(ctx) },
	)
}

func (j *job) deleteClassic(ctx context.Context) error {
	lb, err := j.findClassic(ctx)
	if lb == nil {
		return err
	}
	if err := j.releaseSharedGroups(ctx, lb.SecurityGroups); err != nil {
		return err
	}
	_, err = j.elb.DeleteLoadBalancer(ctx, &elb.DeleteLoadBalancerInput{LoadBalancerName: &j.name})
	return err
}

// releaseSharedGroups revokes the rules that davit made for users' security groups, unless another
// load balancer has the group too.
func (j *job) releaseSharedGroups(ctx context.Context, ids []string) error {
	ours := func(r rule) bool { return r.description == sharedGroupMark && slices.Contains(ids, r.source) }
	return j.editNodeGroups(ctx, targets{}, func(group ec2types.SecurityGroup, _ bool) error {
		if !slices.ContainsFunc(rulesOf(group), ours) {
			return nil
		}
		all, err := account.All(ctx, elb.NewDescribeLoadBalancersPaginator(j.elb, &elb.DescribeLoadBalancersInput{}),
			func(page *elb.DescribeLoadBalancersOutput) []classic { return page.LoadBalancerDescriptions })
		if err != nil {
			return err
		}
		return j.syncRules(ctx, group, nil, func(r rule) bool {
			return ours(r) && !slices.ContainsFunc(all, func(lb classic) bool {
				return aws.ToString(lb.LoadBalancerName) != j.name && slices.Contains(lb.SecurityGroups, r.source)
			})
		})
	})
}

// deleteNetwork first tags the adopted parts that only the load balancer ties to the Service.
func (j *job) deleteNetwork(ctx context.Context) error {
	lb, err := j.findNetwork(ctx)
	if lb == nil {
		return err
	}
	groups, err := j.targetGroups(ctx, lb)
	if err != nil {
		return err
	}
	groups = j.ownTargetGroups(groups)
	return inOrder(
		func() error { return j.addNetworkTags(ctx, arnsOf(groups), j.ownerTags().lackedBy) },
		func() error { return j.claimAttachedGroups(ctx, lb) },
		func() error { return j.deleteListeners(ctx, lb) },
		func() error { return j.deleteTargetGroups(ctx, arnsOf(groups)) },
		func() error {
			_, err := j.elbv2.DeleteLoadBalancer(ctx, &elbv2.DeleteLoadBalancerInput{LoadBalancerArn: lb.LoadBalancerArn})
			return err
		},
	)
}

// deleteListeners frees the target groups at once, unless the load balancer is protected from deletion.
func (j *job) deleteListeners(ctx context.Context, lb *network) error {
	have, err := j.networkAttributes(ctx, lb)
	if err != nil {
		return err
	}
	if have["deletion_protection.enabled"] == "true" {
		return fmt.Errorf("load balancer %s has deletion protection", j.name)
	}
	listeners, err := j.networkListeners(ctx, lb)
	if err != nil {
		return err
	}
	for _, l := range listeners {
		if _, err := j.elbv2.DeleteListener(ctx, &elbv2.DeleteListenerInput{ListenerArn: l.ListenerArn}); account.Ignore(err, "ListenerNotFound") != nil {
			return err
		}
	}
	return nil
}

func (j *job) claimAttachedGroups(ctx context.Context, lb *network) error {
	own, err := j.ownAttachedGroups(ctx, lb)
	if err != nil {
		return err
	}
	for _, group := range own {
		if !j.ownsGroup(group) {
			if _, err := j.ec2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: []string{*group.GroupId}, Tags: j.ownerTags().forEC2()}); err != nil {
				return err
			}
		}
	}
	return nil
}

// strayTargetGroups lists the Service's target groups in the VPC, once its load balancer is gone.
func (j *job) strayTargetGroups(ctx context.Context) (arns []string, err error) {
	groups, err := j.targetGroups(ctx, nil)
	if err != nil {
		return nil, err
	}
	groups = slices.DeleteFunc(j.ownTargetGroups(groups), func(g elbv2types.TargetGroup) bool {
		return aws.ToString(g.VpcId) != j.settings.VPC || len(g.LoadBalancerArns) > 0
	})
	tagged, err := j.networkTags(ctx, arnsOf(groups))
	if err != nil {
		return nil, err
	}
	for _, g := range groups {
		name := aws.ToString(g.TargetGroupName)
		named := slices.ContainsFunc(j.spec.listeners, func(l listener) bool {
			return name == j.targetGroupName(l, true) || name == j.targetGroupName(l, false)
		})
		if named || len(j.ownerTags().lackedBy(tagged[*g.TargetGroupArn])) == 0 {
			arns = append(arns, *g.TargetGroupArn)
		}
	}
	return arns, nil
}

func (j *job) deleteSecurityGroups(ctx context.Context) error {
	groups, err := j.securityGroups(ctx)
	if err != nil {
		return err
	}
	var own []string
	for _, group := range groups {
		if j.ownsGroup(group) {
			own = append(own, *group.GroupId)
		}
	}
	err = j.editNodeGroups(ctx, targets{}, func(group ec2types.SecurityGroup, _ bool) error {
		stale := j.staleNetworkRules(group, nil)
		return j.syncRules(ctx, group, nil, func(r rule) bool {
			return stale(r) || r.protocol == anyProtocol && r.description == "" && slices.Contains(own, r.source)
		})
	})
	if err != nil {
		return err
	}
	for _, id := range own {
		_, err := j.ec2.DeleteSecurityGroup(ctx, &ec2.DeleteSecurityGroupInput{GroupId: &id})
		if account.HasCode(err, "DependencyViolation") {
			return fmt.Errorf("security group %s is still in use, as it is for a while after its load balancer, or by a rule that is not davit's: %w", id, err)
		}
		if account.Ignore(err, "InvalidGroup.NotFound") != nil {
			return err
		}
	}
	return nil
}
