package davit_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/davit/davit/internal/kubetest"
)

// finish runs a program to its end, with nothing from the environment but env.
func finish(t *testing.T, program string, env []string, args ...string) (output string, code int) {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Env = append([]string{"HOME=" + t.TempDir()}, env...)
	p := kubetest.RunCommand(t, cmd)
	code = p.Wait(t)
	return p.Output(), code
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantText(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("want %q in:\n%s", want, got)
		}
	}
}

// installAlone copies davit to a folder that holds no cloud's program.
func installAlone(t *testing.T) (dir string) {
	dir = t.TempDir()
	binary, err := os.ReadFile(kubetest.Build(t, "./cmd/davit"))
	check(t, err)
	check(t, os.WriteFile(filepath.Join(dir, "davit"), binary, 0o755))
	return dir
}

func TestCommandLine(t *testing.T) {
	dir, elsewhere := installAlone(t), t.TempDir()
	for _, alias := range []string{"cluster-autoscaler", "kubectl-davit", "davit-mislabelled"} {
		check(t, os.Symlink("davit", filepath.Join(dir, alias)))
	}
	script := []byte("#!/bin/sh\necho \"${0##*/} got $# arguments: $*\"\nexit 7\n")
	check(t, os.WriteFile(filepath.Join(dir, "davit-aws"), script, 0o755))
	check(t, os.WriteFile(filepath.Join(elsewhere, "davit-own"), script, 0o755))

	const loopback = " --address=127.0.0.1:0"
	for _, c := range []struct {
		name, line string
		code       int
		want       string
	}{
		{"no arguments give help", "davit", 0, "Commands:"},
		{"version", "davit version", 0, "davit devel go"},
		{"a mistyped flag", "davit --scan-intervall=1s", 2, "the nearest is --scan-interval"},
		{"a mistyped command", "davit docter --as=x", 2, `unknown command "docter"; the nearest is "doctor"`},
		{"a bool with a loose value", "davit --leader-elect false", 2, `takes its value after "="`},
		{"a feature that davit lacks", "davit run --enable-provisioning-requests", 2, "does not support ProvisioningRequests"},
		{"bare flags mean run", "cluster-autoscaler --cloud-provider=externalgrpc" + loopback, 2, "no cluster to connect to"},
		{"but not under kubectl", "kubectl-davit --cloud-provider=externalgrpc" + loopback, 0, "kubectl davit COMMAND"},
		{"nor after a hand-over", "kubectl-davit --cloud-provider=mislabelled" + loopback, 0, "kubectl davit COMMAND"},
		{"serve does not seem to honour a dry run", "davit provider serve --dry-run", 2, "unknown flag --dry-run"},
		{"provider check opens the provider", "davit provider check --cloud-provider=externalgrpc", 1, "needs --cloud-config"},
		{"an unsupported option in the URL", "davit --cloud-provider=clusterapi --kubernetes=https://127.0.0.1:1?insecure=true" + loopback, 2, "is not supported; put it in a kubeconfig"},

		{"hands over to the program beside it", "davit --cloud-provider=aws --v 4", 7, "davit-aws got 3 arguments: --cloud-provider=aws --v 4"},
		{"hands over under another name", "cluster-autoscaler --cloud_provider aws", 7, "davit-aws got 2"},
		{"hands over any subcommand", "davit cloud-controller --cloud-provider=aws --anything", 7, "davit-aws got 3 arguments: cloud-controller"},
		{"hands over to a program on PATH", "davit doctor --cloud-provider=aws --cloud-provider=own", 7, "davit-own got 3"},
		{"does not hand over in circles", "davit --cloud-provider=mislabelled", 1, "was built without that provider"},
		{"says how to install a cloud", "davit --cloud-provider=azure", 1, "go install github.com/davit/davit/cmd/davit-azure@latest"},
		{"and does so for its commands", "davit cloud-controller --cloud-provider=azure", 1, "needs the program davit-azure"},
		{"the default cloud is gce", "davit --nodes=0:1:a", 2, "the default is gce"},
		{"an unknown cloud", "davit --cloud-provider=../davit", 2, "davit has aws, azure, clusterapi, externalgrpc, gce, simulated"},
		{"aws/v2", "davit cloud-controller --cloud-provider=aws/v2", 2, "use --cloud-provider=aws (--v=2 only sets verbosity)"},
	} {
		t.Run(c.name, func(t *testing.T) {
			args := strings.Fields(c.line)
			output, code := finish(t, filepath.Join(dir, args[0]), []string{"PATH=" + elsewhere}, args[1:]...)
			if wantText(t, output, c.want); code != c.code {
				t.Errorf("exit code %d, want %d", code, c.code)
			}
		})
	}
}
