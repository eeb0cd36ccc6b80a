package cli

import (
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/davit/davit/internal/report"
)

// progress keeps one line up to date on a terminal, and elsewhere adds a line now and then.
type progress struct {
	w        io.Writer
	terminal bool
	last     time.Time
	variant  string
}

func newProgress(w io.Writer) *progress {
	file, isFile := w.(*os.File)
	return &progress{w: w, terminal: isFile && term.IsTerminal(int(file.Fd()))}
}

func (p *progress) show(variant string, done float64) {
	pause, end := 5*time.Second, "\n"
	if p.terminal {
		pause, end = 100*time.Millisecond, ""
	}
	if variant == p.variant && time.Since(p.last) < pause {
		return
	}
	p.clear()
	p.variant, p.last = variant, time.Now()
	fmt.Fprintf(p.w, "simulating %.50s: %.0f%%%s", report.Printable(variant), 100*done, end)
}

func (p *progress) clear() {
	if p.terminal {
		fmt.Fprint(p.w, "\r\x1b[K")
	}
}
