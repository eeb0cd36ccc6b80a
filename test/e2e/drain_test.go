package e2e

import (
	"slices"
	"testing"

	"github.com/davit/davit/internal/cluster"
)

func TestPriorityBandsDrainInOrder(t *testing.T) {
	w := newWorld(t, group("a", 2))
	w.spare("a-0")
	w.place(small("vital").at("high"), "a-1")
	w.place(small("batch").at("low"), "a-1")
	w.stall("vital-0")
	w.stall("batch-0")
	d := w.start("--drain-priority-config=1000:700,0:500")
	if grace := d.awaitEviction("batch-0"); grace != 500 {
		t.Errorf("the lower band got %d s", grace)
	}
	d.ponder()
	w.wantEvicted("batch-0")
	w.unstall("batch-0")
	if grace := d.awaitEviction("vital-0"); grace != 700 {
		t.Errorf("the higher band got %d s", grace)
	}
	w.unstall("vital-0")
	d.finish(outcome{sizes: sizes{"a": 1}})
}

func TestGracePeriodIsCappedAndNeverRaised(t *testing.T) {
	w := newWorld(t, group("a", 2))
	brief := small("brief")
	brief.Spec.TerminationGracePeriodSeconds = new(int64(200))
	w.place(brief, "a-1")
	w.stall("brief-0")
	d := w.midDrain("--max-graceful-termination-sec=300")
	if long, short := d.awaitEviction("web-0"), d.awaitEviction("brief-0"); long != 300 || short != 200 {
		t.Errorf("pods that asked for 900 and 200 s got %d and %d s", long, short)
	}
	w.unstall("web-0")
	w.unstall("brief-0")
	d.finish(outcome{sizes: sizes{"a": 1}})
}

func TestCordonFlag(t *testing.T) {
	t.Parallel()
	for flag, want := range map[string]bool{"--cordon-node-before-terminating=true": true, "--cordon-node-before-terminating=false": false} {
		t.Run(flag, func(t *testing.T) {
			w := newWorld(t, group("a", 2))
			d := w.midDrain(flag)
			if n := w.node("a-1"); n.Spec.Unschedulable != want || !tainted(n, cluster.RemovalTaint) {
				t.Errorf("the draining node has %+v", n.Spec)
			}
			w.unstall("web-0")
			d.finish(outcome{sizes: sizes{"a": 1}})
		})
	}
}

// a-1 is drained and a-2 is empty. The annotation beats both flags.
func TestDaemonSetEviction(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		flags []string
		want  []string
	}{
		"by default only from a drained node": {nil, []string{"always a-1", "always a-2", "plain a-1"}},
		"with both flags turned round": {[]string{"--daemonset-eviction-for-empty-nodes", "--daemonset-eviction-for-occupied-nodes=false"},
			[]string{"always a-1", "always a-2", "plain a-2"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, group("a", 3))
			w.underuse()
			daemons := map[string]string{}
			for _, a := range []app{newApp("plain", "10m"), newApp("always", "10m").annotated(cluster.DaemonEvictionAnnotation, "true"),
				newApp("never", "10m").annotated(cluster.DaemonEvictionAnnotation, "false")} {
				w.daemon(a)
				for _, pod := range w.pods(a.name()) {
					daemons[pod.Name] = a.name() + " " + pod.Spec.NodeName
				}
			}
			w.start(c.flags...).finish(outcome{sizes: sizes{"a": 1}})
			var got []string
			for _, pod := range w.evicted() {
				if daemons[pod] != "" {
					got = append(got, daemons[pod])
				}
			}
			if slices.Sort(got); !slices.Equal(got, c.want) {
				t.Errorf("evicted %q, want %q", got, c.want)
			}
		})
	}
}

const delayDeletion = cluster.DelayDeletionPrefix + "backup"

func TestDelayDeletionHoldsADrainedNode(t *testing.T) {
	w := newWorld(t, group("a", 2))
	w.underuse()
	w.annotate("a-1", delayDeletion)
	d := w.start("--node-deletion-delay-timeout=1h")
	d.until("the drain", func() bool { return len(w.evicted()) == 2 })
	d.ponder()
	if removed := w.cloud.removed(); len(removed) > 0 {
		t.Fatalf("removed %v in spite of the annotation", removed)
	}
	w.unannotate("a-1", delayDeletion)
	d.finish(outcome{sizes: sizes{"a": 1}})
}

func TestDelayDeletionTimesOut(t *testing.T) {
	w := newWorld(t, group("a", 1))
	w.annotate("a-0", delayDeletion)
	w.start("--node-deletion-delay-timeout=1s").finish(outcome{})
}

// a-0 is ready to go at once, and a-1 only when the test has seen that a-0 is waiting.
func TestBatcherGathersDeletions(t *testing.T) {
	w := newWorld(t, group("a", 2))
	w.annotate("a-1", delayDeletion)
	d := w.start("--node-deletion-batcher-interval=15s")
	d.until("the taints", func() bool { return len(w.bearing(cluster.RemovalTaint)) == 2 })
	d.ponder()
	w.unannotate("a-1", delayDeletion)
	d.finish(outcome{})
	if calls := w.cloud.removed(); len(calls) != 1 {
		t.Errorf("the deletions were %v, want one call", calls)
	}
}

func TestSoftTaints(t *testing.T) {
	w := newWorld(t, group("a", 3))
	softTainted := func(nodes ...string) func() bool {
		return func() bool { return slices.Equal(w.bearing(cluster.CandidateTaint), nodes) }
	}
	d := w.start("--scale-down-unneeded-time=1h", "--max-bulk-soft-taint-count=1")
	d.until("all unneeded nodes to be tainted", softTainted("a-0", "a-1", "a-2"))
	w.place(big("web"), "a-1")
	d.until("the needed node to lose its taint", softTainted("a-0", "a-2"))
	d.Stop(t)

	d = w.start("--scale-down-unneeded-time=1h", "--max-bulk-soft-taint-count=0")
	d.until("the taints to be swept up", softTainted())
	d.finish(outcome{sizes: sizes{"a": 3}})
}

// Every removal stays in its wait after the taint, so those that began can be counted.
func TestParallelism(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		flags         []string
		drains, empty int
	}{
		"one drain by default":         {nil, 1, 3},
		"--max-drain-parallelism":      {[]string{"--max-drain-parallelism=2"}, 2, 3},
		"--max-scale-down-parallelism": {[]string{"--max-scale-down-parallelism=2"}, 0, 2},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, group("a", 4), group("empty", 3))
			w.spare("a-0")
			w.place(small("web"), "a-1", "a-2", "a-3")
			d := w.start(append(c.flags, "--node-delete-delay-after-taint=1h")...)
			d.until("the removals to begin", func() bool { return len(w.bearing(cluster.RemovalTaint)) >= c.drains+c.empty })
			d.ponder()
			got := sizes{}
			for _, node := range w.bearing(cluster.RemovalTaint) {
				got[w.node(node).Labels[groupLabel]]++
			}
			if w.wantEvicted(); got["a"] != c.drains || got["empty"] != c.empty {
				t.Errorf("removing %v, want %d drains and %d empty nodes", got, c.drains, c.empty)
			}
			d.Stop(t)
			w.start("--max-drain-parallelism=3").finish(outcome{sizes: sizes{"a": 1}})
		})
	}
}
