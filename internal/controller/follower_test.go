package controller

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/kubetest"
)

func TestMain(m *testing.M) { kubetest.Main(m) }

// brisk has every check but the probe. On a busy machine it may raise false alarms, which mend.
var brisk = patience{round: time.Second, trial: time.Second, answer: 2 * time.Second, grace: time.Second, lag: time.Second, quiet: time.Hour}

// lenient raises no alarm, however busy the machine.
var lenient = patience{round: time.Second, trial: time.Second, answer: kubetest.Patience, grace: kubetest.Patience, lag: kubetest.Patience, quiet: time.Hour}

// followed is a follower of the ConfigMaps of a namespace of its own, behind a proxy.
type followed struct {
	*testing.T
	*follower
	cluster *kubetest.Cluster
	present sync.Map
	// fullLists, which include deep probes, probes and watches count requests; alarms and stalls count reports of trouble.
	fullLists, probes, watches, alarms, stalls atomic.Int32
}

func startFollowing(t *testing.T, p patience, meddle kubetest.Meddler) *followed {
	f := &followed{T: t, cluster: kubetest.Shared(t, kubetest.Options{})}
	k := kind{resource: "configmaps", example: &corev1.ConfigMap{}, namespace: strings.ToLower(rand.Text()), probed: true}
	f.cluster.Apply(t, "apiVersion: v1\nkind: Namespace\nmetadata: {name: '"+k.namespace+"'}")
	client := kubernetes.NewForConfigOrDie(&rest.Config{QPS: -1, Host: kubetest.Proxy(t, f.cluster.Config, func(reply http.ResponseWriter, r *http.Request) bool {
		switch r.URL.Query().Get("limit") {
		case strconv.Itoa(pageSize):
			f.fullLists.Add(1)
		case "1":
			f.probes.Add(1)
		default:
			f.watches.Add(1)
		}
		return meddle != nil && meddle(reply, r)
	})})
	sink := func(o object, present bool) { f.present.Store(o.GetName(), present) }
	f.follower = newFollower(newFeed(client, k, sink), p, new(atomic.Int64), func() {
		err := f.err()
		if err != nil && !errors.Is(err, engine.ErrLoading) {
			f.alarms.Add(1)
		}
		if errors.Is(err, engine.ErrStalled) {
			f.stalls.Add(1)
		}
	})
	go f.run(t.Context())
	f.until("the first watch", func() bool { return f.watches.Load() > 0 && !errors.Is(f.err(), engine.ErrLoading) })
	return f
}

func (f *followed) until(what string, done func() bool) {
	f.Helper()
	kubetest.Eventually(f, what, done)
}

func (f *followed) create(name string) (version newest) {
	made, err := f.cluster.Client.CoreV1().ConfigMaps(f.namespace).Create(f.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	if err != nil {
		f.Fatal(err)
	}
	version.note(made)
	return version
}

func (f *followed) awaitStall() {
	f.Helper()
	f.until("a stall", func() bool { return f.stalls.Load() > 0 })
}

func (f *followed) has(name string) bool {
	present, _ := f.present.Load(name)
	return present == true
}

func (f *followed) awaitCurrent(name string) {
	f.Helper()
	f.until("a sound watch that has brought "+name, func() bool { return f.has(name) && f.err() == nil })
}

func (f *followed) wantNoAlarm() {
	f.Helper()
	if n := f.alarms.Load(); n != 0 {
		f.Errorf("%d false alarms", n)
	}
}

func bookmark(reply http.ResponseWriter, version uint64) {
	reply.Header().Set("Content-Type", "application/json")
	_, _ = fmt.Fprintf(reply, `{"type":"BOOKMARK","object":{"apiVersion":"v1","kind":"ConfigMap","metadata":{"resourceVersion":"%d"}}}`, version)
	reply.(http.Flusher).Flush()
}

// staysInTrouble sees some more watches come and go.
func (f *followed) staysInTrouble() {
	f.Helper()
	last := f.watches.Load() + 2
	f.until("more watches", func() bool {
		if f.err() == nil {
			f.Fatal("a watch that brings nothing passed for mended")
		}
		return f.watches.Load() >= last
	})
}

func TestQuietClusterRaisesNoAlarm(t *testing.T) {
	t.Parallel()
	p := lenient
	p.quiet = 100 * time.Millisecond
	f := startFollowing(t, p, nil)
	f.until("several rounds and probes", func() bool { return f.watches.Load() > 4 && f.probes.Load() > 2*deepEvery })
	f.wantNoAlarm()
}

func TestWatchHeldOpenIsReplaced(t *testing.T) {
	t.Parallel()
	var held atomic.Bool
	made := make(chan struct{})
	f := startFollowing(t, brisk, func(reply http.ResponseWriter, r *http.Request) bool {
		if held.Load() {
			<-made
		}
		return kubetest.Watches(r, "configmaps") && !held.Swap(true) && kubetest.Silence(reply, r, nil)
	})
	f.create("missed")
	close(made)
	f.awaitStall()
	f.awaitCurrent("missed")
	if n := f.fullLists.Load(); n != 1 {
		t.Errorf("%d lists, want one", n)
	}
}

func TestNewWatchMustProveItself(t *testing.T) {
	t.Parallel()
	lifted := make(chan struct{})
	f := startFollowing(t, brisk, func(reply http.ResponseWriter, r *http.Request) bool {
		return kubetest.Watches(r, "configmaps") && kubetest.Silence(reply, r, lifted)
	})
	f.awaitStall()
	f.staysInTrouble()
	close(lifted)
	f.until("the watch to be mended", func() bool { return f.err() == nil })
}

// A stuck cache in the API server looks like this.
func TestWatchesThatEndOnTimeButBringNothing(t *testing.T) {
	t.Parallel()
	for name, quiet := range map[string]time.Duration{"a fresh read": time.Hour, "the probe": 200 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := lenient
			p.lag, p.quiet = time.Second, quiet
			var stuck, silent atomic.Bool
			f := startFollowing(t, p, func(reply http.ResponseWriter, r *http.Request) bool {
				round, end := context.WithTimeout(r.Context(), time.Second)
				defer end()
				if !kubetest.Watches(r, "configmaps") || !stuck.Load() {
					return false
				}
				silent.Store(true)
				return kubetest.Silence(reply, r, round.Done())
			})
			// No probe of one object shows the second.
			f.create("first")
			f.awaitCurrent("first")
			stuck.Store(true)
			f.until("a silent watch", silent.Load)
			version := f.create("missed")
			if quiet == time.Hour && f.catchUp(t.Context(), version) == nil {
				t.Fatal("the watch passed for current")
			}
			f.until("the contradiction", func() bool { return errors.Is(f.err(), errBehind) })
			f.staysInTrouble()
			stuck.Store(false)
			f.until("the watch to be mended", func() bool { return f.err() == nil })
			if !f.has("missed") {
				t.Error("the watch passed for mended without what the read showed")
			}
		})
	}
}

func TestLagIsNoStall(t *testing.T) {
	t.Parallel()
	lifted := make(chan struct{})
	f := startFollowing(t, lenient, func(reply http.ResponseWriter, r *http.Request) bool {
		return kubetest.Watches(r, "configmaps") && kubetest.Silence(reply, r, lifted)
	})
	version := f.create("late")
	time.AfterFunc(time.Second, func() { close(lifted) })
	if err := f.catchUp(t.Context(), version); err != nil {
		t.Fatal(err)
	}
	if !f.has("late") {
		t.Error("the watch passed for current")
	}
	f.wantNoAlarm()
}

func TestThrottlingIsNoStall(t *testing.T) {
	t.Parallel()
	for name, lag := range map[string]time.Duration{"brief": kubetest.Patience, "lasting": time.Second} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := lenient
			p.lag, p.quiet = lag, 100*time.Millisecond
			var throttled atomic.Bool
			var refused atomic.Int32
			f := startFollowing(t, p, func(reply http.ResponseWriter, r *http.Request) bool {
				if !throttled.Load() {
					return false
				}
				if kubetest.Watches(r, "configmaps") {
					refused.Add(1)
				}
				reply.Header().Set("Retry-After", "1")
				reply.WriteHeader(http.StatusTooManyRequests)
				return true
			})
			throttled.Store(true)
			f.until("some refusals", func() bool { return refused.Load() > 2 })
			if name == "brief" {
				f.wantNoAlarm()
			} else if !apierrors.IsTooManyRequests(f.err()) || f.stalls.Load() > 0 {
				t.Errorf("the trouble is %v, after %d stalls; want the refusal alone", f.err(), f.stalls.Load())
			}
			throttled.Store(false)
			f.create("after")
			f.awaitCurrent("after")
		})
	}
}

// The API server takes a watch from a version that it has not come to, and sends nothing on it.
func TestVersionsThatGoBackAreListedAgain(t *testing.T) {
	t.Parallel()
	p := lenient
	p.quiet = 100 * time.Millisecond
	var ahead atomic.Bool
	f := startFollowing(t, p, func(reply http.ResponseWriter, r *http.Request) bool {
		if !kubetest.Watches(r, "configmaps") || ahead.Swap(true) {
			return false
		}
		bookmark(reply, 1<<40)
		return true
	})
	f.until("the change of era", func() bool { return f.era.Load() > 0 })
	f.create("after")
	f.awaitCurrent("after")
}

func TestVersionThatIsTooOldIsListedAgain(t *testing.T) {
	t.Parallel()
	var expire atomic.Bool
	f := startFollowing(t, brisk, func(reply http.ResponseWriter, r *http.Request) bool {
		if !kubetest.Watches(r, "configmaps") || !expire.Swap(false) {
			return false
		}
		reply.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(reply, `{"type":"ERROR","object":{"apiVersion":"v1","kind":"Status","status":"Failure","reason":"Expired","code":410}}`)
		return true
	})
	expire.Store(true)
	f.until("another list", func() bool { return f.fullLists.Load() > 1 })
	f.create("after")
	f.awaitCurrent("after")
}

// It is not parallel, so the other tests wait while their control plane is paused.
func TestPausedControlPlane(t *testing.T) {
	c := kubetest.Shared(t, kubetest.Options{})
	for name, paused := range map[string]*kubetest.Process{"etcd": c.Etcd, "API server": c.APIServer} {
		t.Run(name, func(t *testing.T) {
			p := brisk
			if paused == c.Etcd {
				p.grace, p.quiet = kubetest.Patience, time.Second // its watches go on ending on time
			}
			f := startFollowing(t, p, nil)
			f.until("the first list", func() bool { return f.err() == nil })
			paused.Signal(syscall.SIGSTOP)
			defer paused.Signal(syscall.SIGCONT)
			f.awaitStall()
			paused.Signal(syscall.SIGCONT)
			f.create("after")
			f.awaitCurrent("after")
		})
	}
}
