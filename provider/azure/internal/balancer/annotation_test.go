package balancer

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/provider/azure/internal/azuretest"
	"github.com/davit/davit/provider/azure/internal/config"
)

func TestAnnotations(t *testing.T) {
	const plain = "S-TCP-80 to 80 floating=true idle=4 Default, "
	local := func(s *corev1.ServiceSpec) {
		s.ExternalTrafficPolicy, s.HealthCheckNodePort = corev1.ServiceExternalTrafficPolicyLocal, 32000
	}
	for name, c := range map[string]struct {
		annotations     string
		spec            func(*corev1.ServiceSpec)
		settings        azuretest.Settings
		rules, security []string
	}{
		"idle time and affinity": {
			annotations: "azure-load-balancer-tcp-idle-timeout=30", spec: func(s *corev1.ServiceSpec) { s.SessionAffinity = corev1.ServiceAffinityClientIP },
			rules: []string{"S-TCP-80 to 80 floating=true idle=30 SourceIP, S-TCP-80 Tcp:30080 5x2"}},
		"the Service's probe": {
			annotations: "azure-load-balancer-health-probe-protocol=HTTP azure-load-balancer-health-probe-request-path=/up azure-load-balancer-health-probe-interval=10 azure-load-balancer-health-probe-num-of-probe=3",
			rules:       []string{plain + "S-TCP-80 Http:30080/up 10x3"}},
		"a port's probe beats the Service's": {
			annotations: "azure-load-balancer-health-probe-interval=10 port_80_health-probe_interval=7 port_80_health-probe_protocol=https port_80_health-probe_port=9000",
			rules:       []string{plain + "S-TCP-80 Https:9000/ 7x2"}},
		"appProtocol picks the probe": {
			spec: func(s *corev1.ServiceSpec) { s.Ports[0].AppProtocol = new("http") }, rules: []string{plain + "S-TCP-80 Http:30080/ 5x2"}},
		"Local traffic probes the health port": {spec: local, rules: []string{plain + "S-TCP-32000 Http:32000/healthz 5x2"}},
		"a named probe port beats Local": {
			annotations: "port_80_health-probe_port=main", spec: local, rules: []string{plain + "S-TCP-80 Tcp:30080 5x2"}},
		"the shared probe": {
			settings: azuretest.Settings{"clusterServiceLoadBalancerHealthProbeMode": "shared"},
			rules:    []string{plain + "cluster-service-shared-health-probe Http:10256/healthz 5x2"}},
		"UDP has no probe": {
			spec:  func(s *corev1.ServiceSpec) { s.Ports[0].Protocol = corev1.ProtocolUDP },
			rules: []string{"S-UDP-80 to 80 floating=true idle=4 Default"}, security: []string{"Allow [Internet] [IP] [80]"}},
		"a port with no rule stays closed": {annotations: "port_80_no_lb_rule=true", rules: []string{}, security: []string{}},
		"an internal subnet, with IPv6 sent to the node port": {
			annotations: "azure-load-balancer-internal=true azure-load-balancer-internal-subnet=apps port_80_no_probe_rule=true",
			spec: func(s *corev1.ServiceSpec) {
				s.IPFamilies = []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol}
			},
			rules:    []string{"S-apps-TCP-80 to 80 floating=true idle=4 Default", "S-apps-TCP-80-IPv6 to 30080 floating=false idle=4 Default"},
			security: []string{}},
		"a long subnet name is cut": {
			annotations: "azure-load-balancer-internal=true port_80_no_probe_rule=true azure-load-balancer-internal-subnet=" + strings.Repeat("x", 60),
			rules:       []string{"S-" + strings.Repeat("x", 35) + "-TCP-80 to 80 floating=true idle=4 Default"}},
		"a name is not cut at a hyphen": {
			annotations: isInternal + " azure-load-balancer-internal-subnet=" + strings.Repeat("x", 41) + "-ingress", security: []string{}},
		"HA ports let in only the Service's own": {
			annotations: isInternal + " " + haPorts + " " + fromOffice,
			rules:       []string{"S-TCP-80 to 0 floating=true idle=4 Default, S-TCP-80 Tcp:30080 5x2"}, security: []string{"Allow [192.0.2.0/24] [IP] [80]"}},
		"SCTP is any protocol": {
			annotations: isInternal + " " + fromOffice, spec: func(s *corev1.ServiceSpec) { s.Ports[0].Protocol = corev1.ProtocolSCTP },
			rules: []string{"S-SCTP-80 to 80 floating=true idle=4 Default"}, security: []string{"Allow [192.0.2.0/24] [IP] [80]", "Deny [*] [IP] [*]"}},
		"ranges are merged, beside service tags": {
			annotations: "azure-allowed-ip-ranges=10.0.0.0/25,10.0.0.128/25,10.0.0.7/32,fd00::/8 azure-allowed-service-tags=AzureCloud",
			security:    []string{"Allow [10.0.0.0/24] [IP] [80]", "Allow [AzureCloud] [IP] [80]"}},
		"ranges of the other family let nobody in": {annotations: "load-balancer-source-ranges=fd00::/8", security: []string{}},
		"everything else is denied": {
			annotations: "azure-load-balancer-internal=true azure-allowed-ip-ranges=10.1.0.0/16 azure-deny-all-except-load-balancer-source-ranges=true",
			security:    []string{"Allow [10.1.0.0/16] [IP] [80]", "Deny [*] [IP] [*]"}},
		"an address from a prefix": {
			annotations: "azure-pip-prefix-id=" + azuretest.NetworkID("net", "publicIPPrefixes/block"), security: []string{"Allow [Internet] [IP] [80]"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := setUp(t, c.settings)
			s := newService("web", 80, strings.Fields(c.annotations)...)
			if c.spec != nil {
				c.spec(&s.Spec)
			}
			address := f.ensure(s)[0]
			if c.rules != nil {
				f.equal("rules", f.rules(f.name(strings.Contains(c.annotations, "internal")), s), c.rules)
			}
			if c.security != nil {
				f.equal("security", strings.ReplaceAll(strings.Join(f.security(), "\n"), address, "IP"), strings.Join(c.security, "\n"))
			}
			f.equal("warnings", f.warnings, []string{})
			f.must(f.remove(s))
			f.equal("resources", f.Inventory(), []string{})
		})
	}
}

func TestWhatCannotBeHonouredIsRefusedOrReported(t *testing.T) {
	t.Parallel()
	f := setUp(t, nil)
	for annotations, want := range map[string]string{
		"azure-load-balancer-internal=yes":                            "true or false",
		"azure-loadbalancer-internal=true":                            "is not supported",
		"azure-load-balancer-source-ranges=10.0.0.0/8":                "is not supported",
		"azure-load-balancer-internal-subnet=apps":                    "would be public",
		"azure-allowed-ip-range=10.0.0.0/8":                           "is not supported",
		"azure-allowed-ip-ranges=10.0.0.0/33":                         "not a CIDR",
		"azure-allowed-ip-ranges=10.0.0.0/8,":                         "not a CIDR",
		"azure-allowed-ip-ranges=10.0.0.7/8":                          "write 10.0.0.0/8, or 10.0.0.7/32",
		"azure-allowed-service-tags=":                                 "names no service tag",
		"azure-deny-all-except-load-balancer-source-ranges=true":      "needs source ranges",
		"azure-load-balancer-tcp-idle-timeout=3":                      "from 4 to 100",
		"azure-load-balancer-health-probe-interval=60":                "under 120",
		"azure-load-balancer-ipv4=fd00::1":                            "not an IPv4 address",
		"azure-pip-tags=service=x/y":                                  "ownership",
		"azure-pip-tags=K8s-Azure-Service=x/y":                        "ownership",
		"azure-additional-public-ips=20.7.0":                          "must be IP addresses",
		createLink:                                                    "needs an internal load balancer",
		createLink + " azure-pls-ip-configuration-ip-address=fd00::1": "IPv4 addresses",
		createLink + " azure-pls-ip-configuration-ip-address-count=9": "from 1 to 8",
	} {
		f.refused(newService("web", 80, strings.Fields(annotations)...), want)
	}
	for want, edit := range map[string]func(*corev1.Service){
		"keep one":               func(s *corev1.Service) { s.Spec.LoadBalancerSourceRanges = office },
		"SCTP needs an internal": func(s *corev1.Service) { s.Spec.Ports[0].Protocol = corev1.ProtocolSCTP },
	} {
		s := newService("web", 80, fromOffice)
		edit(s)
		f.refused(s, want)
	}
	f.noWrites("for refused Services")

	f.warnings = nil
	_, err := f.try(newService("web", 80, haPorts, "azure-pls-resource-group=a", "port_99_health-probe_port=1", "aws-load-balancer-type=nlb"))
	f.must(err)
	f.equal("warnings", len(f.warnings), 3)
}

func TestAnAnnotationThatNoProgramReadsDoesNotStopAService(t *testing.T) {
	t.Parallel()
	const idle = "azure-load-balancer-sku=standard;azure-load-balancer-health-probe-port=10254;azure-resource-group=rg"
	f, l := adoption{annotations: idle}.start(t, kind{})
	fresh := newService("fresh", 81, strings.Split(idle, ";")...)
	for _, s := range []*corev1.Service{l.service, fresh} {
		address := f.ensure(s)[0]
		f.warned("azure-load-balancer-sku")
		s.Spec.Ports, s.Spec.LoadBalancerSourceRanges = s.Spec.Ports[:1], office
		f.ensure(s)
		f.equal("its sources are restricted", slices.Contains(f.security(), fmt.Sprintf("Allow %v [%s] [%d]", office, address, s.Spec.Ports[0].Port)), true)
	}
}

func TestAChangeOfNodesDoesNotCountAgainstAnUnknownAnnotation(t *testing.T) {
	t.Parallel()
	f, l := adoption{annotations: noFloating + ";azure-novelty=true", leaves: toNodes.leaves}.start(t, kind{byIP: true})
	f.nodes = f.nodes[:1]
	f.ensure(l.service)
	f.equal("security", f.security(), []string{"Allow [Internet] [" + f.machines[0].IP + "] [30080 30443]"})
}

func TestAnUnknownAnnotationKeepsWhatItMayHaveMade(t *testing.T) {
	for name, leaves := range map[string]func(*left){
		"rule":          func(l *left) { l.rule["loadDistribution"] = "SourceIPProtocol" },
		"security rule": func(l *left) { l.allow(office, nil) },
		"address":       func(l *left) { l.ipNames[0] = "chosen" },
		"link": func(l *left) {
			l.service.Annotations[annotationPrefix+"azure-pls-create"], l.service.Annotations[annotationPrefix+floatingAnnotation] = "true", "true"
			l.toNodes, l.link = true, object{"ipConfigurations": []object{nat("nodes", "", true)}, "fqdns": []string{"a.example"}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, l := adoption{annotations: "azure-novelty=true", leaves: leaves}.start(t, kind{byIP: true})
			for range 2 {
				f.refused(l.service, "azure-novelty")
				f.noWrites("for the Service")
			}
			f.join(f.AddMachine(azuretest.Machine{Name: "zed"}))
			f.sync()
			f.equal("members", f.pool(), append(slices.Clone(everyNode), "zed"))
			f.equal("the new Node is let in", strings.Contains(f.security()[0], f.machines[3].IP), l.toNodes)
		})
	}
}

func TestMergedRangesCoverTheSameAddresses(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var ranges []netip.Prefix
		for range random.IntN(12) {
			ranges = append(ranges, netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 0, 0, byte(random.IntN(64))}), 27+random.IntN(6)).Masked())
		}
		merged := aggregate(slices.Clone(ranges))
		for last := range byte(64) {
			covering := func(list []netip.Prefix) int {
				return len(slices.DeleteFunc(slices.Clone(list), func(p netip.Prefix) bool { return !p.Contains(netip.AddrFrom4([4]byte{10, 0, 0, last})) }))
			}
			if covering(merged) != min(covering(ranges), 1) {
				t.Fatalf("%v merges into %v, which differs at 10.0.0.%d", ranges, merged, last)
			}
		}
	}
}

func FuzzSourceRangesAreNeverDropped(f *testing.F) {
	f.Add("10.0.0.0/8, ::/0", "port_80_health-probe_port", "main")
	f.Add("nonsense", "azure-load-balancer-internal-subnet", strings.Repeat("é", 90))
	cfg := &config.Config{Network: config.Network{SecurityGroupName: "nodes"}}
	f.Fuzz(func(t *testing.T, sources, key, value string) {
		s := newService("web", 80, key+"="+value)
		s.Spec.LoadBalancerSourceRanges = []string{sources}
		if svc, _, err := parse(s, cfg); err == nil && len(svc.access.ranges) == 0 && key != "azure-disable-load-balancer-nsg-rule" {
			t.Errorf("the source %q was dropped", sources)
		}
	})
}
