package balancer

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

const everywhere = "0.0.0.0/0"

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
	// ignored are the annotations that have no effect.
	ignored []string

	// Classic only.
	proxyProtocol, draining   bool
	idleTimeout, drainTimeout int32
	// Network only.
	addresses []string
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
	internal := a.text("internal")
	s := spec{
		network:    a.text("type") == "nlb",
		internal:   internal != "" && internal != "false",
		crossZone:  a.flag("cross-zone-load-balancing-enabled"),
		subnets:    a.list("subnets"),
		groups:     a.list("security-groups"),
		nodeLabels: a.pairs("target-node-labels"),
		tags:       a.pairs("additional-resource-tags"),
		sslPolicy:  a.text("ssl-negotiation-policy"),
	}
	// Any other type has always meant classic, so an existing load balancer must stay one.
	if kind := a.text("type"); !slices.Contains([]string{"", "nlb", "elb", "clb", "classic"}, kind) {
		delete(a.read, annotationPrefix+"type")
	}
	delete(s.tags, serviceTag)
	delete(s.tags, settings.Cluster.TagKey())
	if s.network {
		s.addresses = a.list("eip-allocations")
	} else {
		s.readClassic(a, settings)
	}
	s.readScheme(a)
	s.readListeners(a, service)
	s.readProbe(a, service, settings)
	sourcesErr := s.readSources(service, settings)
	s.ignored = a.unread()
	return s, errors.Join(append(a.faults, sourcesErr, s.checkService(service))...)
}

func (s *spec) readClassic(a *annotations, settings Settings) {
	s.extraGroups = a.list("extra-security-groups")
	s.proxyProtocol = a.choice("proxy-protocol", "*") != ""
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

func (s *spec) readListeners(a *annotations, service *corev1.Service) {
	certificate, securePorts := a.text("ssl-cert"), a.list("ssl-ports")
	backend := a.choice("backend-protocol", "HTTP", "HTTPS", "SSL", "TCP")
	for _, port := range service.Spec.Ports {
		protocol := string(cmp.Or(port.Protocol, corev1.ProtocolTCP))
		l := listener{port: port.Port, nodePort: port.NodePort, front: protocol, back: protocol}
		named := func(p string) bool { return p == "*" || p == port.Name || p == strconv.Itoa(int(port.Port)) }
		if protocol == "TCP" && (len(securePorts) == 0 || slices.ContainsFunc(securePorts, named)) {
			l.certificate = certificate
		}
		switch secure := l.certificate != ""; {
		case s.network && secure && backend == "SSL":
			l.front, l.back = "TLS", "TLS"
		case s.network && secure:
			l.front = "TLS"
		case s.network:
		case secure && strings.HasPrefix(backend, "HTTP"):
			l.front, l.back = "HTTPS", backend
		case secure:
			l.front, l.back = "SSL", cmp.Or(backend, "TCP")
		case backend == "HTTP" && protocol == "TCP":
			l.front, l.back = backend, backend
		}
		s.listeners = append(s.listeners, l)
	}
}

func (s *spec) readProbe(a *annotations, service *corev1.Service, settings Settings) {
	p, protocols := probe{protocol: "TCP", interval: 30, up: 3, down: 3}, []string{"TCP", "HTTP", "HTTPS"}
	if !s.network {
		p, protocols = probe{protocol: "TCP", interval: 10, timeout: 5, up: 2, down: 6}, append(protocols, "SSL")
		if backend := strings.ToUpper(a.text("backend-protocol")); backend == "HTTPS" || backend == "SSL" {
			p.protocol = "SSL"
		}
	}
	if local := service.Spec.HealthCheckNodePort; local != 0 && service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal {
		p.protocol, p.port, p.path = "HTTP", local, "/healthz"
		if s.network {
			p.interval, p.up, p.down = 10, 2, 2
		}
	} else if settings.SharedProbe {
		p.protocol, p.port, p.path = "HTTP", settings.SharedProbePort, settings.SharedProbePath
	}
	if a.text("healthcheck-port") == "traffic-port" {
		p.port = 0
	} else {
		p.port = cmp.Or(a.number("healthcheck-port", 1, 65535), p.port)
	}
	p.protocol = cmp.Or(a.choice("healthcheck-protocol", protocols...), p.protocol)
	if strings.HasPrefix(p.protocol, "HTTP") {
		if p.path = cmp.Or(a.text("healthcheck-path"), p.path, "/"); p.path[0] != '/' {
			a.refuse("healthcheck-path", "does not start with /")
		}
	} else {
		p.path = ""
	}
	p.interval = cmp.Or(a.number("healthcheck-interval", 5, 300), p.interval)
	p.timeout = cmp.Or(a.number("healthcheck-timeout", 2, 120), p.timeout)
	p.up = cmp.Or(a.number("healthcheck-healthy-threshold", 2, 10), p.up)
	p.down = cmp.Or(a.number("healthcheck-unhealthy-threshold", 2, 10), p.down)
	s.probe = p
}

func (s *spec) readSources(service *corev1.Service, settings Settings) error {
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
	switch {
	case slices.Contains(s.sources, everywhere):
	case !s.network && len(s.groups) > 0:
		return fmt.Errorf("source ranges cannot be enforced, as security group %s is not davit's to edit; put them there", s.groups[0])
	case s.network && settings.LeaveNodeGroups && (!settings.NetworkGroups || len(s.groups) > 0):
		return errors.New("source ranges cannot be enforced, as DisableSecurityGroupIngress is set and davit keeps no security group for this load balancer")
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
