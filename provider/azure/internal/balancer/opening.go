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
	own := m.rulesOf(svc)
	if m.sendsToNodes(svc) {
		if err := b.surveyNodes(ctx, &c, m); err != nil {
			return c, err
		}
	}
	addresses := map[string]string{}
	for _, rule := range m.LoadBalancingRules {
		r, mine := settingsOf(rule.Properties), svc.owns(rule.Name)
		if !slices.ContainsFunc(own, func(o ruleSettings) bool {
			return o.frontend == r.frontend || !o.floating && o.backendPort == r.backendPort
		}) {
			continue
		}
		if _, known := addresses[r.frontend]; !known {
			address, err := b.address(ctx, m.frontend(r.frontend))
			if err != nil {
				return c, err
			}
			addresses[r.frontend] = address
		}
		switch address := addresses[r.frontend]; {
		case address == "":
		case mine:
			c.add(address, r)
		default:
			c.others = append(c.others, newOpening(address, isSix(address), r.protocol, r.port))
		}
	}
	return c, nil
}

// sendsToNodes reports whether a Service's security rules may name nodes.
func (m *model) sendsToNodes(svc *service) bool {
	return slices.ContainsFunc(m.rulesOf(svc), func(r ruleSettings) bool { return !r.floating || svc.toNodes })
}

// surveyNodes finds what tells whose a denial of the nodes is. One rule serves both load balancers.
func (b *Balancer) surveyNodes(ctx context.Context, c *securityChange, m *model) error {
	nodes, err := b.kube.List()
	if err != nil {
		return err
	}
	for _, node := range nodes {
		c.everyNode = append(c.everyNode, nodeAddress(node, false), nodeAddress(node, true))
	}
	opposite, err := b.read(ctx, m.id == b.resourceID(false))
	c.sharesNodes = slices.ContainsFunc(slices.Concat(m.LoadBalancingRules, opposite.LoadBalancingRules), func(rule *lbRule) bool {
		return !c.svc.owns(rule.Name) && serviceName.MatchString(*rule.Name) && !settingsOf(rule.Properties).floating
	})
	return err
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

// closeUnused takes out of the security group what the edited model is about to forget.
func (b *Balancer) closeUnused(ctx context.Context, m *model, before securityChange) error {
	after, err := b.securityOf(ctx, before.svc, m)
	if err != nil {
		return err
	}
	wanted := only(before.wanted, after.wanted)
	if len(wanted) == len(before.wanted) && len(only(before.scope, after.scope)) == len(before.scope) {
		return nil
	}
	before.wanted, before.declared, before.addresses = wanted, nil, only(before.addresses, after.addresses)
	_, err = b.secure(ctx, before)
	return err
}

// open lets in what a Service has on a load balancer, whose pools hold the nodes.
func (b *Balancer) open(ctx context.Context, svc *service, m *model, nodes []string) (warnings []string, err error) {
	change, err := b.securityOf(ctx, svc, m)
	if err != nil {
		return nil, err
	}
	change.nodes, change.nodesOnly = nodes, !svc.accepted
	return b.secure(ctx, change)
}

// followPools brings the security rules that name nodes in line with a load balancer's pools.
func (b *Balancer) followPools(ctx context.Context, m *model, nodes []string) error {
	var errs []error
	for _, base := range slices.Sorted(maps.Keys(b.services)) {
		if svc := b.services[base]; m.sendsToNodes(svc) {
			_, err := b.open(ctx, svc, m, nodes)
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
