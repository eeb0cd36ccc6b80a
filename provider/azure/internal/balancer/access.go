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

const denyAnnotation = "azure-deny-all-except-load-balancer-source-ranges"

// access says who may reach a Service.
type access struct {
	ranges []netip.Prefix
	tags   []string
	rest   rest
}

// rest is what becomes of the traffic that a security group's default rules let in, such as the virtual network's.
type rest int

const (
	restAllowed rest = iota
	// restDeniedIfNew leaves an address that is in use as it is, and shuts a new one.
	restDeniedIfNew
	restDenied
	// restIgnored is for a Service that has no security rules.
	restIgnored
)

func (svc *service) readAccess(a *annotations, cfg *config.Config) {
	svc.access.ranges = readRanges(svc.object, a)
	svc.access.tags = a.list("azure-allowed-service-tags")
	if _, set := a.lookUp("azure-allowed-service-tags"); set && len(svc.access.tags) == 0 {
		a.fail("azure-allowed-service-tags", "names no service tag")
	}
	restricted := len(svc.access.ranges)+len(svc.access.tags) > 0
	deny := a.flag(denyAnnotation)
	switch leaveAlone := a.flag("azure-disable-load-balancer-nsg-rule"); {
	case leaveAlone:
		if restricted || deny {
			a.warn("azure-disable-load-balancer-nsg-rule", "leaves it to your own security rules to restrict the sources")
		}
		svc.access = access{rest: restIgnored}
	case restricted && cfg.SecurityGroupName == "":
		a.faults = append(a.faults, errors.New("sources cannot be restricted without security rules: set securityGroupName"))
	case deny && !restricted:
		a.fail(denyAnnotation, "needs source ranges or service tags")
	case deny && slices.ContainsFunc(svc.families, func(f family) bool { return !f.floating }):
		a.fail(denyAnnotation, "needs floating IP, or it would shut off the nodes themselves")
	case deny && len(svc.access.ranges) > 0:
		svc.access.rest = restDenied
	case deny: // cloud-provider-azure ignores it beside service tags alone.
		svc.access.rest = restDeniedIfNew
	case !restricted && !svc.internal:
		svc.access.tags = []string{"Internet"}
	case svc.internal && len(svc.access.ranges) > 0 && a.text(denyAnnotation) == "" && !svc.allPorts && svc.link == nil:
		// HA ports and Private Link both rely on the default rules.
		svc.access.rest = restDeniedIfNew
	}
}

// readRanges refuses whatever cloud-provider-azure shuts the Service for, down to an empty entry.
func readRanges(s *corev1.Service, a *annotations) []netip.Prefix {
	entries := func(suffix string) []string {
		if text, set := a.lookUp(suffix); set {
			return strings.Split(text, ",")
		}
		return nil
	}
	field, allowed := s.Spec.LoadBalancerSourceRanges, entries("azure-allowed-ip-ranges")
	if len(field) > 0 && len(allowed) > 0 {
		a.faults = append(a.faults, errors.New("loadBalancerSourceRanges and the annotation azure-allowed-ip-ranges are both set: keep one"))
	}
	annotated := parseRanges(slices.Concat(entries("load-balancer-source-ranges"), allowed), a)
	if len(field) > 0 {
		return parseRanges(field, a)
	}
	return annotated
}

func parseRanges(entries []string, a *annotations) (ranges []netip.Prefix) {
	for _, text := range entries {
		switch prefix, err := netip.ParsePrefix(strings.TrimSpace(text)); {
		case err != nil:
			a.faults = append(a.faults, fmt.Errorf("the source range %q is not a CIDR, such as 192.0.2.7/32", text))
		case prefix != prefix.Masked():
			a.faults = append(a.faults, fmt.Errorf("the source range %q has host bits: write %s, or %s for the one address",
				text, prefix.Masked(), netip.PrefixFrom(prefix.Addr(), prefix.Addr().BitLen())))
		default:
			ranges = append(ranges, prefix)
		}
	}
	return aggregate(ranges)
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
