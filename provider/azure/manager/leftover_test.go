package manager

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudapi "k8s.io/cloud-provider/api"
	"k8s.io/cloud-provider/names"

	"github.com/davit/davit/internal/kubetest"
	"github.com/davit/davit/provider/azure/internal/azuretest"
)

var uninitialised = []corev1.Taint{{Key: cloudapi.TaintExternalCloudProvider, Effect: corev1.TaintEffectNoSchedule}}

// onlyLifecycle is --controllers=*,-cloud-node, less the load balancers.
func onlyLifecycle(controller string) bool { return controller == names.CloudNodeLifecycleController }

func TestNodesThatNobodyElseInitialisesAreInitialised(t *testing.T) {
	t.Parallel()
	azure := azuretest.Start(t)
	machines := azure.AddScaleSet(azuretest.ScaleSet{Name: "pool", Capacity: 2})
	left, theirs := oldNode(machines[0].NodeName, ""), oldNode(machines[1].NodeName, machines[1].ProviderID())
	left.Spec.Taints = uninitialised
	c := connected(t, Options{CloudConfig: azure.Config(t, nil), Enabled: onlyLifecycle}, left, theirs)
	kubetest.Eventually(t, "the Node has an address", func() bool {
		node, err := c.cluster.Get(left.Name)
		return err == nil && len(node.Status.Addresses) > 0
	})
	if node, _ := c.cluster.Get(left.Name); len(node.Spec.Taints) > 0 || node.Spec.ProviderID != machines[0].ProviderID() {
		t.Errorf("its spec is %+v", node.Spec)
	}
	if node, _ := c.cluster.Get(theirs.Name); len(node.Status.Addresses) > 0 {
		t.Errorf("a Node that was initialised already got the addresses %v", node.Status.Addresses)
	}
}

func TestAnUnmanagedNodeIsLeftToItsOwnCloudController(t *testing.T) {
	t.Parallel()
	foreign, labelled := oldNode("foreign", "vsphere://4237"), oldNode("labelled", "")
	labelled.Labels = map[string]string{"kubernetes.azure.com/managed": "false"}
	foreign.Spec.Taints, labelled.Spec.Taints = uninitialised, uninitialised
	c := connected(t, Options{CloudConfig: azuretest.Start(t).Config(t, nil)}, foreign, labelled)
	for _, node := range []*corev1.Node{foreign, labelled} {
		if got, err := (leftovers{instances: c.instances, cloud: c}).InstanceMetadata(t.Context(), node); got != nil || err != nil {
			t.Errorf("%s is initialised with %+v, %v", node.Name, got, err)
		}
	}
}

func TestANewNodeIsLeftToTheNodeManagerAtFirst(t *testing.T) {
	t.Parallel()
	azure := azuretest.Start(t)
	machine := azure.AddMachine(azuretest.Machine{Name: "solo"})
	node := oldNode("solo", machine.ProviderID())
	c := connected(t, Options{CloudConfig: azure.Config(t, nil)}, node)

	// This is the Node as the controller first saw it. The cluster has it as initialised since.
	asSeen := node.DeepCopy()
	asSeen.Spec.Taints, asSeen.CreationTimestamp = uninitialised, metav1.Now()
	got, err := leftovers{instances: c.instances, cloud: c, patience: time.Millisecond}.InstanceMetadata(t.Context(), asSeen)
	if calls := azure.TakeCalls(); got != nil || err != nil || len(calls) > 0 {
		t.Errorf("got %+v, %v, with the calls %v", got, err, calls)
	}
}
