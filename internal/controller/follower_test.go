package controller

import (
	"context"
	"crypto/rand"
	"errors"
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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/kubetest"
)

func TestMain(m *testing.M) { kubetest.Main(m) }

// brisk has every check but the probe. On a busy machine it may raise false alarms, which mend.
var brisk = patience{round: time.Second, trial: time.Second, grace: time.Second, lag: time.Second, quiet: time.Hour}

// followed is a follower of the ConfigMaps of a namespace of its own, behind a proxy.
type followed struct {
	*testing.T
	*follower
	cluster *kubetest.Cluster
	present sync.Map
	// fullLists, probes and watches count requests; alarms and stalls count reports of trouble.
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
		case strconv.Itoa(probeSize):
			f.probes.Add(1)
		default:
			f.watches.Add(1)
		}
		return meddle != nil && meddle(reply, r)
	})})
	sink := func(o object, present bool) { f.present.Store(o.GetName(), present) }
	f.follower = newFollower(newFeed(client, k, sink), p, func() {
		err := f.err()
		if err != nil && !errors.Is(err, engine.ErrLoading) {
			f.alarms.Add(1)
		}
		if errors.Is(err, engine.ErrStalled) {
			f.stalls.Add(1)
		}
	})
	go f.run(t.Context())
	f.until("the first watch", func() bool { return f.watches.Load() > 0 })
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

// awaitMended fails if the follower is current without the object, or has listed more often.
func (f *followed) awaitMended(name string, lists int32) {
	f.Helper()
	f.until("the watch to be mended", func() bool { return f.err() == nil })
	if _, ok := f.present.Load(name); !ok || f.fullLists.Load() != lists {
		f.Errorf("has %s: %v, after %d lists; want true after %d", name, ok, f.fullLists.Load(), lists)
	}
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
	p := usualPatience
	p.round, p.grace, p.quiet = time.Second, kubetest.Patience, 5*time.Second
	f := startFollowing(t, p, nil)
	f.until("several rounds and a probe", func() bool { return f.watches.Load() > 6 && f.probes.Load() > 0 })
	if f.alarms.Load() != 0 || f.fullLists.Load() != 1 {
		t.Errorf("%d alarms and %d lists, want none and one", f.alarms.Load(), f.fullLists.Load())
	}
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
	f.awaitMended("missed", 1)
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
	for name, quiet := range map[string]time.Duration{"a fresh read": time.Hour, "the probe": time.Second} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := brisk
			p.grace, p.quiet = kubetest.Patience, quiet
			var mended atomic.Bool
			f := startFollowing(t, p, func(reply http.ResponseWriter, r *http.Request) bool {
				round, end := context.WithTimeout(r.Context(), time.Second)
				defer end()
				return kubetest.Watches(r, "configmaps") && !mended.Load() && kubetest.Silence(reply, r, round.Done())
			})
			version := f.create("missed")
			if quiet == time.Hour && f.catchUp(t.Context(), version) == nil {
				t.Fatal("the watch passed for current")
			}
			f.until("the contradiction", func() bool { return errors.Is(f.err(), errBehind) })
			f.staysInTrouble()
			mended.Store(true)
			f.awaitMended("missed", 1)
		})
	}
}

func TestLagIsNoStall(t *testing.T) {
	t.Parallel()
	p := usualPatience
	p.lag, p.grace = kubetest.Patience, kubetest.Patience
	lifted := make(chan struct{})
	f := startFollowing(t, p, func(reply http.ResponseWriter, r *http.Request) bool {
		return kubetest.Watches(r, "configmaps") && kubetest.Silence(reply, r, lifted)
	})
	version := f.create("late")
	time.AfterFunc(p.trial, func() { close(lifted) })
	if err := f.catchUp(t.Context(), version); err != nil {
		t.Fatal(err)
	}
	f.awaitMended("late", 1)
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
	f.until("another list", func() bool { return f.fullLists.Load() == 2 })
	f.create("after")
	f.until("the change", func() bool { _, ok := f.present.Load("after"); return ok })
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
			f.until("the watch to work", func() bool { _, ok := f.present.Load("after"); return ok && f.err() == nil })
		})
	}
}
