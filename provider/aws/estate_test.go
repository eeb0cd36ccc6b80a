package aws_test

import (
	"cmp"
	"fmt"
	"html"
	"reflect"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	corev1 "k8s.io/api/core/v1"
)

// estate is a Service and what cloud-provider-aws has left for it. It answers reads by itself, as
// moto drops some of it, and would take minutes to be given it all.
type estate struct {
	service                  *corev1.Service
	name                     string
	network, internal, local bool

	subnets, attached []string
	// secondSubnetTags are subnet-b's.
	secondSubnetTags []ec2types.Tag
	// groups are the security groups that do not start empty.
	groups map[string]*ec2types.SecurityGroup
	// Ports 80 and 443 lead to node ports 30080 and 30443.
	listeners [2]port
	check     check
	tags      map[string]string

	classicAttributes elbtypes.LoadBalancerAttributes
	backendPolicies   []string

	addresses                   []types.LoadBalancerAddress
	attributes, groupAttributes map[string]string
	groupPrefix                 string
	// weighted listeners share their traffic with a target group of the user's.
	weighted bool
}

type port struct{ front, back, certificate, policy string }

type check struct {
	protocol, port, path        string
	interval, timeout, up, down int32
}

var ports = [2]int32{80, 443}

func ec2Tags(pairs ...string) []ec2types.Tag {
	if len(pairs) == 0 {
		return nil
	}
	return tagsFor("", pairs...)[0].Tags
}

// newEstate is what a Service gets with no other annotations than its type and scheme.
func newEstate(uid string, network, internal, local bool) *estate {
	e := &estate{
		service: service(uid), name: "a" + uid, network: network, internal: internal, local: local,
		subnets: []string{"subnet-a", "subnet-b"}, groups: map[string]*ec2types.SecurityGroup{},
		listeners: [2]port{{front: "TCP", back: "TCP"}, {front: "TCP", back: "TCP"}},
		tags:      map[string]string{clusterTag: "owned", "kubernetes.io/service-name": "shop/" + uid},
		classicAttributes: elbtypes.LoadBalancerAttributes{
			AccessLog: &elbtypes.AccessLog{}, CrossZoneLoadBalancing: &elbtypes.CrossZoneLoadBalancing{},
			ConnectionDraining: &elbtypes.ConnectionDraining{Timeout: new(int32(300))}, ConnectionSettings: &elbtypes.ConnectionSettings{IdleTimeout: new(int32(60))},
		},
		attributes:      map[string]string{"load_balancing.cross_zone.enabled": "false", "access_logs.s3.enabled": "false", "access_logs.s3.bucket": "", "access_logs.s3.prefix": ""},
		groupAttributes: map[string]string{"preserve_client_ip.enabled": "true", "proxy_protocol_v2.enabled": "false"},
		groupPrefix:     "k8s-shop-" + uid + "-",
	}
	e.service.Spec.Ports = append(e.service.Spec.Ports, corev1.ServicePort{Name: "https", Port: 443, NodePort: 30443})
	e.service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{Hostname: e.name + ".example"}}
	e.group("sg-nodes").Tags, e.group("sg-newnodes").Tags = ec2Tags(clusterTag, "owned"), ec2Tags(clusterTag, "owned")
	if internal {
		e.annotate("internal=true")
		e.subnets = []string{"subnet-private", "subnet-b"}
	}
	if network {
		e.annotate("type=nlb")
		e.check = check{"TCP", "traffic-port", "", 30, 10, 3, 3}
	} else {
		e.check = check{"TCP", "30080", "", 10, 5, 2, 6}
		e.ownGroup("k8s-elb-" + e.name)
		e.admit("sg-nodes", "-1", 0, 0, "sg-own", "")
	}
	e.openTo("0.0.0.0/0")
	if local {
		e.service.Spec.ExternalTrafficPolicy, e.service.Spec.HealthCheckNodePort = corev1.ServiceExternalTrafficPolicyLocal, 31000
		if network {
			e.check = check{interval: 10, timeout: 6, up: 2, down: 2}
		}
		e.probe("HTTP", 31000, "/healthz")
	}
	return e
}

func (e *estate) annotate(annotations ...string) {
	for _, a := range annotations {
		suffix, value, _ := strings.Cut(a, "=")
		e.service.Annotations[annotation+suffix] = value
	}
}

func (e *estate) group(id string) *ec2types.SecurityGroup {
	if e.groups[id] == nil {
		e.groups[id] = &ec2types.SecurityGroup{GroupId: &id, GroupName: &id}
	}
	return e.groups[id]
}

func (e *estate) ownGroup(name string) {
	e.attached = []string{"sg-own"}
	e.group("sg-own").GroupName, e.group("sg-own").Tags = &name, ec2Tags(clusterTag, "owned")
}

// giveGroups attaches the user's own security groups. Nodes admit the first from a classic load balancer.
func (e *estate) giveGroups(ids ...string) {
	e.attached = ids
	delete(e.groups, "sg-own")
	for _, id := range ids {
		e.admit(id, "tcp", 443, 443, "192.0.2.0/24", "")
	}
	if !e.network {
		e.group("sg-nodes").IpPermissions = nil
		e.admit("sg-nodes", "-1", 0, 0, ids[0], "")
	}
}

func (e *estate) admit(id, protocol string, from, to int32, source, description string) {
	p := ec2types.IpPermission{IpProtocol: &protocol}
	if protocol != "-1" {
		p.FromPort, p.ToPort = &from, &to
	}
	if strings.HasPrefix(source, "sg-") {
		p.UserIdGroupPairs = []ec2types.UserIdGroupPair{{GroupId: &source}}
	} else {
		p.IpRanges = []ec2types.IpRange{{CidrIp: &source, Description: &description}}
	}
	e.group(id).IpPermissions = append(e.group(id).IpPermissions, p)
}

func (e *estate) revoke(id, mark string) {
	e.group(id).IpPermissions = slices.DeleteFunc(e.group(id).IpPermissions, func(p ec2types.IpPermission) bool {
		return len(p.IpRanges) > 0 && strings.Contains(*p.IpRanges[0].Description, mark)
	})
}

func (e *estate) openTo(cidr string) {
	if e.groups["sg-own"] != nil {
		e.revoke("sg-own", "")
		e.admit("sg-own", "tcp", 80, 80, cidr, "")
		e.admit("sg-own", "tcp", 443, 443, cidr, "")
		e.admit("sg-own", "icmp", 3, 4, cidr, "")
	}
	if e.network {
		e.revoke("sg-nodes", "client=")
		e.revoke("sg-nodes", "mtu")
		e.admit("sg-nodes", "tcp", 30080, 30080, cidr, "kubernetes.io/rule/nlb/client="+e.name)
		e.admit("sg-nodes", "tcp", 30443, 30443, cidr, "kubernetes.io/rule/nlb/client="+e.name)
		e.admit("sg-nodes", "icmp", 3, 4, cidr, "kubernetes.io/rule/nlb/mtu")
	}
}

// admitChecks lets a network load balancer's subnets reach these ports, and no others.
func (e *estate) admitChecks(ports ...int32) {
	if !e.network {
		return
	}
	e.revoke("sg-nodes", "health=")
	for _, subnet := range allSubnets {
		for _, port := range ports {
			if slices.Contains(e.subnets, *subnet.SubnetId) {
				e.admit("sg-nodes", "tcp", port, port, *subnet.CidrBlock, "kubernetes.io/rule/nlb/health="+e.name)
			}
		}
	}
}

// probe aims the health check. Port 0 is the traffic's.
func (e *estate) probe(protocol string, port int32, path string) {
	e.check.protocol, e.check.port, e.check.path = protocol, fmt.Sprint(cmp.Or(port, 30080)), path
	if port != 0 {
		e.admitChecks(port)
	} else if e.network {
		e.check.port = "traffic-port"
		e.admitChecks()
	}
}

var allSubnets = []ec2types.Subnet{
	{SubnetId: new("subnet-a"), AvailabilityZone: new(region + "a"), CidrBlock: new("10.0.0.0/24"), Tags: ec2Tags("Name", "first", clusterTag, "shared")},
	{SubnetId: new("subnet-b"), AvailabilityZone: new(region + "b"), CidrBlock: new("10.0.1.0/24")},
	{SubnetId: new("subnet-private"), AvailabilityZone: new(region + "a"), CidrBlock: new("10.0.2.0/24"), Tags: ec2Tags("kubernetes.io/role/internal-elb", "1")},
	{SubnetId: new("subnet-theirs"), AvailabilityZone: new(region + "c"), CidrBlock: new("10.0.3.0/24"), Tags: ec2Tags("kubernetes.io/cluster/other", "owned")},
}

func (e *estate) scheme() string {
	if e.internal {
		return "internal"
	}
	return "internet-facing"
}

// serve takes any write without applying it.
func (e *estate) serve(c call) reply {
	var out any
	switch version := c.form.Get("Version"); {
	case len(writes([]string{c.action})) > 0:
		return answer(c, "<groupId>sg-made</groupId>")
	case version == "2016-11-15":
		return answer(c, render(reflect.ValueOf(e.readEC2(c)), true))
	case e.network != (version == "2015-12-01"):
		return refuse("LoadBalancerNotFound")(c)
	case e.network:
		out = e.readNetwork(c)
	default:
		out = e.readClassic(c)
	}
	return answer(c, render(reflect.ValueOf(out), false))
}

func (e *estate) readEC2(c call) any {
	switch c.action {
	case "DescribeSubnets":
		subnets := slices.Clone(allSubnets)
		subnets[1].Tags = e.secondSubnetTags
		return ec2.DescribeSubnetsOutput{Subnets: subnets}
	case "DescribeRouteTables":
		return ec2.DescribeRouteTablesOutput{RouteTables: []ec2types.RouteTable{
			{Associations: []ec2types.RouteTableAssociation{{Main: new(true)}}, Routes: []ec2types.Route{{GatewayId: new("igw-1")}}},
			{Associations: []ec2types.RouteTableAssociation{{SubnetId: new("subnet-private")}}},
		}}
	case "DescribeInstances":
		var instances []ec2types.Instance
		for id, group := range map[string]string{"i-1": "sg-nodes", "i-2": "sg-newnodes", "i-3": "sg-nodes"} {
			instances = append(instances, ec2types.Instance{
				InstanceId: &id, State: &ec2types.InstanceState{Name: "running"}, Tags: ec2Tags(clusterTag, "owned"), SecurityGroups: []ec2types.GroupIdentifier{{GroupId: &group}},
			})
		}
		return ec2.DescribeInstancesOutput{Reservations: []ec2types.Reservation{{Instances: instances}}}
	}
	var out struct{ SecurityGroupInfo []ec2types.SecurityGroup }
	for id, group := range e.groups {
		if wanted := c.values("Filter.2.Value"); len(wanted) == 0 || slices.Contains(wanted, id) || slices.Contains(wanted, *group.GroupName) {
			out.SecurityGroupInfo = append(out.SecurityGroupInfo, *group)
		}
	}
	return out
}

type pair struct{ Key, Value string }

func pairsOf(values map[string]string) (pairs []pair) {
	for key, value := range values {
		pairs = append(pairs, pair{key, value})
	}
	return pairs
}

func (e *estate) readTags(arns []string) any {
	type description struct {
		ResourceArn string
		Tags        []pair
	}
	var out struct{ TagDescriptions []description }
	for _, arn := range arns {
		out.TagDescriptions = append(out.TagDescriptions, description{arn, pairsOf(e.tags)})
	}
	return out
}

func (e *estate) readClassic(c call) any {
	switch c.action {
	case "DescribeLoadBalancerAttributes":
		return elb.DescribeLoadBalancerAttributesOutput{LoadBalancerAttributes: &e.classicAttributes}
	case "DescribeTags":
		return e.readTags([]string{e.name})
	}
	lb := elbtypes.LoadBalancerDescription{
		LoadBalancerName: &e.name, DNSName: new(e.name + ".example"), Scheme: new(e.scheme()),
		Subnets: e.subnets, SecurityGroups: e.attached, Instances: []elbtypes.Instance{{InstanceId: new("i-1")}},
		HealthCheck: &elbtypes.HealthCheck{
			Target: new(e.check.protocol + ":" + e.check.port + e.check.path), Interval: &e.check.interval, Timeout: &e.check.timeout,
			HealthyThreshold: &e.check.up, UnhealthyThreshold: &e.check.down,
		},
	}
	for i, l := range e.listeners {
		nodePort := new(30000 + ports[i])
		lb.ListenerDescriptions = append(lb.ListenerDescriptions, elbtypes.ListenerDescription{PolicyNames: strings.Fields(l.policy), Listener: &elbtypes.Listener{
			LoadBalancerPort: ports[i], InstancePort: nodePort, Protocol: &l.front, InstanceProtocol: &l.back, SSLCertificateId: &l.certificate,
		}})
		if len(e.backendPolicies) > 0 {
			lb.BackendServerDescriptions = append(lb.BackendServerDescriptions, elbtypes.BackendServerDescription{InstancePort: nodePort, PolicyNames: e.backendPolicies})
		}
	}
	return elb.DescribeLoadBalancersOutput{LoadBalancerDescriptions: []elbtypes.LoadBalancerDescription{lb}}
}

func (e *estate) readNetwork(c call) any {
	var listeners []types.Listener
	var groups []types.TargetGroup
	for i, l := range e.listeners {
		name := fmt.Sprintf("%s%010d", e.groupPrefix, i)
		groups = append(groups, types.TargetGroup{
			TargetGroupArn: &name, TargetGroupName: &name, Port: new(30000 + ports[i]), Protocol: types.ProtocolEnum(l.back), TargetType: "instance",
			HealthCheckProtocol: types.ProtocolEnum(e.check.protocol), HealthCheckPort: &e.check.port, HealthCheckPath: &e.check.path,
			HealthCheckIntervalSeconds: &e.check.interval, HealthCheckTimeoutSeconds: &e.check.timeout, HealthyThresholdCount: &e.check.up, UnhealthyThresholdCount: &e.check.down,
		})
		listeners = append(listeners, types.Listener{
			ListenerArn: new(fmt.Sprint("listener-", i)), Port: &ports[i], Protocol: types.ProtocolEnum(l.front), SslPolicy: &l.policy,
			DefaultActions: []types.Action{{Type: "forward", TargetGroupArn: &name}},
		})
		if e.weighted {
			listeners[i].DefaultActions = []types.Action{{Type: "forward", ForwardConfig: &types.ForwardActionConfig{
				TargetGroups: []types.TargetGroupTuple{{TargetGroupArn: new("canary")}, {TargetGroupArn: &name}},
			}}}
		}
		if l.certificate != "" {
			listeners[i].Certificates = []types.Certificate{{CertificateArn: &l.certificate}}
		}
	}
	switch c.action {
	case "DescribeListeners":
		return elbv2.DescribeListenersOutput{Listeners: listeners}
	case "DescribeTargetGroups":
		if c.form.Has("Names.member.1") {
			groups = nil
		}
		return elbv2.DescribeTargetGroupsOutput{TargetGroups: groups}
	case "DescribeTargetHealth":
		return elbv2.DescribeTargetHealthOutput{TargetHealthDescriptions: []types.TargetHealthDescription{{Target: &types.TargetDescription{Id: new("i-1")}}}}
	case "DescribeLoadBalancerAttributes":
		return struct{ Attributes []pair }{pairsOf(e.attributes)}
	case "DescribeTargetGroupAttributes":
		return struct{ Attributes []pair }{pairsOf(e.groupAttributes)}
	case "DescribeTags":
		return e.readTags(c.values("ResourceArns.member"))
	}
	lb := types.LoadBalancer{LoadBalancerArn: &e.name, DNSName: new(e.name + ".example"), Scheme: types.LoadBalancerSchemeEnum(e.scheme()), SecurityGroups: e.attached}
	for i, subnet := range e.subnets {
		lb.AvailabilityZones = append(lb.AvailabilityZones, types.AvailabilityZone{SubnetId: &subnet})
		if len(e.addresses) > 0 {
			lb.AvailabilityZones[i].LoadBalancerAddresses = e.addresses[i : i+1]
		}
	}
	return elbv2.DescribeLoadBalancersOutput{LoadBalancers: []types.LoadBalancer{lb}}
}

// ec2Elements are the names of EC2's elements that are not their field's with a small first letter.
var ec2Elements = map[string]string{
	"Subnets": "subnetSet", "RouteTables": "routeTableSet", "Routes": "routeSet", "Associations": "associationSet", "Tags": "tagSet",
	"Reservations": "reservationSet", "Instances": "instancesSet", "State": "instanceState", "SecurityGroups": "groupSet", "UserIdGroupPairs": "groups",
}

// render writes one of the SDK's values as the service would.
func render(value reflect.Value, isEC2 bool) string {
	var text strings.Builder
	element := func(name string, content reflect.Value) {
		if inner := render(content, isEC2); inner != "" || content.Kind() == reflect.String {
			fmt.Fprintf(&text, "<%s>%s</%[1]s>", name, inner)
		}
	}
	switch value = reflect.Indirect(value); value.Kind() {
	case reflect.Struct:
		for field, content := range value.Fields() {
			name := field.Name
			if isEC2 {
				name = cmp.Or(ec2Elements[name], strings.ToLower(name[:1])+name[1:])
			}
			if field.IsExported() && !content.IsZero() {
				element(name, content)
			}
		}
	case reflect.Slice:
		for _, item := range value.Seq2() {
			element(map[bool]string{true: "item", false: "member"}[isEC2], item)
		}
	default:
		return html.EscapeString(fmt.Sprint(value))
	}
	return text.String()
}
