package kubetest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// Process is a program running in the background.
type Process struct {
	cmd  *exec.Cmd
	log  string
	done chan struct{}
}

// Run starts a program. It is killed when the test ends, and the end of its output is logged if
// the test failed.
func Run(t TB, program string, args ...string) *Process {
	t.Helper()
	return RunCommand(t, exec.Command(program, args...))
}

// RunCommand is [Run] for a command with its own environment, folder or input.
func RunCommand(t TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := launch(t, cmd, t.TempDir())
	t.Cleanup(func() {
		p.Kill()
		p.logOnFailure(t, 100)
	})
	return p
}

// launch starts a command that the caller must kill, with its output in a new file in dir.
func launch(t TB, cmd *exec.Cmd, dir string) *Process {
	t.Helper()
	out, err := os.CreateTemp(dir, filepath.Base(cmd.Path)+"-*.log")
	check(t, err)
	defer out.Close()
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = out, out, dieWithParent()
	check(t, cmd.Start())
	p := &Process{cmd: cmd, log: out.Name(), done: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // Wait reports the outcome from the process's state.
		close(p.done)
	}()
	return p
}

func (p *Process) logOnFailure(t TB, count int) {
	if t.Failed() {
		lines := strings.Split(strings.TrimSpace(p.Output()), "\n")
		t.Logf("the output of %s ends:\n%s", filepath.Base(p.cmd.Path), strings.Join(lines[max(0, len(lines)-count):], "\n"))
	}
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Output returns what the process has written so far to standard output and standard error.
func (p *Process) Output() string {
	out, err := os.ReadFile(p.log)
	if err != nil {
		return err.Error()
	}
	return string(out)
}

// Signal sends a signal. It does nothing to a process that has exited.
func (p *Process) Signal(signal os.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill ends the process at once, as a crash would, and waits until it is gone.
func (p *Process) Kill() {
	p.Signal(os.Kill)
	<-p.done
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Wait waits for the process to end and returns its exit code, which is -1 after a fatal signal.
func (p *Process) Wait(t TB) int {
	t.Helper()
	Eventually(t, filepath.Base(p.cmd.Path)+" to exit", p.Exited)
	return p.cmd.ProcessState.ExitCode()
}

// Stop sends SIGTERM and returns the exit code.
func (p *Process) Stop(t TB) int {
	t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait(t)
}

// Eventually is the package's [Eventually], but fails at once if the process exits first.
func (p *Process) Eventually(t TB, what string, done func() bool) {
	t.Helper()
	Eventually(t, what, func() bool {
		exited := p.Exited()
		if done() {
			return true
		}
		if exited {
			t.Fatalf("%s ended (%v) during the wait for %s", filepath.Base(p.cmd.Path), p.cmd.ProcessState, what)
		}
		return false
	})
}

// WaitForOutput waits until the process has written text.
func (p *Process) WaitForOutput(t TB, text string) {
	t.Helper()
	p.Eventually(t, "the output "+text, func() bool { return strings.Contains(p.Output(), text) })
}
