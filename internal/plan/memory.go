package plan

import (
	"maps"
	"time"

	"github.com/davit/davit/internal/cluster"
)

// Memory is what one plan hands to the next. Losing it costs time and never safety: timers start
// again, and nodes on their way are still counted from the provider's targets.
type Memory struct {
	// Backoffs are by group. They are the part worth keeping across a restart.
	Backoffs map[string]Backoff

	groups map[string]groupMemory
	// unneeded is since when each node has not been needed.
	unneeded map[string]time.Time
	// setAside are the nodes whose removal failed lately.
	setAside map[string]setAside
	// arrived is when each young node was first ready. A taint that comes later is no part of its boot.
	arrived map[string]time.Time
	berths  []berth
	// deferred are the pods whose nodes are ordered in a later wave.
	deferred map[cluster.Name]deferral
	// unbound is how many pods had no node, and progress when that last fell.
	unbound  int
	progress time.Time
	pauses   pauses
	step     *Step
	repack   repackMemory
	// drained and repacked notice drains and consolidation steps that come to nothing.
	drained, repacked futility
}

// Backoff is a group's record of failed launches.
type Backoff struct {
	// Failed is the time of the last failure. The group is not grown before Until.
	Failed  time.Time     `json:"failed"`
	Until   time.Time     `json:"until"`
	Length  time.Duration `json:"length"`
	Code    string        `json:"code"`
	Message string        `json:"message"`
}

type groupMemory struct {
	// target is the last that was seen or ordered.
	target int
	// unfilledSince is when the target last rose above the instances.
	unfilledSince time.Time
	// abandoned is set once the unfilled part is given up on.
	abandoned bool
	// strays are the instances with no node.
	strays map[string]stray
	// sample is the last look at a live node.
	sample *sample
	pauses pauses
}

type stray struct {
	since    time.Time
	reported bool
}

type setAside struct {
	until time.Time
	why   string
}

// pauses holds when each cause of a scale-down delay last happened.
type pauses struct{ added, deleted, failed time.Time }

// berth is a node with the pods meant for it. node is empty until the machine is ready.
type berth struct {
	group, node string
	pods        []cluster.Name
}

type deferral struct {
	since time.Time
	times int
}

// next returns a copy that may be changed. What it shares with m is only ever replaced.
func (m *Memory) next() *Memory {
	var c Memory
	if m != nil {
		c = *m
	}
	c.Backoffs, c.groups, c.setAside, c.deferred = clone(c.Backoffs), clone(c.groups), clone(c.setAside), clone(c.deferred)
	return &c
}

func clone[K comparable, V any](m map[K]V) map[K]V {
	c := make(map[K]V, len(m))
	maps.Copy(c, m)
	return c
}
