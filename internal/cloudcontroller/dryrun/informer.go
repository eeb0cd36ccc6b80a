package dryrun

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// informer shows a replica. It watches nothing, and calls its handlers only when told to.
type informer struct {
	cache.SharedIndexInformer
	indexer cache.Indexer

	mu       sync.Mutex
	handlers []cache.ResourceEventHandler
}

func install(factory informers.SharedInformerFactory, example object, indexer cache.Indexer) *informer {
	i := &informer{SharedIndexInformer: cache.NewSharedIndexInformer(&cache.ListWatch{}, example, 0, nil), indexer: indexer}
	factory.InformerFor(example, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer { return i })
	return i
}

func (i *informer) GetIndexer() cache.Indexer              { return i.indexer }
func (i *informer) GetStore() cache.Store                  { return i.indexer }
func (i *informer) AddIndexers(added cache.Indexers) error { return i.indexer.AddIndexers(added) }
func (i *informer) RunWithContext(context.Context)         {}
func (i *informer) HasSynced() bool                        { return true }
func (i *informer) HasSyncedChecker() cache.DoneChecker    { return filled{} }

func (i *informer) AddEventHandler(h cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.handlers = append(i.handlers, h)
	return i, nil
}

func (i *informer) AddEventHandlerWithResyncPeriod(h cache.ResourceEventHandler, _ time.Duration) (cache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandler(h)
}

func (i *informer) AddEventHandlerWithOptions(h cache.ResourceEventHandler, _ cache.HandlerOptions) (cache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandler(h)
}

func (i *informer) announce(objects ...object) {
	i.mu.Lock()
	defer i.mu.Unlock()
	for _, o := range objects {
		for _, h := range i.handlers {
			h.OnAdd(o, true)
		}
	}
}

type filled struct{}

func (filled) Name() string { return "replica" }

func (filled) Done() <-chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}

// finishLine is where a controller's goroutine stops, once it has seen everything. The library has
// no call that makes one pass and returns.
type finishLine struct {
	reach   func()
	reached <-chan struct{}
	release <-chan struct{}
	laps    atomic.Int32
}

// newFinishLine holds whoever reaches it until ctx ends.
func newFinishLine(ctx context.Context) *finishLine {
	reached, reach := context.WithCancel(ctx)
	return &finishLine{reach: reach, reached: reached.Done(), release: ctx.Done()}
}

func (f *finishLine) cross() {
	f.reach()
	<-f.release
}

// lap is called at the top of a loop, and reports whether the loop may go on: only once.
func (f *finishLine) lap() bool {
	if f.laps.Add(1) == 1 {
		return true
	}
	f.cross()
	return false
}

// listedOnce is the store of a controller that lists it at the top of a loop.
type listedOnce struct {
	cache.Indexer
	end *finishLine
	// after, if set, is reached first, so that findings keep their order.
	after *finishLine
}

func (l listedOnce) List() []any {
	if l.after != nil {
		<-l.after.reached
	}
	if !l.end.lap() {
		return nil
	}
	return l.Indexer.List()
}

// last is the name of an object that is queued behind all others. No real one can have it.
const last = "(end of pass)"

// queuedOnce is the store of a controller whose one worker looks up each key of a queue.
type queuedOnce struct {
	cache.Indexer
	end *finishLine
}

func (q queuedOnce) GetByKey(key string) (any, bool, error) {
	if _, name, _ := cache.SplitMetaNamespaceKey(key); name == last {
		q.end.cross()
	}
	select {
	case <-q.end.reached: // What is left in the queue are second tries.
		return nil, false, errPassOver
	default:
		return q.Indexer.GetByKey(key)
	}
}
