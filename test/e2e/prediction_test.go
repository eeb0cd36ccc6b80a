package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/kubetest"
)

func TestAWrongTemplateCostsOneMachineAndIsReported(t *testing.T) {
	w := newWorld(t, group("a", 0))
	w.cloud.setBoot(func(n *corev1.Node) bool {
		n.Status.Allocatable[corev1.ResourceCPU] = resource.MustParse("2")
		return true
	})
	w.queue(big("web"), 1)
	d := w.start()
	const expected = "expected a new node of group a to take pod "
	d.until("the events, and the metrics", func() bool {
		events, err := w.Client.CoreV1().Events(w.namespace).List(background, metav1.ListOptions{FieldSelector: "reason=PredictionFailed,involvedObject.kind=Pod"})
		check(t, err)
		return len(events.Items) > 0 && strings.Contains(events.Items[0].Message, expected) &&
			d.metric(`davit_failed_predictions_total{act="purchase"}`) == 1 && d.metric(`davit_hold_offs{act="purchase",node_group="a"}`) == 1
	})
	d.until("the useless node to go", func() bool { return len(w.nodes()) == 0 })
	d.Stop(t)

	d = w.start()
	d.ponder()
	if bought := w.cloud.bought(); bought != 1 {
		t.Errorf("bought %d machines, want 1", bought)
	}
	explain := kubetest.Run(t, kubetest.Build(t, "./cmd/davit"), "explain", "--live", "group/a", "--kubeconfig="+w.stock, "--namespace="+w.namespace,
		"--cloud-provider=externalgrpc", "--cloud-config="+w.file("grpc.yaml", w.cloud.config()))
	if code := explain.Wait(t); code != 0 || !strings.Contains(explain.Output(), expected) {
		t.Errorf("explain exits with %d, and says:\n%s", code, explain.Output())
	}
}
