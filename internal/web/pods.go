package web

import (
	"slices"
	"strings"
	"time"

	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/reason"
)

// Pod is a row of api/pods. Headroom and replicas that are not yet created are Virtual.
type Pod struct {
	Name    string    `json:"name"`
	Created time.Time `json:"created,omitzero"`
	Virtual bool      `json:"virtual"`
	Fate    plan.Fate `json:"fate"`
	// Status is the fate in words.
	Status  string   `json:"status"`
	Node    string   `json:"node"`
	Group   string   `json:"group"`
	Reasons []Reason `json:"reasons"`
}

// Reason is a [reason.Reason] as the page gets it.
type Reason struct {
	Code   reason.Cause `json:"cause"`
	Group  string       `json:"group"`
	Text   string       `json:"text"`
	Advice string       `json:"advice"`
}

// maxAnswer is about where a list of pods ends, whatever its limit. No other row can be long.
const maxAnswer = 6 << 20

var (
	fatesByUrgency = []plan.Fate{plan.Unplaced, plan.Postponed, plan.GetsNode, plan.AwaitsNode, plan.Ignored, plan.FitsNode}
	statuses       = map[plan.Fate]string{plan.Unplaced: "Unplaced", plan.Postponed: "Postponed", plan.GetsNode: "Node ordered",
		plan.AwaitsNode: "Node on its way", plan.Ignored: "Ignored", plan.FitsNode: "Has room"}
)

func (s state) pods(q query) List[Pod] {
	var all []*plan.Outcome
	search := podSearch{q.words, map[*reason.Reason][]string{}}
	for i := range s.latest.Plan.Pods {
		if o := &s.latest.Plan.Pods[i]; (!o.Virtual || o.Fate != plan.FitsNode) && search.finds(o) {
			all = append(all, o)
		}
	}
	slices.SortStableFunc(all, func(a, b *plan.Outcome) int {
		return slices.Index(fatesByUrgency, a.Fate) - slices.Index(fatesByUrgency, b.Fate)
	})
	found := cut(all, q)
	rows, size := List[Pod]{found.Total, found.Offset, []Pod{}}, 0
	for _, o := range found.Items {
		if size > maxAnswer {
			break
		}
		row := Pod{o.Pod.String(), o.Pod.Created.UTC(), o.Virtual, o.Fate, statuses[o.Fate], o.Node, o.Group, make([]Reason, len(o.Reasons))}
		for i, r := range o.Reasons {
			row.Reasons[i] = Reason{r.Code, r.Group, r.Words(), r.Advice}
			size += len(`{"cause":"","group":"","text":"","advice":""},`) + len(r.Code) + len(r.Group) + len(r.Text) + len(r.Advice)
		}
		rows.Items = append(rows.Items, row)
	}
	return rows
}

// podSearch reads a list of reasons once, as it may have one for every group and like pods share it.
type podSearch struct {
	words []string
	// left has, by a list's first reason, the words that the list lacks.
	left map[*reason.Reason][]string
}

func (s podSearch) finds(o *plan.Outcome) bool {
	words := s.notIn(o.Reasons)
	if len(words) == 0 {
		return true
	}
	text := []string{o.Pod.String(), string(o.Fate), statuses[o.Fate], o.Node, o.Group}
	if o.Node != "" {
		text = append(text, "on node")
	} else if o.Group != "" {
		text = append(text, "in group")
	}
	return len(missing(words, strings.Join(text, " "))) == 0
}

func (s podSearch) notIn(reasons []reason.Reason) []string {
	if len(reasons) == 0 || len(s.words) == 0 {
		return s.words
	}
	left, known := s.left[&reasons[0]]
	if !known {
		left = s.words
		for _, r := range reasons {
			left = missing(left, "cause:"+string(r.Code)+" "+r.Group+": "+r.Words()+" "+r.Advice)
		}
		s.left[&reasons[0]] = left
	}
	return left
}
