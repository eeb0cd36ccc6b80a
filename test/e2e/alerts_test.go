package e2e

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/kubetest"
)

const (
	cloudErrors    = `cluster_autoscaler_errors_total{type="cloudProviderError"}`
	failedRemovals = "davit_failed_removals_total"
	oldestDrain    = "davit_oldest_drain_timestamp_seconds"
	oldestPod      = "davit_oldest_waiting_pod_timestamp_seconds"
	unplacedPods   = `davit_waiting_pods{fate="unplaced"}`
)

// twoLives records a davit, kills it, and records the next.
func (w *world) twoLives(series string, flags ...string) (first, second scene) {
	life := func() scene {
		d := w.start(flags...)
		defer d.Kill()
		return d.record(series)
	}
	return life(), life()
}

// restartedAt is a replica that is away for as long as the kubelet may keep it waiting.
func restartedAt(minute int, first, second scene) []target {
	return targets(replica(first.lasting(minute), down(5), second.lasting(1)))
}

func TestAlertsOnReplicas(t *testing.T) {
	w := newWorld(t, group("a", 0))
	first := w.start(elected()...)
	leader := first.record(lastGoodPass)
	second := w.start(elected()...)
	standby := second.record("davit_ready")
	if _, present := standby.after[lastGoodPass]; present {
		t.Error("a sound standby has a time for its last good pass")
	}
	third := w.start("--dry-run")
	dryRun := third.record(lastGoodPass)
	third.Kill()
	first.Stop(t)
	successor := second.record(lastGoodPass)

	w.tell("a leader, a standby and a dry run", story{targets: targets(replica(leader.lasting(1)), replica(standby.lasting(1)), replica(dryRun.lasting(1)))})
	w.tell("a rollout", story{targets: targets(
		replica(leader.lasting(30), down(1), unlisted(1)),
		replica(standby.lasting(29), unlisted(1)),
		replica(unlisted(28), down(1), standby.lasting(3), successor.lasting(1)),
		replica(unlisted(29), down(1), standby.lasting(1)))})
	w.tell("one restart", story{targets: targets(replica(leader.lasting(30), down(2), standby.lasting(1), successor.lasting(1)))})
	w.tell("a dry run alone", story{targets: targets(replica(dryRun.lasting(1)))})

	leaderless := firing{"DavitHasNoLeader": from(6), "DavitStalled": from(6)}
	w.tell("another holds the lease", story{targets: targets(replica(standby.lasting(1))), want: leaderless})
	w.tell("a dry run is no leader", story{targets: targets(replica(standby.lasting(1)), replica(dryRun.lasting(1))), want: leaderless})
	w.tell("nor is that of another install", story{targets: targets(replica(standby.lasting(1)), target{elsewhere, []span{leader.lasting(1)}}), want: leaderless})

	w.tell("a leader that keeps crashing", story{targets: targets(replica(crashLoop(leader, successor)...)),
		want: firing{"DavitHasNoLeader": from(6), "DavitCrashLooping": from(19)}})
	w.tell("a new replica that exits at once", story{targets: targets(replica(leader.lasting(1)), replica(unlisted(10), down(1))),
		want: firing{"DavitReplicaCannotLead": from(21)}})

	healthy := replica(leader.lasting(1))
	w.tell("an install that never had a pod", story{targets: targets(healthy, target{elsewhere, []span{unlisted(1)}}),
		want: firing{"elsewhere/DavitAbsent": from(11)}})
	const ownScraping = "{cloudProvider: aws, prometheusRule: {enabled: true}}"
	w.tell("an install that dies, under rules that name none", story{values: ownScraping,
		targets: targets(healthy, target{elsewhere, []span{leader.lasting(10), down(1)}}),
		want:    firing{"elsewhere/DavitHasNoLeader": from(19), "elsewhere/DavitStalled": from(21), "elsewhere/DavitReplicaCannotLead": from(21)}})
	w.tell("an install that is removed", story{values: ownScraping, targets: targets(healthy, target{elsewhere, []span{leader.lasting(10), unlisted(1)}})})
}

func TestAlertsOnACloudThatIsUnreachable(t *testing.T) {
	w := newWorld(t, group("a", 0))
	first, second := w.twoLives(cloudErrors, "--cloud-config="+w.file("closed.yaml", "address: "+kubetest.FreeAddress(t)))
	if when, present := first.after[lastGoodPass]; !present || when != 0 || first.after[apiErrors] != 0 {
		t.Errorf("the last good pass is at %v (present: %v), with %v errors of the API server", when, present, first.after[apiErrors])
	}
	w.tell("from the start, with restarts by the liveness probe", story{
		targets: targets(replica(first.lasting(21), down(1), second.lasting(21), down(1), first.lasting(21), down(1), second.lasting(1))),
		want:    firing{"DavitStalled": from(6), "DavitHasNoLeader": from(6), "DavitReplicaCannotLead": from(11), "DavitErrors": from(17)}})

	d := w.start()
	healthy := d.record(lastGoodPass)
	w.tell("until it is mended", story{targets: targets(replica(first.lasting(30), healthy.lasting(1))),
		want: firing{"DavitStalled": {6, 29}, "DavitHasNoLeader": {6, 29}, "DavitReplicaCannotLead": {11, 29}, "DavitErrors": {17, 29}}})
	w.tell("only for the new replica of a rollout", story{targets: targets(replica(healthy.lasting(1)), replica(unlisted(10), first.lasting(1))),
		want: firing{"DavitReplicaCannotLead": from(21), "DavitErrors": from(27)}})

	w.cloud.inject(getTarget, failWith(codes.PermissionDenied))
	unreadable := d.record(`davit_groups{state="unreadable"}`)
	w.tell("it lists groups, and refuses to describe them", story{targets: targets(replica(healthy.lasting(10), unreadable.lasting(1))),
		want: firing{"DavitGroupsUnreadable": from(21), "DavitGroupsUnusable": from(41), "DavitSetUpFault": from(71)}})
}

func TestAlertsOnALostAPIServer(t *testing.T) {
	w := newWorld(t, group("a", 0))
	reachable, lose := context.WithCancel(t.Context())
	defer lose()
	proxy := w.through(func(reply http.ResponseWriter, r *http.Request) bool {
		ctx, cut := context.WithCancel(r.Context())
		context.AfterFunc(reachable, cut)
		*r = *r.WithContext(ctx)
		return reachable.Err() != nil && unavailable(reply)
	})
	d := w.start(proxy)
	healthy := d.record(lastGoodPass)
	lose()
	d.says("cannot plan")
	lost := d.record(apiErrors)
	if lost.after[cloudErrors] != 0 {
		t.Errorf("%v errors were put down to the cloud", lost.after[cloudErrors])
	}
	w.tell("under a leader with no lease", story{targets: targets(replica(healthy.lasting(10), lost.lasting(1))),
		want: firing{"DavitStalled": from(21), "DavitErrors": from(27)}})

	d.Kill()
	waiting, again := w.twoLives(processStart, proxy, "--leader-elect")
	w.tell("the leader exits, and waits for it after each restart", story{
		targets: targets(replica(slices.Concat([]span{healthy.lasting(10)}, crashLoop(waiting, again)[:26])...)),
		want:    firing{"DavitHasNoLeader": from(19), "DavitStalled": from(21), "DavitReplicaCannotLead": from(21), "DavitCrashLooping": from(23)}})
}

func TestAlertsOnDrains(t *testing.T) {
	w := newWorld(t, group("a", 2))
	d := w.midDrain()
	stuck := d.record(oldestDrain)
	d.Kill()
	d = w.start()
	resumed := d.record(oldestDrain)
	w.tell("a pod does not stop", story{targets: restartedAt(15, stuck, resumed), want: firing{"DavitDrainStuck": from(31)}})

	w.spare("a-1")
	d.until("the drain to be called off", func() bool { return !marked(w.node("a-1")) && d.metric(oldestDrain) == 0 })
	calledOff := d.record()
	if n := calledOff.after[failedRemovals]; n != 0 {
		t.Errorf("calling a drain off counted as %v failures", n)
	}
	w.tell("a drain of 25 minutes", story{targets: targets(replica(resumed.lasting(25), calledOff.lasting(1)))})
}

func TestAlertsOnNodes(t *testing.T) {
	w := newWorld(t, group("a", 3))
	nodes := []string{"a-0", "a-1", "a-2"}
	w.cloud.inject(deleteNodes, failWith(codes.PermissionDenied))
	for _, node := range nodes {
		w.spare(node)
	}
	d := w.start("--ok-total-unready-count=0", "--unremovable-node-recheck-timeout=1h")
	healthy := d.record(lastGoodPass)
	for _, node := range nodes {
		w.unannotate(node, cluster.ScaleDownDisabledAnnotation)
	}
	d.until("each deletion to fail", func() bool {
		return d.metric(failedRemovals) == 3 && d.metric(cloudErrors) == 3 && d.metric(oldestDrain) == 0
	})
	refused := d.record()
	w.tell("the cloud refuses to delete them", story{targets: targets(replica(healthy.lasting(10), refused.lasting(1))), want: firing{"DavitRemovalsFailing": from(11)}})

	for _, name := range nodes {
		w.annotate(name, kubetest.Manual)
		_, err := w.Client.CoreV1().Nodes().PatchStatus(background, name, []byte(`{"status":{"conditions":[{"type":"Ready","status":"False"}]}}`))
		check(t, err)
	}
	d.until("scaling to stop", func() bool { return d.metric(`cluster_autoscaler_nodes_count{state="unready"}`) == 3 })
	w.tell("they are not ready", story{targets: targets(replica(d.record().lasting(1))), want: firing{"DavitClusterUnhealthy": from(11), "DavitGroupsUnusable": from(31)}})
}

func TestAlertsOnPodsThatWait(t *testing.T) {
	w := newWorld(t, group("a", 0))
	w.cloud.setBoot(never)
	w.queue(big("web"), 1)
	first, second := w.twoLives(`davit_waiting_pods{fate="awaits"}`)
	w.tell("its machine never joins", story{targets: restartedAt(10, first, second), want: firing{"DavitPodsWaiting": from(21)}})

	d := w.start()
	w.cloud.setBoot(nil)
	d.until("the pod to run", func() bool {
		return len(w.running("web")) == 1 && d.metric(lastGoodPass) > 0 && d.metric(oldestPod) == 0
	})
	served := d.record()
	w.tell("it joins after 15 minutes", story{targets: targets(replica(first.lasting(15), served.lasting(1)))})
	d.Kill()

	w.queue(newApp("huge", "100"), 1)
	first, second = w.twoLives(unplacedPods)
	w.tell("no group can take it", story{targets: targets(replica(crashLoop(first, second)...)),
		want: firing{"DavitPodsUnplaced": from(16), "DavitPodsWaiting": from(21), "DavitHasNoLeader": from(6), "DavitCrashLooping": from(19)}})
	w.tell("until a new leader sees it gone", story{targets: targets(replica(first.lasting(30), unlisted(1)), replica(unlisted(30), served.lasting(1))),
		want: firing{"DavitPodsUnplaced": {16, 29}, "DavitPodsWaiting": {21, 29}}})
}

func TestAlertsOnAWrongBelief(t *testing.T) {
	w := newWorld(t, group("a", 0))
	w.cloud.setBoot(func(n *corev1.Node) bool {
		n.Status.Allocatable[corev1.ResourceCPU] = resource.MustParse("2")
		return true
	})
	d := w.start()
	healthy := d.record(lastGoodPass)
	w.submit(big("web"), 1)
	const heldOff = `davit_hold_offs{act="purchase",node_group="a"}`
	d.until("the miss", func() bool { return d.metric(heldOff) > 0 })
	w.scale("web", 0)
	d.until("the pod and the node to go", func() bool { return len(w.nodes()) == 0 && d.metric(oldestPod) == 0 })
	missed := d.record()
	d.Stop(t)
	restored := w.start().record(heldOff)
	w.tell("a template promises too much", story{targets: targets(replica(healthy.lasting(10), missed.lasting(5), down(5), restored.lasting(1))),
		want: firing{"DavitPredictionFailed": from(11)}})
}

func TestAlertsDuringAPause(t *testing.T) {
	// The small group refuses the pod for a reason of its own.
	w := newWorld(t, group("a", 0), priced(group("small", 0), "1", 0.1))
	d := w.start()
	healthy := d.record(lastGoodPass)
	pause := kubetest.Run(t, kubetest.Build(t, "./cmd/davit"), "pause", "--kubeconfig="+w.stock, "--namespace="+w.namespace)
	if code := pause.Wait(t); code != 0 {
		t.Fatalf("davit pause exited with %d", code)
	}
	w.submit(big("web"), 1)
	paused := d.record(`davit_unplaced_pods{reason="Paused"}`)
	w.tell("a pod waits for it", story{targets: restartedAt(30, paused, paused), want: firing{"DavitPaused": from(61)}})
	w.tell("it ends after 45 minutes", story{targets: targets(replica(paused.lasting(45), healthy.lasting(1)))})

	w.submit(newApp("huge", "100"), 1)
	w.tell("another pod fits no group", story{targets: targets(replica(d.record(oldestPod).lasting(1))),
		want: firing{"DavitPaused": from(61), "DavitPodsUnplaced": from(16), "DavitPodsWaiting": from(21)}})

	w.scale("huge", 0)
	d.until("that pod to go", func() bool { return d.metric(oldestPod) == 0 })
	w.cloud.inject(anyMethod, failWith(codes.Unavailable))
	lost := d.record(cloudErrors, `davit_groups{state="unreadable"}`)
	w.tell("the cloud is lost meanwhile", story{targets: targets(replica(paused.lasting(70), lost.lasting(1))),
		want: firing{"DavitPaused": from(61), "DavitStalled": from(81), "DavitGroupsUnreadable": from(81), "DavitErrors": from(87)}})
}

func TestAlertsOnAnotherAutoscaler(t *testing.T) {
	w := newWorld(t, group("a", 0))
	w.playAutoscaler(w.elsewhere(), "cluster-autoscaler-status", "a")
	first, second := w.twoLives("davit_other_autoscalers")
	w.tell("it has the same group", story{targets: restartedAt(30, first, second), want: firing{"DavitOtherAutoscaler": from(11), "DavitSetUpFault": from(61)}})
	w.tell("a dry run beside it", story{targets: targets(replica(w.start("--dry-run").record(lastGoodPass).lasting(1)))})
}

func TestEachAlertLinksToItsEntry(t *testing.T) {
	t.Parallel()
	type rule struct {
		Alert       string
		Labels      struct{ Severity string }
		Annotations map[string]string
	}
	type rules struct {
		Spec struct{ Groups []struct{ Rules []rule } }
	}
	manual, err := os.ReadFile(filepath.Join(kubetest.Root(t), "docs", "operating.md"))
	check(t, err)
	severities := map[string]string{}
	for _, entry := range regexp.MustCompile(`(?m)^### (Davit\w+)\n\n(\w+)\. `).FindAllStringSubmatch(string(manual), -1) {
		severities[entry[1]] = strings.ToLower(entry[2])
	}
	for _, r := range objects[rules](t, render(t, monitored), "PrometheusRule")[0].Spec.Groups[0].Rules {
		if link := r.Annotations["runbook_url"]; !strings.HasSuffix(link, "/docs/operating.md#"+strings.ToLower(r.Alert)) {
			t.Errorf("%s links to %q", r.Alert, link)
		}
		if stated, found := severities[r.Alert]; !found || stated != r.Labels.Severity {
			t.Errorf("%s has the severity %q, and in the manual %q", r.Alert, r.Labels.Severity, stated)
		}
		delete(severities, r.Alert)
	}
	if len(severities) > 0 {
		t.Errorf("these entries are for no alert: %v", severities)
	}
}
