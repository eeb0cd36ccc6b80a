package cli_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/cli"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/history"
	"github.com/davit/davit/internal/plan/disrupt"
	"github.com/davit/davit/internal/plan/scaleup"
	"github.com/davit/davit/internal/reason"
)

// dumpedStatus has a purchase that failed a day ago, a node removed an hour ago, and a drain that a kill cut short then.
func dumpedStatus(t *testing.T, namespace string) string {
	r, now := history.NewRecorder(false), time.Now()
	r.Acted(engine.Action{Kind: engine.Grew, Time: now.Add(-24 * time.Hour), Err: errors.New("no\x1b[2J\nquota"),
		ScaleUp: &scaleup.ScaleUp{Group: "zone/gpu", To: 2, Reason: reason.Reason{Text: "for a pod"}, Pods: []*cluster.Pod{{Shape: &cluster.Shape{Namespace: "ml"}, Name: "train"}}}})
	for _, a := range []struct {
		kind engine.ActionKind
		node string
	}{{engine.Removed, "idle-7"}, {engine.RemovalBegan, "idle-8"}} {
		r.Acted(engine.Action{Kind: a.kind, Time: now.Add(-time.Hour),
			Removal: &disrupt.Removal{Node: &cluster.Node{Name: a.node}, Group: "idle", Reason: reason.Reason{Text: "it is empty"}}})
	}
	status := &corev1.ConfigMap{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}, ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "status"}}
	if err := r.Store(status); err != nil {
		t.Fatal(err)
	}
	text, err := json.Marshal(status)
	if err != nil {
		t.Fatal(err)
	}
	return "---\n" + string(text) + "\n"
}

func TestHistoryOfADump(t *testing.T) {
	node := fmt.Sprintf(previewedNode, "idle-1", "idle", "")
	one := node + dumpedStatus(t, "a")
	two := one + dumpedStatus(t, "b")
	for _, c := range []struct {
		args, stdin string
		code        int
		want        string
		unwanted    string
	}{
		{"history", one, 0, `failed   for a pod; no\x1b[2J\nquota`, "\x1b"},
		{"history group/zone/gpu", one, 0, "Grow zone/gpu from 0 to 2", "idle"},
		{"history pod/ml/train", one, 0, "Grow zone/gpu", "idle"},
		{"history node idle-8", one, 0, "unknown  it is empty; it was under way at", "idle-7"},
		{"history --since=2h", one, 0, "Remove idle-7 from idle", "Grow"},
		{"history --since=30m", one, 0, "No decisions are on record since ", "idle"},
		{"history --since=2001-01-02T15:04:05Z -o json", one, 0, `"what": "Grow zone/gpu from 0 to 2"`, "\x1b"},
		{"history node/other", one, 0, "No decisions are on record for node other.", "TIME"},
		{"history node/other -o json", one, 0, `"decisions": []`, "No decisions"},
		{"history --namespace=b", two, 0, "Remove idle-7", "davit:"},
		{"history", two, 2, "choose one with --namespace", "TIME"},
		{"history", node, 2, "no status ConfigMap with a history", "TIME"},
		{"history --since=2d", one, 2, "such as 90m or 48h", "TIME"},
		{"history --since=-1h", one, 2, "above zero", "TIME"},
		{"history idle-7", one, 2, "node/NAME", "TIME"},
		{"explain node/idle-7", one, 0, "Node idle-7 was removed by davit: it is empty.", "audit"},
		{"explain node/idle-8 -o json", one, 0, "Node idle-8 has gone, and davit had begun to remove it", "was removed"},
		{"explain node/idle-9", one, 2, `there is no node "idle-9"`, "gone"},
	} {
		var out bytes.Buffer
		code := cli.Execute(t.Context(), strings.Fields(c.args+" -f -"), strings.NewReader(c.stdin), &out, &out)
		if got := out.String(); code != c.code || !strings.Contains(got, c.want) || strings.Contains(got, c.unwanted) {
			t.Errorf("davit %s: exit code %d, want %d with %q and no %q:\n%s", c.args, code, c.code, c.want, c.unwanted, got)
		}
	}
}
