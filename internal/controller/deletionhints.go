package controller

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"

	"github.com/davit/davit/internal/cluster"
)

// hintDeletion names the version that it read in its patch, so a cost that someone sets meanwhile stands.
func hintDeletion(ctx context.Context, client kubernetes.Interface, meant *cluster.Pod, cost int32) error {
	pods := client.CoreV1().Pods(meant.Namespace)
	return retry.RetryOnConflict(onConflict, func() error {
		pod, err := pods.Get(ctx, meant.Name, metav1.GetOptions{})
		if err != nil || pod.UID != meant.UID {
			return err
		}
		var patch struct {
			Metadata struct {
				Version     string                  `json:"resourceVersion"`
				Annotations cluster.AnnotationPatch `json:"annotations"`
			} `json:"metadata"`
		}
		patch.Metadata.Version, patch.Metadata.Annotations = pod.ResourceVersion, cluster.HintDeletion(pod.Annotations, cost)
		if len(patch.Metadata.Annotations) == 0 {
			return nil
		}
		body, err := json.Marshal(patch)
		if err != nil {
			return err
		}
		_, err = pods.Patch(ctx, pod.Name, types.MergePatchType, body, metav1.PatchOptions{})
		return err
	})
}

// SweepDeletionHints takes away every deletion cost that davit has set.
func SweepDeletionHints(ctx context.Context, client kubernetes.Interface) (cleared int, err error) {
	var hinted []*cluster.Pod
	err = listOnce(ctx, client, kind{resource: "pods", example: &corev1.Pod{}}, func(o object) {
		if len(cluster.HintDeletion(o.GetAnnotations(), 0)) > 0 {
			hinted = append(hinted, cluster.NewPod(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{
				Namespace: o.GetNamespace(), Name: o.GetName(), UID: o.GetUID(), Annotations: o.GetAnnotations()}}))
		}
	})
	// The last to go lose their costs first, so that what is left of an order holds for a scale-in meanwhile.
	slices.SortFunc(hinted, func(a, b *cluster.Pod) int { return cmp.Compare(b.DeletionHint, a.DeletionHint) })
	var writers errgroup.Group
	writers.SetLimit(4)
	for _, pod := range hinted {
		writers.Go(func() error { return ignoreGone(hintDeletion(ctx, client, pod, 0)) })
	}
	if err = errors.Join(err, writers.Wait()); err != nil {
		return 0, fmt.Errorf("sweeping up deletion hints: %w", err)
	}
	return len(hinted), nil
}
