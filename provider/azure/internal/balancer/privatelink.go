package balancer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/to"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v9"

	"github.com/davit/davit/provider/azure/internal/client"
	"github.com/davit/davit/provider/azure/internal/config"
)

const (
	linkAnnotation   = "azure-pls-"
	linkOwnerTag     = "k8s-azure-owner-service"
	mostNATAddresses = 8
)

// linkSettings are the annotations that only the Service that made a Private Link service may have.
var linkSettings = []string{
	"name", "ip-configuration-subnet", "ip-configuration-ip-address-count", "ip-configuration-ip-address",
	"fqdns", "proxy-protocol", "visibility", "auto-approval",
}

type (
	privateLink = armnetwork.PrivateLinkService
	natAddress  = armnetwork.PrivateLinkServiceIPConfiguration
)

// link is the Private Link service that a Service asks for.
type link struct {
	name, subnet string
	// count is the number of its NAT addresses, of which some are static. The first is the primary.
	count                            int32
	static, fqdns, visible, approved []string
	proxy                            bool
	// configured says that the Service has any of the linkSettings.
	configured bool
}

func (svc *service) readLink(a *annotations, cfg *config.Config) {
	if !a.flag(linkAnnotation + "create") {
		return
	}
	a.lookUp(linkAnnotation + "resource-group")
	words := func(name string) []string { return strings.Fields(a.text(linkAnnotation + name)) }
	l := &link{
		name:   a.text(linkAnnotation + "name"),
		subnet: cmp.Or(a.text(linkAnnotation+"ip-configuration-subnet"), svc.subnet, cfg.SubnetName),
		count:  a.number(1, 1, mostNATAddresses, linkAnnotation+"ip-configuration-ip-address-count"),
		static: words("ip-configuration-ip-address"), fqdns: words("fqdns"), visible: words("visibility"), approved: words("auto-approval"),
		proxy:      a.flag(linkAnnotation + "proxy-protocol"),
		configured: slices.ContainsFunc(linkSettings, func(name string) bool { return a.text(linkAnnotation+name) != "" }),
	}
	if slices.Contains(l.visible, "*") {
		l.visible = []string{"*"}
	}
	notIPv4 := func(text string) bool {
		address, err := netip.ParseAddr(text)
		return err != nil || !address.Is4()
	}
	switch {
	case slices.ContainsFunc(l.static, notIPv4) || len(sorted(l.static)) < len(l.static):
		a.fail(linkAnnotation+"ip-configuration-ip-address", "must be different IPv4 addresses, separated by spaces")
	case len(l.static) > int(l.count):
		a.fail(linkAnnotation+"ip-configuration-ip-address", "has more addresses than "+linkAnnotation+"ip-configuration-ip-address-count allows")
	case !svc.internal && !svc.toNodes:
		a.fail(linkAnnotation+"create", "needs an internal load balancer, or floating IP turned off")
	case !svc.dual && svc.families[0].ipv6:
		a.fail(linkAnnotation+"create", "needs a Service with IPv4")
	case cfg.VNetName == "" || l.subnet == "":
		a.fail(linkAnnotation+"create", "needs vnetName and subnetName in the cloud config")
	}
	svc.link = l
}

// findLink returns the Private Link service on a frontend, or nil. It also looks beyond the
// Service's resource group, as the annotation may have changed or have been another Service's.
func (b *Balancer) findLink(ctx context.Context, svc *service, frontendID string) (*privateLink, error) {
	for _, group := range slices.Compact([]string{svc.linkGroup, defaultLinkGroup(b.config), ""}) {
		links, err := b.listLinks(ctx, group)
		// A cluster that has never used Private Link needs no right to it.
		needed := svc.link != nil && group == svc.linkGroup
		if err != nil && (needed || !client.IsNotFound(err) && !client.HasStatus(err, http.StatusForbidden)) {
			return nil, client.Wrap(err, "listing Private Link services")
		}
		if found := find(links, func(l *privateLink) bool {
			return slices.ContainsFunc(client.Value(l.Properties).LoadBalancerFrontendIPConfigurations, func(f *frontend) bool { return client.Same(f.ID, frontendID) })
		}); found != nil {
			if _, cluster := client.Tag(found.Tags, clusterTag); !strings.EqualFold(strings.TrimSpace(cluster), b.cluster) {
				return nil, fmt.Errorf("the frontend has the Private Link service %s, which was not made by this cluster: delete it, or tag it %s=%s",
					client.Value(found.ID), clusterTag, b.cluster)
			}
			return found, nil
		}
	}
	return nil, nil
}

func defaultLinkGroup(cfg *config.Config) string {
	return cmp.Or(cfg.PrivateLinkResourceGroup, cfg.ResourceGroup)
}

// listLinks takes an empty group for the whole subscription.
func (b *Balancer) listLinks(ctx context.Context, group string) ([]*privateLink, error) {
	if group == "" {
		return client.All(ctx, b.client.PrivateLinks.NewListBySubscriptionPager(nil),
			func(page armnetwork.PrivateLinkServicesClientListBySubscriptionResponse) []*privateLink {
				return page.Value
			})
	}
	return client.All(ctx, b.client.PrivateLinks.NewListPager(group, nil),
		func(page armnetwork.PrivateLinkServicesClientListResponse) []*privateLink { return page.Value })
}

// ensureLink makes or updates the Private Link service on a Service's IPv4 frontend. One that is no
// longer asked for stays until its frontend goes, as other people's endpoints depend on it.
func (b *Balancer) ensureLink(ctx context.Context, svc *service, done edited) error {
	if svc.link == nil {
		return nil
	}
	front := *done.frontend(done.kept.frontends[slices.IndexFunc(svc.families, func(f family) bool { return !f.ipv6 })]).Name
	frontendID := done.ref("frontendIPConfigurations", front).ID
	return client.Redo(func() error {
		found, err := b.findLink(ctx, svc, *frontendID)
		if found == nil && err == nil {
			found, err = b.newLink(ctx, svc, cmp.Or(svc.link.name, "pls-"+front), frontendID)
		}
		if err != nil {
			return err
		}
		switch _, owner := client.Tag(found.Tags, linkOwnerTag); {
		case !strings.EqualFold(owner, svc.key) && svc.link.configured:
			return fmt.Errorf("the settings of Private Link service %s are those of Service %q, which its tag %s names", *found.Name, owner, linkOwnerTag)
		case !strings.EqualFold(owner, svc.key):
			return nil
		case svc.link.name != "" && !client.Same(found.Name, svc.link.name):
			return fmt.Errorf("the Private Link service %s cannot be renamed to %s", *found.Name, svc.link.name)
		}
		changed := svc.link.applyTo(found, b.subnetID(svc.link.subnet))
		if tagged := addTags(&found.Tags, b.config.Tags()); changed || tagged || failed(found.Properties.ProvisioningState) {
			return b.writeLink(ctx, svc, found)
		}
		return nil
	})
}

func (b *Balancer) newLink(ctx context.Context, svc *service, name string, frontendID *string) (*privateLink, error) {
	_, err := b.client.PrivateLinks.Get(ctx, svc.linkGroup, name, nil)
	if !client.IsNotFound(err) {
		return nil, client.Wrap(cmp.Or(err, errors.New("one of that name serves another frontend")), "making Private Link service %s", name)
	}
	return &privateLink{
		ID: new(b.client.NetworkID(svc.linkGroup, "privateLinkServices", name)), Name: &name, Location: new(b.config.Location),
		Tags:       map[string]*string{clusterTag: new(b.cluster), linkOwnerTag: new(svc.key)},
		Properties: &armnetwork.PrivateLinkServiceProperties{LoadBalancerFrontendIPConfigurations: []*frontend{{ID: frontendID}}},
	}, nil
}

func (l *link) applyTo(resource *privateLink, subnetID string) (changed bool) {
	p := resource.Properties
	if wanted := l.natAddresses(*resource.Name, subnetID); !slices.Equal(describeNAT(p.IPConfigurations), describeNAT(wanted)) {
		p.IPConfigurations, changed = wanted, true
	}
	same := func(have []*string, want []string) bool {
		return slices.Equal(sorted(client.Values(have)), sorted(want))
	}
	if client.Value(p.EnableProxyProtocol) == l.proxy && same(p.Fqdns, l.fqdns) &&
		same(client.Value(p.Visibility).Subscriptions, l.visible) && same(client.Value(p.AutoApproval).Subscriptions, l.approved) {
		return changed
	}
	p.EnableProxyProtocol, p.Fqdns = &l.proxy, to.SliceOfPtrs(l.fqdns...)
	p.Visibility = &armnetwork.PrivateLinkServicePropertiesVisibility{Subscriptions: to.SliceOfPtrs(l.visible...)}
	p.AutoApproval = &armnetwork.PrivateLinkServicePropertiesAutoApproval{Subscriptions: to.SliceOfPtrs(l.approved...)}
	return true
}

// natAddresses have cloud-provider-azure's names, so that a change keeps the dynamic ones that it made.
func (l *link) natAddresses(linkName, subnetID string) (addresses []*natAddress) {
	for i := range int(l.count) {
		p := &armnetwork.PrivateLinkServiceIPConfigurationProperties{
			Subnet: &armnetwork.Subnet{ID: &subnetID}, Primary: new(i == 0), PrivateIPAddressVersion: new(armnetwork.IPVersionIPv4),
			PrivateIPAllocationMethod: new(armnetwork.IPAllocationMethodDynamic),
		}
		stem, tail := l.subnet+"-"+linkName, fmt.Sprintf("-dynamic-%d", i-len(l.static))
		if i < len(l.static) {
			p.PrivateIPAllocationMethod, p.PrivateIPAddress, tail = new(armnetwork.IPAllocationMethodStatic), &l.static[i], "-static-"+l.static[i]
		}
		addresses = append(addresses, &natAddress{Name: new(stem[:min(len(stem), azureNameLength-len(tail))] + tail), Properties: p})
	}
	return addresses
}

// describeNAT returns what davit decides of NAT addresses, in a form to compare.
func describeNAT(addresses []*natAddress) (settings []string) {
	for _, address := range addresses {
		p := client.Value(address.Properties)
		text := strings.ToLower(client.Value(client.Value(p.Subnet).ID))
		if client.Value(p.PrivateIPAllocationMethod) == armnetwork.IPAllocationMethodStatic {
			text += fmt.Sprint(" ", client.Value(p.PrivateIPAddress), " ", client.Value(p.Primary))
		}
		settings = append(settings, text)
	}
	slices.Sort(settings)
	return settings
}

func (b *Balancer) writeLink(ctx context.Context, svc *service, l *privateLink) error {
	if err := svc.checkWrite(); err != nil {
		return err
	}
	if err := b.prepareSubnet(ctx, svc.link.subnet); err != nil {
		return err
	}
	_, err := client.Put(ctx, l.Etag, func(ctx context.Context) (*runtime.Poller[armnetwork.PrivateLinkServicesClientCreateOrUpdateResponse], error) {
		return b.client.PrivateLinks.BeginCreateOrUpdate(ctx, groupOf(l.ID), *l.Name, *l, nil)
	})
	return client.Wrap(err, "writing Private Link service %s", *l.Name)
}

// prepareSubnet turns off the network policies for Private Link services, as Azure requires.
func (b *Balancer) prepareSubnet(ctx context.Context, name string) error {
	const disabled = armnetwork.VirtualNetworkPrivateLinkServiceNetworkPoliciesDisabled
	api, group, network := b.client.Subnets, b.config.VNetResourceGroup, b.config.VNetName
	got, err := api.Get(ctx, group, network, name, nil)
	p := client.Value(got.Properties)
	if err != nil || client.Value(p.PrivateLinkServiceNetworkPolicies) == disabled {
		return client.Wrap(err, "reading subnet %s", name)
	}
	p.PrivateLinkServiceNetworkPolicies = new(disabled)
	got.Properties = &p
	_, err = client.Write(ctx, got.Etag, func(ctx context.Context) (*runtime.Poller[armnetwork.SubnetsClientCreateOrUpdateResponse], error) {
		return api.BeginCreateOrUpdate(ctx, group, network, name, got.Subnet, nil)
	})
	return client.Wrap(err, "writing subnet %s", name)
}

// deleteLink deletes the Private Link service on a frontend that is about to go, after its connections.
func (b *Balancer) deleteLink(ctx context.Context, svc *service, frontendID string) error {
	l, err := b.findLink(ctx, svc, frontendID)
	if l == nil {
		return err
	}
	// The connections cannot be had back, and Azure may yet refuse the new address.
	if !svc.deleted && len(l.Properties.PrivateEndpointConnections) > 0 {
		return fmt.Errorf("the address cannot change while Private Link service %s has connections: remove them first", *l.Name)
	}
	api, group := b.client.PrivateLinks, groupOf(l.ID)
	for _, connection := range l.Properties.PrivateEndpointConnections {
		_, err := client.Write(ctx, nil, func(ctx context.Context) (*runtime.Poller[armnetwork.PrivateLinkServicesClientDeletePrivateEndpointConnectionResponse], error) {
			return api.BeginDeletePrivateEndpointConnection(ctx, group, *l.Name, client.Value(connection.Name), nil)
		})
		if err != nil {
			return client.Wrap(err, "deleting connection %s of Private Link service %s", client.Value(connection.Name), *l.Name)
		}
	}
	// Each connection's deletion has changed the etag.
	_, err = client.Write(ctx, nil, func(ctx context.Context) (*runtime.Poller[armnetwork.PrivateLinkServicesClientDeleteResponse], error) {
		return api.BeginDelete(ctx, group, *l.Name, nil)
	})
	return client.Wrap(err, "deleting Private Link service %s", *l.Name)
}
