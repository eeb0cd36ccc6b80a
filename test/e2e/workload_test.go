package e2e

import (
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/kubetest"
)

// app is the pod template of a workload.
type app corev1.PodTemplateSpec

func newApp(name, cpu string) app {
	return app{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": name}},
		Spec: corev1.PodSpec{TerminationGracePeriodSeconds: new(int64(900)), Containers: []corev1.Container{{Name: "main", Image: "none",
			Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu)}}}}},
	}
}

// big is an app of which a node takes one pod.
func big(name string) app { return newApp(name, "3") }

// small is an app of which a node can hold three pods and still count as underused.
func small(name string) app { return newApp(name, "500m") }

func (a app) name() string { return a.Labels["app"] }

func (a app) annotated(key, value string) app {
	a.Annotations = map[string]string{key: value}
	return a
}

func (a app) at(priorityClass string) app {
	a.Spec.PriorityClassName = priorityClass
	return a
}

func (a app) selector() *metav1.LabelSelector { return &metav1.LabelSelector{MatchLabels: a.Labels} }

// submit makes a ReplicaSet, whose pods the scheduler places.
func (w *world) submit(a app, replicas int) {
	_, err := w.Client.AppsV1().ReplicaSets(w.namespace).Create(background, &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Name: a.name()},
		Spec: appsv1.ReplicaSetSpec{Replicas: new(int32(replicas)), Selector: a.selector(), Template: corev1.PodTemplateSpec(a)}}, metav1.CreateOptions{})
	check(w, err)
}

// queue submits pods that fit no node, and waits until the scheduler has said so of each.
func (w *world) queue(a app, replicas int) {
	w.submit(a, replicas)
	w.until("the scheduler to refuse "+a.name(), func() bool {
		return len(keep(w.pods(a.name()), func(p corev1.Pod) bool {
			return slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool { return c.Reason == corev1.PodReasonUnschedulable })
		})) == replicas
	})
}

// place runs the pods NAME-0, NAME-1 and so on on the given nodes, under a ReplicaSet.
func (w *world) place(a app, nodes ...string) {
	for i, node := range nodes {
		check(w, w.bind(a, fmt.Sprint(a.name(), "-", i), node))
	}
	w.until("the pods of "+a.name()+" to run", func() bool { return len(w.running(a.name())) == len(nodes) })
	w.submit(a, len(nodes))
	// The controller may have made more pods before it saw these, and then drops the youngest.
	w.until(a.name()+" to adopt its pods", func() bool {
		pods := w.pods(a.name())
		return len(pods) == len(nodes) && !slices.ContainsFunc(pods, func(p corev1.Pod) bool { return p.OwnerReferences == nil })
	})
}

func (w *world) bind(a app, name, node string) error {
	pod := &corev1.Pod{ObjectMeta: a.ObjectMeta, Spec: a.Spec}
	pod.Name, pod.Spec.NodeName = name, node
	_, err := w.Client.CoreV1().Pods(w.namespace).Create(background, pod, metav1.CreateOptions{})
	return err
}

func (w *world) scale(name string, replicas int) {
	patch := fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, replicas)
	_, err := w.Client.AppsV1().ReplicaSets(w.namespace).Patch(background, name, types.MergePatchType, patch, metav1.PatchOptions{})
	check(w, err)
}

// daemon runs a DaemonSet on every node.
func (w *world) daemon(a app) {
	_, err := w.Client.AppsV1().DaemonSets(w.namespace).Create(background, &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Name: a.name()},
		Spec: appsv1.DaemonSetSpec{Selector: a.selector(), Template: corev1.PodTemplateSpec(a)}}, metav1.CreateOptions{})
	check(w, err)
	w.until("the pods of "+a.name()+" to run", func() bool { return len(w.running(a.name())) == len(w.nodes()) })
}

// budget lets one of an app's pods be away at a time.
func (w *world) budget(name, of string) {
	w.Apply(w, fmt.Sprintf("apiVersion: policy/v1\nkind: PodDisruptionBudget\nmetadata: {name: %s, namespace: %s}\n"+
		"spec: {maxUnavailable: 1, selector: {matchLabels: {app: %s}}}", name, w.namespace, of))
	w.until("budget "+name+" to allow a disruption", func() bool {
		b, err := w.Client.PolicyV1().PodDisruptionBudgets(w.namespace).Get(background, name, metav1.GetOptions{})
		return err == nil && b.Status.DisruptionsAllowed == 1
	})
}

func keep[T any](items []T, wanted func(T) bool) []T {
	return slices.DeleteFunc(items, func(item T) bool { return !wanted(item) })
}

func (w *world) pods(app string) []corev1.Pod {
	list, err := w.Client.CoreV1().Pods(w.namespace).List(background, metav1.ListOptions{LabelSelector: "app=" + app})
	check(w, err)
	return list.Items
}

func (w *world) running(app string) []corev1.Pod {
	return keep(w.pods(app), func(p corev1.Pod) bool { return p.Status.Phase == corev1.PodRunning && p.DeletionTimestamp == nil })
}

func (w *world) pod(name string) *corev1.Pod {
	pod, err := w.Client.CoreV1().Pods(w.namespace).Get(background, name, metav1.GetOptions{})
	check(w, err)
	return pod
}

// stall keeps the kubelet from starting or stopping a pod, until unstall.
func (w *world) stall(pod string)   { w.setManual(pod, `""`) }
func (w *world) unstall(pod string) { w.setManual(pod, "null") }

func (w *world) setManual(pod, value string) {
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%s}}}`, kubetest.Manual, value)
	_, err := w.Client.CoreV1().Pods(w.namespace).Patch(background, pod, types.MergePatchType, patch, metav1.PatchOptions{})
	check(w, err)
}

// evicted names the pods that have been evicted, oldest first.
func (w *world) evicted() (names []string) {
	for _, e := range w.kubelets.Evictions() {
		names = append(names, strings.TrimPrefix(e.Pod, w.namespace+"/"))
	}
	return names
}

// awaitEviction is for a stalled pod, and returns the grace period that it was given.
func (d *davit) awaitEviction(pod string) (graceSeconds int64) {
	d.w.Helper()
	d.until("the eviction of "+pod, func() bool { return d.w.pod(pod).DeletionTimestamp != nil })
	return *d.w.pod(pod).DeletionGracePeriodSeconds
}

func (w *world) nodes() []corev1.Node {
	list, err := w.Client.CoreV1().Nodes().List(background, metav1.ListOptions{})
	check(w, err)
	return list.Items
}

func (w *world) node(name string) *corev1.Node {
	node, err := w.Client.CoreV1().Nodes().Get(background, name, metav1.GetOptions{})
	check(w, err)
	return node
}

// bearing names the nodes that have a taint.
func (w *world) bearing(key string) (names []string) {
	for _, n := range w.nodes() {
		if tainted(&n, key) {
			names = append(names, n.Name)
		}
	}
	return names
}

func (w *world) editNode(name string, edit func(*corev1.Node)) {
	check(w, retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node := w.node(name)
		edit(node)
		_, err := w.Client.CoreV1().Nodes().Update(background, node, metav1.UpdateOptions{})
		return err
	}))
}

func (w *world) annotate(node, key string) {
	w.editNode(node, func(n *corev1.Node) { metav1.SetMetaDataAnnotation(&n.ObjectMeta, key, "true") })
}

func (w *world) unannotate(node, key string) {
	w.editNode(node, func(n *corev1.Node) { delete(n.Annotations, key) })
}

// spare opts a node out of scale-down, so that other nodes' pods have somewhere to go.
func (w *world) spare(node string) { w.annotate(node, cluster.ScaleDownDisabledAnnotation) }

// makeReady lets the nodes that registered under [unready] finish booting, and later ones boot at once.
func (w *world) makeReady() {
	w.cloud.setBoot(nil)
	for _, n := range w.nodes() {
		w.unannotate(n.Name, kubetest.Manual)
	}
}

// underuse has a-1 hold the pods web-0 and web-1, which fit on the spare node a-0.
func (w *world) underuse() {
	w.spare("a-0")
	w.place(small("web"), "a-1", "a-1")
}
