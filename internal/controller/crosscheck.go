package controller

import (
	"context"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/kubeclient"
	"github.com/davit/davit/internal/plan"
)

// This file holds the watches to what fresh reads show. An object's version is one that the watch
// of its kind must come to. A list's is not, since it counts the changes of every kind.

// deepEvery says which probes read a whole page. A watch that bookmarks move on each round is spared them.
const deepEvery = 4

// versionNumber is zero, which every watch has passed, for a version that cannot be compared.
func versionNumber(version string) uint64 {
	n, _ := strconv.ParseUint(version, 10, 64)
	return n
}

// newest is the highest version among some objects.
type newest uint64

func (n *newest) note(o object) { *n = max(*n, newest(versionNumber(o.GetResourceVersion()))) }

// readVersions makes a list request, and returns the newest version of an object and that of the list.
func readVersions(ctx context.Context, request *rest.Request) (objects newest, list uint64, err error) {
	var page metav1.PartialObjectMetadataList // any list decodes as one, which skips most of it
	err = request.Do(kubeclient.WithCuts(ctx, cuts())).Into(&page)
	for i := range page.Items {
		objects.note(&page.Items[i])
	}
	return objects, versionNumber(page.ResourceVersion), err
}

// catchUp waits for the watch to come to a version. One that stands still short of it has stalled.
func (f *follower) catchUp(ctx context.Context, version newest) error {
	for from := f.reached.Load(); from < uint64(version); from = f.reached.Load() {
		if err := f.err(); err != nil {
			return err
		}
		moved := func(context.Context) (bool, error) { return f.reached.Load() != from, nil }
		if wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, f.lag, false, moved) == nil {
			continue
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		f.update(func() {
			if f.broken == nil && f.reached.Load() == from {
				f.broken, f.owed = errBehind, uint64(version)
				f.hangUp(errBehind)
			}
		})
	}
	return nil
}

// probe reads afresh while the watch stands still. Watches are served from a cache, and begin and
// end on time even if that is stuck or etcd is away.
func (f *follower) probe(ctx context.Context) {
	for still, pause := 0, f.quiet; ctx.Err() == nil; {
		var err error
		still++
		if f.movesWithin(ctx, pause) {
			still = 0
		} else {
			err = f.sound(ctx, still%deepEvery == 0)
		}
		if ctx.Err() != nil {
			return
		}
		if apierrors.IsTooManyRequests(err) {
			err = nil // that says nothing against the watch
		}
		f.update(func() { f.doubt = markSilence(err) })
		pause = f.quiet
		if err != nil {
			pause = f.trial
		}
	}
}

// sound holds the watch to a fresh read of one object, or of a page of them.
func (f *follower) sound(ctx context.Context, deep bool) error {
	options := metav1.ListOptions{Limit: 1}
	if deep {
		options.Limit = pageSize
	}
	era, reached := f.listedIn.Load(), f.reached.Load()
	version, listed, err := readVersions(ctx, f.request(options).Timeout(f.answer).MaxRetries(0))
	if err != nil {
		return err
	}
	// A watch from a version yet to come is accepted, and brings nothing.
	if listed < reached {
		f.era.CompareAndSwap(era, era+1)
		return errRewound
	}
	_ = f.catchUp(ctx, version) // it reports a stall itself
	return nil
}

// expect checks a watch against a fresh read, without holding up the reader.
func (c *controller) expect(f *follower, version newest) {
	go func() { _ = f.catchUp(c.life, version) }()
}

// readNodes reads every node afresh.
func (c *controller) readNodes(ctx context.Context, visit func(*corev1.Node)) (version newest, err error) {
	err = listOnce(ctx, c.Client, nodeKind, func(o object) {
		version.note(o)
		visit(o.(*corev1.Node))
	})
	return version, err
}

// readPods reads a node's pods afresh, or with "" those that have none.
func (c *controller) readPods(ctx context.Context, node string) (pods []*cluster.Pod, version newest, err error) {
	before, unseen := c.pods.reached.Load(), map[cluster.Name]bool{}
	for _, pod := range c.viewedOn(node) {
		unseen[pod.Key()] = true
	}
	err = listOnce(ctx, c.Client, podsOn(node), func(o object) {
		version.note(o)
		pod := cluster.NewPod(o.(*corev1.Pod))
		pods = append(pods, pod)
		delete(unseen, pod.Key())
	})
	// A pod that has left has no version to show, but it left after the watch's.
	if err == nil && len(unseen) > 0 {
		version = max(version, newest(before+1))
	}
	return pods, version, err
}

func (c *controller) viewedOn(node string) []*cluster.Pod {
	if node == "" {
		return c.store.Snapshot().Unbound
	}
	if n := c.store.Node(node); n != nil {
		return n.Pods
	}
	return nil
}

// confirmRoom returns once the view is known to have these nodes, and the pods that have come to them.
func (c *controller) confirmRoom(ctx context.Context, nodes []string) error {
	var reads errgroup.Group
	reads.SetLimit(8)
	check := func(f *follower, k kind) {
		reads.Go(func() error {
			// The API server's cache finds a node's pods without a scan of all.
			request := newFeed(c.Client, k, nil).request(metav1.ListOptions{ResourceVersion: "0"})
			version, _, err := readVersions(ctx, request)
			if err != nil {
				return err
			}
			return f.catchUp(ctx, version)
		})
	}
	for _, node := range nodes {
		named := nodeKind
		named.fields = "metadata.name=" + node
		check(c.nodes, named)
		check(c.pods, podsOn(node))
	}
	return reads.Wait()
}

// restsOnSilence reports whether a plan concludes something from what has not happened.
func restsOnSilence(p *plan.Plan) bool {
	return len(p.Misses) > 0 || slices.ContainsFunc(p.LaunchFailures, func(f fleet.LaunchFailure) bool { return f.Code == fleet.TimedOut })
}

// confirmView returns once the view is known to have every node, and to know which pods still wait.
func (c *controller) confirmView(ctx context.Context) error {
	version, err := c.readNodes(ctx, func(*corev1.Node) {})
	if err == nil {
		err = c.nodes.catchUp(ctx, version)
	}
	if err == nil {
		_, version, err = c.readPods(ctx, "")
	}
	if err == nil {
		err = c.pods.catchUp(ctx, version)
	}
	return markSilence(err)
}
