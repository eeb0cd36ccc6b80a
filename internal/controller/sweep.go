package controller

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/engine"
)

// SweepHints releases every held node, and clears the nominations to them. Those are davit's own,
// since the scheduler nominates no pod to a node whose taint keeps it off.
func SweepHints(ctx context.Context, client kubernetes.Interface) (released int, err error) {
	held := map[string]bool{}
	err = listOnce(ctx, client, nodeKind, func(o object) {
		if cluster.NewNode(o.(*corev1.Node)).Taint(cluster.HoldTaint) != nil {
			held[o.GetName()] = true
		}
	})
	if err != nil || len(held) == 0 {
		return 0, err
	}
	var writers errgroup.Group
	writers.SetLimit(16)
	err = listOnce(ctx, client, podsOn(""), func(o object) {
		if pod := cluster.NewPod(o.(*corev1.Pod)); held[pod.Nominated] {
			writers.Go(func() error { return ignoreGone(renominate(ctx, client, pod.Key(), pod.Nominated, "")) })
		}
	})
	_ = writers.Wait() // the next wait gives the same error
	for name := range held {
		writers.Go(func() error {
			_, err := editNode(ctx, client, name, engine.LiftTaint{Key: cluster.HoldTaint})
			return ignoreGone(err)
		})
	}
	if err = errors.Join(err, writers.Wait()); err != nil {
		return 0, fmt.Errorf("sweeping up placement hints: %w", err)
	}
	return len(held), nil
}

func ignoreGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
