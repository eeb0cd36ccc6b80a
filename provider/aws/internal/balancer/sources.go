package balancer

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/davit/davit/provider/aws/internal/instance"
)

// checkSources deals with source ranges for which davit edits no security group. It makes no load
// balancer that would admit more than they do. One that exists is synced, as refusing would close nothing.
func (j *job) checkSources(ctx context.Context, lb either) error {
	why := j.whyUnenforced(lb)
	switch {
	case why == nil:
		return nil
	case lb.exists():
		j.warn("UnenforcedSourceRanges", "The source ranges are not enforced, as %v", why)
		return nil
	}
	open, err := j.givenGroupsAdmitMore(ctx)
	if open {
		return fmt.Errorf("source ranges cannot be enforced, as %w", why)
	}
	return err
}

func (j *job) whyUnenforced(lb either) error {
	given := len(j.spec.groups) > 0
	gainsOwn := lb.network == nil && j.settings.NetworkGroups || lb.network != nil && len(lb.network.SecurityGroups) > 0
	switch {
	case slices.Contains(j.spec.sources, everywhere):
	case !j.spec.network && given:
		return fmt.Errorf("security group %s is not davit's to edit; put them there", j.spec.groups[0])
	case j.spec.network && j.settings.LeaveNodeGroups && (given || !gainsOwn):
		return errors.New("DisableSecurityGroupIngress is set and davit keeps no security group for this load balancer")
	}
	return nil
}

// givenGroupsAdmitMore reports whether the Service's own security groups let an address outside
// its source ranges reach one of its ports, as having none does.
func (j *job) givenGroupsAdmitMore(ctx context.Context) (bool, error) {
	if len(j.spec.groups) == 0 {
		return true, nil
	}
	ids, err := j.resolveGroups(ctx, j.spec.groups)
	if err != nil {
		return false, err
	}
	groups, err := j.securityGroups(ctx, instance.Filter("group-id", ids...))
	for _, group := range groups {
		if slices.ContainsFunc(rulesOf(group), j.spec.exceededBy) {
			return true, nil
		}
	}
	return false, err
}

func (s *spec) exceededBy(r rule) bool {
	from, err := netip.ParsePrefix(r.source)
	if err != nil || !from.Addr().Is4() {
		return false // A load balancer has no IPv6 address, and a group's members were named on purpose.
	}
	reaches := func(l listener) bool {
		return r.protocol == anyProtocol || r.protocol == l.transport() && r.from <= l.port && l.port <= r.to
	}
	covers := func(source string) bool {
		allowed := netip.MustParsePrefix(source)
		return allowed.Bits() <= from.Bits() && allowed.Contains(from.Addr())
	}
	return slices.ContainsFunc(s.listeners, reaches) && !slices.ContainsFunc(s.sources, covers)
}
