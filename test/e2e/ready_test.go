package e2e

import (
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/kubetest"
	"github.com/davit/davit/provider/externalgrpc"
)

// probes are the paths from the most lenient to the strictest.
var probes = []string{"/livez", "/health-check", "/readyz"}

// awaitProbes waits until so many of the probes pass and the rest fail, and all give the text.
func (d *davit) awaitProbes(passing int, text string) {
	d.w.Helper()
	for i, probe := range probes {
		d.until(probe+" to say "+text, func() bool {
			code, body := d.request(http.MethodGet, probe)
			return (code == http.StatusOK) == (i < passing) && strings.Contains(body, text)
		})
	}
	if ready := d.metric("davit_ready"); (ready == 1) != (passing == len(probes)) {
		d.w.Errorf("davit_ready is %v while %d probes pass", ready, passing)
	}
}

// elected replicas have a lease that outlasts the test, so it moves only if it is given up.
func elected(flags ...string) []string {
	return append(flags, "--leader-elect", "--leader-elect-lease-duration=1h", "--leader-elect-renew-deadline=1m", "--leader-elect-retry-period=200ms")
}

func (w *world) wantLeaseMoves(want int32) {
	w.Helper()
	lease, err := w.Client.CoordinationV1().Leases(w.namespace).Get(background, "cluster-autoscaler", metav1.GetOptions{})
	check(w, err)
	if got := *lease.Spec.LeaseTransitions; got != want {
		w.Errorf("the lease has changed hands %d times, want %d", got, want)
	}
}

func TestOnlyAReplicaThatCouldLeadIsReady(t *testing.T) {
	w := newWorld(t, group("a", 0))
	leader := w.start(elected()...)
	leader.until("the status to name the group", func() bool {
		object, err := w.Client.CoreV1().ConfigMaps(w.namespace).Get(background, "cluster-autoscaler-status", metav1.GetOptions{})
		return err == nil && strings.Contains(object.Data["status"], "name: a")
	})

	missing := filepath.Join(t.TempDir(), "absent.yaml")
	unfit := map[string]*davit{}
	for cause, flag := range map[string]string{
		"absent.yaml":          "--cloud-config=" + missing,
		"connection refused":   "--cloud-config=" + w.file("closed.yaml", "address: "+kubetest.FreeAddress(t)),
		"lists no node groups": "--cloud-config=" + w.file("empty.yaml", startCloud(t, w.Client, nil).config()),
		"update leases":        "--kubeconfig=" + w.RoleKubeconfig(t, kubetest.Rule("*", "*", "get list watch")),
	} {
		unfit[cause] = w.start(elected(flag)...)
	}
	// Only a fault that cannot pass by itself fails /health-check.
	for cause, passing := range map[string]int{"absent.yaml": 1, "update leases": 1, "connection refused": 2, "lists no node groups": 2} {
		unfit[cause].awaitProbes(passing, cause)
		unfit[cause].says(`msg="not ready to lead"`)
	}

	// Each of these has a provider of its own, so that what it sends can be told from the leader's.
	var mayLead atomic.Bool
	onlyReads := w.through(func(_ http.ResponseWriter, r *http.Request) bool {
		if !mayLead.Load() && r.Method != http.MethodGet && path.Base(r.URL.Path) != "selfsubjectaccessreviews" {
			t.Errorf("a standby sent %s %s", r.Method, r.URL.Path)
		}
		return false
	})
	stock, batched := startCloud(t, w.Client, w.cloud.groups()), startCloud(t, w.Client, w.cloud.groups())
	batched.server.Stop()
	batched.address = kubetest.FreeAddress(t)
	batched.serve((*externalgrpc.Server).Register)
	for c, reads := range map[*cloud][]string{
		stock:   {"Refresh", "NodeGroups", "GPULabel", listInstances, getTarget, getTemplate, getOptions, getPrice},
		batched: {"ListGroups"},
	} {
		d := w.start(elected(onlyReads, "--cloud-config="+w.file("own.yaml", c.config()))...)
		d.awaitProbes(3, "OK")
		d.Stop(t)
		c.locked(func() {
			for method := range c.calls {
				if method != anyMethod && !slices.Contains(reads, method) {
					t.Errorf("a standby called %s", method)
				}
			}
		})
	}

	// The vacant lease waits for a replica that is fit for it, as one with no groups is once the status is old.
	unfit["lists no node groups"].Kill()
	mayLead.Store(true)
	leader.Stop(t)
	cutOff := unfit["connection refused"]
	before := cutOff.metric(cloudErrors)
	cutOff.until("more proofs to fail", func() bool { return cutOff.metric(cloudErrors) > before+2 })
	check(t, os.Rename(w.file("mended.yaml", w.cloud.config()), missing))
	mended := unfit["absent.yaml"]
	mended.says("msg=leading")
	w.queue(big("web"), 1)
	mended.until("the pod to run", func() bool { return len(w.running("web")) == 1 })
	w.wantLeaseMoves(1)
}

func TestReplicasSitOutAFaultOfTheCloud(t *testing.T) {
	w := newWorld(t, group("a", 0))
	w.cloud.inject(anyMethod, failWith(codes.Internal))
	leader := w.start(elected()...)
	leader.awaitProbes(2, "injected by the test")
	w.cloud.inject(anyMethod, nil)
	leader.says("msg=watching")
	config := w.file("grpc.yaml", w.cloud.config())
	standby := w.start(elected("--cloud-config=" + config)...)
	standby.awaitProbes(3, "OK")

	w.cloud.inject(anyMethod, failWith(codes.Internal))
	leader.awaitProbes(3, "injected by the test")
	standby.awaitProbes(2, "injected by the test")
	w.cloud.inject(getTarget, failWith(codes.Internal))
	w.cloud.inject(anyMethod, nil)
	leader.awaitProbes(3, "no node group can be read")
	standby.awaitProbes(2, "no node group can be read")
	w.cloud.inject(getTarget, nil)
	leader.awaitProbes(3, "OK")
	standby.awaitProbes(3, "OK")

	// A fault of the set-up does not pass. With no leader beside it, a replica ends with it.
	check(t, os.Rename(w.file("broken.yaml", "address: ["), config))
	standby.awaitProbes(1, "grpc.yaml")
	leader.Stop(t)
	alone := w.start(elected("--cloud-config=" + config)...)
	if code := alone.Wait(t); code != 1 || !strings.Contains(alone.Output(), "grpc.yaml") {
		t.Errorf("alone with a broken file, davit exited with %d", code)
	}
	w.wantLeaseMoves(0)
}

func TestChartKeepsTheOldPodUntilTheNewCouldLead(t *testing.T) {
	t.Parallel()
	spec := objects[appsv1.Deployment](t, render(t, "{cloudProvider: externalgrpc, cloudConfig: {content: 'address: a:1'}, replicaCount: 1}"), "Deployment")[0].Spec
	if update := spec.Strategy.RollingUpdate; update.MaxUnavailable.String() != "0" || update.MaxSurge.String() != "1" {
		t.Errorf("the strategy is %v", update)
	}
	container := spec.Template.Spec.Containers[0]
	if live, ready := container.LivenessProbe.HTTPGet, container.ReadinessProbe.HTTPGet; live.Path != probes[0] || ready.Path != probes[2] || live.Port != ready.Port {
		t.Errorf("the probes are %v and %v", live, ready)
	}
}
