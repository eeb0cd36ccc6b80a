package balancer

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v9"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/provider/azure/internal/client"
	"github.com/davit/davit/provider/azure/internal/config"
)

const (
	sharedProbeName  = "cluster-service-shared-health-probe"
	probeAnnotation  = "azure-load-balancer-health-probe-"
	defaultInterval  = 5
	defaultThreshold = 2
	// Azure wants a probe to give its verdict in less than this many seconds.
	longestVerdict = 120
)

// port is one load balancing rule of a Service. Its numbers are 0 for HA ports.
type port struct {
	label
	transport           armnetwork.TransportProtocol
	frontPort, nodePort int32
	// probe is nil if the port has none. It is named for probeFor, or is the shared one if that is zero.
	probe    *probe
	probeFor label
}

// label is the port that a rule or a probe is named for.
type label struct {
	protocol corev1.Protocol
	number   int32
}

func labelOf(p corev1.ServicePort) label {
	return label{cmp.Or(p.Protocol, corev1.ProtocolTCP), p.Port}
}

// probe holds the settings of a health probe that davit decides.
type probe struct {
	protocol                  armnetwork.ProbeProtocol
	path                      string
	port, interval, threshold int32
}

func portKey(number int32, name string) string { return fmt.Sprintf("port_%d_%s", number, name) }

func (svc *service) readPorts(a *annotations, cfg *config.Config) {
	specs := svc.object.Spec.Ports
	if svc.allPorts && len(specs) > 0 {
		svc.addPort(svc.readAllPorts(a, cfg), a)
		return
	}
	for _, spec := range specs {
		if a.flag(portKey(spec.Port, "no_lb_rule")) {
			continue
		}
		if spec.Protocol == corev1.ProtocolSCTP && !svc.internal {
			a.faults = append(a.faults, fmt.Errorf("port %d: SCTP needs an internal load balancer", spec.Port))
		}
		p := port{label: labelOf(spec), transport: transport(spec.Protocol), frontPort: spec.Port, nodePort: spec.NodePort}
		if !a.flag(portKey(spec.Port, "no_probe_rule")) {
			p.probe, p.probeFor = svc.readProbe(spec, a, cfg)
		}
		svc.addPort(p, a)
	}
}

func (svc *service) addPort(p port, a *annotations) {
	sent := !svc.allPorts && slices.ContainsFunc(svc.families, func(f family) bool { return !f.floating })
	if sent && p.nodePort == 0 || p.probe != nil && p.probe.port == 0 {
		a.faults = append(a.faults, fmt.Errorf("port %d needs a node port: set allocateLoadBalancerNodePorts", p.number))
	}
	svc.ports = append(svc.ports, p)
}

// readAllPorts returns the one rule for HA ports. It is named for the first port, as is the probe
// that it borrows from the first TCP port.
func (svc *service) readAllPorts(a *annotations, cfg *config.Config) port {
	specs := svc.object.Spec.Ports
	p := port{label: labelOf(specs[0]), transport: armnetwork.TransportProtocolAll}
	i := slices.IndexFunc(specs, func(spec corev1.ServicePort) bool { return labelOf(spec).protocol == corev1.ProtocolTCP })
	p.probe, p.probeFor = svc.readProbe(specs[max(i, 0)], a, cfg)
	if i >= 0 && p.probeFor == labelOf(specs[i]) {
		p.probeFor = p.label
	}
	return p
}

func (svc *service) readProbe(p corev1.ServicePort, a *annotations, cfg *config.Config) (*probe, label) {
	s, tcp := svc.object, labelOf(p).protocol == corev1.ProtocolTCP
	local := s.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal && s.Spec.HealthCheckNodePort != 0
	if cfg.SharedProbe() && !local {
		return &probe{armnetwork.ProbeProtocolHTTP, cfg.SharedProbePath, cfg.SharedProbePort, defaultInterval, defaultThreshold}, label{}
	}
	own := tcp && !svc.allPorts && a.text(portKey(p.Port, "health-probe_port")) != ""
	// With the PROXY protocol Azure puts its header on probes too, and kube-proxy cannot read that.
	proxied := svc.link != nil && svc.link.proxy
	switch {
	case local && !own && !proxied:
		check := s.Spec.HealthCheckNodePort
		return timed(&probe{protocol: armnetwork.ProbeProtocolHTTP, path: "/healthz", port: check}, check, a), label{corev1.ProtocolTCP, check}
	case !tcp:
		return nil, label{}
	}
	out := &probe{protocol: probeProtocol(p, a), port: probePort(s, p, a)}
	if out.protocol != armnetwork.ProbeProtocolTCP {
		out.path = cmp.Or(a.text(portKey(p.Port, "health-probe_request-path"), probeAnnotation+"request-path"), "/")
	}
	return timed(out, p.Port, a), labelOf(p)
}

func timed(p *probe, number int32, a *annotations) *probe {
	setting := func(name string, least int32) int32 {
		return a.number(least, least, longestVerdict, portKey(number, "health-probe_"+name), probeAnnotation+name)
	}
	p.interval, p.threshold = setting("interval", defaultInterval), setting("num-of-probe", defaultThreshold)
	if p.interval*p.threshold >= longestVerdict {
		a.faults = append(a.faults, fmt.Errorf("port %d: the probe's interval times its count must be under %d seconds", number, longestVerdict))
	}
	return p
}

func probeProtocol(p corev1.ServicePort, a *annotations) armnetwork.ProbeProtocol {
	key := portKey(p.Port, "health-probe_protocol")
	text, set := a.lookUp(key)
	if !set && p.AppProtocol != nil {
		key, text = "", client.Value(p.AppProtocol)
	} else if !set {
		key, text = a.first(probeAnnotation + "protocol")
	}
	for _, protocol := range armnetwork.PossibleProbeProtocolValues() {
		if strings.EqualFold(text, string(protocol)) {
			return protocol
		}
	}
	if key != "" {
		a.warn(key, "is not tcp, http or https, so the probe uses TCP")
	}
	return armnetwork.ProbeProtocolTCP
}

// probePort takes the name or number of a Service port for its node port, and any other number as it is.
func probePort(s *corev1.Service, p corev1.ServicePort, a *annotations) int32 {
	key := portKey(p.Port, "health-probe_port")
	text := a.text(key)
	if text == "" {
		return p.NodePort
	}
	for _, other := range s.Spec.Ports {
		if strings.EqualFold(other.Name, text) || strconv.Itoa(int(other.Port)) == text {
			return other.NodePort
		}
	}
	return a.number(p.NodePort, 1, 65535, key)
}
