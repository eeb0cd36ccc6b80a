package oracle

import (
	"fmt"
	"math/rand/v2"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	coredefaults "k8s.io/kubernetes/pkg/apis/core/v1"

	"github.com/davit/davit/internal/fit"
)

// Few names and values are used, so that rules meet each other often.
const (
	zone, host, rack = corev1.LabelTopologyZone, corev1.LabelHostname, "rack"
	gpu, hugePages   = "nvidia.com/gpu", "hugepages-2Mi"
	ignored          = "ignored.example/licence"
	ignoredByName    = "vendor.example/token"
)

var (
	options    = fit.Options{IgnoredResources: []string{ignoredByName}, IgnoredResourceGroups: []string{"ignored.example"}}
	zones      = []string{"a", "b", "c"}
	namespaces = []string{"default", "default", "default", "shop", "batch"}
	apps       = []string{"web", "db", "cache"}
	effects    = []corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute, corev1.TaintEffectPreferNoSchedule}
)

// generator makes one cluster. Every object is one that an API server could hold.
type generator struct {
	*rand.Rand
	objects []runtime.Object
	nodes   []string
	// The cluster leans on some kinds of rule, as one with all of them at once fits nothing.
	crowded, picky, social, stateful float64
	nominations                      bool
	serial                           int
	shared                           map[string][]string // claims by namespace
}

func generate(seed uint64) []runtime.Object {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), shared: map[string][]string{}}
	g.crowded, g.picky, g.social, g.stateful = 0.1, 0.1, 0.1, 0.05
	*pick(g, &g.crowded, &g.picky, &g.social, &g.social, &g.stateful, &g.stateful) = 0.7
	g.nominations = g.chance(0.5)
	for _, name := range []string{"default", "shop", "batch"} {
		g.add(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelMetadataName: name, "team": pick(g, "red", "blue")}}})
	}
	for i := range 3 + g.IntN(7) {
		g.nodes = append(g.nodes, fmt.Sprint("n", i))
		g.add(g.node(g.nodes[i]))
	}
	g.storage()
	for range 8 + g.IntN(6) {
		g.workload()
	}
	for range 3 {
		g.daemonSet()
	}
	return g.objects
}

func (g *generator) add(object runtime.Object) { g.objects = append(g.objects, object) }

func (g *generator) chance(p float64) bool { return g.Float64() < p }

func (g *generator) meta(namespace, prefix string) metav1.ObjectMeta {
	g.serial++
	name := fmt.Sprint(prefix, "-", g.serial)
	return metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(name), ResourceVersion: "1"}
}

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

// some picks one or two different choices.
func some[T any](g *generator, choices ...T) []T {
	choices = slices.Clone(choices)
	g.Shuffle(len(choices), func(i, j int) { choices[i], choices[j] = choices[j], choices[i] })
	return choices[:min(len(choices), 1+g.IntN(2))]
}

// several calls build once, and now and then twice.
func several[T any](g *generator, build func() T) []T {
	if g.chance(0.3) {
		return []T{build(), build()}
	}
	return []T{build()}
}

func (g *generator) quantity(choices ...string) resource.Quantity {
	return resource.MustParse(pick(g, choices...))
}

func (g *generator) node(name string) *corev1.Node {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{host: name}}}
	for _, label := range []struct {
		key    string
		chance float64
		values []string
	}{{zone, 0.9, zones}, {rack, 0.8, []string{"r1", "r2", ""}}, {"size", 0.7, []string{"1", "4", "16"}}, {corev1.LabelFailureDomainBetaZone, 0.1, zones}} {
		if g.chance(label.chance) {
			node.Labels[label.key] = pick(g, label.values...)
		}
	}
	if value, ok := node.Labels[zone]; ok && g.chance(0.8) {
		node.Labels[ebsZone] = value
	}
	if g.chance(0.1 + g.picky/2) {
		for _, key := range some(g, "dedicated", "spot", "spot", corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable, corev1.TaintNodeDiskPressure,
			corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure, corev1.TaintNodeUnschedulable, corev1.TaintNodeNetworkUnavailable) {
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: key, Value: pick(g, "", "x", "y"), Effect: pick(g, effects...)})
		}
	}
	node.Spec.Unschedulable = g.chance(0.06)
	room := corev1.ResourceList{"cpu": g.quantity("4", "7910m", "16"), "memory": g.quantity("8Gi", "16G", "32Gi"), "pods": g.quantity("3", "30", "30", "110", "110")}
	if g.chance(0.7) {
		room[gpu], room[hugePages], room[corev1.ResourceEphemeralStorage] = g.quantity("0", "2", "8"), g.quantity("8Mi", "32Mi"), g.quantity("10Gi", "40Gi")
	}
	node.Status = corev1.NodeStatus{Allocatable: room, Capacity: room}
	return node
}

// workload adds pods of one template, so that they share a shape: some bound, some pending.
func (g *generator) workload() {
	namespace, template := pick(g, namespaces...), g.template()
	bound, pending := g.IntN(4), 1+g.IntN(2)
	for i := range bound + pending {
		pod := &corev1.Pod{ObjectMeta: g.meta(namespace, "pod"), Spec: *template.Spec.DeepCopy()}
		pod.Labels = map[string]string{"app": template.Labels["app"], "revision": pick(g, "1", "1", "2")}
		coredefaults.SetObjectDefaults_Pod(pod)
		switch {
		case i < bound:
			g.bind(pod)
		case g.nominations && g.chance(0.25):
			pod.Status.NominatedNodeName = pick(g, g.nodes...)
		}
		if g.chance(g.stateful) {
			g.volumes(pod)
		}
		g.add(pod)
	}
}

// bind puts a pod on any node: nodes change under their pods, so it need not fit there.
func (g *generator) bind(pod *corev1.Pod) {
	pod.Spec.NodeName, pod.Status.Phase = pick(g, g.nodes...), corev1.PodRunning
	switch {
	case g.chance(0.15):
		pod.DeletionTimestamp = new(metav1.Unix(1, 0))
	case g.chance(0.05):
		pod.Status.Phase = pick(g, corev1.PodSucceeded, corev1.PodFailed)
	}
	if g.chance(g.crowded / 2) {
		g.resize(pod)
	}
}

func (g *generator) resize(pod *corev1.Pod) {
	for _, c := range pod.Spec.Containers {
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{
			Name: c.Name, AllocatedResources: g.requests(), Resources: &corev1.ResourceRequirements{Requests: g.requests()},
		})
	}
	if pod.Spec.Resources != nil {
		pod.Status.AllocatedResources, pod.Status.Resources = g.requests(), &corev1.ResourceRequirements{Requests: g.requests()}
	}
	if g.chance(0.5) {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodResizePending, Status: corev1.ConditionTrue, Reason: pick(g, corev1.PodReasonInfeasible, corev1.PodReasonDeferred)}}
	}
}

func (g *generator) daemonSet() {
	set := &appsv1.DaemonSet{ObjectMeta: g.meta(pick(g, namespaces...), "daemon"), Spec: appsv1.DaemonSetSpec{Template: g.template()}}
	set.Spec.Template.Spec.HostNetwork = g.chance(0.4)
	if g.chance(0.1) {
		set.Spec.Template.Spec.NodeName = pick(g, g.nodes...)
	}
	g.add(set)
}
