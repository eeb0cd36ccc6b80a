package balancer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v9"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/provider/azure/internal/client"
	"github.com/davit/davit/provider/azure/internal/vm"
)

const (
	oldExcludeLabel = "alpha.service-controller.kubernetes.io/exclude-balancer"
	drainingTaint   = "ToBeDeletedByClusterAutoscaler"
)

// standing is a Node's place in the pools.
type standing int

const (
	included standing = iota
	// leaving is for a Node on its way out. It is not worth an update of its machine, which could
	// cut the machine's deletion short.
	leaving
	excluded
)

// member is a Node whose machine is known, with its standing.
type member struct {
	node     *corev1.Node
	id       vm.ID
	standing standing
}

func (m member) equal(other member) bool {
	return m.node.UID == other.node.UID && m.node.Name == other.node.Name && m.id == other.id && m.standing == other.standing &&
		slices.Equal(m.node.Status.Addresses, other.node.Status.Addresses)
}

// members decides once, for both kinds of pool, which Nodes take traffic.
func (b *Balancer) members() ([]member, error) {
	nodes, err := b.kube.List()
	members := []member{}
	for _, node := range nodes {
		if id, err := vm.Parse(node.Spec.ProviderID); err == nil {
			members = append(members, member{node, id, b.standingOf(node, id)})
		}
	}
	slices.SortFunc(members, func(a, b member) int { return strings.Compare(a.node.Name, b.node.Name) })
	return members, err
}

func (b *Balancer) standingOf(node *corev1.Node, id vm.ID) standing {
	has := func(label string) bool { _, ok := node.Labels[label]; return ok }
	says := func(label string) bool {
		yes, err := strconv.ParseBool(node.Labels[label])
		return has(label) && (yes || err != nil)
	}
	elsewhere := func(group string) bool { return group != "" && !strings.EqualFold(group, b.config.ResourceGroup) }
	controlPlane := has("node-role.kubernetes.io/control-plane") || has("node-role.kubernetes.io/master") || node.Labels["kubernetes.io/role"] == "master"
	switch {
	case vm.Unmanaged(node.Spec.ProviderID, node.Labels),
		elsewhere(id.ResourceGroup), elsewhere(node.Labels[vm.ResourceGroupLabel]), !strings.EqualFold(id.Subscription, b.client.Subscription),
		says(corev1.LabelNodeExcludeBalancers), says(oldExcludeLabel),
		controlPlane && *b.config.ExcludeControlPlane:
		return excluded
	case node.DeletionTimestamp != nil, slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == drainingTaint }):
		return leaving
	}
	return included
}

// addressesOf returns, by Node name, the addresses of one family that take traffic.
func addressesOf(members []member, ipv6 bool) map[string]string {
	addresses := map[string]string{}
	for _, m := range members {
		if ips := vm.InternalIPs(m.node, ipv6); m.standing == included && len(ips) > 0 {
			addresses[m.node.Name] = ips[0].String()
		}
	}
	return addresses
}

func (b *Balancer) fillPools(ctx context.Context, m *model, members []member) error {
	var errs []error
	for _, p := range m.pools(b.cluster) {
		properties := client.Value(p.Properties)
		byIP := slices.ContainsFunc(properties.LoadBalancerBackendAddresses, func(a *armnetwork.LoadBalancerBackendAddress) bool {
			entry := client.Value(a.Properties)
			return client.Value(entry.IPAddress) != "" && entry.NetworkInterfaceIPConfiguration == nil
		})
		var err error
		switch {
		case byIP != b.config.PoolsByIP() && (byIP || len(properties.BackendIPConfigurations) > 0):
			err = errors.New("its members are not of the kind that loadBalancerBackendPoolConfigurationType says, and davit does not convert pools")
		case b.config.PoolsByIP():
			err = b.fillByIP(ctx, client.Value(m.resource.Name), p, addressesOf(members, p.ipv6))
		default:
			err = b.fillByInterface(ctx, p, members)
		}
		errs = append(errs, client.Wrap(err, "updating backend pool %s of %s", client.Value(p.Name), client.Value(m.resource.Name)))
	}
	return errors.Join(errs...)
}

func (b *Balancer) fillByIP(ctx context.Context, balancer string, p pool, wanted map[string]string) error {
	if b.config.VNetName == "" {
		return fmt.Errorf("pools of type %s need vnetName in the cloud config", b.config.PoolType)
	}
	api, group := b.client.Pools, b.config.LoadBalancerResourceGroup
	return client.Redo(func() error {
		got, err := api.Get(ctx, group, balancer, *p.Name, nil)
		if err != nil {
			return err
		}
		properties := client.Value(got.Properties)
		entries, changed := b.entries(properties, wanted)
		if !changed {
			return nil
		}
		properties.LoadBalancerBackendAddresses, got.Properties = entries, &properties
		_, err = client.Write(ctx, got.Etag, func(ctx context.Context) (*runtime.Poller[armnetwork.LoadBalancerBackendAddressPoolsClientCreateOrUpdateResponse], error) {
			return api.BeginCreateOrUpdate(ctx, group, balancer, *p.Name, got.BackendAddressPool, nil)
		})
		return err
	})
}

// entries keeps a pool's entries for the wanted addresses, whatever their names, and adds the rest.
func (b *Balancer) entries(p armnetwork.BackendAddressPoolPropertiesFormat, wanted map[string]string) (out []*armnetwork.LoadBalancerBackendAddress, changed bool) {
	missing := map[string]string{}
	for name, address := range wanted {
		missing[address] = name
	}
	out = []*armnetwork.LoadBalancerBackendAddress{}
	for _, entry := range p.LoadBalancerBackendAddresses {
		if address := client.Value(client.Value(entry.Properties).IPAddress); missing[address] != "" {
			delete(missing, address)
			out = append(out, entry)
		}
	}
	changed = len(missing) > 0 || len(out) != len(p.LoadBalancerBackendAddresses)
	for _, address := range slices.Sorted(maps.Keys(missing)) {
		properties := &armnetwork.LoadBalancerBackendAddressPropertiesFormat{IPAddress: &address}
		if p.VirtualNetwork == nil { // Azure wants the network on the pool or on its entries, never on both.
			properties.VirtualNetwork = &armnetwork.SubResource{ID: new(b.networkID())}
		}
		out = append(out, &armnetwork.LoadBalancerBackendAddress{Name: new(missing[address]), Properties: properties})
	}
	return out, changed
}
