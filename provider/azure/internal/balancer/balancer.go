// Package balancer keeps the cluster's two Standard load balancers, one public and one internal,
// with their public addresses, backend pools, security rules and Private Link services.
//
// Nothing is remembered that a restart could lose. The load balancer records what a Service has in
// the security group, so security rules go before the rules that they serve and come after them;
// tags record its public addresses, which come first and go last.
package balancer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"sync"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v9"
	corev1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/davit/davit/provider/azure/internal/client"
	"github.com/davit/davit/provider/azure/internal/config"
	"github.com/davit/davit/provider/azure/internal/vm"
	"github.com/davit/davit/provider/internal/kit"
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

	zones kit.Memo[string, []*string]

	// mu covers all Services, because they share every resource but their addresses.
	mu       sync.Mutex
	services map[string]*service
	// synced are the members that every pool was last brought in line with.
	synced []member
	// inherited has the standing of each inherited member, by name. It is nil until the Nodes are first seen.
	inherited map[string]standing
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
		status, err := b.status(ctx, frontends, readAdditional(newAnnotations(s)))
		return status, true, err
	}
	groups, err := b.everyIPGroup(ctx, svc, nil)
	if err != nil {
		return nil, false, err
	}
	held, err := b.heldIPs(ctx, svc, groups)
	return &corev1.LoadBalancerStatus{}, len(held) > 0, err
}

// EnsureLoadBalancer makes or adopts what a Service needs. It writes only what differs. If it refuses
// the Service, that stays as it is in Azure, but for its backends.
func (b *Balancer) EnsureLoadBalancer(ctx context.Context, _ string, s *corev1.Service, _ []*corev1.Node) (*corev1.LoadBalancerStatus, error) {
	svc, warnings, err := parse(s, b.config)
	b.warn(svc, "UnsupportedAnnotation", warnings...)
	b.mu.Lock()
	defer b.mu.Unlock()
	svc.history = client.Value(b.services[svc.base]).history
	svc.adopted = svc.adopted || len(s.Status.LoadBalancer.Ingress) == 0
	b.services[svc.base], b.synced = svc, nil
	var done placed
	if err == nil {
		done, err = b.place(ctx, svc)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("only the Service's backends are kept up to date: %w", err), b.syncNodes(ctx))
	}
	svc.accepted = true
	return b.complete(ctx, svc, done)
}

// placed is a load balancer that has a Service's frontends and rules.
type placed struct {
	edited
	members []member
	// ips are its public addresses, and ipGroups the resource groups in which it may have others.
	ips      []*publicIP
	ipGroups []string
}

func (b *Balancer) place(ctx context.Context, svc *service) (placed, error) {
	members, err := b.members()
	if err != nil {
		return placed{}, err
	}
	if err := b.checkSide(ctx, svc); err != nil {
		return placed{}, err
	}
	wanted, ips, err := b.wantedFrontends(ctx, svc)
	if err != nil {
		return placed{}, err
	}
	done, err := b.edit(ctx, svc, svc.internal, wanted)
	if err != nil {
		return placed{}, err
	}
	// It leaves the other load balancer only once this one has taken it.
	left, err := b.edit(ctx, svc, !svc.internal, nil)
	return placed{done, members, ips, ipGroups(svc, slices.Concat(left.former, done.former))}, err
}

// checkSide keeps a Service's public address where cloud-provider-azure took "True" for false.
func (b *Balancer) checkSide(ctx context.Context, svc *service) error {
	value := svc.object.Annotations[annotationPrefix+internalAnnotation]
	if !svc.internal || value == "true" {
		return nil
	}
	m, err := b.read(ctx, false)
	if err == nil && len(m.frontendsOf(svc)) > 0 {
		return fmt.Errorf("annotation %s%s=%q is on a Service that has a public address: write true to move it, or false", annotationPrefix, internalAnnotation, value)
	}
	return err
}

// complete does all that follows from a Service's place on the load balancer.
func (b *Balancer) complete(ctx context.Context, svc *service, done placed) (*corev1.LoadBalancerStatus, error) {
	pools, poolErr := b.fillPools(ctx, done.model, done.members)
	b.warn(svc, poolReason, pools.warnings...)
	if svc.checkWrite() != nil { // A change of Nodes is no reason to hold it back.
		poolErr = errors.Join(poolErr, b.followPools(ctx, done.model, pools.nodes))
	}
	warnings, err := b.open(ctx, svc, done.model, pools.nodes, false)
	b.warn(svc, "SourceRanges", warnings...)
	if err != nil {
		return nil, errors.Join(err, poolErr)
	}
	if err := errors.Join(poolErr, b.releaseIPs(ctx, svc, done.ipGroups, done.ips), b.ensureLink(ctx, svc, done.edited)); err != nil {
		return nil, err
	}
	svc.adopted = true
	var frontends []*frontend
	for _, name := range done.kept.frontends {
		frontends = append(frontends, done.frontend(name))
	}
	return b.status(ctx, frontends, svc.additional)
}

const poolReason = "BackendPool"

func (b *Balancer) warn(svc *service, reason string, messages ...string) {
	for _, message := range messages {
		b.kube.Warn(svc.object, reason, message)
	}
}

// UpdateLoadBalancer is [Balancer.SyncNodes]: all Services share their pools.
func (b *Balancer) UpdateLoadBalancer(ctx context.Context, _ string, s *corev1.Service, _ []*corev1.Node) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if svc := identify(s, b.config); b.services[svc.base] == nil {
		b.services[svc.base], b.synced = svc, nil
	}
	return b.syncNodes(ctx)
}

// SyncNodes brings the pools, and the security rules that name nodes, in line with the Nodes.
// It calls nothing if they have not changed.
func (b *Balancer) SyncNodes(ctx context.Context) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.syncNodes(ctx)
}

func (b *Balancer) syncNodes(ctx context.Context) error {
	members, err := b.members()
	if err != nil || len(b.services) == 0 || b.synced != nil && slices.EqualFunc(members, b.synced, member.equal) {
		return err
	}
	b.synced = nil
	var errs []error
	settled := true
	for _, internal := range []bool{false, true} {
		m, err := b.read(ctx, internal)
		if err != nil {
			return err
		}
		pools, err := b.fillPools(ctx, m, members)
		errs = append(errs, err, b.followPools(ctx, m, pools.nodes))
		settled = settled && !pools.passedOver
		b.warnOfPools(m, pools.warnings)
	}
	if err = errors.Join(errs...); err == nil && settled {
		b.synced = members
	}
	return err
}

// warnOfPools tells one of a load balancer's Services, of which there may be hundreds.
func (b *Balancer) warnOfPools(m *model, warnings []string) {
	for _, base := range slices.Sorted(maps.Keys(b.services)) {
		if svc := b.services[base]; len(m.rulesOf(svc)) > 0 {
			b.warn(svc, poolReason, warnings...)
			return
		}
	}
}

// EnsureLoadBalancerDeleted removes every part of a Service, and can resume from any point.
func (b *Balancer) EnsureLoadBalancerDeleted(ctx context.Context, _ string, s *corev1.Service) error {
	svc := identify(s, b.config)
	svc.deleted = true
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.services, svc.base)
	var former []*frontend
	for _, internal := range []bool{false, true} {
		done, err := b.edit(ctx, svc, internal, nil)
		if err != nil {
			return err
		}
		former = append(former, done.former...)
	}
	groups, err := b.everyIPGroup(ctx, svc, former)
	if err != nil {
		return err
	}
	return b.releaseIPs(ctx, svc, groups, nil)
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
		p.Subnet = &armnetwork.Subnet{ID: new(b.subnetID(cmp.Or(svc.subnet, b.config.SubnetName)))}
		p.PrivateIPAddressVersion = new(armnetwork.IPVersion(familyName(f.ipv6)))
		p.PrivateIPAllocationMethod = new(armnetwork.IPAllocationMethodDynamic)
		if f.address.IsValid() {
			p.PrivateIPAllocationMethod, p.PrivateIPAddress = new(armnetwork.IPAllocationMethodStatic), new(f.address.String())
		}
	}
	return wanted, ips, nil
}

func (b *Balancer) status(ctx context.Context, frontends []*frontend, additional []string) (*corev1.LoadBalancerStatus, error) {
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
	// kube-proxy serves only the addresses that it finds here.
	for _, address := range additional {
		status.Ingress = append(status.Ingress, corev1.LoadBalancerIngress{IP: address})
	}
	return status, nil
}

// address is empty if Azure has yet to choose it, as it stays in a dry run.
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

func (b *Balancer) subnetID(name string) string { return b.networkID() + "/subnets/" + name }
