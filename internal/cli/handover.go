package cli

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
)

// handedOver is set in the environment of a program that was started for a provider. If that
// program lacks it too, it must not hand over again.
const handedOver = "DAVIT_HANDED_OVER"

// separateClouds are the providers that ship as programs of their own.
var separateClouds = []string{"aws", "azure", "gce"}

var plainName = regexp.MustCompile(`^[a-z0-9][a-z0-9-]*$`)

// namedProvider finds the last --cloud-provider, whatever flags the command has besides.
func namedProvider(args []string) (name string) {
	for i, arg := range args {
		if arg == "--" {
			break
		}
		flag, value, joined := strings.Cut(arg, "=")
		if flag != "--cloud-provider" && flag != "--cloud_provider" {
			continue
		}
		if name = value; !joined && i+1 < len(args) {
			name = args[i+1]
		}
	}
	return name
}

// handOver makes sure that the running program has a provider. If it is not linked in, the process
// becomes davit-NAME, and handOver returns only if that fails.
func (p *program) handOver(name string) error {
	if _, linked := p.definition(name); linked || name == "" {
		return nil
	}
	if name == "aws/v2" {
		return badInput(errors.New("there is no --cloud-provider=aws/v2: use --cloud-provider=aws (--v=2 only sets verbosity)"))
	}
	if path := os.Getenv(handedOver); path != "" {
		return fmt.Errorf("%s was started for --cloud-provider=%s, but was built without that provider", path, name)
	}
	path := findProgram(name)
	if path == "" || !p.process {
		return p.notInstalled(name)
	}
	calledAs := path
	if p.plugin {
		calledAs = "kubectl-davit" // or it would take bare flags for "run"
	}
	return fmt.Errorf("starting %s: %w", path, become(path, append([]string{calledAs}, p.args...)))
}

// findProgram looks beside the running program, then on PATH.
func findProgram(cloud string) string {
	if !plainName.MatchString(cloud) {
		return ""
	}
	candidates := []string{"davit-" + cloud}
	if self, err := os.Executable(); err == nil {
		candidates = slices.Insert(candidates, 0, filepath.Join(filepath.Dir(self), candidates[0]))
	}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	return ""
}

// become replaces the process, so that signals and the exit code need no passing on.
func become(path string, argv []string) error {
	env := append(os.Environ(), handedOver+"="+path)
	if runtime.GOOS != "windows" {
		return syscall.Exec(path, argv, env)
	}
	child := &exec.Cmd{Path: path, Args: argv, Env: env, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
	if err := child.Run(); child.ProcessState == nil {
		return err
	}
	os.Exit(child.ProcessState.ExitCode())
	return nil
}

func (p *program) notInstalled(name string) error {
	if slices.Contains(separateClouds, name) {
		return fmt.Errorf("--cloud-provider=%[1]s needs the program davit-%[1]s, beside this one or on PATH; "+
			"take it from a release, or run: go install github.com/davit/davit/cmd/davit-%[1]s@latest", name)
	}
	known := slices.Clone(separateClouds)
	for _, d := range p.definitions() {
		known = append(known, d.Name)
	}
	slices.Sort(known)
	return badInput(fmt.Errorf("unknown --cloud-provider %q; davit has %s. Any other cloud can be reached through externalgrpc",
		name, strings.Join(slices.Compact(known), ", ")))
}
