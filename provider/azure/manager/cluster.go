package manager

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
)

// settleTime lets the changes to many Nodes share one piece of work.
const settleTime = 500 * time.Millisecond

var errNotSynced = errors.New("the cluster's Nodes are not all known yet")

// cluster is the Kubernetes side. It is connected before any controller starts.
type cluster struct {
	client kubernetes.Interface
	events record.EventRecorder
	nodes  coreinformers.NodeInformer
}

func (c *cluster) connect(ctx context.Context, client kubernetes.Interface) {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: client.CoreV1().Events("")})
	c.client, c.events = client, broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "azure-cloud-provider"})
}

func (c *cluster) Warn(service *corev1.Service, reason, message string) {
	c.events.Event(service, corev1.EventTypeWarning, reason, message)
}

func (c *cluster) List() ([]*corev1.Node, error) {
	if !c.nodes.Informer().HasSynced() {
		return nil, errNotSynced
	}
	return c.nodes.Lister().List(labels.Everything())
}

func (c *cluster) Get(name string) (*corev1.Node, error) { return c.nodes.Lister().Get(name) }

// work names the work that a change to a Node calls for, or is "". before is nil for a Node that
// has come or gone.
type work func(before, after *corev1.Node) string

// poolWork covers what the library does not watch, such as the other labels that exclude a Node.
func poolWork(before, after *corev1.Node) string {
	if before != nil && maps.Equal(before.Labels, after.Labels) && before.Spec.ProviderID == after.Spec.ProviderID &&
		slices.Equal(before.Status.Addresses, after.Status.Addresses) && before.DeletionTimestamp.Equal(after.DeletionTimestamp) &&
		slices.EqualFunc(before.Spec.Taints, after.Spec.Taints, func(a, b corev1.Taint) bool { return a.Key == b.Key }) {
		return ""
	}
	return "backend pools"
}

// follow does the work that changes to Nodes call for, retrying with backoff, until ctx ends.
func (c *cluster) follow(ctx context.Context, log *slog.Logger, calledFor work, do func(context.Context, string) error) {
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](time.Second, 2*time.Minute))
	context.AfterFunc(ctx, queue.ShutDown)
	changed := func(before, after any) {
		if gone, ok := after.(cache.DeletedFinalStateUnknown); ok {
			after = gone.Obj
		}
		old, _ := before.(*corev1.Node)
		if node, ok := after.(*corev1.Node); ok {
			if key := calledFor(old, node); key != "" {
				queue.AddAfter(key, settleTime)
			}
		}
	}
	cameOrWent := func(node any) { changed(nil, node) }
	_, err := c.nodes.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: cameOrWent, UpdateFunc: changed, DeleteFunc: cameOrWent})
	if err != nil {
		log.Error("Cannot watch Nodes", "error", err)
		return
	}
	go func() {
		for key, closed := queue.Get(); !closed; key, closed = queue.Get() {
			if err := do(ctx, key); err != nil && ctx.Err() == nil {
				log.Warn("An update failed and will be tried again", "of", key, "error", err)
				queue.AddRateLimited(key)
			} else {
				queue.Forget(key)
			}
			queue.Done(key)
		}
	}()
}
