package azuretest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v9"

	"github.com/davit/davit/provider/azure/internal/client"
)

// validName is Azure's rule for the names of network resources and their parts.
var validName = regexp.MustCompile(`^\w([\w.-]{0,78}\w)?$`)

func (c *Cloud) findPool(id string) (*armnetwork.LoadBalancer, *armnetwork.BackendAddressPool) {
	parent, _, _ := strings.Cut(id, "/backendaddresspools/")
	if lb := c.network.balancers[parent]; lb != nil {
		for _, pool := range lb.Properties.BackendAddressPools {
			if client.Same(pool.ID, id) {
				return lb, pool
			}
		}
	}
	return nil, nil
}

func (c *Cloud) members(pool string) []*Machine {
	return c.selected(func(m *Machine) bool { return slices.Contains(m.pools, strings.ToLower(pool)) })
}

func (c *Cloud) poolInUse(id string) bool {
	for _, s := range c.sets {
		if slices.Contains(s.pools, strings.ToLower(id)) {
			return true
		}
	}
	return len(c.members(id)) > 0
}

func (c *Cloud) showBalancer(lb *armnetwork.LoadBalancer) {
	for _, pool := range lb.Properties.BackendAddressPools {
		pool.Etag, pool.Properties.BackendIPConfigurations = lb.Etag, nil
		for _, m := range c.members(*pool.ID) {
			pool.Properties.BackendIPConfigurations = append(pool.Properties.BackendIPConfigurations,
				&armnetwork.InterfaceIPConfiguration{ID: new(m.interfaceID() + "/ipConfigurations/main")})
		}
	}
}

func (c *Cloud) servePool(r request) reply {
	lb, pool := c.findPool(r.path)
	if pool == nil {
		return notFound(r)
	}
	c.showBalancer(lb)
	if r.Method == http.MethodGet {
		return ok(pool)
	}
	if conflict := r.conflict(*lb.Etag); conflict != nil {
		return *conflict
	}
	var next armnetwork.BackendAddressPool
	if json.Unmarshal(r.body, &next) != nil || next.Properties == nil {
		return refuse(http.StatusBadRequest, "InvalidRequestContent", "the body is not a pool")
	}
	for _, entry := range next.Properties.LoadBalancerBackendAddresses {
		if (entry.Properties.VirtualNetwork == nil) == (next.Properties.VirtualNetwork == nil) {
			return refuse(http.StatusBadRequest, "IpBasedLbShouldHaveVnetPropertyEitherOnPoolOrBackendAddressLevel", "entry %s", *entry.Name)
		}
	}
	pool.Properties, lb.Etag = next.Properties, new(c.etag())
	return reply{http.StatusOK, pool, &operation{done: true}}
}

func (c *Cloud) checkBalancer(old, next *armnetwork.LoadBalancer) string {
	ids := map[string]bool{}
	if next != nil {
		name := func(kind string, name *string) *string {
			id := *next.ID + "/" + kind + "/" + *name
			ids[strings.ToLower(id)] = true
			return &id
		}
		p := next.Properties
		for _, f := range p.FrontendIPConfigurations {
			f.ID = name("frontendIPConfigurations", f.Name)
		}
		for _, probe := range p.Probes {
			probe.ID, probe.Properties.NumberOfProbes = name("probes", probe.Name), cmp.Or(probe.Properties.NumberOfProbes, new(int32(1)))
		}
		for _, pool := range p.BackendAddressPools {
			pool.ID, pool.Properties = name("backendAddressPools", pool.Name), &armnetwork.BackendAddressPoolPropertiesFormat{}
			// Only a write to the pool itself changes its addresses.
			if _, before := c.findPool(strings.ToLower(*pool.ID)); before != nil {
				pool.Properties = before.Properties
			}
		}
		if code := cmp.Or(c.checkFrontends(old, p.FrontendIPConfigurations), checkRules(p, ids)); code != "" {
			return code
		}
	}
	for _, f := range client.Value(client.Value(old).Properties).FrontendIPConfigurations {
		if !ids[strings.ToLower(*f.ID)] && c.linkOn(*f.ID) != nil {
			return "CannotDeleteLoadBalancerWithPrivateLinkService"
		}
	}
	for _, pool := range client.Value(client.Value(old).Properties).BackendAddressPools {
		if !ids[strings.ToLower(*pool.ID)] && c.poolInUse(*pool.ID) {
			return "LoadBalancerInUseByVirtualMachineScaleSet"
		}
	}
	return ""
}

func (c *Cloud) checkFrontends(old *armnetwork.LoadBalancer, frontends []*armnetwork.FrontendIPConfiguration) string {
	for _, f := range frontends {
		p := f.Properties
		switch {
		case !validName.MatchString(*f.Name):
			return "InvalidResourceName"
		case p.PublicIPAddress != nil:
			ip := c.network.ips[strings.ToLower(*p.PublicIPAddress.ID)]
			if ip == nil {
				return "InvalidResourceReference"
			}
			if client.Value(client.Value(ip.SKU).Name) == armnetwork.PublicIPAddressSKUNameBasic {
				return "PublicIPAndLBSkuDoNotMatch"
			}
		case p.PrivateIPAddress == nil:
			p.PrivateIPAddress = c.address("10.9", "fd09", p.PrivateIPAddressVersion)
			for _, before := range client.Value(client.Value(old).Properties).FrontendIPConfigurations {
				if *before.Name == *f.Name && client.Same(before.Properties.Subnet.ID, *p.Subnet.ID) {
					p.PrivateIPAddress = before.Properties.PrivateIPAddress
				}
			}
		}
	}
	if !unique(frontends, func(f *armnetwork.FrontendIPConfiguration) string {
		return client.Value(cmp.Or(f.Properties.PrivateIPAddress, client.Value(f.Properties.PublicIPAddress).ID))
	}) {
		return "PublicIPReferencedByMultipleIPConfigs"
	}
	return ""
}

func checkRules(lb *armnetwork.LoadBalancerPropertiesFormat, ids map[string]bool) string {
	var references []*armnetwork.SubResource
	for _, rule := range lb.LoadBalancingRules {
		p := rule.Properties
		if !validName.MatchString(*rule.Name) {
			return "InvalidResourceName"
		}
		everything := *p.Protocol == armnetwork.TransportProtocolAll
		if *p.FrontendPort == 0 && !everything || everything && lb.FrontendIPConfigurations[0].Properties.Subnet == nil {
			return "InvalidLoadBalancingRule"
		}
		p.EnableTCPReset = cmp.Or(p.EnableTCPReset, new(false))
		references = append(references, p.FrontendIPConfiguration, p.BackendAddressPool, p.Probe)
	}
	for _, rule := range lb.OutboundRules {
		references = append(append(references, rule.Properties.BackendAddressPool), rule.Properties.FrontendIPConfigurations...)
	}
	if slices.ContainsFunc(references, func(ref *armnetwork.SubResource) bool { return ref != nil && !ids[strings.ToLower(*ref.ID)] }) {
		return "InvalidResourceReference"
	}
	if !unique(lb.LoadBalancingRules, func(r *armnetwork.LoadBalancingRule) string {
		return fmt.Sprint(strings.ToLower(*r.Properties.FrontendIPConfiguration.ID), *r.Properties.Protocol, *r.Properties.FrontendPort)
	}) {
		return "RulesOfSameLoadBalancerTypeUseSameFrontendPortAndProtocol"
	}
	return ""
}
