package simulate

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/cluster"
)

// nodeEdit changes a copy of a node.
type nodeEdit func(*corev1.Node)

func edited(o *corev1.Node, edits []nodeEdit) *corev1.Node {
	o = o.DeepCopy()
	for _, edit := range edits {
		edit(o)
	}
	return o
}

func setLabel(key, value string) nodeEdit {
	return func(o *corev1.Node) { metav1.SetMetaDataLabel(&o.ObjectMeta, key, value) }
}

// ownLabel has the node's name for its value.
func ownLabel(key string) nodeEdit { return func(o *corev1.Node) { setLabel(key, o.Name)(o) } }

func dropLabel(key string) nodeEdit { return func(o *corev1.Node) { delete(o.Labels, key) } }

func addTaint(key string) nodeEdit {
	return func(o *corev1.Node) {
		o.Spec.Taints = append(withoutTaint(o.Spec.Taints, key), corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
	}
}

func dropTaint(key string) nodeEdit {
	return func(o *corev1.Node) { o.Spec.Taints = withoutTaint(o.Spec.Taints, key) }
}

func setResource(name corev1.ResourceName, amount string) nodeEdit {
	return func(o *corev1.Node) {
		o.Status.Allocatable[name] = resource.MustParse(amount)
		if len(o.Status.Capacity) > 0 {
			o.Status.Capacity[name] = resource.MustParse(amount)
		}
	}
}

func cordon(o *corev1.Node)   { o.Spec.Unschedulable = true }
func uncordon(o *corev1.Node) { o.Spec.Unschedulable = false }

func optOut(o *corev1.Node) {
	metav1.SetMetaDataAnnotation(&o.ObjectMeta, cluster.ScaleDownDisabledAnnotation, "true")
}

func addFinalizer(o *corev1.Node) { o.Finalizers = []string{"example.com/held"} }

// optPodOut is for [mess.editPods].
func optPodOut(o *corev1.Pod) {
	metav1.SetMetaDataAnnotation(&o.ObjectMeta, cluster.SafeToEvictAnnotation, "false")
}
