package e2e

import (
	"context"
	"encoding/json"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/kubetest"
	"github.com/davit/davit/internal/pause"
)

const statusName = "cluster-autoscaler-status"

// order runs a command under Cluster Autoscaler's role, unless it names a kubeconfig, and wants an exit code and some words of it.
func (w *world) order(code int, args []string, words ...string) string {
	w.Helper()
	cmd := exec.CommandContext(w.Context(), kubetest.Build(w, "./cmd/davit"), slices.Insert(args, 1, "--kubeconfig="+w.stock, "--namespace="+w.namespace)...)
	out, _ := cmd.CombinedOutput()
	if got := cmd.ProcessState.ExitCode(); got != code {
		w.Fatalf("davit %v exits with %d, want %d:\n%s", args, got, code, out)
	}
	w.wantWords(string(out), words...)
	return string(out)
}

// obeyed gives an order that the running davit must answer.
func (w *world) obeyed(args ...string) (result struct{ Pauses pause.List }) {
	w.Helper()
	check(w, json.Unmarshal([]byte(w.order(0, append(args, "--timeout=2m", "-o", "json"), `"takenUp": true`)), &result))
	return result
}

func (w *world) wantWords(text string, words ...string) {
	w.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			w.Errorf("want %q in:\n%s", word, text)
		}
	}
}

func (w *world) statusMap() *corev1.ConfigMap {
	object, _ := w.Client.CoreV1().ConfigMaps(w.namespace).Get(background, statusName, metav1.GetOptions{})
	return object
}

func TestAPauseCallsOffADrainShowsEverywhereAndOutlastsAKill(t *testing.T) {
	w := newWorld(t, group("a", 2))
	d := w.midDrain()
	d.until("the replacements to run", func() bool { return len(w.running("web")) == 2 })
	w.obeyed("pause", "--reason=etcd\x1b upgrade")
	w.wantWords(w.statusMap().Data["status"], "all scaling is paused by system:serviceaccount:", "upgrade", "status: Paused")
	if got := d.metric(`davit_paused{subject="all"}`); got != 1 {
		t.Errorf("davit_paused is %v", got)
	}
	d.until("the node to be given back", func() bool { return !marked(w.node("a-1")) && !w.node("a-1").Spec.Unschedulable })
	d.says("msg=paused subject=all")
	d.until("the event", func() bool {
		events, err := w.Client.CoreV1().Events(w.namespace).List(background, metav1.ListOptions{FieldSelector: "reason=Paused"})
		return err == nil && len(events.Items) > 0
	})
	w.unstall("web-0")

	// Cluster Autoscaler deletes the ConfigMap when it stops.
	check(t, w.Client.CoreV1().ConfigMaps(w.namespace).Delete(background, statusName, metav1.DeleteOptions{}))
	d.until("the pause to be stored again", func() bool { return strings.Contains(w.statusMap().Annotations[pause.Annotation], "upgrade") })
	d.Kill()
	cloud := []string{"--cloud-provider=externalgrpc", "--cloud-config=" + w.file("grpc.yaml", w.cloud.config())}
	w.order(0, append([]string{"doctor", "--leader-elect=false"}, cloud...), "scaling is paused", "upgrade", "davit resume")

	// Node a-1 is empty at first, and then one pod is left over.
	d = w.start()
	d.ponder()
	w.submit(newApp("vast", "3500m"), 2)
	d.says("no group can take pod")
	d.until("the other pod to run", func() bool { return len(w.running("vast")) == 1 })
	d.ponder()
	if len(w.cloud.removed())+w.cloud.bought()+len(w.bearing(cluster.RemovalTaint)) > 0 {
		t.Fatalf("while paused, it removed %v, bought %v and tainted %v", w.cloud.removed(), w.cloud.ordered(), w.bearing(cluster.RemovalTaint))
	}
	waiting := keep(w.pods("vast"), func(p corev1.Pod) bool { return p.Spec.NodeName == "" })[0]
	for _, args := range [][]string{{"plan"}, {"explain", "group/a"}, {"explain", "node/a-1"}, {"explain", "pod/" + w.namespace + "/" + waiting.Name}} {
		w.order(0, append(args, cloud...), "scaling is paused", "upgrade", "davit resume")
	}

	if left := w.obeyed("resume", "scale-up").Pauses; len(left) != 1 || left[0].Subject != pause.ScaleDown {
		t.Errorf("the pauses left are %v", left)
	}
	d.until("the pods to run", func() bool { return len(w.running("vast")) == 2 })
	bought := w.cloud.bought()
	w.scale("vast", 0)
	w.obeyed("resume")
	d.finish(outcome{sizes{"a": 1}, bought})
}

func TestResumingAGroupEndsItsBackoffOnce(t *testing.T) {
	w := newWorld(t, group("a", 0))
	w.cloud.inject(increase, firstCalls(2, func(_ context.Context, _ any, _ func() (any, error)) (any, error) {
		return nil, status.Error(codes.Internal, "no quota")
	}))
	w.queue(big("web"), 1)
	start := func() *davit {
		return w.start("--initial-node-group-backoff-duration=1h", "--max-node-group-backoff-duration=1h")
	}
	d := start()
	savedBackoff := func() string { return w.statusMap().Annotations["davit.dev/backoffs"] }
	d.until("the backoff", func() bool { return strings.Contains(savedBackoff(), "no quota") })
	first := savedBackoff()
	w.order(2, []string{"resume", "group/aa"}, `there is no group "aa"; did you mean group/a?`)
	w.obeyed("resume", "group/a")
	d.until("the second backoff", func() bool { return savedBackoff() != first && strings.Contains(savedBackoff(), "no quota") })
	d.Kill()
	d = start()
	d.ponder()
	if tries := w.cloud.called(increase); tries != 2 {
		t.Fatalf("%d tries after one resume, want 2", tries)
	}
	w.obeyed("resume", "group", "a")
	d.finish(outcome{sizes{"a": 1}, 1})
}

func TestPausesThatNoDavitAnswersOrCanRead(t *testing.T) {
	w := newWorld(t, group("a", 0))
	w.queue(big("web"), 1)
	for words, args := range map[string][]string{
		"above zero":         {"pause", "--for=0s"},
		"--for=-1m0s":        {"pause", "--for=-1m"},
		"is not scale-up":    {"pause", "node/a-0"},
		"one subject":        {"resume", "scale-up", "scale-down"},
		"the most is 500":    {"pause", "--reason=" + strings.Repeat("é", 501)},
		"--dry-run":          {"pause", "--dry-run"},
		`"group/" is not sc`: {"resume", "group/"},
	} {
		w.order(2, args, words)
	}
	w.order(1, []string{"pause", "group/a", "--timeout=1ms"}, "found no running davit")

	// It is stored all the same, and needs no status to be written.
	d := w.start("--write-status-configmap=false")
	d.ponder()
	if got := d.metric(`davit_paused{subject="group/a"}`); got != 1 || w.cloud.bought() > 0 {
		t.Fatalf("davit_paused is %v, and it bought %v", got, w.cloud.ordered())
	}
	d.Kill()
	w.order(0, []string{"pause", "scale-down", "--timeout=1ms"}, "no running davit has taken this up", "the next to lead reads it")

	object := w.statusMap()
	object.Annotations[pause.Annotation] = `{"version":2}`
	_, err := w.Client.CoreV1().ConfigMaps(w.namespace).Update(background, object, metav1.UpdateOptions{})
	check(t, err)
	d = w.start("--scan-interval=1h")
	d.says("the stored pauses cannot be read")
	d.says("no group can take pod")
	w.order(1, []string{"pause", "scale-up"}, "version 2", "davit resume")

	// Neither a resume nor the end of a pause waits for a scan.
	w.obeyed("resume")
	d.until("the pod to run", func() bool { return len(w.running("web")) == 1 })
	w.obeyed("pause", "scale-up", "--for=5s")
	w.scale("web", 2)
	d.until("the pause to run out", func() bool { return len(w.running("web")) == 2 && d.metric(`davit_paused{subject="scale-up"}`) == 0 })
}
