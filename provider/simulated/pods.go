package simulated

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"
)

const byNode = "node"

func (k *kubelet) watchPods() error {
	bound := cache.NewListWatchFromClient(k.core.RESTClient(), "pods", "", fields.OneTermNotEqualSelector("spec.nodeName", ""))
	k.pods = cache.NewSharedIndexInformer(bound, &corev1.Pod{}, 0, cache.Indexers{byNode: func(object any) ([]string, error) {
		return []string{object.(*corev1.Pod).Spec.NodeName}, nil
	}})
	if err := k.pods.SetTransform(trim); err != nil {
		return err
	}
	_, err := k.pods.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: k.onPod, UpdateFunc: func(_, pod any) { k.onPod(pod) }})
	return err
}

// trim drops all but what says whether a pod needs work, as every bound pod is cached.
func trim(object any) (any, error) {
	if pod, ok := object.(*corev1.Pod); ok {
		ready := slices.DeleteFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type != corev1.PodReady })
		return &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID,
				ResourceVersion: pod.ResourceVersion, DeletionTimestamp: pod.DeletionTimestamp,
			},
			Spec:   corev1.PodSpec{NodeName: pod.Spec.NodeName},
			Status: corev1.PodStatus{Phase: pod.Status.Phase, Conditions: slices.Clone(ready)},
		}, nil
	}
	return object, nil
}

// dutyTo says what a pod needs, if it is on a simulated node.
func (k *kubelet) dutyTo(pod *corev1.Pod) (duty, bool) {
	node := k.node(pod.Spec.NodeName)
	switch {
	case node == nil:
		return 0, false
	case pod.DeletionTimestamp != nil:
		return stopPod, true
	case readiness(node) != corev1.ConditionTrue:
		return 0, false
	}
	// The control plane marks the pods of a silent node as not ready, and leaves the way back to the kubelet.
	lapsed := pod.Status.Phase == corev1.PodRunning && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status != corev1.ConditionTrue
	})
	return startPod, pod.Status.Phase == corev1.PodPending || lapsed
}

func (k *kubelet) onPod(object any) {
	pod := object.(*corev1.Pod)
	if duty, due := k.dutyTo(pod); due {
		k.queue.Add(task{duty, cache.MetaObjectToName(pod)})
	}
}

// current reads a task's pod afresh. It is nil if the duty is no longer due.
func (k *kubelet) current(ctx context.Context, t task) (*corev1.Pod, error) {
	pod, err := k.core.Pods(t.object.Namespace).Get(ctx, t.object.Name, metav1.GetOptions{})
	if err != nil {
		return nil, ignoreNotFound(err)
	}
	if duty, due := k.dutyTo(pod); !due || duty != t.duty {
		return nil, nil
	}
	return pod, nil
}

func (k *kubelet) stopPod(ctx context.Context, t task) error {
	pod, err := k.current(ctx, t)
	if pod == nil {
		return err
	}
	now := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: &metav1.Preconditions{UID: &pod.UID}}
	return ignoreNotFound(k.core.Pods(pod.Namespace).Delete(ctx, pod.Name, now))
}

func (k *kubelet) startPod(ctx context.Context, t task) error {
	pod, err := k.current(ctx, t)
	if pod == nil {
		return err
	}
	now, status := metav1.Now(), &pod.Status
	status.Phase, status.StartTime, status.ContainerStatuses = corev1.PodRunning, &now, nil
	for _, kind := range []corev1.PodConditionType{corev1.PodInitialized, corev1.ContainersReady, corev1.PodReady} {
		status.Conditions = slices.DeleteFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
		status.Conditions = append(status.Conditions, corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: now})
	}
	for _, container := range pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, corev1.ContainerStatus{
			Name: container.Name, Image: container.Image, Ready: true, Started: new(true),
			State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}},
		})
	}
	_, err = k.core.Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return ignoreNotFound(err)
}
