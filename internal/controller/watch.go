package controller

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/kubeclient"
)

// pageSize keeps a page of pods to a few megabytes.
const pageSize = 1000

// feed streams one kind into a sink. An informer would keep every object whole, and hold a whole
// list in memory before passing any of it on; a feed hands over each page and keeps only names.
// A [follower] decides when it lists and watches.
type feed struct {
	kind
	server, watcher rest.Interface
	sink            func(o object, present bool)
	// held lists what the sink has, if the sink can tell. Otherwise the feed keeps the names.
	held  func() []cluster.Name
	names sets.Set[cluster.Name]
}

func newFeed(client kubernetes.Interface, k kind, sink func(object, bool)) *feed {
	return &feed{kind: k, server: k.client(client), watcher: k.client(client), sink: sink, names: sets.Set[cluster.Name]{}}
}

// listOnce delivers every object of a kind.
func listOnce(ctx context.Context, client kubernetes.Interface, k kind, sink func(object)) error {
	f := newFeed(client, k, func(o object, _ bool) { sink(o) })
	f.held = func() []cluster.Name { return nil } // no later list needs the names
	_, err := f.list(ctx)
	return err
}

func (f *feed) request(options metav1.ListOptions) *rest.Request {
	options.FieldSelector = f.fields
	server := f.server
	if options.Watch {
		server = f.watcher
	}
	return server.Get().Namespace(f.namespace).Resource(f.resource).VersionedParams(&options, metav1.ParameterCodec)
}

// readPage makes a list request, and visits the objects in the answer.
func readPage(ctx context.Context, request *rest.Request, visit func(object)) (metav1.ListInterface, error) {
	page, err := request.Do(kubeclient.WithCuts(ctx, cuts())).Get()
	if err != nil {
		return nil, err
	}
	err = meta.EachListItemWithAlloc(page, func(o runtime.Object) error {
		visit(o.(object))
		return nil
	})
	if err != nil {
		return nil, err
	}
	return meta.ListAccessor(page)
}

// list delivers every object, and returns the version to watch from.
func (f *feed) list(ctx context.Context) (version string, err error) {
	unlisted := f.names.Clone()
	if f.held != nil {
		unlisted.Insert(f.held()...)
	}
	add := func(o object) {
		unlisted.Delete(nameOf(o))
		f.add(o)
	}
	for options := (metav1.ListOptions{Limit: pageSize}); ; {
		page, err := readPage(ctx, f.request(options), add)
		if err != nil {
			return "", err
		}
		options.Continue = page.GetContinue()
		if options.Continue == "" {
			f.sweep(unlisted)
			return page.GetResourceVersion(), nil
		}
	}
}

// sweep deletes what went away while nobody was watching.
func (f *feed) sweep(names sets.Set[cluster.Name]) {
	for name := range names {
		gone := f.example.DeepCopyObject().(object)
		gone.SetNamespace(name.Namespace)
		gone.SetName(name.Name)
		f.delete(gone)
	}
}

// watch asks for the changes after a version. The server is to end it after so many seconds.
// The client's own retries would make a refusal look like silence.
func (f *feed) watch(ctx context.Context, version string, seconds int64) (watch.Interface, error) {
	request := f.request(metav1.ListOptions{Watch: true, ResourceVersion: version, TimeoutSeconds: &seconds, AllowWatchBookmarks: true})
	return request.MaxRetries(0).Watch(kubeclient.WithCuts(ctx, cuts()))
}

// deliver takes in any event but an error, and returns the version that it brings the feed to.
func (f *feed) deliver(event watch.Event) (version string) {
	o := event.Object.(object)
	version = o.GetResourceVersion()
	if event.Type == watch.Deleted {
		f.delete(o)
	} else if event.Type != watch.Bookmark {
		f.add(o)
	}
	return version
}

func nameOf(o object) cluster.Name {
	return cluster.Name{Namespace: o.GetNamespace(), Name: o.GetName()}
}

func (f *feed) add(o object) {
	o.SetManagedFields(nil)
	if f.held == nil {
		f.names.Insert(nameOf(o))
	}
	f.sink(o, true)
}

func (f *feed) delete(o object) {
	f.names.Delete(nameOf(o))
	f.sink(o, false)
}
