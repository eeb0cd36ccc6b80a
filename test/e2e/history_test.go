package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/history"
	"github.com/davit/davit/internal/kubetest"
	"github.com/davit/davit/provider"
)

// recorded waits until the stored history has just one line for each pattern, and wants the command to list the same.
func (w *world) recorded(patterns ...string) {
	w.Helper()
	want := regexp.MustCompile("^" + strings.Join(patterns, "\n") + "\n$")
	match := func(entries []history.Entry) error {
		got := ""
		for _, e := range entries {
			got += fmt.Sprintf("%s: %s: %s\n", e.What(), e.Outcome, e.Story())
		}
		if !want.MatchString(got) {
			return fmt.Errorf("got:\n%swant:\n%s", got, want)
		}
		return nil
	}
	kubetest.Retry(w, "the history", func() error {
		h, err := history.Read(w.statusMap())
		return errors.Join(err, match(h.Entries))
	})
	var listed struct{ Decisions []history.Entry }
	check(w, json.Unmarshal([]byte(w.order(0, []string{"history", "-o", "json"})), &listed))
	check(w, match(listed.Decisions))
}

func TestHistoryOutlastsAKillAndAChangeOfLeader(t *testing.T) {
	const drain, purchase = `Remove a-1 from a: %s: .*requested.*; evicted 2 pods \(.*web-0.*\)`, `Grow b from 0 to 1: %s: for pod .*/batch-.*`
	w := newWorld(t, group("a", 2), priced(group("b", 0), "16", 1))
	first := w.midDrain("--leader-elect")
	w.cloud.setBoot(never)
	w.queue(newApp("batch", "15"), 1)
	first.until("the order", func() bool { return w.cloud.bought() == 1 })
	w.recorded(fmt.Sprintf(drain, "underWay"), fmt.Sprintf(purchase, "underWay"))
	first.Kill()
	check(w, w.Client.CoordinationV1().Leases(w.namespace).Delete(background, "cluster-autoscaler", metav1.DeleteOptions{})) // spares the wait for it to run out

	second := w.start("--leader-elect")
	second.says("msg=watching")
	third := w.start("--leader-elect", "--dashboard")
	w.unstall("web-0")
	w.cloud.setBoot(nil)
	done := []string{fmt.Sprintf(drain, "done"), fmt.Sprintf(purchase, "done") + `; 1 node \(b-new-1\) ready after .*`}
	w.recorded(done...)
	w.until("the node to go", func() bool { return len(w.nodes()) == 2 && len(w.running("batch")) == 1 })
	second.Stop(t)
	w.order(0, []string{"explain", "node/a-1"}, "Node a-1 was removed by davit: ", "evicted 2 pods")

	third.until("a plan on the page", func() bool {
		status, _ := third.request(http.MethodGet, "/api/overview")
		return status == http.StatusOK
	})
	for path, want := range map[string]string{"/api/decisions": "Remove a-1 from a", "/api/explain?subject=node/a-1": `"status":"gone"`} {
		_, body := third.request(http.MethodGet, path)
		w.wantWords(body, want)
	}

	spot := w.running("batch")[0].Spec.NodeName
	w.cloud.edit("b", func(g *provider.Group) { g.Target, g.Max, g.Instances = 0, 0, nil })
	w.recorded(append(done, "Lost "+spot+" from b: gone: davit did not remove it.*")...)
	w.order(0, []string{"explain", "node/" + spot}, "has gone: davit did not remove it", "Grow b from 0 to 1")
	w.order(2, []string{"explain", "node/never"}, `there is no node "never"`)
}

func TestUnreadableHistoryStopsNothing(t *testing.T) {
	w := newWorld(t, group("a", 0))
	w.order(0, []string{"history"}, "No decisions are on record.", "there is no history in ConfigMap "+w.namespace)
	spoilt, err := w.Client.CoreV1().ConfigMaps(w.namespace).Create(background, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: statusName},
		BinaryData: map[string][]byte{"history.json.gz": []byte("this is not a history")}}, metav1.CreateOptions{})
	check(w, err)
	w.order(1, []string{"history"}, statusName, "history.json.gz", "invalid header")
	w.queue(big("web"), 1)

	dry := w.start("--dry-run", "--dashboard")
	dry.says("would scale up")
	_, body := dry.request(http.MethodGet, "/api/decisions")
	w.wantWords(body, "Grow a from 0 to 1", `"dryRun":true`)
	dry.Stop(t)
	if now := w.statusMap(); now.ResourceVersion != spoilt.ResourceVersion {
		t.Errorf("a dry run wrote %v", now)
	}

	d := w.start("--scan-interval=1h") // so no routine write brings the history
	d.says("starting a new history")
	d.until("the old one to be set aside", func() bool { return string(w.statusMap().BinaryData["history.unreadable"]) == "this is not a history" })
	const purchase = "Grow a from 0 to 1: done: .*"
	w.recorded(purchase)
	w.obeyed("pause", "scale-down", "--reason=a test")
	w.obeyed("resume")
	w.recorded(purchase, "Pause scale-down: done: by .*: a test; it lasted .*", "Resume scale-down: done: .*")
}
