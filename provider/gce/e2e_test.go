package gce

import (
	"fmt"
	"path"
	"slices"
	"testing"

	"google.golang.org/api/compute/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/kubetest"
)

// join gives each running machine a Node, and deletes the Nodes of those that are gone.
func (c *cloud) join(t *testing.T, cluster *kubetest.Cluster) (nodes int) {
	running := c.boot()
	list, err := cluster.Client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
	must(t, err)
	for _, node := range list.Items {
		if _, ok := running[node.Spec.ProviderID]; !ok {
			must(t, cluster.Client.CoreV1().Nodes().Delete(t.Context(), node.Name, metav1.DeleteOptions{}))
		}
		delete(running, node.Spec.ProviderID)
	}
	for id, group := range running {
		cluster.Apply(t, fmt.Sprintf(`
apiVersion: v1
kind: Node
metadata: {name: %[1]s, labels: {pool: %s, kubernetes.io/hostname: %[1]s, topology.kubernetes.io/zone: %[3]s}}
spec: {providerID: %q}
status: {capacity: &size {cpu: "4", memory: 15Gi, pods: "110"}, allocatable: *size}`, path.Base(id), group, path.Base(path.Dir(id)), id))
	}
	return len(list.Items) + len(running)
}

func TestUpFromZeroAndBackDown(t *testing.T) {
	binary := kubetest.Build(t, "./cmd/davit-gce")
	cluster := kubetest.Start(t, kubetest.Options{Scheduler: true})
	kubelets := cluster.StartKubelets(t, kubetest.KubeletOptions{})
	c := newCloud(t)
	c.pageSize, c.lag, c.skus = 1, 3, testSKUs
	c.inject("createInstances", landsButTimesOut)
	c.inject("deleteInstances", landsButHangsUp)
	var groups []*fakeGroup
	for name, location := range map[string]string{"pool-zonal": zoneA, "pool-regional": region} {
		g := c.add(location, name, 0, properties("e2-standard-4", "AUTOSCALER_ENV_VARS: node_labels=pool="+name))
		if location == region {
			g.manager.UpdatePolicy.InstanceRedistributionType = "PROACTIVE"
		}
		groups = append(groups, g)
	}
	// The cheapest machines for the pod that takes any pool are out of stock.
	spot := properties("e2-standard-4", "AUTOSCALER_ENV_VARS: node_labels=pool=pool-spot")
	spot.Scheduling = &compute.Scheduling{ProvisioningModel: "SPOT"}
	soldOut := c.add(zoneB, "pool-spot", 0, spot)
	soldOut.launchError = "ZONE_RESOURCE_POOL_EXHAUSTED"
	size := func() int { return c.size(groups[0]) + c.size(groups[1]) + c.size(soldOut) }

	davit := kubetest.Run(t, binary, "--cloud-provider=gce", "--cloud-config="+c.configFile(t, ""), "--regional",
		"--node-group-auto-discovery=mig:namePrefix=pool-,min=0,max=5,regionalGroups=true", "--kubeconfig="+cluster.StockKubeconfig(t),
		"--address="+kubetest.FreeAddress(t), "--leader-elect=false", "--scan-interval=1s", "--node-delete-delay-after-taint=0s",
		"--scale-down-unneeded-time=1s", "--scale-down-delay-after-add=1s", "--scale-down-delay-after-failure=1s")

	pods := cluster.Client.CoreV1().Pods(metav1.NamespaceDefault)
	run := func(name, selector string) {
		cluster.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s},
  spec: {nodeSelector: {%s}, containers: [{name: app, image: app, resources: {requests: {cpu: "3"}}}]}}`, name, selector))
		davit.Eventually(t, "pod "+name+" to run", func() bool {
			c.join(t, cluster)
			pod, err := pods.Get(t.Context(), name, metav1.GetOptions{})
			return err == nil && pod.Status.Phase == corev1.PodRunning
		})
	}
	run("zonal", "pool: pool-zonal")
	run("regional", "pool: pool-regional")
	run("anywhere", "")
	davit.Eventually(t, "the failed machine to be given up", func() bool { return size() == 3 })
	c.change(func() {
		if !slices.ContainsFunc(c.operations, func(o *fakeOperation) bool { return o.group == soldOut }) {
			t.Error("the cheapest group was never tried")
		}
	})

	must(t, pods.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	davit.Eventually(t, "every machine to go", func() bool { return c.join(t, cluster) == 0 && size() == 0 })
	same(t, "pods that lost their node", kubelets.Orphans(), nil)
}
