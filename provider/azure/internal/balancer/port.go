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

// port is one port of a Service.
type port struct {
	corev1.ServicePort
	// probe is nil if the port has none. It is named for probeFor, or is the shared one if that is 0.
	probe    *probe
	probeFor int32
}

// probe holds the settings of a health probe that davit decides.
type probe struct {
	protocol                  armnetwork.ProbeProtocol
	path                      string
	port, interval, threshold int32
}

func portKey(number int32, name string) string { return fmt.Sprintf("port_%d_%s", number, name) }

func (svc *service) readPorts(s *corev1.Service, a *annotations, cfg *config.Config) {
	for _, spec := range s.Spec.Ports {
		if a.flag(portKey(spec.Port, "no_lb_rule")) {
			continue
		}
		p := port{ServicePort: spec}
		if p.Protocol = cmp.Or(p.Protocol, corev1.ProtocolTCP); p.Protocol == corev1.ProtocolSCTP {
			a.faults = append(a.faults, fmt.Errorf("port %d: SCTP is not supported", p.Port))
		}
		if !a.flag(portKey(spec.Port, "no_probe_rule")) {
			p.probe, p.probeFor = readProbe(s, p.ServicePort, a, cfg)
		}
		sent := slices.ContainsFunc(svc.families, func(f family) bool { return !f.floating })
		if sent && p.NodePort == 0 || p.probe != nil && p.probe.port == 0 {
			a.faults = append(a.faults, fmt.Errorf("port %d needs a node port: set allocateLoadBalancerNodePorts", p.Port))
		}
		svc.ports = append(svc.ports, p)
	}
}

func readProbe(s *corev1.Service, p corev1.ServicePort, a *annotations, cfg *config.Config) (*probe, int32) {
	local := s.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal && s.Spec.HealthCheckNodePort != 0
	if cfg.SharedProbe() && !local {
		return &probe{armnetwork.ProbeProtocolHTTP, cfg.SharedProbePath, cfg.SharedProbePort, defaultInterval, defaultThreshold}, 0
	}
	own := p.Protocol == corev1.ProtocolTCP && a.text(portKey(p.Port, "health-probe_port")) != ""
	switch {
	case local && !own:
		check := s.Spec.HealthCheckNodePort
		return timed(&probe{protocol: armnetwork.ProbeProtocolHTTP, path: "/healthz", port: check}, check, a), check
	case p.Protocol != corev1.ProtocolTCP:
		return nil, 0
	}
	out := &probe{protocol: probeProtocol(p, a), port: probePort(s, p, a)}
	if out.protocol != armnetwork.ProbeProtocolTCP {
		out.path = cmp.Or(a.text(portKey(p.Port, "health-probe_request-path"), probeAnnotation+"request-path"), "/")
	}
	return timed(out, p.Port, a), p.Port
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
	text := a.text(key)
	if text == "" && p.AppProtocol != nil {
		key, text = "", client.Value(p.AppProtocol)
	} else if text == "" {
		key, text = a.first(probeAnnotation + "protocol")
	}
	for _, protocol := range armnetwork.PossibleProbeProtocolValues() {
		if strings.EqualFold(text, string(protocol)) {
			return protocol
		}
	}
	if key != "" {
		a.fail(key, "must be tcp, http or https")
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
