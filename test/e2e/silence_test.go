package e2e

import (
	"io"
	"net/http"
	"path"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/davit/davit/internal/kubetest"
)

const apiErrors = `cluster_autoscaler_errors_total{type="apiCallError"}`

func (d *davit) awaitHealth(status int, text string) {
	d.w.Helper()
	d.until("the health check to say "+text, func() bool {
		got, body := d.request(http.MethodGet, "/health-check")
		return got == status && strings.Contains(body, text)
	})
}

func TestSilentWatchHidesThatTheRoomIsTaken(t *testing.T) {
	w := newWorld(t, group("a", 2))
	w.underuse()
	var filled atomic.Bool
	lifted := make(chan struct{})
	d := w.start(w.through(func(reply http.ResponseWriter, r *http.Request) bool {
		if path.Base(r.URL.Path) == "eviction" && !filled.Swap(true) {
			if err := w.bind(newApp("late", "3800m"), "late", "a-0"); err != nil {
				t.Error(err)
			}
		}
		return kubetest.Watches(r, "pods") && kubetest.Silence(reply, r, lifted)
	}))
	d.awaitHealth(http.StatusInternalServerError, "watching pods: stalled")
	d.until("the node to be given back", func() bool { return !marked(w.node("a-1")) })
	if d.metric(apiErrors) == 0 {
		t.Error("no error was counted")
	}
	close(lifted)
	d.awaitHealth(http.StatusOK, "OK")
	d.finish(outcome{sizes: sizes{"a": 2}})
	w.wantEvicted()
}

// The node has come in time, and nothing may be ordered in its place.
func TestSilentWatchTimesNoLaunchOut(t *testing.T) {
	w := newWorld(t, group("a", 0), priced(group("b", 0), "16", 9))
	w.queue(big("web"), 1)
	lifted := make(chan struct{})
	d := w.start("--max-node-provision-time=10s", w.through(func(reply http.ResponseWriter, r *http.Request) bool {
		return (kubetest.Watches(r, "nodes") || kubetest.Watches(r, "pods")) && kubetest.Silence(reply, r, lifted)
	}))
	d.awaitHealth(http.StatusInternalServerError, "stalled")
	close(lifted)
	d.finish(outcome{sizes{"a": 1}, 1})
}

// The watches only lag: they bring the node once davit has read the nodes afresh.
func TestLateWatchTimesNoLaunchOut(t *testing.T) {
	w := newWorld(t, group("a", 0), priced(group("b", 0), "16", 9))
	w.queue(big("web"), 1)
	lifted := make(chan struct{})
	var lists atomic.Int32
	d := w.start("--max-node-provision-time=10s", w.through(func(reply http.ResponseWriter, r *http.Request) bool {
		if path.Base(r.URL.Path) == "nodes" && r.URL.Query().Get("limit") == "1000" && lists.Add(1) == 2 {
			close(lifted)
		}
		return (kubetest.Watches(r, "nodes") || kubetest.Watches(r, "pods")) && kubetest.Silence(reply, r, lifted)
	}))
	d.until("a fresh read", func() bool { return lists.Load() > 1 })
	d.finish(outcome{sizes{"a": 1}, 1})
}

func TestUnansweredEvictionIsTriedAgain(t *testing.T) {
	w := newWorld(t, group("a", 2))
	w.underuse()
	var held atomic.Bool
	d := w.start("--scale-down-delay-after-failure=1h", w.through(func(_ http.ResponseWriter, r *http.Request) bool {
		if path.Base(r.URL.Path) != "eviction" || r.URL.Query().Has("dryRun") || held.Swap(true) {
			return false
		}
		_, _ = io.Copy(io.Discard, r.Body) // only then does the server notice a client that hangs up
		<-r.Context().Done()
		return true
	}))
	d.finish(outcome{sizes: sizes{"a": 1}})
	w.wantEvicted("web-0", "web-1")
}

func TestPausedLeaderWritesNothingOnceDeposed(t *testing.T) {
	w := newWorld(t, group("a", 0))
	election := []string{"--leader-elect", "--leader-elect-lease-duration=8s", "--leader-elect-renew-deadline=7s", "--leader-elect-retry-period=500ms"}
	var deposed atomic.Bool
	first := w.start(append(election, w.through(func(_ http.ResponseWriter, r *http.Request) bool {
		if deposed.Load() && r.Method == http.MethodPost && path.Base(r.URL.Path) == "events" {
			t.Error("the old leader wrote an event")
		}
		return false
	}))...)
	first.says("msg=watching")
	first.Signal(syscall.SIGSTOP)
	// This one holds the lease and buys nothing, so any order is the old leader's.
	second := w.start(append(election, "--new-pod-scale-up-delay=1h")...)
	second.says("msg=leading")
	w.queue(big("web"), 1)
	deposed.Store(true)
	first.Signal(syscall.SIGCONT)
	if code := first.Wait(t); code == 0 || w.cloud.called(increase) > 0 {
		t.Errorf("the old leader exited with %d after %d orders", code, w.cloud.called(increase))
	}
}

func TestThrottledKindStopsOnlyWhatNeedsIt(t *testing.T) {
	t.Parallel()
	for resource, left := range map[string]int{"volumeattachments": 0, "poddisruptionbudgets": 1} {
		t.Run(resource, func(t *testing.T) {
			w := newWorld(t, group("a", 1), priced(group("b", 0), "16", 1))
			w.queue(newApp("batch", "15"), 1)
			d := w.start(w.through(func(reply http.ResponseWriter, r *http.Request) bool {
				throttled := path.Base(r.URL.Path) == resource
				if throttled {
					reply.Header().Set("Retry-After", "5")
					reply.WriteHeader(http.StatusTooManyRequests)
				}
				return throttled
			}))
			d.awaitHealth(http.StatusOK, "Degraded: watching "+resource)
			d.until("an error to be counted", func() bool { return d.metric(apiErrors) > 0 })
			d.finish(outcome{sizes{"a": left, "b": 1}, 1})
		})
	}
}
