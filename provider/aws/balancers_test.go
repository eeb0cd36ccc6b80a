package aws_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/davit/davit/internal/kubetest"
)

const annotation = "service.beta.kubernetes.io/aws-load-balancer-"

// service has port 80 on node port 30080, and annotations given as suffix=value. Its load balancer is named a<name>.
func service(name string, annotations ...string) *corev1.Service {
	s := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(name)},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Name: "http", Port: 80, NodePort: 30080}}},
	}
	annotate(s, annotations...)
	return s
}

func annotate(s *corev1.Service, annotations ...string) {
	s.Annotations = map[string]string{}
	for _, a := range annotations {
		suffix, value, _ := strings.Cut(a, "=")
		s.Annotations[annotation+suffix] = value
	}
}

func (v *vpc) balancers(global ...string) cloudprovider.LoadBalancer {
	b, _ := v.cloud(global...).LoadBalancer()
	return b
}

// inventory describes every load balancer, target group, security group and rule, a sorted line each.
func (v *vpc) inventory() (lines []string) {
	ctx, say := v.t.Context(), func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	groups := must(v.ec2.DescribeSecurityGroups(ctx, &ec2.DescribeSecurityGroupsInput{Filters: []ec2types.Filter{{Name: new("vpc-id"), Values: []string{v.id}}}})).SecurityGroups
	var names []string
	for _, g := range groups {
		names = append(names, *g.GroupId, *g.GroupName)
		if strings.HasPrefix(*g.GroupName, "k8s-") {
			say("group %s", *g.GroupName)
		}
		for _, p := range g.IpPermissions {
			for _, r := range p.IpRanges {
				say("rule %s: %s/%d from %s %s", *g.GroupName, *p.IpProtocol, aws.ToInt32(p.FromPort), *r.CidrIp, aws.ToString(r.Description))
			}
			for _, r := range p.UserIdGroupPairs {
				say("rule %s: %s from %s", *g.GroupName, *p.IpProtocol, *r.GroupId)
			}
		}
	}
	for _, lb := range must(v.elb.DescribeLoadBalancers(ctx, &elb.DescribeLoadBalancersInput{})).LoadBalancerDescriptions {
		say("classic %s %s, %d subnets, %d targets, check %s, groups %v", *lb.LoadBalancerName, *lb.Scheme, len(lb.Subnets), len(lb.Instances), aws.ToString(lb.HealthCheck.Target), lb.SecurityGroups)
		for _, d := range lb.ListenerDescriptions {
			say("listener %s:%d to %s:%d %v", *d.Listener.Protocol, d.Listener.LoadBalancerPort, *d.Listener.InstanceProtocol, *d.Listener.InstancePort, d.PolicyNames)
		}
		for _, b := range lb.BackendServerDescriptions {
			for _, policy := range b.PolicyNames {
				say("backend %d %s", *b.InstancePort, policy)
			}
		}
	}
	for _, lb := range must(v.elbv2.DescribeLoadBalancers(ctx, &elbv2.DescribeLoadBalancersInput{})).LoadBalancers {
		say("network %s %s, %d subnets, groups %v", *lb.LoadBalancerName, lb.Scheme, len(lb.AvailabilityZones), lb.SecurityGroups)
		for _, l := range must(v.elbv2.DescribeListeners(ctx, &elbv2.DescribeListenersInput{LoadBalancerArn: lb.LoadBalancerArn})).Listeners {
			say("listener %s:%d", l.Protocol, *l.Port)
		}
	}
	for _, g := range must(v.elbv2.DescribeTargetGroups(ctx, &elbv2.DescribeTargetGroupsInput{})).TargetGroups {
		targets := must(v.elbv2.DescribeTargetHealth(ctx, &elbv2.DescribeTargetHealthInput{TargetGroupArn: g.TargetGroupArn})).TargetHealthDescriptions
		say("targets %s:%d, %d of them, check %s:%s", g.Protocol, *g.Port, len(targets), g.HealthCheckProtocol, aws.ToString(g.HealthCheckPort))
	}
	for i, line := range lines {
		lines[i] = strings.TrimSpace(strings.NewReplacer(append(names, "kubernetes.io/rule/nlb/", "")...).Replace(line))
	}
	slices.Sort(lines)
	return lines
}

func (v *vpc) wantInventory(when string, want ...string) {
	v.t.Helper()
	slices.Sort(want)
	if diff := cmp.Diff(want, v.inventory()); diff != "" {
		v.t.Errorf("%s (-want +got):\n%s", when, diff)
	}
}

// ensure also checks that a second sync changes nothing.
func (v *vpc) ensure(b cloudprovider.LoadBalancer, s *corev1.Service, nodes ...*corev1.Node) string {
	v.t.Helper()
	first := must(b.EnsureLoadBalancer(v.t.Context(), "kubernetes", s, nodes)).Ingress[0].Hostname
	v.takeCalls()
	second := must(b.EnsureLoadBalancer(v.t.Context(), "kubernetes", s, nodes)).Ingress[0].Hostname
	if made := writes(v.takeCalls()); len(made) > 0 || first != second || first == "" {
		v.t.Errorf("a second sync wrote %v, and gave %q after %q", made, second, first)
	}
	return first
}

func (v *vpc) allow(group string, port int32, cidr, description string) {
	must(v.ec2.AuthorizeSecurityGroupIngress(v.t.Context(), &ec2.AuthorizeSecurityGroupIngressInput{GroupId: &group, IpPermissions: []ec2types.IpPermission{{
		IpProtocol: new("tcp"), FromPort: &port, ToPort: &port, IpRanges: []ec2types.IpRange{{CidrIp: &cidr, Description: &description}},
	}}}))
}

func (v *vpc) wantEvent(service, text string) {
	v.t.Helper()
	kubetest.Eventually(v.t, fmt.Sprintf("a warning on %s with %q", service, text), func() bool {
		return slices.ContainsFunc(must(v.kube.CoreV1().Events("").List(v.t.Context(), metav1.ListOptions{})).Items, func(e corev1.Event) bool {
			return e.Type == corev1.EventTypeWarning && e.InvolvedObject.Name == service && strings.Contains(e.Message, text)
		})
	})
}

// cleanUp is what the service controller does.
func cleanUp(t *testing.T, b cloudprovider.LoadBalancer, s *corev1.Service) error {
	if _, exists, err := b.GetLoadBalancer(t.Context(), "kubernetes", s); err != nil || !exists {
		return err
	}
	return b.EnsureLoadBalancerDeleted(t.Context(), "kubernetes", s)
}

func TestClassicLoadBalancer(t *testing.T) {
	t.Parallel()
	v := newSky(t).newVPC()
	_, one := v.launch()
	_, two := v.launch()
	stranger := oldNode("stranger", *v.launchTagged().InstanceId)
	b, s := v.balancers(), service("web")
	s.Spec.Ports = append(s.Spec.Ports, corev1.ServicePort{Name: "https", Port: 8000, NodePort: 30443})
	address := v.ensure(b, s, one, stranger, oldNode("hybrid", "eks-hybrid:///eu-west-1/prod/mi-1"))
	v.wantInventory("when new",
		"classic aweb internet-facing, 2 subnets, 1 targets, check TCP:30080, groups [k8s-elb-aweb]", "listener TCP:80 to TCP:30080 []",
		"listener TCP:8000 to TCP:30443 []", "rule k8s-elb-aweb: tcp/8000 from 0.0.0.0/0",
		"group k8s-elb-aweb", "rule k8s-elb-aweb: tcp/80 from 0.0.0.0/0", "rule k8s-elb-aweb: icmp/3 from 0.0.0.0/0", "rule nodes: -1 from k8s-elb-aweb")

	own := must(v.elb.DescribeLoadBalancers(t.Context(), &elb.DescribeLoadBalancersInput{})).LoadBalancerDescriptions[0].SecurityGroups[0]
	v.allow(own, 8443, "192.0.2.0/24", "office")
	v.addSecurityGroup("extra")
	annotate(s, "ssl-cert=arn:aws:iam::123456789012:server-certificate/web", "ssl-ports=https", "backend-protocol=https", "ssl-negotiation-policy=TLS-1-2", "proxy-protocol=*",
		"connection-idle-timeout=90", "connection-draining-enabled=true", "connection-draining-timeout=20", "cross-zone-load-balancing-enabled=true",
		"extra-security-groups=extra", "additional-resource-tags=team=a", "subnets="+v.subnets[0])
	s.Spec.Ports[1].Port = 443
	s.Spec.LoadBalancerSourceRanges = []string{"198.51.100.7/24"}
	s.Spec.ExternalTrafficPolicy, s.Spec.HealthCheckNodePort = corev1.ServiceExternalTrafficPolicyLocal, 31000
	if got := v.ensure(b, s, one); got != address {
		t.Errorf("the address changed from %s to %s", address, got)
	}
	must(0, b.UpdateLoadBalancer(t.Context(), "kubernetes", s, []*corev1.Node{one, two}))
	v.wantInventory("when changed",
		"classic aweb internet-facing, 1 subnets, 2 targets, check HTTP:31000/healthz, groups [k8s-elb-aweb extra]",
		"listener TCP:80 to TCP:30080 []", "listener HTTPS:443 to HTTPS:30443 [k8s-SSLNegotiationPolicy-TLS-1-2]",
		"backend 30080 k8s-proxyprotocol-enabled", "backend 30443 k8s-proxyprotocol-enabled",
		"group k8s-elb-aweb", "rule k8s-elb-aweb: tcp/80 from 198.51.100.0/24", "rule k8s-elb-aweb: tcp/443 from 198.51.100.0/24",
		"rule k8s-elb-aweb: icmp/3 from 198.51.100.0/24", "rule k8s-elb-aweb: tcp/8443 from 192.0.2.0/24 office", "rule nodes: -1 from k8s-elb-aweb")
	attributes := must(v.elb.DescribeLoadBalancerAttributes(t.Context(), &elb.DescribeLoadBalancerAttributesInput{LoadBalancerName: new("aweb")})).LoadBalancerAttributes
	if *attributes.ConnectionSettings.IdleTimeout != 90 || *attributes.ConnectionDraining.Timeout != 20 || !attributes.CrossZoneLoadBalancing.Enabled {
		t.Errorf("attributes: %+v", attributes)
	}

	for edit, refusal := range map[string]string{"internal=true": "cannot become internal", "type=nlb": "cannot change between", "proxy-protocol=yes": "is not one of"} {
		annotate(s, edit)
		_, err := b.EnsureLoadBalancer(t.Context(), "kubernetes", s, nil)
		wantError(t, err, refusal)
		must(0, b.UpdateLoadBalancer(t.Context(), "kubernetes", s, []*corev1.Node{two}))
	}
	if lines := v.inventory(); !slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, " 1 targets") }) {
		t.Errorf("a refused Service's targets do not follow the nodes: %q", lines)
	}
	must(0, cleanUp(t, b, s))
	v.wantInventory("when deleted")
}

func TestNetworkLoadBalancer(t *testing.T) {
	t.Parallel()
	v := newSky(t).newVPC()
	_, one := v.launch()
	_, two := v.launch()
	two.Labels = map[string]string{"edge": "yes"}
	v.allow(v.nodeGroup, 22, "192.0.2.0/24", "ssh")
	const ssh = "rule nodes: tcp/22 from 192.0.2.0/24 ssh"
	b, s := v.balancers(), service("web", "type=nlb")
	v.ensure(b, s, one, two)
	v.wantInventory("when new", ssh, "network aweb internet-facing, 2 subnets, groups []", "listener TCP:80", "targets TCP:30080, 2 of them, check TCP:traffic-port",
		"rule nodes: tcp/30080 from 0.0.0.0/0 client=aweb", "rule nodes: icmp/3 from 0.0.0.0/0 mtu")

	annotate(s, "type=nlb", "ssl-cert=arn:aws:iam::123456789012:server-certificate/web", "ssl-negotiation-policy=ELBSecurityPolicy-TLS-1-2-2017-01", "cross-zone-load-balancing-enabled=true",
		"target-node-labels=edge", "additional-resource-tags=team=a", "proxy-protocol=*")
	s.Spec.Ports = []corev1.ServicePort{{Port: 443, NodePort: 30443}}
	s.Spec.LoadBalancerSourceRanges = []string{"198.51.100.0/24"}
	v.ensure(b, s, one, two)
	s.Spec.ExternalTrafficPolicy, s.Spec.HealthCheckNodePort = corev1.ServiceExternalTrafficPolicyLocal, 31000
	v.ensure(b, s, one, two)
	changed := []string{ssh, "network aweb internet-facing, 2 subnets, groups []", "listener TLS:443"}
	v.wantInventory("when changed", append(changed, "targets TCP:30443, 1 of them, check HTTP:31000",
		"rule nodes: tcp/30443 from 198.51.100.0/24 client=aweb", "rule nodes: icmp/3 from 198.51.100.0/24 mtu",
		"rule nodes: tcp/31000 from 10.0.0.0/24 health=aweb", "rule nodes: tcp/31000 from 10.0.1.0/24 health=aweb")...)
	v.wantEvent("web", "proxy-protocol")

	must(0, b.UpdateLoadBalancer(t.Context(), "kubernetes", s, []*corev1.Node{one}))
	v.wantInventory("with no node selected", append(changed, "targets TCP:30443, 0 of them, check HTTP:31000")...)
	must(0, cleanUp(t, b, s))
	v.wantInventory("when deleted", ssh)
}

func TestSharedRulesGoWithTheLastLoadBalancer(t *testing.T) {
	t.Parallel()
	v := newSky(t).newVPC()
	_, node := v.launch()
	b := v.balancers("ClusterServiceLoadBalancerHealthProbeMode=Shared", "ElbSecurityGroup="+v.addSecurityGroup("shared"))
	services := []*corev1.Service{service("n1", "type=nlb"), service("c1"), service("n2", "type=nlb"), service("c2")}
	services[2].Spec.Ports[0] = corev1.ServicePort{Port: 53, NodePort: 30053, Protocol: corev1.ProtocolUDP}
	for _, s := range services {
		v.ensure(b, s, node)
	}
	must(0, errors.Join(cleanUp(t, b, services[0]), cleanUp(t, b, services[1])))
	v.wantInventory("with one of each left",
		"classic ac2 internet-facing, 2 subnets, 1 targets, check HTTP:10256/healthz, groups [shared]", "listener TCP:80 to TCP:30080 []", "rule nodes: -1 from shared",
		"network an2 internet-facing, 2 subnets, groups []", "listener UDP:53", "targets UDP:30053, 1 of them, check HTTP:10256",
		"rule nodes: udp/30053 from 0.0.0.0/0 client=an2", "rule nodes: icmp/3 from 0.0.0.0/0 mtu",
		"rule nodes: tcp/10256 from 10.0.0.0/24 health=shared", "rule nodes: tcp/10256 from 10.0.1.0/24 health=shared")
	must(0, errors.Join(cleanUp(t, b, services[2]), cleanUp(t, b, services[3])))
	v.wantInventory("with none left")
}

func TestSubnetDiscovery(t *testing.T) {
	t.Parallel()
	v := newSky(t).newVPC()
	public := v.addSubnet(2, "a", true, "kubernetes.io/role/elb", "1")
	private := v.addSubnet(3, "a", false, "kubernetes.io/role/elb", "1", "kubernetes.io/role/internal-elb", "1", clusterTag, "shared", "Name", "inner")
	v.addSubnet(4, "b", true)
	v.addSubnet(5, "c", true, "kubernetes.io/cluster/other", "owned", "kubernetes.io/role/elb", "1")
	b := v.balancers()
	for name, c := range map[string]struct {
		annotation string
		want       []string
	}{
		"public":   {"internal=false", []string{public, v.subnets[1]}},
		"internal": {"internal=0.0.0.0/0", []string{private, v.subnets[1]}},
		"named":    {"subnets=inner", []string{private}},
	} {
		must(b.EnsureLoadBalancer(t.Context(), "kubernetes", service(name, c.annotation), nil))
		got := must(v.elb.DescribeLoadBalancers(t.Context(), &elb.DescribeLoadBalancersInput{LoadBalancerNames: []string{"a" + name}})).LoadBalancerDescriptions[0].Subnets
		if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(c.want))) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
	_, err := b.EnsureLoadBalancer(t.Context(), "kubernetes", service("lost", "subnets=outer"), nil)
	wantError(t, err, `"outer" is the id or Name of 0 subnets`)
	_, err = b.EnsureLoadBalancer(t.Context(), "kubernetes", service("few", "type=nlb", "eip-allocations=eipalloc-1"), nil)
	wantError(t, err, "1 addresses for 2 subnets")

	for suffix, c := range map[string]struct{ list, want string }{
		"eip-allocations":        {"eipalloc-1,eipalloc-2", "AllocationId=eipalloc-2"},
		"private-ipv4-addresses": {"10.0.0.9,10.0.1.9", "PrivateIPv4Address=10.0.1.9"},
	} {
		v.documented.takeWrites()
		must(b.EnsureLoadBalancer(t.Context(), "kubernetes", service(suffix[:3], "type=nlb", suffix+"="+c.list), nil))
		v.wantWrites(suffix, "CreateLoadBalancer SubnetMappings.member.2.SubnetId="+v.subnets[1]+" SubnetMappings.member.2."+c.want, "CreateTargetGroup", "CreateListener")
	}
}

func TestOtherControllersServicesAreLeftAlone(t *testing.T) {
	t.Parallel()
	v := newSky(t).newVPC()
	b := v.balancers()
	for _, s := range []*corev1.Service{service("a", "type=external"), service("b", "type=nlb-ip")} {
		_, ensured := b.EnsureLoadBalancer(t.Context(), "kubernetes", s, nil)
		updated := b.UpdateLoadBalancer(t.Context(), "kubernetes", s, nil)
		_, exists, got := b.GetLoadBalancer(t.Context(), "kubernetes", s)
		// The library compares with ==, so the error must not be wrapped.
		unwrapped := !slices.ContainsFunc([]error{ensured, updated}, func(err error) bool {
			return !errors.Is(err, cloudprovider.ImplementedElsewhere) || errors.Unwrap(err) != nil
		})
		if deleted := b.EnsureLoadBalancerDeleted(t.Context(), "kubernetes", s); !unwrapped || exists || got != nil || deleted != nil {
			t.Errorf("%s: %v, %v, %v, %v, %v", s.Name, ensured, updated, exists, got, deleted)
		}
	}
	if calls := v.takeCalls(); len(calls) > 0 {
		t.Errorf("called %v", calls)
	}
}
