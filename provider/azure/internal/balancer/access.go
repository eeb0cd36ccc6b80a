package balancer

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/provider/azure/internal/config"
)

// access says who may reach a Service.
type access struct {
	ranges []netip.Prefix
	tags   []string
	// denyOthers also shuts out what the security group's default rules let in, such as the virtual network.
	denyOthers bool
}

func (svc *service) readAccess(s *corev1.Service, a *annotations, cfg *config.Config) {
	refuse := func(why string) { a.faults = append(a.faults, errors.New(why)) }
	sources, allowed := s.Spec.LoadBalancerSourceRanges, a.list("azure-allowed-ip-ranges")
	if len(sources) == 0 {
		sources = a.list("load-balancer-source-ranges")
	}
	if len(sources) > 0 && len(allowed) > 0 {
		refuse("loadBalancerSourceRanges and the annotation azure-allowed-ip-ranges are both set: keep one")
	}
	for _, text := range slices.Concat(sources, allowed) {
		prefix, err := parseRange(strings.TrimSpace(text))
		if err != nil {
			refuse(fmt.Sprintf("the source range %q is not an address or a CIDR", text))
			continue
		}
		svc.access.ranges = append(svc.access.ranges, prefix)
	}
	svc.access.ranges = aggregate(svc.access.ranges)
	svc.access.tags = a.list("azure-allowed-service-tags")
	svc.access.denyOthers = a.flag("azure-deny-all-except-load-balancer-source-ranges")

	restricted := len(svc.access.ranges)+len(svc.access.tags) > 0
	switch leaveAlone := a.flag("azure-disable-load-balancer-nsg-rule"); {
	case restricted && (leaveAlone || cfg.SecurityGroupName == ""):
		refuse("sources cannot be restricted without security rules: set securityGroupName, and do not disable the rules")
	case svc.access.denyOthers && !restricted:
		refuse("azure-deny-all-except-load-balancer-source-ranges needs source ranges or service tags")
	case svc.access.denyOthers && slices.ContainsFunc(svc.families, func(f family) bool { return !f.floating }):
		refuse("azure-deny-all-except-load-balancer-source-ranges needs floating IP, or it would shut off the nodes themselves")
	case !restricted && !leaveAlone && !svc.internal:
		svc.access.tags = []string{"Internet"}
	}
}

func parseRange(text string) (netip.Prefix, error) {
	if address, err := netip.ParseAddr(text); err == nil {
		return address.Prefix(address.BitLen())
	}
	prefix, err := netip.ParsePrefix(text)
	return prefix.Masked(), err
}

// aggregate returns the fewest ranges that cover the same addresses. Azure refuses a rule whose sources overlap.
func aggregate(ranges []netip.Prefix) []netip.Prefix {
	slices.SortFunc(ranges, func(a, b netip.Prefix) int { return cmp.Or(a.Addr().Compare(b.Addr()), a.Bits()-b.Bits()) })
	var out []netip.Prefix
	for _, next := range ranges {
		if len(out) > 0 && out[len(out)-1].Overlaps(next) {
			continue
		}
		for len(out) > 0 && next.Bits() > 0 {
			last, parent := out[len(out)-1], netip.PrefixFrom(next.Addr(), next.Bits()-1).Masked()
			if last.Bits() != next.Bits() || !parent.Overlaps(last) {
				break
			}
			out, next = out[:len(out)-1], parent
		}
		out = append(out, next)
	}
	return out
}

// sources returns the source list of each rule of one family: a service tag needs a rule to itself.
func (a access) sources(ipv6 bool) [][]string {
	var lists [][]string
	for _, tag := range a.tags {
		lists = append(lists, []string{tag})
	}
	var ranges []string
	for _, prefix := range a.ranges {
		if prefix.Addr().Is6() == ipv6 {
			ranges = append(ranges, prefix.String())
		}
	}
	if len(ranges) > 0 {
		lists = append(lists, ranges)
	}
	return lists
}
