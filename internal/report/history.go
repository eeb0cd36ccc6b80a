package report

import (
	"io"
	"time"

	"github.com/davit/davit/internal/history"
)

// History is what davit history prints.
type History struct {
	// Decisions are in order of time, and never nil.
	Decisions []Decision `json:"decisions"`
	// Dropped is the time up to which some have made room for others.
	Dropped time.Time `json:"dropped,omitzero"`
}

// Decision is an entry of the history, with its words.
type Decision struct {
	history.Entry
	What   string `json:"what"`
	Result string `json:"result"`
}

// NewHistory words the entries.
func NewHistory(entries []history.Entry, dropped time.Time) *History {
	h := &History{Decisions: make([]Decision, len(entries)), Dropped: dropped}
	for i, e := range entries {
		h.Decisions[i] = Decision{e, e.What(), e.Result()}
	}
	return h
}

// Text gives each decision one line, and says none if there is none.
func (h *History) Text(w io.Writer, none string) error {
	var s sheet
	if !h.Dropped.IsZero() {
		s.line("Some decisions up to %s have made room for later ones.", history.Stamp(h.Dropped))
		s.gap()
	}
	if len(h.Decisions) == 0 {
		s.line("%s", none)
		return s.flush(w)
	}
	rows := [][]string{{"TIME (UTC)", "DECISION", "OUTCOME", "WHY, AND WHAT CAME OF IT"}}
	for _, d := range h.Decisions {
		rows = append(rows, []string{d.Time.UTC().Format(time.DateTime), d.What, d.Outcome.Words(), d.Story()})
	}
	s.fullTable(rows)
	return s.flush(w)
}
