package simulate

import (
	"slices"
	"time"

	"github.com/davit/davit/provider"
)

// unreachableTime is how long pods tolerate a node that does not answer.
const unreachableTime = 5 * time.Minute

func (c *cloud) scheduleFault(g *group, f Fault) {
	var crashed *node
	c.at(f.From, func() {
		c.autoscaler.cloudChanged()
		switch i := slices.IndexFunc(g.machines, (*machine).working); {
		case i < 0:
		case f.Kind == Crash:
			crashed = g.machines[i].node
			c.crash(crashed)
		case f.Kind == Interrupt:
			c.interrupt(g.machines[i])
		}
	})
	if f.To == always {
		return
	}
	c.at(f.To, func() {
		c.autoscaler.cloudChanged()
		c.fill(g)
		if crashed != nil {
			c.becomeReady(crashed)
		}
	})
}

func (m *machine) working() bool { return m.state == provider.Running && m.node != nil && m.node.ready }

func (c *cloud) crash(n *node) {
	c.setReady(n, false)
	c.after(unreachableTime, func() {
		if n.ready || n.gone {
			return
		}
		for _, p := range c.podsOn(n) {
			if !p.resident {
				c.lose(p)
			}
		}
	})
}

func (c *cloud) scheduleInterruption(m *machine) {
	rate := m.group.Interruptions
	if rate == 0 {
		return
	}
	hours := min(c.lives.ExpFloat64()/rate, 2*MaxDuration.Hours())
	c.after(time.Duration(hours*float64(time.Hour)), func() { c.interrupt(m) })
}

// interrupt has the cloud take a machine away with no notice, and launch another in its place.
func (c *cloud) interrupt(m *machine) {
	if m.state == provider.Deleting {
		return
	}
	c.meter.totals.Interruptions++
	c.acted()
	c.destroy(m)
	c.fill(m.group)
}
