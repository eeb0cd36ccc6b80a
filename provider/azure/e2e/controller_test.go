package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v9"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/davit/davit/internal/kubetest"
	"github.com/davit/davit/provider/azure/internal/azuretest"
	"github.com/davit/davit/provider/azure/internal/vm"
)

// TestCloudController follows one cluster with ordinary, cross-group and unmanaged Nodes.
func TestCloudController(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kubetest.Options{})
	c := mixed{
		ordinary: w.azure.AddScaleSet(azuretest.ScaleSet{Name: "pool", Capacity: 2, Zones: []string{"1", "2"}}),
		far:      w.azure.AddMachine(azuretest.Machine{Name: "far", Group: "Far-RG"}),
	}
	w.azure.Put(t, azuretest.NetworkID(azuretest.Group, "routeTables/pods"), `{"properties": {"routes": [
		{"name": "firewall", "properties": {"addressPrefix": "10.244.200.0/24", "nextHopType": "VirtualAppliance", "nextHopIpAddress": "10.9.9.9"}},
		{"name": "departed____1024410024", "properties": {"addressPrefix": "10.244.1.0/24", "nextHopType": "VirtualAppliance", "nextHopIpAddress": "10.9.9.8"}}]}}`)
	routes := []string{"--configure-cloud-routes=true", "--allocate-node-cidrs=true", "--cluster-cidr=10.244.0.0/16"}
	first := w.cloudController(azuretest.Settings{"vmCacheTTLInSeconds": 1}, routes...)

	w.step("tainted Nodes are initialised", c.initialise)
	w.step("Azure's Nodes are routed", c.route)
	w.step("a Service is created and changed", c.createService)
	w.step("labels move Nodes out of the pool and back", c.relabel)
	w.step("a young machine's Node stays, and a stopped one's is tainted", c.youngAndStopped)

	first.Kill()
	w.azure.TakeCalls()
	w.cloudController(azuretest.Settings{"vmCacheTTLInSeconds": 1, "nodeInstanceNotFoundGracePeriodInSeconds": 1}, routes...)
	w.step("a restart adopts everything", c.adopt)
	w.step("the Service is deleted", c.deleteService)
	w.step("a terminated machine's Node goes only on a clear answer", c.retire)
}

type mixed struct {
	ordinary []azuretest.Machine
	far      azuretest.Machine
}

func (c mixed) initialise(w world) {
	w.register("pool000000", nil, "10.244.0.0/24")
	w.register("pool000001", nil, "10.244.1.0/24")
	w.register("far", map[string]string{vm.ResourceGroupLabel: "far-rg"}, "10.244.2.0/24")
	w.register("rack", map[string]string{vm.ManagedLabel: "false", vm.ResourceGroupLabel: "on-prem"}, "10.244.3.0/24")
	w.patchNode("rack", `{"status": {"addresses": [{"type": "InternalIP", "address": "192.168.0.1"}]}}`, "status")
	for name, want := range map[string][]string{
		"pool000001": {c.ordinary[1].ProviderID(), c.ordinary[1].IP, "westeurope-2", "Standard_D4s_v5"},
		"far":        {c.far.ProviderID(), c.far.IP, "0", "Standard_D2s_v5"},
		"rack":       {"azure://rack", "192.168.0.1", "", ""},
	} {
		node := w.initialised(name)
		w.equal(name, []string{
			node.Spec.ProviderID, node.Status.Addresses[0].Address, node.Labels[corev1.LabelTopologyZone], node.Labels[corev1.LabelInstanceTypeStable],
		}, want)
	}
	w.equal("calls about the unmanaged Node", w.azure.TakeCalls(func(c azuretest.Call) bool {
		return strings.Contains(c.Path, "on-prem") || strings.Contains(c.Path, "rack")
	}), []azuretest.Call{})
}

func (c mixed) route(w world) {
	becomes(w, "routes", w.azure.Routes, map[string]string{
		"10.244.0.0/24": c.ordinary[0].IP, "10.244.1.0/24": c.ordinary[1].IP, "10.244.2.0/24": c.far.IP, "10.244.200.0/24": "10.9.9.9",
	})
	for _, name := range []string{"pool000000", "pool000001", "far", "rack"} {
		w.until("the network of "+name+" is available", func() bool {
			return slices.ContainsFunc(w.node(name).Status.Conditions, func(c corev1.NodeCondition) bool {
				return c.Type == corev1.NodeNetworkUnavailable && c.Status == corev1.ConditionFalse
			})
		})
	}
}

func (mixed) address(w world) string {
	service, err := w.Client.CoreV1().Services("default").Get(w.Context(), "web", metav1.GetOptions{})
	if w.must(err); len(service.Status.LoadBalancer.Ingress) == 0 {
		return ""
	}
	return service.Status.LoadBalancer.Ingress[0].IP
}

// events counts the Service's events with a reason.
func (mixed) events(w world, reason string) (count int32) {
	events, err := w.Client.CoreV1().Events("default").List(w.Context(), metav1.ListOptions{FieldSelector: "reason=" + reason})
	w.must(err)
	for _, event := range events.Items {
		count += event.Count
	}
	return count
}

func (mixed) members(w world) func() []string {
	return func() []string { return w.azure.PoolMembers("kubernetes", "kubernetes") }
}

func (c mixed) createService(w world) {
	w.Apply(w.T, `
apiVersion: v1
kind: Service
metadata: {name: web, annotations: {service.beta.kubernetes.io/azure-load-balancer-mode: auto}}
spec: {type: LoadBalancer, ports: [{port: 80}]}`)
	w.until("the Service has an address", func() bool { return c.address(w) != "" })
	address := c.address(w)
	becomes(w, "the pool", c.members(w), []string{"pool000000", "pool000001"})
	w.until("the unsupported annotation is reported", func() bool { return c.events(w, "UnsupportedAnnotation") > 0 })

	_, err := w.Client.CoreV1().Services("default").Patch(w.Context(), "web", types.MergePatchType,
		[]byte(`{"spec": {"ports": [{"port": 443}], "loadBalancerSourceRanges": ["192.0.2.0/24"]}}`), metav1.PatchOptions{})
	w.must(err)
	becomes(w, "the security rules", func() (rules []string) {
		group := azuretest.Get[armnetwork.SecurityGroup](w.azure, azuretest.NetworkID(azuretest.Group, "networkSecurityGroups/nodes"))
		for _, rule := range group.Properties.SecurityRules {
			p := rule.Properties
			rules = append(rules, fmt.Sprint(*p.SourceAddressPrefix, " ", *p.DestinationAddressPrefix, " ", *p.DestinationPortRanges[0]))
		}
		return rules
	}, []string{"192.0.2.0/24 " + address + " 443"})
	w.equal("the address", c.address(w), address)
}

func (c mixed) relabel(w world) {
	for _, label := range []string{"alpha.service-controller.kubernetes.io/exclude-balancer", corev1.LabelNodeExcludeBalancers} {
		w.patchNode("pool000000", fmt.Sprintf(`{"metadata": {"labels": {%q: "true"}}}`, label))
		becomes(w, "the pool with "+label, c.members(w), []string{"pool000001"})
		w.patchNode("pool000000", fmt.Sprintf(`{"metadata": {"labels": {%q: null}}}`, label))
		becomes(w, "the pool without "+label, c.members(w), []string{"pool000000", "pool000001"})
	}
}

func (c mixed) youngAndStopped(w world) {
	w.Apply(w.T, fmt.Sprintf(`
apiVersion: v1
kind: Node
metadata: {name: young}
spec: {providerID: %q}`, strings.TrimSuffix(c.ordinary[0].ProviderID(), "0")+"7"))

	// The same loop looks at every Node that is not ready, so this also shows that it has seen the young one.
	w.azure.Change(c.far, func(m *azuretest.Machine) { m.Power = "deallocated" })
	w.setReady("far", corev1.ConditionUnknown)
	w.until("the stopped Node is tainted", func() bool {
		node := w.node("far")
		return tainted(node, cloudapi.TaintNodeShutdown) && tainted(node, corev1.TaintNodeOutOfService)
	})
	w.azure.Change(c.far, func(m *azuretest.Machine) { m.Power = "running" })
	w.setReady("far", corev1.ConditionTrue)
	w.until("the taints are gone", func() bool {
		node := w.node("far")
		return !tainted(node, cloudapi.TaintNodeShutdown) && !tainted(node, corev1.TaintNodeOutOfService)
	})
	w.equal("the young Node exists", w.node("young") != nil, true)
}

func (c mixed) adopt(w world) {
	w.until("the Node that is no longer young goes", func() bool { return w.node("young") == nil })
	var calls []azuretest.Call
	saw := func(text string) bool {
		return slices.ContainsFunc(calls, func(c azuretest.Call) bool { return strings.Contains(c.Path, text) })
	}
	w.until("the security group and the routes are checked", func() bool {
		calls = append(calls, w.azure.TakeCalls()...)
		return saw("/networksecuritygroups/") && saw("/routetables/")
	})
	w.equal("writes", slices.DeleteFunc(calls, func(c azuretest.Call) bool { return !c.Write() }), []azuretest.Call{})
}

func (mixed) deleteService(w world) {
	services := w.Client.CoreV1().Services("default")
	w.must(services.Delete(w.Context(), "web", metav1.DeleteOptions{}))
	w.until("the Service is gone", func() bool {
		_, err := services.Get(w.Context(), "web", metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
	w.equal("what is left in Azure", w.azure.Inventory(), []string{})
}

func (c mixed) retire(w world) {
	w.patchNode("far", `{"metadata": {"labels": {"`+vm.ResourceGroupLabel+`": "wrong"}}}`)
	w.setReady("far", corev1.ConditionFalse)
	for i, fault := range []azuretest.Fault{
		{Status: http.StatusTooManyRequests, Code: "TooManyRequests"},
		{Status: http.StatusForbidden, Code: "AuthorizationFailed"},
		{Status: http.StatusGatewayTimeout, Code: "GatewayTimeout"},
	} {
		var refused atomic.Int32
		w.azure.Intercept(func(call azuretest.Call) *azuretest.Fault {
			if !strings.Contains(call.Path, "/pool/virtualmachines") {
				return nil
			}
			refused.Add(1)
			return &fault
		})
		if i == 0 {
			w.azure.Terminate(c.ordinary[1])
		}
		// A timeout is tried three times, so the fourth call follows a verdict.
		w.until("Azure is asked again after "+fault.Code, func() bool { return refused.Load() >= 2+2*int32(i/2) })
		w.equal("the Node exists after "+fault.Code, w.node("pool000001") != nil, true)
	}
	w.azure.Intercept(nil)
	w.until("the Node goes", func() bool { return w.node("pool000001") == nil })
	becomes(w, "routes", w.azure.Routes, map[string]string{"10.244.0.0/24": c.ordinary[0].IP, "10.244.2.0/24": c.far.IP, "10.244.200.0/24": "10.9.9.9"})
	for _, name := range []string{"pool000000", "far", "rack"} {
		w.equal(name+", which is not ready, exists", w.node(name) != nil, true)
	}
}

func TestAThousandNodesShareTheirLookUps(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kubetest.Options{})
	machines := slices.Concat(
		w.azure.AddScaleSet(azuretest.ScaleSet{Name: "flexible", Capacity: 500, Flexible: true}),
		w.azure.AddScaleSet(azuretest.ScaleSet{Name: "uniform", Capacity: 500}),
	)
	for _, m := range machines {
		w.register(m.NodeName, nil)
	}
	w.cloudController(nil, "--concurrent-node-syncs=4", "--node-monitor-period=5s")
	for some := range slices.Chunk(machines, 50) { // Each wait has its own limit, for a slow machine.
		w.initialised(some[len(some)-1].NodeName)
	}
	becomes(w, "Nodes with no zone", func() int {
		waiting, err := w.Client.CoreV1().Nodes().List(w.Context(), metav1.ListOptions{LabelSelector: "!" + corev1.LabelTopologyZone, Limit: 1})
		w.must(err)
		return len(waiting.Items)
	}, 0)
	calls := len(w.azure.TakeCalls())
	t.Logf("1,000 Nodes took %d calls", calls)
	if calls >= 100 {
		t.Error("that is too many")
	}
}
