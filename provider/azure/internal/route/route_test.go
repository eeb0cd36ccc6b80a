package route

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	cloudprovider "k8s.io/cloud-provider"
	routecontroller "k8s.io/cloud-provider/controllers/route"
	controllersmetrics "k8s.io/component-base/metrics/prometheus/controllers"
	_ "k8s.io/controller-manager/pkg/features/register" // The controller asks for a feature gate.

	"github.com/davit/davit/provider/azure/internal/azuretest"
	"github.com/davit/davit/provider/azure/internal/client"
	"github.com/davit/davit/provider/azure/internal/config"
	"github.com/davit/davit/provider/azure/internal/vm"
)

type nodeList []*corev1.Node

func (l nodeList) List() ([]*corev1.Node, error) { return l, nil }

func (l nodeList) Get(name string) (*corev1.Node, error) {
	if i := slices.IndexFunc(l, func(n *corev1.Node) bool { return n.Name == name }); i >= 0 {
		return l[i], nil
	}
	return nil, errors.New("no such Node")
}

func nodeOf(m azuretest.Machine) *corev1.Node {
	node := &corev1.Node{Spec: corev1.NodeSpec{ProviderID: m.ProviderID()}}
	node.Name = m.NodeName
	return node
}

func routesOf(t *testing.T, cloud *azuretest.Cloud, nodes nodeList) *Routes {
	t.Helper()
	cfg, err := config.Load(cloud.Config(t, nil), func(string) string { return "" })
	if err != nil {
		t.Fatal(err)
	}
	api, err := client.New(t.Context(), cfg.Account, "")
	if err != nil {
		t.Fatal(err)
	}
	return New(api, cfg, vm.NewInventory(api, cfg), nodes)
}

func create(t *testing.T, r *Routes, node, cidr string) error {
	return r.CreateRoute(t.Context(), "", "", &cloudprovider.Route{TargetNode: types.NodeName(node), DestinationCIDR: cidr})
}

var tableID = azuretest.NetworkID(azuretest.Group, "routeTables/pods")

func routeJSON(name, cidr, hop string) string {
	return fmt.Sprintf(`{"name": %q, "properties": {"addressPrefix": %q, "nextHopType": "VirtualAppliance", "nextHopIpAddress": %q}}`, name, cidr, hop)
}

func TestRoutesShareWritesAndKeepAnotherWritersTable(t *testing.T) {
	t.Parallel()
	cloud := azuretest.Start(t)
	var nodes nodeList
	want, owners := map[string]string{"10.244.0.0/24": "10.9.9.9"}, map[string]string{}
	for i, m := range cloud.AddScaleSet(azuretest.ScaleSet{Name: "pool", Capacity: 50, DualStack: true}) {
		nodes = append(nodes, nodeOf(m))
		for cidr, hop := range map[string]string{fmt.Sprintf("10.244.%d.0/24", i): m.IP, fmt.Sprintf("fd01:%d::/64", i): m.IPv6} {
			if owners[cidr] = m.NodeName; want[cidr] == "" {
				want[cidr] = hop
			}
		}
	}
	var once sync.Once
	cloud.Intercept(func(c azuretest.Call) *azuretest.Fault {
		if c.Write() {
			once.Do(func() {
				cloud.Put(t, tableID, `{"properties": {"routes": [`+routeJSON("firewall", "10.244.0.0/24", "10.9.9.9")+`]}}`)
			})
		}
		return nil
	})
	r := routesOf(t, cloud, nodes)
	var calls sync.WaitGroup
	for cidr, node := range owners {
		calls.Go(func() {
			if err := create(t, r, node, cidr); (err != nil) != (cidr == "10.244.0.0/24") {
				t.Errorf("routing %s: %v", cidr, err)
			}
		})
	}
	calls.Wait()
	if diff := cmp.Diff(want, cloud.Routes()); diff != "" {
		t.Errorf("routes (-want +got):\n%s", diff)
	}
	if writes := len(cloud.TakeCalls(azuretest.Call.Write)); writes > 20 {
		t.Errorf("100 routes took %d writes", writes)
	}
}

func putRoutes(t *testing.T, cloud *azuretest.Cloud, routes ...string) {
	t.Helper()
	cloud.Put(t, tableID, `{"properties": {"routes": [`+strings.Join(routes, ",")+`]}}`)
}

func withAddress(node *corev1.Node, address string, podRanges ...string) *corev1.Node {
	node.Status.Addresses, node.Spec.PodCIDRs = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address}}, podRanges
	return node
}

func unmanagedNode(name string, podRanges ...string) *corev1.Node {
	node := &corev1.Node{}
	node.Name, node.Labels = name, map[string]string{vm.ManagedLabel: "false"}
	return withAddress(node, "192.168.0.1", podRanges...)
}

// reconcile runs the library's route controller until it has made one whole pass.
func reconcile(t *testing.T, r *Routes, nodes nodeList) {
	t.Helper()
	var objects []runtime.Object
	for _, node := range nodes {
		objects = append(objects, node)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	kube := fake.NewClientset(objects...)
	factory := informers.NewSharedInformerFactory(kube, 0)
	_, four, _ := net.ParseCIDR("10.244.0.0/16")
	_, six, _ := net.ParseCIDR("fd01::/48")
	controller, err := routecontroller.New(&onePass{Routes: r, done: cancel}, kube, factory.Core().V1().Nodes(), "kubernetes", []*net.IPNet{four, six})
	if err != nil {
		t.Fatal(err)
	}
	factory.Start(ctx.Done())
	controller.Run(ctx, time.Millisecond, controllersmetrics.NewControllerManagerMetrics("test"))
}

// onePass ends the controller when it starts its second pass.
type onePass struct {
	*Routes
	listed bool
	done   func()
}

func (o *onePass) ListRoutes(ctx context.Context, cluster string) ([]*cloudprovider.Route, error) {
	if o.listed {
		o.done()
		return nil, ctx.Err()
	}
	o.listed = true
	return o.Routes.ListRoutes(ctx, cluster)
}

func TestTheOldManagersRoutesAreAdoptedAsFound(t *testing.T) {
	t.Parallel()
	cloud := azuretest.Start(t)
	add := func(name string) azuretest.Machine {
		return cloud.AddMachine(azuretest.Machine{Name: name, DualStack: true})
	}
	dual, old, second, k3s, gateway := add("dual"), add("old"), add("second"), add("k3s"), add("gateway")
	far := cloud.AddMachine(azuretest.Machine{Name: "far", Group: "Far"})
	foreign := withAddress(nodeOf(k3s), k3s.IP, "10.244.4.0/24")
	foreign.Spec.ProviderID = "k3s://k3s"
	nodes := nodeList{
		withAddress(nodeOf(dual), dual.IP, "10.244.0.0/24", "fd01::/64"), withAddress(nodeOf(old), old.IP, "10.244.1.0/24"),
		withAddress(nodeOf(far), far.IP, "10.244.2.0/24"), withAddress(nodeOf(second), "10.1.0.4", "10.244.3.0/24"), foreign,
		withAddress(nodeOf(gateway), gateway.IP, "10.244.5.0/24"), unmanagedNode("rack", "10.244.6.0/24"), unmanagedNode("bare", "10.244.7.0/24"),
	}
	putRoutes(t, cloud,
		routeJSON("dual____102440024", "10.244.0.0/24", dual.IP), routeJSON("dual____fd0164", "fd01::/64", dual.IPv6),
		routeJSON("old", "10.244.1.0/24", old.IP), routeJSON("far____102442024", "10.244.2.0/24", far.IP),
		// The old manager routes to the primary interface, whatever the kubelet's --node-ip.
		routeJSON("second____102443024", "10.244.3.0/24", second.IP), routeJSON("k3s____102444024", "10.244.4.0/24", k3s.IP),
		// These are the administrator's.
		`{"name": "gateway____102445024", "properties": {"addressPrefix": "10.244.5.0/24", "nextHopType": "VirtualNetworkGateway"}}`,
		routeJSON("rack____102446024", "10.244.6.0/24", "10.9.9.9"), routeJSON("rack____extra", "10.244.8.0/24", "10.9.9.9"),
		routeJSON("firewall", "0.0.0.0/0", "10.9.9.9"), routeJSON("other-cluster____102450024", "10.245.0.0/24", "10.9.9.8"),
	)
	before := cloud.Routes()
	reconcile(t, routesOf(t, cloud, nodes), nodes)
	if writes := cloud.TakeCalls(azuretest.Call.Write); len(writes) > 0 {
		t.Errorf("%d writes were sent; routes (-before +after):\n%s", len(writes), cmp.Diff(before, cloud.Routes()))
	}
}

func TestARouteFollowsItsNode(t *testing.T) {
	t.Parallel()
	cloud := azuretest.Start(t)
	machine := cloud.AddMachine(azuretest.Machine{Name: "solo"})
	nodes := nodeList{withAddress(nodeOf(machine), machine.IP, "10.244.0.0/24")}
	putRoutes(t, cloud, routeJSON("solo", "10.244.0.0/24", machine.IP), routeJSON("gone____102441024", "10.244.1.0/24", "10.9.9.9"))
	r := routesOf(t, cloud, nodes)
	reconcile(t, r, nodes)
	withAddress(nodes[0], "10.0.9.9", "10.244.0.0/24")
	reconcile(t, r, nodes)
	reconcile(t, r, nodes)
	if diff := cmp.Diff(map[string]string{"10.244.0.0/24": "10.0.9.9"}, cloud.Routes()); diff != "" {
		t.Errorf("routes (-want +got):\n%s", diff)
	}
}

func TestAnUnmanagedNodesRouteIsNotTakenOver(t *testing.T) {
	t.Parallel()
	cloud := azuretest.Start(t)
	putRoutes(t, cloud, routeJSON("rack____102440024", "10.244.0.0/24", "10.9.9.9"))
	r := routesOf(t, cloud, nodeList{nodeOf(cloud.AddMachine(azuretest.Machine{Name: "solo"})), unmanagedNode("rack")})
	if err := create(t, r, "solo", "10.244.0.0/24"); err == nil || cloud.Routes()["10.244.0.0/24"] != "10.9.9.9" {
		t.Errorf("got the error %v, and the routes %v", err, cloud.Routes())
	}
}
