package controller

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/engine"
)

// pageSize keeps a page of pods to a few megabytes.
const pageSize = 1000

// feed streams one kind into a sink. An informer would keep every object whole, and hold a whole
// list in memory before passing any of it on; a feed hands over each page and keeps only names.
type feed struct {
	kind
	source *cache.ListWatch
	sink   func(o object, present bool)
	// seen holds the number of the list that each object was last part of.
	seen  map[cluster.Name]uint32
	lists uint32

	trouble atomic.Pointer[error]
	// changed is called when the feed ceases to be current, or is so again.
	changed func()
}

func newFeed(client kubernetes.Interface, k kind, sink func(object, bool)) *feed {
	f := &feed{kind: k, sink: sink, seen: map[cluster.Name]uint32{}, changed: func() {},
		source: cache.NewFilteredListWatchFromClient(k.client(client), k.resource, k.namespace, func(o *metav1.ListOptions) { o.FieldSelector = k.fields })}
	f.trouble.Store(&engine.ErrLoading)
	return f
}

// err says why what the feed has delivered cannot be relied on, or is nil.
func (f *feed) err() error {
	if err := f.trouble.Load(); err != nil {
		return fmt.Errorf("watching %s: %w", f.resource, *err)
	}
	return nil
}

func (f *feed) setTrouble(err *error) {
	if f.trouble.Swap(err) != err {
		f.changed()
	}
}

func (f *feed) run(ctx context.Context) {
	source := cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{ListWithContextFunc: f.list, WatchFuncWithContext: f.watch}, f)
	// Nothing is planned until every feed is back, and the usual backoff would let that take minutes.
	backoff := wait.Backoff{Duration: 500 * time.Millisecond, Factor: 2, Jitter: 1, Steps: 4, Cap: 4 * time.Second}
	cache.NewReflectorWithOptions(source, f.example, f, cache.ReflectorOptions{Name: f.resource, Backoff: &backoff}).RunWithContext(ctx)
}

// listOnce delivers every object of a kind.
func listOnce(ctx context.Context, client kubernetes.Interface, k kind, sink func(object)) error {
	_, err := newFeed(client, k, func(o object, _ bool) { sink(o) }).list(ctx, metav1.ListOptions{})
	return err
}

// list delivers every object, and gives the reflector only the version to watch from.
func (f *feed) list(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	if f.trouble.Load() == nil {
		f.setTrouble(&engine.ErrLoading)
	}
	f.lists++
	for options := (metav1.ListOptions{Limit: pageSize}); ; {
		page, err := f.source.ListWithContext(ctx, options)
		if err == nil {
			err = meta.EachListItemWithAlloc(page, func(o runtime.Object) error { return f.Add(o) })
		}
		if err != nil {
			f.setTrouble(&err)
			return nil, err
		}
		info := page.(metav1.ListInterface)
		options.Continue = info.GetContinue()
		if options.Continue == "" {
			f.sweep()
			return &metav1.List{ListMeta: metav1.ListMeta{ResourceVersion: info.GetResourceVersion()}}, nil
		}
	}
}

// sweep deletes what went away while nobody was watching.
func (f *feed) sweep() {
	for name, list := range f.seen {
		if list != f.lists {
			gone := f.example.DeepCopyObject().(object)
			gone.SetNamespace(name.Namespace)
			gone.SetName(name.Name)
			_ = f.Delete(gone)
		}
	}
}

func (f *feed) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	w, err := f.source.WatchWithContext(ctx, options)
	if err != nil {
		f.setTrouble(&err)
		return nil, err
	}
	f.setTrouble(nil)
	// A watch can be accepted and then fail, as when its version is too old after an outage.
	return watch.Filter(w, func(e watch.Event) (watch.Event, bool) {
		if e.Type == watch.Error {
			f.setTrouble(&engine.ErrLoading)
		}
		return e, true
	}), nil
}

// The rest makes a feed the reflector's store.

func (f *feed) Add(item any) error {
	o := item.(object)
	o.SetManagedFields(nil)
	f.seen[cluster.Name{Namespace: o.GetNamespace(), Name: o.GetName()}] = f.lists
	f.sink(o, true)
	return nil
}

func (f *feed) Delete(item any) error {
	o := item.(object)
	delete(f.seen, cluster.Name{Namespace: o.GetNamespace(), Name: o.GetName()})
	f.sink(o, false)
	return nil
}

func (f *feed) Update(item any) error                 { return f.Add(item) }
func (f *feed) Replace([]any, string) error           { return nil }
func (f *feed) Resync() error                         { return nil }
func (f *feed) IsWatchListSemanticsUnSupported() bool { return true }
