package simulate

import (
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/reason"
)

var (
	histories = flag.Uint64("histories", 250, "how many random histories to run")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first history")
	failures  = flag.Int64("failures", 1, "how many histories may fail before the rest are left out")
)

const (
	// calm is how long the cluster gets to settle, the storm included, and still how long it must then do nothing.
	calm  = 8 * time.Hour
	still = 7 * time.Hour
)

func TestRandomHistoriesAreSafeAndSettle(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(800))
	var next atomic.Uint64
	var failed atomic.Int64
	var workers sync.WaitGroup
	var mu sync.Mutex
	sums := map[string]int{}
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < *histories && failed.Load() < *failures; i = next.Add(1) - 1 {
				seed := *firstSeed + i
				a := runHistory(t, seed, nil)
				if len(a.faults) > 0 {
					failed.Add(1)
					t.Errorf("history %d: %s\n%s", seed, a.faults[0], replay(t, seed))
				}
				mu.Lock()
				for what, n := range a.counts() {
					sums[what] += n
				}
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	t.Log(sums)
	for what, n := range sums {
		if !t.Failed() && *histories >= 100 && n < int(*histories)/20 {
			t.Errorf("the histories are too tame to prove anything: only %d %s", n, what)
		}
	}
}

func (a *auditor) counts() map[string]int {
	totals := a.meter.totals
	return map[string]int{"nodes added": totals.NodesAdded, "nodes removed": totals.NodesRemoved, "failed launches": totals.FailedLaunches,
		"evictions": a.meter.evictions, "failed drains": totals.FailedDrains, "releases": a.tally.releases, "crashes": a.tally.crashes,
		"lost answers": a.tally.losses, "late writes": a.tally.late, "watch faults": a.tally.outages}
}

// replay runs a history again, and returns its files and its last steps.
func replay(t *testing.T, seed uint64) string {
	var log strings.Builder
	runHistory(t, seed, &log)
	h, lines := newHistory(seed), strings.Split(log.String(), "\n")
	h.variant()
	return fmt.Sprintf("repeat it with -seed %d -histories 1\n%sflags: %s\n%s", seed, &h.files, strings.Join(h.about, " "), strings.Join(lines[max(0, len(lines)-60):], "\n"))
}

func runHistory(t *testing.T, seed uint64, log *strings.Builder) (a *auditor) {
	h := newHistory(seed)
	r := newRun(parse(t, h.files.String()), h.variant(), Options{Seed: seed})
	defer r.autoscaler.kill()
	m := messOf(r, seed, log)
	a = m.auditor
	m.brew()
	defer func() {
		if fault := recover(); fault != nil {
			a.faults = append(a.faults, fmt.Sprintf("at %v: panic: %v\n%s", r.now, fault, debug.Stack()))
		}
	}()
	// Scans are skipped while nothing changes, so some are forced.
	r.at(calm, r.autoscaler.changed)
	r.at(calm+still-time.Hour, r.autoscaler.changed)
	for len(a.faults) == 0 && r.step(calm+still) {
		if r.meter.lastAction > calm {
			a.unsettled("steady demand, yet it still acts")
		}
	}
	if len(a.faults) == 0 {
		a.checkRest()
	}
	return a
}

func (a *auditor) unsettled(format string, args ...any) {
	a.faults = append(a.faults, fmt.Sprintf("not settled at %v: ", a.now)+fmt.Sprintf(format, args...))
}

// checkRest looks at a cluster that has settled.
func (a *auditor) checkRest() {
	for _, g := range a.cloud.groups {
		if g.target != len(g.machines) {
			a.unsettled("group %s is left with a target of %d and %d machines", g.ID, g.target, len(g.machines))
		}
	}
	for name, n := range a.nodes {
		o := n.object
		if hasTaint(o, cluster.RemovalTaint) || n.ready && hasTaint(o, cluster.HoldTaint) || a.cordoned[name] ||
			o.Annotations[cluster.RemovalAnnotation]+o.Annotations[cluster.CommandAnnotation] != "" {
			a.unsettled("node %s is left with %v and %v", name, o.Spec.Taints, o.Annotations)
		}
	}
	for _, o := range a.last.Pods {
		spurned := slices.ContainsFunc(o.Reasons, func(r reason.Reason) bool { return r.Code == reason.NotChosen })
		if !o.Virtual && o.Fate != plan.Ignored && (o.Fate != plan.Unplaced || spurned) {
			a.unsettled("a pod is left waiting: %s %s %s %v", o.Pod, o.Fate, o.Node, o.Reasons)
		}
	}
}

func TestAHistoryRepeatsExactly(t *testing.T) {
	for seed := range uint64(20) {
		var first, second strings.Builder
		runHistory(t, seed, &first)
		if runHistory(t, seed, &second); first.String() != second.String() {
			t.Errorf("history %d went another way the second time", seed)
		}
	}
}
