package web

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/browsertest"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/provider"
)

// scene is a small cluster that a test changes while a reader has its page open.
type scene struct {
	*browsertest.Tab
	url      string
	page     *Page
	settings plan.Settings
	store    *cluster.Store
	groups   []provider.Group
	// instead answers in the page's place, if it is set.
	instead atomic.Pointer[http.HandlerFunc]
}

// newScene has nodes node-100 to node-219, each 75% full. No plan grows stale by itself.
func newScene(t *testing.T) *scene {
	s := &scene{settings: plan.Defaults(), store: cluster.NewStore()}
	s.settings.ScaleDown.Consolidation.Enabled = true
	s.page = New(Config{ScanInterval: time.Hour, Plan: s.settings})
	for _, id := range []string{"general", "large", "small", "spot", "storage"} {
		s.groups = append(s.groups, provider.Group{ID: id, Max: 500, Price: &provider.Price{Hourly: 0.5, Source: "a price list"},
			Template: &corev1.Node{Status: corev1.NodeStatus{Allocatable: amounts(16, "64Gi")}}})
	}
	s.groups[4].Template.Spec.Taints = []corev1.Taint{{Key: "dedicated", Effect: corev1.TaintEffectNoSchedule}}
	s.addNodes(100, 220)
	s.scan()
	s.url = serve(t, s)
	return s
}

func (s *scene) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if instead := s.instead.Load(); instead != nil {
		(*instead)(w, r)
		return
	}
	s.page.ServeHTTP(w, r)
}

func (s *scene) answerWith(instead http.HandlerFunc) { s.instead.Store(&instead) }

func (s *scene) open(t *testing.T, b *browsertest.Browser, place string, scripts ...string) *scene {
	t.Helper()
	s.Tab = b.Open(t, s.url+place, append(scripts, hurry)...)
	s.AwaitSight("Healthy")
	return s
}

func (s *scene) addNode(name string, created time.Time, ready corev1.ConditionStatus) {
	s.store.Set(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.NewTime(created)}, Spec: corev1.NodeSpec{ProviderID: name},
		Status: corev1.NodeStatus{Allocatable: amounts(16, "64Gi"), Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}}}})
	g := &s.groups[0]
	g.Target, g.Instances = g.Target+1, append(g.Instances, provider.Instance{ID: name})
}

func (s *scene) addNodes(from, to int) {
	for i := from; i < to; i++ {
		name := fmt.Sprintf("node-%03d", i)
		s.addNode(name, time.Now().Add(-24*time.Hour), corev1.ConditionTrue)
		s.addPod("app-"+name, name, 12)
	}
}

func (s *scene) addPod(name, node string, cpu int) {
	pod := newPod(name, node, cpu)
	pod.Annotations = map[string]string{"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}
	s.store.Set(pod)
}

// scan makes a full plan, from the input as the edits leave it.
func (s *scene) scan(edits ...func(*plan.Input)) {
	in := plan.Input{Now: time.Now(), Cluster: s.store.Snapshot(), Cloud: fleet.Cloud{Groups: append([]provider.Group{}, s.groups...)}}
	for _, edit := range edits {
		edit(&in)
	}
	s.page.Planned(engine.Pass{Input: in, Plan: plan.Make(in, s.settings)})
}

// awaitNodes waits until the page has refreshed to so many.
func (s *scene) awaitNodes(n int) { s.AwaitText(fmt.Sprint(n, " ready, ")) }

func row(name string) string { return fmt.Sprintf(`tr[data-key='%s']`, name) }
