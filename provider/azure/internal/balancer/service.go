package balancer

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/davit/davit/provider/azure/internal/config"
)

const (
	azureNameLength = 80
	longestName     = azureNameLength - len("-IPv6")

	internalAnnotation   = "azure-load-balancer-internal"
	floatingAnnotation   = "azure-disable-load-balancer-floating-ip"
	additionalAnnotation = "azure-additional-public-ips"
)

// service is what a Service asks of Azure.
type service struct {
	object *corev1.Service
	// key is namespace/name. base starts the name of everything that is made for the Service.
	key, base string
	// ipGroup and linkGroup are the resource groups of its public addresses and its Private Link service.
	ipGroup, linkGroup string
	// toNodes says that floating IP is turned off.
	toNodes bool
	// extras are the additional addresses that its security rules may name: today's, and those in its status.
	extras []string
	// deleted says that the Service no longer wants a load balancer.
	deleted bool
	history

	// accepted says that the remaining fields are valid, and that the load balancer agrees with them.
	accepted bool

	internal, allPorts  bool
	subnet              string
	families            []family
	ports               []port
	access              access
	additional, unknown []string
	link                *link
	// dnsLabel and ipTags are nil if their annotation is absent, which leaves the address as it is.
	dnsLabel     *string
	tags, ipTags map[string]string

	idleMinutes            int32
	tcpReset, sticky, dual bool
}

// history is what one sync of a Service tells the next. To forget it is safe.
type history struct {
	// adopted says that the Service is new, or that Azure has been seen to agree with it.
	adopted bool
	// rejected says that Azure refused the last write of a load balancer for it.
	rejected bool
}

// checkWrite keeps a Service as it was found if an unknown annotation may be why Azure differs from
// what davit would make. Most are read by no program, and then nothing differs.
func (svc *service) checkWrite() error {
	if svc.adopted || len(svc.unknown) == 0 {
		return nil
	}
	return fmt.Errorf("davit would change what it found in Azure, which may be the work of an annotation that it does not know: correct or remove %s",
		strings.Join(svc.unknown, ", "))
}

// family is what a Service asks for in one IP family.
type family struct {
	ipv6 bool
	// floating means that packets reach the node still addressed to the frontend.
	floating         bool
	address          netip.Addr
	ipName, ipPrefix string
}

// identify reads only what it takes to delete a Service or to follow its Nodes, so that a bad
// annotation can block neither.
func identify(s *corev1.Service, cfg *config.Config) *service {
	a := newAnnotations(s)
	svc := &service{
		object:    s,
		key:       s.Namespace + "/" + s.Name,
		base:      cloudprovider.DefaultLoadBalancerName(s),
		ipGroup:   cmp.Or(a.text("azure-load-balancer-resource-group"), cfg.ResourceGroup),
		linkGroup: cmp.Or(a.text(linkAnnotation+"resource-group"), defaultLinkGroup(cfg)),
		toNodes:   a.flag(floatingAnnotation),
		extras:    readAdditional(a),
	}
	// The status has the frontends' addresses first.
	for i, ingress := range s.Status.LoadBalancer.Ingress {
		if i >= max(len(s.Spec.IPFamilies), 1) {
			svc.extras = append(svc.extras, ingress.IP)
		}
	}
	return svc
}

func parse(s *corev1.Service, cfg *config.Config) (svc *service, warnings []string, err error) {
	a := newAnnotations(s)
	svc = identify(s, cfg)
	svc.dual = len(s.Spec.IPFamilies) == 2
	svc.sticky = s.Spec.SessionAffinity == corev1.ServiceAffinityClientIP
	svc.tcpReset = !a.flag("azure-load-balancer-disable-tcp-reset")
	svc.idleMinutes = a.number(4, 4, 100, "azure-load-balancer-tcp-idle-timeout")
	svc.additional = readAdditional(a)
	svc.internal = a.flag(internalAnnotation)
	if svc.internal {
		svc.readInternal(a, cfg)
	} else {
		svc.readPublic(a)
	}
	svc.readFamilies(s, a)
	svc.readLink(a, cfg)
	svc.readPorts(a, cfg)
	svc.readAccess(a, cfg)
	a.checkUnread()
	svc.unknown = a.unknown
	return svc, a.warnings, errors.Join(a.faults...)
}

func readAdditional(a *annotations) (addresses []string) {
	for _, text := range a.list(additionalAnnotation) {
		if address, err := netip.ParseAddr(text); err == nil {
			addresses = append(addresses, address.String())
		} else {
			a.fail(additionalAnnotation, "must be IP addresses, separated by commas")
		}
	}
	return addresses
}

func (svc *service) readInternal(a *annotations, cfg *config.Config) {
	svc.subnet = a.text(internalAnnotation + "-subnet")
	svc.allPorts = a.flag("azure-load-balancer-enable-high-availability-ports")
	if cfg.VNetName == "" || cmp.Or(svc.subnet, cfg.SubnetName) == "" {
		a.faults = append(a.faults, errors.New("an internal load balancer needs vnetName and subnetName in the cloud config"))
	}
}

func (svc *service) readPublic(a *annotations) {
	if a.text(internalAnnotation) == "" && a.text(internalAnnotation+"-subnet") != "" {
		a.fail(internalAnnotation+"-subnet", "is on a Service that would be public: set "+internalAnnotation+" to true or false")
	}
	a.lookUp("azure-load-balancer-resource-group")
	if label, ok := a.lookUp("azure-dns-label-name"); ok {
		svc.dnsLabel = &label
	}
	if _, ok := a.lookUp("azure-pip-ip-tags"); ok {
		svc.ipTags = a.pairs("azure-pip-ip-tags")
	}
	svc.tags = a.pairs("azure-pip-tags")
	for name, value := range svc.tags {
		if recordsOwnership(name, value) {
			a.fail("azure-pip-tags", "sets a tag that records ownership")
		}
	}
}

func (svc *service) readFamilies(s *corev1.Service, a *annotations) {
	// The rule for HA ports has no one node port to send to.
	floating := !a.flag(floatingAnnotation) || svc.allPorts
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

func (svc *service) frontendName(f family) string {
	stem := svc.stem()
	// Azure refuses a name that ends in a hyphen or a dot.
	if len(stem) > longestName && !unicode.IsLetter(rune(stem[longestName-1])) {
		stem = stem[:longestName-1] + "_"
	}
	return svc.name(stem, f)
}

func (svc *service) ruleName(l label, f family) string {
	stem, tail := svc.stem(), fmt.Sprintf("-%s-%d", l.protocol, l.number)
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
