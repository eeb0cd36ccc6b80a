package e2e

import (
	"context"
	"fmt"
	"net/http"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/kubetest"
	"github.com/davit/davit/provider"
)

// cordon is an administrator's, and must outlast davit.
func (w *world) cordon(node string) {
	w.cordoned = node
	w.editNode(node, func(n *corev1.Node) { n.Spec.Unschedulable = true })
}

func (d *davit) awaitRelease(node string) {
	d.w.Helper()
	d.until("the drain to fail", func() bool {
		return d.metric(`davit_actions_total{action="scaleDown",reason="underutilized",result="failed"}`) > 0
	})
	d.until("node "+node+" to be given back", func() bool { return !marked(d.w.node(node)) })
}

// davit's watch on pods is silent, so only a fresh read can find the pod.
func TestLateBinding(t *testing.T) {
	t.Parallel()
	for name, read := range map[string]int32{"before the drain": 1, "between the drain and the deletion": 2} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, group("a", 1))
			var reads atomic.Int32
			lifted := make(chan struct{})
			d := w.start(w.through(func(reply http.ResponseWriter, r *http.Request) bool {
				if strings.Contains(r.URL.Query().Get("fieldSelector"), "spec.nodeName=a-0") && reads.Add(1) == read {
					if err := w.bind(small("late").annotated(cluster.SafeToEvictAnnotation, "false"), "late", "a-0"); err != nil {
						t.Error(err)
					}
				}
				return kubetest.Watches(r, "pods") && kubetest.Silence(reply, r, lifted)
			}))
			d.says("/late")
			close(lifted)
			d.finish(outcome{sizes: sizes{"a": 1}})
			w.wantEvicted()
		})
	}
}

func TestEvictionsThatTheAPIWillRefuse(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		forbid func(*world)
		reason string
	}{
		"two budgets cover a pod":       {func(w *world) { w.budget("one", "db"); w.budget("two", "db") }, "covered by budgets one and two"},
		"an admission policy denies it": {(*world).denyEviction, "the database stays"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, group("a", 2))
			w.underuse()
			w.place(small("db"), "a-1")
			c.forbid(w)
			d := w.start("--max-bulk-soft-taint-count=0", w.through(func(_ http.ResponseWriter, r *http.Request) bool {
				if r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/nodes/") {
					t.Errorf("the drain began: PUT %s", r.URL.Path)
				}
				return false
			}))
			d.says(c.reason)
			d.finish(outcome{sizes: sizes{"a": 2}})
			w.wantEvicted()
		})
	}
}

func (w *world) denyEviction() {
	w.Apply(w, fmt.Sprintf(`apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}]
  validations: [{expression: "request.namespace != '%[1]s' || request.name != 'db-0'", message: the database stays}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}`, w.namespace))
	w.until("the policy to take effect", func() bool {
		return w.Client.CoreV1().Pods(w.namespace).EvictV1(background, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: "db-0"},
			DeleteOptions: &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}}) != nil
	})
}

// blockHalfway lets one of a-1's pods go, and no more: its replacement does not start until unblock.
func (w *world) blockHalfway() (unblock func()) {
	w.underuse()
	w.budget("web", "web")
	w.scheduler.Kill()
	return w.startScheduler
}

func TestADrainStopsWhenAReplacementDoesNotCome(t *testing.T) {
	w := newWorld(t, group("a", 2))
	unblock := w.blockHalfway()
	d := w.start()
	d.awaitRelease("a-1")
	if evicted, cordoned := w.evicted(), w.node("a-1").Spec.Unschedulable; len(evicted) != 1 || cordoned {
		t.Errorf("evicted %v and left the cordon at %v, want one pod and no cordon", evicted, cordoned)
	}
	unblock()
	d.finish(outcome{sizes: sizes{"a": 1}})
}

func TestADrainGoesOnOnceItsFirstReplacementRuns(t *testing.T) {
	w := newWorld(t, group("a", 2))
	unblock := w.blockHalfway()
	d := w.start("--max-pod-eviction-time=1h", "--scale-down-delay-after-failure=1h")
	d.until("the first eviction", func() bool { return len(w.evicted()) == 1 })
	d.ponder()
	unblock()
	d.finish(outcome{sizes: sizes{"a": 1}})
	w.wantEvicted("web-0", "web-1")
}

func TestAnAdministratorsCordonAndTaintSurviveAFailedDrain(t *testing.T) {
	w := newWorld(t, group("a", 2))
	unblock := w.blockHalfway()
	w.cordon("a-1")
	w.editNode("a-1", func(n *corev1.Node) {
		n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: "example.com/repair", Effect: corev1.TaintEffectPreferNoSchedule})
	})
	d := w.start()
	d.awaitRelease("a-1")
	w.spare("a-1")
	unblock()
	d.finish(outcome{sizes: sizes{"a": 2}})
	if !tainted(w.node("a-1"), "example.com/repair") {
		t.Error("the administrator's taint is gone")
	}
}

func TestPendingPodCallsOffARemoval(t *testing.T) {
	w := newWorld(t, group("a", 1))
	d := w.start("--node-delete-delay-after-taint=1h")
	d.until("the taint", func() bool { return tainted(w.node("a-0"), cluster.RemovalTaint) })
	w.submit(big("web"), 1)
	d.finish(outcome{sizes: sizes{"a": 1}})
}

func TestOptingOutInMidDrainKeepsTheNode(t *testing.T) {
	w := newWorld(t, group("a", 2))
	d := w.midDrain()
	w.spare("a-1")
	w.unstall("web-0")
	d.finish(outcome{sizes: sizes{"a": 2}})
}

func TestNewNodeWaitsForASlowScheduler(t *testing.T) {
	w := newWorld(t, group("a", 0))
	w.queue(big("web"), 1)
	w.scheduler.Kill()
	d := w.start()
	d.until("a ready node", func() bool { return d.metric(`cluster_autoscaler_nodes_count{state="ready"}`) == 1 })
	d.ponder()
	w.startScheduler()
	d.finish(outcome{sizes{"a": 1}, 1})
}

func TestLimitsCountRemovalsInFlight(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		minimum int
		flags   []string
	}{"the cluster's cores": {0, []string{"--cores-total=16:1000"}}, "the group's minimum": {4, nil}} {
		t.Run(name, func(t *testing.T) {
			a := group("a", 5)
			a.Min = c.minimum
			newWorld(t, a).start(c.flags...).finish(outcome{sizes: sizes{"a": 4}})
		})
	}
}

func TestMachineThatLaunchesAsItIsWithdrawn(t *testing.T) {
	w := newWorld(t, group("a", 1))
	w.place(big("web"), "a-0")
	w.cloud.edit("a", func(g *provider.Group) { g.Target++ })
	w.cloud.inject(decrease, firstCalls(1, func(_ context.Context, _ any, serve func() (any, error)) (any, error) {
		w.cloud.edit("a", func(g *provider.Group) { g.Instances = append(g.Instances, provider.Instance{ID: "fake://a/late"}) })
		kubetest.Eventually(t, "its node", func() bool { return len(w.nodes()) == 2 })
		if err := w.bind(big("late"), "late", "a-late"); err != nil {
			t.Error(err)
		}
		return serve()
	}))
	d := w.start("--max-node-provision-time=2s", "--scale-down-unneeded-time=1h")
	d.until("the withdrawal", func() bool { return w.cloud.called(decrease) > 0 })
	d.finish(outcome{sizes: sizes{"a": 2}})
}

func TestUnfilledCapacityIsWithdrawn(t *testing.T) {
	w := newWorld(t, group("a", 1))
	w.place(big("web"), "a-0")
	w.cloud.edit("a", func(g *provider.Group) { g.Target += 2 })
	w.start("--max-node-provision-time=1s").finish(outcome{sizes: sizes{"a": 1}})
}

// davit's watch on nodes is silent, so only a fresh read can find the node.
func TestOverdueMachineThatRegistersAtTheLastMoment(t *testing.T) {
	w := newWorld(t, group("a", 0))
	w.cloud.setBoot(never)
	check(t, w.cloud.fake.Grow(background, "a", 0, 1))
	var watching atomic.Bool
	var register sync.Once
	lifted := make(chan struct{})
	d := w.start("--max-node-provision-time=1s", "--scale-down-unneeded-time=1h", w.through(func(reply http.ResponseWriter, r *http.Request) bool {
		if kubetest.Watches(r, "nodes") {
			watching.Store(true)
			return kubetest.Silence(reply, r, lifted)
		}
		if path.Base(r.URL.Path) == "nodes" && watching.Load() {
			register.Do(func() {
				w.cloud.setBoot(nil)
				kubetest.Eventually(t, "its node", func() bool { return len(w.nodes()) == 1 })
			})
		}
		return false
	}))
	d.says("the watch has not brought what a fresh read shows")
	close(lifted)
	d.finish(outcome{sizes: sizes{"a": 1}})
}

func TestInstanceIDsThatMatchNoNode(t *testing.T) {
	w := newWorld(t, group("a", 0))
	w.cloud.setBoot(func(n *corev1.Node) bool {
		n.Spec.ProviderID = "other:///zone-1/i-0123"
		return true
	})
	check(t, w.cloud.fake.Grow(background, "a", 0, 1))
	w.submit(big("web"), 1)
	w.until("the pod to run", func() bool { return len(w.running("web")) == 1 })
	d := w.start("--max-node-provision-time=1s")
	d.says("fake://a/new-1")
	d.says("other:///zone-1/i-0123")
	d.finish(outcome{sizes: sizes{"a": 1}})
}

func TestNothingChangesStateOverHTTP(t *testing.T) {
	w := newWorld(t, group("a", 0))
	d := w.start("--dashboard", "--profiling", "--debugging-snapshot-enabled")
	d.ponder()
	for _, page := range []string{"/", "/api/overview", "/metrics", "/health-check", "/snapshotz", "/debug/pprof/"} {
		for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
			if status, _ := d.request(method, page); status != http.StatusMethodNotAllowed {
				t.Errorf("%s %s gave %d", method, page, status)
			}
		}
	}
	d.finish(outcome{})
}
