// Package plan decides which nodes to add and remove, and says why.
//
// [Make] is a pure function of its input and settings: it does no I/O, reads no clock, and bounds
// its effort by counting. The controller, the previews and the simulator all call it.
package plan

import (
	"slices"
	"time"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fit"
	"github.com/davit/davit/internal/reason"
)

// planner is the state of one call to Make.
type planner struct {
	Input
	settings *Settings
	plan     *Plan
	// last is the memory that came in, and memory the one that goes out.
	last, memory *Memory

	groupByID  map[string]*Group
	nodeByName map[string]*Node
	limits     []limit

	world   *fit.World
	shadows map[*cluster.Shape]*cluster.Shape
	// slots are the hosts that pods may be given, and slotOf finds them by a host's index.
	slots  []*slot
	slotOf []*slot
	// seated lists the demands that have a slot, in the order that they got it.
	seated  []*demand
	demands []*demand
	serial  int
	// inFlight is the point before anything was seated on a node that is still to come, and
	// farBerths are the seats there that the last plan gave.
	inFlight  checkpoint
	farBerths []booking

	budgets  budgets
	podPrice float64
	// soundOwners are the built-in controllers found to exist with replicas enough, and their namespaces.
	soundOwners map[*cluster.Owner]string
	// vacated are the nodes that are draining or about to, with the pods that must leave each.
	vacated []*vacancy
	going   map[*Node]bool
}

// Make plans one step.
func Make(in Input, settings Settings) *Plan {
	p := newPlanner(in, &settings)
	p.seatDemand()
	p.reviewDrains()
	p.grow()
	p.advanceStep()
	if !in.GrowOnly {
		p.beginStep()
		p.shrink()
	}
	p.conclude()
	return p.plan
}

// newPlanner takes stock, and builds the world that pods are tried in.
func newPlanner(in Input, settings *Settings) *planner {
	p := &planner{Input: in, settings: settings, last: in.Memory, memory: in.Memory.next(), going: map[*Node]bool{}}
	if p.last == nil {
		p.last = &Memory{}
	}
	p.plan = &Plan{Memory: p.memory}
	p.takeCensus()
	p.noteFailures()
	for _, g := range p.plan.Groups {
		p.draft(g)
		p.price(g)
		p.repair(g)
	}
	p.checkHealth()
	p.checkPriorities()
	p.setLimits()
	p.buildWorld()
	return p
}

func (p *planner) conclude() {
	p.placeOrders()
	p.reportPods()
	p.rememberBerths()
	p.addUpCost()
	for _, g := range p.plan.Groups {
		p.memory.groups[g.ID] = g.memory
	}
	p.plan.Step = p.memory.step
}

// pending reports whether t is still to come, and if so asks to be woken then.
func (p *planner) pending(t time.Time) bool {
	if !t.After(p.Now) {
		return false
	}
	if p.plan.Wake.IsZero() || t.Before(p.plan.Wake) {
		p.plan.Wake = t
	}
	return true
}

// waits is pending for the timers that a preview skips.
func (p *planner) waits(t time.Time) bool { return !p.Preview && p.pending(t) }

// Consider says of each group whether a new node of it would take the pod. The code is "Fits" if so.
func Consider(in Input, settings Settings, pod *cluster.Pod) []reason.Reason {
	p := newPlanner(in, &settings)
	if n := p.nodeByName[pod.Node]; n != nil && n.slot != nil && slices.Contains(n.slot.host.Pods(), pod) {
		p.world.Evict(pod, n.slot.host)
	}
	d := &demand{pod: pod, need: p.world.Need(pod)}
	return p.obstacles([]*demand{d}, reason.Reason{Code: reason.Cause(fit.Fits.String()), Text: "a new node would take it"})[0]
}
