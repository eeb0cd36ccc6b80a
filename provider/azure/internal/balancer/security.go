package balancer

import (
	"context"
	"errors"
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

func familyName(ipv6 bool) string {
	if ipv6 {
		return "IPv6"
	}
	return "IPv4"
}

func sorted(list []string) []string { return slices.Compact(slices.Sorted(slices.Values(list))) }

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

// readRules returns those of a group's rules that are kept for Services.
func readRules(rules []*armnetwork.SecurityRule) securityRules {
	found := securityRules{}
	for _, rule := range rules {
		name, p := client.Value(rule.Name), client.Value(rule.Properties)
		if strings.HasPrefix(name, securityRulePrefix) && client.Value(p.Priority) >= firstPriority {
			found[name] = securityRule{
				deny: client.Value(p.Access) == armnetwork.SecurityRuleAccessDeny, protocol: string(client.Value(p.Protocol)),
				ports:        either(p.DestinationPortRange, p.DestinationPortRanges),
				destinations: sorted(either(p.DestinationAddressPrefix, p.DestinationAddressPrefixes)),
			}
		}
	}
	return found
}

func (c securityChange) apply(rules []*armnetwork.SecurityRule) (out []*armnetwork.SecurityRule, changed bool, err error) {
	found := readRules(rules)
	needed := c.needed(found)
	out = []*armnetwork.SecurityRule{}
	for _, rule := range rules {
		name := client.Value(rule.Name)
		if _, kept := found[name]; !kept {
			out = append(out, rule)
			continue
		}
		before, claimed := found[name].destinations, c.claimed(found[name], found)
		after := slices.DeleteFunc(slices.Clone(before), func(destination string) bool { return slices.Contains(claimed, destination) })
		after = sorted(append(after, needed[name].destinations...))
		delete(needed, name)
		if !slices.Equal(before, after) {
			changed = true
			if len(after) == 0 {
				continue
			}
			p := *rule.Properties // The rule as it was may be needed again.
			p.DestinationAddressPrefix, p.DestinationAddressPrefixes = spell(after)
			rule = &armnetwork.SecurityRule{ID: rule.ID, Name: rule.Name, Properties: &p}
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

// secured is the outcome of a change.
type secured struct {
	warnings []string
	// before is the security group as it was, with today's etag. It is nil if nothing was written.
	before *armnetwork.SecurityGroup
}

func (b *Balancer) secure(ctx context.Context, change securityChange) (out secured, err error) {
	group, name := b.config.SecurityGroupResourceGroup, b.config.SecurityGroupName
	if name == "" || len(change.scope) == 0 {
		return out, nil
	}
	err = client.Redo(func() error {
		got, err := b.client.SecurityGroups.Get(ctx, group, name, nil)
		if client.IsNotFound(err) && len(change.needed(nil)) == 0 {
			return nil
		} else if err != nil {
			return err
		}
		properties := client.Value(got.Properties)
		rules, changed, err := change.apply(properties.SecurityRules)
		out.warnings = change.warnings(readRules(rules))
		if err != nil || !changed {
			return err
		}
		if err := change.svc.checkWrite(); err != nil && !change.nodesOnly {
			return err
		}
		before := got.SecurityGroup
		properties.SecurityRules = rules
		got.Properties = &properties
		before.Etag, err = b.writeSecurityGroup(ctx, got.SecurityGroup)
		out.before = &before
		return err
	})
	return out, client.Wrap(err, "updating security group %s", name)
}

// undo takes a change back, unless the group has been written since.
func (b *Balancer) undo(ctx context.Context, change secured) error {
	if change.before == nil {
		return nil
	}
	_, err := b.writeSecurityGroup(ctx, *change.before)
	return client.Wrap(err, "restoring security group %s", b.config.SecurityGroupName)
}

func (b *Balancer) writeSecurityGroup(ctx context.Context, group armnetwork.SecurityGroup) (etag *string, err error) {
	got, err := client.Write(ctx, group.Etag, func(ctx context.Context) (*runtime.Poller[armnetwork.SecurityGroupsClientCreateOrUpdateResponse], error) {
		return b.client.SecurityGroups.BeginCreateOrUpdate(ctx, b.config.SecurityGroupResourceGroup, b.config.SecurityGroupName, group, nil)
	})
	return got.Etag, err
}
