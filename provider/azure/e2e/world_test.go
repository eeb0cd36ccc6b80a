// Package e2e runs davit-azure against a real control plane and the stand-in for Azure.
package e2e

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/davit/davit/internal/kubetest"
	"github.com/davit/davit/provider/azure/internal/azuretest"
)

func TestMain(m *testing.M) {
	azuretest.Isolate()
	os.Exit(m.Run())
}

type world struct {
	*testing.T
	*kubetest.Cluster
	azure   *azuretest.Cloud
	program string
}

func newWorld(t *testing.T, options kubetest.Options) world {
	t.Helper()
	return world{T: t, program: kubetest.Build(t, "./cmd/davit-azure"), Cluster: kubetest.Start(t, options), azure: azuretest.Start(t)}
}

func (w world) step(name string, run func(world)) {
	if !w.Run(name, func(t *testing.T) { w := w; w.T = t; run(w) }) {
		w.FailNow()
	}
}

// cloudController runs with no more than the permissions that the manual lists.
func (w world) cloudController(settings azuretest.Settings, flags ...string) *kubetest.Process {
	role := w.RoleKubeconfig(w.T,
		kubetest.Rule("", "nodes", "get list watch update patch delete"),
		kubetest.Rule("", "services", "get list watch update patch"),
		kubetest.Rule("", "nodes/status services/status", "update patch"),
		kubetest.Rule("", "events", "create update patch"),
		kubetest.Rule("", "secrets", "get"),
	)
	return kubetest.Run(w.T, w.program, append([]string{
		"cloud-controller", "--cloud-provider=azure", "--cloud-config=" + w.azure.Config(w.T, settings), "--kubeconfig=" + role,
		"--leader-elect=false", "--secure-port=0", "--kube-api-qps=1000", "--kube-api-burst=1000",
		"--node-monitor-period=200ms", "--route-reconciliation-period=300ms", "--configure-cloud-routes=false",
	}, flags...)...)
}

func (w world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// register does what a kubelet with --cloud-provider=external does. The Node is not ready.
func (w world) register(name string, labels map[string]string, podRanges ...string) {
	w.Helper()
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}
	node.Spec.PodCIDRs = podRanges
	node.Spec.Taints = []corev1.Taint{{Key: cloudapi.TaintExternalCloudProvider, Value: "true", Effect: corev1.TaintEffectNoSchedule}}
	node.Status.Capacity = corev1.ResourceList{"cpu": resource.MustParse("4"), "memory": resource.MustParse("15Gi"), "pods": resource.MustParse("110")}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionFalse, Reason: "KubeletNotReady"}}
	_, err := w.Client.CoreV1().Nodes().Create(w.Context(), node, metav1.CreateOptions{})
	w.must(err)
}

// node returns nil if there is no such Node.
func (w world) node(name string) *corev1.Node {
	w.Helper()
	node, err := w.Client.CoreV1().Nodes().Get(w.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	w.must(err)
	return node
}

func (w world) patchNode(name, patch string, subresource ...string) {
	w.Helper()
	_, err := w.Client.CoreV1().Nodes().Patch(w.Context(), name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...)
	w.must(err)
}

func (w world) setReady(name string, status corev1.ConditionStatus) {
	w.Helper()
	w.patchNode(name, fmt.Sprintf(`{"status": {"conditions": [{"type": "Ready", "status": %q, "reason": "Changed"}]}}`, status), "status")
}

func tainted(node *corev1.Node, key string) bool {
	return node != nil && slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
}

func (w world) initialised(name string) (node *corev1.Node) {
	w.Helper()
	w.until(name+" is initialised", func() bool {
		node = w.node(name)
		return node != nil && !tainted(node, cloudapi.TaintExternalCloudProvider) && len(node.Status.Addresses) > 0
	})
	return node
}

func (w world) until(what string, done func() bool) {
	w.Helper()
	kubetest.Eventually(w.T, what, done)
}

// becomes waits until a value is as wanted.
func becomes[T any](w world, what string, get func() T, want T) {
	w.Helper()
	kubetest.Retry(w.T, what, func() error {
		if diff := cmp.Diff(want, get(), cmpopts.EquateEmpty()); diff != "" {
			return fmt.Errorf("(-want +got):\n%s", diff)
		}
		return nil
	})
}

func (w world) equal(what string, got, want any) {
	w.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		w.Errorf("%s (-want +got):\n%s", what, diff)
	}
}
