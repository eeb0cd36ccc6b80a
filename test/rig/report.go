package main

import (
	"fmt"
	"maps"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// report is the outcome of a scenario. docs/rig.md describes the fields.
type report struct {
	Scenario          string         `json:"scenario"`
	Sizes             map[string]int `json:"sizes"`
	Nodes             int            `json:"nodes"`
	Cost              float64        `json:"cost"`
	PeakCost          float64        `json:"peakCost"`
	OverBound         float64        `json:"costOverLowerBound,omitempty"`
	Pending           int            `json:"pending"`
	Launched          int            `json:"launched"`
	PodsRun           int            `json:"podsRun"`
	Evictions         int            `json:"evictions"`
	LastBoundSeconds  float64        `json:"lastBoundSeconds"`
	PodSecondsPending float64        `json:"podSecondsPending"`
	Increases         int            `json:"increases"`
	Calls             int            `json:"calls"`
	CPUSeconds        float64        `json:"cpuSeconds"`
	PeakMiB           float64        `json:"peakMiB"`
	Misses            []string       `json:"misses"`

	alive         map[string]bool
	lowestRunning map[string]int
}

func (r *report) misses() []string { return r.Misses }

func (r *report) miss(format string, args ...any) {
	r.Misses = append(r.Misses, fmt.Sprintf(format, args...))
}

// countNodes prices a node by its group, or else by the group that is named for its instance type.
func (r *report) countNodes(s *scenario, nodes []*corev1.Node) {
	r.Sizes, r.alive = map[string]int{}, map[string]bool{}
	r.Nodes, r.Cost = 0, 0
	for _, node := range nodes {
		r.alive[node.Name] = true
		g := s.group(node.Labels[groupLabel])
		if g == nil {
			g = s.group(node.Labels[corev1.LabelInstanceTypeStable])
		}
		if g != nil {
			r.Sizes[g.Name]++
			r.Nodes++
			r.Cost = math.Round((r.Cost+g.Spec.HourlyPrice)*1e4) / 1e4
		}
	}
	r.PeakCost = max(r.PeakCost, r.Cost)
}

// expectations are a scenario's "expect". Limits for which zero makes sense are pointers.
type expectations struct {
	Sizes        map[string]int `json:"sizes"`
	Nodes        *int           `json:"nodes"`
	Pending      int            `json:"pending"`
	MaxLaunched  *int           `json:"maxLaunched"`
	MaxEvictions *int           `json:"maxEvictions"`
	MaxIncreases int            `json:"maxIncreases"`
	MaxCost      float64        `json:"maxCost"`
	MaxSeconds   float64        `json:"maxSeconds"`
	MaxWait      float64        `json:"maxWait"`
	Floors       map[string]int `json:"floors"`
	Keeps        []string       `json:"keeps"`
	Removes      []string       `json:"removes"`
}

// judge adds a miss for each expectation that is not met.
func (r *report) judge(e expectations) {
	for _, group := range slices.Sorted(maps.Keys(e.Sizes)) {
		if r.Sizes[group] != e.Sizes[group] {
			r.miss("group %s has %d nodes, want %d", group, r.Sizes[group], e.Sizes[group])
		}
	}
	if e.Nodes != nil && r.Nodes != *e.Nodes {
		r.miss("%d nodes, want %d", r.Nodes, *e.Nodes)
	}
	if r.Pending != e.Pending {
		r.miss("%d pods pending, want %d", r.Pending, e.Pending)
	}
	if e.MaxLaunched != nil && r.Launched > *e.MaxLaunched {
		r.miss("%d nodes launched, want at most %d", r.Launched, *e.MaxLaunched)
	}
	if e.MaxEvictions != nil && r.Evictions > *e.MaxEvictions {
		r.miss("%d evictions, want at most %d", r.Evictions, *e.MaxEvictions)
	}
	if e.MaxIncreases > 0 && r.Increases > e.MaxIncreases {
		r.miss("%d calls to grow a group, want at most %d", r.Increases, e.MaxIncreases)
	}
	if e.MaxCost > 0 && r.Cost > e.MaxCost+1e-9 {
		r.miss("cost %.3f, want at most %.3f", r.Cost, e.MaxCost)
	}
	if e.MaxSeconds > 0 && r.LastBoundSeconds > e.MaxSeconds {
		r.miss("last pod bound after %.1f s, want at most %.1f", r.LastBoundSeconds, e.MaxSeconds)
	}
	if e.MaxWait > 0 && r.PodSecondsPending > e.MaxWait {
		r.miss("pods waited %.0f pod-seconds, want at most %.0f", r.PodSecondsPending, e.MaxWait)
	}
	for _, app := range slices.Sorted(maps.Keys(e.Floors)) {
		if n, stopped := r.lowestRunning[app]; stopped && n < e.Floors[app] {
			r.miss("%s fell to %d running pods, want at least %d", app, n, e.Floors[app])
		}
	}
	for _, node := range e.Removes {
		if r.alive[node] {
			r.miss("node %s was kept", node)
		}
	}
	for _, node := range e.Keeps {
		if !r.alive[node] {
			r.miss("node %s was removed", node)
		}
	}
}
