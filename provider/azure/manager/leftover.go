package manager

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"
	cloudapi "k8s.io/cloud-provider/api"
	nodecontroller "k8s.io/cloud-provider/controllers/node"
	controllersmetrics "k8s.io/component-base/metrics/prometheus/controllers"

	"github.com/davit/davit/provider/azure/internal/client"
)

// nodeManagerPatience is how long cloud-node-manager has to start on a new Node. It skips a Node that
// is initialised already, which then lacks its labels, and pulling its image can take minutes.
const nodeManagerPatience = 5 * time.Minute

// isLeftover passes over an unmanaged Node, whose taint may be waiting for another cloud's controller.
func isLeftover(node *corev1.Node) bool {
	return tainted(node, cloudapi.TaintExternalCloudProvider) && !unmanaged(node)
}

// initialiseLeftovers stands in for cloud-node-manager. cloud-provider-azure's flags turn off the
// cloud-node controller in favour of that DaemonSet, and without either no new Node would run a pod.
func (c *cloud) initialiseLeftovers(patience time.Duration) {
	waiting := withInstances{c, leftovers{instances: c.instances, cloud: c, patience: patience}}
	controller, err := nodecontroller.NewCloudNodeController(c.cluster.nodes, c.cluster.client, waiting, time.Hour, 1, 1)
	if err != nil {
		c.options.Log.Error("Cannot stand in for cloud-node-manager", "error", err)
		return
	}
	go controller.RunWithContext(c.lifetime, controllersmetrics.NewControllerManagerMetrics("cloud-controller-manager"))
}

// withInstances is a cloud with another view of its machines.
type withInstances struct {
	cloudprovider.Interface
	instances cloudprovider.InstancesV2
}

func (w withInstances) InstancesV2() (cloudprovider.InstancesV2, bool) { return w.instances, true }

// leftovers describes only the Nodes that nobody else has initialised in time.
type leftovers struct {
	*instances
	cloud    *cloud
	patience time.Duration
}

// InstanceMetadata can wait for each Node in turn, because they are queued in order of age.
func (l leftovers) InstanceMetadata(ctx context.Context, node *corev1.Node) (*cloudprovider.InstanceMetadata, error) {
	if !tainted(node, cloudapi.TaintExternalCloudProvider) {
		return &cloudprovider.InstanceMetadata{ProviderID: node.Spec.ProviderID}, nil // Its addresses stay as they are.
	}
	if !isLeftover(node) {
		return nil, nil
	}
	if err := client.Sleep(ctx, min(l.patience, time.Until(node.CreationTimestamp.Add(l.patience)))); err != nil {
		return nil, err
	}
	node, err := l.cloud.cluster.Get(node.Name)
	if err != nil || !isLeftover(node) {
		return nil, err
	}
	l.cloud.options.Log.Warn("Nothing has initialised a Node, so davit does; without cloud-node-manager, take -cloud-node out of --controllers",
		"node", node.Name, "waited", l.patience)
	return l.instances.InstanceMetadata(ctx, node)
}
