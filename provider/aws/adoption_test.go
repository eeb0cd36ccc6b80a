package aws_test

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	corev1 "k8s.io/api/core/v1"
)

func (v *vpc) allowMTU(group string, description *string) {
	must(v.ec2.AuthorizeSecurityGroupIngress(v.t.Context(), &ec2.AuthorizeSecurityGroupIngressInput{GroupId: &group, IpPermissions: []ec2types.IpPermission{{
		IpProtocol: new("icmp"), FromPort: new(int32(3)), ToPort: new(int32(4)), IpRanges: []ec2types.IpRange{{CidrIp: new("0.0.0.0/0"), Description: description}},
	}}}))
}

// upstreamClassic makes what cloud-provider-aws makes for service("web"), and returns its address.
func (v *vpc) upstreamClassic(instance string) string {
	ctx, name := v.t.Context(), new("aweb")
	own := v.addSecurityGroup("k8s-elb-aweb", clusterTag, "owned")
	v.allow(own, 80, "0.0.0.0/0", "")
	v.allowMTU(own, nil)
	must(v.ec2.AuthorizeSecurityGroupIngress(ctx, &ec2.AuthorizeSecurityGroupIngressInput{GroupId: &v.nodeGroup, IpPermissions: []ec2types.IpPermission{{
		IpProtocol: new("-1"), UserIdGroupPairs: []ec2types.UserIdGroupPair{{GroupId: &own}},
	}}}))
	out := must(v.elb.CreateLoadBalancer(ctx, &elb.CreateLoadBalancerInput{
		LoadBalancerName: name, Subnets: v.subnets, SecurityGroups: []string{own},
		Listeners: []elbtypes.Listener{{Protocol: new("tcp"), LoadBalancerPort: 80, InstanceProtocol: new("tcp"), InstancePort: new(int32(30080))}},
	}))
	must(v.elb.ConfigureHealthCheck(ctx, &elb.ConfigureHealthCheckInput{LoadBalancerName: name, HealthCheck: &elbtypes.HealthCheck{
		Target: new("TCP:30080"), Interval: new(int32(10)), Timeout: new(int32(5)), HealthyThreshold: new(int32(2)), UnhealthyThreshold: new(int32(6)),
	}}))
	must(v.elb.RegisterInstancesWithLoadBalancer(ctx, &elb.RegisterInstancesWithLoadBalancerInput{LoadBalancerName: name, Instances: []elbtypes.Instance{{InstanceId: &instance}}}))
	return *out.DNSName
}

// upstreamNetwork does the same for type=nlb. Its target group has no tags, and a name that davit would not choose.
func (v *vpc) upstreamNetwork(instance string, groups ...string) string {
	lb := must(v.elbv2.CreateLoadBalancer(v.t.Context(), &elbv2.CreateLoadBalancerInput{
		Name: new("aweb"), Type: types.LoadBalancerTypeEnumNetwork, Scheme: types.LoadBalancerSchemeEnumInternetFacing, Subnets: v.subnets, SecurityGroups: groups,
	})).LoadBalancers[0]
	v.forward(lb, "k8s-shop-web-0123456789", 80, instance)
	v.allow(v.nodeGroup, 30080, "0.0.0.0/0", "kubernetes.io/rule/nlb/client=aweb")
	v.allow(v.nodeGroup, 30080, "10.0.7.0/24", "kubernetes.io/rule/nlb/health=aweb")
	v.allowMTU(v.nodeGroup, new("kubernetes.io/rule/nlb/mtu"))
	return *lb.DNSName
}

func (v *vpc) forward(lb types.LoadBalancer, name string, port int32, instance string) {
	ctx := v.t.Context()
	group := must(v.elbv2.CreateTargetGroup(ctx, &elbv2.CreateTargetGroupInput{
		Name: &name, VpcId: &v.id, Protocol: types.ProtocolEnumTcp, Port: new(30000 + port), TargetType: types.TargetTypeEnumInstance,
		HealthCheckProtocol: types.ProtocolEnumTcp, HealthCheckPort: new("traffic-port"),
		HealthCheckIntervalSeconds: new(int32(30)), HealthyThresholdCount: new(int32(3)), UnhealthyThresholdCount: new(int32(3)),
	})).TargetGroups[0].TargetGroupArn
	must(v.elbv2.RegisterTargets(ctx, &elbv2.RegisterTargetsInput{TargetGroupArn: group, Targets: []types.TargetDescription{{Id: &instance}}}))
	must(v.elbv2.CreateListener(ctx, &elbv2.CreateListenerInput{
		LoadBalancerArn: lb.LoadBalancerArn, Protocol: types.ProtocolEnumTcp, Port: &port,
		DefaultActions: []types.Action{{Type: types.ActionTypeEnumForward, TargetGroupArn: group}},
	}))
}

func TestAdoptionWritesNothing(t *testing.T) {
	t.Parallel()
	for kind, build := range map[string]func(*vpc, string) string{
		"elb": (*vpc).upstreamClassic,
		"nlb": func(v *vpc, instance string) string { return v.upstreamNetwork(instance) },
	} {
		t.Run(kind, func(t *testing.T) {
			v := newSky(t).newVPC()
			id, node := v.launch()
			address, s, b := build(v, id), service("web", "type="+kind), v.balancers()
			var theirs []string
			for _, lb := range must(v.elbv2.DescribeLoadBalancers(t.Context(), &elbv2.DescribeLoadBalancersInput{})).LoadBalancers {
				v.forward(lb, "the-operators-own", 22, id)
				theirs = []string{"targets TCP:30022, 1 of them, check TCP:traffic-port"}
			}
			status := must(b.EnsureLoadBalancer(t.Context(), "kubernetes", s, []*corev1.Node{node}))
			must(0, b.UpdateLoadBalancer(t.Context(), "kubernetes", s, []*corev1.Node{node}))
			if made := writes(v.takeCalls()); len(made) > 0 || status.Ingress[0].Hostname != address {
				t.Errorf("wrote %v; the address is %v, and was %s", made, status.Ingress, address)
			}
			must(0, cleanUp(t, b, s))
			v.wantInventory("when deleted", theirs...)
		})
	}
}

// interruptAt fails the nth write and every call after it. It reports whether that write came.
func (v *vpc) interruptAt(n int64) (reached func() bool) {
	var seen atomic.Int64
	v.on("*", func(c call) reply {
		if seen.Load() < n && (len(writes([]string{c.action})) == 0 || seen.Add(1) < n) {
			return c.forward()
		}
		return refuse("Interrupted")(c)
	})
	return func() bool {
		v.on("*", nil)
		return seen.Load() >= n
	}
}

// A read changes nothing, so stopping at each write in turn reaches every state that an interruption can leave.
func TestInterruptionsLeakNothing(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		kind, config string
		adopted      bool
	}{
		"classic":                       {"elb", "", false},
		"network with a security group": {"nlb", "NLBSecurityGroupMode=Managed", false},
		"adopted network":               {"nlb", "", true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v := newSky(t).newVPC()
			id, node := v.launch()
			b, s := v.balancers(c.config), service("web", "type="+c.kind)
			create := func() error {
				if c.adopted {
					v.upstreamNetwork(id)
					return nil
				}
				_, err := b.EnsureLoadBalancer(t.Context(), "kubernetes", s, []*corev1.Node{node})
				return err
			}
			// A Service that is no longer of type LoadBalancer has no node ports to find its parts by.
			former := s.DeepCopy()
			former.Spec.Ports, former.Annotations = nil, nil
			remove := func() error { return cleanUp(t, b, former) }
			for phase, steps := range map[string][2]func() error{"creation": {func() error { return nil }, create}, "deletion": {create, remove}} {
				for n, reached := int64(1), true; reached; n++ {
					must(0, steps[0]())
					end := v.interruptAt(n)
					err := steps[1]()
					if reached = end(); reached != (err != nil) {
						t.Fatalf("%s, write %d: interrupted %v, error %v", phase, n, reached, err)
					}
					must(0, remove())
					if left := v.inventory(); len(left) > 0 {
						t.Fatalf("%s interrupted at write %d leaks %q", phase, n, left)
					}
				}
			}
		})
	}
}

func TestASecurityGroupStillInUseIsDeletedOnARetry(t *testing.T) {
	t.Parallel()
	v := newSky(t).newVPC()
	id, _ := v.launch()
	v.upstreamClassic(id)
	b, s := v.balancers(), service("web")
	v.once("DeleteSecurityGroup", refuse("DependencyViolation"))
	wantError(t, cleanUp(t, b, s), "still in use")
	v.wantInventory("at first", "group k8s-elb-aweb", "rule k8s-elb-aweb: tcp/80 from 0.0.0.0/0", "rule k8s-elb-aweb: icmp/3 from 0.0.0.0/0")
	must(0, cleanUp(t, b, s))
	v.wantInventory("after a retry")
}

func TestANetworkLoadBalancersSecurityGroup(t *testing.T) {
	t.Parallel()
	v := newSky(t).newVPC()
	id, node := v.launch()
	v.upstreamNetwork(id)
	b, theirs := v.balancers("NLBSecurityGroupMode=Managed"), v.addSecurityGroup("theirs")
	v.ensure(b, service("web", "type=nlb", "security-groups="+theirs), node)
	v.wantEvent("web", "cannot gain one")

	s := service("new", "type=nlb")
	s.Spec.Ports[0].NodePort = 30081
	has := func(text string) bool {
		return slices.ContainsFunc(v.inventory(), func(line string) bool { return strings.Contains(line, text) })
	}
	if v.ensure(b, s, node); !has("network anew internet-facing, 2 subnets, groups [k8s-shop-new-") || !has(": tcp/80 from 0.0.0.0/0") {
		t.Errorf("no open group of its own: %q", v.inventory())
	}
	annotate(s, "type=nlb", "security-groups="+theirs)
	if v.ensure(b, s, node); !has("groups [theirs]") {
		t.Errorf("not the given group: %q", v.inventory())
	}
	if must(0, cleanUp(t, b, s)); has("k8s-shop-new") {
		t.Errorf("its own group is left: %q", v.inventory())
	}
}
