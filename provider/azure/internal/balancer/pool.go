package balancer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v9"

	"github.com/davit/davit/provider/azure/internal/client"
	"github.com/davit/davit/provider/azure/internal/vm"
)

// backend is what a pool lists, in lower case: an address, or the resource id of a machine of a
// Uniform scale set, or that of an interface.
type backend string

// refill brings one pool in line with the Nodes.
type refill struct {
	pool
	byIP           bool
	present, leave map[backend]bool
	join           map[backend]bool
	nodes          map[backend]member
	// unknown are the Nodes whose machines could not be looked up, and which may be in the pool.
	unknown []member
	errs    []error
	// notes say where the pool will differ from what the Nodes and the configuration ask.
	notes []string
	// passedOver says that a machine could not join, but later may.
	passedOver bool
}

// filled is the outcome for the pools of one load balancer.
type filled struct {
	// nodes are the addresses that now take traffic.
	nodes      []string
	warnings   []string
	passedOver bool
}

// fillPools lets a Node through the security group before it joins a pool.
func (b *Balancer) fillPools(ctx context.Context, m *model, members []member) (out filled, err error) {
	var refills []*refill
	var hoped []string
	for _, p := range m.pools(b.cluster) {
		r := b.planRefill(ctx, p, members)
		refills, hoped = append(refills, r), slices.Concat(hoped, r.addresses(r.present), r.addresses(r.join))
	}
	admit := sync.OnceFunc(func() { _ = b.followPools(ctx, m, hoped) }) // The caller secures them again, and reports that.
	var errs []error
	for _, r := range refills {
		if r.byIP {
			b.fillByIP(ctx, r, admit)
		} else {
			b.fillByInterface(ctx, r, admit)
		}
		name := fmt.Sprintf("backend pool %s of %s", client.Value(r.Name), r.balancer)
		errs = append(errs, client.Wrap(errors.Join(r.errs...), "updating %s", name))
		out.nodes, out.passedOver = append(out.nodes, r.addresses(r.present)...), out.passedOver || r.passedOver
		if len(r.notes) > 0 {
			out.warnings = append(out.warnings, name+" "+summary(r.notes))
		}
	}
	return out, errors.Join(errs...)
}

func summary(notes []string) string {
	const most = 5
	slices.Sort(notes)
	if len(notes) > most {
		notes = append(notes[:most:most], fmt.Sprintf("and %d more", len(notes)-most))
	}
	return strings.Join(notes, "; ")
}

func (r *refill) addresses(backends map[backend]bool) (addresses []string) {
	for key := range backends {
		if m, known := r.nodes[key]; r.byIP {
			addresses = append(addresses, string(key))
		} else if known {
			addresses = append(addresses, nodeAddress(m.node, r.ipv6))
		}
	}
	for _, m := range r.unknown {
		addresses = append(addresses, nodeAddress(m.node, r.ipv6))
	}
	return slices.DeleteFunc(addresses, func(address string) bool { return address == "" })
}

// newRefill takes a pool that has members to be of their kind, whatever the configuration says.
func (b *Balancer) newRefill(p pool) *refill {
	r := &refill{pool: p, byIP: b.config.PoolsByIP(), present: map[backend]bool{}, join: map[backend]bool{}, leave: map[backend]bool{}, nodes: map[backend]member{}}
	for _, entry := range client.Value(p.Properties).LoadBalancerBackendAddresses {
		if key := backendOf(entry); key != "" {
			r.present[key], r.byIP = true, true
		}
	}
	if holders := holdersOf(p); len(holders) > 0 && len(r.present) == 0 {
		r.present, r.byIP = holders, false
	}
	if r.byIP != b.config.PoolsByIP() {
		r.notes = append(r.notes, "is not of the kind that loadBalancerBackendPoolConfigurationType says, and davit does not convert pools")
	}
	return r
}

func backendOf(entry *armnetwork.LoadBalancerBackendAddress) backend {
	if p := client.Value(entry.Properties); p.NetworkInterfaceIPConfiguration == nil {
		return backend(strings.ToLower(client.Value(p.IPAddress)))
	}
	return ""
}

func (b *Balancer) planRefill(ctx context.Context, p pool, members []member) *refill {
	r := b.newRefill(p)
	b.locate(ctx, r, members)
	// Foreign Nodes join where their like already serve, or where nothing else would.
	welcome := !slices.ContainsFunc(members, func(m member) bool { return m.standing == included })
	for key := range r.present {
		m, known := r.nodes[key]
		welcome = welcome || known && m.standing == foreign
		// A machine with no Node stays: a scale set's new ones are born in the pool.
		if !known && r.byIP {
			r.leave[key] = true
		}
	}
	for key, m := range r.nodes {
		joins := !r.present[key] && (m.standing == included || m.standing == foreign && welcome && (r.byIP || m.id == vm.ID{}))
		leaves := r.present[key] && (m.standing == excluded || m.standing == leaving && r.byIP)
		switch {
		case (joins || leaves) && m.inherited && len(r.present) > 0:
			r.notes = append(r.notes, fmt.Sprintf("has Node %s as it was found, in or out, until its labels change", m.node.Name))
		case joins:
			r.join[key] = true
		case leaves:
			r.leave[key] = true
		}
	}
	return r
}

// locate finds what each Node is called in the pool.
func (b *Balancer) locate(ctx context.Context, r *refill, members []member) {
	for _, m := range members {
		key := backend(nodeAddress(m.node, r.ipv6))
		if !r.byIP {
			key = b.locateMachine(ctx, r, m)
		}
		// A Node and its successor can have one address for a while.
		if other, taken := r.nodes[key]; key != "" && (!taken || m.standing < other.standing) {
			r.nodes[key] = m
		}
	}
}

// spareTheLast keeps a pool from being emptied, which would also cut off its outbound rules.
func (r *refill) spareTheLast(joining int) {
	if len(r.leave) > 0 && len(r.leave) == len(r.present)+joining {
		r.notes = append(r.notes, "keeps its members, as it would be empty: no Node may take traffic")
		clear(r.leave)
	}
}

func (b *Balancer) fillByIP(ctx context.Context, r *refill, admit func()) {
	r.spareTheLast(len(r.join))
	if len(r.join)+len(r.leave) == 0 {
		return
	}
	if len(r.join) > 0 {
		admit()
	}
	if err := client.Redo(func() error { return b.writeAddresses(ctx, r) }); err != nil {
		r.errs = append(r.errs, err)
		return
	}
	maps.Copy(r.present, r.join)
	maps.DeleteFunc(r.present, func(key backend, _ bool) bool { return r.leave[key] })
}

func (b *Balancer) writeAddresses(ctx context.Context, r *refill) error {
	api, group := b.client.Pools, b.config.LoadBalancerResourceGroup
	got, err := api.Get(ctx, group, r.balancer, *r.Name, nil)
	if err != nil {
		return err
	}
	p := client.Value(got.Properties)
	if p.VirtualNetwork == nil && b.config.VNetName == "" {
		return errors.New("a pool of addresses needs vnetName in the cloud config")
	}
	p.LoadBalancerBackendAddresses = slices.DeleteFunc(p.LoadBalancerBackendAddresses, func(entry *armnetwork.LoadBalancerBackendAddress) bool {
		key := backendOf(entry)
		return key == "" || r.leave[key] || r.join[key]
	})
	for _, key := range slices.Sorted(maps.Keys(r.join)) {
		entry := &armnetwork.LoadBalancerBackendAddressPropertiesFormat{IPAddress: new(string(key))}
		if p.VirtualNetwork == nil { // Azure wants the network on the pool or on its entries, never on both.
			entry.VirtualNetwork = &armnetwork.SubResource{ID: new(b.networkID())}
		}
		p.LoadBalancerBackendAddresses = append(p.LoadBalancerBackendAddresses, &armnetwork.LoadBalancerBackendAddress{Name: &r.nodes[key].node.Name, Properties: entry})
	}
	got.Properties = &p
	_, err = client.Write(ctx, got.Etag, func(ctx context.Context) (*runtime.Poller[armnetwork.LoadBalancerBackendAddressPoolsClientCreateOrUpdateResponse], error) {
		return api.BeginCreateOrUpdate(ctx, group, r.balancer, *r.Name, got.BackendAddressPool, nil)
	})
	return err
}
