package e2e

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/davit/davit/internal/kubetest"
)

// release builds davit alone, with the flags that the build cache already holds.
func release(t *testing.T, dist string, args ...string) (string, error) {
	cgo, err := exec.Command("go", "env", "CGO_ENABLED").Output()
	check(t, err)
	cmd := exec.Command(filepath.Join(kubetest.Root(t), "hack", "release"), args...)
	cmd.Env = append(os.Environ(), "PROGRAMS=davit", "BUILDFLAGS=", "CGO_ENABLED="+strings.TrimSpace(string(cgo)),
		"PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH, "DIST="+dist)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func wantVersion(t *testing.T, dir, program, version string) {
	t.Helper()
	cmd := exec.Command(program, "version")
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil || !strings.HasPrefix(string(out), "davit "+version+" ") {
		t.Errorf("%s version: %v: %s", program, err, out)
	}
}

func TestReleaseHasAVersionAndChecksums(t *testing.T) {
	t.Parallel()
	dist := filepath.Join(t.TempDir(), "a folder")
	if out, err := release(t, dist, "v1.2.3-rc.1"); err != nil {
		t.Fatal(err, out)
	}
	name := "davit_v1.2.3-rc.1_" + runtime.GOOS + "_" + runtime.GOARCH
	archive, err := os.ReadFile(filepath.Join(dist, name+".tar.gz"))
	check(t, err)
	if sums, _ := os.ReadFile(filepath.Join(dist, "SHA256SUMS")); string(sums) != fmt.Sprintf("%x  %s.tar.gz\n", sha256.Sum256(archive), name) {
		t.Errorf("SHA256SUMS is %q", sums)
	}
	check(t, exec.Command("tar", "-xzf", filepath.Join(dist, name+".tar.gz"), "-C", dist).Run())
	wantVersion(t, filepath.Join(dist, name), "./davit", "v1.2.3-rc.1")

	for version, want := range map[string]string{"v1.2.3": "is not empty", "1.2": "must look like", "v1.2.3 -X a=b": "must look like"} {
		if out, err := release(t, dist, version); err == nil || !strings.Contains(out, want) {
			t.Errorf("version %q: %v: %s", version, err, out)
		}
	}
}

func TestImageAnswersToClusterAutoscalersCommand(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	if out, err := release(t, "", "v1.2.3", "--image", root); err != nil {
		t.Fatal(err, out)
	}
	wantVersion(t, root, "./cluster-autoscaler", "v1.2.3")
	wantVersion(t, t.TempDir(), filepath.Join(root, "cluster-autoscaler"), "v1.2.3")

	// A stand-in shows that the link hands over to the cloud's program beside it.
	check(t, os.WriteFile(filepath.Join(root, "davit-aws"), []byte("#!/bin/sh\necho handed \"$@\"\n"), 0o700))
	cmd := exec.Command("./cluster-autoscaler", "--cloud-provider=aws", "--v=4")
	cmd.Dir, cmd.Env = root, []string{"PATH="}
	if out, err := cmd.CombinedOutput(); err != nil || string(out) != "handed --cloud-provider=aws --v=4\n" {
		t.Errorf("%v: %s", err, out)
	}
}
