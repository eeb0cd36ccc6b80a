package balancer

import (
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/provider/azure/internal/azuretest"
)

// adoption is a Service, and what its annotations made the program before davit leave.
type adoption struct {
	// annotations are separated by semicolons.
	annotations string
	settings    azuretest.Settings
	leaves      func(*left)
	// only picks the kinds that the case can arise in.
	only func(kind) bool
	// refused picks the kinds in which davit refuses the Service.
	refused func(kind) bool
}

func always(kind) bool       { return true }
func internal(k kind) bool   { return k.internal }
func public(k kind) bool     { return !k.internal }
func internalV6(k kind) bool { return k.internal && k.dual }

func (l *left) allow(four, six []string) {
	for i, ranges := range [][]string{four, six} {
		l.sources[i] = pick(ranges == nil, nil, [][]string{ranges})
	}
}

func (l *left) everyProbe(settings object) {
	for _, probe := range l.probes {
		maps.Copy(probe, settings)
	}
}

func (l *left) allPorts() {
	l.rules = []leftRule{{name: l.rules[0].name, protocol: "All", probe: l.rules[0].probe}}
}

func nat(subnet, static string, primary bool) object {
	properties := object{"subnet": ref(subnetID(subnet)), "primary": primary, "privateIPAllocationMethod": "Dynamic", "privateIPAddressVersion": "IPv4"}
	if static != "" {
		properties["privateIPAllocationMethod"], properties["privateIPAddress"] = "Static", static
	}
	return object{"name": subnet + "-" + static, "properties": properties}
}

func (l *left) linked() {
	l.link = object{"ipConfigurations": []object{nat("nodes", "", true)}}
}

const (
	denyAll    = "azure-deny-all-except-load-balancer-source-ranges"
	noFloating = "azure-disable-load-balancer-floating-ip=true"
	haPorts    = "azure-load-balancer-enable-high-availability-ports=true"
	createLink = "azure-pls-create=true"
)

var office = []string{"192.0.2.0/24"}

// adoptions has every annotation that cloud-provider-azure documents or reads.
var adoptions = map[string]adoption{
	"plain": {},
	"a subnet": {
		annotations: "azure-load-balancer-internal-subnet=apps", refused: public,
		leaves: func(l *left) { l.segment, l.subnet = pick(l.internal, "-apps", ""), "apps" }},
	"subnetName has changed": {only: internal, leaves: func(l *left) { l.subnet = "former" }},
	"internal in capitals is public": {
		annotations: "azure-load-balancer-internal=True", only: public, refused: always, leaves: func(l *left) { l.allow(nil, nil) }},
	"annotations that do nothing on one Standard load balancer": {
		annotations: "azure-load-balancer-mode=auto;azure-load-balancer-configurations=a,b;azure-shared-securityrule=true;port_99_no_lb_rule=true;azure-pls-visibility=*"},
	"an unknown annotation": {
		annotations: "azure-load-balancer-novelty=true", refused: always, leaves: func(l *left) { l.rule["loadDistribution"] = "SourceIPProtocol" }},

	"addresses by number": {leaves: func(l *left) {
		for i, address := range l.addresses() {
			l.service.Annotations[annotationPrefix+"azure-load-balancer-"+pick(i == 0, "ipv4", "ipv6")] = address
		}
		l.ipNames, l.ipTags = [2]string{"mine", "mine6"}, nil
	}},
	"addresses by name, in another group": {
		annotations: "azure-pip-name=mine;azure-pip-name-ipv6=mine6;azure-load-balancer-resource-group=addresses",
		leaves:      func(l *left) { l.ipNames, l.ipTags, l.ipGroup = [2]string{"mine", "mine6"}, nil, "addresses" }},
	"addresses from prefixes": {
		annotations: "azure-pip-prefix-id=" + networkID("publicIPPrefixes/four") + ";azure-pip-prefix-id-ipv6=" + networkID("publicIPPrefixes/six"),
		leaves:      func(l *left) { l.ipNames = [2]string{l.ipNames[0] + "-four", l.ipNames[0] + "-six-IPv6"} }},
	"a DNS label": {annotations: "azure-dns-label-name=Shop", leaves: func(l *left) {
		l.ip["dnsSettings"], l.ipTags["k8s-azure-dns-label-service"] = object{"domainNameLabel": "shop"}, "default/web"
	}},
	"tags, in another case or malformed": {
		annotations: "azure-pip-tags=team=Web, tier = 1,stray,key=a=b", leaves: func(l *left) { l.ipTags["Team"], l.ipTags["tier"] = "web", "1" }},
	"the everyday tag service": {annotations: "azure-pip-tags=service=checkout", only: public, leaves: func(l *left) { l.ipTags["service"] = "checkout" }},
	"IP tags": {annotations: "azure-pip-ip-tags=RoutingPreference=Internet", leaves: func(l *left) {
		l.ip["ipTags"] = []object{{"ipTagType": "RoutingPreference", "tag": "Internet"}}
	}},
	"additional addresses": {
		annotations: "azure-additional-public-ips=20.7.0.1,20.7.0.2", leaves: func(l *left) { l.additional = []string{"20.7.0.1", "20.7.0.2"} }},

	"idle time and no reset": {
		annotations: "azure-load-balancer-tcp-idle-timeout=30;azure-load-balancer-disable-tcp-reset=true",
		leaves:      func(l *left) { l.rule = object{"idleTimeoutInMinutes": 30, "enableTcpReset": false} }},
	"no floating IP, and an additional address": {
		annotations: noFloating + ";azure-allowed-ip-ranges=192.0.2.0/24,fd01::/64;azure-additional-public-ips=20.7.0.1",
		leaves: func(l *left) {
			l.toNodes, l.additional = true, []string{"20.7.0.1"}
			l.allow(office, []string{"fd01::/64"})
		}},
	"a port with no rule": {annotations: "port_443_no_lb_rule=true;azure-allowed-ip-ranges=192.0.2.0/24", leaves: func(l *left) {
		l.rules = l.rules[:1]
		l.allow(office, nil)
	}},
	"true with a line break is false": {annotations: noFloating + "\n", refused: always},
	"a port with no probe":            {annotations: "port_443_no_probe_rule=true", leaves: func(l *left) { l.rules[1].probe = "" }},
	"HA ports": {annotations: haPorts + ";azure-allowed-ip-ranges=192.0.2.0/24,fd01::/64", leaves: func(l *left) {
		l.allow(office, []string{"fd01::/64"})
		if l.internal {
			l.allPorts()
		}
	}},
	"HA ports, SCTP first": {annotations: haPorts + ";azure-allowed-ip-ranges=192.0.2.0/24", only: internal, leaves: func(l *left) {
		l.service.Spec.Ports[0].Protocol = corev1.ProtocolSCTP
		l.rules[0].name, l.rules[0].probe, l.probes["SCTP-80"] = "SCTP-80", pick(l.local, "TCP-32000", "SCTP-80"), l.probes["TCP-443"]
		l.ports = map[string][]string{"*": {"80"}, "Tcp": {"443"}}
		l.allPorts()
		l.allow(office, nil)
	}},
	"SCTP and UDP": {only: internal, leaves: func(l *left) {
		l.service.Spec.Ports[0].Protocol, l.service.Spec.Ports[1].Protocol = corev1.ProtocolSCTP, corev1.ProtocolUDP
		probe := pick(l.local, "TCP-32000", "")
		l.rules = []leftRule{{"SCTP-80", "All", probe, 80, 30080}, {"UDP-443", "Udp", probe, 443, 30443}}
	}},

	"the Service's probe": {
		annotations: "azure-load-balancer-health-probe-protocol=http;azure-load-balancer-health-probe-request-path=/up;" +
			"azure-load-balancer-health-probe-interval=10;azure-load-balancer-health-probe-num-of-probe=3",
		leaves: func(l *left) {
			l.probes["TCP-80"], l.probes["TCP-443"] = probeOf("Http", 30080, "/up"), probeOf("Http", 30443, "/up")
			l.everyProbe(object{"intervalInSeconds": 10, "probeThreshold": 3})
		}},
	"a port's probe": {
		annotations: "port_443_health-probe_protocol=https;port_443_health-probe_port=main;port_443_health-probe_request-path=/up;" +
			"port_443_health-probe_interval=7;port_443_health-probe_num-of-probe=4",
		leaves: func(l *left) {
			l.rules[1].probe, l.probes["TCP-443"] = "TCP-443", probeOf("Https", 30080, "/up")
			maps.Copy(l.probes["TCP-443"], object{"intervalInSeconds": 7, "probeThreshold": 4})
		}},
	"an unknown probe protocol is TCP": {annotations: "azure-load-balancer-health-probe-protocol=grpc"},
	"an empty probe protocol is TCP":   {annotations: "azure-load-balancer-health-probe-protocol=http;port_80_health-probe_protocol=;port_443_health-probe_protocol="},
	"the shared probe": {settings: azuretest.Settings{"clusterServiceLoadBalancerHealthProbeMode": "shared"}, leaves: func(l *left) {
		if !l.local {
			l.rules[0].probe, l.rules[1].probe = "shared", "shared"
		}
	}},

	"source ranges": {leaves: func(l *left) {
		l.service.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/25", "192.0.2.128/25", "fd01::/64"}
		l.allow(office, []string{"fd01::/64"})
	}},
	"both annotations for ranges": {
		annotations: "azure-allowed-ip-ranges=192.0.2.0/24;load-balancer-source-ranges=198.51.100.0/24",
		leaves:      func(l *left) { l.allow([]string{"192.0.2.0/24", "198.51.100.0/24"}, nil) }},
	"service tags, which deny nothing": {annotations: "azure-allowed-service-tags=AzureCloud, Storage;" + denyAll + "=true", leaves: func(l *left) {
		l.sources[0] = [][]string{{"AzureCloud"}, {"Storage"}}
		l.sources[1] = l.sources[0]
	}, refused: internalV6},
	"deny all": {annotations: "azure-allowed-ip-ranges=192.0.2.0/24;" + denyAll + "=true", refused: internalV6, leaves: func(l *left) {
		l.allow(office, nil)
		l.deny = true
	}},
	"deny all with no ranges": {annotations: denyAll + "=true", refused: always},
	"deny all with no floating IP": {annotations: "azure-allowed-ip-ranges=192.0.2.0/24;" + denyAll + "=true;" + noFloating, refused: always, leaves: func(l *left) {
		l.allow(office, nil)
		l.deny, l.toNodes = true, true
	}},
	"a range with host bits": {annotations: "azure-allowed-ip-ranges=203.0.113.7/8", refused: always, leaves: shut},
	"a bare address":         {annotations: "load-balancer-source-ranges=203.0.113.7", refused: always, leaves: shut},
	"an empty annotation beside the field": {annotations: "load-balancer-source-ranges=", refused: always, leaves: func(l *left) {
		l.service.Spec.LoadBalancerSourceRanges, l.deny = office, true
		l.allow(office, nil)
	}},
	"an empty list": {annotations: "azure-allowed-ip-ranges=", refused: always, leaves: shut},
	"no security rules": {
		annotations: "azure-disable-load-balancer-nsg-rule=true;azure-allowed-ip-ranges=192.0.2.0/24", leaves: func(l *left) { l.allow(nil, nil) }},

	"Private Link": {annotations: createLink, refused: public, leaves: func(l *left) {
		if l.internal {
			l.linked()
		}
	}},
	"Private Link with every setting": {
		annotations: createLink + ";" + noFloating + ";azure-pls-name=shop;azure-pls-resource-group=links;azure-pls-ip-configuration-subnet=nat;" +
			"azure-pls-ip-configuration-ip-address-count=3;azure-pls-ip-configuration-ip-address=10.9.2.2 10.9.2.1;azure-pls-fqdns=b.example a.example;" +
			"azure-pls-proxy-protocol=true;azure-pls-visibility=one two;azure-pls-auto-approval=one",
		leaves: func(l *left) {
			l.toNodes, l.linkName, l.linkGroup = true, "shop", "links"
			l.rules[0].probe, l.rules[1].probe = "TCP-80", "TCP-443"
			l.link = object{
				"ipConfigurations": []object{nat("nat", "10.9.2.1", false), nat("nat", "10.9.2.2", true), nat("nat", "", false)},
				"fqdns":            []string{"a.example", "b.example"}, "enableProxyProtocol": true,
				"visibility": object{"subscriptions": []string{"two", "one"}}, "autoApproval": object{"subscriptions": []string{"one"}},
			}
		}},
	"Private Link that is no longer asked for": {annotations: "azure-pls-create=false", only: internal, leaves: (*left).linked},

	"davit v0.1: a port with no rule": {annotations: "port_443_no_lb_rule=true", only: public, leaves: func(l *left) {
		l.rules, l.ports = l.rules[:1], map[string][]string{"Tcp": {"80"}}
	}},
	"davit v0.1: internal IPv6 ranges": {annotations: "azure-allowed-ip-ranges=fd01::/64", only: internalV6, leaves: func(l *left) {
		l.allow(nil, []string{"fd01::/64"})
		l.nodePortsIPv6 = true
	}},
	"davit v0.1: deny all beside service tags": {annotations: "azure-allowed-service-tags=Storage;" + denyAll + "=true", only: public, leaves: func(l *left) {
		l.allow([]string{"Storage"}, []string{"Storage"})
		l.deny = true
	}},
	"davit v0.1: IP tags were not set": {annotations: "azure-pip-ip-tags=RoutingPreference=Internet", only: public},
	"davit v0.1: internal in capitals": {annotations: "azure-load-balancer-internal=True", only: internal},
}

// shut is what a bad range leaves: nothing is allowed, and all is denied.
func shut(l *left) {
	l.allow(nil, nil)
	l.deny = true
}

func TestEveryAnnotationIsAdoptedAsFound(t *testing.T) {
	for name, c := range adoptions {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for bits := range 16 {
				if k := (kind{bits&1 > 0, bits&2 > 0, bits&4 > 0, bits&8 > 0}); c.only == nil || c.only(k) {
					t.Run(k.String(), func(t *testing.T) { c.run(t, k) })
				}
			}
		})
	}
}

func (c adoption) start(t *testing.T, k kind) (*fixture, *left) {
	t.Helper()
	settings := byPoolType(k.poolType())
	maps.Copy(settings, c.settings)
	f, l := setUp(t, settings), newLeft(k, strings.FieldsFunc(c.annotations, func(r rune) bool { return r == ';' })...)
	if c.leaves != nil {
		c.leaves(l)
	}
	l.install(f)
	return f, l
}

func (c adoption) run(t *testing.T, k kind) {
	f, l := c.start(t, k)
	addresses, err := f.try(l.service)
	refused := c.refused != nil && c.refused(k)
	switch {
	case (err != nil) != refused:
		t.Errorf("got the error %v, and want one: %v", err, refused)
	case !refused:
		f.equal("addresses", addresses, append(l.addresses(), l.additional...))
	}
	f.sync()
	f.noWrites("on adoption")
	if !refused && !l.toNodes {
		return
	}

	before, newcomer := f.security(), f.AddMachine(azuretest.Machine{Name: "zed", DualStack: true})
	f.join(newcomer)
	f.must(f.UpdateLoadBalancer(t.Context(), "", l.service, nil))
	for i := range l.addresses() {
		f.equal("members", f.PoolMembers(l.balancer(), "kubernetes"+suffixes[i]), append(slices.Clone(everyNode), "zed"))
	}
	for i, rule := range f.security() {
		without := strings.NewReplacer(" "+newcomer.IP, "", " "+newcomer.IPv6, "", newcomer.IP+" ", "", newcomer.IPv6+" ", "").Replace(rule)
		f.equal("a security rule, but for the new Node", without, before[i])
		f.equal("the new Node is in "+rule, without != rule, l.toNodes && (l.dual || !strings.Contains(rule, "fd00::")))
	}
}

func TestWhatWasAdoptedIsDeletedWhole(t *testing.T) {
	for name, c := range adoptions {
		k := kind{internal: c.only != nil && !c.only(kind{}), dual: true}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, l := c.start(t, k)
			var theirs []string
			if l.ipTags == nil {
				theirs = []string{"publicIPAddresses/mine", "publicIPAddresses/mine6"}
			}
			f.must(f.remove(l.service))
			f.equal("resources", f.Inventory(), theirs)
		})
	}
}
