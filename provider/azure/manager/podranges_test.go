package manager

import (
	"net/http"
	"strings"
	"testing"

	"github.com/davit/davit/provider/azure/internal/azuretest"
)

func TestPodRangeSizesComeFromTheSetsTags(t *testing.T) {
	azure := azuretest.Start(t)
	tags := map[string]string{"kubernetesNodeCIDRMaskIPV4": "26", "kubernetesNodeCIDRMaskIPV6": "80"}
	uniform := azure.AddScaleSet(azuretest.ScaleSet{Name: "uniform", Group: "Far-RG", Capacity: 2, Tags: tags})
	flexible := azure.AddScaleSet(azuretest.ScaleSet{Name: "flexible", Capacity: 1, Flexible: true, Tags: tags})
	mistyped := azure.AddScaleSet(azuretest.ScaleSet{Name: "mistyped", Capacity: 1, Tags: map[string]string{"kubernetesNodeCIDRMaskIPV4": "/26", "kubernetesNodeCIDRMaskIPV6": "80"}})
	available := azure.AddMachine(azuretest.Machine{Name: "available", AvailabilitySet: &azuretest.AvailabilitySet{Name: "rack", Tags: tags}})
	c := connected(t, Options{CloudConfig: azure.Config(t, nil)})
	for id, want := range map[string][2]int{
		uniform[0].ProviderID():  {26, 80},
		uniform[1].ProviderID():  {26, 80},
		flexible[0].ProviderID(): {26, 80},
		available.ProviderID():   {26, 80},
		mistyped[0].ProviderID(): {0, 80},
		azure.AddMachine(azuretest.Machine{Name: "alone"}).ProviderID(): {},
		"azure://unmanaged": {},
	} {
		if ipv4, ipv6, err := c.PodRangeSizes(t.Context(), oldNode("node", id)); err != nil || [2]int{ipv4, ipv6} != want {
			t.Errorf("%s: got %d, %d, %v; want %d", id, ipv4, ipv6, err, want)
		}
	}
	if calls := azure.TakeCalls(func(c azuretest.Call) bool { return strings.Contains(c.Path, "/uniform") }); len(calls) != 1 {
		t.Errorf("two Nodes of one scale set took the calls %v", calls)
	}

	denied := azure.AddScaleSet(azuretest.ScaleSet{Name: "denied", Capacity: 1, Tags: tags})
	azure.Fail(func(azuretest.Call) bool { return true }, azuretest.Fault{Status: http.StatusForbidden, Code: "AuthorizationFailed"})
	if _, _, err := c.PodRangeSizes(t.Context(), oldNode("node", denied[0].ProviderID())); err == nil {
		t.Error("tags that could not be read gave a size")
	}
}
