package balancer

import (
	"context"
	"crypto/md5"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/to"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v9"

	"github.com/davit/davit/provider/azure/internal/client"
)

const (
	securityRulePrefix          = "k8s-azure-lb_"
	firstPriority, lastPriority = 500, 4095
	mostRules, mostAddresses    = 1000, 4000
)

// opening is traffic that a load balancing rule sends to the nodes, as their security group sees it.
type opening struct {
	// address is the frontend's. It is empty where packets are addressed to the nodes themselves.
	address        string
	ipv6           bool
	protocol, port string
}

// securityChange brings one Service's part of the security group in line. Services share rules, so
// its part is some destinations of some rules.
type securityChange struct {
	// scope is what the Service has on the load balancer now, and wanted the part of it to let in.
	scope, wanted []opening
	// others are the openings of other Services that could be mistaken for this one's.
	others []opening
	access access
	nodes  []member
}

// securityRule is a rule that a Service needs.
type securityRule struct {
	deny                         bool
	protocol                     string
	sources, ports, destinations []string
}

func familyName(ipv6 bool) string {
	if ipv6 {
		return "IPv6"
	}
	return "IPv4"
}

func sorted(list []string) []string { return slices.Compact(slices.Sorted(slices.Values(list))) }

// needed returns the Service's rules by name.
func (c securityChange) needed() map[string]securityRule {
	ports := map[opening][]string{}
	for _, o := range c.wanted {
		key := opening{address: o.address, ipv6: o.ipv6, protocol: o.protocol}
		ports[key] = append(ports[key], o.port)
	}
	rules := map[string]securityRule{}
	for o, list := range ports {
		destinations := []string{o.address}
		if o.address == "" {
			destinations = slices.Collect(maps.Values(addressesOf(c.nodes, o.ipv6)))
		}
		if len(destinations) == 0 {
			continue
		}
		for _, sources := range c.access.sources(o.ipv6) {
			rule := securityRule{protocol: o.protocol, sources: sorted(sources), ports: sorted(list), destinations: destinations}
			// The digest only names the rule.
			digest := md5.Sum([]byte(rule.protocol + "_" + strings.Join(rule.sources, ",") + "_" + strings.Join(rule.ports, ",")))
			rules[fmt.Sprintf("%sallow_%s_%x", securityRulePrefix, familyName(o.ipv6), digest)] = rule
		}
		if c.access.denyOthers {
			rules[securityRulePrefix+"deny-all_"+familyName(o.ipv6)] = securityRule{deny: true, destinations: destinations}
		}
	}
	return rules
}

// claims reports whether a destination is in a rule on this Service's account, and no other's.
func (c securityChange) claims(rule *armnetwork.SecurityRulePropertiesFormat, destination string) bool {
	here := func(o opening) bool { return o.address == destination }
	if client.Value(rule.Access) == armnetwork.SecurityRuleAccessDeny {
		return slices.ContainsFunc(c.scope, here) && !slices.ContainsFunc(c.others, here)
	}
	return slices.ContainsFunc(either(rule.DestinationPortRange, rule.DestinationPortRanges), func(port string) bool {
		o := opening{destination, strings.Contains(destination, ":"), string(client.Value(rule.Protocol)), port}
		toNodes := opening{"", o.ipv6, o.protocol, port}
		return !slices.Contains(c.others, o) && (slices.ContainsFunc(c.scope, here) || slices.Contains(c.scope, toNodes))
	})
}

// either reads a field that Azure spells in the singular for one value.
func either(one *string, many []*string) []string {
	if client.Value(one) != "" {
		return append(client.Values(many), *one)
	}
	return client.Values(many)
}

func spell(values []string) (one *string, many []*string) {
	if len(values) == 1 {
		return &values[0], nil
	}
	return nil, to.SliceOfPtrs(values...)
}

func (c securityChange) apply(rules []*armnetwork.SecurityRule) (out []*armnetwork.SecurityRule, changed bool, err error) {
	needed := c.needed()
	out = []*armnetwork.SecurityRule{}
	for _, rule := range rules {
		name, p := client.Value(rule.Name), rule.Properties
		if p == nil || !strings.HasPrefix(name, securityRulePrefix) || client.Value(p.Priority) < firstPriority {
			out = append(out, rule)
			continue
		}
		before := sorted(either(p.DestinationAddressPrefix, p.DestinationAddressPrefixes))
		after := slices.DeleteFunc(slices.Clone(before), func(destination string) bool { return c.claims(p, destination) })
		after = sorted(append(after, needed[name].destinations...))
		delete(needed, name)
		if !slices.Equal(before, after) {
			changed = true
			if len(after) == 0 {
				continue
			}
			p.DestinationAddressPrefix, p.DestinationAddressPrefixes = spell(after)
		}
		out = append(out, rule)
	}
	if len(needed) == 0 {
		return out, changed, nil
	}
	for _, name := range slices.Sorted(maps.Keys(needed)) {
		out = append(out, needed[name].build(name, out))
	}
	return out, true, checkSecurityLimits(out)
}

func (r securityRule) build(name string, existing []*armnetwork.SecurityRule) *armnetwork.SecurityRule {
	p := &armnetwork.SecurityRulePropertiesFormat{Direction: new(armnetwork.SecurityRuleDirectionInbound), SourcePortRange: new("*")}
	p.DestinationAddressPrefix, p.DestinationAddressPrefixes = spell(sorted(r.destinations))
	priority, step := int32(firstPriority), int32(1)
	if r.deny {
		priority, step = lastPriority, -1
		p.Access, p.Protocol = new(armnetwork.SecurityRuleAccessDeny), new(armnetwork.SecurityRuleProtocolAsterisk)
		p.SourceAddressPrefix, p.DestinationPortRange = new("*"), new("*")
	} else {
		p.Access, p.Protocol = new(armnetwork.SecurityRuleAccessAllow), new(armnetwork.SecurityRuleProtocol(r.protocol))
		p.SourceAddressPrefix, p.SourceAddressPrefixes = spell(r.sources)
		p.DestinationPortRanges = to.SliceOfPtrs(r.ports...)
	}
	taken := map[int32]bool{}
	for _, rule := range existing {
		taken[client.Value(client.Value(rule.Properties).Priority)] = true
	}
	for taken[priority] { // There are more priorities than a group may have rules.
		priority += step
	}
	p.Priority = &priority
	return &armnetwork.SecurityRule{Name: &name, Properties: p}
}

func checkSecurityLimits(rules []*armnetwork.SecurityRule) error {
	var sources, destinations int
	for _, rule := range rules {
		p := client.Value(rule.Properties)
		sources += len(either(p.SourceAddressPrefix, p.SourceAddressPrefixes))
		destinations += len(either(p.DestinationAddressPrefix, p.DestinationAddressPrefixes))
	}
	if len(rules) > mostRules || max(sources, destinations) > mostAddresses {
		return errors.New("it would exceed Azure's limit of 1,000 rules, or of 4,000 sources or destinations")
	}
	return nil
}

func (b *Balancer) secure(ctx context.Context, change securityChange) error {
	group, name := b.config.SecurityGroupResourceGroup, b.config.SecurityGroupName
	if name == "" || len(change.scope) == 0 {
		return nil
	}
	api := b.client.SecurityGroups
	return client.Wrap(client.Redo(func() error {
		got, err := api.Get(ctx, group, name, nil)
		if client.IsNotFound(err) && len(change.needed()) == 0 {
			return nil
		} else if err != nil {
			return err
		}
		properties := client.Value(got.Properties)
		var changed bool
		if properties.SecurityRules, changed, err = change.apply(properties.SecurityRules); err != nil || !changed {
			return err
		}
		got.Properties = &properties
		_, err = client.Write(ctx, got.Etag, func(ctx context.Context) (*runtime.Poller[armnetwork.SecurityGroupsClientCreateOrUpdateResponse], error) {
			return api.BeginCreateOrUpdate(ctx, group, name, got.SecurityGroup, nil)
		})
		return err
	}), "updating security group %s", name)
}
