package main

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/client-go/kubernetes"
)

// cloud keeps the groups' machines, and records what the autoscaler does to them.
type cloud struct {
	t        *session
	scenario *scenario
	client   kubernetes.Interface

	mu       sync.Mutex
	machines map[*nodeGroup]map[string]*machine
	// groupOf remembers the machines that have gone too.
	groupOf map[string]*nodeGroup
	serial  map[*nodeGroup]int
	record  cloudRecord
}

type cloudRecord struct {
	calls, launched, increases int
	lastIncrease, lastChange   time.Time
	faults                     []string
}

type machine struct {
	name    string
	group   *nodeGroup
	running bool
	failed  bool
}

// newCloud returns a cloud that needs a client before it boots or removes a machine.
func newCloud(t *session, s *scenario) *cloud {
	c := &cloud{t: t, scenario: s, machines: map[*nodeGroup]map[string]*machine{}, groupOf: map[string]*nodeGroup{}, serial: map[*nodeGroup]int{}}
	for _, g := range s.groups {
		c.machines[g] = map[string]*machine{}
	}
	return c
}

func (c *cloud) read() cloudRecord {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.record
}

// addRunning adds a machine that the cluster starts with.
func (c *cloud) addRunning(g *nodeGroup) *machine {
	c.mu.Lock()
	defer c.mu.Unlock()
	m := c.add(g)
	m.running = true
	return m
}

// reclaim takes a machine away unasked, as a spot market does.
func (c *cloud) reclaim(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.terminate(name)
}

// openOrders names the machines that were asked for and neither came up nor were taken back.
func (c *cloud) openOrders() (faults []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, g := range c.scenario.groups {
		for _, m := range c.list(g) {
			if !m.running {
				faults = append(faults, "machine "+m.name+" is still on order")
			}
		}
	}
	return faults
}

// The callers of the methods below hold the lock.

func (c *cloud) list(g *nodeGroup) (machines []*machine) {
	for _, name := range slices.Sorted(maps.Keys(c.machines[g])) {
		machines = append(machines, c.machines[g][name])
	}
	return machines
}

func (c *cloud) add(g *nodeGroup) *machine {
	m := &machine{name: fmt.Sprintf("%s-%d", g.Name, c.serial[g]), group: g}
	c.serial[g]++
	c.machines[g][m.name] = m
	c.groupOf[m.name] = g
	return m
}

// fault records something that no autoscaler should do, and returns the cloud's refusal.
func (c *cloud) fault(format string, args ...any) error {
	text := fmt.Sprintf(format, args...)
	c.record.faults = append(c.record.faults, text)
	return status.Error(codes.InvalidArgument, text)
}

func (c *cloud) increase(g *nodeGroup, delta int) error {
	size := len(c.machines[g])
	if delta <= 0 || size+delta > g.Spec.MaxSize {
		return c.fault("IncreaseSize of %s by %d from %d, maximum %d", g.Name, delta, size, g.Spec.MaxSize)
	}
	c.record.increases++
	c.record.lastIncrease = time.Now()
	c.record.lastChange = c.record.lastIncrease
	settings := c.scenario.Cloud
	for range delta {
		m := c.add(g)
		if g.stockout {
			m.failed = true
			continue
		}
		c.record.launched++
		// Stepping by a number prime to 1000 spreads boots evenly, and alike in every run.
		stagger := settings.Jitter.Duration * time.Duration(c.record.launched*379%1000) / 1000
		go c.boot(m, settings.BootTime.Duration+stagger)
	}
	return nil
}

// decrease takes back orders. Only machines that have not come up may go.
func (c *cloud) decrease(g *nodeGroup, count int) error {
	for _, m := range c.list(g) {
		if count > 0 && !m.running {
			delete(c.machines[g], m.name)
			count--
		}
	}
	if count != 0 {
		return c.fault("DecreaseTargetSize of %s would remove a running machine", g.Name)
	}
	return nil
}

func (c *cloud) remove(g *nodeGroup, names []string) error {
	if len(c.machines[g])-len(names) < g.Spec.MinSize {
		return c.fault("DeleteNodes takes %s below its minimum", g.Name)
	}
	for _, name := range names {
		if c.groupOf[name] != g {
			return c.fault("DeleteNodes: %q is not in %s", name, g.Name)
		}
		c.terminate(name)
	}
	return nil
}

func (c *cloud) terminate(name string) {
	machines := c.machines[c.groupOf[name]]
	if machines[name] == nil {
		return
	}
	delete(machines, name)
	c.record.lastChange = time.Now()
	go c.deregister(name)
}
