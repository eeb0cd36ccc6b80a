package manager

import (
	"log/slog"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/davit/davit/provider/azure/internal/azuretest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func nodesOf(machines []azuretest.Machine) (nodes []*corev1.Node) {
	for _, m := range machines {
		node := oldNode(m.NodeName, m.ProviderID())
		node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: m.IP}}
		nodes = append(nodes, node)
	}
	return nodes
}

// oneClient hands every controller the same client.
type oneClient struct {
	cloudprovider.ControllerClientBuilder
	client kubernetes.Interface
}

func (o oneClient) ClientOrDie(string) kubernetes.Interface { return o.client }

// connected returns a cloud that knows these Nodes, with none of the library's controllers running.
func connected(t *testing.T, options Options, nodes ...*corev1.Node) *cloud {
	t.Helper()
	var objects []runtime.Object
	for _, node := range nodes {
		objects = append(objects, node)
	}
	kube := fake.NewClientset(objects...)
	options.ClusterName, options.Log = "kubernetes", slog.New(slog.DiscardHandler)
	if options.Enabled == nil {
		options.Enabled = func(string) bool { return false }
	}
	c, err := New(t.Context(), options)
	must(t, err)
	factory := informers.NewSharedInformerFactory(kube, 0)
	c.Initialize(oneClient{client: kube}, t.Context().Done())
	c.(cloudprovider.InformerUser).SetInformers(factory)
	factory.Start(t.Context().Done())
	factory.WaitForCacheSync(t.Context().Done())
	return c.(*cloud)
}

func TestAnOutOfServiceTaintWithAnotherEffectStays(t *testing.T) {
	t.Parallel()
	azure := azuretest.Start(t)
	node := nodesOf(azure.AddScaleSet(azuretest.ScaleSet{Name: "pool", Capacity: 1}))[0]
	byHand := corev1.Taint{Key: corev1.TaintNodeOutOfService, Value: "repairs", Effect: corev1.TaintEffectNoSchedule}
	node.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService, Effect: corev1.TaintEffectNoExecute}, byHand}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	c := connected(t, Options{CloudConfig: azure.Config(t, nil)}, node)
	must(t, c.syncOutOfService(t.Context(), node.Name))
	after, err := c.cluster.client.CoreV1().Nodes().Get(t.Context(), node.Name, metav1.GetOptions{})
	must(t, err)
	if !slices.Equal(after.Spec.Taints, []corev1.Taint{byHand}) {
		t.Errorf("the taints are %v", after.Spec.Taints)
	}
}

func TestTheOldManagersOutOfServiceTaintGoesWhenTheNodeIsBack(t *testing.T) {
	t.Parallel()
	azure := azuretest.Start(t)
	nodes := nodesOf(azure.AddScaleSet(azuretest.ScaleSet{Name: "pool", Capacity: 3}))
	for _, node := range nodes {
		node.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService, Effect: corev1.TaintEffectNoExecute}}
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	}
	byHand, stillOff, back := nodes[0], nodes[1], nodes[2]
	byHand.Spec.Taints[0].Value = "nodeshutdown"
	stillOff.Status.Conditions = nil
	c := connected(t, Options{CloudConfig: azure.Config(t, nil)}, nodes...)
	for node, want := range map[*corev1.Node]bool{byHand: true, stillOff: true, back: false} {
		must(t, c.syncOutOfService(t.Context(), node.Name))
		after, err := c.cluster.client.CoreV1().Nodes().Get(t.Context(), node.Name, metav1.GetOptions{})
		must(t, err)
		if got := tainted(after, corev1.TaintNodeOutOfService); got != want {
			t.Errorf("%s is tainted: %v, want %v", node.Name, got, want)
		}
	}
}
