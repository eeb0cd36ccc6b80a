// Package route keeps a route to each Node's pod ranges in the cluster's route table.
package route

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v9"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/davit/davit/provider/azure/internal/client"
	"github.com/davit/davit/provider/azure/internal/config"
	"github.com/davit/davit/provider/azure/internal/vm"
)

const (
	// separator stands between the Node and the range in a route's name.
	separator   = "____"
	longestName = 80
)

var stripRange = strings.NewReplacer(".", "", ":", "", "/", "")

// Nodes gives the cluster's Nodes, or an error while they are not all known.
type Nodes interface {
	List() ([]*corev1.Node, error)
	Get(name string) (*corev1.Node, error)
}

// Routes implements [cloudprovider.Routes].
type Routes struct {
	table     *table
	inventory *vm.Inventory
	nodes     Nodes

	mu sync.Mutex
	// led holds the routes that have been seen leading to their Node's own address, with that address.
	led map[string]string
}

// New returns the routes of the configured table.
func New(c *client.Client, cfg *config.Config, inventory *vm.Inventory, nodes Nodes) *Routes {
	return &Routes{table: &table{client: c, config: cfg}, inventory: inventory, nodes: nodes}
}

// ListRoutes leaves out other people's routes, which the library would delete; so are those of an
// unmanaged Node. It adds one for each range of such a Node, so that its network counts as ready.
func (r *Routes) ListRoutes(ctx context.Context, _ string) ([]*cloudprovider.Route, error) {
	nodes, err := r.nodes.List()
	if err != nil {
		return nil, err
	}
	table, err := r.table.read(ctx)
	if err != nil {
		return nil, err
	}
	var routes []*cloudprovider.Route
	byName := make(map[string]*corev1.Node, len(nodes))
	for _, node := range nodes {
		byName[node.Name] = node
		if unmanaged(node) {
			for _, cidr := range node.Spec.PodCIDRs {
				routes = append(routes, &cloudprovider.Route{TargetNode: types.NodeName(node.Name), DestinationCIDR: cidr})
			}
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	led := map[string]string{}
	for _, route := range table.Properties.Routes {
		name, properties := client.Value(route.Name), client.Value(route.Properties)
		node, hop := byName[targetOf(name)], client.Value(properties.NextHopIPAddress)
		if !ours(name, properties, node) {
			continue
		}
		// A route that never led to the Node's address may well work: through the machine's primary
		// interface, or a firewall.
		own := addressesLike(node, hop)
		if slices.Contains(own, hop) || hop != "" && r.led[name] == hop {
			led[name] = hop
		}
		routes = append(routes, &cloudprovider.Route{
			Name: name, TargetNode: types.NodeName(targetOf(name)), DestinationCIDR: client.Value(properties.AddressPrefix),
			Blackhole: led[name] != "" && len(own) > 0 && !slices.Contains(own, hop),
		})
	}
	r.led = led
	return routes, nil
}

func targetOf(route string) string {
	node, _, _ := strings.Cut(route, separator)
	return node
}

// ours reports whether a route is the controller's to keep or delete. node is the one that it is
// named after, or nil.
func ours(name string, route armnetwork.RoutePropertiesFormat, node *corev1.Node) bool {
	toAppliance := client.Value(route.NextHopType) == armnetwork.RouteNextHopTypeVirtualAppliance
	if node == nil {
		return toAppliance && strings.Contains(name, separator)
	}
	return !unmanaged(node) && (toAppliance || slices.Contains(node.Spec.PodCIDRs, client.Value(route.AddressPrefix)))
}

func unmanaged(node *corev1.Node) bool { return vm.Unmanaged(node.Spec.ProviderID, node.Labels) }

// addressesLike returns a Node's own addresses of a next hop's family.
func addressesLike(node *corev1.Node, hop string) (addresses []string) {
	if node == nil {
		return nil
	}
	for _, address := range vm.InternalIPs(node, strings.Contains(hop, ":")) {
		addresses = append(addresses, address.String())
	}
	return addresses
}

// CreateRoute returns once the route is in the table. Calls made together share one write.
func (r *Routes) CreateRoute(ctx context.Context, _, _ string, route *cloudprovider.Route) error {
	node, err := r.nodes.Get(string(route.TargetNode))
	if err != nil || unmanaged(node) {
		return err
	}
	hop, err := r.nextHop(ctx, node, strings.Contains(route.DestinationCIDR, ":"))
	if err != nil {
		return fmt.Errorf("routing %s to node %s: %w", route.DestinationCIDR, node.Name, err)
	}
	wanted := &armnetwork.Route{
		Name: new(node.Name + separator + stripRange.Replace(route.DestinationCIDR)),
		Properties: &armnetwork.RoutePropertiesFormat{
			AddressPrefix:    new(route.DestinationCIDR),
			NextHopType:      new(armnetwork.RouteNextHopTypeVirtualAppliance),
			NextHopIPAddress: new(hop.String()),
		},
	}
	if len(*wanted.Name) > longestName { // Azure would refuse the whole batch.
		return fmt.Errorf("the route name %s is over Azure's %d characters: shorten the Node's name", *wanted.Name, longestName)
	}
	return r.table.change(ctx, func(routes []*armnetwork.Route) ([]*armnetwork.Route, error) {
		var kept []*armnetwork.Route
		for _, old := range routes {
			name := client.Value(old.Name)
			sameRange := client.Same(client.Value(old.Properties).AddressPrefix, route.DestinationCIDR)
			switch {
			case client.Same(wanted.Name, name), sameRange && (name == node.Name || r.replaceable(name)):
			case sameRange:
				return nil, fmt.Errorf("the route %s, which is not davit's, already covers %s", name, route.DestinationCIDR)
			default:
				kept = append(kept, old)
			}
		}
		return append(kept, wanted), nil
	})
}

// replaceable reports whether a route is one that the controller made for some Node.
func (r *Routes) replaceable(name string) bool {
	node, err := r.nodes.Get(targetOf(name))
	return strings.Contains(name, separator) && (err != nil || !unmanaged(node))
}

func (r *Routes) nextHop(ctx context.Context, node *corev1.Node, ipv6 bool) (netip.Addr, error) {
	machine, err := r.inventory.Find(ctx, node)
	if err != nil {
		return netip.Addr{}, err
	}
	if own := vm.InternalIPs(node, ipv6); len(own) > 0 {
		return own[0], nil
	}
	addresses, err := r.inventory.Addresses(ctx, machine)
	if err != nil {
		return netip.Addr{}, err
	}
	for _, address := range addresses.Private {
		if address.Is6() == ipv6 {
			return address, nil
		}
	}
	return netip.Addr{}, errors.New("its machine has no private address of that family")
}

// DeleteRoute removes a route that ListRoutes gave.
func (r *Routes) DeleteRoute(ctx context.Context, _ string, route *cloudprovider.Route) error {
	if route.Name == "" {
		return nil
	}
	return r.table.change(ctx, func(routes []*armnetwork.Route) ([]*armnetwork.Route, error) {
		return slices.DeleteFunc(routes, func(old *armnetwork.Route) bool { return client.Same(old.Name, route.Name) }), nil
	})
}
