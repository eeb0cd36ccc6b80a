package dryrun

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
)

// object is a Node or a Service.
type object interface {
	metav1.Object
	runtime.Object
}

// replica is a pass's copy of the objects of one kind.
type replica struct {
	cache.Indexer
	kind  string
	blank func() object
}

func newReplica(kind string, blank func() object) *replica {
	return &replica{cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}), kind, blank}
}

func (r *replica) fill(ctx context.Context, list func(metav1.ListOptions) (runtime.Object, error)) error {
	err := pager.New(pager.SimplePageFunc(list)).EachListItemWithAlloc(ctx, metav1.ListOptions{}, func(o runtime.Object) error { return r.Add(o) })
	if err != nil {
		return fmt.Errorf("listing %ss: %w", r.kind, err)
	}
	return nil
}

// find returns nil if there is no such object.
func (r *replica) find(key string) object {
	found, _, _ := r.GetByKey(key) // A store in memory cannot fail.
	o, _ := found.(object)
	return o
}

// keep stores a new version. As in the API server, a deleted object stays while it has finalizers.
func (r *replica) keep(o object) error {
	if o.GetDeletionTimestamp() != nil && len(o.GetFinalizers()) == 0 {
		return r.Delete(o)
	}
	return r.Update(o)
}

// sorted makes passes repeat.
func (r *replica) sorted() (objects []object) {
	for _, key := range slices.Sorted(slices.Values(r.ListKeys())) {
		if o := r.find(key); o != nil {
			objects = append(objects, o)
		}
	}
	return objects
}

func (r *replica) subject(o object) subject { return subjectOf(r.kind, o.GetNamespace(), o.GetName()) }

// informerSet is a factory whose informers of Nodes and Services show the replicas.
type informerSet struct {
	informers.SharedInformerFactory
	nodes, services *informer
}

func newInformerSet(kube kubernetes.Interface, nodes, services cache.Indexer) informerSet {
	factory := informers.NewSharedInformerFactory(kube, 0)
	return informerSet{factory, install(factory, &corev1.Node{}, nodes), install(factory, &corev1.Service{}, services)}
}
