package manager

import (
	"context"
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
)

type subjectKey struct{}

// told holds the changes of a dry run by the subject in their context.
type told struct {
	mu      sync.Mutex
	changes map[string][]string
}

func (d *told) tell(ctx context.Context, change string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	subject, _ := ctx.Value(subjectKey{}).(string)
	d.changes[subject] = append(d.changes[subject], change)
}

func about(t *testing.T, subject string) context.Context {
	return context.WithValue(t.Context(), subjectKey{}, subject)
}

// mentions fails unless one change about the subject has all of the words.
func (d *told) mentions(t *testing.T, subject string, words ...string) {
	t.Helper()
	if !slices.ContainsFunc(d.changes[subject], func(change string) bool {
		return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(change, word) })
	}) {
		t.Errorf("no change about %q has %q:\n%s", subject, words, strings.Join(d.changes[subject], "\n"))
	}
}

func TestADryRunTellsOfRoutesOneByOne(t *testing.T) {
	t.Parallel()
	azure, dry := azuretest.Start(t), &told{changes: map[string][]string{}}
	machines := azure.AddScaleSet(azuretest.ScaleSet{Name: "pool", Capacity: 2})
	azure.Put(t, azuretest.NetworkID(azuretest.Group, "routeTables/pods"), `{"properties": {"routes": [{"name": "gone____1024490024",
		"properties": {"addressPrefix": "10.244.9.0/24", "nextHopType": "VirtualAppliance", "nextHopIpAddress": "10.9.9.9"}}]}}`)
	routes, _ := connected(t, Options{CloudConfig: azure.Config(t, nil), DryRun: dry.tell}, nodesOf(machines)...).Routes()

	const table = "update routeTables/pods in Cluster-RG: "
	want := map[string][]string{"gone": {
		table + "remove routes[gone____1024490024] (addressPrefix=10.244.9.0/24 nextHopIpAddress=10.9.9.9 nextHopType=VirtualAppliance)",
	}}
	var calls sync.WaitGroup
	for i, m := range machines {
		route := &cloudprovider.Route{TargetNode: types.NodeName(m.NodeName), DestinationCIDR: fmt.Sprintf("10.244.%d.0/24", i)}
		want[m.NodeName] = []string{table + fmt.Sprintf("add routes[%s____10244%d024] (addressPrefix=%s nextHopIpAddress=%s nextHopType=VirtualAppliance)",
			m.NodeName, i, route.DestinationCIDR, m.IP)}
		calls.Go(func() {
			if err := routes.CreateRoute(about(t, m.NodeName), "", "", route); err != nil {
				t.Error(err)
			}
		})
	}
	must(t, routes.DeleteRoute(about(t, "gone"), "", &cloudprovider.Route{Name: "gone____1024490024"}))
	calls.Wait()
	if diff := cmp.Diff(want, dry.changes); diff != "" {
		t.Errorf("changes (-want +got):\n%s", diff)
	}
	if writes := azure.TakeCalls(azuretest.Call.Write); len(writes) > 0 {
		t.Errorf("writes were sent: %v", writes)
	}
}

func TestADryRunFollowsAServiceThroughItsLife(t *testing.T) {
	t.Parallel()
	for kind, joining := range map[string][]string{
		"nodeIPConfiguration": {"update virtualMachineScaleSets/pool/virtualMachines/0", "add ", "[loadBalancers/kubernetes/backendAddressPools/kubernetes]"},
		"nodeIP":              {"backendAddressPools/kubernetes", "add loadBalancerBackendAddresses[pool000000]"},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			azure, dry := azuretest.Start(t), &told{changes: map[string][]string{}}
			nodes := nodesOf(azure.AddScaleSet(azuretest.ScaleSet{Name: "pool", Capacity: 1}))
			path := azure.Config(t, azuretest.Settings{"loadBalancerBackendPoolConfigurationType": kind})
			held, _ := connected(t, Options{CloudConfig: path, DryRun: dry.tell}, nodes...).LoadBalancer()
			live, _ := connected(t, Options{CloudConfig: path}, nodes...).LoadBalancer()
			service := &corev1.Service{Spec: corev1.ServiceSpec{
				Type: corev1.ServiceTypeLoadBalancer, IPFamilies: []corev1.IPFamily{corev1.IPv4Protocol},
				Ports: []corev1.ServicePort{{Protocol: corev1.ProtocolTCP, Port: 80, NodePort: 30080}},
			}}
			service.Namespace, service.Name, service.UID = "default", "web", "1"
			ensure := func(balancer cloudprovider.LoadBalancer, subject string) {
				t.Helper()
				_, err := balancer.EnsureLoadBalancer(about(t, subject), "kubernetes", service, nodes)
				must(t, err)
			}

			ensure(held, "new")
			writes := azure.TakeCalls(azuretest.Call.Write)
			dry.mentions(t, "new", "create publicIPAddresses/kubernetes-a1 in Cluster-RG", "set tags.k8s-azure-service to default/web")
			dry.mentions(t, "new", "create loadBalancers/kubernetes in Cluster-RG", "add loadBalancingRules[a1-TCP-80]", "frontendPort=80")
			dry.mentions(t, "new", joining...)

			ensure(live, "")
			azure.TakeCalls()
			ensure(held, "same")
			if changes := dry.changes["same"]; len(changes) > 0 {
				t.Errorf("nothing differs, but the changes are %q", changes)
			}

			service.Spec.Ports[0].NodePort = 30081
			service.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"}
			ensure(held, "changed")
			dry.mentions(t, "changed", "update loadBalancers/kubernetes in Cluster-RG", "change probes[a1-TCP-80].port from 30080 to 30081")
			dry.mentions(t, "changed", "update networkSecurityGroups/nodes", "add securityRules[", "=192.0.2.0/24", "remove securityRules[", "=Internet")

			must(t, held.EnsureLoadBalancerDeleted(about(t, "deleted"), "kubernetes", service))
			dry.mentions(t, "deleted", "delete loadBalancers/kubernetes in Cluster-RG")
			if writes = append(writes, azure.TakeCalls(azuretest.Call.Write)...); len(writes) > 0 {
				t.Errorf("writes were sent: %v", writes)
			}
		})
	}
}
