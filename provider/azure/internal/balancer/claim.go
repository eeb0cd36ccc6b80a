package balancer

import (
	"crypto/md5"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// securityChange brings one Service's part of the security group in line. Services share rules, so
// its part is some destinations of some rules.
type securityChange struct {
	svc *service
	// scope is every opening that a rule may have been made for, and wanted are those to let in.
	scope, wanted []opening
	// declared is what cloud-provider-azure lets in instead: every port in the spec, whatever its
	// load balancing rule. Rules of that form serve for as long as they fit.
	declared []opening
	// others are the openings of other Services at its addresses.
	others []opening
	// lookalikes are the addresses of frontends whose ports may be its node ports.
	lookalikes []string
	// addresses are those of the frontends that stay, and nodes those of the pools' members.
	addresses, nodes []string
	// everyNode has the addresses of all Nodes, if packets are addressed to them: cloud-provider-azure may have denied them.
	everyNode []string
	// sharesNodes says that another Service's packets are addressed to the nodes.
	sharesNodes bool
	// nodesOnly is for a refused Service, of whose rules nothing changes but the nodes in them.
	nodesOnly bool
}

// securityRules are the rules that are kept for Services, by name.
type securityRules map[string]securityRule

type securityRule struct {
	deny                         bool
	protocol                     string
	sources, ports, destinations []string
}

// denial is a kind of rule that shuts addresses to all that no other rule lets in.
type denial string

const (
	askedDenial denial = "deny-all"
	// defaultDenial is a rule of its own, so that it need not bind a Service that shares the address.
	defaultDenial denial = "deny-rest"
)

func (d denial) ruleName(ipv6 bool) string {
	return securityRulePrefix + string(d) + "_" + familyName(ipv6)
}

// denialOf is empty for an address that is not shut.
func (rules securityRules) denialOf(address string) denial {
	for _, d := range []denial{askedDenial, defaultDenial} {
		if slices.Contains(rules[d.ruleName(isSix(address))].destinations, address) {
			return d
		}
	}
	return ""
}

func (rules securityRules) mention(address string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(rules)), func(r securityRule) bool { return slices.Contains(r.destinations, address) })
}

func ofFamily(addresses []string, ipv6 bool) []string {
	return slices.DeleteFunc(slices.Clone(addresses), func(address string) bool { return isSix(address) != ipv6 })
}

func at(openings []opening, address string) bool {
	return slices.ContainsFunc(openings, func(o opening) bool { return o.address == address })
}

// claimedNodes returns the nodes that are in an allow rule on this Service's account.
func (c securityChange) claimedNodes(rule securityRule) []string {
	candidates := slices.Clone(rule.destinations)
	if len(only(candidates, c.lookalikes)) > 0 { // The rule is also a frontend's, and may have its additional addresses.
		candidates = only(candidates, c.everyNode)
	}
	return slices.DeleteFunc(candidates, func(destination string) bool {
		return slices.Contains(c.svc.extras, destination) || !slices.ContainsFunc(rule.ports, func(port string) bool {
			return slices.Contains(c.scope, opening{"", isSix(destination), rule.protocol, port})
		})
	})
}

// claimsFrontend reports whether a frontend's address is in a rule on this Service's account, and no other's.
func (c securityChange) claimsFrontend(rule securityRule, address string) bool {
	if rule.deny || !at(c.scope, address) {
		return at(c.scope, address) && !at(c.others, address)
	}
	var ports []opening
	for _, port := range rule.ports {
		ports = append(ports, opening{address, isSix(address), rule.protocol, port})
	}
	// A rule can also name a port that its Service declares and another serves.
	theirs := len(only(ports, c.others))
	return theirs == 0 || theirs < len(ports) && len(only(ports, c.scope)) == len(ports)
}

// claimed returns the destinations that are the Service's to remove from a rule. found is all the rules.
func (c securityChange) claimed(rule securityRule, found securityRules) []string {
	nodes := c.claimedNodes(rule)
	if rule.deny && (c.nodesOnly || !c.sharesNodes) { // A refused Service keeps a denial of the nodes up to date.
		nodes = only(rule.destinations, append(c.nodesIn(found), c.everyNode...))
	}
	if c.nodesOnly {
		return nodes
	}
	frontends := slices.DeleteFunc(slices.Clone(rule.destinations), func(address string) bool { return !c.claimsFrontend(rule, address) })
	if len(nodes)+len(frontends) == 0 {
		return nil
	}
	return slices.Concat(nodes, frontends, c.svc.extras)
}

func (c securityChange) nodesIn(found securityRules) (nodes []string) {
	for _, rule := range found {
		nodes = append(nodes, c.claimedNodes(rule)...)
	}
	return sorted(nodes)
}

// nodesOr returns the pools' members of one family, or while none is known, those from before.
func (c securityChange) nodesOr(before []string, ipv6 bool) []string {
	if nodes := ofFamily(c.nodes, ipv6); len(nodes) > 0 {
		return nodes
	}
	return ofFamily(before, ipv6)
}

// needed returns the rules that the Service needs, with only its own destinations.
func (c securityChange) needed(found securityRules) securityRules {
	needed := securityRules{}
	for _, ipv6 := range []bool{false, true} {
		if c.nodesOnly {
			for name, rule := range found {
				if claimed := c.claimed(rule, found); len(ofFamily(claimed, ipv6)) > 0 {
					needed[name] = securityRule{destinations: c.nodesOr(claimed, ipv6)}
				}
			}
			continue
		}
		nodes := c.nodesOr(c.nodesIn(found), ipv6)
		rules := c.allowRules(c.declared, ipv6, nodes, found)
		if !c.holds(found, rules) {
			rules = c.allowRules(c.wanted, ipv6, nodes, found)
		}
		maps.Copy(needed, rules)
		for _, address := range ofFamily(c.addresses, ipv6) {
			if d := c.denialFor(address, found); d != "" {
				needed[d.ruleName(ipv6)] = securityRule{deny: true, destinations: append(ofFamily(c.svc.additional, ipv6), address)}
			}
		}
	}
	return needed
}

// holds reports whether the Service already has all of some rules.
func (c securityChange) holds(found, rules securityRules) bool {
	for name := range rules {
		if len(c.claimed(found[name], found)) == 0 {
			return false
		}
	}
	return len(rules) > 0
}

func (c securityChange) allowRules(openings []opening, ipv6 bool, nodes []string, found securityRules) securityRules {
	ports := map[opening][]string{}
	for _, o := range openings {
		if key := (opening{address: o.address, protocol: o.protocol}); o.ipv6 == ipv6 {
			ports[key] = append(ports[key], o.port)
		}
	}
	rules := securityRules{}
	for o, list := range ports {
		destinations := []string{o.address}
		if o.address == "" {
			destinations = nodes
		}
		if len(destinations) == 0 {
			continue
		}
		destinations = slices.Concat(destinations, ofFamily(c.svc.additional, ipv6))
		for _, sources := range c.sources(o.address, ipv6, found) {
			rule := securityRule{protocol: o.protocol, sources: sorted(sources), ports: sorted(list), destinations: destinations}
			// The digest only names the rule.
			digest := md5.Sum([]byte(rule.protocol + "_" + strings.Join(rule.sources, ",") + "_" + strings.Join(rule.ports, ",")))
			rules[fmt.Sprintf("%sallow_%s_%x", securityRulePrefix, familyName(ipv6), digest)] = rule
		}
	}
	return rules
}

// sources makes up for another Service's default denial, which would keep the virtual network from this one.
func (c securityChange) sources(address string, ipv6 bool, found securityRules) [][]string {
	sources := c.svc.access.sources(ipv6)
	if c.svc.internal && c.svc.access.rest == restAllowed && at(c.others, address) && found.denialOf(address) == defaultDenial {
		return append(sources, []string{"VirtualNetwork"})
	}
	return sources
}

// denialFor returns the denial that one of the Service's addresses belongs in, if any.
func (c securityChange) denialFor(address string, found securityRules) denial {
	published := slices.ContainsFunc(c.svc.object.Status.LoadBalancer.Ingress, func(i corev1.LoadBalancerIngress) bool { return i.IP == address })
	switch rest := c.svc.access.rest; {
	case rest == restDenied:
		return askedDenial
	case rest != restDeniedIfNew:
		return ""
	case at(c.wanted, address) && !published && !found.mention(address) && !at(c.others, address):
		return defaultDenial
	}
	return found.denialOf(address)
}

// warnings say where the rules let in more or less than the Service's owner would think.
func (c securityChange) warnings(rules securityRules) (warnings []string) {
	access := c.svc.access
	for _, address := range c.addresses {
		switch denied := rules.denialOf(address) != ""; {
		case !denied && access.rest == restDeniedIfNew:
			warnings = append(warnings, fmt.Sprintf("the whole virtual network can reach %s: shutting it out takes source ranges, floating IP and the annotation %s=true",
				address, annotationPrefix+denyAnnotation))
		case denied && len(c.sources(address, isSix(address), rules)) == 0 && at(c.others, address):
			warnings = append(warnings, fmt.Sprintf("another Service has shut %s to all but its own sources: give this one source ranges too", address))
		}
	}
	return warnings
}
