package simulate

import (
	"flag"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/plan/disrupt"
	"github.com/davit/davit/internal/reason"
	"github.com/davit/davit/provider"
)

var (
	histories = flag.Int("histories", 150, "how many random histories to run")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first history")
)

const (
	// calm is how long after the storm the cluster gets to settle, and watch how long it must then stay still.
	calm  = 8 * time.Hour
	watch = 7 * time.Hour
)

func TestRandomHistoriesAreSafeAndSettle(t *testing.T) {
	var all Totals
	for seed := *firstSeed; seed < *firstSeed+uint64(*histories); seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r := runHistory(t, seed)
			all.NodesAdded += r.meter.totals.NodesAdded
			all.NodesRemoved += r.meter.totals.NodesRemoved
			all.FailedLaunches += r.meter.totals.FailedLaunches
			all.Evictions += r.meter.evictions
		})
	}
	t.Logf("%d nodes added, %d removed, %d failed launches, %d evictions", all.NodesAdded, all.NodesRemoved, all.FailedLaunches, all.Evictions)
	if *histories >= 100 && min(all.NodesAdded, all.NodesRemoved, all.FailedLaunches, all.Evictions) < *histories/10 {
		t.Errorf("the histories are too tame to prove anything: %+v", all)
	}
}

func runHistory(t *testing.T, seed uint64) *run {
	h := newHistory(seed)
	scenario, variant := parse(t, h.files.String()), h.variant()
	scenario.Restarts = h.restarts()
	r := newRun(scenario, variant, Options{Seed: seed})
	a := &auditor{run: r}
	r.controller.audit = a
	defer func() {
		if fault := recover(); fault != nil {
			t.Errorf("at %v: panic: %v\n%s", r.now, fault, debug.Stack())
		}
		if t.Failed() {
			t.Logf("last actions:\n%s\ndavit simulate --seed=%d %s -f - <<EOF\n%sEOF",
				strings.Join(a.log[max(0, len(a.log)-25):], "\n"), seed, strings.Join(h.about, " "), &h.files)
		}
	}()
	// Passes are skipped while nothing changes, so some are forced.
	for at := calm; at < calm+watch; at += watch - time.Hour {
		r.at(at, r.changed)
	}
	for len(a.faults) == 0 && r.step(calm+watch) {
		if r.meter.lastAction > calm {
			a.fault("steady demand, yet it still acts")
		}
	}
	if len(a.faults) == 0 {
		a.checkRest()
	}
	for _, fault := range a.faults {
		t.Error(fault)
	}
	return r
}

// checkRest looks at a cluster that has settled.
func (a *auditor) checkRest() {
	for _, g := range a.groups {
		if g.target != len(g.machines) {
			a.fault("group %s is left with a target of %d and %d machines", g.ID, g.target, len(g.machines))
		}
	}
	for name, n := range a.nodes {
		if hasTaint(n.object, cluster.RemovalTaint) || n.ready && hasTaint(n.object, cluster.HoldTaint) {
			a.fault("node %s is left tainted: %v", name, n.object.Spec.Taints)
		}
	}
	for _, o := range a.controller.last.Pods {
		spurned := slices.ContainsFunc(o.Reasons, func(r reason.Reason) bool { return r.Code == reason.NotChosen })
		if !o.Virtual && o.Fate != plan.Ignored && (o.Fate != plan.Unplaced || spurned) {
			a.fault("a pod is left waiting: %s %s %s %v", o.Pod, o.Fate, o.Node, o.Reasons)
		}
	}
}

// sabotage changes each plan before it is audited and carried out.
type sabotage struct {
	*auditor
	change func(*plan.Plan)
}

func (s sabotage) planned(in plan.Input, p *plan.Plan) {
	s.change(p)
	s.auditor.planned(in, p)
}

func TestAuditorNoticesBrokenPlans(t *testing.T) {
	for want, change := range map[string]func(*plan.Plan){
		"and is grown from": func(p *plan.Plan) {
			for i := range p.ScaleUps {
				p.ScaleUps[i].To += 9
			}
		},
		"no other has room": func(p *plan.Plan) {
			for _, n := range p.Nodes {
				p.Removals = append(p.Removals, disrupt.Removal{Node: n.Node, Group: "g", Pods: n.Pods})
			}
		},
		"is deleted under pod": func(p *plan.Plan) {
			if len(p.Nodes) > 0 && len(p.Nodes[0].Pods) > 0 {
				p.Cleanups = []fleet.Cleanup{{Group: "g", Machines: []provider.Machine{{ID: p.Nodes[0].Object.Spec.ProviderID}}}}
			}
		},
	} {
		r := newRun(parse(t, groupFile("g", "", "")+workloadFile("web", "3", "0h=1", "")), defaultVariant(), Options{})
		a := &auditor{run: r}
		r.controller.audit = sabotage{a, change}
		if err := r.advance(t.Context(), 3*time.Minute); err != nil || !strings.Contains(strings.Join(a.faults, "\n"), want) {
			t.Errorf("want a fault with %q, got %q, %v", want, a.faults, err)
		}
	}
}
