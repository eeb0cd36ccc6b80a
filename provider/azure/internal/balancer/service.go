package balancer

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/davit/davit/provider/azure/internal/config"
)

// longestName leaves room for "-IPv6" within Azure's 80 characters.
const longestName = 75

// service is what a Service asks of Azure.
type service struct {
	// key is namespace/name. base starts the name of everything that is made for the Service.
	key, base string
	// ipGroup is the resource group of its public addresses.
	ipGroup string

	internal bool
	subnet   string
	families []family
	ports    []port
	access   access
	// dnsLabel is nil if the annotation is absent, which leaves the label as it is.
	dnsLabel *string
	ipTags   map[string]string

	idleMinutes            int32
	tcpReset, sticky, dual bool
}

// family is what a Service asks for in one IP family.
type family struct {
	ipv6 bool
	// floating means that packets reach the node still addressed to the frontend.
	floating         bool
	address          netip.Addr
	ipName, ipPrefix string
}

// identify reads only what deletion needs, so that a bad annotation cannot block it.
func identify(s *corev1.Service, cfg *config.Config) *service {
	return &service{
		key:     s.Namespace + "/" + s.Name,
		base:    cloudprovider.DefaultLoadBalancerName(s),
		ipGroup: cmp.Or(strings.TrimSpace(s.Annotations[annotationPrefix+"azure-load-balancer-resource-group"]), cfg.ResourceGroup),
	}
}

func parse(s *corev1.Service, cfg *config.Config) (svc *service, warnings []string, err error) {
	a := &annotations{all: s.Annotations, asked: map[string]bool{}}
	svc = identify(s, cfg)
	svc.dual = len(s.Spec.IPFamilies) == 2
	svc.sticky = s.Spec.SessionAffinity == corev1.ServiceAffinityClientIP
	svc.tcpReset = !a.flag("azure-load-balancer-disable-tcp-reset")
	svc.idleMinutes = a.number(4, 4, 100, "azure-load-balancer-tcp-idle-timeout")
	if svc.internal = a.flag("azure-load-balancer-internal"); svc.internal {
		svc.subnet = a.text("azure-load-balancer-internal-subnet")
	} else {
		svc.readPublic(a)
	}
	svc.readFamilies(s, a)
	svc.readPorts(s, a, cfg)
	svc.readAccess(s, a, cfg)
	if svc.internal && (cfg.VNetName == "" || cmp.Or(svc.subnet, cfg.SubnetName) == "") {
		a.faults = append(a.faults, errors.New("an internal load balancer needs vnetName and subnetName in the cloud config"))
	}
	warnings = a.unread()
	return svc, warnings, errors.Join(a.faults...)
}

func (svc *service) readPublic(a *annotations) {
	a.lookUp("azure-load-balancer-resource-group")
	if label, ok := a.lookUp("azure-dns-label-name"); ok {
		svc.dnsLabel = &label
	}
	var err error
	if svc.ipTags, err = config.ParseTags(a.text("azure-pip-tags")); err != nil {
		a.fail("azure-pip-tags", "must be a list of key=value")
	}
	for name := range svc.ipTags {
		if slices.Contains(ownershipTags, strings.ToLower(name)) {
			a.fail("azure-pip-tags", "sets a tag that records ownership")
		}
	}
}

func (svc *service) readFamilies(s *corev1.Service, a *annotations) {
	floating := !a.flag("azure-disable-load-balancer-floating-ip")
	kinds := s.Spec.IPFamilies
	if len(kinds) == 0 {
		kinds = []corev1.IPFamily{corev1.IPv4Protocol}
	}
	for _, kind := range kinds {
		f := family{ipv6: kind == corev1.IPv6Protocol}
		f.floating = floating && (!f.ipv6 || !svc.internal)
		suffix := "azure-load-balancer-" + strings.ToLower(string(kind))
		if text := a.text(suffix); text != "" {
			var err error
			if f.address, err = netip.ParseAddr(text); err != nil || f.address.Is6() != f.ipv6 {
				a.fail(suffix, "is not an "+string(kind)+" address")
			}
		} else if address, err := netip.ParseAddr(s.Spec.LoadBalancerIP); err == nil && address.Is6() == f.ipv6 {
			f.address = address
		}
		if !svc.internal {
			f.ipName = a.text(svc.spellings("azure-pip-name", f)...)
			f.ipPrefix = a.text(svc.spellings("azure-pip-prefix-id", f)...)
		}
		svc.families = append(svc.families, f)
	}
	if s.Spec.LoadBalancerIP != "" && !slices.ContainsFunc(svc.families, func(f family) bool { return f.address.IsValid() }) {
		a.faults = append(a.faults, fmt.Errorf("spec.loadBalancerIP %q is not an address of the Service's IP families", s.Spec.LoadBalancerIP))
	}
}

// spellings are the forms of an annotation that apply to a family, the strongest first.
func (svc *service) spellings(suffix string, f family) []string {
	switch {
	case !f.ipv6:
		return []string{suffix}
	case svc.dual:
		return []string{suffix + "-ipv6"}
	}
	return []string{suffix + "-ipv6", suffix}
}

// The names below are cloud-provider-azure's, which is how its resources are adopted.

func (svc *service) name(text string, f family) string {
	text = text[:min(len(text), longestName)]
	if f.ipv6 && svc.dual {
		return text + "-IPv6"
	}
	return text
}

func (svc *service) stem() string {
	if svc.subnet == "" {
		return svc.base
	}
	return svc.base + "-" + svc.subnet
}

func (svc *service) frontendName(f family) string { return svc.name(svc.stem(), f) }

func (svc *service) ruleName(protocol corev1.Protocol, port int32, f family) string {
	stem, tail := svc.stem(), fmt.Sprintf("-%s-%d", protocol, port)
	return svc.name(stem[:min(len(stem), longestName-len(tail))]+tail, f)
}

func (svc *service) ipName(cluster string, f family) string {
	name := cluster + "-" + svc.base
	if f.ipPrefix != "" {
		name += "-" + path.Base(f.ipPrefix)
	}
	return svc.name(name, f)
}

// owns reports whether a frontend, rule or probe was made for the Service.
func (svc *service) owns(name *string) bool {
	return name != nil && strings.HasPrefix(strings.ToLower(*name), svc.base)
}

func poolName(cluster string, ipv6 bool) string {
	if ipv6 {
		return cluster + "-IPv6"
	}
	return cluster
}
