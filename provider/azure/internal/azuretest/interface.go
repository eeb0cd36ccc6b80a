package azuretest

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v9"
)

type interfaceConfigurations struct {
	NetworkInterfaceConfigurations []struct{ Properties ipConfigurations }
}

type ipConfigurations struct {
	IPConfigurations []struct {
		Name       string
		Properties struct {
			LoadBalancerBackendAddressPools []struct{ ID string }
			PublicIPAddressConfiguration    Settings
		}
	}
}

func (ips ipConfigurations) pools() (ids []string) {
	for _, ip := range ips.IPConfigurations {
		for _, pool := range ip.Properties.LoadBalancerBackendAddressPools {
			ids = append(ids, strings.ToLower(pool.ID))
		}
	}
	return ids
}

func (nics interfaceConfigurations) pools() (ids []string) {
	for _, nic := range nics.NetworkInterfaceConfigurations {
		ids = append(ids, nic.Properties.pools()...)
	}
	return ids
}

// setPools changes the backend pools of a scale set, a machine or an interface.
func (c *Cloud) setPools(r request, etag *string, pools *[]string, wanted []string, describe func() Settings) reply {
	if conflict := r.conflict(*etag); conflict != nil {
		return *conflict
	}
	if !c.oneOfEachKind(wanted) {
		return refuse(http.StatusBadRequest, "NetworkInterfaceUsesMultipleLoadBalancersOfSameType", "an interface can have one public and one internal load balancer")
	}
	for _, id := range slices.Concat(wanted, *pools) {
		balancer, pool := c.findPool(id)
		if pool == nil {
			return refuse(http.StatusBadRequest, "InvalidResourceReference", "pool %s was not found", id)
		}
		balancer.Etag = new(c.etag())
	}
	*pools, *etag = wanted, c.etag()
	return reply{http.StatusOK, describe(), &operation{done: true}}
}

func (c *Cloud) oneOfEachKind(pools []string) bool {
	byKind := map[bool]*armnetwork.LoadBalancer{}
	for _, id := range pools {
		if lb, _ := c.findPool(id); lb != nil {
			internal := slices.ContainsFunc(lb.Properties.FrontendIPConfigurations, func(f *armnetwork.FrontendIPConfiguration) bool { return f.Properties.Subnet != nil })
			if other := byKind[internal]; other != nil && other != lb {
				return false
			}
			byKind[internal] = lb
		}
	}
	return true
}

// setProfile replaces a scale set's list of interfaces whole, as Azure does with any list.
func (c *Cloud) setProfile(r request, s *ScaleSet, profile interfaceConfigurations) reply {
	return c.setPools(r, &s.etag, &s.pools, profile.pools(), func() Settings {
		for _, nic := range profile.NetworkInterfaceConfigurations {
			for _, ip := range nic.Properties.IPConfigurations {
				if ip.Name == "main" {
					s.publicIP = &ip.Properties.PublicIPAddressConfiguration
				}
			}
		}
		return s.json()
	})
}

func (s *ScaleSet) networkProfile() Settings {
	addresses := addressesJSON(s.pools, s.DualStack)
	if s.PublicIPs {
		addresses[1]["properties"].(Settings)["publicIPAddressConfiguration"] = cmp.Or(s.publicIP, &Settings{
			"name": "public", "sku": Settings{"name": "Standard"},
			"properties": Settings{"publicIPAddressVersion": "IPv4", "ipTags": []Settings{{"ipTagType": "RoutingPreference", "tag": "Internet"}}},
		})
	}
	return interfaceProfile(addresses)
}

// Join puts a machine in backend pools as somebody else would, and with it its Uniform scale set.
func (c *Cloud) Join(m Machine, pools ...string) {
	c.Change(m, func(m *Machine) {
		for _, id := range pools {
			id = strings.ToLower(id)
			m.pools = append(m.pools, id)
			if m.uniform() && !slices.Contains(m.set.pools, id) {
				m.set.pools = append(m.set.pools, id)
			}
		}
	})
}

func interfaceProfile(addresses []Settings) Settings {
	return Settings{"networkInterfaceConfigurations": []Settings{{"name": "nic", "properties": Settings{"primary": true, "ipConfigurations": addresses}}}}
}

// addressesJSON starts with a pod's address, which must not be taken for the machine's.
func addressesJSON(pools []string, dualStack bool) []Settings {
	configuration := func(name, version string) Settings {
		references := []Settings{}
		for _, id := range pools {
			if name != "pod" && strings.HasSuffix(id, "-ipv6") == (version == "IPv6") {
				references = append(references, Settings{"id": id})
			}
		}
		return Settings{"name": name, "properties": Settings{
			"primary": name == "main", "privateIPAddressVersion": version, "loadBalancerBackendAddressPools": references,
		}}
	}
	addresses := []Settings{configuration("pod", "IPv4"), configuration("main", "IPv4")}
	if dualStack {
		addresses = append(addresses, configuration("six", "IPv6"))
	}
	return addresses
}

func (m *Machine) interfaceID() string {
	if m.uniform() {
		return m.ID + "/networkInterfaces/nic"
	}
	return NetworkID(m.Group, "networkInterfaces/"+m.Name+"-nic")
}

func (m *Machine) publicIPID() string {
	if m.uniform() {
		return m.interfaceID() + "/ipConfigurations/main/publicIPAddresses/public"
	}
	return NetworkID(m.Group, "publicIPAddresses/"+m.Name+"-public")
}

func (m *Machine) interfaceJSON() Settings {
	addresses := addressesJSON(m.pools, m.DualStack)
	for i, address := range addresses {
		properties := address["properties"].(Settings)
		properties["privateIPAddress"] = []string{"10.255.0.1", m.IP, m.IPv6}[i]
		if address["name"] == "main" && m.PublicIP != "" {
			properties["publicIPAddress"] = Settings{"id": m.publicIPID()}
		}
	}
	return Settings{
		"id": m.interfaceID(), "name": m.Name + "-nic", "etag": m.etag,
		"properties": Settings{"virtualMachine": Settings{"id": m.ID}, "ipConfigurations": addresses},
	}
}

func (m *Machine) publicIPJSON() Settings {
	return Settings{"id": m.publicIPID(), "name": m.Name + "-public", "properties": Settings{"ipAddress": m.PublicIP}}
}
