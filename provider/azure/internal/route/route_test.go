package route

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/davit/davit/provider/azure/internal/azuretest"
	"github.com/davit/davit/provider/azure/internal/client"
	"github.com/davit/davit/provider/azure/internal/config"
	"github.com/davit/davit/provider/azure/internal/vm"
)

type nodeList []*corev1.Node

func (l nodeList) List() ([]*corev1.Node, error) { return l, nil }

func (l nodeList) Get(name string) (*corev1.Node, error) {
	return l[slices.IndexFunc(l, func(n *corev1.Node) bool { return n.Name == name })], nil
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

func TestWhichRoutesAreListed(t *testing.T) {
	t.Parallel()
	cloud := azuretest.Start(t)
	old := cloud.AddMachine(azuretest.Machine{Name: "old"})
	moved, rack := nodeOf(cloud.AddMachine(azuretest.Machine{Name: "moved"})), &corev1.Node{}
	moved.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "10.0.9.2"}}
	rack.Name, rack.Labels, rack.Spec.PodCIDRs = "rack", map[string]string{vm.ManagedLabel: "false"}, []string{"10.244.3.0/24", "fd01::/64"}
	cloud.Put(t, tableID, `{"properties": {"routes": [`+strings.Join([]string{
		routeJSON("old", "10.244.0.0/24", old.IP), routeJSON("moved____1024410024", "10.244.1.0/24", "10.0.9.1"),
		routeJSON("firewall", "10.244.2.0/24", "10.9.9.9"), routeJSON("rack____1024430024", "10.244.3.0/24", "10.0.9.3"),
	}, ",")+`]}}`)
	r := routesOf(t, cloud, nodeList{nodeOf(old), moved, rack})
	check := func(want ...string) {
		t.Helper()
		routes, err := r.ListRoutes(t.Context(), "")
		var got []string
		for _, route := range routes {
			got = append(got, fmt.Sprintf("%s>%s %s stale=%v", route.Name, route.TargetNode, route.DestinationCIDR, route.Blackhole))
		}
		if diff := cmp.Diff(want, got); diff != "" || err != nil {
			t.Errorf("error %v, routes (-want +got):\n%s", err, diff)
		}
	}
	check(">rack 10.244.3.0/24 stale=false", ">rack fd01::/64 stale=false", "old>old 10.244.0.0/24 stale=false",
		"moved____1024410024>moved 10.244.1.0/24 stale=true", "rack____1024430024>rack 10.244.3.0/24 stale=true")

	if err := errors.Join(
		create(t, r, "old", "10.244.0.0/24"), create(t, r, "rack", "fd01::/64"),
		r.DeleteRoute(t.Context(), "", &cloudprovider.Route{Name: "rack____1024430024"}),
	); err != nil {
		t.Fatal(err)
	}
	check(">rack 10.244.3.0/24 stale=false", ">rack fd01::/64 stale=false",
		"moved____1024410024>moved 10.244.1.0/24 stale=true", "old____102440024>old 10.244.0.0/24 stale=false")
}
