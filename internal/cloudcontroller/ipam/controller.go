package ipam

import (
	"bytes"
	"context"
	"log/slog"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
)

const (
	component    = "davit-node-ipam"
	writeTimeout = 30 * time.Second
	// rivalsTurn is how long a new Node is left to kube-controller-manager, if that seems to hand out
	// ranges too. Two allocators that race can give one range to two Nodes.
	rivalsTurn = time.Minute
)

type controller struct {
	*allocator
	nodes  corelisters.NodeLister
	queue  workqueue.TypedRateLimitingInterface[string]
	events record.EventRecorder
	log    *slog.Logger
}

// Start runs the controller in the background until ctx ends.
func (s Settings) Start(ctx context.Context, cloud Sizer, kube kubernetes.Interface, factory informers.SharedInformerFactory, log *slog.Logger) error {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: kube.CoreV1().Events("")})
	nodes := factory.Core().V1().Nodes()
	c := &controller{
		allocator: &allocator{s, cloud, kube, newLedger(s)},
		nodes:     nodes.Lister(),
		queue:     workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](50*time.Millisecond, 30*time.Second)),
		events:    broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: component}),
		log:       log,
	}
	context.AfterFunc(ctx, c.queue.ShutDown)
	handler, err := nodes.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: c.seen, UpdateFunc: c.changed, DeleteFunc: c.gone})
	if err != nil {
		return err
	}
	go func() {
		if cache.WaitForCacheSync(ctx.Done(), handler.HasSynced) {
			c.run(ctx)
		}
	}()
	return nil
}

func (c *controller) seen(object any) {
	node := object.(*corev1.Node)
	c.ledger.observe(node)
	if c.waits(node) {
		c.queue.Add(node.Name)
	}
}

// changed also hears of a Node that was deleted and registered again while the watch was broken.
func (c *controller) changed(before, after any) {
	if before.(*corev1.Node).UID != after.(*corev1.Node).UID {
		c.gone(before)
	}
	c.seen(after)
}

func (c *controller) gone(object any) {
	if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = missed.Obj
	}
	if node, ok := object.(*corev1.Node); ok {
		c.ledger.release(node.UID)
	}
}

func (c *controller) run(ctx context.Context) {
	err := wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		err := c.takeOver(ctx)
		if err != nil && ctx.Err() == nil {
			c.log.Warn("No pod range is handed out until those in use are known", "error", err)
		}
		return err == nil, nil
	})
	if err != nil {
		return
	}
	for name, closed := c.queue.Get(); !closed; name, closed = c.queue.Get() {
		c.sync(ctx, name)
		c.queue.Done(name)
	}
}

// takeOver learns all that an earlier controller has handed out. The informer may not show it yet,
// and a write may still be on its way.
func (c *controller) takeOver(ctx context.Context) error {
	waiting, err := c.readAfresh(ctx)
	if err != nil || len(waiting) == 0 {
		return err
	}
	for _, node := range waiting {
		if err := c.fence(ctx, node); err != nil && !refused(err) {
			return err
		}
	}
	_, err = c.readAfresh(ctx)
	return err
}

// refused reports whether a Node has moved on, or takes no such write. An earlier one then fails too.
func refused(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsNotFound(err) || apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
}

// readAfresh records the ranges that the API server has now, and returns the Nodes that wait.
func (c *controller) readAfresh(ctx context.Context) (waiting []*corev1.Node, err error) {
	list := func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
		return c.kube.CoreV1().Nodes().List(ctx, o)
	}
	err = pager.New(list).EachListItemWithAlloc(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		node := object.(*corev1.Node)
		c.ledger.observe(node)
		if c.waits(node) {
			waiting = append(waiting, node)
		}
		return nil
	})
	return waiting, err
}

func (c *controller) sync(ctx context.Context, name string) {
	node, err := c.nodes.Get(name)
	if err != nil || !c.waits(node) {
		c.queue.Forget(name)
		return
	}
	if left := c.leftToRival(node); left > 0 {
		c.queue.AddAfter(name, left)
		return
	}
	switch err := c.allocate(ctx, node); {
	case err == nil || ctx.Err() != nil:
		c.queue.Forget(name)
	case apierrors.IsNotFound(err):
		c.ledger.release(node.UID) // It may have gone before the offer was recorded.
		c.queue.Forget(name)
	case apierrors.IsConflict(err):
		c.queue.AddRateLimited(name)
	default:
		c.log.Warn("Cannot give a Node its pod range; will retry", "node", name, "error", err)
		c.events.Event(node, corev1.EventTypeWarning, "CIDRNotAvailable", err.Error())
		c.queue.AddRateLimited(name)
	}
}

// leftToRival is for how much longer a Node is left to kube-controller-manager.
func (c *controller) leftToRival(node *corev1.Node) time.Duration {
	age := time.Since(node.CreationTimestamp.Time)
	if age >= rivalsTurn || !c.hasRival() {
		return c.headStart - age
	}
	c.log.Warn("kube-controller-manager gave the newest Node its pod range, so this one is left to it for a minute; "+
		"pass --allocate-node-cidrs to only one of the two programs", "node", node.Name)
	return rivalsTurn - age
}

// hasRival reports whether the newest Node with a range got it from kube-controller-manager.
func (c *controller) hasRival() bool {
	nodes, _ := c.nodes.List(labels.Everything()) // A cache cannot fail.
	nodes = slices.DeleteFunc(nodes, func(n *corev1.Node) bool { return len(n.Spec.PodCIDRs) == 0 })
	if len(nodes) == 0 {
		return false
	}
	newest := slices.MaxFunc(nodes, func(a, b *corev1.Node) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	return slices.ContainsFunc(newest.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == "kube-controller-manager" && entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:podCIDR"`))
	})
}
