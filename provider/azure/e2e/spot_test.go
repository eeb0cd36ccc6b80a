package e2e

import (
	"strings"
	"testing"

	"github.com/davit/davit/internal/kubetest"
	"github.com/davit/davit/provider/azure/internal/azuretest"
)

func TestDeallocatedSpotMachinesGoOnlyWhereUnreadyNodesWould(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kubetest.Options{})
	machines := w.azure.AddScaleSet(azuretest.ScaleSet{Name: "pool", Capacity: 3, Spot: true,
		Tags: map[string]string{"k8s.io_cluster-autoscaler_node-template_autoscaling-options_scaledownunreadytime": "0s"}})
	w.azure.Evict(machines[0])
	w.azure.Evict(machines[1])
	listsSets := func(c azuretest.Call) bool {
		return strings.HasSuffix(strings.ToLower(c.Path), "/virtualmachinescalesets")
	}
	for _, c := range []struct {
		flag string
		left int
	}{{"--scale-down-enabled=false", 3}, {"--scale-down-unready-enabled=false", 3}, {"--scale-down-enabled=true", 2}} {
		w.azure.TakeCalls()
		autoscaler := kubetest.Run(t, w.program,
			"--cloud-provider=azure", "--cloud-config="+w.azure.Config(t, nil), "--kubeconfig="+w.StockKubeconfig(t), "--nodes=2:9:pool",
			"--address="+kubetest.FreeAddress(t), "--leader-elect=false", "--scan-interval=200ms", c.flag)
		refreshes := 0
		autoscaler.Eventually(t, "a few refreshes", func() bool {
			w.azure.Settle()
			refreshes += len(w.azure.TakeCalls(listsSets))
			return refreshes > 4
		})
		autoscaler.Kill()
		w.equal("the machines left with "+c.flag, w.azure.Capacity("pool"), c.left)
		w.equal("the log tells of a deletion", strings.Contains(autoscaler.Output(), "Deleting evicted"), c.left < 3)
	}
}
