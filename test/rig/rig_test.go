package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/davit/davit/internal/kubetest"
)

const small = "testdata/small.yaml"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, name, text string) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, []byte(text), 0o700))
	return path
}

// smallWith returns a copy of the small scenario with one piece of text replaced.
func smallWith(t *testing.T, old, replacement string) (path string) {
	t.Helper()
	text, err := os.ReadFile(small)
	check(t, err)
	if !strings.Contains(string(text), old) {
		t.Fatalf("%s does not hold %q", small, old)
	}
	return write(t, "small.yaml", strings.Replace(string(text), old, replacement, 1))
}

// measure runs the rig on one scenario. logs is the folder that it kept, if any.
func measure(t *testing.T, wantCode int, args ...string) (r report, logs string) {
	t.Helper()
	var stdout, stderr strings.Builder
	code := rig(t.Context(), args, &stdout, &stderr)
	if _, rest, kept := strings.Cut(stderr.String(), "logs are in "); kept {
		logs = strings.TrimSpace(rest)
		t.Cleanup(func() { _ = os.RemoveAll(logs) })
	}
	line, _, _ := strings.Cut(stdout.String(), "\n")
	if err := json.Unmarshal([]byte(line), &r); err != nil || code != wantCode {
		t.Fatalf("exit code %d, want %d and a report:\n%s%s", code, wantCode, &stdout, &stderr)
	}
	return r, logs
}

func wantMisses(t *testing.T, r report, want ...string) {
	t.Helper()
	for _, miss := range want {
		if !slices.Contains(r.Misses, miss) {
			t.Errorf("the misses %q lack %q", r.Misses, miss)
		}
	}
}

func TestDavitPassesASmallScenario(t *testing.T) {
	t.Parallel()
	r, logs := measure(t, passed, "-bin", kubetest.Build(t, "./cmd/davit"), small)
	if r.Nodes != 3 || r.Launched != 2 || r.PodsRun != 3 || r.Cost != 0.75 || r.OverBound != 2 || r.Evictions != 0 {
		t.Errorf("got %+v, want 3 pods on 3 nodes, 2 of them new, at 0.75 an hour and twice the bound", r)
	}
	if r.Calls == 0 || r.PeakMiB == 0 || r.PodSecondsPending == 0 {
		t.Errorf("got %+v, want calls, memory and waiting to be counted", r)
	}
	if logs != "" {
		t.Errorf("logs were kept in %s", logs)
	}
}

func TestAnIdleAutoscalerMissesAndItsLogIsKept(t *testing.T) {
	t.Parallel()
	idle := write(t, "idle.sh", "exec sleep 600")
	r, logs := measure(t, missed, "-bare", "-bin", "sh", "-flags", idle, smallWith(t, "timeout: 3m", "timeout: 1s"))
	wantMisses(t, r, "group g has 1 nodes, want 3", "2 pods pending, want 0", "still changing or waiting at the timeout")
	if kept, _ := filepath.Glob(filepath.Join(logs, "sh-*.log")); len(kept) != 1 {
		t.Errorf("%q holds the logs %q, want one of the autoscaler", logs, kept)
	}
}

func TestARecklessAutoscalerMisses(t *testing.T) {
	t.Parallel()
	self, err := os.Executable()
	check(t, err)
	r, _ := measure(t, missed, "-bin", self, "-flags", recklessFlag, smallWith(t, "bootTime: 0s", "bootTime: 1h"))
	wantMisses(t, r,
		"IncreaseSize of g by 5 from 1, maximum 5",
		"node g-0 was removed while pod web-0 ran on it",
		"machine g-1 is still on order",
		"the autoscaler exited: the damage is done")
}

func TestAnInterruptEndsTheAutoscalerAndTheSteps(t *testing.T) {
	t.Parallel()
	pids := write(t, "pids", "")
	idle := write(t, "idle.sh", "echo $$ >>"+pids+"; exec sleep 600")
	scenario := smallWith(t, "settle: 1s", "steps: [{run: 'sleep 600 & echo $! >>"+pids+"; wait'}]")
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	code := make(chan int, 1)
	go func() {
		code <- rig(ctx, []string{"-bare", "-bin", "sh", "-flags", idle, scenario}, t.Output(), t.Output())
	}()
	var children []string
	// The first run on a machine may have to build the control plane, so this wait has no limit.
	for len(children) < 2 && len(code) == 0 {
		check(t, sleep(ctx, pollPeriod))
		text, err := os.ReadFile(pids)
		check(t, err)
		children = strings.Fields(string(text))
	}
	interrupt()
	if got := <-code; got != missed || len(children) != 2 {
		t.Fatalf("exit code %d with the children %q, want %d with two", got, children, missed)
	}
	for _, child := range children {
		pid, err := strconv.Atoi(child)
		check(t, err)
		kubetest.Eventually(t, "process "+child+" to end", func() bool { return hasEnded(pid) })
	}
}

// hasEnded counts a process that nobody has reaped.
func hasEnded(pid int) bool {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return errors.Is(err, os.ErrNotExist)
	}
	stat, err := process.Stat()
	return err == nil && stat.State == "Z"
}

func TestMisuseIsRefusedBeforeAnyRun(t *testing.T) {
	for want, args := range map[string][]string{
		"give scenario files or -scale": {"-bin", "sh"},
		"need -scale":                   {"-bin", "sh", "-churn", "3", small},
		"need scenario files":           {"-bin", "sh", "-scale", "10", "-kills", "1"},
		"-bin: ":                        {"-bin", "./absent", small},
		"absent.yaml":                   {"-bin", "sh", small, "absent.yaml"},
	} {
		var stdout, stderr strings.Builder
		code := rig(t.Context(), args, &stdout, &stderr)
		if code != misused || stdout.Len() > 0 || !strings.Contains(stderr.String(), want) {
			t.Errorf("%q: exit code %d with %q and %q, want %d and only an error with %q", args, code, &stdout, &stderr, misused, want)
		}
	}
}
