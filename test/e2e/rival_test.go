package e2e

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/kubetest"
	"github.com/davit/davit/internal/statusmap"
)

// elsewhere makes a second namespace, whose ConfigMaps go when the test ends.
func (w *world) elsewhere() string {
	name := w.namespace + "-other"
	w.Apply(w, "apiVersion: v1\nkind: Namespace\nmetadata: {name: "+name+"}")
	w.Cleanup(func() {
		check(w, w.Client.CoreV1().ConfigMaps(name).DeleteCollection(background, metav1.DeleteOptions{}, metav1.ListOptions{}))
	})
	return name
}

func (w *world) holdLease(namespace, name, holder string) {
	w.Apply(w, fmt.Sprintf("apiVersion: coordination.k8s.io/v1\nkind: Lease\nmetadata: {name: %s, namespace: %s}\n"+
		"spec: {holderIdentity: %q, leaseDurationSeconds: 3600, renewTime: %q}", name, namespace, holder, time.Now().UTC().Format(metav1.RFC3339Micro)))
}

func (w *world) writeStatus(namespace, name, group string) error {
	return statusmap.Ref{Namespace: namespace, Name: name}.Edit(background, w.Client, func(object *corev1.ConfigMap) error {
		now := time.Now().Format(statusmap.TimeLayout)
		metav1.SetMetaDataAnnotation(&object.ObjectMeta, statusmap.UpdatedAnnotation, now)
		object.Data = map[string]string{"status": fmt.Sprintf("time: %s\nautoscalerStatus: Running\nnodeGroups:\n- name: %s\n", now, group)}
		return nil
	})
}

// playAutoscaler keeps up a status as Cluster Autoscaler does, and like it deletes that when stopped.
func (w *world) playAutoscaler(namespace, name, group string) (stop func()) {
	check(w, w.writeStatus(namespace, name, group))
	ctx, cancel := context.WithCancel(background)
	var writing sync.WaitGroup
	writing.Go(func() { wait.Until(func() { _ = w.writeStatus(namespace, name, group) }, time.Second, ctx.Done()) })
	stop = sync.OnceFunc(func() {
		cancel()
		writing.Wait()
		check(w, w.Client.CoreV1().ConfigMaps(namespace).Delete(background, name, metav1.DeleteOptions{}))
	})
	w.Cleanup(stop)
	return stop
}

// beginDrain marks a node as Cluster Autoscaler does.
func (w *world) beginDrain(node string) {
	w.editNode(node, func(n *corev1.Node) {
		n.Spec.Unschedulable = true
		n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: cluster.RemovalTaint, Value: strconv.FormatInt(time.Now().Unix(), 10), Effect: corev1.TaintEffectNoSchedule})
	})
}

// consult runs a command under the stock role, against the world's cloud.
func (w *world) consult(args ...string) (output string, code int) {
	p := kubetest.Run(w, kubetest.Build(w, "./cmd/davit"), slices.Concat(args[:1], []string{"--kubeconfig=" + w.stock, "--namespace=" + w.namespace,
		"--cloud-provider=externalgrpc", "--cloud-config=" + w.file("grpc.yaml", w.cloud.config())}, args[1:])...)
	code = p.Wait(w)
	return p.Output(), code
}

func (w *world) wantIn(text string, wants ...string) {
	w.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			w.Errorf("no %q in:\n%s", want, text)
		}
	}
}

func TestAnotherAutoscalersGroupsAreLeftToIt(t *testing.T) {
	w := newWorld(t, group("a", 2), group("b", 1))
	other := w.elsewhere()
	stop := w.playAutoscaler(other, "report", "A")
	w.spare("a-0")
	db, web := big("db"), big("web")
	db.Spec.NodeSelector = map[string]string{groupLabel: "a"}
	web.Spec.NodeSelector = db.Spec.NodeSelector
	w.place(db, "a-0", "a-1")
	w.beginDrain("a-1")
	w.queue(web, 1)

	d := w.start("--dashboard")
	named := "another autoscaler (with the status ConfigMap " + other + "/report)"
	d.says(named + " runs on the same groups (a)")
	d.until("the other group to shrink", func() bool { return len(w.cloud.removed()) == 1 })
	d.ponder()
	if w.cloud.bought() > 0 || !tainted(w.node("a-1"), cluster.RemovalTaint) || d.metric("davit_other_autoscalers") != 1 || d.metric("davit_ceded_groups") != 1 {
		t.Fatalf("davit bought %v, and the other's node has the taints %v", w.cloud.ordered(), w.node("a-1").Spec.Taints)
	}
	_, page := d.request(http.MethodGet, "/api/overview")
	w.wantIn(page, named)
	d.until("explain to know", func() bool {
		output, _ := w.consult("explain", "group/a")
		return strings.Contains(output, "cannot grow: "+named)
	})
	output, code := w.consult("doctor")
	if w.wantIn(output, "FAIL  "+named); code != 1 {
		t.Errorf("doctor's exit code is %d", code)
	}

	stop()
	d.says("the other autoscaler has gone")
	d.finish(outcome{sizes{"a": 3}, 1})
}

func TestADrainIsAllThatShowsOfAnotherAutoscaler(t *testing.T) {
	w := newWorld(t, group("a", 1))
	w.place(big("db"), "a-0")
	d := w.start()
	d.says("msg=watching")
	w.beginDrain("a-0")
	d.says("known only by its removal taints")

	// Other tools use the taint too, and buy nothing for the pods that they evict.
	w.submit(big("web"), 1)
	d.until("the pod to run", func() bool { return len(w.running("web")) == 1 })
	if !tainted(w.node("a-0"), cluster.RemovalTaint) {
		t.Error("its drain was undone")
	}
}

func TestAFreshStatusIsAPredecessorsOnlyIfTheLeaseChangedHands(t *testing.T) {
	t.Run("a lease of any name", func(t *testing.T) {
		w := newWorld(t, group("a", 0))
		w.holdLease(w.namespace, "custom", "")
		check(t, w.writeStatus(w.namespace, "cluster-autoscaler-status", "a"))
		w.queue(big("web"), 1)
		d := w.start("--leader-elect=true", "--leader-elect-resource-name=custom")
		d.finish(outcome{sizes{"a": 1}, 1})
		if strings.Contains(d.Output(), "another autoscaler") {
			t.Errorf("its predecessor was taken for a rival:\n%s", d.Output())
		}
	})
	t.Run("a lease that nobody held", func(t *testing.T) {
		w := newWorld(t, group("a", 0))
		w.queue(big("web"), 1)
		w.playAutoscaler(w.namespace, "cluster-autoscaler-status", "a")
		d := w.start("--leader-elect=true")
		if d.says("giving way to another autoscaler"); w.cloud.bought() > 0 {
			t.Error("davit bought before it gave way")
		}
	})
}

func TestOfTwoDavitsTheFirstActs(t *testing.T) {
	for name, apart := range map[string]func(*world) string{
		"in two namespaces":         func(w *world) string { return "--namespace=" + w.elsewhere() },
		"with one status, no lease": func(*world) string { return "--leader-elect=false" },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, group("a", 0))
			flag := apart(w)
			first := w.start()
			first.says("msg=watching")
			second := w.start(flag)
			second.says("giving way to another autoscaler")
			first.says("stands by while this one does")
			w.submit(big("web"), 1)
			first.until("the pod to run", func() bool { return len(w.running("web")) == 1 })
			if first.Stop(t); strings.Contains(second.Output(), "scaled up") {
				t.Error("both acted")
			}
			w.scale("web", 2)
			second.finish(outcome{sizes{"a": 2}, 2})
		})
	}
}

func TestChartSharesClusterAutoscalersLease(t *testing.T) {
	w := newWorld(t, group("a", 0))
	other := w.elsewhere()
	stop := w.playAutoscaler(other, "cluster-autoscaler-status", "a")
	w.holdLease(other, "cluster-autoscaler", "cluster-autoscaler-0")
	w.queue(big("web"), 1)
	args := w.arguments(w.install(fmt.Sprintf(`{cloudProvider: externalgrpc, cloudConfig: {content: %q}, expanderPriorities: {"10": [a]},
		extraArgs: {%s, namespace: %s, expander: priority, leader-elect-retry-period: 200ms}}`, w.cloud.config(), impatient, other), "davit"))

	// The chart's role finds it from the release's own namespace too.
	output, _ := w.consult("doctor", args[len(args)-1])
	w.wantIn(output, "FAIL  another autoscaler (with the status ConfigMap "+other)
	output, _ = w.consult("doctor", args[len(args)-1], "--namespace="+other)
	w.wantIn(output, "none is on these groups without sharing davit's lease (looked in all namespaces, under the name", "Failures: 0.")

	d := w.launch(args)
	d.says("leader=cluster-autoscaler-0")
	stop()
	w.holdLease(other, "cluster-autoscaler", "")
	d.finish(outcome{sizes{"a": 1}, 1})
	if strings.Contains(d.Output(), "another autoscaler") {
		t.Errorf("its predecessor was taken for a rival:\n%s", d.Output())
	}
}

func TestADryRunReportsWhereTheOtherDiffers(t *testing.T) {
	w := newWorld(t, group("a", 2), priced(group("dear", 0), "16", 1))
	w.playAutoscaler(w.namespace, "cluster-autoscaler-status", "a")
	w.place(big("db"), "a-0")
	w.editNode("a-0", func(n *corev1.Node) { // a soft taint is no drain
		n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: cluster.CandidateTaint, Value: "0", Effect: corev1.TaintEffectPreferNoSchedule})
	})
	d := w.start("--dry-run", "--dashboard")
	d.says("comparing with another autoscaler")
	d.says(`msg="differs: davit would remove node a-1, and the other autoscaler has not" difference=wouldRemove group=a node=a-1 extraHourlyCost=0.2 reason=empty`)

	w.place(big("cache"), "a-1")
	w.cloud.setBoot(never)
	w.queue(big("web"), 1)
	d.says("would scale up")
	check(t, w.cloud.Grow(background, "dear", 0, 1))
	d.says(`bought 1 node in dear, where davit would have bought 1 node in a" difference=otherBought group=dear extraHourlyCost=0.8`)

	w.beginDrain("a-0")
	d.says(`is draining node a-0, which davit would keep" difference=otherDrained group=a node=a-0 extraHourlyCost=-0.2 reason=TooFull why="75% of its cpu`)
	d.until("the metrics and the page", func() bool {
		_, page := d.request(http.MethodGet, "/api/overview")
		return d.metric(`davit_dry_run_differences{kind="otherDrained"}`) == 1 && d.metric("davit_dry_run_extra_hourly_cost") == 0.6 && strings.Contains(page, "which davit would keep")
	})
	d.Stop(t)
	w.wantIn(d.Output(), `msg="final comparison" agreedPurchases=0 agreedDrains=0 otherBought=1 otherDrained=1 `, " wouldRemove=1 extraHourlyCost=0.6 ")
}

func TestADryRunDoesNotEchoTheLeadersDrain(t *testing.T) {
	w := newWorld(t, group("a", 1))
	leader := w.start("--node-delete-delay-after-taint=1h")
	leader.until("the taint", func() bool { return tainted(w.node("a-0"), cluster.RemovalTaint) })
	d := w.start("--dry-run")
	d.until("the drain to be agreed", func() bool { return d.metric(`davit_dry_run_agreements{action="drain"}`) == 1 })
	if d.ponder(); strings.Contains(d.Output(), "would remove") || strings.Contains(leader.Output(), "another autoscaler") {
		t.Error("the dry run took the drain for its own, or the leader took the dry run for a rival")
	}
}
