package kubetest

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

// Watch follows every object of one kind. Its objects are shared, and must not be changed.
type Watch[T runtime.Object] struct{ informer cache.SharedInformer }

func startWatch[T runtime.Object](k *Kubelets, resource string, example T) Watch[T] {
	source := cache.NewListWatchFromClient(k.client.CoreV1().RESTClient(), resource, metav1.NamespaceAll, fields.Everything())
	informer := cache.NewSharedInformer(source, example, 0)
	k.work.Go(func() { informer.RunWithContext(k.ctx) })
	return Watch[T]{informer}
}

// Handle reports each new, changed and deleted object, one at a time. It returns once those that
// exist have been reported.
func (w Watch[T]) Handle(t TB, changed, gone func(T)) {
	t.Helper()
	handler, err := w.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { changed(object.(T)) },
		UpdateFunc: func(_, object any) { changed(object.(T)) },
		DeleteFunc: func(object any) {
			if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
				object = missed.Obj
			}
			gone(object.(T))
		},
	})
	check(t, err)
	Eventually(t, "a watch to list its objects", handler.HasSynced)
}

// List returns the objects as last seen, in no order.
func (w Watch[T]) List() (objects []T) {
	for _, object := range w.informer.GetStore().List() {
		objects = append(objects, object.(T))
	}
	return objects
}
