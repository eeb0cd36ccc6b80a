package azure_test

import (
	"fmt"
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/provider/azure/internal/azuretest"
)

// facts flattens a template. An absent fact reads as "".
func facts(node *corev1.Node) map[string]string {
	if node == nil {
		return map[string]string{"template": "none"}
	}
	out := map[string]string{}
	for key, value := range node.Labels {
		out["label "+key] = value
	}
	for name, amount := range node.Status.Allocatable {
		out[string(name)] = amount.String()
	}
	for _, taint := range node.Spec.Taints {
		out["taint "+taint.Key] = fmt.Sprint(taint.Value, ":", taint.Effect)
	}
	return out
}

func TestTemplates(t *testing.T) {
	type strings = map[string]string
	for name, c := range map[string]struct {
		set    azuretest.ScaleSet
		denied bool
		want   strings
	}{
		"a plain set loses only the kernel's and the kubelet's share": {want: strings{
			"cpu": "4", "memory": "15775Mi", "pods": "110", "ephemeral-storage": "88473Mi",
			"label topology.kubernetes.io/zone": "0", "label topology.kubernetes.io/region": "westeurope",
			"label node.kubernetes.io/instance-type": "Standard_D4s_v5", "label kubernetes.io/os": "linux",
		}},
		"an AKS spot pool has AKS's reservations, labels and taint": {
			set: azuretest.ScaleSet{Spot: true, Zones: []string{"3", "2"}, Tags: strings{"aks-managed-poolName": "cheap"}},
			want: strings{
				"cpu": "3860m", "memory": "13525Mi", "label agentpool": "cheap", "label topology.disk.csi.azure.com/zone": "westeurope-2",
				"taint kubernetes.azure.com/scalesetpriority": "spot:NoSchedule",
			}},
		"a managed disk": {want: strings{
			"label storageprofile": "managed", "label kubernetes.azure.com/storageprofile": "managed",
			"label storagetier": "Premium_LRS", "label kubernetes.azure.com/storagetier": "Premium_LRS",
		}},
		"an ephemeral disk": {
			set:  azuretest.ScaleSet{EphemeralDisk: true},
			want: strings{"label kubernetes.azure.com/storageprofile": "ephemeral", "label storagetier": "Standard_LRS"}},
		"tags are unescaped, and bad ones left out": {
			set: azuretest.ScaleSet{Tags: strings{
				tagPrefix + "label_example.com_a~2b": "c", tagPrefix + "taint_example.com_only": ":NoExecute", tagPrefix + "taint_bad": "x",
				tagPrefix + "resources_example.com~2dongle": "2", tagPrefix + "resources_memory": "10Gi", tagPrefix + "resources_cpu": "many",
				"team": "web", "note": "not a label",
			}},
			want: strings{
				"label example.com/a_b": "c", "taint example.com/only": ":NoExecute", "taint bad": "", "example.com/dongle": "2",
				"memory": "10Gi", "cpu": "4", "label team": "web", "label note": "",
			}},
		"arm":                      {set: azuretest.ScaleSet{Size: "Standard_D4ps_v5"}, want: strings{"label kubernetes.io/arch": "arm64"}},
		"a constrained size":       {set: azuretest.ScaleSet{Size: "Standard_E8-2s_v5"}, want: strings{"cpu": "2"}},
		"an NVIDIA GPU":            {set: azuretest.ScaleSet{Size: "Standard_NC4as_T4_v3"}, want: strings{"nvidia.com/gpu": "1", "label kubernetes.azure.com/accelerator": "nvidia"}},
		"an AMD GPU is not NVIDIA": {set: azuretest.ScaleSet{Size: "Standard_NV4as_v4"}, want: strings{"cpu": "4", "nvidia.com/gpu": ""}},
		"without the catalogue, a regular size is read from its name": {denied: true, want: strings{"cpu": "4", "memory": "15775Mi"}},
		"without the catalogue, no other size is guessed": {
			denied: true, set: azuretest.ScaleSet{Size: "Standard_NC4as_T4_v3"}, want: strings{"template": "none"}},
		"tags describe an unknown size": {
			set:  azuretest.ScaleSet{Size: "Standard_X", Tags: strings{tagPrefix + "resources_cpu": "3", tagPrefix + "resources_memory": "5Gi"}},
			want: strings{"cpu": "3", "memory": "5Gi"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cloud := azuretest.Start(t)
			c.set.Name = "pool"
			cloud.AddScaleSet(c.set)
			if c.denied {
				cloud.Fail(pathHas("/skus"), azuretest.Fault{Status: http.StatusForbidden, Code: "AuthorizationFailed"})
			}
			got := facts(groups(t, open(t, cloud, "0:1:pool"))["pool"].Template)
			for fact, want := range c.want {
				equal(t, fact, got[fact], want)
			}
		})
	}
}

func TestZonesAreSpeltAsOnTheNodes(t *testing.T) {
	cloud := azuretest.Start(t)
	cloud.AddScaleSet(azuretest.ScaleSet{Name: "zonal", Zones: []string{"3", "1"}})
	cloud.AddScaleSet(azuretest.ScaleSet{Name: "regional"})
	all := groups(t, open(t, cloud, "0:1:zonal", "0:1:regional"))
	equal(t, "a set in two zones", fmt.Sprint(all["zonal"].Zones), "[westeurope-1 westeurope-3]")
	equal(t, "a set in none", len(all["regional"].Zones), 0)
}
