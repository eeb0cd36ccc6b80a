package vm

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v9"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/provider/azure/internal/client"
)

// Addresses are those of a machine's primary interface, the primary address first.
type Addresses struct {
	Private, Public []netip.Addr
}

// addressBook holds addresses by the lower-case resource id of their interface.
type addressBook map[string]Addresses

// readAddresses lists the interfaces of a scope, and its public addresses if any is in use.
func readAddresses(ctx context.Context, c *client.Client, scope Scope) (addressBook, error) {
	interfaces, err := listInterfaces(ctx, c, scope)
	if err != nil {
		return nil, client.Wrap(err, "listing the network interfaces of %s", scope)
	}
	public := publicAddresses{client: c, scope: scope, byID: map[string]string{}, listed: map[Scope]bool{}}
	book := make(addressBook, len(interfaces))
	for _, nic := range interfaces {
		properties := client.Value(nic.Properties)
		if properties.VirtualMachine == nil {
			continue
		}
		var addresses Addresses
		for _, ip := range nodeConfigurations(properties.IPConfigurations) {
			addresses.Private = appendAddress(addresses.Private, client.Value(ip.PrivateIPAddress))
			address, err := public.resolve(ctx, ip.PublicIPAddress)
			if err != nil {
				return nil, err
			}
			addresses.Public = appendAddress(addresses.Public, address)
		}
		book[strings.ToLower(client.Value(nic.ID))] = addresses
	}
	return book, nil
}

// nodeConfigurations picks the primary configuration and the first for IPv6. The others are pods'.
func nodeConfigurations(all []*armnetwork.InterfaceIPConfiguration) []*armnetwork.InterfaceIPConfigurationPropertiesFormat {
	var picked []*armnetwork.InterfaceIPConfigurationPropertiesFormat
	for _, ipv6 := range []bool{false, true} {
		if ip := Configuration(all, ipv6); ip != nil {
			picked = append(picked, ip)
		}
	}
	return picked
}

// Configuration returns the configuration that holds the machine's own address of one family, or nil.
func Configuration(all []*armnetwork.InterfaceIPConfiguration, ipv6 bool) *armnetwork.InterfaceIPConfigurationPropertiesFormat {
	all = slices.DeleteFunc(slices.Clone(all), func(ip *armnetwork.InterfaceIPConfiguration) bool {
		return ip.Properties == nil || (client.Value(ip.Properties.PrivateIPAddressVersion) == armnetwork.IPVersionIPv6) != ipv6
	})
	if len(all) == 0 {
		return nil
	}
	primary := slices.IndexFunc(all, func(ip *armnetwork.InterfaceIPConfiguration) bool { return client.Value(ip.Properties.Primary) })
	return all[max(primary, 0)].Properties
}

func appendAddress(to []netip.Addr, text string) []netip.Addr {
	if address, err := netip.ParseAddr(text); err == nil {
		return append(to, address)
	}
	return to
}

func listInterfaces(ctx context.Context, c *client.Client, scope Scope) ([]*armnetwork.Interface, error) {
	api := c.Interfaces
	if scope.Set == "" {
		return client.All(ctx, api.NewListPager(scope.ResourceGroup, nil),
			func(page armnetwork.InterfacesClientListResponse) []*armnetwork.Interface { return page.Value })
	}
	return client.All(ctx, api.NewListVirtualMachineScaleSetNetworkInterfacesPager(scope.ResourceGroup, scope.Set, nil),
		func(page armnetwork.InterfacesClientListVirtualMachineScaleSetNetworkInterfacesResponse) []*armnetwork.Interface {
			return page.Value
		})
}

// ListPublicIPs lists the public addresses of a scope.
func ListPublicIPs(ctx context.Context, c *client.Client, scope Scope) (ips []*armnetwork.PublicIPAddress, err error) {
	api := c.PublicIPs
	if scope.Set == "" {
		ips, err = client.All(ctx, api.NewListPager(scope.ResourceGroup, nil),
			func(page armnetwork.PublicIPAddressesClientListResponse) []*armnetwork.PublicIPAddress {
				return page.Value
			})
	} else {
		ips, err = client.All(ctx, api.NewListVirtualMachineScaleSetPublicIPAddressesPager(scope.ResourceGroup, scope.Set, nil),
			func(page armnetwork.PublicIPAddressesClientListVirtualMachineScaleSetPublicIPAddressesResponse) []*armnetwork.PublicIPAddress {
				return page.Value
			})
	}
	return ips, client.Wrap(err, "listing the public addresses of %s", scope)
}

// publicAddresses resolves references, with one list for each scope that they point into.
type publicAddresses struct {
	client *client.Client
	scope  Scope
	byID   map[string]string
	listed map[Scope]bool
}

func (p publicAddresses) resolve(ctx context.Context, reference *armnetwork.PublicIPAddress) (string, error) {
	if reference == nil {
		return "", nil
	}
	id := strings.ToLower(client.Value(reference.ID))
	if scope := p.scope.holding(id); !p.listed[scope] {
		ips, err := ListPublicIPs(ctx, p.client, scope)
		if err != nil {
			return "", err
		}
		p.listed[scope] = true
		for _, ip := range ips {
			p.byID[strings.ToLower(client.Value(ip.ID))] = client.Value(client.Value(ip.Properties).IPAddress)
		}
	}
	return p.byID[id], nil
}

// holding is the scope whose list shows a resource that a machine of s refers to.
func (s Scope) holding(resource string) Scope {
	if id, err := arm.ParseResourceID(resource); err == nil && s.Set == "" {
		s.ResourceGroup = id.ResourceGroupName
	}
	return s.Lower()
}

// InternalIPs returns a Node's own addresses of one family.
func InternalIPs(node *corev1.Node, ipv6 bool) []netip.Addr {
	var ips []netip.Addr
	for _, address := range node.Status.Addresses {
		if ip, err := netip.ParseAddr(address.Address); err == nil && address.Type == corev1.NodeInternalIP && ip.Is6() == ipv6 {
			ips = append(ips, ip)
		}
	}
	return ips
}
