// Package balancer keeps the cluster's two Standard load balancers, one public and one internal,
// with their public addresses, backend pools and security rules.
//
// Nothing is remembered that a restart could lose. The load balancer records what a Service has in
// the security group, so security rules go before the rules that they serve and come after them;
// tags record its public addresses, which come first and go last.
package balancer

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v9"
	corev1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/davit/davit/provider/azure/internal/client"
	"github.com/davit/davit/provider/azure/internal/config"
	"github.com/davit/davit/provider/azure/internal/vm"
)

// Cluster is what the balancer needs of Kubernetes.
type Cluster interface {
	// List gives every Node, or an error while they are not all known.
	List() ([]*corev1.Node, error)
	// Warn puts a Warning event on a Service.
	Warn(service *corev1.Service, reason, message string)
}

// Balancer implements [cloudprovider.LoadBalancer]. It chooses among all Nodes by itself, because
// the library's list knows only one of the labels that keep a Node out.
type Balancer struct {
	client    *client.Client
	config    *config.Config
	inventory *vm.Inventory
	kube      Cluster
	cluster   string

	// mu covers all Services, because they share every resource but their addresses.
	mu       sync.Mutex
	zones    *[]string
	services map[string]*service
	// synced are the members that every pool was last brought in line with.
	synced []member
}

// New returns the load balancers of the cluster with this --cluster-name.
func New(c *client.Client, cfg *config.Config, inventory *vm.Inventory, kube Cluster, cluster string) *Balancer {
	return &Balancer{client: c, config: cfg, inventory: inventory, kube: kube, cluster: cluster, services: map[string]*service{}}
}

// GetLoadBalancerName returns the start of the names of a Service's resources.
func (b *Balancer) GetLoadBalancerName(_ context.Context, _ string, s *corev1.Service) string {
	return cloudprovider.DefaultLoadBalancerName(s)
}

// GetLoadBalancer says that a Service's load balancer exists while any part of it does.
func (b *Balancer) GetLoadBalancer(ctx context.Context, _ string, s *corev1.Service) (*corev1.LoadBalancerStatus, bool, error) {
	svc := identify(s, b.config)
	var frontends []*frontend
	exists := false
	for _, internal := range []bool{false, true} {
		m, err := b.read(ctx, internal)
		if err != nil {
			return nil, false, err
		}
		frontends = append(frontends, m.frontendsOf(svc)...)
		exists = exists || slices.ContainsFunc(m.Probes, func(p *armnetwork.Probe) bool { return svc.owns(p.Name) })
	}
	if exists || len(frontends) > 0 {
		status, err := b.status(ctx, frontends)
		return status, true, err
	}
	groups, err := b.strayGroups(ctx, svc)
	if err != nil {
		return nil, false, err
	}
	held, err := b.heldIPs(ctx, svc, append(groups, b.ipGroups(svc, nil)...))
	return &corev1.LoadBalancerStatus{}, len(held) > 0, err
}

// EnsureLoadBalancer makes or adopts what a Service needs. It writes only what differs.
func (b *Balancer) EnsureLoadBalancer(ctx context.Context, _ string, s *corev1.Service, _ []*corev1.Node) (*corev1.LoadBalancerStatus, error) {
	svc, warnings, err := parse(s, b.config)
	for _, warning := range warnings {
		b.kube.Warn(s, "UnsupportedAnnotation", warning)
	}
	if err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	members, err := b.members()
	if err != nil {
		return nil, err
	}
	// Everything that can be refused comes before the first removal.
	wanted, ips, err := b.wantedFrontends(ctx, svc)
	if err != nil {
		return nil, err
	}
	left, err := b.edit(ctx, svc, !svc.internal, nil, members)
	if err != nil {
		return nil, err
	}
	done, err := b.edit(ctx, svc, svc.internal, wanted, members)
	if err != nil {
		return nil, err
	}
	b.services[svc.base], b.synced = svc, nil
	if err := b.open(ctx, svc, done.model, members); err != nil {
		return nil, err
	}
	if err := b.releaseIPs(ctx, svc, b.ipGroups(svc, slices.Concat(left.former, done.former)), ips); err != nil {
		return nil, err
	}
	if err := b.fillPools(ctx, done.model, members); err != nil {
		return nil, err
	}
	var frontends []*frontend
	for _, name := range done.kept.frontends {
		frontends = append(frontends, done.frontend(name))
	}
	return b.status(ctx, frontends)
}

// UpdateLoadBalancer is [Balancer.SyncNodes]: all Services share their pools.
func (b *Balancer) UpdateLoadBalancer(ctx context.Context, _ string, _ *corev1.Service, _ []*corev1.Node) error {
	return b.SyncNodes(ctx)
}

// SyncNodes brings the pools, and the security rules that name nodes, in line with the Nodes.
// It calls nothing if they have not changed.
func (b *Balancer) SyncNodes(ctx context.Context) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	members, err := b.members()
	if err != nil || len(b.services) == 0 || b.synced != nil && slices.EqualFunc(members, b.synced, member.equal) {
		return err
	}
	b.synced = nil
	var errs []error
	for _, internal := range []bool{false, true} {
		m, err := b.read(ctx, internal)
		if err != nil {
			return err
		}
		for _, svc := range b.services {
			if svc.internal == internal && slices.ContainsFunc(svc.families, func(f family) bool { return !f.floating }) {
				errs = append(errs, b.open(ctx, svc, m, members))
			}
		}
		errs = append(errs, b.fillPools(ctx, m, members))
	}
	if err = errors.Join(errs...); err == nil {
		b.synced = members
	}
	return err
}

// EnsureLoadBalancerDeleted removes every part of a Service, and can resume from any point.
func (b *Balancer) EnsureLoadBalancerDeleted(ctx context.Context, _ string, s *corev1.Service) error {
	svc := identify(s, b.config)
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.services, svc.base)
	var former []*frontend
	for _, internal := range []bool{false, true} {
		done, err := b.edit(ctx, svc, internal, nil, nil)
		if err != nil {
			return err
		}
		former = append(former, done.former...)
	}
	strays, err := b.strayGroups(ctx, svc)
	if err != nil {
		return err
	}
	return b.releaseIPs(ctx, svc, append(strays, b.ipGroups(svc, former)...), nil)
}

// ipGroups are the resource groups in which a Service is known to have had addresses.
func (b *Balancer) ipGroups(svc *service, frontends []*frontend) []string {
	groups := []string{strings.ToLower(b.config.ResourceGroup), strings.ToLower(svc.ipGroup)}
	for _, f := range frontends {
		if ip := client.Value(f.Properties).PublicIPAddress; ip != nil {
			groups = append(groups, groupOf(ip.ID))
		}
	}
	return groups
}

// wantedFrontends returns a frontend for each of the Service's families, with its public address made.
func (b *Balancer) wantedFrontends(ctx context.Context, svc *service) (wanted []*frontend, ips []*publicIP, err error) {
	for _, f := range svc.families {
		p := &armnetwork.FrontendIPConfigurationPropertiesFormat{}
		front := &frontend{Name: new(svc.frontendName(f)), Properties: p}
		wanted = append(wanted, front)
		if !svc.internal {
			ip, err := b.ensureIP(ctx, svc, f)
			if err != nil {
				return nil, nil, err
			}
			ips, p.PublicIPAddress = append(ips, ip), &publicIP{ID: ip.ID}
			continue
		}
		if front.Zones, err = b.regionZones(ctx); err != nil {
			return nil, nil, err
		}
		p.Subnet = &armnetwork.Subnet{ID: new(b.networkID() + "/subnets/" + cmp.Or(svc.subnet, b.config.SubnetName))}
		p.PrivateIPAddressVersion = new(armnetwork.IPVersion(familyName(f.ipv6)))
		p.PrivateIPAllocationMethod = new(armnetwork.IPAllocationMethodDynamic)
		if f.address.IsValid() {
			p.PrivateIPAllocationMethod, p.PrivateIPAddress = new(armnetwork.IPAllocationMethodStatic), new(f.address.String())
		}
	}
	return wanted, ips, nil
}

func (b *Balancer) status(ctx context.Context, frontends []*frontend) (*corev1.LoadBalancerStatus, error) {
	status := &corev1.LoadBalancerStatus{}
	for _, f := range frontends {
		address, err := b.address(ctx, f)
		if err != nil {
			return nil, err
		}
		if address != "" {
			status.Ingress = append(status.Ingress, corev1.LoadBalancerIngress{IP: address})
		}
	}
	return status, nil
}

// address is empty for a private address that Azure has yet to choose.
func (b *Balancer) address(ctx context.Context, f *frontend) (string, error) {
	p := client.Value(client.Value(f).Properties)
	if p.PublicIPAddress == nil {
		return client.Value(p.PrivateIPAddress), nil
	}
	name := path.Base(client.Value(p.PublicIPAddress.ID))
	got, err := b.client.PublicIPs.Get(ctx, groupOf(p.PublicIPAddress.ID), name, nil)
	return addressOf(&got.PublicIPAddress), client.Wrap(err, "reading public address %s", name)
}

func (b *Balancer) networkID() string {
	return b.client.NetworkID(b.config.VNetResourceGroup, "virtualNetworks", b.config.VNetName)
}
