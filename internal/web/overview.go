package web

import (
	"cmp"
	"slices"
	"time"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan/disrupt"
	"github.com/davit/davit/internal/reason"
	"github.com/davit/davit/internal/report"
)

// Overview is the cluster at a glance.
type Overview struct {
	// Time is that of the latest plan.
	Time    time.Time `json:"time"`
	Healthy bool      `json:"healthy"`
	// Problems are errors and warnings that hold now.
	Problems   []string `json:"problems"`
	HourlyCost float64  `json:"hourlyCost"`
	Estimated  bool     `json:"estimated"`
	Groups     int      `json:"groups"`
	Nodes      int      `json:"nodes"`
	Ready      int      `json:"ready"`
	Upcoming   int      `json:"upcoming"`
	Requested  Fullness `json:"requested"`
	// ByFullness counts the nodes by their fullest resource, in tenths.
	ByFullness [10]int        `json:"byFullness"`
	Waiting    report.Waiting `json:"waiting"`
	// Kept counts the nodes by what keeps them, most first.
	Kept          []Count      `json:"kept"`
	Consolidation *report.Step `json:"consolidation,omitempty"`
}

// Count is how many nodes stay for one cause.
type Count struct {
	Cause reason.Cause `json:"cause"`
	Nodes int          `json:"nodes"`
}

// Fullness is what pods request, as shares of what is allocatable. GPU is nil where there is none.
type Fullness struct {
	CPU    float64  `json:"cpu"`
	Memory float64  `json:"memory"`
	GPU    *float64 `json:"gpu"`
}

func fullness(nodes ...*fleet.Node) Fullness {
	var used, have [3]float64
	add := func(sum *[3]float64, r *cluster.Resources) {
		sum[0], sum[1], sum[2] = sum[0]+float64(r.CPU), sum[1]+float64(r.Memory), sum[2]+float64(r.GPU().Value)
	}
	for _, n := range nodes {
		add(&used, &n.Requested)
		add(&have, &n.Allocatable)
	}
	share := func(i int) float64 { return report.Round(used[i] / max(1, have[i])) }
	f := Fullness{CPU: share(0), Memory: share(1)}
	if have[2] > 0 {
		f.GPU = new(share(2))
	}
	return f
}

func (f Fullness) most() float64 {
	if f.GPU != nil {
		return max(f.CPU, f.Memory, *f.GPU)
	}
	return max(f.CPU, f.Memory)
}

func (s state) overview() Overview {
	p := s.latest.Plan
	o := Overview{Time: s.latest.Input.Now.UTC(), Healthy: p.Health.Healthy, Problems: s.problems(), HourlyCost: report.Round(p.Cost.Before),
		Estimated: p.Cost.Estimated, Groups: len(p.Groups), Nodes: len(p.Nodes), Ready: p.Health.Counts.Ready, Requested: fullness(p.Nodes...),
		Waiting: report.NewWaiting(p.Pods), Kept: countKept(s.full.Plan.Kept)}
	for _, g := range p.Groups {
		o.Upcoming += g.Upcoming
	}
	for _, n := range p.Nodes {
		o.ByFullness[int(min(0.99, max(0, fullness(n).most()))*10)]++
	}
	if p.Step != nil {
		o.Consolidation = &report.Step{Nodes: p.Step.Nodes, HourlySaving: report.Round(p.Step.Saving)}
	}
	return o
}

func (s state) problems() []string {
	problems := []string{}
	if s.err != nil {
		problems = append(problems, "The last pass failed, so this is an older plan: "+s.err.Error())
	}
	if s.cloudErr != nil {
		problems = append(problems, "The provider cannot list its groups: "+s.cloudErr.Error())
	}
	return append(problems, s.latest.Plan.Warnings.Texts()...)
}

func countKept(kept []disrupt.Kept) []Count {
	byCause := map[reason.Cause]int{}
	for _, k := range kept {
		byCause[k.Reason.Code]++
	}
	counts := []Count{}
	for cause, n := range byCause {
		counts = append(counts, Count{cause, n})
	}
	slices.SortFunc(counts, func(a, b Count) int { return cmp.Or(b.Nodes-a.Nodes, cmp.Compare(a.Cause, b.Cause)) })
	return counts
}
