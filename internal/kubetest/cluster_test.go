package kubetest_test

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/davit/davit/internal/kubetest"
)

func TestMain(m *testing.M) { kubetest.Main(m) }

func sharedCluster(t *testing.T) *kubetest.Cluster {
	return kubetest.Shared(t, kubetest.Options{Scheduler: true, Controllers: kubetest.WorkloadControllers})
}

const nodeAndWorkload = `
apiVersion: v1
kind: Node
metadata: {name: n1}
status: {allocatable: {cpu: "2", memory: 4Gi, pods: "10"}, capacity: {cpu: "2", memory: 4Gi, pods: "10"}}
---
# An empty document.
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: web}]}
`

func TestKubeletsRunPodsAndRecordHowTheyEnd(t *testing.T) {
	c := sharedCluster(t)
	kubelets := c.StartKubelets(t, kubetest.KubeletOptions{})
	c.Apply(t, nodeAndWorkload)
	pods := c.Client.CoreV1().Pods("default")
	runningOtherThan := func(old types.UID) (uid types.UID) {
		kubetest.Eventually(t, "web-0 to run", func() bool {
			pod, err := pods.Get(t.Context(), "web-0", metav1.GetOptions{})
			uid = pod.UID
			return err == nil && uid != old && pod.Status.Phase == corev1.PodRunning
		})
		return uid
	}
	first := runningOtherThan("")
	if err := pods.EvictV1(t.Context(), &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: "web-0"}}); err != nil {
		t.Fatal(err)
	}
	runningOtherThan(first)
	if err := c.Client.CoreV1().Nodes().Delete(t.Context(), "n1", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	kubetest.Eventually(t, "the orphan", func() bool { return slices.Equal(kubelets.Orphans(), []string{"default/web-0"}) })
	if got, want := kubelets.Evictions(), []kubetest.Eviction{{Pod: "default/web-0", Node: "n1"}}; !slices.Equal(got, want) {
		t.Errorf("evictions are %v, want %v", got, want)
	}
}

func TestStockRoleHoldsAcrossARestart(t *testing.T) {
	c := sharedCluster(t)
	stock := kubernetes.NewForConfigOrDie(kubetest.Config(t, c.StockKubeconfig(t))).CoreV1()
	listNodes := func() error {
		_, err := stock.Nodes().List(t.Context(), metav1.ListOptions{})
		return err
	}
	if err := listNodes(); err != nil {
		t.Error(err)
	}
	if _, err := stock.LimitRanges("").List(t.Context(), metav1.ListOptions{}); !apierrors.IsForbidden(err) {
		t.Errorf("listing LimitRanges gave %v, want it forbidden", err)
	}
	c.StopAPIServer()
	if listNodes() == nil {
		t.Error("a stopped API server answered")
	}
	c.StartAPIServer(t)
	kubetest.Retry(t, "the role to work again", listNodes)
}

func TestProcessReportsOutputAndExitCode(t *testing.T) {
	p := kubetest.Run(t, "sh", "-c", `trap 'echo leaving >&2; exit 3' TERM; echo up; while :; do sleep 0.05; done`)
	p.WaitForOutput(t, "up")
	if code := p.Stop(t); code != 3 || !strings.Contains(p.Output(), "leaving") {
		t.Errorf("exit code %d with output %q, want 3 and the last words", code, p.Output())
	}
}
