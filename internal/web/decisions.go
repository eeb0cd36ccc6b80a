package web

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/davit/davit/internal/engine"
)

// maxDecisions is how many are remembered.
const maxDecisions = 500

// Decision is a row of api/decisions.
type Decision struct {
	Time   time.Time         `json:"time"`
	Kind   engine.ActionKind `json:"kind"`
	What   string            `json:"what"`
	Reason string            `json:"reason"`
	Error  string            `json:"error"`
	DryRun bool              `json:"dryRun"`
}

func (d Decision) text() string {
	return strings.Join([]string{string(d.Kind), d.What, d.Reason, d.Error}, " ")
}

// Acted remembers an action as text, so that the plan behind it can be freed.
func (p *Page) Acted(a engine.Action) {
	d := Decision{Time: a.Time.UTC(), Kind: a.Kind, DryRun: a.DryRun}
	switch a.Kind {
	case engine.Grew:
		d.What, d.Reason = fmt.Sprintf("Grow %s from %d to %d", a.ScaleUp.Group, a.ScaleUp.From, a.ScaleUp.To), a.ScaleUp.Reason.Text
	case engine.CleanedUp:
		r := a.Cleanup
		d.What, d.Reason = fmt.Sprintf("Give up %d of the machines of %s", max(len(r.Machines), r.From-r.To), r.Group), r.Reason.Text
	case engine.RemovalBegan:
		d.What, d.Reason = "Drain "+a.Removal.Node.Name, a.Removal.Reason.Text
	case engine.Removed:
		d.What, d.Reason = "Remove "+a.Removal.Node.Name+" from "+a.Removal.Group, a.Removal.Reason.Text
	case engine.Released:
		d.What, d.Reason = "Keep "+a.Release.Node+" after all", a.Release.Reason.Text
	default:
		return // single pods would crowd out the rest
	}
	if a.Err != nil {
		d.Error = a.Err.Error()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.decisions = append(p.decisions[max(0, len(p.decisions)+1-maxDecisions):], d)
}

// recent returns the decisions, newest first.
func (p *Page) recent() []Decision {
	p.mu.Lock()
	rows := slices.Clone(p.decisions)
	p.mu.Unlock()
	slices.Reverse(rows)
	return rows
}
