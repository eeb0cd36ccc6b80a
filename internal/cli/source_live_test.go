package cli_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/cli"
	"github.com/davit/davit/internal/explain"
	"github.com/davit/davit/internal/kubetest"
	"github.com/davit/davit/internal/report"
)

const previewedNode = `---
{apiVersion: v1, kind: Node, metadata: {name: %s, labels: {eks.amazonaws.com/nodegroup: %s}}, spec: {taints: [%s]},
 status: {allocatable: {cpu: "4", memory: 16Gi, pods: "110"}, conditions: [{type: Ready, status: "True"}]}}
`

const previewedWorkload = `---
{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: web, namespace: default}, spec: {replicas: %d, selector: {matchLabels: {app: web}},
 template: {metadata: {labels: {app: web}}, spec: {nodeSelector: {eks.amazonaws.com/nodegroup: busy}, containers: [{name: c, image: c}]}}}}
`

const previewedExtras = `---
{apiVersion: v1, kind: LimitRange, metadata: {name: three, namespace: default}, spec: {limits: [{type: Container, defaultRequest: {cpu: "3"}}]}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: cluster-autoscaler-status, namespace: kube-system, annotations: {davit.dev/backoffs:
 '{"version": 1, "groups": {"idle": {"failed": "%s", "until": "%s", "code": "OutOfStock", "message": "none left"}}}'}}}
`

func previewLive[T any](t *testing.T, kubeconfig, stdin string, args ...string) (result T) {
	t.Helper()
	var stdout, stderr bytes.Buffer
	code := cli.Execute(t.Context(), append(args, "--kubeconfig", kubeconfig, "-o", "json"), strings.NewReader(stdin), &stdout, &stderr)
	if err := json.Unmarshal(stdout.Bytes(), &result); code != 0 || err != nil {
		t.Fatalf("davit %v: exit code %d, %v\n%s", args, code, err, &stderr)
	}
	return result
}

func TestPreviewsOfALiveCluster(t *testing.T) {
	c := kubetest.Start(t, kubetest.Options{Scheduler: true, Controllers: []string{"replicaset"}})
	c.StartKubelets(t, kubetest.KubeletOptions{})
	since := time.Now().Add(-time.Minute).Truncate(time.Second)
	c.Apply(t, fmt.Sprintf(previewedExtras, since.Format(time.RFC3339), since.Add(20*time.Minute).Format(time.RFC3339))+
		fmt.Sprintf(previewedNode, "busy-1", "busy", "")+
		fmt.Sprintf(previewedNode, "idle-1", "idle", fmt.Sprintf(`{key: DeletionCandidateOfClusterAutoscaler, value: "%d", effect: PreferNoSchedule}`, since.Unix()))+
		fmt.Sprintf(previewedWorkload, 3))
	stock := c.StockKubeconfig(t)

	kubetest.Retry(t, "a plan for the two pods that wait, under the stock role", func() error {
		p := previewLive[report.Plan](t, stock, "", "plan")
		if len(p.ScaleUp) != 1 || p.ScaleUp[0].Group != "busy" || p.ScaleUp[0].To != 3 || len(p.ScaleDown) != 1 || p.Waiting.Total != 2 {
			return fmt.Errorf("got %+v", p)
		}
		return nil
	})
	if e := previewLive[explain.Explanation](t, stock, "", "explain", "node/idle-1"); !e.Due.Equal(since.Add(10 * time.Minute)) {
		t.Errorf("the soft taint does not date the removal: %+v", e)
	}
	if e := previewLive[explain.Explanation](t, stock, "", "explain", "group/idle"); e.Status != "closed" || !strings.Contains(e.Summary, "none left") {
		t.Errorf("the controller's backoff is not shown: %+v", e)
	}

	// The file's five replicas include the three that exist, and the live LimitRange sizes the others.
	p := previewLive[report.Plan](t, c.Kubeconfig, fmt.Sprintf(previewedWorkload, 5), "plan", "-f", "-")
	if diff := cmp.Diff(report.Waiting{Total: 4, OnNewNodes: 4}, p.Waiting); diff != "" || p.ScaleUp[0].To != 5 {
		t.Errorf("%s%+v", diff, p.ScaleUp)
	}
	if pods, err := c.Client.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{}); err != nil || len(pods.Items) != 3 {
		t.Errorf("a preview changed the cluster: %v", err)
	}
}
