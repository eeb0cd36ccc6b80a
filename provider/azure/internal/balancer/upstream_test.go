package balancer

import (
	"cmp"
	"crypto/md5"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/provider/azure/internal/azuretest"
)

type object = azuretest.Settings

// kind is a kind of load balancer and Service.
type kind struct{ internal, byIP, local, dual bool }

func (k kind) String() string {
	return strings.Join([]string{
		pick(k.internal, "internal", "public"), k.poolType(), pick(k.local, "Local", "Cluster"), pick(k.dual, "dual", "IPv4"),
	}, "-")
}

func (k kind) poolType() string { return pick(k.byIP, "nodeIP", "nodeIPConfiguration") }

func pick[T any](condition bool, yes, no T) T {
	if condition {
		return yes
	}
	return no
}

// left describes what cloud-provider-azure leaves in Azure for a Service with the ports 80 and 443.
// It is spelt out from that program's behaviour, and shares nothing with the code under test.
// Pairs are for IPv4 and IPv6.
type left struct {
	kind
	service *corev1.Service

	// segment is the subnet in names, and subnet the one that the frontend is in.
	segment, subnet string
	ipGroup         string
	ipNames         [2]string
	ipTags, ip      object

	rules  []leftRule
	rule   object
	probes map[string]object
	// toNodes is for floating IP turned off.
	toNodes bool

	sources    [2][][]string
	ports      map[string][]string
	deny       bool
	additional []string
	// nodePortsIPv6 is for davit v0.1, which let internal IPv6 traffic in at the node ports.
	nodePortsIPv6 bool

	linkGroup, linkName string
	link                object
}

type leftRule struct {
	name, protocol, probe string
	port, nodePort        int
}

func networkID(path string) string { return azuretest.NetworkID(azuretest.Group, path) }

func subnetID(name string) string { return networkID("virtualNetworks/vnet/subnets/" + name) }

func ref(id string) object { return object{"id": id} }

func probeOf(protocol string, port int, path string) object {
	return object{"protocol": protocol, "port": port, "requestPath": pick[any](path == "", nil, path), "intervalInSeconds": 5, "probeThreshold": 2}
}

func newLeft(k kind, annotations ...string) *left {
	s := newService("web", 80, annotations...)
	s.Spec.Ports = append(s.Spec.Ports, corev1.ServicePort{Name: "tls", Protocol: corev1.ProtocolTCP, Port: 443, NodePort: 30443})
	s.Spec.IPFamilies = []corev1.IPFamily{corev1.IPv4Protocol}
	l := &left{
		kind: k, service: s, subnet: "nodes", ipGroup: azuretest.Group, linkGroup: azuretest.Group,
		ipNames: [2]string{"kubernetes-" + base(s), "kubernetes-" + base(s) + "-IPv6"},
		ipTags:  object{"k8s-azure-service": "default/web", "k8s-azure-cluster-name": "kubernetes"}, ip: object{},
		rules: []leftRule{{"TCP-80", "Tcp", "", 80, 30080}, {"TCP-443", "Tcp", "", 443, 30443}}, rule: object{},
		probes: map[string]object{
			"TCP-80": probeOf("Tcp", 30080, ""), "TCP-443": probeOf("Tcp", 30443, ""),
			"TCP-32000": probeOf("Http", 32000, "/healthz"), "shared": probeOf("Http", 10256, "/healthz"),
		},
		ports: map[string][]string{"Tcp": {"443", "80"}},
	}
	for i, rule := range l.rules {
		l.rules[i].probe = pick(k.local, "TCP-32000", rule.name)
	}
	if k.dual {
		dualStack(s)
	}
	if k.local {
		s.Spec.ExternalTrafficPolicy, s.Spec.HealthCheckNodePort = corev1.ServiceExternalTrafficPolicyLocal, 32000
	}
	if key := annotationPrefix + "azure-load-balancer-internal"; k.internal {
		s.Annotations[key] = cmp.Or(s.Annotations[key], "true")
	} else {
		l.sources = [2][][]string{{{"Internet"}}, {{"Internet"}}}
	}
	return l
}

func (l *left) balancer() string { return pick(l.internal, "kubernetes-internal", "kubernetes") }

func (l *left) addresses() []string {
	return pick(l.internal, []string{"10.9.1.1", "fd09::1:1"}, []string{"20.0.0.1", "2001:db8::1:1"})[:pick(l.dual, 2, 1)]
}

var suffixes = [2]string{"", "-IPv6"}

func (f *fixture) put(id string, resource object) {
	f.Helper()
	body, err := json.Marshal(resource)
	f.must(err)
	f.Put(f.T, id, string(body))
}

// install puts the resources in Azure, with the fixture's machines in the pools, and the addresses in the Service's status.
func (l *left) install(f *fixture) {
	f.Helper()
	lb, stem := balancerID(l.balancer()), base(l.service)+l.segment
	var frontends, pools, rules, security []object
	probes := map[string]object{}
	for i, address := range l.addresses() {
		frontends = append(frontends, object{"name": stem + suffixes[i], "properties": l.frontend(f, i)})
		pools = append(pools, object{"name": "kubernetes" + suffixes[i]})
		for _, r := range l.rules {
			rule := l.ruleOf(r, i)
			if r.probe != "" {
				name := pick(r.probe == "shared", "cluster-service-shared-health-probe", stem+"-"+r.probe+suffixes[i])
				probes[name], rule["probe"] = object{"name": name, "properties": l.probes[r.probe]}, ref(lb+"/probes/"+name)
			}
			rules = append(rules, object{"name": stem + "-" + r.name + suffixes[i], "properties": rule})
		}
		security = append(security, l.security(f, i, address)...)
	}
	if l.toNodes && !l.dual && !l.byIP { // It names every address of the Nodes, whatever the Service's families.
		security = append(security, l.security(f, 1, "")...)
	}
	f.put(lb, object{"sku": object{"name": "Standard"}, "properties": object{
		"frontendIPConfigurations": frontends, "backendAddressPools": pools, "loadBalancingRules": rules, "probes": slices.Collect(maps.Values(probes)),
	}})
	for i, rule := range security {
		properties := rule["properties"].(object)
		properties["priority"] = pick(properties["access"] == "Deny", 4095-i, 500+i)
	}
	f.put(securityGroupID, object{"properties": object{"securityRules": security}})
	for i := range l.addresses() {
		l.fill(f, i, f.machines...)
	}
	if l.link != nil {
		l.link["loadBalancerFrontendIpConfigurations"] = []object{ref(lb + "/frontendIPConfigurations/" + stem)}
		for _, name := range []string{"nodes", "nat"} {
			f.put(subnetID(name), object{"properties": object{"addressPrefix": "10.9.0.0/16", "privateLinkServiceNetworkPolicies": "Disabled"}})
		}
		f.put(azuretest.NetworkID(l.linkGroup, "privateLinkServices/"+cmp.Or(l.linkName, "pls-"+stem)), object{
			"tags": object{"k8s-azure-cluster-name": "kubernetes", "k8s-azure-owner-service": "default/web"}, "properties": l.link,
		})
	}
	publish(l.service, append(l.addresses(), l.additional...))
}

func (l *left) fill(f *fixture, family int, machines ...azuretest.Machine) {
	pool := balancerID(l.balancer()) + "/backendAddressPools/kubernetes" + suffixes[family]
	var entries []object
	for _, m := range machines {
		entries = append(entries, object{"name": m.NodeName, "properties": object{"ipAddress": pick(family == 0, m.IP, m.IPv6)}})
		if !l.byIP {
			f.Join(m, pool)
		}
	}
	if l.byIP {
		f.put(pool, object{"properties": object{"virtualNetwork": ref(networkID("virtualNetworks/vnet")), "loadBalancerBackendAddresses": entries}})
	}
}

func (l *left) frontend(f *fixture, family int) object {
	address, version := l.addresses()[family], pick(family == 0, "IPv4", "IPv6")
	if l.internal {
		return object{"subnet": ref(subnetID(l.subnet)), "privateIPAddress": address, "privateIPAddressVersion": version, "privateIPAllocationMethod": "Dynamic"}
	}
	id := azuretest.NetworkID(l.ipGroup, "publicIPAddresses/"+l.ipNames[family])
	properties := object{"ipAddress": address, "publicIPAddressVersion": version, "publicIPAllocationMethod": "Static"}
	maps.Copy(properties, l.ip)
	f.put(id, object{"sku": object{"name": "Standard"}, "tags": l.ipTags, "properties": properties})
	return object{"publicIPAddress": ref(id)}
}

func (l *left) ruleOf(r leftRule, family int) object {
	lb := balancerID(l.balancer())
	floating := (!l.toNodes || r.port == 0) && (!l.internal || family == 0)
	rule := object{
		"protocol": r.protocol, "frontendPort": r.port, "backendPort": pick(floating, r.port, r.nodePort), "enableFloatingIP": floating,
		"enableTcpReset": r.protocol == "Tcp" || r.port == 0, "idleTimeoutInMinutes": 4, "loadDistribution": "Default", "disableOutboundSnat": false,
		"frontendIPConfiguration": ref(lb + "/frontendIPConfigurations/" + base(l.service) + l.segment + suffixes[family]),
		"backendAddressPool":      ref(lb + "/backendAddressPools/kubernetes" + suffixes[family]),
	}
	maps.Copy(rule, l.rule)
	return rule
}

func (l *left) security(f *fixture, family int, address string) (rules []object) {
	version, destinations, ports := pick(family == 0, "IPv4", "IPv6"), []string{address}, l.ports
	if l.toNodes || l.nodePortsIPv6 && family == 1 {
		destinations, ports = nil, map[string][]string{"Tcp": {"30080", "30443"}}
		for _, m := range f.machines {
			destinations = append(destinations, pick(family == 0, m.IP, m.IPv6))
		}
	}
	if family == 0 {
		destinations = append(destinations, l.additional...)
	}
	add := func(name string, properties object) {
		properties["direction"], properties["sourcePortRange"], properties["destinationAddressPrefixes"] = "Inbound", "*", destinations
		rules = append(rules, object{"name": "k8s-azure-lb_" + name, "properties": properties})
	}
	for protocol, list := range ports {
		for _, sources := range l.sources[family] {
			digest := md5.Sum([]byte(protocol + "_" + strings.Join(sources, ",") + "_" + strings.Join(list, ",")))
			add(fmt.Sprintf("allow_%s_%x", version, digest),
				object{"access": "Allow", "protocol": protocol, "sourceAddressPrefixes": sources, "destinationPortRanges": list})
		}
	}
	if l.deny {
		add("deny-all_"+version, object{"access": "Deny", "protocol": "*", "sourceAddressPrefix": "*", "destinationPortRange": "*"})
	}
	return rules
}
