package aws_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudprovider "k8s.io/cloud-provider"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/davit/davit/provider/aws/cloud"
)

func tainted(node *corev1.Node) *corev1.Node {
	node.Spec.Taints = []corev1.Taint{{Key: cloudapi.TaintExternalCloudProvider, Value: "true", Effect: corev1.TaintEffectNoSchedule}}
	return node
}

// described gives a Node the address that only a cloud controller reports.
func described(node *corev1.Node) *corev1.Node {
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalDNS, Address: node.Name}}
	return node
}

// everyInstanceRuns answers for more instances than moto could hold.
func everyInstanceRuns(details string) handler {
	return func(c call) reply {
		ids := c.values("Filter.1.Value")
		if len(ids) > 200 {
			return refuse("FilterLimitExceeded")(c)
		}
		var items strings.Builder
		for _, id := range ids {
			fmt.Fprintf(&items, `<item><instanceId>%s</instanceId><instanceState><name>running</name></instanceState>
<placement><availabilityZone>eu-west-1a</availabilityZone><availabilityZoneId>euw1-az3</availabilityZoneId></placement>%s</item>`, id, details)
		}
		return answer(c, "<reservationSet><item><instancesSet>"+items.String()+"</instancesSet></item></reservationSet>")
	}
}

func TestNodesAreFoundByEitherKindOfName(t *testing.T) {
	t.Parallel()
	v := newSky(t).newVPC()
	in, stranger := v.launchTagged(clusterTag, "owned"), v.launchTagged()
	ipName := func(ip *string) string { return "ip-" + strings.ReplaceAll(*ip, ".", "-") }
	c := v.cloud()
	for _, node := range []*corev1.Node{
		oldNode(ipName(in.PrivateIpAddress)+".eu-west-1.compute.internal", ""),
		oldNode(ipName(in.PrivateIpAddress)+".corp.example.com", ""),
		oldNode(*in.InstanceId+".eu-west-1.compute.internal", ""),
		oldNode("any-name", "aws:////"+*in.InstanceId),
	} {
		got := must(c.InstanceMetadata(t.Context(), tainted(node)))
		if got.ProviderID != "aws:///eu-west-1a/"+*in.InstanceId || got.InstanceType != "m5.large" || got.Zone != "eu-west-1a" || got.Region != region ||
			got.NodeAddresses[0].Address != *in.PrivateIpAddress || !strings.HasPrefix(got.AdditionalLabels["topology.k8s.aws/zone-id"], "euw1-az") {
			t.Errorf("%s: %+v", node.Name, got)
		}
	}
	_, err := c.InstanceMetadata(t.Context(), oldNode(ipName(stranger.PrivateIpAddress), ""))
	wantError(t, err, "no instance of the cluster")
}

func TestAddresses(t *testing.T) {
	t.Parallel()
	v := newSky(t).newVPC()
	nic := func(index int, status string) string {
		return fmt.Sprintf(`<item><status>%s</status><attachment><deviceIndex>%d</deviceIndex></attachment><privateIpAddress>10.0.%[2]d.1</privateIpAddress>
<privateIpAddressesSet><item><privateIpAddress>10.0.%[2]d.2</privateIpAddress></item><item><privateIpAddress>10.0.%[2]d.1</privateIpAddress></item></privateIpAddressesSet>
<ipv6AddressesSet><item><ipv6Address>fd00::%[2]d:1</ipv6Address></item><item><ipv6Address>fd00::%[2]d:2</ipv6Address></item></ipv6AddressesSet></item>`, status, index)
	}
	v.on("DescribeInstances", everyInstanceRuns(`<privateDnsName>private</privateDnsName><dnsName>public</dnsName><ipAddress>192.0.2.1</ipAddress>
<networkInterfaceSet>`+nic(2, "in-use")+nic(3, "detaching")+nic(1, "in-use")+`</networkInterfaceSet>`))
	const v4, v6 = "10.0.1.1 10.0.1.2 10.0.2.1 10.0.2.2 192.0.2.1 private private public", "fd00::1:1 fd00::2:1"
	for name, c := range map[string]struct{ config, nodeIP, want string }{
		"IPv4 by default, by device":      {"", "", v4},
		"the families' order counts":      {"NodeIPFamilies=ipv6\nNodeIPFamilies=ipv4", "", v6 + " " + v4},
		"IPv6 alone has no names":         {"NodeIPFamilies=ipv6", "", v6},
		"the node's own IP adds a family": {"", "10.0.1.1,fd00::1:1", v4 + " " + v6},
	} {
		node := oldNode("n", "i-1")
		node.Annotations = map[string]string{cloudapi.AnnotationAlphaProvidedIPAddr: c.nodeIP}
		var got []string
		for _, a := range must(v.cloud(c.config).InstanceMetadata(t.Context(), node)).NodeAddresses {
			got = append(got, a.Address)
		}
		if diff := cmp.Diff(c.want, strings.Join(got, " ")); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestGoneIsOnlySaidOnAClearAnswer(t *testing.T) {
	t.Parallel()
	v := newSky(t).newVPC()
	_, running := v.launch()
	stoppedID, stopped := v.launch()
	terminatedID, terminated := v.launch()
	must(v.ec2.StopInstances(t.Context(), &ec2.StopInstancesInput{InstanceIds: []string{stoppedID}}))
	must(v.ec2.TerminateInstances(t.Context(), &ec2.TerminateInstancesInput{InstanceIds: []string{terminatedID}}))
	hiddenID, hidden := v.launch()
	v.documented.set(func(c *conditions) { c.hidden = hiddenID })
	labelled, reporting := oldNode("n", "i-0123"), described(oldNode("n", "i-0123"))
	labelled.Labels = map[string]string{"topology.k8s.aws/zone-id": "euw1-az3"}
	reporting.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionFalse}}
	young := described(oldNode("young", "i-0123"))
	young.CreationTimestamp = metav1.Now()
	for name, c := range map[string]struct {
		node  *corev1.Node
		fault handler
		want  string
	}{
		"running":                      {running, nil, "on"},
		"stopped":                      {stopped, nil, "off"},
		"terminated":                   {terminated, nil, "gone"},
		"forgotten":                    {described(oldNode("n", "i-0123")), nil, "gone"},
		"forgotten, with only IPv6":    {labelled, nil, "gone"},
		"another account's":            {oldNode("n", "aws:///eu-west-1a/i-0123"), nil, "on"},
		"labelled by its own kubelet":  {tainted(labelled.DeepCopy()), nil, "on"},
		"unknown, and still reporting": {reporting, nil, "on"},
		"hidden from listings":         {described(hidden), nil, "on"},
		"young and not yet listed":     {young, nil, "on"},
		"Fargate is not shut down":     {oldNode("fargate-ip-10-0-0-9", "aws:///eu-west-1a/ab12/fargate-ip-10-0-0-9"), refuse("NoCallExpected"), "on"},
		"hybrid":                       {oldNode("mi-1", "eks-hybrid:///eu-west-1/prod/mi-1"), refuse("NoCallExpected"), "on"},
		"another cloud's":              {oldNode("n", "gce://p/z/i-0123"), nil, "error"},
		"another region's":             {oldNode("n", "aws:///us-east-1a/i-0123"), nil, "error"},
		"no provider id and no match":  {oldNode("ip-192-168-0-1", ""), nil, "error"},
		"denied":                       {terminated, refuse("UnauthorizedOperation"), "error"},
		"an empty reply":               {running, func(call) reply { return reply{status: 200} }, "error"},
		"a proxy's page":               {running, func(call) reply { return reply{200, "<html><body>Please log in</body></html>"} }, "error"},
	} {
		v.on("DescribeInstances", c.fault)
		if got := fate(t, v.cloud(), c.node); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}

	v.on("DescribeInstances", func(call) reply { <-t.Context().Done(); return reply{} })
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := v.cloud().InstanceExists(ctx, terminated); err == nil {
		t.Error("a call that hangs gives an answer")
	}
}

func fate(t *testing.T, c *cloud.Cloud, node *corev1.Node) string {
	switch exists, err := c.InstanceExists(t.Context(), node); {
	case err != nil:
		return "error"
	case !exists:
		return "gone"
	case must(c.InstanceShutdown(t.Context(), node)):
		return "off"
	}
	return "on"
}

func TestTopologyLabels(t *testing.T) {
	t.Parallel()
	v := newSky(t).newVPC()
	v.on("DescribeInstances", everyInstanceRuns("<instanceType>p5.48xlarge</instanceType>"))
	v.on("DescribeInstanceTopology", func(c call) (r reply) {
		for _, id := range c.values("InstanceId") {
			r.body += "<item><instanceId>" + id + "</instanceId><networkNodeSet><item>nn-top</item><item>nn-" + id + "</item></networkNodeSet></item>"
		}
		return answer(c, "<instanceSet>"+r.body+"</instanceSet>")
	})
	nodes := []*corev1.Node{tainted(oldNode("a", "i-a")), tainted(oldNode("b", "i-b"))}
	v.register(nodes...)
	c := v.cloud()
	for _, node := range nodes {
		want := map[string]string{"topology.k8s.aws/zone-id": "euw1-az3", "topology.k8s.aws/network-node-layer-1": "nn-top", "topology.k8s.aws/network-node-layer-2": "nn-i-" + node.Name}
		if diff := cmp.Diff(want, must(c.InstanceMetadata(t.Context(), node)).AdditionalLabels); diff != "" {
			t.Error(diff)
		}
	}
	v.on("DescribeInstanceTopology", refuse("UnauthorizedOperation"))
	c = v.cloud()
	for _, node := range nodes {
		must(c.InstanceMetadata(t.Context(), node))
	}
	if n := v.count("DescribeInstanceTopology"); n != 2 {
		t.Errorf("%d calls, want one that works and one that is denied", n)
	}
}

func TestEveryTypeIsAskedForItsTopology(t *testing.T) {
	t.Parallel()
	v := newSky(t).newVPC()
	layers := answering("<instanceSet><item><instanceId>i-1</instanceId><networkNodeSet><item>nn-top</item></networkNodeSet></item></instanceSet>")
	for name, c := range map[string]struct {
		kind  string
		reply handler
		want  string
	}{
		"a GPU type with no topology does not wait": {"p3.2xlarge", nil, ""},
		"a type outside the pattern has layers":     {"g6e.48xlarge", layers, "nn-top"},
		"a fault does not hold up such a type":      {"m5.large", refuse("InvalidParameter"), ""},
		"a fault holds up a type in the pattern":    {"p5.48xlarge", refuse("InvalidParameter"), "error"},
	} {
		v.on("DescribeInstances", everyInstanceRuns("<instanceType>"+c.kind+"</instanceType><launchTime>"+time.Now().UTC().Format(time.RFC3339)+"</launchTime>"))
		v.on("DescribeInstanceTopology", c.reply)
		got := "error"
		if metadata, err := v.cloud().InstanceMetadata(t.Context(), tainted(oldNode("n", "i-1"))); err == nil {
			got = metadata.AdditionalLabels["topology.k8s.aws/network-node-layer-1"]
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestADisruptedZoneHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	v := newSky(t).newVPC()
	healthyID, healthy := v.launch()
	newID, replacement := v.launch()
	_, departed := v.launch()
	lostID := *must(v.ec2.RunInstances(t.Context(), &ec2.RunInstancesInput{
		MinCount: new(int32(1)), MaxCount: new(int32(1)), ImageId: new("ami-1"), SubnetId: &v.subnets[1],
		SecurityGroupIds: []string{v.addSecurityGroup("lost", clusterTag, "owned")}, TagSpecifications: tagsFor("instance", clusterTag, "owned"),
	})).Instances[0].InstanceId
	lost, s := described(oldNode("lost", "aws:///eu-west-1b/"+lostID)), service("web", "type=nlb")
	v.ensure(v.balancers(), s, healthy, lost, departed)
	before := v.inventory()

	v.documented.set(func(c *conditions) { c.disrupted = lostID })
	v.register(tainted(replacement), tainted(lost), tainted(oldNode("stale", "aws:///eu-west-1a/i-0123")))
	c := v.cloud()
	for _, node := range []*corev1.Node{replacement, tainted(oldNode(healthyID+".eu-west-1.compute.internal", ""))} {
		if _, err := c.InstanceMetadata(t.Context(), node); err != nil {
			t.Errorf("%s: %v", node.Name, err)
		}
	}
	if got := fate(t, c, lost); got != "error" {
		t.Errorf("the Node in the disrupted zone is %s", got)
	}
	b, _ := c.LoadBalancer()
	v.documented.takeWrites()
	wantError(t, b.UpdateLoadBalancer(t.Context(), "kubernetes", s, []*corev1.Node{lost, healthy, replacement}), "node lost")
	v.wantWrites("in the disruption", "DeregisterTargets Targets.member.1.Id="+departed.Name, "RegisterTargets Targets.member.1.Id="+newID)
	v.wantInventory("in the disruption", before...)
}

func TestRoutesAreAdoptedAsFound(t *testing.T) {
	t.Parallel()
	v := newSky(t).newVPC()
	id, node := v.launch()
	v.register(node)
	must(v.ec2.CreateRoute(t.Context(), &ec2.CreateRouteInput{RouteTableId: &v.table, DestinationCidrBlock: new("100.64.1.0/24"), InstanceId: &id}))
	for _, config := range []string{"", "RouteTableID=" + v.table} {
		routes, _ := v.cloud(config).Routes()
		want := []*cloudprovider.Route{{Name: "prod-100.64.1.0/24", DestinationCIDR: "100.64.1.0/24", TargetNode: types.NodeName(id)}}
		if diff := cmp.Diff(want, must(routes.ListRoutes(t.Context(), "prod"))); diff != "" {
			t.Error(diff)
		}
		must(0, routes.CreateRoute(t.Context(), "prod", "", want[0]))
		v.wantWrites("with " + config)
	}
}

func TestRoutes(t *testing.T) {
	t.Parallel()
	v := newSky(t).newVPC()
	id, node := v.launch()
	formerID, _ := v.launch()
	for cidr, target := range map[string]*string{"100.64.9.0/24": v.launchTagged().InstanceId, "100.64.1.0/24": &formerID} {
		must(v.ec2.CreateRoute(t.Context(), &ec2.CreateRouteInput{RouteTableId: &v.table, DestinationCidrBlock: &cidr, InstanceId: target}))
	}
	v.register(node)
	routes, _ := v.cloud().Routes()
	want := func(when string, cidrs ...string) {
		t.Helper()
		var got []string
		for _, r := range must(routes.ListRoutes(t.Context(), "prod")) {
			got = append(got, strings.Replace(fmt.Sprintf("%s to %s, blackhole %v", r.DestinationCIDR, r.TargetNode, r.Blackhole), id, "node", 1))
		}
		if slices.Sort(got); !slices.Equal(got, cidrs) {
			t.Errorf("%s: got %q, want %q", when, got, cidrs)
		}
	}
	to := func(cidr string) *cloudprovider.Route {
		return &cloudprovider.Route{TargetNode: types.NodeName(node.Name), DestinationCIDR: cidr}
	}
	create := func(cidr string) error { return routes.CreateRoute(t.Context(), "prod", "", to(cidr)) }
	want("a NAT instance's route does not fail the list")
	must(0, create("100.64.1.0/24"))
	must(0, create("fd00:1::/64"))
	wantError(t, create("100.64.9.0/24"), "outside the cluster")
	want("a former node's route is replaced", "100.64.1.0/24 to node, blackhole false", "fd00:1::/64 to node, blackhole false")
	if check := must(v.ec2.DescribeInstanceAttribute(t.Context(), &ec2.DescribeInstanceAttributeInput{InstanceId: &id, Attribute: "sourceDestCheck"})); *check.SourceDestCheck.Value {
		t.Error("the source/destination check is still on")
	}
	must(0, routes.DeleteRoute(t.Context(), "prod", to("100.64.1.0/24")))
	want("after a deletion", "fd00:1::/64 to node, blackhole false")

	v.on("DescribeRouteTables", answering(`<routeTableSet><item><tagSet><item><key>`+clusterTag+`</key></item></tagSet><routeSet>
<item><destinationCidrBlock>100.64.2.0/24</destinationCidrBlock><networkInterfaceId>eni-1</networkInterfaceId><state>blackhole</state></item>
<item><destinationCidrBlock>100.64.3.0/24</destinationCidrBlock><vpcPeeringConnectionId>pcx-1</vpcPeeringConnectionId><state>blackhole</state></item>
</routeSet></item></routeTableSet>`))
	want("only an instance's blackhole is ours", "100.64.2.0/24 to , blackhole true")
}

func TestCloudConfig(t *testing.T) {
	t.Parallel()
	v := newSky(t).newVPC()
	for setting, text := range map[string]string{
		"NodeIPFamilies=ipv4,ipv6":                      "repeat the key",
		"KubernetesClusterTag=other":                    "differ",
		"NLBSecurityGroupMode=yes":                      "is not Managed",
		"ClusterServiceLoadBalancerHealthProbeMode=all": "is not ServiceNodePort or Shared",
		"Zone=nowhere":                                  "not the name of a zone",
		"RoleARN=admin":                                 "RoleARN",
	} {
		_, err := cloud.New(t.Context(), cloud.Config{Path: v.cloudConfig(setting), Log: v.log()})
		wantError(t, err, text)
		wantError(t, err, "cloud.conf")
	}
	_, err := cloud.New(t.Context(), cloud.Config{Path: v.config(), Log: v.log()})
	wantError(t, err, "set KubernetesClusterID and VPC")

	var source, key string
	v.on("AssumeRole", func(c call) reply { source = c.header.Get("x-amz-source-account"); return c.forward() })
	v.on("DescribeInstances", func(c call) reply { key = c.header.Get("Authorization"); return everyInstanceRuns("")(c) })
	c := v.cloud("RoleARN=arn:aws:iam::111111111111:role/cloud", "SourceARN=arn:aws:eks:eu-west-1:222222222222:cluster/prod", "Colour=blue")
	must(c.InstanceExists(t.Context(), oldNode("n", "i-1")))
	if source != "222222222222" || strings.Contains(key, "Credential=test/") {
		t.Errorf("source account %q, authorization %q", source, key)
	}
	if first, rest, _ := strings.Cut(v.logs.String(), "\n"); !strings.Contains(first, "provider=aws clusterID=prod ipFamilies=[IPv4]") || !strings.Contains(rest, "Colour") {
		t.Errorf("the log is:\n%s", v.logs.String())
	}
}
