package e2e

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/kubetest"
	"github.com/davit/davit/provider/azure/internal/azuretest"
	"github.com/davit/davit/provider/azure/internal/vm"
)

// TestFromZeroAndBack has the autoscaler order machines, which the cloud controller initialises, and
// then move their pods to an unmanaged Node and remove them.
func TestFromZeroAndBack(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kubetest.Options{Scheduler: true, Controllers: []string{"replicaset", "disruption"}})
	kubelets := w.StartKubelets(t, kubetest.KubeletOptions{})
	tags := map[string]string{"cluster": "test", "min": "0", "max": "1"}
	w.azure.AddScaleSet(azuretest.ScaleSet{Name: "soldout", Spot: true, Tags: tags, Launch: azuretest.LeavesFailedMachines, Failure: "AllocationFailed"})
	w.azure.AddScaleSet(azuretest.ScaleSet{Name: "uniform", Tags: tags})
	w.azure.AddScaleSet(azuretest.ScaleSet{Name: "flexible", Group: "Far-RG", Flexible: true, Tags: tags})
	settings := azuretest.Settings{"vmCacheTTLInSeconds": 1, "nodeInstanceNotFoundGracePeriodInSeconds": 1}
	w.cloudController(settings)
	autoscaler := kubetest.Run(t, w.program,
		"--cloud-provider=azure", "--cloud-config="+w.azure.Config(t, settings), "--kubeconfig="+w.StockKubeconfig(t),
		"--node-group-auto-discovery=label:cluster=test", "--node-group-auto-discovery=resourceGroups:Far-RG",
		"--address="+kubetest.FreeAddress(t), "--leader-elect=false", "--scan-interval=1s", "--scale-down-utilization-threshold=0.9",
		"--scale-down-unneeded-time=1s", "--scale-down-delay-after-add=1s", "--node-delete-delay-after-taint=0s",
	)
	w.Apply(t, `
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: web, resources: {requests: {cpu: "3"}}}]}`)

	autoscaler.Eventually(t, "the pods run on new machines", func() bool {
		w.azure.Settle()
		for _, m := range slices.Concat(w.azure.Machines("uniform"), w.azure.Machines("flexible")) {
			if m.Power == "running" && w.node(m.NodeName) == nil {
				w.register(m.NodeName, map[string]string{vm.ResourceGroupLabel: m.Group})
			}
		}
		return slices.Equal(w.hosts(), []string{"flexible000000", "uniform000000"})
	})
	w.equal("provider id", w.node("uniform000000").Spec.ProviderID, w.azure.Machines("uniform")[0].ProviderID())

	w.register("rack", map[string]string{vm.ManagedLabel: "false"})
	w.patchNode("rack", `{"status": {"capacity": {"cpu": "16"}, "allocatable": {"cpu": "16"}}}`, "status")
	autoscaler.Eventually(t, "every scale set is empty", func() bool {
		w.azure.Settle()
		return w.azure.Capacity("uniform")+w.azure.Capacity("flexible")+w.azure.Capacity("soldout") == 0
	})
	w.azure.Settle()
	becomes(w, "the pods' Nodes", w.hosts, []string{"rack", "rack"})
	w.equal("evictions", len(kubelets.Evictions()), 2)

	for _, name := range []string{"uniform000000", "flexible000000"} {
		w.fallSilent(name)
	}
	w.equal("pods that lost their Node", kubelets.Orphans(), []string{})
	w.equal("machines that Azure chose to delete", w.azure.Lost(), []string{})
	w.equal("the unmanaged Node's taints", w.node("rack").Spec.Taints, []corev1.Taint{})
}

// hosts returns the sorted Node names of the running pods.
func (w world) hosts() (names []string) {
	pods, err := w.Client.CoreV1().Pods("default").List(w.Context(), metav1.ListOptions{FieldSelector: "status.phase=Running"})
	w.must(err)
	for _, pod := range pods.Items {
		names = append(names, pod.Spec.NodeName)
	}
	slices.Sort(names)
	return names
}

// fallSilent waits for the Node of a deleted machine to go.
func (w world) fallSilent(name string) {
	w.Helper()
	// The autoscaler may have deleted the Node already. If not, its kubelet now falls silent.
	_, _ = w.Client.CoreV1().Nodes().Patch(w.Context(), name, types.StrategicMergePatchType,
		[]byte(`{"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}`), metav1.PatchOptions{}, "status")
	w.until(name+" goes", func() bool { return w.node(name) == nil })
}
