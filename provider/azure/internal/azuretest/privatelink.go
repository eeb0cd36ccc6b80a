package azuretest

import (
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v9"

	"github.com/davit/davit/provider/azure/internal/client"
)

// serveSubnet has a subnet of every name, with Azure's default policies.
func (c *Cloud) serveSubnet(r request) reply {
	if c.network.subnets[r.path] == nil {
		c.network.subnets[r.path] = &armnetwork.Subnet{
			ID: &r.URL.Path, Name: new(path.Base(r.URL.Path)), Etag: new(c.etag()),
			Properties: &armnetwork.SubnetPropertiesFormat{
				AddressPrefix:                     new("10.9.0.0/16"),
				PrivateLinkServiceNetworkPolicies: new(armnetwork.VirtualNetworkPrivateLinkServiceNetworkPoliciesEnabled),
			},
		}
	}
	return serve(c, r, c.network.subnets, func(_, next *armnetwork.Subnet) string {
		if next.Properties.AddressPrefix == nil {
			return "NoAddressPrefixOrPoolProvided"
		}
		return ""
	}, nil)
}

func (c *Cloud) serveLinks(r request, group string, parts []string) reply {
	switch len(parts) {
	case 0:
		var links []*armnetwork.PrivateLinkService
		for _, id := range slices.Sorted(maps.Keys(c.network.links)) {
			if group == "" || strings.Contains(id, "/resourcegroups/"+group+"/") {
				links = append(links, c.network.links[id])
			}
		}
		return page(c, r, links)
	case 1:
		return serve(c, r, c.network.links, c.checkLink, nil)
	}
	link := c.network.links[path.Dir(path.Dir(r.path))]
	if link == nil || r.Method != http.MethodDelete {
		return notFound(r)
	}
	link.Etag = new(c.etag())
	link.Properties.PrivateEndpointConnections = slices.DeleteFunc(link.Properties.PrivateEndpointConnections,
		func(connection *armnetwork.PrivateEndpointConnection) bool {
			return client.Same(connection.Name, parts[2])
		})
	return reply{status: http.StatusAccepted, operation: &operation{done: true}}
}

// Connect attaches a consumer's private endpoint to a Private Link service.
func (c *Cloud) Connect(link, name string) {
	c.locked(func() {
		p := c.network.links[strings.ToLower(link)].Properties
		p.PrivateEndpointConnections = append(p.PrivateEndpointConnections, &armnetwork.PrivateEndpointConnection{Name: &name})
	})
}

func (c *Cloud) linkOn(frontend string) *armnetwork.PrivateLinkService {
	for _, link := range c.network.links {
		if client.Same(link.Properties.LoadBalancerFrontendIPConfigurations[0].ID, frontend) {
			return link
		}
	}
	return nil
}

func (c *Cloud) checkLink(old, next *armnetwork.PrivateLinkService) string {
	connections := client.Value(client.Value(old).Properties).PrivateEndpointConnections
	if next == nil {
		if len(connections) > 0 {
			return "PrivateLinkServiceWithPrivateEndpointConnectionsCannotBeDeleted"
		}
		c.touchBalancer(old)
		return ""
	}
	p := next.Properties
	p.PrivateEndpointConnections = connections
	primaries := 0
	for _, ip := range p.IPConfigurations {
		subnet := client.Value(client.Value(c.network.subnets[strings.ToLower(*ip.Properties.Subnet.ID)]).Properties)
		if client.Value(subnet.PrivateLinkServiceNetworkPolicies) != armnetwork.VirtualNetworkPrivateLinkServiceNetworkPoliciesDisabled {
			return "PrivateLinkServiceCannotBeCreatedInSubnetThatHasNetworkPoliciesEnabled"
		}
		if ip.Properties.PrivateIPAddress == nil {
			ip.Properties.PrivateIPAddress = c.address("10.9", "", nil)
		}
		if client.Value(ip.Properties.Primary) {
			primaries++
		}
	}
	switch {
	case primaries != 1 || len(p.IPConfigurations) > 8 || len(p.LoadBalancerFrontendIPConfigurations) == 0:
		return "InvalidRequestFormat"
	case c.linkOn(*p.LoadBalancerFrontendIPConfigurations[0].ID) != old:
		return "LoadBalancerFrontendIpConfigurationAlreadyInUse"
	case !c.touchBalancer(next):
		return "InvalidResourceReference"
	}
	return ""
}

// touchBalancer changes the etag of a link's load balancer, and reports whether the frontend exists.
func (c *Cloud) touchBalancer(link *armnetwork.PrivateLinkService) bool {
	id := *link.Properties.LoadBalancerFrontendIPConfigurations[0].ID
	lb := c.network.balancers[strings.ToLower(path.Dir(path.Dir(id)))]
	if lb == nil {
		return false
	}
	lb.Etag = new(c.etag())
	return slices.ContainsFunc(lb.Properties.FrontendIPConfigurations, func(f *armnetwork.FrontendIPConfiguration) bool { return client.Same(f.ID, id) })
}
