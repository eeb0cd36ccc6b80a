package manifest

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// Place is a position in the input. Its numbers count from 1, and are 0 where they do not apply.
type Place struct {
	File string
	Line int
	// Document counts the file's documents that are not empty. Item counts within a List.
	Document, Item int
}

func (p Place) String() string {
	s := p.File
	if p.Line > 0 {
		s += fmt.Sprintf(":%d", p.Line)
	}
	if p.Document > 0 {
		s += fmt.Sprintf(": document %d", p.Document)
	}
	if p.Item > 0 {
		s += fmt.Sprintf(", item %d", p.Item)
	}
	return s
}

// Error is a fault in the input.
type Error struct {
	Place
	// Object, such as "Deployment default/web", and Field, such as "spec.replicas", may be empty.
	Object, Field string
	Err           error
}

func (e *Error) Error() string {
	s := fmt.Sprint(e.Place)
	if e.Object != "" {
		s += " (" + e.Object + ")"
	}
	if e.Field != "" {
		s += ": " + e.Field
	}
	return printable(s + ": " + e.Err.Error())
}

func (e *Error) Unwrap() error { return e.Err }

func (p Place) fault(format string, a ...any) *Error {
	return &Error{Place: p, Err: fmt.Errorf(format, a...)}
}

// printable keeps users' text from steering a terminal.
func printable(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsControl(r) {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}
