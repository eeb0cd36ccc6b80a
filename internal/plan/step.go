package plan

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/davit/davit/internal/reason"
)

// Step replaces some nodes by a cheaper mix, or by none. The new nodes are started first; once
// they are ready the old ones are all tainted, and then drained.
type Step struct {
	Nodes []string
	// Saving is by the hour.
	Saving float64
	Since  time.Time
}

func (s *Step) includes(node string) bool { return s != nil && slices.Contains(s.Nodes, node) }

func (s *Step) String() string {
	what := "node " + s.Nodes[0]
	if len(s.Nodes) > 1 {
		what = fmt.Sprintf("%d nodes, such as %s", len(s.Nodes), s.Nodes[0])
	}
	return fmt.Sprintf("%s, which saves %.4g an hour", what, s.Saving)
}

// repackMemory guards against steps that the scheduler undoes.
type repackMemory struct {
	// doomed are the nodes that later steps will probably take. They are shunned until shunUntil,
	// so that evicted pods do not land there and have to move twice.
	doomed    []string
	since     time.Time
	shunUntil time.Time
	// bought says until when the nodes that steps have bought are left alone.
	bought map[string]time.Time
	// lowest is the least that the cluster has cost under about this load.
	lowest, load float64
	// unjudged is set from the start of a step until the cluster has settled after it.
	unjudged  bool
	misses    int
	notBefore time.Time
}

const (
	shunFor      = time.Minute
	maxRepackNap = 6 * time.Hour
	// restAfterStep is how many unneeded times a replacement node is safe from the next step. While
	// demand ebbs, every step would otherwise move the same pods again for a sliver.
	restAfterStep = 6
)

// quiet reports whether nothing is on its way in or out.
func (p *planner) quiet() bool {
	return p.memory.step == nil && len(p.going) == 0 &&
		!slices.ContainsFunc(p.vacated, func(v *vacancy) bool { return v.node.Group != nil }) &&
		!slices.ContainsFunc(p.slots, func(s *slot) bool { return s.stage >= coming }) &&
		!slices.ContainsFunc(p.demands, func(d *demand) bool { return d.kind == waiting && (d.slot != nil || d.hold.Code != "") })
}

// mayRepack reports whether a step may begin now.
func (p *planner) mayRepack() bool {
	s := &p.settings.Consolidation
	if !s.Enabled || !p.quiet() {
		return false
	}
	p.judgeLastStep()
	open := len(s.Windows) == 0 || slices.ContainsFunc(s.Windows, func(w Window) bool { return w.Contains(p.Now) })
	return (open || p.Preview) && !p.waits(p.memory.repack.notBefore) && !p.futile(&p.memory.repacked)
}

// judgeLastStep slows consolidation down when steps stop bringing the cost to a new low.
func (p *planner) judgeLastStep() {
	m, cost, load := &p.memory.repack, p.running(), p.load()
	switch {
	case math.Abs(load-m.load) > 0.05*m.load || cost < m.lowest-1e-9:
		m.lowest, m.load, m.misses, m.notBefore = cost, load, 0, time.Time{}
	case m.unjudged:
		m.misses++
		m.notBefore = p.Now.Add(min(maxRepackNap, time.Duration(1<<min(m.misses, 10)-2)*time.Minute))
	}
	m.unjudged = false
}

// beginStep checks a proposal against the cluster as it is now, and orders its nodes.
func (p *planner) beginStep() {
	if !p.mayRepack() || p.HoldPurchases {
		return
	}
	proposal := p.Proposal
	if p.Preview {
		proposal = p.search()
	}
	if proposal == nil {
		return
	}
	var nodes []*Node
	for _, name := range proposal.Nodes {
		if n := p.nodeByName[name]; n != nil && p.movable(n) {
			nodes = append(nodes, n)
		} else {
			return
		}
	}
	before := p.checkpoint()
	t := p.tryStep(nodes, p.receivers(proposal.shunned), false)
	if t.margin <= 0 {
		p.restore(before)
		return
	}
	for _, v := range t.vacancies {
		v.node.slot.stage = closed
	}
	p.vacated = append(p.vacated, t.vacancies...)
	p.memory.step = &Step{Nodes: proposal.Nodes, Saving: t.saving, Since: p.Now}
	p.attemptSaving(&p.memory.repacked)
	m := &p.memory.repack
	if !m.shunUntil.After(p.Now) {
		m.since = p.Now
	}
	m.doomed, m.unjudged = slices.Concat(proposal.Nodes, proposal.shunned), true
	p.advanceStep()
}

// advanceStep drains the step's nodes once their pods' new ones are ready, or gives the step up.
func (p *planner) advanceStep() {
	step := p.memory.step
	if step == nil {
		return
	}
	p.memory.repack.shunUntil = p.Now.Add(shunFor)
	vacancies := filter(p.vacated, func(v *vacancy) bool { return v.node.State == StateReady && step.includes(v.node.Name) })
	arrived, sound := true, len(vacancies) == len(step.Nodes) && p.settings.Consolidation.Enabled
	counted := 0
	for _, v := range vacancies {
		n := v.node
		if sound = sound && n.Group != nil && cmp.Or(p.exempt(n), p.floorOn(n), p.obstruction(n.Pods, true)).Code == ""; !sound {
			break
		}
		p.countLeaving(n, 1)
		counted++
		for _, d := range v.demands {
			sound = sound && d.slot != nil
			arrived = arrived && d.slot != nil && d.slot.stage == ready
		}
	}
	if !sound {
		for _, v := range vacancies[:counted] {
			p.countLeaving(v.node, -1)
		}
		p.memory.step = nil
		return
	}
	if !arrived && !p.Preview {
		return
	}
	bought := clone(p.memory.repack.bought)
	maps.DeleteFunc(bought, func(_ string, until time.Time) bool { return until.Before(p.Now) })
	p.memory.repack.bought = bought
	for _, v := range vacancies {
		for _, d := range v.demands {
			if n := d.slot.node; n != nil && n.Group != nil && !n.Created().Before(step.Since.Truncate(time.Second)) {
				bought[n.Name] = p.Now.Add(restAfterStep * n.Group.Settings.ScaleDownUnneededTime)
			}
		}
		p.spend(v.node.Pods)
		p.remove(v.node, reason.Reason{Code: reason.Consolidated, Text: "consolidation replaces " + step.String()}, step.Since)
	}
	if !p.Preview {
		p.memory.step = nil
	}
}

func (p *planner) shunDoomed() {
	if m := &p.memory.repack; p.pending(m.shunUntil) {
		for _, name := range m.doomed {
			if n := p.nodeByName[name]; n != nil && p.plan.SoftTainted[name].IsZero() {
				p.plan.SoftTainted[name] = m.since
			}
		}
	}
}
