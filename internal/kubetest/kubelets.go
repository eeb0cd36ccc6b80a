package kubetest

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// Manual is an annotation that makes [Kubelets] leave a node or pod as it is: the node does not
// turn ready, the pod neither starts nor stops. Removing it lets them carry on.
const Manual = "kubetest.davit.dev/manual"

// KubeletOptions adjust [Kubelets].
type KubeletOptions struct {
	// JoinTime is how long a new node takes to turn ready. Those already there do not wait.
	JoinTime time.Duration
}

// Kubelets stand in for the kubelet of every node: each node turns ready once, bound pods run,
// deleted pods stop, and the pods of a deleted node go with it.
type Kubelets struct {
	// Pods and Nodes are what the kubelets see of the cluster.
	Pods  Watch[*corev1.Pod]
	Nodes Watch[*corev1.Node]

	ctx      context.Context
	client   kubernetes.Interface
	joinTime atomic.Int64
	work     sync.WaitGroup

	mu        sync.Mutex
	begun     map[step]bool
	evictions []Eviction
	orphans   []string
}

// step is something that is done once to an object.
type step struct {
	object types.UID
	name   string
}

// Eviction is a pod that was removed through the Eviction API.
type Eviction struct {
	// Pod is namespace/name.
	Pod, Node string
	DaemonSet bool
}

// StartKubelets runs stand-in kubelets until the test ends.
func (c *Cluster) StartKubelets(t TB, options KubeletOptions) *Kubelets {
	t.Helper()
	config := rest.CopyConfig(c.Config)
	config.ContentType = runtime.ContentTypeProtobuf // JSON would take much of the processor with many pods.
	client, err := kubernetes.NewForConfig(config)
	check(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	k := &Kubelets{ctx: ctx, client: client, begun: map[step]bool{}}
	t.Cleanup(func() {
		cancel()
		k.work.Wait()
	})
	k.Pods = startWatch(k, "pods", &corev1.Pod{})
	k.Nodes = startWatch(k, "nodes", &corev1.Node{})
	k.Pods.Handle(t, k.onPod, k.recordEviction)
	k.Nodes.Handle(t, k.onNode, k.onNodeGone)
	k.joinTime.Store(int64(options.JoinTime))
	return k
}

// Evictions lists the evictions so far, oldest first.
func (k *Kubelets) Evictions() []Eviction {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Clone(k.evictions)
}

// Orphans names, as namespace/name, the pods whose Node was deleted while they ran on it. Pods of
// DaemonSets do not count.
func (k *Kubelets) Orphans() []string {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Clone(k.orphans)
}

// first reports whether this is the first call for the object and the step.
func (k *Kubelets) first(object metav1.Object, name string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	s := step{object.GetUID(), name}
	seen := k.begun[s]
	k.begun[s] = true
	return !seen
}

// persist retries in the background, so that it outlasts conflicts and a stopped API server.
func (k *Kubelets) persist(delay time.Duration, try func() error) {
	k.work.Go(func() {
		for ; ; delay = 100 * time.Millisecond {
			select {
			case <-k.ctx.Done():
				return
			case <-time.After(delay):
			}
			if err := try(); err == nil || apierrors.IsNotFound(err) {
				return
			}
		}
	})
}

func (k *Kubelets) onPod(pod *corev1.Pod) {
	k.recordEviction(pod)
	switch {
	case pod.Spec.NodeName == "" || metav1.HasAnnotation(pod.ObjectMeta, Manual):
	case pod.DeletionTimestamp != nil:
		k.stopPod(pod)
	case pod.Status.Phase == corev1.PodPending && k.first(pod, "start"):
		const running = `{"status":{"phase":"Running","conditions":[{"type":"Ready","status":"True"}]}}`
		k.persist(0, func() error {
			_, err := k.client.CoreV1().Pods(pod.Namespace).Patch(k.ctx, pod.Name, types.StrategicMergePatchType, []byte(running), metav1.PatchOptions{}, "status")
			return err
		})
	}
}

func (k *Kubelets) recordEviction(pod *corev1.Pod) {
	if WasEvicted(pod) && k.first(pod, "evict") {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.evictions = append(k.evictions, Eviction{Pod: pod.Namespace + "/" + pod.Name, Node: pod.Spec.NodeName, DaemonSet: IsDaemon(pod)})
	}
}

func (k *Kubelets) stopPod(pod *corev1.Pod) {
	if !k.first(pod, "stop") {
		return
	}
	k.persist(0, func() error {
		now := metav1.DeleteOptions{GracePeriodSeconds: new(int64), Preconditions: &metav1.Preconditions{UID: &pod.UID}}
		err := k.client.CoreV1().Pods(pod.Namespace).Delete(k.ctx, pod.Name, now)
		if apierrors.IsConflict(err) {
			return nil // Another pod has taken the name.
		}
		return err
	})
}

func (k *Kubelets) onNode(node *corev1.Node) {
	if !metav1.HasAnnotation(node.ObjectMeta, Manual) && k.first(node, "join") {
		k.persist(time.Duration(k.joinTime.Load()), func() error { return k.makeReady(node.Name) })
	}
}

// makeReady also lifts the not-ready taint that the API server puts on every new node.
func (k *Kubelets) makeReady(name string) error {
	nodes := k.client.CoreV1().Nodes()
	now := time.Now().UTC().Format(time.RFC3339)
	ready := `{"status":{"conditions":[{"type":"Ready","status":"True","lastHeartbeatTime":"` + now + `","lastTransitionTime":"` + now + `"}]}}`
	node, err := nodes.PatchStatus(k.ctx, name, []byte(ready))
	if err != nil {
		return err
	}
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeNotReady })
	_, err = nodes.Update(k.ctx, node, metav1.UpdateOptions{})
	return err
}

// onNodeGone asks the API server for the node's pods, as the watch on pods may be behind.
func (k *Kubelets) onNodeGone(node *corev1.Node) {
	k.persist(0, func() error {
		pods, err := k.client.CoreV1().Pods(metav1.NamespaceAll).List(k.ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node.Name})
		if err != nil {
			return err
		}
		for i := range pods.Items {
			pod := &pods.Items[i]
			finished := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
			if pod.DeletionTimestamp == nil && !finished && !IsDaemon(pod) {
				k.mu.Lock()
				k.orphans = append(k.orphans, pod.Namespace+"/"+pod.Name)
				k.mu.Unlock()
			}
			k.stopPod(pod)
		}
		return nil
	})
}

// IsDaemon reports whether a DaemonSet controls the pod.
func IsDaemon(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOf(pod)
	return owner != nil && owner.Kind == "DaemonSet"
}

// WasEvicted reports whether the Eviction API has been called on the pod.
func WasEvicted(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.DisruptionTarget && c.Reason == "EvictionByEvictionAPI"
	})
}
