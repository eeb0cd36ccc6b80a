package balancer

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// annotated is a Service with one port, and annotations given as "suffix=value suffix=value".
func annotated(text string) *corev1.Service {
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{}},
		Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "web", Port: 443, NodePort: 30443}}},
	}
	for _, pair := range strings.Fields(text) {
		suffix, value, _ := strings.Cut(pair, "=")
		service.Annotations[annotationPrefix+suffix] = value
	}
	return service
}

func TestListenersAndProbes(t *testing.T) {
	for annotations, want := range map[string]string{
		"":                                         "TCP>TCP {TCP  0 10 5 2 6}",
		"ssl-cert=c":                               "SSL>TCP {TCP  0 10 5 2 6}",
		"ssl-cert=c backend-protocol=http":         "HTTPS>HTTP {TCP  0 10 5 2 6}",
		"ssl-cert=c backend-protocol=ssl":          "SSL>SSL {SSL  0 10 5 2 6}",
		"ssl-cert=c ssl-ports=80,other":            "TCP>TCP {TCP  0 10 5 2 6}",
		"backend-protocol=http":                    "HTTP>HTTP {TCP  0 10 5 2 6}",
		"type=nlb backend-protocol=http":           "TCP>TCP {TCP  0 30 0 3 3}",
		"type=nlb ssl-cert=c ssl-ports=web":        "TLS>TCP {TCP  0 30 0 3 3}",
		"type=nlb ssl-cert=c backend-protocol=ssl": "TLS>TLS {TCP  0 30 0 3 3}",
		"healthcheck-protocol=http healthcheck-path=/up healthcheck-port=8080 healthcheck-interval=20 healthcheck-timeout=4 healthcheck-healthy-threshold=3 healthcheck-unhealthy-threshold=9": "TCP>TCP {HTTP /up 8080 20 4 3 9}",
	} {
		s, err := readSpec(annotated(annotations), Settings{})
		if got := fmt.Sprintf("%s>%s %v", s.listeners[0].front, s.listeners[0].back, s.probe); err != nil || got != want || len(s.warnings)+len(s.unknown) > 0 {
			t.Errorf("%q: got %s, want %s; warnings %v; error %v", annotations, got, want, s.warnings, err)
		}
	}
}

func TestAnnotationsWithNoEffectAreNamed(t *testing.T) {
	for annotations, want := range map[string]string{
		"type=nlb access-log-emit-interval=5": "access-log-emit-interval",
		"backend-protocol=HTTP":               "backend-protocol",
		"ssl-ports=80,*":                      "ssl-ports",
		"internal=False":                      "internal",
		"type=NLB":                            "type",
		"internel=true":                       "internel",
		"type=nlb proxy-protocol=*":           "proxy-protocol",
		"type=nlb connection-idle-timeout=60": "connection-idle-timeout",
		"eip-allocations=eipalloc-1":          "eip-allocations",
		"healthcheck-path=/up":                "healthcheck-path",
	} {
		s, err := readSpec(annotated(annotations), Settings{})
		if named := slices.Concat(s.warnings, s.unknown); err != nil || len(named) != 1 || !strings.HasPrefix(named[0], annotationPrefix+want) {
			t.Errorf("%q: named %q, error %v", annotations, named, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	udp := corev1.ServicePort{Port: 53, NodePort: 30053, Protocol: corev1.ProtocolUDP}
	for name, c := range map[string]struct {
		annotations string
		edit        func(*corev1.ServiceSpec)
		want        string
	}{
		"an internal scheme":             {annotations: "scheme=internal", want: "would restrict access"},
		"prefix lists":                   {annotations: "security-group-prefix-lists=pl-1", want: "would restrict access"},
		"a number out of range":          {annotations: "connection-idle-timeout=0", want: `connection-idle-timeout: "0" is not a whole number from 1 to 4000`},
		"a flag that is neither":         {annotations: "cross-zone-load-balancing-enabled=yes", want: "is not true or false"},
		"an unknown backend behind TLS":  {annotations: "ssl-cert=c backend-protocol=grpc", want: "is not one of"},
		"an attribute that is no flag":   {annotations: "type=nlb target-group-attributes=proxy_protocol_v2.enabled", want: "to true or false"},
		"hidden clients on UDP":          {annotations: "type=nlb target-group-attributes=preserve_client_ip.enabled=false", edit: func(s *corev1.ServiceSpec) { s.Ports[0] = udp }, want: "UDP port"},
		"a range that is not a CIDR":     {edit: func(s *corev1.ServiceSpec) { s.LoadBalancerSourceRanges = []string{"10.0.0.1"} }, want: "is not a CIDR"},
		"UDP on a classic load balancer": {edit: func(s *corev1.ServiceSpec) { s.Ports[0] = udp }, want: "UDP is not supported"},
		"mixed protocols":                {annotations: "type=nlb", edit: func(s *corev1.ServiceSpec) { s.Ports = append(s.Ports, udp) }, want: "cannot mix"},
		"session affinity":               {edit: func(s *corev1.ServiceSpec) { s.SessionAffinity = corev1.ServiceAffinityClientIP }, want: "sessionAffinity"},
		"a fixed IP":                     {edit: func(s *corev1.ServiceSpec) { s.LoadBalancerIP = "192.0.2.1" }, want: "loadBalancerIP"},
		"no node port":                   {edit: func(s *corev1.ServiceSpec) { s.Ports[0].NodePort = 0 }, want: "no node port"},
	} {
		service := annotated(c.annotations)
		if c.edit != nil {
			c.edit(&service.Spec)
		}
		if _, err := readSpec(service, Settings{}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func FuzzReadSpec(f *testing.F) {
	f.Add("type=nlb target-group-attributes=a=b ssl-ports=,* healthcheck-protocol=http healthcheck-path= additional-resource-tags==,a=b=c")
	f.Fuzz(func(t *testing.T, annotations string) {
		if s, err := readSpec(annotated(annotations), Settings{}); err == nil && (len(s.listeners) != 1 || len(s.sources) == 0 || s.probe.interval == 0) {
			t.Errorf("%q gives %+v", annotations, s)
		}
	})
}
