package e2e

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/kubetest"
	"github.com/davit/davit/provider/azure/internal/azuretest"
	"github.com/davit/davit/provider/azure/internal/vm"
)

// TestAnotherResourceGroupAndAnUnmanagedNode runs the autoscaler and the cloud controller together.
// The scale set "near" has an unmanaged Node with a pod on it, and "far" is in another resource group.
func TestAnotherResourceGroupAndAnUnmanagedNode(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kubetest.Options{Scheduler: true, Controllers: []string{"replicaset", "disruption"}})
	kubelets := w.StartKubelets(t, kubetest.KubeletOptions{})
	const provisionTime = "k8s.io_cluster-autoscaler_node-template_autoscaling-options_maxnodeprovisiontime"
	unmanaged := w.azure.AddScaleSet(azuretest.ScaleSet{
		Name: "near", Capacity: 2, Tags: map[string]string{"cluster": "test", "min": "0", "max": "2", provisionTime: "2s"},
	})[0]
	w.azure.AddScaleSet(azuretest.ScaleSet{Name: "far", Group: "Far-RG", Tags: map[string]string{"cluster": "test", "min": "0", "max": "1", "site": "far"}})
	w.azure.Put(t, azuretest.NetworkID(azuretest.Group, "routeTables/pods"), `{"properties": {"routes": [{"name": "near000000____102440024",
		"properties": {"addressPrefix": "10.244.0.0/24", "nextHopType": "VirtualAppliance", "nextHopIpAddress": "10.9.9.9"}}]}}`)
	settings := azuretest.Settings{"vmCacheTTLInSeconds": 1, "nodeInstanceNotFoundGracePeriodInSeconds": 1}
	w.cloudController(settings, "--configure-cloud-routes=true", "--cluster-cidr=10.244.0.0/16")

	w.register("near000000", map[string]string{vm.ManagedLabel: "false", "site": "unmanaged"}, "10.244.0.0/24")
	w.register("near000001", nil, "10.244.1.0/24")
	w.Apply(t, replicaSet("resident", "unmanaged")+`
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {type: LoadBalancer, ports: [{port: 80}]}`)
	becomes(w, "the pods' Nodes", w.hosts, []string{"near000000"})
	w.equal("the unmanaged Node's id", w.node("near000000").Spec.ProviderID, "azure://near000000")
	pool := func() []string { return w.azure.PoolMembers("kubernetes", "kubernetes") }
	becomes(w, "the pool", pool, []string{"near000001"})

	autoscaler := kubetest.Run(t, w.program,
		"--cloud-provider=azure", "--cloud-config="+w.azure.Config(t, settings), "--kubeconfig="+w.StockKubeconfig(t),
		"--node-group-auto-discovery=label:cluster=test", "--node-group-auto-discovery=resourceGroups:Far-RG",
		"--address="+kubetest.FreeAddress(t), "--leader-elect=false", "--scan-interval=1s",
		"--scale-down-unneeded-time=1s", "--scale-down-delay-after-add=1s", "--node-delete-delay-after-taint=0s",
	)
	await := func(what string, done func() bool) {
		t.Helper()
		autoscaler.Eventually(t, what, func() bool { w.azure.Settle(); return done() })
	}

	w.Apply(t, replicaSet("visitor", "far"))
	await("the other resource group has a machine", func() bool {
		return slices.ContainsFunc(w.azure.Machines("far"), func(m azuretest.Machine) bool { return m.Power == "running" })
	})
	far := w.azure.Machines("far")[0]
	w.register(far.NodeName, map[string]string{"site": "far"}, "10.244.2.0/24")
	w.patchNode(far.NodeName, `{"status": {"nodeInfo": {"systemUUID": "`+far.UUID+`"}}}`, "status")
	becomes(w, "the pods' Nodes", w.hosts, []string{"far000000", "near000000"})
	w.equal("its Node's id, with no label to go by", w.node(far.NodeName).Spec.ProviderID, far.ProviderID())
	becomes(w, "its route", func() string { return w.azure.Routes()["10.244.2.0/24"] }, far.IP)
	w.equal("it is in the pool", slices.Contains(pool(), far.NodeName), false)

	w.must(w.Client.AppsV1().ReplicaSets("default").Delete(t.Context(), "visitor", metav1.DeleteOptions{}))
	w.must(w.Client.CoreV1().Pods("default").DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: "app=visitor"}))
	await("the empty Nodes' machines go", func() bool { return w.azure.Capacity("far") == 0 && w.azure.Capacity("near") < 2 })
	w.azure.Settle()
	for _, name := range []string{"near000001", far.NodeName} {
		w.fallSilent(name)
	}

	// This machine never registers. Its deletion shows that the unmanaged Node's has been overdue too.
	w.azure.Resize("near", 2)
	await("a machine with no Node goes", func() bool { return w.azure.Capacity("near") < 2 })
	becomes(w, "routes", w.azure.Routes, map[string]string{"10.244.0.0/24": "10.9.9.9"})
	left := w.azure.Machines("near")
	w.equal("only the unmanaged Node's machine is left", len(left) == 1 && left[0].UUID == unmanaged.UUID, true)
	w.equal("the pods' Nodes", w.hosts(), []string{"near000000"})
	w.equal("the unmanaged Node's taints", w.node("near000000").Spec.Taints, []corev1.Taint{})
	w.equal("pods that lost their Node", kubelets.Orphans(), []string{})
	w.equal("machines that Azure chose to delete", w.azure.Lost(), []string{})
}

// replicaSet has one pod, which needs a Node of a site.
func replicaSet(name, site string) string {
	return `
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: ` + name + `}
spec:
  selector: {matchLabels: {app: ` + name + `}}
  template:
    metadata: {labels: {app: ` + name + `}}
    spec: {nodeSelector: {site: ` + site + `}, containers: [{name: main, image: main, resources: {requests: {cpu: "1"}}}]}`
}
