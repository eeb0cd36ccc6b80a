package clusterapi

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/kubetest"
	"github.com/davit/davit/provider"
)

var errLost = errors.New("the connection was lost")

func wantError(t *testing.T, err, want error) {
	t.Helper()
	kinds := []error{provider.ErrConflict, provider.ErrThrottled, provider.ErrOutOfCapacity, provider.ErrRefused}
	if !errors.Is(err, want) || slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) != errors.Is(want, kind) }) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

// onScale hooks only the writes of replicas.
func onScale(h hook) hook {
	return func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if strings.HasSuffix(r.URL.Path, "/scale") {
			return h(r, next)
		}
		return next.RoundTrip(r)
	}
}

func lost(*http.Request, http.RoundTripper) (*http.Response, error) { return nil, errLost }

func landsUnanswered(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	if response, err := next.RoundTrip(r); err == nil {
		response.Body.Close()
	}
	return nil, errLost
}

// beforeScale runs f once, between the provider's read and its write.
func beforeScale(f func()) hook {
	once := sync.OnceFunc(f)
	return onScale(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		once()
		return next.RoundTrip(r)
	})
}

func states(g provider.Group) (all []provider.State) {
	for _, instance := range g.Instances {
		all = append(all, instance.State)
	}
	return all
}

// threeMachines is a deployment of m1, m2 and m3, and a provider for it.
func threeMachines(t *testing.T) (s *site, p subject, id string) {
	s = newSite(t, v1beta2)
	id = s.add(kindDeployment, "a", 3, "")
	return s, s.open(), id
}

func TestACrashAfterMarking(t *testing.T) {
	crash := func(t *testing.T) (*site, subject, string) {
		s, p, id := threeMachines(t)
		p.intercept(onScale(lost))
		wantError(t, p.Remove(t.Context(), id, drained("m2")), errLost)
		same(t, "marks", s.marks(), []string{"m2"})
		return s, s.open(), id
	}
	t.Run("the removal is finished after a restart", func(t *testing.T) {
		s, p, id := crash(t)
		g := p.list()["a"]
		same(t, "states", states(g), make([]provider.State, 3))
		same(t, "obstacle", g.NoRemoval, "")
		must(t, p.Remove(t.Context(), id, drained("m2")))
		same(t, "Machines", s.settle(), []string{"m1", "m3"})
	})
	t.Run("no other Machine is removed while the write may land", func(t *testing.T) {
		s, p, id := crash(t)
		p.list()
		wantError(t, p.Remove(t.Context(), id, drained("m3")), provider.ErrConflict)
		same(t, "marks", s.marks(), []string{"m2"})
	})
	t.Run("the mark does not steal a later removal", func(t *testing.T) {
		s, p, id := crash(t)
		s.patch(kindDeployment, "a", "spec: {replicas: 4}")
		s.settle()
		must(t, p.Remove(t.Context(), id, drained("m3")))
		same(t, "Machines", s.settle(), []string{"m1", "m2", "m4"})
		same(t, "marks", s.marks(), nil)
	})
	t.Run("an old mark is swept away, but not by a read-only command", func(t *testing.T) {
		s, p, _ := crash(t)
		old := fmt.Sprintf(markFormat, 1, time.Now().Add(-2*markLifetime).Format(time.RFC3339))
		s.patch(kindMachine, "m2", fmt.Sprintf("metadata: {annotations: {%s: %q}}", s.keys.deleteMark(), old))
		s.openAs(stockRole, provider.Config{ReadOnly: true, AutoDiscovery: []string{"clusterapi:namespace=" + s.namespace}}, nil).list()
		same(t, "marks", s.marks(), []string{"m2"})
		kubetest.Eventually(t, "the sweep", func() bool {
			p.list()
			return s.marks() == nil
		})
	})
}

func TestACrashAfterLoweringDoesNotLowerAgain(t *testing.T) {
	s, p, id := threeMachines(t)
	p.intercept(onScale(landsUnanswered))
	wantError(t, p.Remove(t.Context(), id, drained("m2")), errLost)
	p = s.open()
	same(t, "states", states(p.list()["a"]), []provider.State{provider.Running, provider.Deleting, provider.Running})
	must(t, p.Remove(t.Context(), id, drained("m2")))
	// Growing now would keep the drained Machine.
	wantError(t, p.Grow(t.Context(), id, 2, 3), provider.ErrThrottled)
	same(t, "Machines", s.settle(), []string{"m1", "m3"})
}

func TestARejectedWriteTakesItsMarksBack(t *testing.T) {
	s, p, id := threeMachines(t)
	sent := 0
	p.intercept(onScale(func(*http.Request, http.RoundTripper) (*http.Response, error) {
		sent++
		return &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"1"}}, Body: io.NopCloser(strings.NewReader(""))}, nil
	}))
	wantError(t, p.Remove(t.Context(), id, drained("m2", "m3")), provider.ErrThrottled)
	same(t, "marks", s.marks(), nil)
	same(t, "writes", sent, 1)
}

func TestAGatewaysTimeoutMayYetLand(t *testing.T) {
	s, p, id := threeMachines(t)
	p.intercept(onScale(func(*http.Request, http.RoundTripper) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusGatewayTimeout, Body: http.NoBody}, nil
	}))
	wantError(t, p.Remove(t.Context(), id, drained("m2")), provider.ErrNoAnswer)
	same(t, "marks", s.marks(), []string{"m2"})
}

func TestRaces(t *testing.T) {
	t.Run("a status update only delays a removal", func(t *testing.T) {
		s, p, id := threeMachines(t)
		p.intercept(beforeScale(func() { s.patch(kindDeployment, "a", "status: {replicas: 3}", "status") }))
		must(t, p.Remove(t.Context(), id, drained("m3", "m3")))
		same(t, "Machines", s.settle(), []string{"m1", "m2"})
	})
	t.Run("someone else's growth is not overwritten", func(t *testing.T) {
		s, p, id := threeMachines(t)
		p.intercept(beforeScale(func() { s.patch(kindDeployment, "a", "spec: {replicas: 9}") }))
		wantError(t, p.Grow(t.Context(), id, 3, 4), provider.ErrConflict)
		same(t, "target", p.list()["a"].Target, 9)
	})
	t.Run("a Machine that starts during a withdrawal costs no other", func(t *testing.T) {
		s, p, id := threeMachines(t)
		must(t, p.Grow(t.Context(), id, 3, 4))
		must(t, s.reconcile(t.Context()))
		p.intercept(beforeScale(func() { s.settle() }))
		must(t, p.Withdraw(t.Context(), id, 4, 3))
		same(t, "Machines", s.settle(), []string{"m1", "m2", "m3"})
	})
	t.Run("a withdrawal waits for the Machine that is about to be made", func(t *testing.T) {
		s, p, id := threeMachines(t)
		must(t, p.Grow(t.Context(), id, 3, 4))
		p.catchUp = kubetest.Patience
		reconcile := sync.OnceFunc(func() { must(t, s.reconcile(t.Context())) })
		p.intercept(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
			// The sets are the last thing that the provider reads.
			if strings.HasSuffix(r.URL.Path, "/machinesets") {
				defer reconcile()
			}
			return next.RoundTrip(r)
		})
		must(t, p.Withdraw(t.Context(), id, 4, 3))
		same(t, "Machines", s.settle(), []string{"m1", "m2", "m3"})
	})
	t.Run("a Machine that started since it was listed stays", func(t *testing.T) {
		s, p, id := threeMachines(t)
		wantError(t, p.Remove(t.Context(), id, []provider.Machine{{ID: "pending-machine-" + s.namespace + "_m1"}}), provider.ErrConflict)
	})
}

func TestReadsFollowWritesWhileTheWatchLags(t *testing.T) {
	s := newSite(t, v1beta2)
	id := s.add(kindDeployment, "a", 1, "")
	var gate sync.RWMutex
	p := s.openAs(stockRole, provider.Config{AutoDiscovery: []string{"clusterapi:namespace=" + s.namespace}},
		func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
			response, err := next.RoundTrip(r)
			if err == nil && r.URL.Query().Has("watch") {
				response.Body = gated{response.Body, &gate}
			}
			return response, err
		})
	p.list()
	gate.Lock()
	must(t, p.Grow(t.Context(), id, 1, 2))
	same(t, "targets", []int{p.list()["a"].Target, p.list()["a"].Target}, []int{2, 2})
	gate.Unlock()
	kubetest.Eventually(t, "reads to return to the cache", func() bool {
		p.list()
		return len(p.behind) == 0
	})
}

// gated holds back what it has read while its gate is locked.
type gated struct {
	io.ReadCloser
	gate *sync.RWMutex
}

func (g gated) Read(buffer []byte) (int, error) {
	n, err := g.ReadCloser.Read(buffer)
	g.gate.RLock()
	defer g.gate.RUnlock()
	return n, err
}

func TestRemovalsThatCouldTakeAnotherMachine(t *testing.T) {
	for name, test := range map[string]struct {
		prepare func(*testing.T, *site)
		why     string
		want    error
	}{
		"someone else's mark": {func(_ *testing.T, s *site) {
			s.patch(kindMachine, "m1", "metadata: {annotations: {"+s.keys.deleteMark()+": 'yes'}}")
		}, "someone else put the annotation", provider.ErrRefused},
		"a Machine that is being replaced": {func(t *testing.T, s *site) {
			must(t, s.client(kindMachine).Delete(t.Context(), "m1", metav1.DeleteOptions{}))
		}, "1 of its 3 Machines are yet to be made", provider.ErrConflict},
		"a rollout": {func(t *testing.T, s *site) {
			deployment, err := s.client(kindDeployment).Get(t.Context(), "a", metav1.GetOptions{})
			must(t, err)
			_, err = s.create(t.Context(), kindSet, "next", "a", deployment, `annotations: {machinedeployment.clusters.x-k8s.io/revision: "2"}`, "replicas: 0")
			must(t, err)
		}, "the older MachineSet a-set still has machines", provider.ErrRefused},
	} {
		t.Run(name, func(t *testing.T) {
			s, p, id := threeMachines(t)
			test.prepare(t, s)
			marks := s.marks()
			mentions(t, p.read(id).NoRemoval, test.why)
			wantError(t, p.Remove(t.Context(), id, drained("m3")), test.want)
			same(t, "target", p.read(id).Target, 3)
			same(t, "marks", s.marks(), marks)
		})
	}
}

func TestAPoolWithoutMachinesGrowsButDoesNotShrink(t *testing.T) {
	s := newSite(t, v1beta2)
	id := s.add(kindPool, "a", 0, "")
	s.patch(kindPool, "a", "spec: {replicas: 2, providerIDList: ['test://x', 'test://y']}")
	p := s.open()
	g := p.read(id)
	same(t, "instances", g.Instances, []provider.Instance{{ID: "test://x"}, {ID: "test://y"}})
	mentions(t, g.NoRemoval, "no Machine object")
	wantError(t, p.Remove(t.Context(), id, drained("x")), provider.ErrRefused)

	must(t, p.Grow(t.Context(), id, 2, 3))
	s.patch(kindPool, "a", "status: {deprecated: {v1beta1: {failureMessage: ZonalAllocationFailed}}}", "status")
	same(t, "failure", p.read(id).Failure, &provider.Failure{Code: "OutOfCapacity", Message: "ZonalAllocationFailed", OutOfCapacity: true})
	wantError(t, p.Withdraw(t.Context(), id, 3, 1), provider.ErrConflict)
	must(t, p.Withdraw(t.Context(), id, 3, 2))
	same(t, "failure once the target is met", p.read(id).Failure, nil)
}

func TestRemovalKeepsTheMinimum(t *testing.T) {
	s := newSite(t, v1beta2)
	id := s.add(kindDeployment, "a", 2, s.keys.minSize()+`: "1"`)
	wantError(t, s.open().Remove(t.Context(), id, drained("m1", "m2")), provider.ErrRefused)
}
