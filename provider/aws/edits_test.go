package aws_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	corev1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"
)

const certificate = "arn:aws:iam::123456789012:server-certificate/web"

// syncs is one Service, kept by one controller.
type syncs struct {
	*vpc
	b     cloudprovider.LoadBalancer
	s     *corev1.Service
	nodes []*corev1.Node
}

// syncing makes a Service's load balancer, with one node.
func syncing(t *testing.T, annotations ...string) *syncs {
	v := newSky(t).newVPC()
	_, node := v.launch()
	x := &syncs{v, v.balancers(), service("web", annotations...), []*corev1.Node{node}}
	x.ensure(x.b, x.s, node)
	x.documented.takeWrites()
	return x
}

func (x *syncs) try() error {
	_, err := x.b.EnsureLoadBalancer(x.t.Context(), "kubernetes", x.s, x.nodes)
	return err
}

// step syncs twice, and checks what the two wrote.
func (x *syncs) step(when string, want ...string) {
	x.t.Helper()
	for range 2 {
		if err := x.try(); err != nil {
			x.t.Fatalf("%s: %v", when, err)
		}
	}
	x.wantWrites(when, want...)
}

func (x *syncs) shows(text string) bool {
	return strings.Contains(strings.Join(x.inventory(), "\n"), text)
}

func TestKOpsRoleMayCreateLoadBalancers(t *testing.T) {
	t.Parallel()
	v := newSky(t).newVPC()
	v.documented.set(func(c *conditions) { c.requestTag = "prod" })
	b := v.balancers("KubernetesClusterTag=prod", "NLBSecurityGroupMode=Managed")
	for _, kind := range []string{"elb", "nlb"} {
		if _, err := b.EnsureLoadBalancer(t.Context(), "kubernetes", service(kind, "type="+kind), nil); err != nil {
			t.Error(err)
		}
	}
	_, err := v.balancers().EnsureLoadBalancer(t.Context(), "kubernetes", service("plain"), nil)
	wantError(t, err, "AccessDenied")
}

func TestSourceRangesNarrowAtTheQuotaOfRules(t *testing.T) {
	t.Parallel()
	x := syncing(t, "type=nlb")
	fill := ec2types.IpPermission{IpProtocol: new("tcp"), FromPort: new(int32(22)), ToPort: new(int32(22))}
	for i := range 58 {
		fill.IpRanges = append(fill.IpRanges, ec2types.IpRange{CidrIp: new(fmt.Sprintf("192.0.2.%d/32", i))})
	}
	must(x.ec2.AuthorizeSecurityGroupIngress(t.Context(), &ec2.AuthorizeSecurityGroupIngressInput{GroupId: &x.nodeGroup, IpPermissions: []ec2types.IpPermission{fill}}))
	x.documented.set(func(c *conditions) { c.rules = 60 })
	_, second := x.launch()
	x.s.Spec.LoadBalancerSourceRanges, x.nodes = []string{"198.51.100.0/24"}, append(x.nodes, second)
	wantError(t, x.try(), "RulesPerSecurityGroupLimitExceeded")
	if x.shows("from 0.0.0.0/0") || !x.shows("2 of them") {
		t.Errorf("still open, or the targets did not follow: %q", x.inventory())
	}
}

func TestTargetsAreReplacedAtTheirQuota(t *testing.T) {
	t.Parallel()
	x := syncing(t, "type=nlb")
	x.documented.set(func(c *conditions) { c.targets = 1 })
	oldID := x.nodes[0].Name
	newID, replacement := x.launch()
	if err := x.b.UpdateLoadBalancer(t.Context(), "kubernetes", x.s, []*corev1.Node{replacement}); err != nil {
		t.Error(err)
	}
	x.wantWrites("with one node replaced", "DeregisterTargets Targets.member.1.Id="+oldID, "RegisterTargets Targets.member.1.Id="+newID)
}

func TestTargetGroupAttributesOutlastANewNodePort(t *testing.T) {
	t.Parallel()
	x := syncing(t, "type=nlb")
	annotate(x.s, "type=nlb", "target-group-attributes=preserve_client_ip.enabled=false")
	const first, second = " Attributes.member.1.Key=preserve_client_ip.enabled Attributes.member.1.Value=false", " Attributes.member.2.Key=proxy_protocol_v2.enabled Attributes.member.2.Value=true"
	x.step("when annotated", "ModifyTargetGroupAttributes"+first)

	must(x.elbv2.ModifyTargetGroupAttributes(t.Context(), &elbv2.ModifyTargetGroupAttributesInput{
		TargetGroupArn: must(x.elbv2.DescribeTargetGroups(t.Context(), &elbv2.DescribeTargetGroupsInput{})).TargetGroups[0].TargetGroupArn,
		Attributes:     []types.TargetGroupAttribute{{Key: new("proxy_protocol_v2.enabled"), Value: new("true")}},
	}))
	x.s.Spec.Ports[0].NodePort = 30081
	must(0, x.try())
	x.wantWrites("with one attribute set by hand, and a new node port", "RevokeSecurityGroupIngress", "AuthorizeSecurityGroupIngress",
		"CreateTargetGroup", "ModifyTargetGroupAttributes"+first+second, "RegisterTargets", "ModifyListener", "DeleteTargetGroup")
}

func TestAListenerThatTurnsToTLSNamesAPolicy(t *testing.T) {
	t.Parallel()
	x := syncing(t, "type=nlb")
	annotate(x.s, "type=nlb", "ssl-cert="+certificate)
	x.step("with a certificate", "ModifyListener Protocol=TLS SslPolicy=ELBSecurityPolicy-2016-08")
}

func TestAccessLogs(t *testing.T) {
	t.Parallel()
	const classic = " LoadBalancerAttributes.AccessLog."
	for kind, want := range map[string]struct{ on, off string }{
		"elb": {classic + "Enabled=true" + classic + "S3BucketName=logs" + classic + "S3BucketPrefix=web" + classic + "EmitInterval=5", classic + "Enabled=false"},
		"nlb": {
			" Attributes.member.1.Value=logs Attributes.member.2.Value=true Attributes.member.3.Key=access_logs.s3.prefix Attributes.member.3.Value=web",
			" Attributes.member.1.Key=access_logs.s3.enabled Attributes.member.1.Value=false",
		},
	} {
		t.Run(kind, func(t *testing.T) {
			x := syncing(t, "type="+kind)
			annotate(x.s, "type="+kind, "access-log-enabled=true", "access-log-s3-bucket-name=logs", "access-log-s3-bucket-prefix=web", "access-log-emit-interval=5")
			x.step("when annotated", "ModifyLoadBalancerAttributes"+want.on)
			annotate(x.s, "type="+kind)
			x.step("when the annotations are removed", "ModifyLoadBalancerAttributes"+want.off)
		})
	}
}

func TestClassicListenersAreReplacedTogether(t *testing.T) {
	t.Parallel()
	x := syncing(t)
	x.s.Spec.Ports = append(x.s.Spec.Ports, corev1.ServicePort{Port: 443, NodePort: 30443})
	x.step("with a second port", "AuthorizeSecurityGroupIngress", "CreateLoadBalancerListeners")
	annotate(x.s, "ssl-cert="+certificate, "ssl-ports=443", "backend-protocol=http")
	x.step("with TLS ended on one", "DeleteLoadBalancerListeners LoadBalancerPorts.member.2=443",
		"CreateLoadBalancerListeners Listeners.member.1.Protocol=HTTP Listeners.member.2.Protocol=HTTPS Listeners.member.2.InstanceProtocol=HTTP")
}

func TestSourceRangesThatAGivenGroupMustEnforce(t *testing.T) {
	t.Parallel()
	v := newSky(t).newVPC()
	office, open := v.addSecurityGroup("office"), v.addSecurityGroup("open")
	v.allow(office, 80, "198.51.100.0/25", "")
	v.allow(open, 80, "0.0.0.0/0", "")
	x := &syncs{vpc: v, b: v.balancers("DisableSecurityGroupIngress=true")}
	for _, annotations := range [][]string{{"security-groups=" + open}, {"type=nlb", "security-groups=" + open}, {"type=nlb"}} {
		x.s = service("web", annotations...)
		x.s.Spec.LoadBalancerSourceRanges = []string{"198.51.100.0/24"}
		wantError(t, x.try(), "cannot be enforced")
	}
	annotate(x.s, "security-groups="+office)
	x.step("with a group that admits no more", "CreateLoadBalancer", "ConfigureHealthCheck", "ModifyLoadBalancerAttributes")
	x.s.Spec.Ports[0].Port, x.s.Spec.LoadBalancerSourceRanges = 81, []string{"192.0.2.0/24"}
	x.step("with another port", "DeleteLoadBalancerListeners", "CreateLoadBalancerListeners Listeners.member.1.LoadBalancerPort=81")
	x.wantEvent("web", "source ranges are not enforced")
}

func TestWhatWasNeverAppliedTakesAnEdit(t *testing.T) {
	t.Parallel()
	v := newSky(t).newVPC()
	first, second, third := v.addSecurityGroup("first"), v.addSecurityGroup("second"), v.addSecurityGroup("third")
	id, node := v.launch()
	v.upstreamNetwork(id, first)
	x := &syncs{v, v.balancers(), service("web", "type=nlb", "security-groups="+second, "healthcheck-timeout=4", "additional-resource-tags=team=a",
		"target-group-attributes=proxy_protocol_v2.enabled=true"), []*corev1.Node{node}}
	x.step("as found")
	x.wantEvent("web", "edit the annotation")
	annotate(x.s, "type=nlb", "security-groups="+third, "healthcheck-timeout=4", "additional-resource-tags=team=b")
	x.step("with two of three edited", "SetSecurityGroups SecurityGroups.member.1="+third, "AddTags", "AddTags")
	annotate(x.s, "type=nlb", "healthcheck-timeout=5")
	x.step("with the third edited, and no group named", "ModifyTargetGroup HealthCheckTimeoutSeconds=5")

	annotate(x.s, "type=nlb", "security-groups="+second, "target-group-attributes=proxy_protocol_v2.enabled=true")
	x.b, x.s.Spec.Ports[0].NodePort = v.balancers(), 30081
	x.step("as found, with a new node port", "RevokeSecurityGroupIngress", "AuthorizeSecurityGroupIngress", "CreateTargetGroup", "RegisterTargets", "ModifyListener", "DeleteTargetGroup")
}

func TestWhatDavitMadeTakesEditsAcrossARestart(t *testing.T) {
	t.Parallel()
	v := newSky(t).newVPC()
	open, office := v.addSecurityGroup("open"), v.addSecurityGroup("office")
	v.ensure(v.balancers(), service("web", "type=nlb", "security-groups="+open))
	v.ensure(v.balancers(), service("old"))
	v.documented.takeWrites()
	x := &syncs{vpc: v, b: v.balancers(), s: service("web", "type=nlb", "security-groups="+office, "healthcheck-timeout=4",
		"additional-resource-tags=team=a", "target-group-attributes=proxy_protocol_v2.enabled=true")}
	x.step("on a network one", "SetSecurityGroups SecurityGroups.member.1="+office, "ModifyTargetGroup HealthCheckTimeoutSeconds=4", "ModifyTargetGroupAttributes", "AddTags", "AddTags")
	x.s = service("old", "additional-resource-tags=team=a")
	x.step("on a classic one", "CreateTags", "AddTags")
}

func TestARefusedServicesNewNodesGetTheRulesInForce(t *testing.T) {
	t.Parallel()
	x := syncing(t, "type=nlb")
	x.s.Spec.LoadBalancerSourceRanges = []string{"198.51.100.0/24"}
	must(0, x.try())
	x.nodeGroup = x.addSecurityGroup("later", clusterTag, "owned")
	_, later := x.launch()
	x.nodes = append(x.nodes, later)
	x.s.Spec.LoadBalancerSourceRanges, x.s.Spec.Ports[0].NodePort, x.s.Spec.LoadBalancerIP = nil, 30081, "192.0.2.1"
	wantError(t, x.try(), "loadBalancerIP")
	want := []string{"network aweb internet-facing, 2 subnets, groups []", "listener TCP:80", "targets TCP:30080, 2 of them, check TCP:traffic-port"}
	for _, group := range []string{"rule nodes: ", "rule later: "} {
		want = append(want, group+"tcp/30080 from 198.51.100.0/24 client=aweb", group+"icmp/3 from 198.51.100.0/24 mtu",
			group+"tcp/30080 from 10.0.0.0/24 health=aweb", group+"tcp/30080 from 10.0.1.0/24 health=aweb")
	}
	x.wantInventory("while refused", want...)
}

func TestAnotherClustersOldTagBarsNoSubnet(t *testing.T) {
	t.Parallel()
	x := syncing(t)
	shared := x.addSubnet(2, "c", true, "KubernetesCluster", "other")
	x.step("for a load balancer that has done without it")
	x.s = service("new")
	must(0, x.try())
	lb := must(x.elb.DescribeLoadBalancers(t.Context(), &elb.DescribeLoadBalancersInput{LoadBalancerNames: []string{"anew"}})).LoadBalancerDescriptions[0]
	if !slices.Contains(lb.Subnets, shared) {
		t.Errorf("a new load balancer is in %v", lb.Subnets)
	}
}
