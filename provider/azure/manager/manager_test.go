package manager

import (
	"log/slog"
	"testing"

	corev1 "k8s.io/api/core/v1"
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

// connected returns a cloud that knows these Nodes, with no controller running.
func connected(t *testing.T, options Options, nodes ...*corev1.Node) cloudprovider.Interface {
	t.Helper()
	var objects []runtime.Object
	for _, node := range nodes {
		objects = append(objects, node)
	}
	kube := fake.NewClientset(objects...)
	options.ClusterName, options.Log, options.Enabled = "kubernetes", slog.New(slog.DiscardHandler), func(string) bool { return false }
	c, err := New(t.Context(), options)
	must(t, err)
	factory := informers.NewSharedInformerFactory(kube, 0)
	c.Initialize(oneClient{client: kube}, t.Context().Done())
	c.(cloudprovider.InformerUser).SetInformers(factory)
	factory.Start(t.Context().Done())
	factory.WaitForCacheSync(t.Context().Done())
	return c
}
