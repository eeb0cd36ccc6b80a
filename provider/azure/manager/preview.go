package manager

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/cloud-provider/names"
)

// A dry run calls these in place of the event handlers that SetInformers adds.

// SyncNode does the work that one Node calls for.
func (c *cloud) SyncNode(ctx context.Context, node *corev1.Node) error {
	if !c.options.Enabled(names.CloudNodeLifecycleController) {
		return nil
	}
	if !c.options.Enabled(names.CloudNodeController) && isLeftover(node) {
		c.options.DryRun(ctx, "initialise "+node.Name+", unless cloud-node-manager has done so within "+nodeManagerPatience.String())
	}
	return c.syncOutOfService(ctx, node.Name)
}

// SyncBackends makes the backend pools follow the Nodes.
func (c *cloud) SyncBackends(ctx context.Context) error { return c.balancer.SyncNodes(ctx) }

// Recorder is where the cloud's events go.
func (c *cloud) Recorder() record.EventRecorder { return c.cluster.events }
