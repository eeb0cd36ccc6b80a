package simulate

import (
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/provider"
)

const (
	// failTime is how long a stock-out takes to show, and shutdownTime how long a removed machine is still paid for.
	failTime     = 5 * time.Second
	shutdownTime = 20 * time.Second
	// maxJoinTime is the most of a boot that a node spends registered but not ready.
	maxJoinTime = 15 * time.Second
	// doubtTime is how long it takes to learn whether a write that timed out has landed.
	doubtTime = 30 * time.Second
)

var (
	errTimeout = errors.New("the call timed out")
	// errLanded is a timeout that the controller will find to have done no harm.
	errLanded = fmt.Errorf("%w, but took effect", errTimeout)
)

// group is the truth about a group, of which the controller sees what read returns.
type group struct {
	*Group
	index int
	// model is the node that its machines become.
	model    *corev1.Node
	target   int
	machines []*machine
	launched int
	// seen is the last good read, and doubt when a write that timed out will have been looked into.
	seen     provider.Group
	doubt    time.Duration
	timeouts int
}

type machine struct {
	group    *group
	id, name string
	size     cluster.Resources
	state    provider.State
	failure  *provider.Failure
	paid     bool
	// node is nil until it registers.
	node *node
}

func (r *run) loadGroups() {
	byID := map[string]*node{}
	for _, n := range r.store.Snapshot().Nodes {
		byID[n.Object.Spec.ProviderID] = r.nodes[n.Name]
	}
	for i := range r.Groups {
		g := &group{Group: &r.Groups[i], index: i, model: r.Groups[i].Template, seen: r.Groups[i].Group}
		r.groups, r.groupsByID[g.ID] = append(r.groups, g), g
		for _, instance := range g.Instances {
			if n := byID[instance.ID]; n != nil {
				r.adopt(g, n)
			}
		}
		// A cloud keeps a group at its minimum by itself.
		g.target = max(len(g.machines), g.Min)
		r.fill(g)
		for _, f := range g.Faults {
			r.scheduleFault(g, f)
		}
	}
}

func (r *run) adopt(g *group, n *node) {
	n.machine = &machine{group: g, id: n.object.Spec.ProviderID, name: n.object.Name, size: cluster.NewResources(n.object.Status.Allocatable), node: n}
	g.machines = append(g.machines, n.machine)
	r.meter.bill(n.machine, true)
	r.scheduleInterruption(n.machine)
	if g.model == nil {
		g.model = modelOf(n.object)
	}
}

func (r *run) suffers(g *group, kind FaultKind) bool {
	return slices.ContainsFunc(g.Faults, func(f Fault) bool { return f.Kind == kind && f.From <= r.now && r.now < f.To })
}

// read returns what the controller knows of a group, and whether a write to it is in doubt.
func (r *run) read(g *group) (seen provider.Group, busy bool) {
	if r.suffers(g, Unreadable) {
		seen, seen.Err = g.seen, errTimeout
		return seen, g.doubt > 0
	}
	if r.now < g.doubt {
		return g.seen, true
	}
	g.doubt, g.seen.Target, g.seen.Instances = 0, g.target, make([]provider.Instance, len(g.machines))
	for i, m := range g.machines {
		g.seen.Instances[i] = provider.Instance{ID: r.listedID(m), State: m.state, Failure: m.failure}
	}
	return g.seen, false
}

func (r *run) listedID(m *machine) string {
	if r.suffers(m.group, WrongIDs) {
		return "other-" + m.id
	}
	return m.id
}

// write changes a group. If the call times out, the controller goes on counting the machines that
// it may have added until it has read the group again.
func (r *run) write(g *group, to int, change func()) error {
	if _, busy := r.read(g); busy {
		return provider.ErrConflict
	}
	r.acted()
	if !r.suffers(g, Timeouts) {
		change()
		g.seen.Target = to
		return nil
	}
	g.seen.Target, g.doubt = max(g.target, to), r.now+doubtTime
	r.at(g.doubt, r.urgent)
	if g.timeouts++; g.timeouts%2 == 0 {
		return errTimeout
	}
	change()
	return errLanded
}

func (r *run) grow(g *group, from, to int) error {
	switch {
	case g.target != from:
		return provider.ErrConflict
	case r.suffers(g, Quota):
		r.meter.totals.FailedLaunches += to - from
		return provider.ErrOutOfCapacity
	}
	return r.write(g, to, func() { g.target = to; r.fill(g) })
}

func (r *run) withdraw(g *group, from, to int) error {
	if g.target != from || g.filled() > to {
		return provider.ErrConflict
	}
	return r.write(g, to, func() { g.target = to })
}

func (r *run) remove(g *group, named []provider.Machine) error {
	doomed := slices.DeleteFunc(slices.Clone(g.machines), func(m *machine) bool {
		return m.state == provider.Deleting || !slices.ContainsFunc(named, func(n provider.Machine) bool { return n.ID == r.listedID(m) })
	})
	if len(doomed) == 0 {
		return provider.ErrRefused
	}
	return r.write(g, g.target-len(doomed), func() {
		for _, m := range doomed {
			r.controller.audit.removes(m)
			g.target, m.state, m.failure = g.target-1, provider.Deleting, nil
			r.after(shutdownTime, func() { r.destroy(m) })
			if m.node != nil {
				r.meter.totals.NodesRemoved++
			}
		}
	})
}

// filled counts the machines that are part of the target.
func (g *group) filled() (n int) {
	for _, m := range g.machines {
		if m.state != provider.Deleting {
			n++
		}
	}
	return n
}

// fill launches machines until the group is at its target.
func (r *run) fill(g *group) {
	if r.suffers(g, Unfilled) || g.model == nil {
		return
	}
	for range g.target - g.filled() {
		m := &machine{group: g, state: provider.Creating, size: cluster.NewResources(g.model.Status.Allocatable)}
		for m.name == "" || r.nodes[m.name] != nil {
			g.launched++
			m.name = fmt.Sprintf("%s-%d", g.ID, g.launched)
		}
		m.id = "simulated:///" + m.name
		g.machines = append(g.machines, m)
		r.launch(m)
	}
}

func (r *run) launch(m *machine) {
	g := m.group
	whileCreating := func(d time.Duration, do func()) {
		r.after(d, func() {
			if m.state == provider.Creating {
				do()
			}
		})
	}
	if r.suffers(g, Stockout) {
		r.meter.totals.FailedLaunches++
		whileCreating(failTime, func() {
			m.failure = &provider.Failure{Code: "OutOfStock", Message: "the cloud has no such machine", OutOfCapacity: true}
			r.urgent()
		})
		return
	}
	r.meter.bill(m, true)
	r.meter.totals.NodesAdded++
	boot := g.Boot + time.Duration(r.boots.Float64()*float64(g.Jitter))
	join, joins, readies := min(g.Boot/2, maxJoinTime), !r.suffers(g, NeverJoins), !r.suffers(g, NeverReady)
	whileCreating(boot-join, func() {
		m.state = provider.Running
		r.changed()
		if !joins {
			return
		}
		r.register(m)
		if readies {
			r.after(join, func() { r.becomeReady(m.node) })
		}
	})
}

// destroy takes a machine away with its node and its pods.
func (r *run) destroy(m *machine) {
	m.state = provider.Deleting
	m.group.machines = slices.DeleteFunc(m.group.machines, func(other *machine) bool { return other == m })
	if m.node != nil {
		r.deleteNode(m.node)
	}
	r.meter.bill(m, false)
	r.changed()
}
