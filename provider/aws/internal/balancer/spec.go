package balancer

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

const (
	everywhere = "0.0.0.0/0"
	// unlessFollowed ends a warning about an annotation that has a loose reading.
	unlessFollowed = ", unless the load balancer already follows it"
)

// spec is what a Service asks for.
type spec struct {
	network, internal, crossZone bool
	listeners                    []listener
	probe                        probe
	sources                      []string
	subnets                      []string
	// groups, if any, stand in for a security group of the load balancer's own.
	groups, extraGroups []string
	nodeLabels          map[string]string
	tags                tags
	sslPolicy           string
	logs                accessLogs

	// The same annotations as they may have been meant, where cloud-provider-aws reads them otherwise.
	// A load balancer that already follows these keeps to them.
	looseListeners []listener
	looseProbe     probe
	// cutTags are the tags as cloud-provider-aws writes them.
	cutTags tags
	// See [annotations].
	warnings, unknown []string

	// Classic only.
	proxyProtocol, draining   bool
	idleTimeout, drainTimeout int32
	// Network only.
	addresses, privateAddresses []string
	targetGroupAttributes       attributes
}

// accessLogs say where logs go. The interval is in minutes, and only a classic load balancer has one.
type accessLogs struct {
	enabled        bool
	bucket, prefix string
	interval       int32
}

// listener is one port. Protocols are in upper case, as the load balancer's kind names them.
type listener struct {
	port, nodePort int32
	front, back    string
	certificate    string
}

// probe is a health check. A port of 0 is the traffic's, and a timeout of 0 is AWS's default.
type probe struct {
	protocol, path                    string
	port, interval, timeout, up, down int32
}

// readSpec returns as much as it could read even with an error.
func readSpec(service *corev1.Service, settings Settings) (spec, error) {
	a := &annotations{all: service.Annotations, read: map[string]bool{}}
	internal, kind := a.exact("internal"), a.exact("type")
	s := spec{
		network:   kind == "nlb",
		internal:  internal != "" && internal != "false",
		crossZone: a.flag("cross-zone-load-balancing-enabled"),
		subnets:   a.list("subnets"),
		groups:    a.list("security-groups"),
		sslPolicy: a.text("ssl-negotiation-policy"),
		logs:      accessLogs{enabled: a.flag("access-log-enabled"), bucket: a.text("access-log-s3-bucket-name"), prefix: a.text("access-log-s3-bucket-prefix")},
	}
	if !slices.Contains([]string{"", "nlb", "elb", "clb", "classic"}, kind) {
		a.warn("type", "is not nlb, so the load balancer is classic")
	}
	if s.internal && strings.EqualFold(a.text("internal"), "false") {
		a.warn("internal", "is not exactly false, so the load balancer is internal")
	}
	s.readPairs(a, settings)
	if s.network {
		s.readNetwork(a, service)
	} else {
		s.readClassic(a, settings)
	}
	s.readScheme(a)
	s.readListeners(a, service)
	s.readProbe(a, service, settings)
	sourcesErr := s.readSources(service)
	a.judgeUnread()
	s.warnings, s.unknown = a.warnings, a.unknown
	return s, errors.Join(append(a.faults, sourcesErr, s.checkService(service))...)
}

func (s *spec) readPairs(a *annotations, settings Settings) {
	_, selector := a.pairs("target-node-labels")
	s.nodeLabels = map[string]string{}
	for key, value := range selector {
		s.nodeLabels[strings.TrimSpace(key)] = strings.TrimSpace(value)
	}
	s.tags, s.cutTags = a.pairs("additional-resource-tags")
	for _, key := range []string{serviceTag, settings.Cluster.TagKey()} {
		delete(s.tags, key)
		delete(s.cutTags, key)
	}
}

func (s *spec) readNetwork(a *annotations, service *corev1.Service) {
	s.addresses, s.privateAddresses = a.list("eip-allocations"), a.list("private-ipv4-addresses")
	const suffix = "target-group-attributes"
	given, _ := a.pairs(suffix)
	udp := slices.ContainsFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return p.Protocol == corev1.ProtocolUDP })
	s.targetGroupAttributes = attributes{}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		switch value := given[key]; {
		case targetGroupDefaults[key] == "":
			a.unknown = append(a.unknown, key+" in "+annotationPrefix+suffix)
		case value != "true" && value != "false":
			a.refuse(suffix, "does not set "+key+" to true or false")
		case key == clientIPAttribute && value == "false" && udp:
			a.refuse(suffix, "cannot hide clients' addresses on a UDP port")
		default:
			s.targetGroupAttributes[key] = value
		}
	}
}

func (s *spec) readClassic(a *annotations, settings Settings) {
	s.extraGroups = a.list("extra-security-groups")
	s.proxyProtocol = a.choice("proxy-protocol", "*") != ""
	s.logs.interval = a.number("access-log-emit-interval", 5, 60)
	s.draining = a.flag("connection-draining-enabled")
	s.drainTimeout = a.number("connection-draining-timeout", 1, 3600)
	s.idleTimeout = cmp.Or(a.number("connection-idle-timeout", 1, 4000), 60)
	if len(s.groups) == 0 && settings.ClassicGroup != "" {
		s.groups = []string{settings.ClassicGroup}
	}
}

// readScheme accepts the AWS Load Balancer Controller's annotation where it changes nothing.
func (s *spec) readScheme(a *annotations) {
	if scheme := a.choice("scheme", "INTERNAL", "INTERNET-FACING"); scheme == "INTERNAL" && !s.internal {
		a.refuse("scheme", "would restrict access, and is not supported; set "+annotationPrefix+"internal")
	} else if scheme == "INTERNET-FACING" && s.internal {
		a.refuse("scheme", "contradicts "+annotationPrefix+"internal")
	}
}

// readListeners compares text exactly, as cloud-provider-aws does: another reading would end TLS
// on a port that passes it through.
func (s *spec) readListeners(a *annotations, service *corev1.Service) {
	certificate, backend := a.text("ssl-cert"), a.exact("backend-protocol")
	var securePorts []string
	if text := a.exact("ssl-ports"); text != "" && text != "*" {
		securePorts = strings.Split(text, ",")
	}
	loosePorts, looseBackend := a.list("ssl-ports"), strings.ToLower(a.text("backend-protocol"))
	if slices.Contains(loosePorts, "*") {
		loosePorts = nil
	}
	known := slices.Contains([]string{"", "http", "https", "ssl", "tcp"}, looseBackend)
	secure := func(port corev1.ServicePort) bool {
		return s.listenerFor(port, certificate, "", securePorts).certificate != ""
	}
	if !s.network && slices.ContainsFunc(service.Spec.Ports, secure) {
		// Here cloud-provider-aws fails on anything but the exact text, so it made nothing that could differ.
		backend = looseBackend
		if !known {
			a.refuse("backend-protocol", "is not one of http, https, ssl, tcp")
		}
	}
	for _, port := range service.Spec.Ports {
		s.listeners = append(s.listeners, s.listenerFor(port, certificate, backend, securePorts))
		s.looseListeners = append(s.looseListeners, s.listenerFor(port, certificate, looseBackend, loosePorts))
	}
	if !known || backend != looseBackend {
		a.warn("backend-protocol", "is not exactly http, https, ssl or tcp, and is ignored"+unlessFollowed)
	}
	if !slices.Equal(securePorts, loosePorts) {
		a.warn("ssl-ports", "has an item with a space, or * in a list, which is ignored"+unlessFollowed)
	}
}

func (s *spec) listenerFor(port corev1.ServicePort, certificate, backend string, securePorts []string) listener {
	protocol := string(cmp.Or(port.Protocol, corev1.ProtocolTCP))
	l := listener{port: port.Port, nodePort: port.NodePort, front: protocol, back: protocol}
	names := func(item string) bool {
		number, err := strconv.Atoi(item)
		return err == nil && number == int(port.Port) || item == port.Name
	}
	if protocol == "TCP" && (len(securePorts) == 0 || slices.ContainsFunc(securePorts, names)) {
		l.certificate = certificate
	}
	switch secure := l.certificate != ""; {
	case s.network && secure && backend == "ssl":
		l.front, l.back = "TLS", "TLS"
	case s.network && secure:
		l.front = "TLS"
	case s.network:
	case secure && strings.HasPrefix(backend, "http"):
		l.front, l.back = "HTTPS", strings.ToUpper(backend)
	case secure:
		l.front, l.back = "SSL", cmp.Or(strings.ToUpper(backend), "TCP")
	case backend == "http" && protocol == "TCP":
		l.front, l.back = "HTTP", "HTTP"
	}
	return l
}

func (s *spec) readProbe(a *annotations, service *corev1.Service, settings Settings) {
	p, protocols := probe{protocol: "TCP", interval: 30, up: 3, down: 3}, []string{"TCP", "HTTP", "HTTPS"}
	if !s.network {
		p, protocols = probe{protocol: "TCP", interval: 10, timeout: 5, up: 2, down: 6}, append(protocols, "SSL")
		if backend := strings.ToUpper(a.text("backend-protocol")); backend == "HTTPS" || backend == "SSL" {
			p.protocol = "SSL"
		}
	}
	local := service.Spec.HealthCheckNodePort != 0 && service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
	shared := settings.SharedProbe && !local
	if local {
		p.protocol, p.port, p.path = "HTTP", service.Spec.HealthCheckNodePort, "/healthz"
		if s.network {
			p.interval, p.up, p.down = 10, 2, 2
		}
	} else if shared {
		p.protocol, p.port, p.path = "HTTP", settings.SharedProbePort, settings.SharedProbePath
	}
	p.interval = cmp.Or(a.number("healthcheck-interval", 5, 300), p.interval)
	p.timeout = cmp.Or(a.number("healthcheck-timeout", 2, 120), p.timeout)
	p.up = cmp.Or(a.number("healthcheck-healthy-threshold", 2, 10), p.up)
	p.down = cmp.Or(a.number("healthcheck-unhealthy-threshold", 2, 10), p.down)

	aimed := p.aimedBy(a, protocols)
	s.probe, s.looseProbe = aimed, aimed
	// The shared probe wins over a network load balancer's annotations, and over a classic one's traffic-port.
	if shared && s.network {
		s.probe = p
	} else if shared {
		s.probe.port = cmp.Or(aimed.port, p.port)
	}
	if s.probe != aimed {
		a.warnings = append(a.warnings, "The health check that the annotations name gives way to the cloud config's shared one"+unlessFollowed)
	}
}

// aimedBy applies the annotations that say what to check.
func (p probe) aimedBy(a *annotations, protocols []string) probe {
	if a.text("healthcheck-port") == "traffic-port" {
		p.port = 0
	} else {
		p.port = cmp.Or(a.number("healthcheck-port", 1, 65535), p.port)
	}
	p.protocol = cmp.Or(a.choice("healthcheck-protocol", protocols...), p.protocol)
	if !strings.HasPrefix(p.protocol, "HTTP") {
		p.path = ""
		return p
	}
	p.path = cmp.Or(a.text("healthcheck-path"), p.path, "/")
	if p.path[0] != '/' {
		a.refuse("healthcheck-path", "does not start with /")
	}
	return p
}

func (s *spec) readSources(service *corev1.Service) error {
	ranges := service.Spec.LoadBalancerSourceRanges
	if len(ranges) == 0 {
		ranges = strings.Split(cmp.Or(strings.TrimSpace(service.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey]), everywhere), ",")
	}
	for _, text := range ranges {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
		if err != nil {
			return fmt.Errorf("source range %q is not a CIDR such as 10.0.0.0/8", text)
		}
		s.sources = append(s.sources, prefix.Masked().String())
	}
	return nil
}

func (s *spec) checkService(service *corev1.Service) error {
	switch want := service.Spec; {
	case len(want.Ports) == 0:
		return errors.New("the Service has no ports")
	case want.SessionAffinity == corev1.ServiceAffinityClientIP:
		return errors.New("sessionAffinity: ClientIP is not supported")
	case want.LoadBalancerIP != "":
		return errors.New("loadBalancerIP is not supported; a network load balancer takes " + annotationPrefix + "eip-allocations")
	case slices.Equal(want.IPFamilies, []corev1.IPFamily{corev1.IPv6Protocol}):
		return errors.New("a Service with only IPv6 is not supported")
	}
	for _, l := range s.listeners {
		switch {
		case l.nodePort == 0:
			return fmt.Errorf("port %d has no node port; leave allocateLoadBalancerNodePorts on", l.port)
		case l.front == "SCTP", l.front == "UDP" && !s.network:
			return fmt.Errorf("port %d: %s is not supported on this kind of load balancer", l.port, l.front)
		case l.transport() != s.listeners[0].transport():
			return errors.New("a load balancer cannot mix TCP and UDP")
		}
	}
	return nil
}

// transport is the protocol as a security group names it.
func (l listener) transport() string {
	if l.front == "UDP" {
		return "udp"
	}
	return "tcp"
}

// selects applies target-node-labels, in which a bare key matches any value.
func (s *spec) selects(node labels.Set) bool {
	for key, value := range s.nodeLabels {
		if !node.Has(key) || value != "" && node[key] != value {
			return false
		}
	}
	return true
}
