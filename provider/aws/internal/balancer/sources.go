package balancer

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
)

// A gap is why no rule of davit's enforces a Service's source ranges.
type gap struct {
	why string
	// groups are the security groups that the load balancer is to have.
	groups []string
	// standing is set if the load balancer has the gap already.
	standing bool
}

// checkSources refuses a load balancer, or an edit of one, that would admit more than the source
// ranges do. One that does so already is synced, as refusing would close nothing.
func (j *job) checkSources(ctx context.Context, lb either) error {
	if slices.Contains(j.spec.sources, everywhere) {
		return nil
	}
	g, err := j.findGap(ctx, lb)
	if g == nil || err != nil {
		return err
	}
	groups, err := j.groupsByID(ctx, g.groups)
	if err != nil {
		return err
	}
	open := len(groups) == 0
	for _, group := range groups {
		open = open || slices.ContainsFunc(rulesOf(group), j.spec.exceededBy)
	}
	if open && !g.standing {
		return fmt.Errorf("source ranges cannot be enforced, as %s", g.why)
	}
	if lb.exists() {
		j.warn("UnenforcedSourceRanges", "The source ranges are not enforced, as %s", g.why)
	}
	return nil
}

// findGap returns nil if there is none.
func (j *job) findGap(ctx context.Context, lb either) (*gap, error) {
	if j.spec.network {
		return j.findNetworkGap(ctx, lb.network)
	}
	given, err := j.resolveGroups(ctx, j.spec.groups)
	if len(given) == 0 || err != nil {
		return nil, err
	}
	return &gap{
		why:      fmt.Sprintf("security group %s is not davit's to edit; put them there", j.spec.groups[0]),
		groups:   given,
		standing: lb.classic != nil && includes(lb.classic.SecurityGroups, given),
	}, nil
}

func (j *job) findNetworkGap(ctx context.Context, lb *network) (g *gap, err error) {
	const noGroup = " and davit keeps no security group for this load balancer"
	g = &gap{}
	switch {
	case j.settings.LeaveNodeGroups:
		g.why = "DisableSecurityGroupIngress is set" + noGroup
	case j.spec.targetGroupAttributes[clientIPAttribute] == "false":
		// Clients then come from the addresses that the health checks' rules admit.
		g.why = clientIPAttribute + " is false" + noGroup
	default:
		return nil, nil
	}
	switch {
	case lb != nil && len(lb.SecurityGroups) == 0: // It cannot gain one.
	case len(j.spec.groups) > 0:
		if g.groups, err = j.resolveGroups(ctx, j.spec.groups); err != nil {
			return nil, err
		}
	case j.settings.NetworkGroups:
		return nil, nil
	case lb != nil:
		if own, err := j.ownAttachedGroups(ctx, lb); len(own) > 0 || err != nil {
			return nil, err
		}
		g.groups = lb.SecurityGroups
	}
	if lb == nil || !includes(lb.SecurityGroups, g.groups) {
		return g, nil
	}
	if j.settings.LeaveNodeGroups {
		g.standing = true
		return g, nil
	}
	g.standing, err = j.hidesClients(ctx, lb)
	return g, err
}

// hidesClients reports whether any of a load balancer's target groups does so now.
func (j *job) hidesClients(ctx context.Context, lb *network) (bool, error) {
	groups, err := j.targetGroups(ctx, lb)
	if err != nil {
		return false, err
	}
	for _, arn := range arnsOf(groups) {
		if have, err := j.targetGroupAttributes(ctx, arn); err != nil || have[clientIPAttribute] == "false" {
			return err == nil, err
		}
	}
	return false, nil
}

func includes(all, some []string) bool {
	missing, _ := difference(some, all)
	return len(missing) == 0
}

func (s *spec) exceededBy(r rule) bool {
	from, err := netip.ParsePrefix(r.source)
	if err != nil || !from.Addr().Is4() {
		return false // A load balancer has no IPv6 address, and a group's members were named on purpose.
	}
	reaches := func(l listener) bool { return r.reaches(l.transport(), l.port) }
	covers := func(source string) bool {
		allowed := netip.MustParsePrefix(source)
		return allowed.Bits() <= from.Bits() && allowed.Contains(from.Addr())
	}
	return slices.ContainsFunc(s.listeners, reaches) && !slices.ContainsFunc(s.sources, covers)
}
