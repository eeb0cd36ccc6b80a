package balancer

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v9"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/provider/azure/internal/client"
)

// opening is traffic that a load balancing rule sends to the nodes, as their security group sees it.
type opening struct {
	// address is the frontend's. It is empty where packets are addressed to the nodes themselves.
	address        string
	ipv6           bool
	protocol, port string
}

func newOpening(address string, ipv6 bool, protocol armnetwork.TransportProtocol, port int32) opening {
	o := opening{address, ipv6, string(protocol), strconv.Itoa(int(port))}
	if protocol == armnetwork.TransportProtocolAll {
		o.protocol = string(armnetwork.SecurityRuleProtocolAsterisk)
	}
	return o
}

func isSix(address string) bool { return strings.Contains(address, ":") }

// openings returns one for each of the Service's ports: at an address, or with none, at the node ports.
func (svc *service) openings(address string, ipv6 bool) (openings []opening) {
	for _, p := range svc.object.Spec.Ports {
		number := p.Port
		if address == "" {
			number = p.NodePort
		}
		openings = append(openings, newOpening(address, ipv6, transport(p.Protocol), number))
	}
	return openings
}

// securityOf returns the change that lets in all that a Service has on a load balancer.
func (b *Balancer) securityOf(ctx context.Context, svc *service, m *model) (securityChange, error) {
	c := securityChange{svc: svc}
	for _, f := range m.frontendsOf(svc) {
		address, err := b.address(ctx, f)
		if err != nil {
			return c, err
		}
		for _, rule := range m.LoadBalancingRules {
			switch r := settingsOf(rule.Properties); {
			case address == "" || !client.Same(f.Name, r.frontend):
			case svc.owns(rule.Name):
				c.add(address, r)
			default:
				c.others = append(c.others, newOpening(address, isSix(address), r.protocol, r.port))
			}
		}
	}
	if !m.sendsToNodes(svc) {
		return c, nil
	}
	err := b.surveyNodes(ctx, &c, m)
	return c, err
}

// sendsToNodes reports whether a Service's security rules may name nodes.
func (m *model) sendsToNodes(svc *service) bool {
	return slices.ContainsFunc(m.rulesOf(svc), func(r ruleSettings) bool { return !r.floating || svc.toNodes })
}

// surveyNodes finds what tells the Service's nodes from other destinations. One security group serves both load balancers.
func (b *Balancer) surveyNodes(ctx context.Context, c *securityChange, m *model) error {
	nodes, err := b.kube.List()
	if err != nil {
		return err
	}
	for _, node := range nodes {
		c.everyNode = append(c.everyNode, nodeAddress(node, false), nodeAddress(node, true))
	}
	opposite, err := b.read(ctx, m.id == b.resourceID(false))
	if err != nil {
		return err
	}
	for _, lb := range []*model{m, opposite} {
		for _, rule := range lb.LoadBalancingRules {
			r := settingsOf(rule.Properties)
			if !r.floating {
				c.sharesNodes = c.sharesNodes || !c.svc.owns(rule.Name) && serviceName.MatchString(*rule.Name)
			} else if r.port == 0 || slices.Contains(c.scope, newOpening("", false, r.protocol, r.port)) {
				address, err := b.address(ctx, lb.frontend(r.frontend))
				if err != nil {
					return err
				}
				c.lookalikes = append(c.lookalikes, address)
			}
		}
	}
	return nil
}

// add takes in one of the Service's own rules.
func (c *securityChange) add(address string, r ruleSettings) {
	ipv6 := isSix(address)
	front := newOpening(address, ipv6, r.protocol, r.port)
	c.scope = append(c.scope, front)
	switch {
	case r.port == 0: // HA ports pass everything, but only the Service's ports are let in.
		c.wanted = append(c.wanted, c.svc.openings(address, ipv6)...)
	case r.floating:
		c.wanted = append(c.wanted, front)
	default:
		c.wanted = append(c.wanted, newOpening("", ipv6, r.protocol, r.backendPort))
		c.scope = append(c.scope, newOpening("", false, r.protocol, r.backendPort), newOpening("", true, r.protocol, r.backendPort))
	}
	if slices.Contains(c.addresses, address) {
		return
	}
	c.addresses = append(c.addresses, address)
	if c.svc.toNodes {
		c.declared = append(c.svc.openings("", false), c.svc.openings("", true)...)
	} else {
		c.declared = append(c.declared, c.svc.openings(address, ipv6)...)
	}
	c.scope = append(c.scope, c.declared...)
}

func only[T comparable](list, among []T) []T {
	return slices.DeleteFunc(slices.Clone(list), func(item T) bool { return !slices.Contains(among, item) })
}

// closeUnused takes out of the security group what the edited model is about to forget. The ports
// of an address that stays the Service's alone can wait: the address still shows whose they are.
func (b *Balancer) closeUnused(ctx context.Context, m *model, before securityChange) (secured, error) {
	after, err := b.securityOf(ctx, before.svc, m)
	forgotten := func(o opening) bool {
		return !slices.Contains(after.scope, o) && (!slices.Contains(after.addresses, o.address) || at(after.others, o.address))
	}
	if err != nil || !slices.ContainsFunc(before.scope, forgotten) {
		return secured{}, err
	}
	before.wanted, before.declared, before.addresses = only(before.wanted, after.wanted), nil, only(before.addresses, after.addresses)
	return b.secure(ctx, before)
}

// open lets in what a Service has on a load balancer, whose pools hold the nodes.
func (b *Balancer) open(ctx context.Context, svc *service, m *model, nodes []string, nodesOnly bool) (warnings []string, err error) {
	change, err := b.securityOf(ctx, svc, m)
	if err != nil {
		return nil, err
	}
	change.nodes, change.nodesOnly = nodes, nodesOnly
	outcome, err := b.secure(ctx, change)
	return outcome.warnings, err
}

// followPools brings the security rules that name nodes in line with a load balancer's pools.
func (b *Balancer) followPools(ctx context.Context, m *model, nodes []string) error {
	var errs []error
	for _, base := range slices.Sorted(maps.Keys(b.services)) {
		if svc := b.services[base]; m.sendsToNodes(svc) {
			_, err := b.open(ctx, svc, m, nodes, !svc.accepted || svc.checkWrite() != nil)
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func transport(protocol corev1.Protocol) armnetwork.TransportProtocol {
	switch protocol {
	case corev1.ProtocolUDP:
		return armnetwork.TransportProtocolUDP
	case corev1.ProtocolSCTP:
		return armnetwork.TransportProtocolAll
	}
	return armnetwork.TransportProtocolTCP
}
