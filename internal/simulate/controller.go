package simulate

import (
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/plan/disrupt"
	"github.com/davit/davit/internal/plan/scaleup"
	"github.com/davit/davit/provider"
)

// lull is how long the controller lets waiting pods gather before it buys.
const lull = 500 * time.Millisecond

// controller stands for the loop around the planner.
type controller struct {
	memory   *plan.Memory
	failures []fleet.Failure
	proposal *disrupt.Proposal
	drains   map[string]*drain
	// quick rings for a pass that only grows.
	quick, full alarm
	search      search
	// last is the latest full plan.
	last     *plan.Plan
	prices   map[string]price
	warnings []string
	audit    audit
}

type price struct {
	hourly    float64
	estimated bool
}

// audit is told of each decision and deed before it takes effect.
type audit interface {
	planned(plan.Input, *plan.Plan)
	evicts(*pod)
	removes(*machine)
}

type unaudited struct{}

func (unaudited) planned(plan.Input, *plan.Plan) {}
func (unaudited) evicts(*pod)                    {}
func (unaudited) removes(*machine)               {}

// changed asks for a full pass at the next scan. Scans with nothing new to see are skipped.
func (r *run) changed() {
	if c := &r.controller; !c.full.set || c.full.due > r.now {
		r.ring(&c.full, roundUp(r.now+1, r.variant.ScanInterval), r.fullPass)
	}
}

// urgent asks for a pass that does not wait for the scan.
func (r *run) urgent() {
	r.changed()
	r.ring(&r.controller.quick, r.now+lull, r.quickPass)
}

func (r *run) acted() {
	r.meter.lastAction = r.now
	r.changed()
}

func (r *run) fullPass()  { r.pass(false) }
func (r *run) quickPass() { r.pass(true) }

// expectsMore reports whether a timer will yet lead to an action.
func (c *controller) expectsMore() bool {
	return len(c.drains) > 0 || c.search.set || c.last != nil && (c.last.Step != nil || slices.ContainsFunc(c.last.Kept, func(k disrupt.Kept) bool { return k.Unneeded }))
}

func (r *run) look() plan.Input {
	r.countBudgets()
	c := &r.controller
	in := plan.Input{Now: r.time(), Cluster: r.store.Snapshot(), Memory: c.memory, Failures: c.failures, Priorities: r.Priorities,
		Removing: map[string]bool{}, Cloud: fleet.Cloud{Groups: make([]provider.Group, len(r.groups)), Busy: map[string]bool{}}}
	for i, g := range r.groups {
		var busy bool
		if in.Cloud.Groups[i], busy = r.read(g); busy {
			in.Cloud.Busy[g.ID] = true
		}
	}
	for name, d := range c.drains {
		in.Removing[name] = d.committed
	}
	return in
}

func (r *run) pass(growOnly bool) {
	c, in := &r.controller, r.look()
	if in.GrowOnly = growOnly; !growOnly {
		in.Proposal, c.proposal = c.proposal, nil
	}
	p := plan.Make(in, r.variant.Plan)
	c.audit.planned(in, p)
	c.memory, c.failures = p.Memory, nil
	r.carryOut(p)
	if !p.Wake.IsZero() {
		r.ring(&c.full, max(roundUp(p.Wake.Sub(r.Start), time.Second), r.now+time.Second), r.fullPass)
	}
	if growOnly {
		return
	}
	c.note(p)
	c.search.fruitless = 0
	r.shun(p.SoftTainted)
	if r.variant.Plan.ScaleDown.Consolidation.Enabled && p.Step == nil && len(c.drains) == 0 {
		r.ring(&c.search.alarm, max(r.now, c.search.notBefore), r.searchForStep)
	}
}

func (c *controller) note(p *plan.Plan) {
	c.last = p
	for _, g := range p.Groups {
		if g.PriceSource != "" {
			c.prices[g.ID] = price{g.Hourly, g.PriceSource == fleet.EstimatedPrice}
		}
	}
	for _, w := range p.Warnings.Texts() {
		if !slices.Contains(c.warnings, w) {
			c.warnings = append(c.warnings, w)
		}
	}
}

func (r *run) carryOut(p *plan.Plan) {
	for _, release := range p.Releases {
		delete(r.controller.drains, release.Node)
		r.release(r.nodes[release.Node])
	}
	for _, repair := range p.Cleanups {
		// The next pass sees whatever a failed repair left.
		if g := r.groupsByID[repair.Group]; len(repair.Machines) > 0 {
			_ = r.remove(g, repair.Machines)
		} else {
			_ = r.withdraw(g, repair.From, repair.To)
		}
		r.changed()
	}
	for _, up := range p.ScaleUps {
		if up.To > up.From {
			r.order(up)
		}
	}
	for _, removal := range p.Removals {
		r.beginDrain(removal)
	}
	if r.variant.Plan.Placement.Hints {
		r.steer(p)
	}
}

func (r *run) order(up scaleup.ScaleUp) {
	g := r.groupsByID[up.Group]
	err := r.grow(g, up.From, up.To)
	switch {
	case err == nil, errors.Is(err, errLanded):
	case errors.Is(err, provider.ErrConflict):
		r.changed()
	default:
		r.at(g.doubt, func() {
			r.controller.failures = append(r.controller.failures,
				fleet.Failure{Group: up.Group, Code: "CloudError", Message: err.Error(), Transient: errors.Is(err, errTimeout)})
			r.urgent()
		})
	}
}

// shun puts the soft taint on the nodes that are not needed, and lifts it from the others.
func (r *run) shun(shunned map[string]time.Time) {
	left := r.variant.MaxSoftTaints
	for _, name := range slices.Sorted(maps.Keys(r.nodes)) {
		since, wanted := shunned[name]
		n := r.nodes[name]
		if wanted == hasTaint(n.object, cluster.CandidateTaint) || hasTaint(n.object, cluster.RemovalTaint) || n.machine == nil {
			continue
		}
		if left == 0 {
			if r.variant.MaxSoftTaints > 0 {
				r.changed()
			}
			return
		}
		left--
		r.editNode(n, func(o *corev1.Node) {
			if dropTaint(o, cluster.CandidateTaint); wanted {
				addTaint(o, corev1.Taint{Key: cluster.CandidateTaint, Value: unixTime(since), Effect: corev1.TaintEffectPreferNoSchedule})
			}
		})
	}
}
