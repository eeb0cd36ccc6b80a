package cluster

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

func cpu(amount string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(amount)}
}

func testPod(name, app, node string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, Labels: map[string]string{"app": app}},
		Spec: corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: cpu("1")}}}}}
}

func testNode(name string) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: corev1.NodeStatus{Allocatable: cpu("32")}}
}

func describe(s *Snapshot) string {
	text := fmt.Sprint(s.Unbound, s.Namespaces)
	for _, n := range s.Nodes {
		text += fmt.Sprintln(n.Name, n.Pods, n.Requested)
	}
	return text
}

func TestUpdatedStoreEqualsRebuiltOne(t *testing.T) {
	random, store := rand.New(rand.NewPCG(1, 1)), NewStore()
	live := map[string]runtime.Object{}
	for step := range 2000 {
		before := store.Snapshot()
		was := describe(before)
		key, node := fmt.Sprint("p", random.IntN(20)), fmt.Sprint("n", random.IntN(5))
		var o runtime.Object = testPod(key, fmt.Sprint(step), []string{node, node, ""}[random.IntN(3)])
		switch random.IntN(6) {
		case 0:
			key, o = node, testNode(node)
		case 1:
			key, o = "ns"+node, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: node}}
		}
		if random.IntN(3) == 0 {
			store.Delete(o)
			delete(live, key)
		} else {
			store.Set(o)
			live[key] = o
		}
		rebuilt := NewStore()
		for _, o := range live {
			rebuilt.Set(o)
		}
		if diff := cmp.Diff(describe(rebuilt.Snapshot()), describe(store.Snapshot())) + cmp.Diff(was, describe(before)); diff != "" {
			t.Fatalf("step %d: %s", step, diff)
		}
	}
	for i := range 5000 {
		store.Set(testPod("churn", fmt.Sprint(i), ""))
	}
	if size := store.interner.size(); size > 1200 {
		t.Errorf("%d shapes are held for at most 21 pods", size)
	}
}

func TestLikePodsShareAShape(t *testing.T) {
	s := NewStore(testPod("a", "web", ""), testPod("b", "web", ""), testPod("c", "api", "")).Snapshot()
	if a, b, c := s.Unbound[0], s.Unbound[1], s.Unbound[2]; a.Shape != b.Shape || a.Shape == c.Shape || a.Spec != c.Spec {
		t.Errorf("shapes %p %p %p, specs %p %p", a.Shape, b.Shape, c.Shape, a.Spec, c.Spec)
	}
}

func TestChanges(t *testing.T) {
	stuck := testPod("a", "web", "")
	stuck.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable}}
	beat, cordoned := testNode("n"), testNode("n")
	beat.Annotations, cordoned.Spec.Unschedulable = map[string]string{"beat": "1"}, true
	store := NewStore()
	var got []Change
	for _, o := range []runtime.Object{testPod("a", "web", ""), stuck, stuck, testPod("a", "web", "n"), testPod("a", "web", "n"), testNode("n"), beat, cordoned} {
		got = append(got, store.Set(o))
	}
	if diff := cmp.Diff([]Change{PodAppeared, PodWaits, Routine, PodSettled, Routine, NodeChanged, Routine, NodeChanged}, got); diff != "" {
		t.Error(diff)
	}
}

func TestOnlyLabelsThatPodsGoByAreNews(t *testing.T) {
	picky, spread := testPod("a", "web", ""), testPod("b", "api", "n")
	picky.Spec.NodeSelector = map[string]string{"disk": "ssd"}
	spread.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{MaxSkew: 1, TopologyKey: "rack", LabelSelector: &metav1.LabelSelector{}}}
	for key, want := range map[string]Change{"disk": NodeChanged, "rack": NodeChanged, "last-scan": Routine} {
		store, node := NewStore(picky, spread, testNode("n")), testNode("n")
		node.Labels = map[string]string{key: ""}
		if got := store.Set(node); got != want || len(store.Node("n").Object.Labels) != 1 {
			t.Errorf("label %s is change %d, want %d; the node has %v", key, got, want, store.Node("n").Object.Labels)
		}
	}
}

func TestDaemonRequests(t *testing.T) {
	ds := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "agent", Annotations: map[string]string{appsv1.DeprecatedTemplateGeneration: "2"}}}
	ds.Spec.Template.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Limits: cpu("2")}}, {}}
	limits := &corev1.LimitRange{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "defaults"},
		Spec: corev1.LimitRangeSpec{Limits: []corev1.LimitRangeItem{{Type: corev1.LimitTypeContainer, DefaultRequest: cpu("500m")}}}}
	live := func(generation string) *corev1.Pod {
		pod := testPod("agent-x", "agent", "n")
		pod.Labels["pod-template-generation"] = generation
		pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(ds, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))}
		return pod
	}
	for name, c := range map[string]struct {
		with []runtime.Object
		want int64
	}{
		"limits stand in for requests":       {nil, 2000},
		"a LimitRange fills in the rest":     {[]runtime.Object{limits}, 2500},
		"a live pod beats the template":      {[]runtime.Object{limits, live("2")}, 1000},
		"an outdated one only if it is more": {[]runtime.Object{limits, live("1")}, 2500},
	} {
		if got := NewStore(append(c.with, ds)...).Snapshot().DaemonSets[0].Pod.Requests.CPU; got != c.want {
			t.Errorf("%s: %d millicores, want %d", name, got, c.want)
		}
	}
}

func TestAPodBeingShrunkKeepsWhatItHas(t *testing.T) {
	for name, c := range map[string]struct {
		status corev1.ContainerStatus
		want   int64
	}{
		"as asked":        {corev1.ContainerStatus{AllocatedResources: cpu("1000m"), Resources: &corev1.ResourceRequirements{Requests: cpu("1")}}, 1000},
		"still allocated": {corev1.ContainerStatus{AllocatedResources: cpu("2")}, 2000},
		"still in force":  {corev1.ContainerStatus{AllocatedResources: cpu("1"), Resources: &corev1.ResourceRequirements{Requests: cpu("3")}}, 3000},
	} {
		pod := testPod("a", "web", "n")
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{c.status}
		if got := NewPod(pod).Requests.CPU; got != c.want {
			t.Errorf("%s: %d millicores, want %d", name, got, c.want)
		}
	}
}

func TestAbsurdRequestsDoNotWrapAround(t *testing.T) {
	if r := NewResources(cpu("9e18")); r.CPU != largest {
		t.Errorf("CPU = %d", r.CPU)
	}
}

// BenchmarkPodChanges is one second's work at 500 changes a second on 150,000 pods: each is decoded
// and stored, and a snapshot is taken after every hundred.
func BenchmarkPodChanges(b *testing.B) {
	const nodes, pods = 5000, 150000
	pod := func(i int) *corev1.Pod {
		p := testPod(fmt.Sprint("pod-", i), fmt.Sprint("app-", i/100), fmt.Sprint("node-", i%nodes))
		for e := range 12 {
			p.Spec.Containers[0].Env = append(p.Spec.Containers[0].Env, corev1.EnvVar{Name: fmt.Sprint("SETTING_", e), Value: "a value of the usual length for a setting"})
		}
		if i/100%5 == 0 {
			p.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{MaxSkew: 1, TopologyKey: corev1.LabelTopologyZone, LabelSelector: &metav1.LabelSelector{MatchLabels: p.Labels}}}
		}
		return p
	}
	store := NewStore()
	var changes [][]byte
	for i := range pods {
		store.Set(pod(i))
		if i < nodes {
			store.Set(testNode(fmt.Sprint("node-", i)))
			data, _ := pod(i * 7919 % pods).Marshal()
			changes = append(changes, data)
		}
	}
	store.Snapshot()
	for next := 0; b.Loop(); {
		for range 500 {
			var p corev1.Pod
			if err := p.Unmarshal(changes[next%len(changes)]); err != nil {
				b.Fatal(err)
			}
			store.Set(&p)
			next++
			if next%100 == 0 {
				store.Snapshot()
			}
		}
	}
	b.ReportMetric(100*b.Elapsed().Seconds()/float64(b.N), "%core")
}

func TestEveryWaitThatBeginsEnds(t *testing.T) {
	with := func(reason string, uid types.UID) *corev1.Pod {
		pod := testPod("a", "web", "")
		pod.UID, pod.Status.Conditions = uid, []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: reason}}
		return pod
	}
	stuck, daemon, bound := with(corev1.PodReasonUnschedulable, ""), with(corev1.PodReasonUnschedulable, ""), testPod("a", "web", "n")
	gated := with("", "")
	gated.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "queue"}}
	daemon.Annotations = map[string]string{DaemonPodAnnotation: "true"}
	for name, c := range map[string]struct {
		states []*corev1.Pod
		want   []Change
	}{
		"its binding fails once":  {[]*corev1.Pod{stuck, with(corev1.PodReasonSchedulerError, ""), bound}, []Change{PodWaits, PodSettled, Routine}},
		"a namesake replaces it":  {[]*corev1.Pod{stuck, with("", "next")}, []Change{PodWaits, PodSettled}},
		"its gate is lifted":      {[]*corev1.Pod{gated, with("", ""), bound}, []Change{Routine, PodAppeared, PodPassed}},
		"a daemon's never begins": {[]*corev1.Pod{daemon, bound}, []Change{Routine, Routine}},
	} {
		store := NewStore()
		var got []Change
		for _, pod := range c.states {
			got = append(got, store.Set(pod))
		}
		if diff := cmp.Diff(c.want, got); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestPodsWhoseNamesHashAlikeAreKeptApart(t *testing.T) {
	store, seen := NewStore(), map[uint32]string{}
	var names []string
	for i := 0; names == nil; i++ {
		name := fmt.Sprint(i)
		hash := store.bound.hash(Name{Namespace: "default", Name: name})
		if seen[hash] != "" {
			names = []string{seen[hash], name}
		}
		seen[hash] = name
	}
	random, nodes := rand.New(rand.NewPCG(1, 1)), map[string]string{}
	for step := range 200 {
		pod := testPod(names[random.IntN(2)], "web", fmt.Sprint("n", random.IntN(2)))
		if random.IntN(2) == 0 {
			store.Set(pod)
			nodes[pod.Name] = pod.Spec.NodeName
		} else {
			store.Delete(pod)
			delete(nodes, pod.Name)
		}
		got := map[string]string{}
		for _, name := range names {
			if pod := store.Pod(Name{Namespace: "default", Name: name}); pod != nil {
				got[name] = pod.Node
			}
		}
		if diff := cmp.Diff(nodes, got); diff != "" || len(store.PodNames()) != len(nodes) || len(store.bound.byNumber) != len(store.slots) {
			t.Fatalf("step %d: the store lists %v: %s", step, store.PodNames(), diff)
		}
	}
}
