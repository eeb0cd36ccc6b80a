// Package trace reads a record of pods from a table, in the format of Alibaba's 2023 GPU trace.
//
// The columns are found by name, so their order, letter case and separator do not matter, and
// neither do a title above them, empty rows, gzip or UTF-16.
package trace

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
)

// maxPods bounds a trace, as a simulation holds all of it in memory.
const maxPods = 1_000_000

// Pod is one row of a trace.
type Pod struct {
	Name string
	// MilliCPU and Memory, in bytes, are its requests. A share of a GPU counts as a whole one.
	MilliCPU, Memory, GPUs int64
	// Created and Deleted count from the trace's zero. Deleted is [Forever] if it was left empty.
	Created, Deleted time.Duration
}

// Forever is when a pod that outlives its trace is deleted.
const Forever = time.Duration(1<<63 - 1)

// Trace is a file's pods, in the file's order.
type Trace struct {
	Pods []Pod
	// Notes say what was in the file but is not used.
	Notes []string
}

// Read reads a trace. name is for errors, which also give the line and the column.
func Read(name string, r io.Reader) (*Trace, error) {
	text, err := readText(r)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	head, err := findHeader(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	t, err := head.readRows(text[head.end:])
	if err != nil {
		return nil, fmt.Errorf("%s:%w", name, err)
	}
	if len(t.Pods) == 0 {
		return nil, fmt.Errorf("%s: there is no pod under the header", name)
	}
	return t, nil
}

func newCSV(text []byte, separator rune) *csv.Reader {
	rows := csv.NewReader(bytes.NewReader(text))
	rows.Comma, rows.FieldsPerRecord, rows.TrimLeadingSpace = separator, -1, separator != '\t'
	return rows
}

// totals are how a spreadsheet's last row may begin.
var totals = []string{"total", "totals", "grandtotal", "sum"}

// readRows returns errors that begin with a line number.
func (h *header) readRows(text []byte) (*Trace, error) {
	t, rows, picky := &Trace{}, newCSV(text, h.separator), 0
	for {
		cells, err := rows.Read()
		if bad, ok := errors.AsType[*csv.ParseError](err); ok {
			return nil, fmt.Errorf("%d: %w", h.line+bad.StartLine, bad.Err)
		} else if err != nil {
			break
		}
		if isBlank(cells) || strings.HasPrefix(cells[0], "#") || cells[0] == "```" || slices.Equal(cells, h.cells) {
			continue
		}
		line, _ := rows.FieldPos(0)
		if slices.Contains(totals, letters(cells[0])) {
			t.Notes = append(t.Notes, fmt.Sprintf("line %d of the trace is taken for a row of totals, and skipped", h.line+line))
			continue
		}
		r := row{header: h, cells: cells}
		pod := r.pod()
		if len(t.Pods) == maxPods {
			r.err = fmt.Errorf("the trace has more than the limit of %d pods", maxPods)
		}
		if r.err != nil {
			return nil, fmt.Errorf("%d: %w", h.line+line, r.err)
		}
		if r.text(gpuSpecColumn) != "" {
			picky++
		}
		t.Pods = append(t.Pods, pod)
	}
	if picky > 0 {
		t.Notes = append(t.Notes, fmt.Sprintf("%s is not used: the %d pods that have one may run on any GPU", gpuSpecColumn, picky))
	}
	if !h.has(gpusColumn) && !h.has(gpuShareColumn) {
		t.Notes = append(t.Notes, fmt.Sprintf("the trace has no column %s, so no pod asks for a GPU", gpusColumn))
	}
	return t, nil
}

func isBlank(cells []string) bool {
	return !slices.ContainsFunc(cells, func(cell string) bool { return strings.TrimSpace(cell) != "" })
}
