package balancer

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v9"

	"github.com/davit/davit/provider/azure/internal/client"
)

type (
	frontend = armnetwork.FrontendIPConfiguration
	lbRule   = armnetwork.LoadBalancingRule
)

// model is a load balancer being edited. Whatever is not touched is written back as it was read.
type model struct {
	*armnetwork.LoadBalancerPropertiesFormat
	resource armnetwork.LoadBalancer
	id       string
	changed  bool
}

func (m *model) exists() bool { return m.resource.ID != nil }

func (m *model) ref(kind, name string) *armnetwork.SubResource {
	return &armnetwork.SubResource{ID: new(m.id + "/" + kind + "/" + name)}
}

// leaf is the lower-case name that a reference ends in.
func leaf(ref *armnetwork.SubResource) string {
	if ref == nil {
		return ""
	}
	return strings.ToLower(path.Base(client.Value(ref.ID)))
}

func (m *model) frontend(name string) *frontend {
	return find(m.FrontendIPConfigurations, func(f *frontend) bool { return client.Same(f.Name, name) })
}

func find[T any](list []*T, match func(*T) bool) *T {
	if i := slices.IndexFunc(list, match); i >= 0 {
		return list[i]
	}
	return nil
}

// drop removes items from one of the model's lists.
func drop[T any](m *model, list *[]*T, match func(*T) bool) {
	before := len(*list)
	*list = slices.DeleteFunc(*list, match)
	m.changed = m.changed || len(*list) != before
}

// put adds an item to one of the model's lists, in place of any that matches.
func put[T any](m *model, list *[]*T, item *T, match func(*T) bool) {
	*list, m.changed = append(slices.DeleteFunc(*list, match), item), true
}

// usedByOthers reports whether anything but the Service's own rules needs a frontend.
func (m *model) usedByOthers(svc *service, f *frontend) bool {
	var users []*armnetwork.SubResource
	for _, rule := range m.LoadBalancingRules {
		if !svc.owns(rule.Name) {
			users = append(users, client.Value(rule.Properties).FrontendIPConfiguration)
		}
	}
	for _, rule := range m.OutboundRules {
		users = append(users, client.Value(rule.Properties).FrontendIPConfigurations...)
	}
	for _, rule := range m.InboundNatRules {
		users = append(users, client.Value(rule.Properties).FrontendIPConfiguration)
	}
	for _, pool := range m.InboundNatPools {
		users = append(users, client.Value(pool.Properties).FrontendIPConfiguration)
	}
	return slices.ContainsFunc(users, func(ref *armnetwork.SubResource) bool { return client.Same(f.Name, leaf(ref)) })
}

// frontendsOf returns the frontends that were made for a Service, or that its rules use.
func (m *model) frontendsOf(svc *service) []*frontend {
	return slices.DeleteFunc(slices.Clone(m.FrontendIPConfigurations), func(f *frontend) bool {
		return !svc.owns(f.Name) && !slices.ContainsFunc(m.LoadBalancingRules, func(rule *lbRule) bool {
			return svc.owns(rule.Name) && client.Same(f.Name, leaf(client.Value(rule.Properties).FrontendIPConfiguration))
		})
	})
}

func (m *model) rulesOf(svc *service) (rules []ruleSettings) {
	for _, rule := range m.LoadBalancingRules {
		if svc.owns(rule.Name) {
			rules = append(rules, settingsOf(rule.Properties))
		}
	}
	return rules
}

// placeFrontend returns the frontend that has the wanted address, adding wanted if there is none.
func (m *model) placeFrontend(svc *service, wanted *frontend) (*frontend, error) {
	want := wanted.Properties
	serves := func(f *frontend) bool {
		have := client.Value(f.Properties)
		switch {
		case want.PublicIPAddress != nil:
			return client.Same(client.Value(have.PublicIPAddress).ID, *want.PublicIPAddress.ID)
		case want.PrivateIPAddress != nil:
			return client.Same(have.PrivateIPAddress, *want.PrivateIPAddress)
		}
		// Only an annotation moves a frontend, by coming, changing or going. A new subnetName does not.
		unannotated := svc.subnet == "" && (client.Same(f.Name, svc.base) || client.Same(f.Name, svc.base+"-IPv6"))
		return svc.owns(f.Name) && (unannotated || client.Same(client.Value(have.Subnet).ID, *want.Subnet.ID)) &&
			isIPv6(have.PrivateIPAddressVersion) == isIPv6(want.PrivateIPAddressVersion)
	}
	if f := find(m.FrontendIPConfigurations, serves); f != nil {
		return f, nil
	}
	if old := m.frontend(*wanted.Name); old != nil && m.usedByOthers(svc, old) {
		return nil, fmt.Errorf("the address of frontend %s cannot change while other rules use it", *wanted.Name)
	}
	put(m, &m.FrontendIPConfigurations, wanted, func(f *frontend) bool { return client.Same(f.Name, *wanted.Name) })
	return wanted, nil
}

// parts names the frontends, rules and probes that a Service should have, in lower case.
type parts struct{ frontends, rules, probes []string }

// addRules gives one family of a Service its pool, rules and probes.
func (m *model) addRules(b *Balancer, svc *service, f family, front *frontend, kept *parts) error {
	pool := poolName(b.cluster, f.ipv6)
	named := func(p *armnetwork.BackendAddressPool) bool { return client.Same(p.Name, pool) }
	if find(m.BackendAddressPools, named) == nil {
		put(m, &m.BackendAddressPools, &armnetwork.BackendAddressPool{Name: &pool}, named)
	}
	kept.frontends = append(kept.frontends, strings.ToLower(*front.Name))
	for _, p := range svc.ports {
		rule := &armnetwork.LoadBalancingRulePropertiesFormat{
			Protocol:                new(p.transport),
			FrontendIPConfiguration: m.ref("frontendIPConfigurations", *front.Name),
			BackendAddressPool:      m.ref("backendAddressPools", pool),
			FrontendPort:            new(p.frontPort),
			BackendPort:             new(p.nodePort),
			EnableFloatingIP:        new(f.floating),
			IdleTimeoutInMinutes:    new(svc.idleMinutes),
			LoadDistribution:        new(armnetwork.LoadDistributionDefault),
			DisableOutboundSnat:     new(b.config.DisableOutboundSNAT),
		}
		if f.floating {
			rule.BackendPort = new(p.frontPort)
		}
		if svc.sticky {
			rule.LoadDistribution = new(armnetwork.LoadDistributionSourceIP)
		}
		if p.transport == armnetwork.TransportProtocolTCP || svc.allPorts {
			rule.EnableTCPReset = new(svc.tcpReset)
		}
		if p.probe != nil {
			name := sharedProbeName
			if p.probeFor != (label{}) {
				name = svc.ruleName(p.probeFor, f)
			}
			m.placeProbe(name, *p.probe)
			rule.Probe = m.ref("probes", name)
			kept.probes = append(kept.probes, strings.ToLower(name))
		}
		name := svc.ruleName(p.label, f)
		if err := m.placeRule(svc, name, rule); err != nil {
			return err
		}
		kept.rules = append(kept.rules, strings.ToLower(name))
	}
	return nil
}

// ruleSettings is what davit decides of a rule. Azure adds defaults of its own to the rest.
type ruleSettings struct {
	listener
	pool, probe             string
	backendPort, idle       int32
	distribution            armnetwork.LoadDistribution
	floating, reset, noSNAT bool
}

type listener struct {
	frontend string
	protocol armnetwork.TransportProtocol
	port     int32
}

// overlaps takes port 0 for HA ports, which leave no room for another rule.
func (l listener) overlaps(other listener) bool {
	return l == other || l.frontend == other.frontend && min(l.port, other.port) == 0
}

func settingsOf(rule *armnetwork.LoadBalancingRulePropertiesFormat) ruleSettings {
	p := client.Value(rule)
	return ruleSettings{
		listener: listener{leaf(p.FrontendIPConfiguration), client.Value(p.Protocol), client.Value(p.FrontendPort)},
		pool:     leaf(p.BackendAddressPool), probe: leaf(p.Probe),
		backendPort: client.Value(p.BackendPort), idle: cmp.Or(client.Value(p.IdleTimeoutInMinutes), 4),
		distribution: cmp.Or(client.Value(p.LoadDistribution), armnetwork.LoadDistributionDefault),
		floating:     client.Value(p.EnableFloatingIP), noSNAT: client.Value(p.DisableOutboundSnat),
		reset: client.Value(p.EnableTCPReset) && client.Value(p.Protocol) == armnetwork.TransportProtocolTCP,
	}
}

func (m *model) placeRule(svc *service, name string, wanted *armnetwork.LoadBalancingRulePropertiesFormat) error {
	want := settingsOf(wanted)
	for _, rule := range m.LoadBalancingRules {
		have := settingsOf(rule.Properties)
		if client.Same(rule.Name, name) && have == want {
			return nil
		}
		if !svc.owns(rule.Name) && have.overlaps(want.listener) {
			return fmt.Errorf("port %d/%s of this address is taken by rule %s", want.port, want.protocol, client.Value(rule.Name))
		}
	}
	put(m, &m.LoadBalancingRules, &lbRule{Name: &name, Properties: wanted}, func(r *lbRule) bool { return client.Same(r.Name, name) })
	return nil
}

func (m *model) placeProbe(name string, want probe) {
	named := func(p *armnetwork.Probe) bool { return client.Same(p.Name, name) }
	p := client.Value(client.Value(find(m.Probes, named)).Properties)
	have := probe{
		client.Value(p.Protocol), client.Value(p.RequestPath), client.Value(p.Port),
		client.Value(p.IntervalInSeconds), client.Value(cmp.Or(p.ProbeThreshold, p.NumberOfProbes)),
	}
	if have == want {
		return
	}
	properties := &armnetwork.ProbePropertiesFormat{
		Protocol: &want.protocol, Port: &want.port, IntervalInSeconds: &want.interval, ProbeThreshold: &want.threshold,
	}
	if want.path != "" {
		properties.RequestPath = &want.path
	}
	put(m, &m.Probes, &armnetwork.Probe{Name: &name, Properties: properties}, named)
}

// serviceName matches what was made for some Service. Such a frontend is removed by its last user.
var serviceName = regexp.MustCompile(`^a[0-9a-f]{31}`)

// prune removes what the Service had and no longer needs. former are its frontends before the edit.
func (m *model) prune(svc *service, former []*frontend, kept parts) {
	among := func(names []string, name *string) bool {
		return slices.Contains(names, strings.ToLower(client.Value(name)))
	}
	drop(m, &m.LoadBalancingRules, func(r *lbRule) bool { return svc.owns(r.Name) && !among(kept.rules, r.Name) })
	for _, rule := range m.LoadBalancingRules {
		kept.probes = append(kept.probes, settingsOf(rule.Properties).probe)
	}
	edited := m.changed // An unused shared probe is not worth a write of its own.
	drop(m, &m.Probes, func(p *armnetwork.Probe) bool {
		return (svc.owns(p.Name) || edited && client.Same(p.Name, sharedProbeName)) && !among(kept.probes, p.Name)
	})
	drop(m, &m.FrontendIPConfigurations, func(f *frontend) bool {
		return slices.Contains(former, f) && (svc.owns(f.Name) || serviceName.MatchString(client.Value(f.Name))) &&
			!among(kept.frontends, f.Name) && !m.usedByOthers(svc, f)
	})
}

// spent reports whether nothing is left but the cluster's own pools.
func (m *model) spent(cluster string) bool {
	return len(m.FrontendIPConfigurations)+len(m.Probes) == 0 && len(m.pools(cluster)) == len(m.BackendAddressPools)
}

// pool is one of the cluster's backend pools.
type pool struct {
	*armnetwork.BackendAddressPool
	id, balancer string
	ipv6         bool
}

func (m *model) pools(cluster string) []pool {
	var pools []pool
	for _, p := range m.BackendAddressPools {
		for _, ipv6 := range []bool{false, true} {
			if client.Same(p.Name, poolName(cluster, ipv6)) {
				pools = append(pools, pool{p, *m.ref("backendAddressPools", *p.Name).ID, path.Base(m.id), ipv6})
			}
		}
	}
	return pools
}
