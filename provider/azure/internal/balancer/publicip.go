package balancer

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/to"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v9"

	"github.com/davit/davit/provider/azure/internal/client"
	"github.com/davit/davit/provider/azure/internal/vm"
)

// A public address with no Service in its tags is the user's, and is never deleted.
const (
	servicesTag, oldServicesTag = "k8s-azure-service", "service"
	clusterTag, oldClusterTag   = "k8s-azure-cluster-name", "kubernetes-cluster-name"
	dnsLabelTag, oldDNSLabelTag = "k8s-azure-dns-label-service", "kubernetes-dns-label-service"
)

var ownershipTags = []string{servicesTag, clusterTag, oldClusterTag, dnsLabelTag, oldDNSLabelTag, linkOwnerTag}

// recordsOwnership tells the old tag "service" from the everyday one, whose values are not namespace/name.
func recordsOwnership(name, value string) bool {
	return slices.Contains(ownershipTags, strings.ToLower(name)) || strings.EqualFold(name, oldServicesTag) && strings.Contains(value, "/")
}

const zonesLife = 24 * time.Hour

type publicIP = armnetwork.PublicIPAddress

func tag(ip *publicIP, name string) string {
	_, value := client.Tag(ip.Tags, name)
	return value
}

// addTags sets tags that do not record ownership, the later of two spellings winning. As in
// cloud-provider-azure, a value that differs only in case is no change.
func addTags(tags *map[string]*string, sets ...map[string]string) (changed bool) {
	wanted := map[string]*string{}
	for _, set := range sets {
		client.MergeTags(&wanted, set)
	}
	for name, value := range wanted {
		spelling, old := client.Tag(*tags, name)
		same := (*tags)[spelling] != nil && strings.EqualFold(strings.TrimSpace(old), strings.TrimSpace(*value))
		if !same && !recordsOwnership(name, *value) && !recordsOwnership(name, old) {
			changed = client.MergeTags(tags, map[string]string{name: *value})
		}
	}
	return changed
}

// dnsHolder returns the Service that set an address's DNS label, and the tag that says so.
func dnsHolder(ip *publicIP) (spelling, holder string) {
	if spelling, holder = client.Tag(ip.Tags, dnsLabelTag); holder != "" {
		return spelling, holder
	}
	return client.Tag(ip.Tags, oldDNSLabelTag)
}

func addressOf(ip *publicIP) string { return client.Value(client.Value(ip.Properties).IPAddress) }

func isIPv6(version *armnetwork.IPVersion) bool {
	return client.Value(version) == armnetwork.IPVersionIPv6
}

func groupOf(id *string) string {
	parsed, err := arm.ParseResourceID(client.Value(id))
	if err != nil {
		return ""
	}
	return strings.ToLower(parsed.ResourceGroupName)
}

// users returns the Services of this cluster that an address is kept for.
func (b *Balancer) users(ip *publicIP) []string {
	if cluster := cmp.Or(tag(ip, clusterTag), tag(ip, oldClusterTag), b.cluster); !strings.EqualFold(cluster, b.cluster) {
		return nil
	}
	list := strings.FieldsFunc(cmp.Or(tag(ip, servicesTag), tag(ip, oldServicesTag)), func(r rune) bool { return r == ',' || r == ' ' })
	return slices.DeleteFunc(list, func(key string) bool { return !recordsOwnership(oldServicesTag, key) })
}

func setUsers(ip *publicIP, users []string) {
	maps.DeleteFunc(ip.Tags, func(name string, value *string) bool {
		return strings.EqualFold(name, servicesTag) || strings.EqualFold(name, oldServicesTag) && recordsOwnership(name, client.Value(value))
	})
	if len(users) > 0 {
		client.MergeTags(&ip.Tags, map[string]string{servicesTag: strings.Join(users, ",")})
	}
}

// ensureIP returns the Service's public address of one family, made or brought up to date.
func (b *Balancer) ensureIP(ctx context.Context, svc *service, f family) (ip *publicIP, err error) {
	err = client.Redo(func() error {
		all, err := vm.ListPublicIPs(ctx, b.client, vm.Scope{ResourceGroup: svc.ipGroup})
		if err != nil {
			return err
		}
		if ip, err = b.chooseIP(svc, f, all); err != nil {
			return err
		}
		fresh := ip == nil
		if fresh {
			if ip, err = b.newIP(ctx, svc, f); err != nil {
				return err
			}
		}
		changed, err := b.updateIP(svc, ip)
		if err == nil && (changed || fresh || failed(ip.Properties.ProvisioningState)) {
			ip, err = b.writeIP(ctx, svc, svc.ipGroup, ip)
		}
		return err
	})
	return ip, err
}

func failed(state *armnetwork.ProvisioningState) bool {
	return client.Value(state) == armnetwork.ProvisioningStateFailed
}

// chooseIP returns nil if the Service needs a new address.
func (b *Balancer) chooseIP(svc *service, f family, all []*publicIP) (*publicIP, error) {
	var asked string
	match := func(ip *publicIP) bool {
		p := client.Value(ip.Properties)
		// The name can differ from today's, as after a change from one IP family to two.
		return isIPv6(p.PublicIPAddressVersion) == f.ipv6 && strings.Contains(client.Value(ip.Name), svc.base) &&
			client.Same(client.Value(p.PublicIPPrefix).ID, f.ipPrefix) || client.Same(ip.Name, svc.ipName(b.cluster, f))
	}
	switch {
	case f.ipName != "":
		asked, match = f.ipName, func(ip *publicIP) bool { return client.Same(ip.Name, f.ipName) }
	case f.address.IsValid() && (f.ipPrefix == "" || !slices.ContainsFunc(all, match)):
		asked, match = f.address.String(), func(ip *publicIP) bool { return sameAddress(addressOf(ip), f.address) }
	}
	i := slices.IndexFunc(all, match)
	switch {
	case i < 0 && asked != "":
		return nil, fmt.Errorf("resource group %s has no public address %s: it must exist before a Service asks for it", svc.ipGroup, asked)
	case i < 0:
		return nil, nil
	case all[i].Properties == nil || isIPv6(all[i].Properties.PublicIPAddressVersion) != f.ipv6:
		return nil, fmt.Errorf("public address %s is not %s", client.Value(all[i].Name), familyName(f.ipv6))
	case f.address.IsValid() && !sameAddress(addressOf(all[i]), f.address):
		return nil, fmt.Errorf("public address %s is %s, but the Service also asks for %s", client.Value(all[i].Name), addressOf(all[i]), f.address)
	}
	return all[i], nil
}

func sameAddress(text string, want netip.Addr) bool {
	address, err := netip.ParseAddr(text)
	return err == nil && address == want
}

func (b *Balancer) regionZones(ctx context.Context) ([]*string, error) {
	return b.zones.Get(ctx, b.config.Location, zonesLife, func() ([]*string, error) {
		zones, err := b.client.Zones(ctx, b.config.Location)
		if len(zones) == 0 {
			return nil, err
		}
		return to.SliceOfPtrs(sorted(zones)...), err
	})
}

func (b *Balancer) newIP(ctx context.Context, svc *service, f family) (*publicIP, error) {
	zones, err := b.regionZones(ctx)
	name := svc.ipName(b.cluster, f)
	ip := &publicIP{
		ID: new(b.client.NetworkID(svc.ipGroup, "publicIPAddresses", name)), Name: &name, Location: new(b.config.Location), Zones: zones,
		SKU:  &armnetwork.PublicIPAddressSKU{Name: new(armnetwork.PublicIPAddressSKUNameStandard)},
		Tags: map[string]*string{servicesTag: new(svc.key), clusterTag: new(b.cluster)},
		Properties: &armnetwork.PublicIPAddressPropertiesFormat{
			PublicIPAllocationMethod: new(armnetwork.IPAllocationMethodStatic),
			PublicIPAddressVersion:   new(armnetwork.IPVersion(familyName(f.ipv6))),
			IPTags:                   spellIPTags(svc.ipTags),
		},
	}
	if f.ipPrefix != "" {
		ip.Properties.PublicIPPrefix = &armnetwork.SubResource{ID: &f.ipPrefix}
	}
	return ip, err
}

func spellIPTags(tags map[string]string) (list []*armnetwork.IPTag) {
	for _, kind := range slices.Sorted(maps.Keys(tags)) {
		list = append(list, &armnetwork.IPTag{IPTagType: &kind, Tag: new(tags[kind])})
	}
	return list
}

// updateIPTags never makes the address anew for them, as cloud-provider-azure would: it could not be had back.
func (b *Balancer) updateIPTags(svc *service, ip *publicIP) (changed bool) {
	have := map[string]string{}
	for _, t := range ip.Properties.IPTags {
		have[client.Value(t.IPTagType)] = client.Value(t.Tag)
	}
	switch {
	case svc.ipTags == nil || maps.Equal(have, svc.ipTags):
		return false
	case !b.config.ChangeIPTags:
		b.warn(svc, "IPTagsDiffer", fmt.Sprintf("public address %s keeps the IP tags that it was made with: "+
			"make the Service anew, or set enableIPTagMutationForExistingPublicIP", client.Value(ip.Name)))
		return false
	}
	ip.Properties.IPTags = spellIPTags(svc.ipTags)
	return true
}

func (b *Balancer) updateIP(svc *service, ip *publicIP) (changed bool, err error) {
	if users := b.users(ip); len(users) > 0 {
		if !slices.Contains(users, svc.key) {
			setUsers(ip, append(users, svc.key))
			changed = true
		}
		tagged := addTags(&ip.Tags, b.config.Tags(), svc.tags)
		changed = b.updateIPTags(svc, ip) || tagged || changed
	}
	dns := client.Value(ip.Properties.DNSSettings)
	if svc.dnsLabel == nil || client.Same(dns.DomainNameLabel, *svc.dnsLabel) {
		return changed, nil
	}
	spelling, holder := dnsHolder(ip)
	if holder != "" && holder != svc.key {
		return false, fmt.Errorf("the DNS label of public address %s is set by Service %s", client.Value(ip.Name), holder)
	}
	delete(ip.Tags, spelling)
	ip.Properties.DNSSettings = nil
	if *svc.dnsLabel != "" {
		ip.Properties.DNSSettings = &armnetwork.PublicIPAddressDNSSettings{DomainNameLabel: svc.dnsLabel, ReverseFqdn: dns.ReverseFqdn}
		client.MergeTags(&ip.Tags, map[string]string{dnsLabelTag: svc.key})
	}
	return true, nil
}

func (b *Balancer) writeIP(ctx context.Context, svc *service, group string, ip *publicIP) (*publicIP, error) {
	if err := svc.checkWrite(); err != nil {
		return nil, err
	}
	got, err := client.Put(ctx, ip.Etag, func(ctx context.Context) (*runtime.Poller[armnetwork.PublicIPAddressesClientCreateOrUpdateResponse], error) {
		return b.client.PublicIPs.BeginCreateOrUpdate(ctx, group, *ip.Name, *ip, nil)
	})
	return &got.PublicIPAddress, client.Wrap(err, "writing public address %s", *ip.Name)
}

// heldIPs returns the addresses in some resource groups whose tags name the Service.
func (b *Balancer) heldIPs(ctx context.Context, svc *service, groups []string) ([]*publicIP, error) {
	var held []*publicIP
	for _, group := range sorted(groups) {
		all, err := vm.ListPublicIPs(ctx, b.client, vm.Scope{ResourceGroup: group})
		// A mistyped group holds nothing of ours, and must not block the Service's deletion.
		mistyped := client.HasStatus(err, http.StatusForbidden) && !strings.EqualFold(group, b.config.ResourceGroup)
		if err != nil && !client.IsNotFound(err) && !mistyped {
			return nil, err
		}
		for _, ip := range all {
			// Two clusters can share a name and a resource group. Then only the attachment tells whose an address is.
			attached := client.Value(client.Value(ip.Properties).IPConfiguration).ID
			ours := attached == nil || strings.HasPrefix(strings.ToLower(*attached), strings.ToLower(b.resourceID(false)+"/"))
			if _, holder := dnsHolder(ip); ours && (slices.Contains(b.users(ip), svc.key) || holder == svc.key) {
				held = append(held, ip)
			}
		}
	}
	return held, nil
}

// ipGroups are the resource groups of a Service's addresses: that of its annotation, and those of some frontends.
func ipGroups(svc *service, frontends []*frontend) []string {
	groups := []string{strings.ToLower(svc.ipGroup)}
	for _, f := range frontends {
		if ip := client.Value(f.Properties).PublicIPAddress; ip != nil {
			groups = append(groups, groupOf(ip.ID))
		}
	}
	return groups
}

// everyIPGroup adds to [ipGroups] wherever the Service's annotations have pointed in the past.
func (b *Balancer) everyIPGroup(ctx context.Context, svc *service, frontends []*frontend) ([]string, error) {
	groups := append(ipGroups(svc, frontends), strings.ToLower(b.config.ResourceGroup))
	all, err := client.All(ctx, b.client.PublicIPs.NewListAllPager(nil),
		func(page armnetwork.PublicIPAddressesClientListAllResponse) []*publicIP { return page.Value })
	if client.HasStatus(err, http.StatusForbidden) {
		return groups, nil
	}
	for _, ip := range all {
		if strings.Contains(client.Value(ip.Name), svc.base) {
			groups = append(groups, groupOf(ip.ID))
		}
	}
	return groups, client.Wrap(err, "listing public addresses")
}

// releaseIPs lets go of every address of the Service but those to keep. The last user deletes it.
func (b *Balancer) releaseIPs(ctx context.Context, svc *service, groups []string, keep []*publicIP) error {
	return client.Redo(func() error {
		held, err := b.heldIPs(ctx, svc, groups)
		for _, ip := range held {
			if err == nil && !slices.ContainsFunc(keep, func(kept *publicIP) bool { return client.Same(kept.ID, *ip.ID) }) {
				err = b.releaseIP(ctx, svc, ip)
			}
		}
		return err
	})
}

func (b *Balancer) releaseIP(ctx context.Context, svc *service, ip *publicIP) error {
	if err := svc.checkWrite(); err != nil {
		return err
	}
	users := b.users(ip)
	// An address that something else still uses, such as an outbound rule, passes to the user.
	if slices.Equal(users, []string{svc.key}) && client.Value(ip.Properties).IPConfiguration == nil {
		_, err := client.Write(ctx, ip.Etag, func(ctx context.Context) (*runtime.Poller[armnetwork.PublicIPAddressesClientDeleteResponse], error) {
			return b.client.PublicIPs.BeginDelete(ctx, groupOf(ip.ID), *ip.Name, nil)
		})
		return client.Wrap(err, "deleting public address %s", *ip.Name)
	}
	if i := slices.Index(users, svc.key); i >= 0 {
		setUsers(ip, slices.Delete(users, i, i+1))
	}
	if spelling, holder := dnsHolder(ip); holder == svc.key {
		delete(ip.Tags, spelling)
	}
	_, err := b.writeIP(ctx, svc, groupOf(ip.ID), ip)
	return err
}
