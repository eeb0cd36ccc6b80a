package main

import (
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
)

const (
	// replicasAnnotation is the one that "davit simulate" reads.
	replicasAnnotation = "simulate.davit.dev/replicas"
	// resizePeriod is how often a workload is resized, as by a HorizontalPodAutoscaler.
	resizePeriod = 5 * time.Second
)

// curve is a ReplicaSet's size over time: straight lines between points.
type curve []point

type point struct {
	at       time.Duration
	replicas int
}

func parseCurve(text string) (c curve, err error) {
	for field := range strings.SplitSeq(text, ",") {
		at, count, found := strings.Cut(strings.TrimSpace(field), "=")
		if !found {
			return nil, fmt.Errorf("%q is not TIME=REPLICAS", field)
		}
		var p point
		if p.at, err = time.ParseDuration(at); err != nil {
			return nil, err
		}
		if p.replicas, err = parseCount(count); err != nil {
			return nil, err
		}
		if len(c) > 0 && p.at < c[len(c)-1].at {
			return nil, fmt.Errorf("%v comes after a later time", p.at)
		}
		c = append(c, p)
	}
	return c, nil
}

func (c curve) replicasAt(t time.Duration) int {
	from := c[0]
	if t < from.at {
		return from.replicas
	}
	for _, to := range c[1:] {
		if t < to.at {
			share := float64(t-from.at) / float64(to.at-from.at)
			return int(math.Round(float64(from.replicas) + share*float64(to.replicas-from.replicas)))
		}
		from = to
	}
	return from.replicas
}

// follow resizes the ReplicaSet until the time is up. A resize that fails is tried again.
func (c curve) follow(ctx context.Context, sets appsclient.ReplicaSetInterface, name string, start time.Time, length time.Duration) {
	last := -1
	for time.Since(start) < length {
		if n := c.replicasAt(time.Since(start)); n != last {
			patch := fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, n)
			if _, err := sets.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{}); err == nil {
				last = n
			}
		}
		if sleep(ctx, resizePeriod) != nil {
			return
		}
	}
}
