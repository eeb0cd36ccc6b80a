package balancer

import (
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v9"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/provider/azure/internal/azuretest"
	"github.com/davit/davit/provider/azure/internal/client"
	"github.com/davit/davit/provider/azure/internal/config"
	"github.com/davit/davit/provider/azure/internal/vm"
)

func TestMain(m *testing.M) {
	azuretest.Isolate()
	os.Exit(m.Run())
}

// fixture is a cluster with a machine of each kind: pool000000, flex000000 and solo.
type fixture struct {
	*testing.T
	*azuretest.Cloud
	*Balancer
	settings azuretest.Settings
	machines []azuretest.Machine
	nodes    []*corev1.Node
	warnings []string
}

var (
	everyNode = []string{"flex000000", "pool000000", "solo"}
	poolTypes = []string{"nodeIPConfiguration", "nodeIP"}
)

func (f *fixture) List() ([]*corev1.Node, error) { return f.nodes, nil }
func (f *fixture) Warn(_ *corev1.Service, _, message string) {
	f.warnings = append(f.warnings, message)
}

func byPoolType(kind string) azuretest.Settings {
	return azuretest.Settings{"loadBalancerBackendPoolConfigurationType": kind}
}

func setUp(t *testing.T, settings azuretest.Settings) *fixture {
	t.Helper()
	f := &fixture{T: t, Cloud: azuretest.Start(t), settings: settings}
	f.join(f.AddScaleSet(azuretest.ScaleSet{Name: "pool", Capacity: 1, DualStack: true})[0])
	f.join(f.AddScaleSet(azuretest.ScaleSet{Name: "flex", Capacity: 1, DualStack: true, Flexible: true})[0])
	f.join(f.AddMachine(azuretest.Machine{Name: "solo", DualStack: true}))
	f.restart()
	return f
}

func (f *fixture) restart() {
	cfg, err := config.Load(f.Config(f.T, f.settings), os.Getenv)
	f.must(err)
	api, err := client.New(f.Context(), cfg.Account, "")
	f.must(err)
	f.Balancer = New(api, cfg, vm.NewInventory(api, cfg), f, "kubernetes")
}

func (f *fixture) join(m azuretest.Machine, labels ...string) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: m.NodeName, Labels: pairs("", labels), CreationTimestamp: metav1.Now()}, Spec: corev1.NodeSpec{ProviderID: m.ProviderID()}}
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: m.IP}, {Type: corev1.NodeInternalIP, Address: m.IPv6}}
	f.machines, f.nodes = append(f.machines, m), append(f.nodes, node)
}

// change edits copies of some Nodes, as an informer would deliver them.
func (f *fixture) change(edit func(*corev1.Node), indexes ...int) {
	for _, i := range indexes {
		f.nodes[i] = f.nodes[i].DeepCopy()
		edit(f.nodes[i])
	}
}

func labelled(labels ...string) func(*corev1.Node) {
	return func(node *corev1.Node) { node.Labels = pairs("", labels) }
}

func (f *fixture) sync() {
	f.Helper()
	f.must(f.SyncNodes(f.Context()))
}

func (f *fixture) noWrites(when string) {
	f.Helper()
	f.equal("writes "+when, f.TakeCalls(azuretest.Call.Write), []azuretest.Call{})
}

func (f *fixture) warned(text string) {
	f.Helper()
	if !slices.ContainsFunc(f.warnings, func(warning string) bool { return strings.Contains(warning, text) }) {
		f.Errorf("no warning says %q: %q", text, f.warnings)
	}
}

func (f *fixture) refused(s *corev1.Service, why string) {
	f.Helper()
	if _, err := f.try(s); err == nil || !strings.Contains(err.Error(), why) {
		f.Errorf("%v: got %v, want an error that says %q", s.Annotations, err, why)
	}
}

func publish(s *corev1.Service, addresses []string) {
	s.Status.LoadBalancer.Ingress = nil
	for _, address := range addresses {
		s.Status.LoadBalancer.Ingress = append(s.Status.LoadBalancer.Ingress, corev1.LoadBalancerIngress{IP: address})
	}
}

func pairs(prefix string, list []string) map[string]string {
	out := map[string]string{}
	for _, pair := range list {
		key, value, _ := strings.Cut(pair, "=")
		out[prefix+key] = value
	}
	return out
}

// newService has one TCP port, whose node port is 30000 higher.
func newService(name string, port int32, annotations ...string) *corev1.Service {
	uid := fmt.Sprintf("%x", sha256.Sum256([]byte(name)))[:32]
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: types.UID(uid), Annotations: pairs(annotationPrefix, annotations)},
		Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "main", Protocol: corev1.ProtocolTCP, Port: port, NodePort: 30000 + port}}},
	}
}

func base(s *corev1.Service) string { return "a" + string(s.UID)[:31] }

func dualStack(s *corev1.Service) *corev1.Service {
	s.Spec.IPFamilies = []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol}
	return s
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) equal(what string, got, want any) {
	f.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		f.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func (f *fixture) try(s *corev1.Service) (addresses []string, err error) {
	status, err := f.EnsureLoadBalancer(f.Context(), "", s, nil)
	for _, ingress := range client.Value(status).Ingress {
		addresses = append(addresses, ingress.IP)
	}
	return addresses, err
}

// ensure sets the status, as the library does. It also checks that doing it again after a restart writes nothing.
func (f *fixture) ensure(s *corev1.Service) []string {
	f.Helper()
	addresses, err := f.try(s)
	f.must(err)
	publish(s, addresses)
	f.TakeCalls()
	f.restart()
	again, err := f.try(s)
	f.must(err)
	f.equal("addresses after a restart", again, addresses)
	f.noWrites("after a restart")
	return addresses
}

// remove does what the library does: it cleans up only if the load balancer is said to exist.
func (f *fixture) remove(s *corev1.Service) error {
	if _, exists, err := f.GetLoadBalancer(f.Context(), "", s); err != nil || !exists {
		return err
	}
	return f.EnsureLoadBalancerDeleted(f.Context(), "", s)
}

func balancerID(name string) string {
	return azuretest.NetworkID(azuretest.Group, "loadBalancers/"+name)
}

func (f *fixture) balancer(name string) *armnetwork.LoadBalancer {
	return azuretest.Get[armnetwork.LoadBalancer](f.Cloud, balancerID(name))
}

func (f *fixture) ip(group, name string) *publicIP {
	return azuretest.Get[publicIP](f.Cloud, azuretest.NetworkID(group, "publicIPAddresses/"+name))
}

// rules describes a load balancer's rules, each with its probe, and spells the Service's base "S".
func (f *fixture) rules(name string, s *corev1.Service) (out []string) {
	lb := f.balancer(name).Properties
	for _, rule := range lb.LoadBalancingRules {
		r := settingsOf(rule.Properties)
		text := fmt.Sprintf("%s to %d floating=%v idle=%d %s", *rule.Name, r.backendPort, r.floating, r.idle, r.distribution)
		if probe := find(lb.Probes, func(p *armnetwork.Probe) bool { return client.Same(p.Name, r.probe) }); probe != nil {
			p := probe.Properties
			text += fmt.Sprintf(", %s %s:%d%s %dx%d", *probe.Name, *p.Protocol, *p.Port, client.Value(p.RequestPath), *p.IntervalInSeconds, *p.ProbeThreshold)
		}
		out = append(out, strings.ReplaceAll(text, base(s), "S"))
	}
	slices.Sort(out)
	return out
}

var securityGroupID = azuretest.NetworkID(azuretest.Group, "networkSecurityGroups/nodes")

func (f *fixture) security() (out []string) {
	for _, rule := range azuretest.Get[armnetwork.SecurityGroup](f.Cloud, securityGroupID).Properties.SecurityRules {
		p := rule.Properties
		out = append(out, fmt.Sprint(*p.Access, " ", either(p.SourceAddressPrefix, p.SourceAddressPrefixes),
			either(p.DestinationAddressPrefix, p.DestinationAddressPrefixes), either(p.DestinationPortRange, p.DestinationPortRanges)))
	}
	slices.Sort(out)
	return out
}
