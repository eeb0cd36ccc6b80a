// Package pause holds the operator's orders to stop scaling, and the form in which they are stored.
package pause

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/davit/davit/internal/reason"
)

// Subject is what a pause stops: one of the constants, or "group/NAME". Subjects label a metric.
type Subject string

// The subjects that are not groups.
const (
	All       Subject = "all"
	ScaleUp   Subject = "scale-up"
	ScaleDown Subject = "scale-down"
)

const groupPrefix = "group/"

// Group is the subject that stops a group from growing and from shrinking.
func Group(id string) Subject { return Subject(groupPrefix + id) }

// ParseSubject checks a subject's spelling. A group's name may hold slashes.
func ParseSubject(text string) (Subject, error) {
	s := Subject(text)
	if s != All && s != ScaleUp && s != ScaleDown && s.Group() == "" {
		return "", fmt.Errorf("%q is not scale-up, scale-down or group/NAME", text)
	}
	return s, nil
}

// Group is the group's id, or empty for the other subjects.
func (s Subject) Group() string {
	if id, found := strings.CutPrefix(string(s), groupPrefix); found {
		return id
	}
	return ""
}

// Noun names the subject in a sentence.
func (s Subject) Noun() string {
	switch {
	case s == All:
		return "all scaling"
	case s.Group() != "":
		return "group " + s.Group()
	}
	return string(s)
}

// Pause is one order.
type Pause struct {
	Subject Subject   `json:"subject"`
	Since   time.Time `json:"since,omitzero"`
	// Until is zero if only a resume ends it.
	Until time.Time `json:"until,omitzero"`
	// By and Reason are users' text, and may be empty.
	By     string `json:"by,omitempty"`
	Reason string `json:"reason,omitempty"`
}

func (p Pause) String() string {
	text := p.Subject.Noun() + " is paused"
	if p.By != "" {
		text += " by " + p.By
	}
	if !p.Until.IsZero() {
		text += " until " + p.Until.UTC().Format(time.DateTime) + " UTC"
	}
	if p.Reason != "" {
		text += ": " + p.Reason
	}
	return text
}

// Sentence is [Pause.String] with a capital, which falls on a word of davit's own.
func (p Pause) Sentence() string {
	text := p.String()
	return strings.ToUpper(text[:1]) + text[1:]
}

// Advice says how to end the pause.
func (p Pause) Advice() string {
	if p.Subject == All {
		return "run davit resume"
	}
	return "run davit resume " + string(p.Subject)
}

// Stops reports whether the pause keeps a group from going one way, [ScaleUp] or [ScaleDown].
func (p Pause) Stops(way Subject, group string) bool {
	return p.Subject == All || p.Subject == way || group != "" && p.Subject.Group() == group
}

func (p Pause) outlasts(t time.Time) bool { return p.Until.IsZero() || p.Until.After(t) }

// List has at most one pause for each subject.
type List []Pause

// Standing returns the pauses that have not run out.
func (l List) Standing(now time.Time) List {
	return slices.DeleteFunc(slices.Clone(l), func(p Pause) bool { return !p.outlasts(now) })
}

// Against says why a group may not go one way, [ScaleUp] or [ScaleDown]. With no group, it says why none may.
func (l List) Against(way Subject, group string) reason.Reason {
	for _, p := range l {
		if p.Stops(way, group) {
			return reason.Reason{Code: reason.Paused, Text: p.String(), Advice: p.Advice()}
		}
	}
	return reason.Reason{}
}

// Of returns the pause with exactly this subject.
func (l List) Of(subject Subject) (p Pause, found bool) {
	if i := slices.IndexFunc(l, func(p Pause) bool { return p.Subject == subject }); i >= 0 {
		return l[i], true
	}
	return p, false
}

// Freed says what may go on now that a subject's pause has ended. For [All], that leaves out a way that is still paused.
func (l List) Freed(ended Subject) Subject {
	_, up := l.Of(ScaleUp)
	_, down := l.Of(ScaleDown)
	switch {
	case ended != All || up == down:
		return ended
	case up:
		return ScaleDown
	}
	return ScaleUp
}

func (l List) without(subject Subject) List {
	return slices.DeleteFunc(slices.Clone(l), func(p Pause) bool { return p.Subject == subject })
}
