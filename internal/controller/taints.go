package controller

import (
	"context"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/plan/disrupt"
)

var onConflict = wait.Backoff{Steps: 10, Duration: 10 * time.Millisecond, Factor: 1.5, Jitter: 0.5}

// updateNode reads, edits and writes a node: Cluster Autoscaler's role may not patch.
func updateNode(ctx context.Context, client kubernetes.Interface, name string, edit func(*corev1.Node) (changed bool, err error)) error {
	return retry.RetryOnConflict(onConflict, func() error {
		node, err := client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if changed, err := edit(node); !changed {
			return err
		}
		_, err = client.CoreV1().Nodes().Update(ctx, node, metav1.UpdateOptions{})
		return err
	})
}

func hasTaint(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
}

func addTaint(node *corev1.Node, key string, effect corev1.TaintEffect, since time.Time) bool {
	if hasTaint(node, key) {
		return false
	}
	node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: key, Value: strconv.FormatInt(since.Unix(), 10), Effect: effect})
	return true
}

func liftTaint(node *corev1.Node, key string) bool {
	had := hasTaint(node, key)
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
	return had
}

// markForRemoval notes, in the same write as the taint, whether the cordon is davit's to undo.
func markForRemoval(node *corev1.Node, cordon bool, now time.Time) bool {
	if !addTaint(node, cluster.RemovalTaint, corev1.TaintEffectNoSchedule, now) {
		return false
	}
	mark := cluster.Tainted
	if cordon && !node.Spec.Unschedulable {
		node.Spec.Unschedulable, mark = true, cluster.Cordoned
	}
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, cluster.RemovalAnnotation, mark)
	return true
}

// unmark undoes markForRemoval. A taint with no note is Cluster Autoscaler's, which under the same
// flags would have cordoned the node, and would undo that itself at its next start.
func unmark(node *corev1.Node, cordons bool) bool {
	mark, noted := node.Annotations[cluster.RemovalAnnotation]
	tainted := liftTaint(node, cluster.RemovalTaint)
	if mark == cluster.Cordoned || tainted && !noted && cordons {
		node.Spec.Unschedulable = false
	}
	delete(node.Annotations, cluster.RemovalAnnotation)
	return tainted || noted
}

// release gives a node back to the scheduler, and reports whether that worked.
func (c *controller) release(ctx context.Context, r *disrupt.Release) bool {
	changed := false
	err := updateNode(ctx, c.Client, r.Node, func(node *corev1.Node) (bool, error) {
		changed = unmark(node, c.Drain.Cordon)
		return changed, nil
	})
	if apierrors.IsNotFound(err) || err == nil && !changed {
		return true
	}
	c.report(engine.Action{Kind: engine.Released, Release: r, Err: err})
	// Until the watch shows it, a plan would take the taint for an unfinished drain.
	for i := 0; err == nil && i < 100 && c.loaded.Load(); i++ {
		if node := c.store.Node(r.Node); node == nil || node.Taint(cluster.RemovalTaint) == nil || !sleep(ctx, 20*time.Millisecond) {
			break
		}
	}
	return err == nil
}

// runShun keeps the soft taint on the nodes that the latest plan expects to remove.
func (c *controller) runShun(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case p := <-c.toShun:
			c.shun(ctx, p)
		}
	}
}

func (c *controller) shun(ctx context.Context, p *plan.Plan) {
	off := c.Drain.MaxSoftTaints == 0
	writes := 0
	// Lifting comes first: a needed node that repels pods does more harm than an unneeded one that takes them.
	for _, lifting := range []bool{true, false} {
		for _, n := range p.Nodes {
			since, wanted := p.SoftTainted[n.Name]
			wanted = wanted && !off
			if n.Group == nil || n.State == fleet.StateDraining || n.State == fleet.StateDeleted || wanted == lifting || wanted == (n.Taint(cluster.CandidateTaint) != nil) {
				continue
			}
			if writes++; writes > c.Drain.MaxSoftTaints && !off {
				return
			}
			err := updateNode(ctx, c.Client, n.Name, func(node *corev1.Node) (bool, error) {
				if wanted {
					return addTaint(node, cluster.CandidateTaint, corev1.TaintEffectPreferNoSchedule, since), nil
				}
				return liftTaint(node, cluster.CandidateTaint), nil
			})
			if err != nil && !apierrors.IsNotFound(err) && ctx.Err() == nil {
				c.Log.Warn("Could not update a soft taint", "node", n.Name, "error", err)
				return
			}
		}
	}
}
