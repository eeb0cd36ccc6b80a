package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

const (
	rolloutsAtOnce = 8
	// A kubelet with no news posts its status this often. Its Lease is left out: no autoscaler watches it.
	heartbeatPeriod = 5 * time.Minute
)

// churn rolls the apps out in turn, and sends the nodes' heartbeats. Turns that the API server is
// too slow for are dropped, so it reports the rates achieved.
type churn struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	client kubernetes.Interface
	began  time.Time
	// turns has one tick for each pod to replace.
	turns                <-chan time.Time
	replaced, heartbeats atomic.Int64
}

func startChurn(ctx context.Context, client kubernetes.Interface, p population, podsPerSecond int) *churn {
	c := &churn{client: client, began: time.Now(), turns: time.Tick(time.Second / time.Duration(podsPerSecond))}
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	queue := make(chan *app, len(p.apps))
	for _, a := range p.apps {
		queue <- a
	}
	for range min(rolloutsAtOnce, len(p.apps)) {
		go c.repeat(func() error {
			a := <-queue
			defer func() { queue <- a }()
			return c.roll(a)
		})
	}
	pulse := time.Tick(heartbeatPeriod / time.Duration(len(p.nodes)))
	go c.repeat(func() error {
		<-pulse
		n := int(c.heartbeats.Add(1))
		return c.heartbeat(p.nodes[n%len(p.nodes)])
	})
	return c
}

func (c *churn) stop(r *scaleReport) {
	seconds := time.Since(c.began).Seconds()
	r.ChurnPerSecond = float64(c.replaced.Load()) / seconds
	r.HeartbeatsPerSecond = float64(c.heartbeats.Load()) / seconds
	if err := context.Cause(c.ctx); err != nil {
		r.Misses = append(r.Misses, "churn: "+err.Error())
	}
	c.cancel(nil)
}

// repeat works until the churn is stopped, which any error does.
func (c *churn) repeat(work func() error) {
	for c.ctx.Err() == nil {
		if err := work(); err != nil {
			c.cancel(err)
		}
	}
}

func (c *churn) heartbeat(node string) error {
	now := time.Now().UTC().Format(time.RFC3339)
	patch := fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Ready","lastHeartbeatTime":%q}]}}`, now)
	_, err := c.client.CoreV1().Nodes().PatchStatus(c.ctx, node, patch)
	return err
}

// roll replaces each pod, on its node, by one of a new ReplicaSet with slightly different requests.
func (c *churn) roll(a *app) error {
	old := a.owner
	sets := c.client.AppsV1().ReplicaSets(old.Namespace)
	a.revision++
	next := &appsv1.ReplicaSet{Spec: *old.Spec.DeepCopy()}
	next.Name = fmt.Sprintf("%s-v%d", a.name, a.revision)
	next.Spec.Template.Labels[appsv1.DefaultDeploymentUniqueLabelKey] = next.Name
	next.Spec.Template.Spec.Containers[0].Resources.Requests = podRequests(750 + rand.IntN(100))
	next, err := sets.Create(c.ctx, next, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	for i, node := range a.nodes {
		<-c.turns
		if err := c.replace(old, next, i, node); err != nil {
			return err
		}
		c.replaced.Add(1)
	}
	a.owner = next
	return sets.Delete(c.ctx, old.Name, metav1.DeleteOptions{})
}

func (c *churn) replace(old, next *appsv1.ReplicaSet, i int, node string) error {
	pods := c.client.CoreV1().Pods(old.Namespace)
	if err := pods.Delete(c.ctx, newPod(old, i).Name, *metav1.NewDeleteOptions(0)); err != nil {
		return err
	}
	pod := newPod(next, i)
	pod.Spec.NodeName = node
	pod, err := pods.Create(c.ctx, pod, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	pod.Status.Phase = runningStatus.Phase
	pod.Status.Conditions = runningStatus.Conditions
	_, err = pods.UpdateStatus(c.ctx, pod, metav1.UpdateOptions{})
	return err
}
