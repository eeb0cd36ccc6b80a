package simulate

import (
	"slices"
	"time"

	"github.com/davit/davit/internal/cluster"
)

// meter keeps the score.
type meter struct {
	gauges
	// history holds the gauges after each instant that changed them.
	history []reading
	dirty   bool
	totals  Totals
	// paid is the sum of the machines.
	paid int
	// waits has one entry for each pod that the scheduler refused at first and that waits no longer.
	waits      []time.Duration
	lastAction time.Duration
}

// gauges cover the groups' machines that are paid for, and the pods on them.
type gauges struct {
	// machines is by group, and is replaced rather than changed.
	machines            []int
	capacity, requested amounts
	// work is the part of requested that is not the nodes' own pods'.
	work               amounts
	waste              waste
	waiting, evictions int
}

type reading struct {
	at time.Duration
	gauges
}

type amounts struct{ milliCPU, memory, gpus int64 }

func (a *amounts) add(r *cluster.Resources, n int) {
	a.milliCPU += int64(n) * r.CPU
	a.memory += int64(n) * r.Memory
	a.gpus += int64(n) * r.GPU().Value
}

func (m *meter) bill(machine *machine, paid bool) {
	if machine.paid == paid {
		return
	}
	machine.paid = paid
	n := -1
	if paid {
		n = 1
	}
	m.machines, m.dirty = slices.Clone(m.machines), true
	m.machines[machine.group.index] += n
	m.paid += n
	m.capacity.add(&machine.size, n)
	m.account(machine)
}

func (m *meter) use(p *pod, n int) {
	if p.node == nil || p.node.machine == nil {
		return
	}
	machine := p.node.machine
	m.requested.add(&p.requests, n)
	if p.resident {
		machine.resident.add(&p.requests, n)
	} else {
		machine.work.add(&p.requests, n)
		m.work.add(&p.requests, n)
	}
	m.dirty = true
	m.account(machine)
}

func (m *meter) beginWait() {
	m.totals.Pods++
	m.waiting, m.dirty = m.waiting+1, true
}

func (m *meter) endWait(p *pod, now time.Duration) {
	m.waiting, m.dirty = m.waiting-1, true
	if p.refused {
		m.waits = append(m.waits, now-p.created)
	}
}

func (m *meter) record(now time.Duration) {
	switch last := len(m.history) - 1; {
	case last >= 0 && m.history[last].at == now:
		m.history[last].gauges = m.gauges
	case m.dirty || last < 0:
		m.history = append(m.history, reading{now, m.gauges})
	}
	m.dirty = false
}
