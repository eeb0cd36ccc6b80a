package balancer

import (
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"

	"github.com/davit/davit/provider/aws/internal/account"
)

const (
	proxyProtocolPolicy = "k8s-proxyprotocol-enabled"
	sslPolicyPrefix     = "k8s-SSLNegotiationPolicy-"
)

func classicListeners(listeners []listener) (all []types.Listener) {
	for _, l := range listeners {
		out := types.Listener{LoadBalancerPort: l.port, Protocol: &l.front, InstancePort: &l.nodePort, InstanceProtocol: &l.back}
		if l.certificate != "" {
			out.SSLCertificateId = &l.certificate
		}
		all = append(all, out)
	}
	return all
}

func listenersOf(lb *classic) (all []listener) {
	for _, d := range lb.ListenerDescriptions {
		l := d.Listener
		all = append(all, listener{
			port: l.LoadBalancerPort, nodePort: aws.ToInt32(l.InstancePort), certificate: aws.ToString(l.SSLCertificateId),
			front: strings.ToUpper(aws.ToString(l.Protocol)), back: strings.ToUpper(aws.ToString(l.InstanceProtocol)),
		})
	}
	return all
}

// syncClassicListeners replaces the listeners that differ, and drops them from lb.
func (j *job) syncClassicListeners(ctx context.Context, lb *classic) error {
	have := listenersOf(lb)
	for i, old := range have {
		for _, l := range j.spec.listeners {
			if strings.EqualFold(old.certificate, l.certificate) {
				have[i].certificate = l.certificate // IAM's names have no case.
			}
		}
	}
	missing, extra := difference(j.spec.listeners, have)
	var ports []int32
	for _, l := range extra {
		ports = append(ports, l.port)
	}
	if len(ports) > 0 {
		if _, err := j.elb.DeleteLoadBalancerListeners(ctx, &elb.DeleteLoadBalancerListenersInput{LoadBalancerName: &j.name, LoadBalancerPorts: ports}); err != nil {
			return err
		}
		lb.ListenerDescriptions = slices.DeleteFunc(lb.ListenerDescriptions, func(d types.ListenerDescription) bool {
			return slices.Contains(ports, d.Listener.LoadBalancerPort)
		})
	}
	if len(missing) == 0 {
		return nil
	}
	_, err := j.elb.CreateLoadBalancerListeners(ctx, &elb.CreateLoadBalancerListenersInput{LoadBalancerName: &j.name, Listeners: classicListeners(missing)})
	return err
}

func (j *job) ensurePolicy(ctx context.Context, lb *classic, name, kind, attribute, value string) error {
	if lb.Policies == nil {
		lb.Policies = &types.Policies{}
	}
	if slices.Contains(lb.Policies.OtherPolicies, name) {
		return nil
	}
	lb.Policies.OtherPolicies = append(lb.Policies.OtherPolicies, name)
	_, err := j.elb.CreateLoadBalancerPolicy(ctx, &elb.CreateLoadBalancerPolicyInput{
		LoadBalancerName: &j.name, PolicyName: &name, PolicyTypeName: &kind,
		PolicyAttributes: []types.PolicyAttribute{{AttributeName: &attribute, AttributeValue: &value}},
	})
	return account.Ignore(err, "DuplicatePolicyName")
}

// syncProxyProtocol adds or removes its one policy on each node port, and keeps any others.
func (j *job) syncProxyProtocol(ctx context.Context, lb *classic) error {
	policies, wanted := map[int32][]string{}, map[int32]bool{}
	for _, l := range j.spec.listeners {
		policies[l.nodePort], wanted[l.nodePort] = nil, j.spec.proxyProtocol
	}
	for _, backend := range lb.BackendServerDescriptions {
		policies[aws.ToInt32(backend.InstancePort)] = backend.PolicyNames
	}
	for port, names := range policies {
		if slices.Contains(names, proxyProtocolPolicy) == wanted[port] {
			continue
		}
		names = slices.DeleteFunc(append([]string{}, names...), func(name string) bool { return name == proxyProtocolPolicy })
		if wanted[port] {
			if err := j.ensurePolicy(ctx, lb, proxyProtocolPolicy, "ProxyProtocolPolicyType", "ProxyProtocol", "true"); err != nil {
				return err
			}
			names = append(names, proxyProtocolPolicy)
		}
		if _, err := j.elb.SetLoadBalancerPoliciesForBackendServer(ctx, &elb.SetLoadBalancerPoliciesForBackendServerInput{
			LoadBalancerName: &j.name, InstancePort: &port, PolicyNames: names,
		}); err != nil {
			return err
		}
	}
	return nil
}

// syncSSLPolicy replaces each secure listener's negotiation policy, and keeps its other policies.
func (j *job) syncSSLPolicy(ctx context.Context, lb *classic) error {
	if j.spec.sslPolicy == "" {
		return nil
	}
	want, policies := sslPolicyPrefix+j.spec.sslPolicy, map[int32][]string{}
	for _, d := range lb.ListenerDescriptions {
		policies[d.Listener.LoadBalancerPort] = d.PolicyNames
	}
	for _, l := range j.spec.listeners {
		if l.certificate == "" || slices.Contains(policies[l.port], want) {
			continue
		}
		if err := j.ensurePolicy(ctx, lb, want, "SSLNegotiationPolicyType", "Reference-Security-Policy", j.spec.sslPolicy); err != nil {
			return err
		}
		others := slices.DeleteFunc(policies[l.port], func(name string) bool {
			return strings.Contains(name, "SSLNegotiationPolicy") || strings.HasPrefix(name, "ELBSecurityPolicy-")
		})
		if _, err := j.elb.SetLoadBalancerPoliciesOfListener(ctx, &elb.SetLoadBalancerPoliciesOfListenerInput{
			LoadBalancerName: &j.name, LoadBalancerPort: l.port, PolicyNames: append(others, want),
		}); err != nil {
			return err
		}
	}
	return nil
}
