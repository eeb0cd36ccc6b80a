//go:build unix

package davit_test

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/davit/davit/internal/kubetest"
)

func TestASignalEndsACommandThatIsBusy(t *testing.T) {
	program := kubetest.Build(t, "./cmd/davit")
	for line, signal := range map[string]syscall.Signal{"plan": syscall.SIGTERM, "explain node/a": syscall.SIGINT, "simulate": syscall.SIGTERM} {
		t.Run(line, func(t *testing.T) {
			stdin, feed, err := os.Pipe()
			check(t, err)
			defer feed.Close()
			cmd := exec.Command(program, append(strings.Fields(line), "-f", "-")...)
			cmd.Stdin = stdin
			p := kubetest.RunCommand(t, cmd)
			check(t, stdin.Close())
			// This is more than a pipe holds, so the command is reading once it is written.
			_, err = feed.WriteString(strings.Repeat("# more to come\n", 100_000))
			check(t, err)
			p.Signal(signal)
			if code := p.Wait(t); code != 1 {
				t.Errorf("exit code %d, want 1", code)
			}
			wantText(t, p.Output(), signal.String())
		})
	}
}
