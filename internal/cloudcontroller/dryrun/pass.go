package dryrun

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	cloudprovider "k8s.io/cloud-provider"
	cloudapi "k8s.io/cloud-provider/api"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	controllermetrics "k8s.io/component-base/metrics/prometheus/controllers"
	genericmanager "k8s.io/controller-manager/app"
	"k8s.io/controller-manager/pkg/clientbuilder"
)

// A cloud's event handlers are never called, as nothing says when their work has ended. It offers
// that work through these instead.
type (
	// NodeFollower is a cloud that writes to Nodes by itself.
	NodeFollower interface {
		SyncNode(ctx context.Context, node *corev1.Node) error
	}
	// BackendFollower is a cloud that keeps backends by itself, also of Services that it refuses.
	BackendFollower interface {
		SyncBackends(ctx context.Context) error
	}
	// EventSource is a cloud that sends events. They are queued, so a pass has to wait for them.
	EventSource interface {
		Recorder() record.EventRecorder
	}
)

type pass struct {
	Run
	*shadow
	cloud cloudprovider.Interface
	// clients are the controllers'. Their events only repeat what the pass sees for itself.
	clients clientbuilder.SimpleControllerClientBuilder
	kube    kubernetes.Interface
	// informers are the cloud's.
	informers informerSet
	// lastEvent is told when the cloud's queue of events has been emptied.
	lastEvent chan struct{}
}

func (r Run) pass(ctx context.Context) (*report, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	p := &pass{Run: r, lastEvent: make(chan struct{}, 1)}
	// Each step comes after those whose writes it would react to.
	for _, step := range []func(context.Context) error{
		p.copyCluster, p.startCloud, p.retireNodes, p.initialiseNodes, p.followNodes, p.syncRoutes, p.syncServices, p.syncBackends, p.awaitEvents,
	} {
		if err := cmp.Or(step(ctx), ctx.Err()); err != nil {
			return nil, err
		}
	}
	return p.report, nil
}

func (p *pass) copyCluster(ctx context.Context) (err error) {
	if p.shadow, err = newShadow(p.Kube, newReport()); err != nil {
		return err
	}
	p.clients.ClientConfig = p.guard(p.Kube, func(*corev1.Event) {})
	if p.kube, err = p.clients.Client("dry-run"); err != nil {
		return err
	}
	core := p.kube.CoreV1()
	if err := p.nodes.fill(ctx, func(o metav1.ListOptions) (runtime.Object, error) { return core.Nodes().List(ctx, o) }); err != nil {
		return err
	}
	if !p.Enabled(names.ServiceLBController) {
		return nil
	}
	return p.services.fill(ctx, func(o metav1.ListOptions) (runtime.Object, error) { return core.Services("").List(ctx, o) })
}

func (p *pass) startCloud(ctx context.Context) (err error) {
	kube := func() (*rest.Config, error) { return p.clients.Config("cloud") }
	if p.cloud, err = p.NewCloud(ctx, kube, p.report.addCloudChange); err != nil {
		return err
	}
	p.cloud.Initialize(clientbuilder.SimpleControllerClientBuilder{ClientConfig: p.guard(p.Kube, p.noteEvent)}, ctx.Done())
	p.informers = newInformerSet(p.kube, p.nodes, p.services)
	if user, ok := p.cloud.(cloudprovider.InformerUser); ok {
		user.SetInformers(p.informers)
	}
	p.informers.Start(ctx.Done())
	p.informers.WaitForCacheSync(ctx.Done())
	return nil
}

// stage is what one of the library's controllers is shown, and where it stops.
type stage struct {
	nodes, services cache.Indexer
	// queue, if set, puts the work into the controller's queue.
	queue     func(informerSet)
	routesEnd *finishLine
	ends      []*finishLine
}

// control starts a controller as the library does, and stops it once it has reached every end.
func (p *pass) control(ctx context.Context, name string, build func(ctx context.Context) stage) error {
	if !p.Enabled(name) {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s := build(ctx)
	informers := newInformerSet(p.kube, s.nodes, s.services)
	c := &config.Config{ComponentConfig: p.Settings, ClientBuilder: p.clients, SharedInformers: informers}
	// One worker keeps a queue's order, and a loop that comes round at once shows at once that it has ended.
	c.ComponentConfig.NodeController.ConcurrentNodeSyncs = 1
	c.ComponentConfig.ServiceController.ConcurrentServiceSyncs = 1
	c.ComponentConfig.NodeStatusUpdateFrequency.Duration = time.Millisecond
	c.ComponentConfig.NodeLifecycleController.NodeMonitorPeriod.Duration = time.Millisecond
	c.ComponentConfig.KubeCloudShared.RouteReconciliationPeriod.Duration = time.Millisecond

	library := app.DefaultInitFuncConstructors[name]
	start := library.Constructor(library.InitContext, c.Complete(), observed{p.cloud, p.report, s.routesEnd})
	_, started, err := start(ctx, genericmanager.ControllerContext{ControllerManagerMetrics: controllermetrics.NewControllerManagerMetrics("dry-run")})
	if err != nil || !started {
		return err
	}
	if s.queue != nil {
		s.queue(informers)
	}
	for _, end := range s.ends {
		<-end.reached
	}
	return nil
}

func (p *pass) retireNodes(ctx context.Context) error {
	return p.control(ctx, names.CloudNodeLifecycleController, func(ctx context.Context) stage {
		end := newFinishLine(ctx)
		return stage{nodes: listedOnce{Indexer: p.nodes, end: end}, ends: []*finishLine{end}}
	})
}

func (p *pass) initialiseNodes(ctx context.Context) error {
	err := p.control(ctx, names.CloudNodeController, func(ctx context.Context) stage {
		addresses, queue := newFinishLine(ctx), newFinishLine(ctx)
		return stage{nodes: queuedOnce{listedOnce{p.nodes, addresses, queue}, queue}, ends: []*finishLine{addresses, queue}, queue: func(i informerSet) {
			i.nodes.announce(p.nodes.sorted()...)
			i.nodes.announce(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: last}})
		}}
	})
	if err != nil || !p.Enabled(names.CloudNodeController) {
		return err
	}
	for _, o := range p.nodes.sorted() {
		waits := slices.ContainsFunc(o.(*corev1.Node).Spec.Taints, func(t corev1.Taint) bool { return t.Key == cloudapi.TaintExternalCloudProvider })
		if s := p.nodes.subject(o); waits && o.GetDeletionTimestamp() == nil && !p.report.failed(s) {
			p.report.add(failure, s, "it would not be initialised; the log says why")
		}
	}
	return nil
}

func (p *pass) followNodes(ctx context.Context) error {
	var steps []func(context.Context, *corev1.Node) error
	if follower, ok := p.cloud.(NodeFollower); ok {
		steps = append(steps, follower.SyncNode)
	}
	for _, preview := range p.Controllers {
		steps = append(steps, preview(p.kube, p.informers))
	}
	for _, step := range steps {
		for _, node := range p.nodes.sorted() {
			ctx := about(ctx, p.nodes.subject(node))
			p.report.addFailure(ctx, step(ctx, node.(*corev1.Node)))
		}
	}
	return nil
}

func (p *pass) syncRoutes(ctx context.Context) error {
	return p.control(ctx, names.NodeRouteController, func(ctx context.Context) stage {
		end := newFinishLine(ctx)
		return stage{nodes: p.nodes, routesEnd: end, ends: []*finishLine{end}}
	})
}

func (p *pass) syncServices(ctx context.Context) error {
	return p.control(ctx, names.ServiceLBController, func(ctx context.Context) stage {
		end := newFinishLine(ctx)
		return stage{nodes: p.nodes, services: queuedOnce{p.services, end}, ends: []*finishLine{end}, queue: func(i informerSet) {
			i.services.announce(p.services.sorted()...)
			i.services.announce(&corev1.Service{
				ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: last},
				Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer},
			})
		}}
	})
}

func (p *pass) syncBackends(ctx context.Context) error {
	if follower, ok := p.cloud.(BackendFollower); ok && p.Enabled(names.ServiceLBController) {
		ctx := about(ctx, "Backends")
		p.report.addFailure(ctx, follower.SyncBackends(ctx))
	}
	return nil
}

func (p *pass) noteEvent(event *corev1.Event) {
	switch o := event.InvolvedObject; {
	case o.Name == last:
		select {
		case p.lastEvent <- struct{}{}:
		default:
		}
	case event.Type == corev1.EventTypeWarning:
		p.report.add(warning, subjectOf(o.Kind, o.Namespace, o.Name), event.Reason+": "+event.Message)
	}
}

// awaitEvents sends an event behind the cloud's own, and again in case a full queue has dropped it.
func (p *pass) awaitEvents(ctx context.Context) error {
	source, ok := p.cloud.(EventSource)
	for ok && ctx.Err() == nil {
		source.Recorder().Event(&corev1.ObjectReference{Name: last}, corev1.EventTypeNormal, "DryRun", "")
		select {
		case <-p.lastEvent:
			return nil
		case <-time.After(time.Second):
		}
	}
	return nil
}
