package controller

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/plan"
)

// Look reads the cluster and the provider once, and writes nothing. With no provider, the input's
// Cloud is empty.
func Look(ctx context.Context, config Config) (plan.Input, error) {
	c := newController(config)
	missing, err := Missing(ctx, c.Client, reading(&c.Config, "list"))
	if err != nil {
		return plan.Input{}, err
	}
	kinds, err := readable(&c.Config, missing)
	if err != nil {
		return plan.Input{}, err
	}
	var lists errgroup.Group
	for _, k := range kinds {
		lists.Go(func() error {
			if _, err := newFeed(c.Client, k, func(o object, present bool) { c.apply(o, present) }, nil).list(ctx, metav1.ListOptions{}); err != nil {
				return fmt.Errorf("listing %s: %w", k.resource, err)
			}
			return nil
		})
	}
	if err := lists.Wait(); err != nil {
		return plan.Input{}, err
	}
	for _, o := range config.Extra {
		c.store.Set(o)
	}
	in := plan.Input{Priorities: *c.priorities.Load(), Advisor: c.advisor(ctx)}
	if c.Provider != nil {
		if err := c.cloud.refresh(ctx, true); err != nil {
			return plan.Input{}, fmt.Errorf("reading the provider: %w", err)
		}
		in.Cloud = c.cloud.state()
	}
	in.Cluster, in.Now = c.store.Snapshot(), time.Now()
	return in, nil
}
