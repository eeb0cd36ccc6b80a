package simulate

import (
	"slices"
	"time"

	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/provider"
)

// unreachableTime is how long pods tolerate a node that does not answer.
const unreachableTime = 5 * time.Minute

func (r *run) scheduleFault(g *group, f Fault) {
	var crashed *node
	r.at(f.From, func() {
		r.changed()
		switch i := slices.IndexFunc(g.machines, (*machine).working); {
		case i < 0:
		case f.Kind == Crash:
			crashed = g.machines[i].node
			r.crash(crashed)
		case f.Kind == Interrupt:
			r.interrupt(g.machines[i])
		}
	})
	if f.To == always {
		return
	}
	r.at(f.To, func() {
		r.changed()
		r.fill(g)
		if crashed != nil {
			r.becomeReady(crashed)
		}
	})
}

func (m *machine) working() bool { return m.state == provider.Running && m.node != nil && m.node.ready }

func (r *run) crash(n *node) {
	r.setReady(n, false)
	r.after(unreachableTime, func() {
		if n.ready || n.gone {
			return
		}
		for _, p := range r.podsOn(n) {
			if !p.resident {
				r.lose(p)
			}
		}
	})
}

func (r *run) scheduleInterruption(m *machine) {
	rate := m.group.Interruptions
	if rate == 0 {
		return
	}
	hours := min(r.lives.ExpFloat64()/rate, 2*MaxDuration.Hours())
	r.after(time.Duration(hours*float64(time.Hour)), func() { r.interrupt(m) })
}

// interrupt has the cloud take a machine away with no notice, and launch another in its place.
func (r *run) interrupt(m *machine) {
	if m.state == provider.Deleting {
		return
	}
	r.meter.totals.Interruptions++
	r.acted()
	r.destroy(m)
	r.fill(m.group)
}

// restart starts the controller afresh. It finds the taints that it left, and its backoffs.
func (r *run) restart() {
	c := &r.controller
	c.drains, c.failures, c.proposal = map[string]*drain{}, nil, nil
	if c.memory != nil {
		c.memory = plan.NewMemory(c.memory.Backoffs)
	}
	r.ring(&c.full, r.now, r.fullPass)
}
