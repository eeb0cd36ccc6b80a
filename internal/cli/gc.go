package cli

import (
	"os"
	"runtime/debug"
)

// tuneGC sets the garbage collector's target, unless the user has or the process is another program's.
func (p *program) tuneGC(percent int) {
	if p.process && os.Getenv("GOGC") == "" {
		debug.SetGCPercent(percent)
	}
}
