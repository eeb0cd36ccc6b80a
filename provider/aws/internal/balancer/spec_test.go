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
		if got := fmt.Sprintf("%s>%s %v", s.listeners[0].front, s.listeners[0].back, s.probe); err != nil || got != want || len(s.ignored) > 0 {
			t.Errorf("%q: got %s, want %s; ignored %v; error %v", annotations, got, want, s.ignored, err)
		}
	}
}

func TestAnnotationsWithNoEffectAreNamed(t *testing.T) {
	for annotations, want := range map[string]string{
		"access-log-enabled=true":             "access-log-enabled",
		"type=NLB":                            "type",
		"internel=true":                       "internel",
		"type=nlb proxy-protocol=*":           "proxy-protocol",
		"type=nlb connection-idle-timeout=60": "connection-idle-timeout",
		"eip-allocations=eipalloc-1":          "eip-allocations",
		"healthcheck-path=/up":                "healthcheck-path",
	} {
		if s, err := readSpec(annotated(annotations), Settings{}); err != nil || !slices.Equal(s.ignored, []string{annotationPrefix + want}) {
			t.Errorf("%q: ignored %v, error %v", annotations, s.ignored, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	narrow := func(s *corev1.ServiceSpec) { s.LoadBalancerSourceRanges = []string{"10.0.0.0/8"} }
	udp := corev1.ServicePort{Port: 53, NodePort: 30053, Protocol: corev1.ProtocolUDP}
	for name, c := range map[string]struct {
		annotations string
		edit        func(*corev1.ServiceSpec)
		settings    Settings
		want        string
	}{
		"an internal scheme":             {annotations: "scheme=internal", want: "would restrict access"},
		"prefix lists":                   {annotations: "security-group-prefix-lists=pl-1", want: "would restrict access"},
		"a number out of range":          {annotations: "connection-idle-timeout=0", want: `connection-idle-timeout: "0" is not a whole number from 1 to 4000`},
		"a flag that is neither":         {annotations: "cross-zone-load-balancing-enabled=yes", want: "is not true or false"},
		"ranges with a given group":      {annotations: "security-groups=sg-1", edit: narrow, want: "cannot be enforced"},
		"ranges with no group to edit":   {annotations: "type=nlb", edit: narrow, settings: Settings{LeaveNodeGroups: true}, want: "cannot be enforced"},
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
		if _, err := readSpec(service, c.settings); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func FuzzReadSpec(f *testing.F) {
	f.Add("type=nlb healthcheck-protocol=http healthcheck-path= additional-resource-tags==,a=b=c")
	f.Fuzz(func(t *testing.T, annotations string) {
		if s, err := readSpec(annotated(annotations), Settings{}); err == nil && (len(s.listeners) != 1 || len(s.sources) == 0 || s.probe.interval == 0) {
			t.Errorf("%q gives %+v", annotations, s)
		}
	})
}
