package web

import (
	"slices"
	"strings"
	"time"

	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/history"
)

// Decision is a row of api/decisions.
type Decision struct {
	Time   time.Time `json:"time"`
	Kind   string    `json:"kind"`
	What   string    `json:"what"`
	Reason string    `json:"reason"`
	// Error is empty unless the decision was not carried out in full.
	Error   string          `json:"error"`
	DryRun  bool            `json:"dryRun"`
	Outcome history.Outcome `json:"outcome"`
	// Status is the outcome in words, and Result what else is known of it.
	Status string `json:"status"`
	Result string `json:"result"`
	// Node is the one that was to go, if any.
	Node string `json:"node"`
}

func (d Decision) text() string {
	return strings.Join([]string{d.Kind, d.What, d.Reason, d.Status, d.Result}, " ")
}

// Acted does nothing, as the history has the actions.
func (p *Page) Acted(engine.Action) {}

// past is as of the plan, like all else that is shown. Scans may be far apart.
func (s state) past() history.History {
	if s.history == nil {
		return history.History{}
	}
	return s.history.History().AsOf(s.latest.Input.Now)
}

// decisions are newest first.
func (s state) decisions() (rows []Decision) {
	for _, e := range slices.Backward(s.past().Entries) {
		if e.Notable() {
			rows = append(rows, newDecision(&e))
		}
	}
	return rows
}

func newDecision(e *history.Entry) Decision {
	d := Decision{Time: e.Time, Kind: string(e.Kind), What: e.What(), Reason: e.Reason, DryRun: e.Outcome == history.DryRun,
		Outcome: e.Outcome, Status: e.Outcome.Words(), Result: e.Result(), Node: e.Node}
	if e.Kind == history.Removal && (e.Outcome == history.UnderWay || d.DryRun) {
		d.Kind, d.What = string(engine.RemovalBegan), "Drain "+e.Node
	}
	if e.Outcome != history.Done && e.Outcome != history.Missed {
		d.Error = e.Detail
	}
	return d
}
