package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/drainability"
	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/plan/disrupt"
	"github.com/davit/davit/provider"
)

// drain empties one node. Its stages run in the order of this file.
type drain struct {
	*controller
	*disrupt.Removal
	group *fleet.Group

	begun, tainted bool
	// reluctant are the pods whose eviction would be put off at present.
	reluctant sync.Map
	// found are the node's pods as read afresh after the taint.
	found []*cluster.Pod
}

// vet asks the provider, and the Eviction API in a dry run, before the node is touched.
func (d *drain) vet(ctx context.Context) error {
	d.tainted = d.Node.Taint(cluster.RemovalTaint) != nil
	if p, ok := d.Provider.(provider.RemovalProcessor); ok {
		if reason, err := p.VetoRemoval(ctx, d.Group, d.Node.Ref()); err != nil {
			return fmt.Errorf("asking the provider: %w", err)
		} else if reason != "" {
			return errors.New("the provider vetoes it: " + reason)
		}
	}
	var asks errgroup.Group
	for _, pod := range d.Pods {
		asks.Go(func() error {
			err := d.requestEviction(ctx, pod, pod.GraceSeconds, metav1.DryRunAll)
			if apierrors.IsTooManyRequests(err) {
				d.reluctant.Store(pod.UID, true)
			} else if err != nil {
				return fmt.Errorf("the eviction of pod %s would be refused: %w", pod, err)
			}
			return nil
		})
	}
	return asks.Wait()
}

func (d *drain) taint(ctx context.Context) error {
	d.begun, d.tainted = true, true // a write that fails may still land
	d.report(engine.Action{Kind: engine.RemovalBegan, Group: d.group, Removal: d.Removal})
	return updateNode(ctx, d.Client, d.Node.Name, func(node *corev1.Node) (bool, error) {
		if err := d.stillOurs(node); err != nil {
			return false, err
		}
		return markForRemoval(node, d.Drain.Cordon, time.Now()), nil
	})
}

func (d *drain) stillOurs(node *corev1.Node) error {
	if node.UID != d.Node.Object.UID {
		return errors.New("another node has taken its name")
	}
	if why := drainability.OptOut(node.Annotations); why.Code != "" {
		return errors.New(why.Text)
	}
	return nil
}

// freshNode also checks that nobody has opted the node out, or lifted its taint to keep it.
func (d *drain) freshNode(ctx context.Context) (*corev1.Node, error) {
	node, err := d.Client.CoreV1().Nodes().Get(ctx, d.Node.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	if !hasTaint(node, cluster.RemovalTaint) {
		return nil, errors.New("someone lifted its taint")
	}
	return node, d.stillOurs(node)
}

func (d *drain) freshPods(ctx context.Context) (pods []*cluster.Pod, err error) {
	list, err := d.Client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + d.Node.Name + "," + unfinished})
	if err != nil {
		return nil, fmt.Errorf("reading its pods: %w", err)
	}
	for i := range list.Items {
		pods = append(pods, cluster.NewPod(&list.Items[i]))
	}
	return pods, nil
}

func hasUID(pods []*cluster.Pod, uid types.UID) bool {
	return slices.ContainsFunc(pods, func(p *cluster.Pod) bool { return p.UID == uid })
}

// recheck reads the node's pods from the API server, since one may have bound unseen.
func (d *drain) recheck(ctx context.Context) (err error) {
	if _, err = d.freshNode(ctx); err != nil {
		return err
	}
	if d.found, err = d.freshPods(ctx); err != nil {
		return err
	}
	in := plan.Input{Now: time.Now(), Cluster: d.store.Snapshot()}
	for _, pod := range drainability.Occupants(d.found, in.Now) {
		if !hasUID(d.Pods, pod.UID) {
			return fmt.Errorf("pod %s has come to it since the plan", pod)
		}
	}
	if why := drainability.New(in.Cluster, d.Plan.Drainability, in.Now).Blocker(d.found); why.Code != "" {
		return errors.New(why.Text)
	}
	return nil
}

// evictAll evicts band by band, and waits for each to be gone.
func (d *drain) evictAll(ctx context.Context) error {
	occupants := drainability.Occupants(d.found, time.Now())
	evictDaemons := d.Drain.EvictDaemonsIfDrained
	if len(occupants) == 0 {
		evictDaemons = d.Drain.EvictDaemonsIfEmpty
	}
	daemons := slices.DeleteFunc(slices.Clone(d.found), func(p *cluster.Pod) bool {
		return !p.Daemon || p.Mirror || !ptr.Deref(p.EvictDaemon, evictDaemons)
	})
	if d.Drain.OrderedDaemons {
		occupants, daemons = append(occupants, daemons...), nil
	}
	for i, band := range d.Drain.Bands {
		pods := slices.DeleteFunc(slices.Clone(occupants), func(p *cluster.Pod) bool { return bandOf(d.Drain.Bands, p) != i })
		if err := d.evictBand(ctx, pods, band.Grace); err != nil {
			return err
		}
	}
	// Daemons go last, since they carry the others' network and logs, and on a best effort.
	var evictions sync.WaitGroup
	for _, pod := range daemons {
		evictions.Go(func() { _ = d.evict(ctx, pod, d.Drain.Bands[bandOf(d.Drain.Bands, pod)].Grace, 0) })
	}
	evictions.Wait()
	return nil
}

// bandOf is the highest band not above the pod's priority, or else the lowest.
func bandOf(bands []engine.Band, pod *cluster.Pod) (index int) {
	for i, band := range bands {
		if band.Priority <= pod.Priority {
			index = i
		}
	}
	return index
}

func (d *drain) evictBand(ctx context.Context, pods []*cluster.Pod, grace time.Duration) error {
	// The reluctant go first: if they stay, the others need not have been disturbed.
	for _, turn := range []bool{true, false} {
		var evictions errgroup.Group
		for _, pod := range pods {
			if _, reluctant := d.reluctant.Load(pod.UID); reluctant == turn && !pod.Terminating() {
				evictions.Go(func() error { return d.evict(ctx, pod, grace, d.Drain.EvictionRetry) })
			}
		}
		if err := evictions.Wait(); err != nil {
			return err
		}
	}
	return d.awaitGone(ctx, pods, grace)
}

func (d *drain) evict(ctx context.Context, pod *cluster.Pod, grace, retryFor time.Duration) error {
	deadline := time.Now().Add(retryFor)
	for pause := 250 * time.Millisecond; ; pause = min(2*pause, 10*time.Second) {
		err := d.requestEviction(ctx, pod, min(pod.GraceSeconds, int64(grace.Seconds())))
		if err == nil || !time.Now().Before(deadline) {
			if d.report(engine.Action{Kind: engine.Evicted, Group: d.group, Removal: d.Removal, Pod: pod, Err: err}); err != nil {
				return fmt.Errorf("evicting pod %s: %w", pod, err)
			}
			return nil
		}
		if !sleep(ctx, min(pause, time.Until(deadline))) {
			return ctx.Err()
		}
	}
}

func (d *drain) requestEviction(ctx context.Context, pod *cluster.Pod, graceSeconds int64, dryRun ...string) error {
	eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: &metav1.DeleteOptions{GracePeriodSeconds: &graceSeconds, Preconditions: &metav1.Preconditions{UID: &pod.UID}, DryRun: dryRun}}
	// The client would otherwise sit out each Retry-After itself, ten times over.
	request := d.Client.CoreV1().RESTClient().Post().MaxRetries(0).Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction")
	for _, mode := range dryRun {
		request.Param("dryRun", mode)
	}
	err := request.Body(eviction).Do(ctx).Error()
	if apierrors.IsConflict(err) {
		// Either another pod has the name now, or the budget was being written.
		if now := d.store.Pod(pod.Key()); now == nil || now.UID != pod.UID {
			return nil
		}
		return apierrors.NewTooManyRequests(err.Error(), 0)
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// awaitGone follows the watch; confirmEmpty has the last word.
func (d *drain) awaitGone(ctx context.Context, pods []*cluster.Pod, grace time.Duration) error {
	deadline := time.Now().Add(grace + 35*time.Second)
	for _, pod := range pods {
		for {
			now := d.store.Pod(pod.Key())
			if now == nil || now.UID != pod.UID || drainability.Lingers(now, time.Now()) {
				break
			}
			if time.Now().After(deadline) {
				return fmt.Errorf("pod %s has not stopped within %v", pod, grace)
			}
			if !sleep(ctx, 100*time.Millisecond) {
				return ctx.Err()
			}
		}
	}
	return nil
}

func (d *drain) confirmEmpty(ctx context.Context) error {
	if _, err := d.freshNode(ctx); err != nil {
		return err
	}
	pods, err := d.freshPods(ctx)
	if left := drainability.Occupants(pods, time.Now()); len(left) > 0 {
		return fmt.Errorf("pod %s is on it after the drain", left[0])
	}
	return err
}
