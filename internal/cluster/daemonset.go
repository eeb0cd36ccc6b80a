package cluster

import (
	"cmp"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// DaemonSet says where a daemon belongs and what it takes there.
type DaemonSet struct {
	Name Name
	// NodeName is set if the template names one node.
	NodeName string
	// Placement includes the tolerations that the DaemonSet controller adds.
	Placement *Placement
	// Pod is what a new node would get.
	Pod *Pod
}

// NewDaemonSet converts a DaemonSet, given the LimitRanges of its namespace.
func NewDaemonSet(ds *appsv1.DaemonSet, ranges []*corev1.LimitRange) *DaemonSet {
	template := ds.Spec.Template.DeepCopy()
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Namespace, pod.Name, pod.Spec.NodeName = ds.Namespace, ds.Name, ""
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(ds, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))}
	addDaemonTolerations(&pod.Spec)
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			defaultRequests(&containers[i].Resources, ranges)
		}
	}
	d := &DaemonSet{Name: Name{Namespace: ds.Namespace, Name: ds.Name}, NodeName: template.Spec.NodeName, Placement: newPlacement(&pod.Spec), Pod: NewPod(pod)}
	d.Pod.generation = ds.Annotations[appsv1.DeprecatedTemplateGeneration]
	return d
}

func addDaemonTolerations(spec *corev1.PodSpec) {
	tolerate := func(effect corev1.TaintEffect, keys ...string) {
		for _, key := range keys {
			spec.Tolerations = append(spec.Tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: effect})
		}
	}
	tolerate(corev1.TaintEffectNoExecute, corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable)
	tolerate(corev1.TaintEffectNoSchedule, corev1.TaintNodeDiskPressure, corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure, corev1.TaintNodeUnschedulable)
	if spec.HostNetwork {
		tolerate(corev1.TaintEffectNoSchedule, corev1.TaintNodeNetworkUnavailable)
	}
}

// defaultRequests fills in missing requests as admission does: from limits, then from LimitRanges.
func defaultRequests(r *corev1.ResourceRequirements, ranges []*corev1.LimitRange) {
	sources := []corev1.ResourceList{r.Requests, r.Limits}
	for _, lr := range ranges {
		for _, item := range lr.Spec.Limits {
			if item.Type == corev1.LimitTypeContainer {
				sources = append(sources, item.DefaultRequest, item.Default, item.Max, item.Min)
			}
		}
	}
	r.Requests = corev1.ResourceList{}
	for _, source := range slices.Backward(sources) {
		maps.Copy(r.Requests, source)
	}
}

// admittedAs takes requests and ports from a live pod, which webhooks may have changed.
func (d *DaemonSet) admittedAs(live *Pod) *DaemonSet {
	c, pod, shape, spec := *d, *d.Pod, *d.Pod.Shape, *d.Pod.Spec
	spec.Requests, spec.Ports, spec.Priority = live.Requests, live.Ports, live.Priority
	if live.generation != "" && pod.generation != "" && live.generation != pod.generation {
		// The pod predates the template, so either may be the larger.
		larger := live.Requests.List()
		for name, q := range d.Pod.Requests.List() {
			if q.Cmp(larger[name]) > 0 {
				larger[name] = q
			}
		}
		spec.Requests, spec.Ports = NewResources(larger), d.Pod.Ports
	}
	c.Pod, pod.Shape, shape.Spec = &pod, &shape, &spec
	return &c
}

func newestFirst(a, b *Pod) int {
	return cmp.Or(b.Created.Compare(a.Created), cmp.Compare(a.Name, b.Name))
}
