package aws_test

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/fake"
	cloudprovider "k8s.io/cloud-provider"
)

// A legacy is a Service as the controller before this one has left it.
type legacy struct {
	// annotations are separated by semicolons.
	annotations, config string
	// only is "classic" or "network" if the other kind cannot be in this state.
	only string
	// These edit what a plain Service gets.
	both, classic, network func(*estate)
	// event is part of a warning that the Service must get, and refusal of the sync's error.
	event, refusal string
}

const (
	sharedProbe   = "ClusterServiceLoadBalancerHealthProbeMode=Shared"
	managedGroups = "NLBSecurityGroupMode=Managed"
	withTLS       = "ssl-cert=" + certificate + ";"
)

// secure ends TLS on the listeners at these indexes. AWS gives each its default policy.
func secure(front, back string, indexes ...int) func(*estate) {
	return func(e *estate) {
		for _, i := range indexes {
			e.listeners[i] = port{front, back, certificate, "ELBSecurityPolicy-2016-08"}
		}
		if !e.network && !e.local && (back == "HTTPS" || back == "SSL") {
			e.check.protocol = "SSL"
		}
	}
}

func plainHTTP(e *estate) {
	e.listeners = [2]port{{front: "HTTP", back: "HTTP"}, {front: "HTTP", back: "HTTP"}}
}

// checks aims the health check of a Service whose policy is Cluster, or else Local.
func checks(cluster, local string) func(*estate) {
	return func(e *estate) {
		fields := append(strings.Fields(map[bool]string{false: cluster, true: local}[e.local]), "")
		e.probe(fields[0], int32(must(strconv.Atoi(fields[1]))), fields[2])
	}
}

func narrowed(e *estate) {
	e.openTo("198.51.100.0/24")
	if !e.local {
		e.admitChecks(30080, 30443)
	}
}

func withRanges(e *estate) { e.service.Spec.LoadBalancerSourceRanges = []string{"198.51.100.7/24"} }

func withOldTag(e *estate) { e.secondSubnetTags = ec2Tags("KubernetesCluster", "other") }

func all(edits ...func(*estate)) func(*estate) {
	return func(e *estate) {
		for _, edit := range edits {
			edit(e)
		}
	}
}

// leftByUpstream covers every annotation of cloud-provider-aws 1.36, and is written from its source.
var leftByUpstream = map[string]legacy{
	"plain":        {},
	"another type": {annotations: "type=NLB", only: "classic", event: "is not nlb"},
	"internal as a CIDR": {both: func(e *estate) {
		e.annotate(map[bool]string{true: "internal=0.0.0.0/0", false: "internal=false"}[e.internal])
	}},
	"access logs": {
		annotations: "access-log-enabled=true;access-log-s3-bucket-name=logs;access-log-s3-bucket-prefix=web;access-log-emit-interval=5",
		classic: func(e *estate) {
			e.classicAttributes.AccessLog = &elbtypes.AccessLog{Enabled: true, S3BucketName: new("logs"), S3BucketPrefix: new("web"), EmitInterval: new(int32(5))}
		},
		network: func(e *estate) {
			maps.Copy(e.attributes, map[string]string{"access_logs.s3.enabled": "true", "access_logs.s3.bucket": "logs", "access_logs.s3.prefix": "web"})
		},
	},
	"access logs that are off": {annotations: "access-log-enabled=false;access-log-s3-bucket-name=logs"},
	"tags, one cut at its second =": {annotations: "additional-resource-tags=team=a, bare,query=a=b", both: func(e *estate) {
		maps.Copy(e.tags, map[string]string{"team": "a", "bare": "", "query": "a"})
		e.group("sg-own").Tags = append(e.group("sg-own").Tags, ec2Tags("team", "a", "bare", "", "query", "a")...)
	}},
	"tags that came after the load balancer": {annotations: "additional-resource-tags=team=a", classic: func(e *estate) { e.tags["team"] = "a" }, event: "edit the annotation"},
	"connections": {
		annotations: "connection-draining-enabled=true;connection-draining-timeout=20;connection-idle-timeout=90",
		classic: func(e *estate) {
			e.classicAttributes.ConnectionDraining = &elbtypes.ConnectionDraining{Enabled: true, Timeout: new(int32(20))}
			e.classicAttributes.ConnectionSettings.IdleTimeout = new(int32(90))
		},
	},
	"cross-zone": {annotations: "cross-zone-load-balancing-enabled=True", both: func(e *estate) {
		e.classicAttributes.CrossZoneLoadBalancing.Enabled, e.attributes["load_balancing.cross_zone.enabled"] = true, "true"
	}},
	"PROXY protocol": {annotations: "proxy-protocol=*", classic: func(e *estate) { e.backendPolicies = []string{"k8s-proxyprotocol-enabled"} }},
	"target group attributes": {annotations: "target-group-attributes=preserve_client_ip.enabled=false,proxy_protocol_v2.enabled=true", network: func(e *estate) {
		e.groupAttributes = map[string]string{"preserve_client_ip.enabled": "false", "proxy_protocol_v2.enabled": "true"}
	}},
	"attributes set by hand":        {only: "network", network: func(e *estate) { e.groupAttributes["proxy_protocol_v2.enabled"] = "true" }},
	"target groups of another name": {only: "network", network: func(e *estate) { e.groupPrefix = "mine-" }},
	"weights set by hand":           {only: "network", network: func(e *estate) { e.weighted = true }},
	"hidden clients, and source ranges": {annotations: "target-group-attributes=preserve_client_ip.enabled=false", only: "network", event: "not enforced",
		network: all(withRanges, narrowed, func(e *estate) { e.groupAttributes["preserve_client_ip.enabled"] = "false" })},
	"Elastic IPs": {annotations: "eip-allocations=eipalloc-1,eipalloc-2", network: func(e *estate) {
		e.addresses = []types.LoadBalancerAddress{{AllocationId: new("eipalloc-1")}, {AllocationId: new("eipalloc-2")}}
	}},
	"private addresses": {annotations: "private-ipv4-addresses=10.0.2.9,10.0.1.9", network: func(e *estate) {
		e.addresses = []types.LoadBalancerAddress{{PrivateIPv4Address: new("10.0.2.9")}, {PrivateIPv4Address: new("10.0.1.9")}}
	}},
	"subnets": {annotations: "subnets=first, subnet-theirs", both: all(
		func(e *estate) { e.subnets = []string{"subnet-a", "subnet-theirs"} }, checks("TCP 0", "HTTP 31000 /healthz"),
	)},
	"a subnet with another cluster's old tag": {both: withOldTag},
	"selected nodes": {annotations: "target-node-labels=edge,pool=web"},

	"TLS":                           {annotations: withTLS, classic: secure("SSL", "TCP", 0, 1), network: secure("TLS", "TCP", 0, 1)},
	"TLS to TCP":                    {annotations: withTLS + "backend-protocol=tcp;ssl-ports=*", classic: secure("SSL", "TCP", 0, 1), network: secure("TLS", "TCP", 0, 1)},
	"TLS to TLS":                    {annotations: withTLS + "backend-protocol=ssl;ssl-ports=443", classic: secure("SSL", "SSL", 1), network: secure("TLS", "TLS", 1)},
	"HTTPS to HTTPS":                {annotations: withTLS + "backend-protocol=https;ssl-ports=https", classic: secure("HTTPS", "HTTPS", 1), network: secure("TLS", "TCP", 1)},
	"HTTPS to HTTP":                 {annotations: withTLS + "backend-protocol=http;ssl-ports=https", classic: all(plainHTTP, secure("HTTPS", "HTTP", 1)), network: secure("TLS", "TCP", 1)},
	"HTTP":                          {annotations: "backend-protocol=http;ssl-cert=", classic: plainHTTP},
	"HTTP in capitals":              {annotations: "backend-protocol=HTTP", event: "is not exactly"},
	"SSL in capitals":               {annotations: withTLS + "backend-protocol=SSL", only: "network", network: secure("TLS", "TCP", 0, 1)},
	"an unknown backend":            {annotations: "backend-protocol=grpc"},
	"a space among the TLS ports":   {annotations: withTLS + "ssl-ports=80, 443", classic: secure("SSL", "TCP", 0), network: secure("TLS", "TCP", 0), event: "with a space"},
	"a certificate in another case": {annotations: "ssl-cert=" + strings.ToUpper(certificate), only: "classic", classic: secure("SSL", "TCP", 0, 1)},
	"a TLS policy": {
		annotations: withTLS + "ssl-ports=443;ssl-negotiation-policy=Strict",
		classic:     func(e *estate) { e.listeners[1] = port{"SSL", "TCP", certificate, "k8s-SSLNegotiationPolicy-Strict"} },
		network:     func(e *estate) { e.listeners[1] = port{"TLS", "TCP", certificate, "Strict"} },
	},

	"a check in small letters": {
		annotations: "healthcheck-protocol=http;healthcheck-path=/ready",
		classic:     checks("http 0 /ready", "http 31000 /ready"), network: checks("HTTP 0 /ready", "HTTP 31000 /ready"),
	},
	"a check with no path": {annotations: "healthcheck-protocol=HTTPS;healthcheck-port=8443", both: checks("HTTPS 8443 /", "HTTPS 8443 /healthz")},
	"a path with no HTTP":  {annotations: "healthcheck-protocol=TCP;healthcheck-path=/ready", both: checks("TCP 0", "TCP 31000")},
	"the traffic's port":   {annotations: "healthcheck-port=traffic-port", both: checks("TCP 0", "HTTP 0 /healthz")},
	"the pace of the check": {
		annotations: "healthcheck-interval=20;healthcheck-timeout=4;healthcheck-healthy-threshold=5;healthcheck-unhealthy-threshold=7",
		both:        func(e *estate) { e.check.interval, e.check.up, e.check.down = 20, 5, 7 },
		classic:     func(e *estate) { e.check.timeout = 4 }, // A target group is never given one.
	},
	"a threshold that came later": {annotations: "healthcheck-unhealthy-threshold=7", classic: func(e *estate) { e.check.down = 7 }},
	"the shared probe":            {config: sharedProbe, both: checks("HTTP 10256 /healthz", "HTTP 31000 /healthz")},
	"the shared probe, and the traffic's port": {
		annotations: "healthcheck-port=traffic-port", config: sharedProbe, both: checks("HTTP 10256 /healthz", "HTTP 0 /healthz"),
	},
	"the shared probe, and a path": {
		annotations: "healthcheck-path=/ready", config: sharedProbe,
		classic: checks("HTTP 10256 /ready", "HTTP 31000 /ready"), network: checks("HTTP 10256 /healthz", "HTTP 31000 /ready"),
	},

	"source ranges": {both: all(withRanges, narrowed)},
	"source ranges in an annotation": {both: all(narrowed, func(e *estate) {
		e.service.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey] = " 198.51.100.0/24"
	})},
	"extra security groups": {annotations: "extra-security-groups=sg-x, sg-y", only: "classic", classic: func(e *estate) { e.attached = append(e.attached, "sg-x", "sg-y") }},
	"given security groups": {annotations: "security-groups=sg-x,sg-y", config: managedGroups, both: func(e *estate) { e.giveGroups("sg-x", "sg-y") }},
	"a given group, and source ranges": {annotations: "security-groups=sg-x", only: "classic", event: "not enforced",
		classic: all(withRanges, func(e *estate) { e.giveGroups("sg-x") })},
	"a given group that the nodes admit on some ports": {annotations: "security-groups=sg-x", only: "classic", classic: func(e *estate) {
		e.giveGroups("sg-x")
		e.group("sg-nodes").IpPermissions = nil
		e.admit("sg-nodes", "tcp", 30000, 32767, "sg-x", "")
	}},
	"a given group, where the nodes admit the extra one": {annotations: "security-groups=sg-x;extra-security-groups=sg-y", only: "classic", classic: func(e *estate) {
		e.giveGroups("sg-y", "sg-x")
		e.group("sg-y").Tags = ec2Tags(clusterTag, "shared")
	}},
	"a given group, where the nodes admit the extra one on some ports": {annotations: "security-groups=sg-x;extra-security-groups=sg-y", only: "classic", classic: func(e *estate) {
		e.giveGroups("sg-y", "sg-x")
		e.group("sg-y").Tags, e.group("sg-nodes").IpPermissions = ec2Tags(clusterTag, "shared"), nil
		e.admit("sg-nodes", "tcp", 30000, 32767, "sg-y", "")
	}},
	"the cloud config's group": {config: "ElbSecurityGroup=sg-x", classic: func(e *estate) { e.giveGroups("sg-x") }},
	"the cloud config's group is the nodes'": {config: "ElbSecurityGroup=sg-nodes", only: "classic", classic: func(e *estate) {
		e.giveGroups("sg-nodes")
		e.group("sg-nodes").IpPermissions = nil
	}},
	"a group that cannot be attached": {annotations: "security-groups=sg-x", only: "network", event: "cannot gain one"},
	"a group attached by hand":        {only: "network", network: func(e *estate) { e.giveGroups("sg-office") }},
	"a group attached by hand, and another named": {annotations: "security-groups=sg-x", only: "network", event: "edit the annotation",
		network: func(e *estate) { e.giveGroups("sg-office") }},
	"a managed group": {config: managedGroups, network: func(e *estate) {
		digest := sha256.Sum256([]byte("kubernetes" + e.service.Name + "shop" + string(e.service.UID)))
		e.ownGroup(fmt.Sprintf("k8s-shop-%s-%x", e.service.Name, digest[:5]))
		e.openTo("0.0.0.0/0")
	}},
	"a group attached by hand, and source ranges": {config: "DisableSecurityGroupIngress=true", only: "network", event: "not enforced",
		network: all(withRanges, func(e *estate) { e.giveGroups("sg-office") })},
	"older than managed groups": {config: managedGroups, only: "network"},
	"nodes' groups left alone, and source ranges": {config: "DisableSecurityGroupIngress=true",
		both: all(withRanges, narrowed, func(e *estate) { e.group("sg-nodes").IpPermissions = nil })},
	"a health rule from when the policy was Local": {only: "network", network: func(e *estate) { e.admitChecks(31000) }},
	"rules in the untagged group of departed nodes": {both: func(e *estate) {
		e.group("sg-old").IpPermissions = e.group("sg-nodes").IpPermissions
	}},

	"the other controller's defaults": {annotations: "nlb-target-type=instance;manage-backend-security-group-rules=true"},
	"the other controller's attributes": {annotations: "attributes=load_balancing.cross_zone.enabled=true", event: "stays as it is", both: func(e *estate) {
		e.classicAttributes.CrossZoneLoadBalancing.Enabled, e.attributes["load_balancing.cross_zone.enabled"] = true, "true"
	}},
	"the other controller's targets": {annotations: "nlb-target-type=ip", both: diverged, event: "stays as it is"},
	"an annotation that davit lacks, and another group named": {annotations: "ip-address-type=dualstack;security-groups=sg-y", only: "classic",
		classic: func(e *estate) { e.giveGroups("sg-x") }},
	"an annotation that davit lacks": {annotations: "ip-address-type=dualstack", both: diverged, event: "stays as it is"},
	"an attribute that davit lacks":  {annotations: "target-group-attributes=stickiness.enabled=true", only: "network", network: diverged, event: "stays as it is"},
	"a refused annotation":           {annotations: "security-group-prefix-lists=pl-1", both: diverged, refusal: "would restrict access"},
	"a refused change of kind": {both: diverged, refusal: "cannot change between",
		classic: func(e *estate) { e.annotate("type=nlb") }, network: func(e *estate) { e.annotate("type=") }},
}

// diverged edits the Service, so that a sync would rewrite its listeners and rules.
func diverged(e *estate) {
	withRanges(e)
	e.service.Spec.Ports = []corev1.ServicePort{{Port: 81, NodePort: 30081}}
}

// leftByDavit are the states in which the first release differs from cloud-provider-aws.
var leftByDavit = map[string]legacy{
	"HTTP in capitals":            {annotations: "backend-protocol=HTTP", classic: plainHTTP},
	"HTTPS to HTTP in capitals":   {annotations: withTLS + "backend-protocol=HTTP", only: "classic", classic: secure("HTTPS", "HTTP", 0, 1)},
	"SSL in capitals":             {annotations: withTLS + "backend-protocol=SSL", classic: secure("SSL", "SSL", 0, 1), network: secure("TLS", "TLS", 0, 1)},
	"a space among the TLS ports": {annotations: withTLS + "ssl-ports=80, 443", classic: secure("SSL", "TCP", 0, 1), network: secure("TLS", "TCP", 0, 1)},
	"a tag with a second =": {annotations: "additional-resource-tags=query=a=b", both: func(e *estate) {
		e.tags["query"], e.group("sg-own").Tags = "a=b", ec2Tags("query", "a=b")
	}},
	"the shared probe, and the traffic's port": {annotations: "healthcheck-port=traffic-port", config: sharedProbe, both: checks("HTTP 0 /healthz", "HTTP 0 /healthz")},
	"the shared probe, and a path":             {annotations: "healthcheck-path=/ready", config: sharedProbe, both: checks("HTTP 10256 /ready", "HTTP 31000 /ready")},
	"an attribute that it ignored":             {annotations: "target-group-attributes=proxy_protocol_v2.enabled=true", only: "network", event: "edit the annotation"},
	"a timeout":                                {annotations: "healthcheck-timeout=4", both: func(e *estate) { e.check.timeout = 4 }},
	"given groups, unmanaged":                  {annotations: "security-groups=sg-x", both: func(e *estate) { e.giveGroups("sg-x") }},
	"kept out of a subnet with an old tag":     {only: "classic", classic: all(withOldTag, func(e *estate) { e.subnets = e.subnets[:1] })},
	"access logs set by hand": {both: func(e *estate) {
		e.classicAttributes.AccessLog, e.attributes["access_logs.s3.enabled"] = &elbtypes.AccessLog{Enabled: true, S3BucketName: new("logs")}, "true"
	}},
}

// adopter is a controller that meets one Service after another.
type adopter struct {
	*vpc
	byConfig map[string]cloudprovider.LoadBalancer
	services int
}

func TestLoadBalancersAreAdoptedAsFound(t *testing.T) {
	t.Parallel()
	a := &adopter{vpc: &vpc{sky: newSky(t), id: "vpc-1", kube: fake.NewClientset()}, byConfig: map[string]cloudprovider.LoadBalancer{}}
	for maker, legacies := range map[string]map[string]legacy{"upstream": leftByUpstream, "davit": leftByDavit} {
		for name, l := range legacies {
			if a.byConfig[l.config] == nil {
				a.byConfig[l.config] = a.balancers(l.config)
			}
			t.Run(maker+"/"+name, func(t *testing.T) {
				for _, kind := range []string{"classic", "network"} {
					for variant := range 4 {
						if l.only == "" || l.only == kind {
							a.adopt(t, l, kind == "network", variant&1 != 0, variant&2 != 0)
						}
					}
				}
			})
		}
	}
}

func (a *adopter) adopt(t *testing.T, l legacy, network, internal, local bool) {
	a.services++
	e := newEstate(fmt.Sprint("s", a.services), network, internal, local)
	e.annotate(strings.FieldsFunc(l.annotations, func(r rune) bool { return r == ';' })...)
	for _, edit := range []func(*estate){l.both, map[bool]func(*estate){false: l.classic, true: l.network}[network]} {
		if edit != nil {
			edit(e)
		}
	}
	a.on("*", e.serve)
	when := fmt.Sprintf("network %v, internal %v, local %v", network, internal, local)
	nodes := []*corev1.Node{oldNode("old", "i-1"), oldNode("new", "i-2")}
	for _, node := range nodes {
		node.Labels = map[string]string{"edge": "", "pool": "web"}
	}
	var unselected []*corev1.Node
	if strings.Contains(l.annotations, "target-node-labels") {
		unselected = append(unselected, oldNode("unselected", "i-3"))
	}

	b := a.byConfig[l.config]
	status, err := b.EnsureLoadBalancer(t.Context(), "kubernetes", e.service, append(unselected, nodes[0]))
	if made := writes(a.takeCalls()); len(made) > 0 {
		t.Fatalf("%s: wrote %v", when, made)
	}
	if l.refusal != "" {
		wantError(t, err, l.refusal)
	} else if err != nil || !reflect.DeepEqual(*status, e.service.Status.LoadBalancer) {
		t.Fatalf("%s: status %v, error %v", when, status, err)
	}
	if l.event != "" && internal && local {
		a.wantEvent(e.service.Name, l.event)
	}

	// A node arrives, in a security group of its own.
	want := map[bool][]string{false: {"RegisterInstancesWithLoadBalancer"}, true: {"RegisterTargets", "RegisterTargets"}}[network]
	if !strings.Contains(l.config, "DisableSecurityGroupIngress") {
		want = append([]string{"AuthorizeSecurityGroupIngress"}, want...)
	}
	if local {
		err = b.UpdateLoadBalancer(t.Context(), "kubernetes", e.service, nodes)
	} else {
		_, err = b.EnsureLoadBalancer(t.Context(), "kubernetes", e.service, nodes)
	}
	if made := writes(a.takeCalls()); !slices.Equal(made, want) || err != nil && (local || l.refusal == "") {
		t.Fatalf("%s: for a new node wrote %v, want %v; error %v", when, made, want, err)
	}
}
