package trace

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	"github.com/davit/davit/internal/textfile"
)

const (
	maxBytes = 256 << 20
	// maxTitleLines is how far down the header is looked for.
	maxTitleLines = 50
)

type column string

const (
	nameColumn     column = "name"
	cpuColumn      column = "cpu_milli"
	memoryColumn   column = "memory_mib"
	gpusColumn     column = "num_gpu"
	gpuShareColumn column = "gpu_milli"
	gpuSpecColumn  column = "gpu_spec"
	createdColumn  column = "creation_time"
	deletedColumn  column = "deletion_time"
)

var (
	required = []column{cpuColumn, memoryColumn, createdColumn, deletedColumn}
	known    = append([]column{nameColumn, gpusColumn, gpuShareColumn, gpuSpecColumn}, required...)
)

// readText ends every line with "\n".
func readText(r io.Reader) ([]byte, error) {
	in, err := textfile.NewReader(r)
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(io.LimitReader(in, maxBytes+1))
	if err != nil {
		return nil, err
	}
	switch {
	case bytes.HasPrefix(text, []byte("PK\x03\x04")):
		return nil, errors.New("is a workbook or a zip file; save it as CSV")
	case bytes.Contains(text[:min(len(text), 4)], []byte{0}):
		return nil, textfile.ErrEncoding
	case len(text) > maxBytes:
		return nil, fmt.Errorf("is larger than the limit of %d MiB", maxBytes>>20)
	}
	text = bytes.ReplaceAll(bytes.TrimSuffix(text, []byte("\x1a")), []byte("\r\n"), []byte("\n"))
	return bytes.ReplaceAll(text, []byte("\r"), []byte("\n")), nil
}

// header is the row that names the columns.
type header struct {
	separator rune
	cells     []string
	index     map[column]int
	// twice is a column that is named more than once.
	twice column
	// line is the header's line number, and end the offset of the line after it.
	line, end int
}

// findHeader takes the line and the separator that give the most known columns.
func findHeader(text []byte) (*header, error) {
	best, number, end := &header{}, 0, 0
	for line := range bytes.Lines(text) {
		if number, end = number+1, end+len(line); number > maxTitleLines {
			break
		}
		for _, separator := range ",;\t| " {
			if h := parseHeader(line, separator); len(h.index) > len(best.index) {
				best, h.line, h.end = h, number, end
			}
		}
	}
	var missing []string
	for _, c := range required {
		if !best.has(c) {
			missing = append(missing, string(c))
		}
	}
	switch {
	case len(best.index) == 0:
		return nil, fmt.Errorf("there is no header row; it must name the columns %s", strings.Join(missing, ", "))
	case len(missing) > 0:
		return nil, fmt.Errorf("the header on line %d has no column %s", best.line, strings.Join(missing, " or "))
	case best.twice != "":
		return nil, fmt.Errorf("the header on line %d has two columns %s", best.line, best.twice)
	}
	return best, nil
}

func parseHeader(line []byte, separator rune) *header {
	h := &header{separator: separator, index: map[column]int{}}
	h.cells, _ = newCSV(line, separator).Read() // a line that does not parse names no column
	for i, cell := range h.cells {
		at := slices.IndexFunc(known, func(c column) bool { return letters(string(c)) == letters(cell) })
		switch {
		case at < 0:
		case h.has(known[at]):
			h.twice = known[at]
		default:
			h.index[known[at]] = i
		}
	}
	return h
}

func (h *header) has(c column) bool {
	_, found := h.index[c]
	return found
}

// letters makes "CPU (milli)" equal to "cpu_milli".
func letters(name string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsLetter(r) && !unicode.IsDigit(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, name)
}
