package controller

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/davit/davit/internal/engine"
)

// followers are those of every kind that is watched.
type followers struct {
	all         []*follower
	pods, nodes *follower
	// reporting keeps the reports of many goroutines in order.
	reporting sync.Mutex
}

func (c *controller) startWatching(ctx context.Context, kinds []kind) {
	report := func() {
		c.reporting.Lock()
		defer c.reporting.Unlock()
		c.send(c.trouble())
	}
	var era atomic.Int64
	for _, k := range kinds {
		f := newFollower(newFeed(c.Client, k, c.receive), usualPatience, &era, report)
		f.watcher = k.client(cmp.Or(c.Watcher, c.Client))
		c.all = append(c.all, f)
		switch k.resource {
		case "pods":
			c.pods, f.held = f, c.store.PodNames
		case "nodes":
			c.nodes = f
		}
	}
	for _, f := range c.all {
		go f.run(ctx)
	}
}

// trouble sorts what is wrong with the watches by what it stops.
func (fs *followers) trouble() (w engine.WatchesChanged) {
	var loading error
	for _, f := range fs.all {
		switch err := f.err(); {
		case errors.Is(err, engine.ErrLoading):
			loading = err
		case f.neededBy == everything:
			w.Err = cmp.Or(w.Err, err)
		case f.neededBy == volumes:
			w.Gaps.Volumes = cmp.Or(w.Gaps.Volumes, err)
		case f.neededBy == removals:
			w.Gaps.Removals = cmp.Or(w.Gaps.Removals, err)
		default:
			w.Gaps.Optional = cmp.Or(w.Gaps.Optional, err)
		}
	}
	w.Err = cmp.Or(w.Err, loading)
	return w
}
