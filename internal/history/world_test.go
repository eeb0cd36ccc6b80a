package history

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/plan/disrupt"
	"github.com/davit/davit/internal/reason"
	"github.com/davit/davit/provider"
)

var epoch = time.Date(2026, 1, 2, 15, 0, 0, 0, time.UTC)

// world has one group, and shows a recorder what the real planner makes of it.
type world struct {
	testing.TB
	*Recorder
	now     time.Time
	group   provider.Group
	busy    bool
	objects map[string]runtime.Object
	memory  *plan.Memory
	status  corev1.ConfigMap
}

// newWorld begins with so many nodes, an hour old.
func newWorld(t testing.TB, nodes int) *world {
	w := &world{TB: t, Recorder: NewRecorder(false), now: epoch.Add(-time.Hour), objects: map[string]runtime.Object{}}
	w.group = provider.Group{ID: "g", Max: 9999, Target: nodes, Template: w.newNode("template")}
	for i := range nodes {
		w.join(fmt.Sprint("old-", i))
	}
	w.now = epoch
	return w
}

func (w *world) newNode(name string) *corev1.Node {
	size, now := corev1.ResourceList{"cpu": resource.MustParse("4"), "memory": resource.MustParse("16Gi"), "pods": resource.MustParse("110")}, metav1.NewTime(w.now)
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name + now.String()), CreationTimestamp: now}, Spec: corev1.NodeSpec{ProviderID: name},
		Status: corev1.NodeStatus{Allocatable: size, Capacity: size, Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastTransitionTime: now}}}}
}

func (w *world) join(name string) {
	w.objects[name], w.group.Instances = w.newNode(name), append(slices.Clone(w.group.Instances), provider.Instance{ID: name})
}

func (w *world) terminate(name string) {
	w.group.Target--
	w.group.Instances = slices.DeleteFunc(slices.Clone(w.group.Instances), func(i provider.Instance) bool { return i.ID == name })
}

func (w *world) edit(name string, edit func(*corev1.Node)) {
	node := w.objects[name].(*corev1.Node).DeepCopy()
	edit(node)
	w.objects[name] = node
}

// addPod adds one that needs a node to itself. With no node, it waits.
func (w *world) addPod(name, node string) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(name), CreationTimestamp: metav1.NewTime(epoch.Add(-time.Minute))},
		Spec: corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{"cpu": resource.MustParse("3")}}}}}}
	if node == "" {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable}}
	}
	w.objects[name] = pod
}

func (w *world) snapshot() *cluster.Snapshot {
	store := cluster.NewStore()
	for _, object := range w.objects {
		store.Set(object)
	}
	return store.Snapshot()
}

// plan makes a pass after a while.
func (w *world) plan(after time.Duration) engine.Pass {
	w.now = w.now.Add(after)
	in := plan.Input{Now: w.now, Cluster: w.snapshot(), Memory: w.memory, GrowOnly: true,
		Cloud: fleet.Cloud{Groups: []provider.Group{w.group}, Busy: map[string]bool{"g": w.busy}}}
	pass := engine.Pass{Input: in, Plan: plan.Make(in, plan.Defaults())}
	w.memory = pass.Plan.Memory
	return pass
}

func (w *world) pass(after time.Duration) *plan.Plan {
	pass := w.plan(after)
	w.Planned(pass)
	return pass.Plan
}

func (w *world) act(a engine.Action) {
	a.Time, a.DryRun = w.now, w.dryRun
	w.Acted(a)
}

// buy has nodes ordered for more pods, and gives the provider's answer.
func (w *world) buy(err error, pods ...string) {
	for _, name := range pods {
		w.addPod(name, "")
	}
	up := &w.pass(0).ScaleUps[0]
	if err == nil {
		w.group.Target = up.To
	}
	w.act(engine.Action{Kind: engine.Grew, ScaleUp: up, Err: err})
}

// drain begins a removal, and evicts the node's pods.
func (w *world) drain(name, why string) *disrupt.Removal {
	node := w.snapshot().Node(name)
	r := &disrupt.Removal{Node: node, Group: "g", Reason: reason.Reason{Code: reason.Underutilized, Text: why}}
	w.act(engine.Action{Kind: engine.RemovalBegan, Removal: r})
	w.edit(name, func(n *corev1.Node) {
		n.Spec.Taints, n.Annotations = []corev1.Taint{{Key: cluster.RemovalTaint, Value: fmt.Sprint(w.now.Unix())}}, map[string]string{cluster.RemovalAnnotation: "{}"}
	})
	for _, pod := range node.Pods {
		w.act(engine.Action{Kind: engine.Evicted, Removal: r, Pod: pod})
		delete(w.objects, pod.Name)
	}
	return r
}

// restart keeps only what is stored.
func (w *world) restart() {
	check(w, w.Store(&w.status))
	w.Recorder, w.memory = NewRecorder(false), nil
	check(w, w.Load(&w.status))
}

func lines(h History) (lines []string) {
	for _, e := range h.Entries {
		lines = append(lines, e.What()+" | "+e.Outcome.Words()+" | "+e.Story())
	}
	return lines
}

func (w *world) want(want ...string) {
	w.Helper()
	if diff := cmp.Diff(want, lines(w.History().AsOf(w.now))); diff != "" {
		w.Error(diff)
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
