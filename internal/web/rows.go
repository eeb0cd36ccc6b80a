package web

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/plan/disrupt"
	"github.com/davit/davit/internal/reason"
	"github.com/davit/davit/internal/report"
)

// Group is a row of api/groups.
type Group struct {
	Name        string   `json:"name"`
	Min         int      `json:"min"`
	Max         int      `json:"max"`
	Target      int      `json:"target"`
	Ready       int      `json:"ready"`
	HourlyPrice float64  `json:"hourlyPrice"`
	HourlyCost  float64  `json:"hourlyCost"`
	Estimated   bool     `json:"estimated"`
	Requested   Fullness `json:"requested"`
	// Cause and Reason are empty unless the group cannot grow.
	Cause  reason.Cause `json:"cause"`
	Reason string       `json:"reason"`
}

func (g Group) text() string { return g.Name + " " + string(g.Cause) + " " + g.Reason }

// groups puts the dearest first.
func (s state) groups() (rows []Group) {
	for _, g := range s.latest.Plan.Groups {
		closed := g.GrowthBlocker()
		rows = append(rows, Group{Name: g.ID, Min: g.Min, Max: g.Max, Target: g.Target, Ready: g.Counts.Ready,
			HourlyPrice: report.Round(g.Hourly), HourlyCost: report.Round(g.Hourly * float64(g.Target)), Estimated: g.PriceSource == fleet.EstimatedPrice,
			Requested: fullness(g.Members...), Cause: closed.Code, Reason: closed.Text})
	}
	slices.SortFunc(rows, func(a, b Group) int {
		return cmp.Or(cmp.Compare(b.HourlyCost, a.HourlyCost), cmp.Compare(a.Name, b.Name))
	})
	return rows
}

// Node is a row of api/nodes.
type Node struct {
	Name      string          `json:"name"`
	Group     string          `json:"group"`
	State     fleet.NodeState `json:"state"`
	Pods      int             `json:"pods"`
	Requested Fullness        `json:"requested"`
	// Cause and Reason say why it stays or goes. They are empty until a full pass has seen the node.
	Cause  reason.Cause `json:"cause"`
	Reason string       `json:"reason"`
	// Unneeded is set if it is going, or will once a timer has run out.
	Unneeded bool      `json:"unneeded"`
	Due      time.Time `json:"due,omitzero"`
}

func (n Node) text() string {
	return n.Name + " " + n.Group + " " + string(n.State) + " cause:" + string(n.Cause) + " " + n.Reason
}

type nodeOrder string

const (
	byName        nodeOrder = "name"
	emptiestFirst nodeOrder = "emptiest"
	fullestFirst  nodeOrder = "fullest"
)

func (s state) nodes(q query) []Node {
	verdicts := make(map[string]disrupt.Kept, len(s.full.Plan.Kept))
	for _, k := range s.full.Plan.Kept {
		verdicts[k.Node] = k
	}
	for _, r := range s.full.Plan.Removals {
		verdicts[r.Node.Name] = disrupt.Kept{Reason: r.Reason, Unneeded: true}
	}
	rows := make([]Node, len(s.latest.Plan.Nodes))
	for i, n := range s.latest.Plan.Nodes {
		k := verdicts[n.Name]
		rows[i] = Node{Name: n.Name, State: n.State, Pods: len(n.Pods), Requested: fullness(n), Cause: k.Reason.Code, Reason: k.Reason.Text,
			Unneeded: k.Unneeded, Due: k.Due.UTC()}
		if n.Group != nil {
			rows[i].Group = n.Group.ID
		}
	}
	switch q.order {
	case emptiestFirst:
		slices.SortStableFunc(rows, func(a, b Node) int { return cmp.Compare(a.Requested.most(), b.Requested.most()) })
	case fullestFirst:
		slices.SortStableFunc(rows, func(a, b Node) int { return cmp.Compare(b.Requested.most(), a.Requested.most()) })
	}
	return rows
}

// Pod is a row of api/pods. Headroom and replicas that are not yet created are Virtual.
type Pod struct {
	Name    string    `json:"name"`
	Created time.Time `json:"created,omitzero"`
	Virtual bool      `json:"virtual"`
	Fate    plan.Fate `json:"fate"`
	Node    string    `json:"node"`
	Group   string    `json:"group"`
	Reasons []Reason  `json:"reasons"`
}

// Reason is a [reason.Reason] as the page gets it.
type Reason struct {
	Code   reason.Cause `json:"cause"`
	Group  string       `json:"group"`
	Text   string       `json:"text"`
	Advice string       `json:"advice"`
}

// outcome is searched without its reasons, of which each pod may have one for every group.
type outcome struct{ *plan.Outcome }

func (o outcome) text() string {
	return strings.Join([]string{o.Pod.String(), string(o.Fate), o.Node, o.Group}, " ")
}

var fatesByUrgency = []plan.Fate{plan.Unplaced, plan.Postponed, plan.GetsNode, plan.AwaitsNode, plan.Ignored, plan.FitsNode}

func (s state) pods(q query) List[Pod] {
	var all []outcome
	for i, o := range s.latest.Plan.Pods {
		if !o.Virtual || o.Fate != plan.FitsNode {
			all = append(all, outcome{&s.latest.Plan.Pods[i]})
		}
	}
	slices.SortStableFunc(all, func(a, b outcome) int {
		return slices.Index(fatesByUrgency, a.Fate) - slices.Index(fatesByUrgency, b.Fate)
	})
	found := list(all, q)
	rows := List[Pod]{found.Total, found.Offset, []Pod{}}
	for _, o := range found.Items {
		row := Pod{o.Pod.String(), o.Pod.Created.UTC(), o.Virtual, o.Fate, o.Node, o.Group, []Reason{}}
		for _, r := range o.Reasons {
			row.Reasons = append(row.Reasons, Reason{r.Code, r.Group, r.Words(), r.Advice})
		}
		rows.Items = append(rows.Items, row)
	}
	return rows
}
