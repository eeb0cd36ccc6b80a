package simulate

import (
	"cmp"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/cluster"
)

type workload struct {
	*Workload
	// stable is set for a StatefulSet, whose pods come back under the same names.
	stable   bool
	replicas int
	pods     []*pod // oldest first
	next     int
}

func (r *run) loadWorkloads(pods []*corev1.Pod) {
	owners := map[cluster.Name]*workload{}
	for i := range r.Workloads {
		w := &workload{Workload: &r.Workloads[i], replicas: len(r.Workloads[i].Pods)}
		if ref := metav1.GetControllerOfNoCopy(w.Template); ref != nil {
			w.stable = ref.Kind == "StatefulSet"
		}
		for _, p := range w.Pods {
			owners[nameOf(p)] = w
		}
		r.workloads = append(r.workloads, w)
	}
	for _, p := range pods {
		w := owners[nameOf(p)]
		switch waiting := p.Spec.NodeName == ""; {
		case cluster.Finished(p), waiting && (p.DeletionTimestamp != nil || cluster.NewPod(p).Resident()):
		case waiting && w != nil && len(w.Changes) > 0 && w.Changes[0].At == 0:
			// Its workload is about to make as many as it needs.
		case w != nil:
			r.addPod(new(*p), w)
		default:
			r.addPod(new(*p), standIn(p))
		}
	}
	for _, w := range r.workloads {
		r.follow(w, w.Changes)
	}
}

// standIn is the workload of a pod whose controller is not in the scenario, or nil if it has none.
func standIn(p *corev1.Pod) *workload {
	if metav1.GetControllerOfNoCopy(p) == nil || p.DeletionTimestamp != nil || cluster.NewPod(p).Resident() {
		return nil
	}
	return &workload{replicas: 1, Workload: &Workload{NewPod: func(n int) (*corev1.Pod, []runtime.Object) { return numbered(p, p.Name, n), nil }}}
}

// follow makes the changes in turn. Of those at one time, only the last counts.
func (r *run) follow(w *workload, changes []Change) {
	for len(changes) > 1 && changes[1].At == changes[0].At {
		changes = changes[1:]
	}
	if len(changes) == 0 {
		return
	}
	r.at(changes[0].At, func() {
		w.replicas = changes[0].Replicas
		r.reconcile(w)
		if owner := w.controller(); w.replicas == 0 && len(changes) == 1 {
			r.unset(owner)
		} else {
			r.set(owner)
		}
		r.follow(w, changes[1:])
	})
}

// controller is the workload's object, with all that the planner reads of it.
func (w *workload) controller() runtime.Object {
	ref, replicas := metav1.GetControllerOfNoCopy(w.Template), new(int32(w.replicas))
	meta := metav1.ObjectMeta{Namespace: w.Template.Namespace, Name: ref.Name, UID: ref.UID}
	switch ref.Kind {
	case "StatefulSet":
		return &appsv1.StatefulSet{ObjectMeta: meta, Spec: appsv1.StatefulSetSpec{Replicas: replicas}}
	case "ReplicationController":
		return &corev1.ReplicationController{ObjectMeta: meta, Spec: corev1.ReplicationControllerSpec{Replicas: replicas}}
	case "Job":
		return &batchv1.Job{ObjectMeta: meta, Spec: batchv1.JobSpec{Parallelism: replicas}}
	}
	return &appsv1.ReplicaSet{ObjectMeta: meta, Spec: appsv1.ReplicaSetSpec{Replicas: replicas}}
}

func (r *run) reconcile(w *workload) {
	if w.stable {
		w.next = 0
	}
	for ; len(w.pods) < w.replicas && r.quirks.creates(w); w.next++ {
		if object, storage := w.NewPod(w.next); r.pods[nameOf(object)] == nil {
			object.CreationTimestamp = metav1.NewTime(r.time())
			r.awaitKubelet(object)
			r.distinguish(object, storage)
			r.addStorage(storage)
			r.addPod(object, w)
		}
	}
	if surplus := len(w.pods) - w.replicas; surplus > 0 {
		for _, p := range w.firstToGo()[:surplus] {
			p.workload = nil // all are disowned at once below
			if r.lingers(p) {
				r.deleteGracefully(p)
			} else {
				r.deletePod(p)
			}
		}
		w.pods = slices.DeleteFunc(w.pods, func(p *pod) bool { return p.workload == nil })
	}
}

// distinguish gives a new pod a UID of its own, which is all that tells it from one that had its name.
func (r *run) distinguish(p *corev1.Pod, storage []runtime.Object) {
	p.UID += types.UID("/" + strconv.Itoa(r.meter.totals.Pods))
	for _, object := range storage {
		if claim, ok := object.(*corev1.PersistentVolumeClaim); ok && metav1.GetControllerOfNoCopy(claim) != nil {
			metav1.GetControllerOfNoCopy(claim).UID = p.UID
		}
	}
}

// firstToGo orders pods as their controller does: a StatefulSet takes the highest ordinals, and the
// others take waiting pods, then those that share a node with the most siblings, then the newest.
func (w *workload) firstToGo() []*pod {
	pods := slices.Clone(w.pods)
	if w.stable {
		slices.SortFunc(pods, func(a, b *pod) int {
			return cmp.Or(len(b.object.Name)-len(a.object.Name), cmp.Compare(b.object.Name, a.object.Name))
		})
		return pods
	}
	crowd := map[string]int{}
	for _, p := range pods {
		crowd[p.object.Spec.NodeName]++
	}
	crowd[""] = len(pods) + 1
	slices.Reverse(pods)
	slices.SortStableFunc(pods, func(a, b *pod) int { return crowd[b.object.Spec.NodeName] - crowd[a.object.Spec.NodeName] })
	return pods
}
