package trace

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The largest values that are taken for real. Seconds leave room for Unix times.
const (
	maxAmount  = 1e9
	maxSeconds = 5e9
)

// row reads one pod, and keeps the first fault that it meets.
type row struct {
	*header
	cells []string
	err   error
}

func (r *row) pod() Pod {
	if width := len(r.header.cells); len(r.cells) > width && !isBlank(r.cells[width:]) {
		r.err = fmt.Errorf("the row has %d values, but the header names %d columns", len(r.cells), width)
	}
	p := Pod{Name: r.text(nameColumn), Created: r.time(createdColumn), Deleted: Forever,
		MilliCPU: int64(math.Ceil(r.number(cpuColumn, maxAmount))), Memory: int64(math.Ceil(r.number(memoryColumn, maxAmount) * (1 << 20)))}
	switch {
	case r.text(gpusColumn) != "":
		p.GPUs = int64(math.Ceil(r.number(gpusColumn, maxAmount)))
	case r.text(gpuShareColumn) != "":
		p.GPUs = int64(math.Ceil(r.number(gpuShareColumn, maxAmount) / 1000))
	}
	if r.text(deletedColumn) != "" {
		p.Deleted = r.time(deletedColumn)
	}
	if p.Deleted < p.Created {
		r.fail(deletedColumn, "is before %s, %s", createdColumn, r.text(createdColumn))
	}
	return p
}

// absent are the ways in which programs write an empty cell.
var absent = []string{"nan", "null", "none", "na", "n/a", "#n/a", `\n`, "-"}

func (r *row) cell(c column) string {
	if i, found := r.index[c]; found && i < len(r.cells) {
		return strings.TrimSpace(r.cells[i])
	}
	return ""
}

func (r *row) text(c column) string {
	text := r.cell(c)
	if slices.Contains(absent, strings.ToLower(text)) {
		return ""
	}
	return text
}

func (r *row) fail(c column, format string, a ...any) {
	if r.err == nil {
		r.err = fmt.Errorf("%s: %.40q %s", c, r.cell(c), fmt.Sprintf(format, a...))
	}
}

func (r *row) time(c column) time.Duration {
	return time.Duration(math.Round(r.number(c, maxSeconds)*1000)) * time.Millisecond
}

var (
	// grouped has a thousands separator. As every column counts whole small units, 12,000 and
	// 12.000 are not taken for twelve.
	grouped      = regexp.MustCompile(`^[1-9]\d{0,2}((?:,\d{3})+|(?:[ '’\x{a0}\x{202f}]\d{3})+|(?:\.\d{3})+)([.,]\d{1,2})?$`)
	plain        = regexp.MustCompile(`^[+-]?(\d+([.,]\d*)?|\.\d+)([eE][+-]?\d+)?$`)
	notDigit     = regexp.MustCompile(`\D`)
	decimalPoint = strings.NewReplacer(",", ".")
)

func (r *row) number(c column, limit float64) float64 {
	text := r.text(c)
	if m := grouped.FindStringSubmatch(text); m != nil {
		if len(m[1]) == len(".000") && m[1][0] == '.' && m[2] == "" && r.separator != ';' {
			r.fail(c, "could have a decimal point or a thousands separator; write it without")
		}
		text = notDigit.ReplaceAllString(strings.TrimSuffix(text, m[2]), "") + m[2]
	}
	v, err := strconv.ParseFloat(decimalPoint.Replace(text), 64)
	switch {
	case !plain.MatchString(text) && limit == maxSeconds:
		r.fail(c, "is not a number of seconds")
	case !plain.MatchString(text):
		r.fail(c, "is not a number")
	case err != nil || v < 0 || v > limit:
		r.fail(c, "is not from 0 to %.0f", limit)
	default:
		return v
	}
	return 0
}
