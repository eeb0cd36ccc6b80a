package manager

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/davit/davit/provider/azure/internal/azuretest"
	"github.com/davit/davit/provider/azure/internal/vm"
)

func TestMain(m *testing.M) {
	azuretest.Isolate()
	os.Exit(m.Run())
}

func start(t *testing.T) (*azuretest.Cloud, cloudprovider.InstancesV2) {
	t.Helper()
	t.Parallel()
	azure := azuretest.Start(t)
	c, err := New(t.Context(), Options{CloudConfig: azure.Config(t, nil), Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	instances, _ := c.InstancesV2()
	return azure, instances
}

// oldNode registered an hour ago.
func oldNode(name, providerID string, labels ...string) *corev1.Node {
	node := &corev1.Node{Spec: corev1.NodeSpec{ProviderID: providerID}}
	node.Name, node.Labels, node.CreationTimestamp = name, map[string]string{}, metav1.NewTime(time.Now().Add(-time.Hour))
	for i := 0; i < len(labels); i += 2 {
		node.Labels[labels[i]] = labels[i+1]
	}
	return node
}

func TestMetadata(t *testing.T) {
	azure, instances := start(t)
	zonal := azure.AddScaleSet(azuretest.ScaleSet{Name: "Zonal", Capacity: 40, Zones: []string{"1", "2"}, DualStack: true, PublicIPs: true})[37]
	flexible := azure.AddScaleSet(azuretest.ScaleSet{Name: "flex", Capacity: 3, Flexible: true, PublicIPs: true})[2]
	solo := azure.AddMachine(azuretest.Machine{Name: "solo", FaultDomain: 1})
	twin := azure.AddMachine(azuretest.Machine{Name: "solo", Group: "Far", Zone: "3"})
	for name, c := range map[string]struct {
		node    *corev1.Node
		machine azuretest.Machine
		want    string
	}{
		"Uniform, by its base-36 name":     {oldNode("zonal000011", ""), zonal, "Standard_D4s_v5 westeurope-2"},
		"Flexible, by its computer name":   {oldNode(flexible.NodeName, ""), flexible, "Standard_D4s_v5 2"},
		"alone, in its fault domain":       {oldNode("solo", ""), solo, "Standard_D2s_v5 1"},
		"the label beats the config":       {oldNode("solo", "", vm.ResourceGroupLabel, "FAR"), twin, "Standard_D2s_v5 westeurope-3"},
		"the provider id beats the label":  {oldNode("solo", twin.ProviderID(), vm.ResourceGroupLabel, "cluster-rg"), twin, "Standard_D2s_v5 westeurope-3"},
		"the provider id needs no label":   {oldNode("renamed", twin.ProviderID()), twin, "Standard_D2s_v5 westeurope-3"},
		"managed is anything but false":    {oldNode("solo", "", vm.ManagedLabel, "no"), solo, "Standard_D2s_v5 1"},
		"an empty label counts as not set": {oldNode("solo", "", vm.ResourceGroupLabel, ""), solo, "Standard_D2s_v5 1"},
	} {
		got, err := instances.InstanceMetadata(t.Context(), c.node)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		var addresses []string
		for _, address := range got.NodeAddresses {
			addresses = append(addresses, address.Address)
		}
		want := fmt.Sprintln(c.machine.ProviderID(), c.want, "westeurope", c.machine.IP, c.machine.IPv6, c.node.Name, c.machine.PublicIP)
		if diff := cmp.Diff(strings.Fields(strings.ToLower(want)), strings.Fields(strings.ToLower(
			fmt.Sprintln(got.ProviderID, got.InstanceType, got.Zone, got.Region, strings.Join(addresses, " "))))); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestAScaleSetElsewhereNeedsNoLabel(t *testing.T) {
	azure, instances := start(t)
	azure.AddScaleSet(azuretest.ScaleSet{Name: "twin", Capacity: 1})
	var far []azuretest.Machine
	for _, set := range []azuretest.ScaleSet{{Name: "uniform"}, {Name: "flexible", Flexible: true}, {Name: "twin"}} {
		set.Group, set.Capacity = "Far", 1
		far = append(far, azure.AddScaleSet(set)...)
	}
	for _, m := range far {
		node := oldNode(m.NodeName, "")
		node.Status.NodeInfo.SystemUUID = m.UUID
		if got, err := instances.InstanceMetadata(t.Context(), node); err != nil || !strings.EqualFold(got.ProviderID, m.ProviderID()) {
			t.Errorf("%s: got %+v, %v", m.NodeName, got, err)
		}
	}
	for _, uuid := range []string{"", "00000000-0000-0000-0000-ffffffffffff"} {
		namesake := oldNode("uniform000000", "")
		namesake.Status.NodeInfo.SystemUUID = uuid
		if got, err := instances.InstanceMetadata(t.Context(), namesake); !errors.Is(err, vm.ErrNotListed) {
			t.Errorf("a namesake with the UUID %q: got %+v, %v", uuid, got, err)
		}
	}
}

func TestAnUnmanagedNodeCostsNoCall(t *testing.T) {
	azure, instances := start(t)
	labelled := oldNode("rack", "", vm.ManagedLabel, "False", vm.ResourceGroupLabel, "on-prem")
	labelled.Annotations = map[string]string{"alpha.kubernetes.io/provided-node-ip": "192.168.0.9"}
	for want, node := range map[string]*corev1.Node{
		"azure://rack [{InternalIP 192.168.0.9}]": labelled,
		"aws:///zone/i-1 []":                      oldNode("abroad", "aws:///zone/i-1"),
		"azure://known []":                        oldNode("known", "azure://known"),
	} {
		got, err := instances.InstanceMetadata(t.Context(), node)
		if err != nil || fmt.Sprint(got.ProviderID, " ", got.NodeAddresses) != want {
			t.Errorf("got %+v, %v; want %s", got, err, want)
		}
		if got := verdict(t, instances, node); got != "on" {
			t.Errorf("%s is %s", node.Name, got)
		}
	}
	if calls := azure.TakeCalls(); len(calls) > 0 {
		t.Errorf("Azure was called: %v", calls)
	}
}

// verdict is what the library would conclude about a Node that is not ready.
func verdict(t *testing.T, instances cloudprovider.InstancesV2, node *corev1.Node) string {
	exists, err := instances.InstanceExists(t.Context(), node)
	if err != nil {
		return "unknown"
	}
	if !exists {
		return "gone"
	}
	if off, _ := instances.InstanceShutdown(t.Context(), node); off {
		return "off"
	}
	return "on"
}

func TestOnlyAClearAnswerMeansGone(t *testing.T) {
	type scene struct {
		*azuretest.Cloud
		machine azuretest.Machine
		node    *corev1.Node
	}
	state := func(provisioning, power string) func(scene) {
		return func(s scene) {
			s.Change(s.machine, func(m *azuretest.Machine) { m.Provisioning, m.Power = provisioning, power })
		}
	}
	trouble := func(status int, code string) func(scene) {
		return func(s scene) {
			s.Terminate(s.machine)
			s.Fail(func(azuretest.Call) bool { return true }, azuretest.Fault{Status: status, Code: code})
		}
	}
	for name, c := range map[string]struct {
		prepare func(scene)
		want    string
	}{
		"running":            {state("Succeeded", "running"), "on"},
		"deallocated":        {state("Succeeded", "deallocated"), "off"},
		"being started":      {state("Updating", "deallocated"), "on"},
		"terminated":         {func(s scene) { s.Terminate(s.machine) }, "gone"},
		"young and unlisted": {func(s scene) { s.Terminate(s.machine); s.node.CreationTimestamp = metav1.Now() }, "on"},
		"throttled":          {trouble(http.StatusTooManyRequests, "TooManyRequests"), "unknown"},
		"denied":             {trouble(http.StatusForbidden, "AuthorizationFailed"), "unknown"},
		"timed out":          {trouble(0, ""), "unknown"},
		"a proxy's 404":      {trouble(http.StatusNotFound, ""), "unknown"},
		"the wrong tenant":   {trouble(http.StatusNotFound, "SubscriptionNotFound"), "unknown"},
		"a wrong label":      {func(s scene) { s.node.Labels[vm.ResourceGroupLabel] = "wrong" }, "on"},
		"no label and no id": {func(s scene) { s.node.Spec.ProviderID = "" }, "unknown"},
		"a damaged id":       {func(s scene) { s.node.Spec.ProviderID += "/" }, "unknown"},
		"a lower-case id": {func(s scene) {
			s.Terminate(s.machine)
			s.node.Spec.ProviderID = strings.ToLower(s.node.Spec.ProviderID)
		}, "gone"},
		"an id in upper case": {func(s scene) { s.node.Spec.ProviderID = strings.ToUpper(s.node.Spec.ProviderID) }, "on"},
	} {
		for _, kind := range []string{"uniform", "flexible", "alone"} {
			t.Run(name+"/"+kind, func(t *testing.T) {
				azure, instances := start(t)
				machine := azure.AddMachine(azuretest.Machine{Name: "solo", Group: "Far"})
				if kind != "alone" {
					machine = azure.AddScaleSet(azuretest.ScaleSet{Name: "pool", Group: "Far", Capacity: 1, Flexible: kind == "flexible"})[0]
				}
				s := scene{azure, machine, oldNode(machine.NodeName, machine.ProviderID())}
				c.prepare(s)
				if got := verdict(t, instances, s.node); got != c.want {
					t.Errorf("the machine is %s, want %s", got, c.want)
				}
			})
		}
	}
}

func TestAReusedNameIsReadAfresh(t *testing.T) {
	azure, instances := start(t)
	machine := azure.AddMachine(azuretest.Machine{Name: "solo", Zone: "1"})
	node := oldNode("solo", machine.ProviderID())
	azure.Terminate(machine)
	if got := verdict(t, instances, node); got != "gone" {
		t.Errorf("the first machine is %s", got)
	}
	for range 2 {
		machine = azure.Recreate(machine)
		if got := verdict(t, instances, node); got != "on" {
			t.Errorf("its successor is %s", got)
		}
		node.CreationTimestamp, node.Status.NodeInfo.SystemUUID = metav1.NewTime(time.Now().Add(time.Hour)), machine.UUID
		if got, err := instances.InstanceMetadata(t.Context(), node); err != nil || got.NodeAddresses[0].Address != machine.IP {
			t.Errorf("got %+v, %v; want the address %s", got, err, machine.IP)
		}
	}
}

func TestADeletedScaleSetCausesNoStorm(t *testing.T) {
	azure, instances := start(t)
	machines := azure.AddScaleSet(azuretest.ScaleSet{Name: "pool", Capacity: 500})
	azure.DeleteScaleSet("pool")
	for _, m := range machines {
		if got := verdict(t, instances, oldNode(m.NodeName, m.ProviderID())); got != "gone" {
			t.Fatalf("%s is %s", m.NodeName, got)
		}
	}
	if calls := len(azure.TakeCalls()); calls > 50 {
		t.Errorf("500 Nodes took %d calls", calls)
	}
}
