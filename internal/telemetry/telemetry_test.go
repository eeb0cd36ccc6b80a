package telemetry

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/plan/disrupt"
	"github.com/davit/davit/internal/plan/scaleup"
	"github.com/davit/davit/internal/reason"
	"github.com/davit/davit/provider"
)

var update = flag.Bool("update", false, "rewrite docs/metrics.md")

var epoch = time.Date(2026, 1, 2, 15, 4, 5, 0, time.UTC)

func testConfig(log io.Writer) Config {
	return Config{Settings: DefaultSettings(), Plan: plan.Defaults(), Namespace: "kube-system", ScanInterval: 10 * time.Second,
		Log: slog.New(slog.NewTextHandler(log, nil))}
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

// realPass plans for pods of 1 CPU that wait, and one empty group of 2 CPU nodes with a GPU. An expander
// gets a second group to choose.
func realPass(pods int, settings plan.Settings, priorities scaleup.Priorities) engine.Pass {
	store := cluster.NewStore()
	for i := range pods {
		store.Set(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("web-", i)},
			Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{
				Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}}}}},
			Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable}}},
		})
	}
	template := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"accelerator": "t4"}}}
	template.Status.Allocatable = corev1.ResourceList{"cpu": resource.MustParse("2"), "memory": resource.MustParse("8Gi"), "nvidia.com/gpu": resource.MustParse("1")}
	in := plan.Input{Now: epoch, Cluster: store.Snapshot(), Priorities: priorities, Cloud: fleet.Cloud{Labels: provider.Labels{GPU: "accelerator"},
		Groups: []provider.Group{{ID: "gpu", Max: 10, Template: template}}}}
	if len(settings.ScaleUp.Expanders) > 0 {
		in.Cloud.Groups = append(in.Cloud.Groups, provider.Group{ID: "twin", Max: 10, Template: template})
	}
	return engine.Pass{Input: in, Plan: plan.Make(in, settings)}
}

func get(r *Reporter, path string) (code int, body string) {
	w := httptest.NewRecorder()
	r.Handler(nil).ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w.Code, w.Body.String()
}

// stuckWriter is a log that nobody reads.
type stuckWriter struct{ freed chan struct{} }

func (w stuckWriter) Write(p []byte) (int, error) {
	<-w.freed
	return len(p), nil
}

func TestAStuckLogDoesNotBlockTheLoop(t *testing.T) {
	log := stuckWriter{make(chan struct{})}
	config := testConfig(log)
	config.DryRun, config.WriteStatus = true, false
	empty := httptest.NewServer(http.NotFoundHandler())
	defer empty.Close()
	config.Client = kubernetes.NewForConfigOrDie(&rest.Config{Host: empty.URL})
	r := New(config)
	_, stop := r.Start(t.Context())
	pass := realPass(1, config.Plan, scaleup.Priorities{})
	for range 2 * backlogSize {
		r.Planned(pass)
		r.Acted(engine.Action{Kind: engine.Grew, DryRun: true, Group: pass.Plan.Groups[0], ScaleUp: &pass.Plan.ScaleUps[0]})
	}
	_, metrics := get(r, "/metrics")
	wantText(t, metrics, fmt.Sprintf(`result="dryRun"} %d`, 2*backlogSize))
	close(log.freed)
	stop()
}

func TestHealth(t *testing.T) {
	type pass struct {
		minute int
		good   bool
	}
	for name, c := range map[string]struct {
		passes []pass
		minute int
		want   string
	}{
		"a slow start is tolerated":         {passes: []pass{{1, false}}, minute: 19},
		"but not for ever":                  {passes: []pass{{20, false}}, minute: 21, want: "max-startup-time"},
		"a loop that hangs":                 {passes: []pass{{1, true}}, minute: 12, want: "max-inactivity"},
		"a loop that fails for a while":     {passes: []pass{{1, true}, {15, false}}, minute: 15},
		"a loop that goes on failing":       {passes: []pass{{1, true}, {17, false}}, minute: 17, want: "max-failing-time"},
		"one good pass wipes out the worst": {passes: []pass{{1, true}, {30, false}, {31, true}}, minute: 32},
	} {
		h, at := &health{limits: DefaultSettings()}, func(minute int) time.Time { return epoch.Add(time.Duration(minute) * time.Minute) }
		h.start(epoch)
		for _, p := range c.passes {
			var result engine.Pass
			if !p.good {
				result.CloudErr = io.EOF
			}
			h.passed(at(p.minute), result)
		}
		for p := liveness; p <= readiness; p++ {
			if err := h.check(at(c.minute), p); (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
				t.Errorf("%s: probe %d got %v", name, p, err)
			}
		}
	}
}

func TestOptInEndpointsAndSeries(t *testing.T) {
	for _, on := range []bool{false, true} {
		config := testConfig(io.Discard)
		config.Profiling, config.Snapshots, config.GroupMetrics = on, on, on
		r := New(config)
		r.Planned(realPass(1, config.Plan, scaleup.Priorities{}))
		for path, text := range map[string]string{"/debug/pprof/": "goroutine", "/snapshotz": "TemplateNodes", "/metrics": "node_group_max_count{"} {
			if _, body := get(r, path); strings.Contains(body, text) != on {
				t.Errorf("with the flag %t, %s gives:\n%s", on, path, body)
			}
		}
	}
}

func TestMetricsOfFailuresAndGPUs(t *testing.T) {
	r := New(testConfig(io.Discard))
	pass := realPass(4, plan.Defaults(), scaleup.Priorities{})
	pass.Plan.LaunchFailures = []fleet.LaunchFailure{{Group: "gpu", Code: "Bad\xffCode", Machines: 3}}
	pass.Plan.Kept = []disrupt.Kept{{Node: "a", Reason: reason.Reason{Code: reason.BudgetBlocks}}, {Node: "b", Unneeded: true, Reason: reason.Reason{Code: reason.UnneededTimer}}}
	r.Planned(pass)
	// Neither a pass that only grows nor one that fails may blank what is known.
	quick := realPass(4, plan.Defaults(), scaleup.Priorities{})
	quick.Input.GrowOnly, quick.Plan.Kept = true, nil
	r.Planned(quick)
	r.Planned(engine.Pass{Err: errors.New("no watch")})
	for _, err := range []error{nil, provider.ErrThrottled, provider.ErrRefused} {
		r.Acted(engine.Action{Kind: engine.Grew, Err: err, Group: pass.Plan.Groups[0], ScaleUp: &scaleup.ScaleUp{Group: "gpu", To: 2}})
	}
	_, metrics := get(r, "/metrics")
	wantText(t, metrics,
		`scaled_up_gpu_nodes_total{gpu_name="t4",gpu_resource_name="nvidia.com/gpu"} 2`,
		`failed_scale_ups_total{dra_drivers="",gpu_name="t4",gpu_resource_name="nvidia.com/gpu",reason="cloudProviderError"} 1`,
		`failed_node_creations_total{reason="BadCode"} 3`,
		`errors_total{type="apiCallError"} 1`, `errors_total{type="cloudProviderError"} 1`, `errors_total{type="transientError"} 1`,
		`unremovable_nodes_count{reason="15"} 1`, `davit_kept_nodes{reason="BudgetBlocks"} 1`, "unneeded_nodes_count 1",
		`unschedulable_pods_count{type="unschedulable"} 4`, "max_nodes_count 10", "davit_decision_seconds_count 2")
}

func TestWhatStaysTrueIsLoggedOnce(t *testing.T) {
	var log bytes.Buffer
	config := testConfig(&log)
	config.Plan.Placement.Limits.Cores.Max = 1
	r := New(config)
	for i := range 3 {
		pass := realPass(50, config.Plan, scaleup.Priorities{})
		pass.CloudErr = fmt.Errorf("request %d failed", i)
		pass.Plan.Warnings = reason.Warnings{{Kind: reason.UnreadableGroup, Subject: "a", Text: fmt.Sprint("group a cannot be read: request ", i)}}
		r.Planned(pass)
		r.review(r.latest.Load())
	}
	wantText(t, log.String(), "msg=watching", "cannot list the node groups", "group a cannot be read", `pod=default/web-0 alike=49 reason=CpuResourceLimit`)
	if lines := strings.Count(log.String(), "\n"); lines != 4 {
		t.Errorf("want 4 lines:\n%s", &log)
	}
}

func TestLogFlags(t *testing.T) {
	t.Cleanup(klog.CaptureState().Restore)
	defer slog.SetDefault(slog.Default())
	for name, c := range map[string]struct {
		settings       LogSettings
		stderr, inFile string
	}{
		"decisions by default":   {LogSettings{ToStderr: true}, "info warn library", ""},
		"the chart's verbosity":  {LogSettings{ToStderr: true, Verbosity: 4}, "detail info warn library", ""},
		"requests from 6":        {LogSettings{ToStderr: true, Verbosity: 6}, "debug detail info warn library chatter", ""},
		"a threshold":            {LogSettings{ToStderr: true, StderrThreshold: slog.LevelWarn}, "warn", ""},
		"a file and a threshold": {LogSettings{StderrThreshold: slog.LevelWarn}, "warn", "info warn library"},
		"a file and also stderr": {LogSettings{StderrThreshold: slog.LevelError, AlsoToStderr: true}, "info warn library", "info warn library"},
	} {
		var stderr bytes.Buffer
		c.settings.File = filepath.Join(t.TempDir(), "log")
		logs, err := OpenLogs(c.settings, &stderr)
		check(t, err)
		logs.Install()
		logs.Logger.Debug("debug")
		logs.Logger.Log(t.Context(), levelDetail, "detail")
		logs.Logger.Info("info")
		logs.Logger.Warn("warn")
		klog.InfoS("library")
		klog.V(2).InfoS("chatter")
		check(t, logs.Close())
		file, _ := os.ReadFile(c.settings.File)
		if got := [2]string{messages(stderr.String()), messages(string(file))}; got != [2]string{c.stderr, c.inFile} {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func messages(log string) string {
	var all []string
	for line := range strings.Lines(log) {
		_, message, _ := strings.Cut(strings.TrimSpace(line), "msg=")
		all = append(all, message)
	}
	return strings.Join(all, " ")
}

func TestReferencePageIsCurrent(t *testing.T) {
	const path, marker = "../../docs/metrics.md", "<!-- Generated from here on: go test ./internal/telemetry -update -->\n"
	page, err := os.ReadFile(path)
	check(t, err)
	head, _, _ := strings.Cut(string(page), marker)
	if want := head + marker + Reference(); *update {
		check(t, os.WriteFile(path, []byte(want), 0o644))
	} else if diff := cmp.Diff(want, string(page)); diff != "" {
		t.Errorf("docs/metrics.md is stale; run go test ./internal/telemetry -update:\n%s", diff)
	}
}
