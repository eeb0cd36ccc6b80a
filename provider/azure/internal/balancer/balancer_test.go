package balancer

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v9"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/provider/azure/internal/azuretest"
	"github.com/davit/davit/provider/azure/internal/client"
)

func TestAServiceIsCreatedChangedAndDeleted(t *testing.T) {
	for _, kind := range poolTypes {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			f := setUp(t, byPoolType(kind))
			s := dualStack(newService("web", 80, "azure-dns-label-name=shop", "azure-pip-tags=team=web"))
			addresses := f.ensure(s)
			ip := f.ip(azuretest.Group, "kubernetes-"+base(s))
			f.equal("addresses", addresses, []string{addressOf(ip), addressOf(f.ip(azuretest.Group, "kubernetes-"+base(s)+"-IPv6"))})
			f.equal("zones", client.Values(ip.Zones), []string{"1", "2", "3"})
			f.equal("label and tag", []string{*ip.Properties.DNSSettings.DomainNameLabel, tag(ip, "team")}, []string{"shop", "web"})
			f.equal("IPv4 pool", f.PoolMembers("kubernetes", "kubernetes"), everyNode)
			f.equal("IPv6 pool", f.PoolMembers("kubernetes", "kubernetes-IPv6"), everyNode)

			s.Spec.Ports[0].Port, s.Spec.IPFamilies, s.Spec.LoadBalancerSourceRanges = 443, nil, []string{"192.0.2.0/24"}
			f.equal("addresses after the change", f.ensure(s), addresses[:1])
			f.equal("rules", f.rules("kubernetes", s), []string{"S-TCP-443 to 443 floating=true idle=4 Default, S-TCP-443 Tcp:30080 5x2"})
			f.equal("security", f.security(), []string{"Allow [192.0.2.0/24] [" + addresses[0] + "] [443]"})

			s.Annotations, s.Spec.LoadBalancerSourceRanges = pairs(annotationPrefix, []string{"azure-load-balancer-internal=true"}), nil
			f.equal("the address is private", strings.HasPrefix(f.ensure(s)[0], "10."), true)
			f.equal("resources when internal", f.Inventory(), []string{"loadBalancers/kubernetes-internal"})

			s.Annotations[annotationPrefix+"azure-load-balancer-internal"] = "perhaps"
			f.must(f.remove(s))
			f.equal("resources at the end", f.Inventory(), []string{})
		})
	}
}

// The resources are spelt out, so that this holds the names and values of cloud-provider-azure.
func TestAdoptionWritesNothingAndKeepsWhatIsNotOurs(t *testing.T) {
	t.Parallel()
	f := setUp(t, nil)
	s := newService("web", 80)
	fill := strings.NewReplacer("$S", base(s), "$LB", balancerID("kubernetes"), "$IP", azuretest.NetworkID(azuretest.Group, "publicIPAddresses")).Replace
	f.Put(t, fill("$IP/kubernetes-$S"), `{"tags": {"service": "default/web", "kubernetes-cluster-name": "kubernetes"},
		"properties": {"ipAddress": "20.0.0.1", "publicIPAddressVersion": "IPv4"}}`)
	f.Put(t, fill("$IP/egress"), `{"tags": {"service": "billing"}, "properties": {"ipAddress": "20.0.0.2"}}`)
	f.Put(t, fill("$LB"), fill(`{"sku": {"name": "Standard"}, "properties": {
		"frontendIPConfigurations": [
			{"name": "$S", "properties": {"publicIPAddress": {"id": "$IP/kubernetes-$S"}}},
			{"name": "egress", "properties": {"publicIPAddress": {"id": "$IP/egress"}}}],
		"backendAddressPools": [{"name": "kubernetes"}, {"name": "outbound"}],
		"outboundRules": [{"name": "out", "properties": {"backendAddressPool": {"id": "$LB/backendAddressPools/outbound"},
			"frontendIPConfigurations": [{"id": "$LB/frontendIPConfigurations/egress"}]}}],
		"probes": [{"name": "$S-TCP-80", "properties": {"protocol": "Tcp", "port": 30080, "intervalInSeconds": 5, "probeThreshold": 2}}],
		"loadBalancingRules": [{"name": "$S-TCP-80", "properties": {"protocol": "Tcp", "frontendPort": 80, "backendPort": 80,
			"enableFloatingIP": true, "enableTcpReset": true, "idleTimeoutInMinutes": 4, "loadDistribution": "Default", "disableOutboundSnat": false,
			"frontendIPConfiguration": {"id": "$LB/frontendIPConfigurations/$S"}, "probe": {"id": "$LB/probes/$S-TCP-80"},
			"backendAddressPool": {"id": "$LB/backendAddressPools/kubernetes"}}}]}}`))
	f.Put(t, securityGroupID, `{"properties": {"securityRules": [
		{"name": "k8s-azure-lb_allow_IPv4_d39272f7f57ed937951650d93992ad77", "properties": {"priority": 500, "access": "Allow", "protocol": "Tcp",
			"sourceAddressPrefix": "Internet", "destinationAddressPrefixes": ["20.0.0.9", "20.0.0.1"], "destinationPortRanges": ["80"]}},
		{"name": "admin", "properties": {"priority": 501, "access": "Allow", "protocol": "Tcp",
			"sourceAddressPrefix": "*", "destinationAddressPrefix": "20.0.0.1", "destinationPortRange": "80"}}]}}`)

	(&left{}).fill(f, 0, f.machines...)

	addresses, err := f.try(s)
	f.must(err)
	f.equal("addresses", addresses, []string{"20.0.0.1"})
	f.equal("writes", f.TakeCalls(azuretest.Call.Write), []azuretest.Call{})

	f.must(f.remove(s))
	lb := f.balancer("kubernetes").Properties
	f.equal("frontends, pools, outbound rules, rules and probes",
		[]int{len(lb.FrontendIPConfigurations), len(lb.BackendAddressPools), len(lb.OutboundRules), len(lb.LoadBalancingRules), len(lb.Probes)}, []int{1, 2, 1, 0, 0})
	f.equal("security", f.security(), []string{"Allow [*] [20.0.0.1] [80]", "Allow [Internet] [20.0.0.9] [80]"})
	f.equal("resources", f.Inventory()[:3], []string{"loadBalancers/kubernetes", "publicIPAddresses/egress", "securityRules/admin"})
}

// Each case cuts off Azure at one call, and at every call after it, as a crash would.
func TestNothingLeaksWhereverWorkIsInterrupted(t *testing.T) {
	remove := func(f *fixture, s *corev1.Service) error { return f.remove(s) }
	change := func(annotations ...string) func(*fixture, *corev1.Service) error {
		return func(f *fixture, s *corev1.Service) error {
			s.Annotations, s.Spec.Ports[0].Port, s.Spec.Ports[0].NodePort = pairs(annotationPrefix, annotations), 81, 30081
			_, err := f.try(s)
			return err
		}
	}
	for name, c := range map[string]struct {
		poolType    string
		annotations []string
		work        func(*fixture, *corev1.Service) error
	}{
		"deleting":                          {"nodeIPConfiguration", []string{"azure-load-balancer-resource-group=addresses"}, remove},
		"deleting a Private Link service":   {"nodeIP", []string{isInternal, createLink, "azure-pls-resource-group=links"}, remove},
		"deleting with no floating IP":      {"nodeIP", []string{"azure-disable-load-balancer-floating-ip=true"}, remove},
		"moving to another resource group":  {"nodeIP", []string{"azure-load-balancer-resource-group=old"}, change("azure-load-balancer-resource-group=new")},
		"moving to the internal, then gone": {"nodeIP", []string{"azure-disable-load-balancer-floating-ip=true"}, change("azure-load-balancer-internal=true", "azure-allowed-ip-ranges=10.0.0.0/8")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := setUp(t, byPoolType(c.poolType))
			for cut, reached := int64(1), true; reached; cut++ {
				for _, lands := range []bool{false, true} {
					s := newService("web", 80, c.annotations...)
					_, err := f.try(s)
					f.must(err)
					var calls atomic.Int64
					f.Intercept(func(azuretest.Call) *azuretest.Fault {
						if n := calls.Add(1); n >= cut {
							return &azuretest.Fault{Status: http.StatusBadRequest, Code: "Interrupted", Lands: lands && n == cut}
						}
						return nil
					})
					err = c.work(f, s)
					f.Intercept(nil)
					if reached = calls.Load() >= cut; !reached {
						f.must(err)
					}
					f.restart()
					s.Annotations, s.Spec = nil, corev1.ServiceSpec{} // As after a change of the Service's type.
					f.must(f.remove(s))
					f.equal(fmt.Sprintf("resources after a cut at call %d (lands: %v)", cut, lands), f.Inventory(), []string{})
				}
			}
		})
	}
}

func TestAnotherWritersChangeIsKept(t *testing.T) {
	t.Parallel()
	f := setUp(t, nil)
	f.ensure(newService("first", 80))
	var balancerOnce, securityOnce sync.Once
	f.Intercept(func(c azuretest.Call) *azuretest.Fault {
		switch {
		case c.Write() && strings.HasSuffix(c.Path, "/loadbalancers/kubernetes"):
			balancerOnce.Do(func() {
				lb := f.balancer("kubernetes")
				lb.Properties.BackendAddressPools = append(lb.Properties.BackendAddressPools, &armnetwork.BackendAddressPool{Name: new("theirs")})
				body, _ := lb.MarshalJSON()
				f.Put(t, *lb.ID, string(body))
			})
		case c.Write() && strings.Contains(c.Path, "securitygroups"):
			securityOnce.Do(func() {
				f.Put(t, securityGroupID, `{"properties": {"securityRules": [{"name": "theirs", "properties": {"priority": 500, "destinationAddressPrefix": "*"}}]}}`)
			})
		}
		return nil
	})
	f.ensure(newService("second", 81))
	f.equal("pools", len(f.balancer("kubernetes").Properties.BackendAddressPools), 2)
	f.equal("their security rule is there", slices.Contains(f.Inventory(), "securityRules/theirs"), true)
}

func TestServicesShareAnAddressUntilTheLastGoes(t *testing.T) {
	for _, annotation := range []string{"azure-load-balancer-internal=false", "azure-load-balancer-internal=true"} {
		t.Run(annotation, func(t *testing.T) {
			t.Parallel()
			f := setUp(t, nil)
			first := newService("first", 80, annotation, "azure-allowed-service-tags=AzureCloud")
			address := f.ensure(first)
			second := newService("second", 80, annotation, "azure-allowed-service-tags=AzureCloud", "azure-load-balancer-ipv4="+address[0])
			if _, err := f.try(second); err == nil || !strings.Contains(err.Error(), "is taken") {
				t.Errorf("sharing a port: got %v", err)
			}
			second.Spec.Ports[0].Port = 81
			f.equal("address", f.ensure(second), address)
			f.ensure(first)
			f.must(f.remove(first))
			f.equal("security", f.security(), []string{"Allow [AzureCloud] [" + address[0] + "] [81]"})
			f.equal("address after the first has gone", f.ensure(second), address)
			f.must(f.remove(second))
			f.equal("resources", f.Inventory(), []string{})
		})
	}
}

func TestOtherPeoplesAddressesAreNeverDeleted(t *testing.T) {
	t.Parallel()
	f := setUp(t, nil)
	s := newService("web", 80, "azure-pip-name=mine", "azure-load-balancer-resource-group=addresses")
	if _, err := f.try(s); err == nil || !strings.Contains(err.Error(), "must exist") {
		t.Errorf("asking for a missing address: got %v", err)
	}
	f.Put(t, azuretest.NetworkID("addresses", "publicIPAddresses/mine"), `{"properties": {"ipAddress": "20.0.0.1"}}`)
	f.Put(t, azuretest.NetworkID("addresses", "publicIPAddresses/other-cluster"), `{"tags": {"k8s-azure-service": "default/web", "k8s-azure-cluster-name": "other"}}`)
	f.Put(t, azuretest.NetworkID("twin", "publicIPAddresses/same-name"), `{"tags": {"k8s-azure-service": "default/web", "k8s-azure-cluster-name": "kubernetes"}}`)
	before := f.Inventory()
	f.equal("address", f.ensure(s), []string{"20.0.0.1"})
	f.must(f.remove(s))
	f.equal("resources", f.Inventory(), before)
}

func TestWhoIsInThePools(t *testing.T) {
	for _, kind := range poolTypes {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			f := setUp(t, byPoolType(kind))
			f.join(f.AddMachine(azuretest.Machine{Name: "far", Group: "Far"}), "kubernetes.azure.com/resource-group=far")
			f.join(f.AddMachine(azuretest.Machine{Name: "unlabelled", Group: "Far"}))
			f.join(azuretest.Machine{NodeName: "on-prem", ID: "on-prem", IP: "192.168.0.1"}, "kubernetes.azure.com/managed=false")
			f.ensure(newService("web", 80, "azure-disable-load-balancer-floating-ip=true"))
			f.equal("members", f.PoolMembers("kubernetes", "kubernetes"), everyNode)

			for label, out := range map[string]bool{
				"kubernetes.azure.com/managed=FALSE": true, "kubernetes.azure.com/resource-group=far": true,
				"kubernetes.azure.com/resource-group=cluster-rg": false, controlPlaneLabel: false,
				oldExcludeLabel + "=true": true, corev1.LabelNodeExcludeBalancers + "=": true, corev1.LabelNodeExcludeBalancers + "=false": false,
			} {
				relabel := func(labels ...string) {
					for i := range 2 {
						f.nodes[i] = f.nodes[i].DeepCopy()
						f.nodes[i].Labels = pairs("", labels)
					}
					f.must(f.SyncNodes(t.Context()))
				}
				want, addresses := everyNode, 3
				if out {
					want, addresses = []string{"solo"}, 1
				}
				relabel(label)
				f.equal("members with "+label, f.PoolMembers("kubernetes", "kubernetes"), want)
				f.equal("nodes in the security rule with "+label, strings.Count(f.security()[0], "10.0."), addresses)
				relabel()
				f.equal("members after "+label, f.PoolMembers("kubernetes", "kubernetes"), everyNode)
			}
			f.TakeCalls()
			f.must(f.SyncNodes(t.Context()))
			f.equal("calls with no change", f.TakeCalls(), []azuretest.Call{})
		})
	}
}

func TestAScaleSetsNewMachinesAreBornInThePool(t *testing.T) {
	t.Parallel()
	f := setUp(t, nil)
	s := newService("web", 80)
	f.ensure(s)
	f.Resize("pool", 2)
	f.Settle()
	f.ensure(s)
	f.equal("members", f.PoolMembers("kubernetes", "kubernetes"), []string{"flex000000", "pool000000", "pool000001", "solo"})

	f.Resize("pool", 0)
	f.Settle()
	f.must(f.remove(s))
	f.equal("resources once the scale set is empty", f.Inventory(), []string{})

}

func TestPoolsAreNotConverted(t *testing.T) {
	t.Parallel()
	f := setUp(t, nil)
	s := newService("web", 80)
	f.ensure(s)
	f.settings = byPoolType("nodeIP")
	f.restart()
	f.join(f.AddMachine(azuretest.Machine{Name: "zed"}))
	f.ensure(s)
	f.warned("does not convert")
	f.equal("members", f.pool(), append(slices.Clone(everyNode), "zed"))
	f.equal("addresses in the pool", len(f.balancer("kubernetes").Properties.BackendAddressPools[0].Properties.LoadBalancerBackendAddresses), 0)
}

func TestAnInternalAddressMovesOnlyWhenAnAnnotationSaysSo(t *testing.T) {
	t.Parallel()
	f, l := adoptions["subnetName has changed"].start(t, kind{internal: true})
	subnet := func() string {
		f.ensure(l.service)
		return *f.balancer("kubernetes-internal").Properties.FrontendIPConfigurations[0].Properties.Subnet.ID
	}
	f.equal("the subnet", subnet(), subnetID("former"))
	l.service.Annotations[annotationPrefix+"azure-load-balancer-internal-subnet"] = "apps"
	f.equal("the subnet with the annotation", subnet(), subnetID("apps"))
	delete(l.service.Annotations, annotationPrefix+"azure-load-balancer-internal-subnet")
	f.equal("the subnet without it", subnet(), subnetID("nodes"))
}

func TestIPTagsNeverCostAnAddress(t *testing.T) {
	t.Parallel()
	f := setUp(t, nil)
	s := newService("web", 80, "azure-pip-ip-tags=FirstPartyUsage=/one")
	addresses := f.ensure(s)
	tags := func() (list []string) {
		for _, tag := range f.ip(azuretest.Group, "kubernetes-"+base(s)).Properties.IPTags {
			list = append(list, *tag.IPTagType+"="+*tag.Tag)
		}
		return list
	}
	s.Annotations[annotationPrefix+"azure-pip-ip-tags"] = "FirstPartyUsage=/two"
	f.equal("addresses", f.ensure(s), addresses)
	f.equal("IP tags", tags(), []string{"FirstPartyUsage=/one"})
	f.warned("IP tags")

	f.settings = azuretest.Settings{"enableIPTagMutationForExistingPublicIP": true}
	f.restart()
	f.equal("addresses after a change in place", f.ensure(s), addresses)
	f.equal("IP tags after it", tags(), []string{"FirstPartyUsage=/two"})
}

func TestAChangeThatAzureRefusesLeavesTheServiceServing(t *testing.T) {
	const badSubnet = "azure-load-balancer-internal-subnet=no such subnet"
	for name, c := range map[string]struct{ before, after []string }{
		"another public address": {nil, []string{"azure-pip-name=basic"}},
		"another subnet":         {[]string{isInternal, fromOffice}, []string{isInternal, fromOffice, badSubnet}},
		"to the internal":        {nil, []string{isInternal, badSubnet}},
		"to floating IP":         {[]string{noFloating}, []string{"azure-pip-name=basic"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := setUp(t, byPoolType("nodeIP"))
			f.put(networkID("publicIPAddresses/basic"), object{"sku": object{"name": "Basic"}, "properties": object{}})
			s := newService("web", 80, c.before...)
			f.ensure(s)
			resources, security := f.Inventory(), f.security()
			s.Annotations = pairs(annotationPrefix, c.after)
			f.refused(s, "writing load balancer")
			f.equal("resources", f.Inventory(), resources)
			f.equal("security", f.security(), security)
			f.TakeCalls()
			f.refused(s, "writing load balancer")
			f.equal("writes of a retry", len(f.TakeCalls(azuretest.Call.Write)), 1)

			s.Annotations = pairs(annotationPrefix, []string{isInternal, "azure-load-balancer-internal-subnet=apps"})
			f.ensure(s)
			f.equal("resources once it is corrected", f.Inventory(), []string{"loadBalancers/kubernetes-internal", "publicIPAddresses/basic"})
		})
	}
}

func TestAnAddressLeftInAFormerResourceGroupOutlastsAdoption(t *testing.T) {
	t.Parallel()
	f, l := adoptions["addresses by name, in another group"].start(t, kind{})
	f.put(networkID("publicIPAddresses/kubernetes-"+base(l.service)),
		object{"tags": object{"k8s-azure-service": "default/web", "k8s-azure-cluster-name": "kubernetes"}, "properties": object{}})
	_, err := f.try(l.service)
	f.must(err)
	f.noWrites("on adoption")
}

func TestTheTagServiceIsTheUsersUnlessItNamesAService(t *testing.T) {
	t.Parallel()
	f := setUp(t, azuretest.Settings{"tags": "service=shop"})
	s := newService("web", 80)
	second := newService("second", 81, "azure-load-balancer-ipv4="+f.ensure(s)[0])
	f.ensure(second)
	f.must(f.remove(second))
	ip := f.ip(azuretest.Group, "kubernetes-"+base(s))
	f.equal("the tag", tag(ip, "service"), "shop")

	f.put(*ip.ID, object{"tags": object{"service": "default/web"}, "properties": object{"publicIPAddressVersion": "IPv4"}})
	f.ensure(s)
	f.must(f.remove(s))
	f.equal("resources", f.Inventory(), []string{})
}
