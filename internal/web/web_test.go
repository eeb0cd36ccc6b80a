package web

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/explain"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/history"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/plan/disrupt"
	"github.com/davit/davit/internal/plan/scaleup"
	"github.com/davit/davit/internal/reason"
	"github.com/davit/davit/provider"
)

// hostile would run a script if it were ever taken for markup.
const hostile = `<img src=x onerror="document.title='owned'">`

func amounts(cpu int, memory string) corev1.ResourceList {
	return corev1.ResourceList{"cpu": *resource.NewQuantity(int64(cpu), resource.DecimalSI), "memory": resource.MustParse(memory), "pods": resource.MustParse("110")}
}

func newPod(name, node string, cpu int) *corev1.Pod {
	requests := amounts(cpu, fmt.Sprint(cpu*3, "Gi"))
	delete(requests, "pods")
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, CreationTimestamp: metav1.NewTime(time.Now().Add(-time.Hour))},
		Spec: corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: requests}}}}}
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable}}
	return pod
}

// largePass plans 5,000 nodes in five groups, one of them unreadable, with a pod that fits none.
var largePass = sync.OnceValue(func() engine.Pass {
	store := cluster.NewStore(newPod(hostile, "", 99), &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "monitoring", Name: "gpu-driver"},
		Spec: appsv1.DaemonSetSpec{Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{NodeSelector: map[string]string{"gpu": "true"}}}}})
	var groups []provider.Group
	for _, id := range []string{"general-a", "general-b", "general-c", "spot", hostile} {
		groups = append(groups, provider.Group{ID: id, Max: 2000, Price: &provider.Price{Hourly: 0.5, Source: "a price list"}})
	}
	groups[4].Err = errors.New(hostile)
	for i := range 5000 {
		name, g := fmt.Sprintf("node-%04d", i), &groups[i%len(groups)]
		store.Set(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.NodeSpec{ProviderID: name}, Status: corev1.NodeStatus{
			Allocatable: amounts(16, "64Gi"), Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}})
		g.Target, g.Instances = g.Target+1, append(g.Instances, provider.Instance{ID: name})
		if i%100 != 0 {
			store.Set(newPod("app-"+name, name, 16-i%7*(i%3)))
		}
	}
	in := plan.Input{Now: time.Now(), Cluster: store.Snapshot(), Cloud: fleet.Cloud{Groups: groups}}
	return engine.Pass{Input: in, Plan: plan.Make(in, plan.Defaults())}
})

func largePage() *Page {
	p := New(Config{ScanInterval: time.Hour, History: history.NewRecorder(false)})
	p.Planned(largePass())
	grow := &scaleup.ScaleUp{Group: "spot", From: 998, To: 1000, Reason: reason.Reason{Text: "for pod shop/" + hostile}}
	p.config.History.Acted(engine.Action{Kind: engine.Grew, Time: time.Now(), ScaleUp: grow, DryRun: true})
	p.config.History.Acted(engine.Action{Kind: engine.Removed, Time: time.Now(), Err: errors.New("throttled"),
		Removal: &disrupt.Removal{Node: largePass().Input.Cluster.Nodes[0], Group: "general-a", Reason: reason.Reason{Text: "it is empty"}}})
	return p
}

func request(p *Page, method, target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	p.ServeHTTP(w, httptest.NewRequest(method, target, nil))
	return w
}

func get[T any](t *testing.T, p *Page, target string) (body T) {
	t.Helper()
	w := request(p, http.MethodGet, target)
	if err := json.Unmarshal(w.Body.Bytes(), &body); err != nil || w.Code != http.StatusOK {
		t.Fatalf("GET %s: %d %v\n%s", target, w.Code, err, w.Body)
	}
	return body
}

func TestOverviewAddsUp(t *testing.T) {
	o := get[Overview](t, largePage(), "/api/overview")
	charted, kept := 0, 0
	for _, n := range o.ByFullness {
		charted += n
	}
	for _, k := range o.Kept {
		kept += k.Nodes
	}
	got := []float64{float64(o.Nodes), float64(charted), float64(kept), float64(o.ByFullness[0]), float64(o.Waiting.Unplaced), o.HourlyCost}
	if diff := cmp.Diff([]float64{5000, 5000, 5000, 50, 1, 2500}, got); diff != "" {
		t.Error(diff)
	}
}

func TestNodesAreSearchedSortedAndPaged(t *testing.T) {
	p := largePage()
	for query, want := range map[string]struct {
		total, items int
		first        string
	}{
		"":                              {5000, 50, "node-0000"},
		"offset=4990":                   {5000, 10, "node-4990"},
		"offset=9223372036854775807":    {5000, 0, ""},
		"q=SPOT+node-001":               {2, 2, "node-0013"},
		"q=cause:UnneededTimer&limit=1": {50, 1, "node-0000"},
		"sort=fullest&limit=1":          {5000, 1, "node-0003"},
	} {
		got := get[List[Node]](t, p, "/api/nodes?"+query)
		if got.Total != want.total || len(got.Items) != want.items || want.items > 0 && got.Items[0].Name != want.first {
			t.Errorf("%s: got %d of %d, %+v; want %+v", query, len(got.Items), got.Total, got.Items[:min(1, len(got.Items))], want)
		}
	}
}

func TestPassThatOnlyGrowsKeepsTheReasons(t *testing.T) {
	p, in := largePage(), largePass().Input
	in.GrowOnly, in.Memory = true, largePass().Plan.Memory
	p.Planned(engine.Pass{Input: in, Plan: plan.Make(in, plan.Defaults())})
	p.Planned(engine.Pass{Err: errors.New("the watch broke")})
	if n := get[List[Node]](t, p, "/api/nodes").Items[0]; n.Cause != reason.UnneededTimer || !n.Due.Equal(in.Now.Add(10*time.Minute)) {
		t.Errorf("got %+v", n)
	}
	if e := get[explain.Explanation](t, p, "/api/explain?subject=node/node-0000"); e.Status != "goes" || e.Due.IsZero() {
		t.Errorf("got %+v", e)
	}
	if problems := get[Overview](t, p, "/api/overview").Problems; !strings.Contains(problems[0], "the watch broke") {
		t.Errorf("got %q", problems)
	}
}

func TestRefusals(t *testing.T) {
	p := largePage()
	for line, want := range map[string]int{
		"POST /":                             http.StatusMethodNotAllowed,
		"DELETE /api/nodes":                  http.StatusMethodNotAllowed,
		"GET /elsewhere":                     http.StatusNotFound,
		"GET /api/nodes?limit=-1":            http.StatusBadRequest,
		"GET /api/nodes?sort=price":          http.StatusBadRequest,
		"GET /api/explain?subject=x":         http.StatusBadRequest,
		"GET /api/explain?subject=node/none": http.StatusNotFound,
	} {
		method, target, _ := strings.Cut(line, " ")
		if w := request(p, method, target); w.Code != want || !strings.Contains(w.Header().Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("%s: got %d %v, want %d", line, w.Code, w.Header(), want)
		}
	}
	if w := request(New(Config{}), http.MethodGet, "/api/overview"); w.Code != http.StatusServiceUnavailable {
		t.Errorf("before the first plan: got %d", w.Code)
	}
}

func BenchmarkRefreshAt5000Nodes(b *testing.B) {
	p := largePage()
	for b.Loop() {
		// Requests would also wait out their lane's rests.
		s, q := p.current(), query{words: []string{"general"}, order: emptiestFirst, limit: defaultLimit}
		s.overview()
		list(s.nodes(q), q)
	}
}
