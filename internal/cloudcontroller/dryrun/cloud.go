package dryrun

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"
)

// observed is a cloud whose calls carry their subject, and whose errors are reported. The library
// would only log them.
type observed struct {
	cloudprovider.Interface
	report *report
	// routesEnd stops the route controller, which lists the routes at the top of its loop.
	routesEnd *finishLine
}

func (o observed) InstancesV2() (cloudprovider.InstancesV2, bool) {
	inner, ok := o.Interface.InstancesV2()
	return instances{inner, o.report}, ok
}

func (o observed) LoadBalancer() (cloudprovider.LoadBalancer, bool) {
	inner, ok := o.Interface.LoadBalancer()
	return balancers{inner, o.report}, ok
}

func (o observed) Routes() (cloudprovider.Routes, bool) {
	inner, ok := o.Interface.Routes()
	return routes{inner, o.report, o.routesEnd}, ok
}

type instances struct {
	inner  cloudprovider.InstancesV2
	report *report
}

func askAbout[T any](ctx context.Context, r *report, node *corev1.Node, ask func(context.Context, *corev1.Node) (T, error)) (T, error) {
	ctx = about(ctx, subjectOf("Node", "", node.Name))
	answer, err := ask(ctx, node)
	r.addFailure(ctx, err)
	return answer, err
}

func (i instances) InstanceExists(ctx context.Context, node *corev1.Node) (bool, error) {
	return askAbout(ctx, i.report, node, i.inner.InstanceExists)
}

func (i instances) InstanceShutdown(ctx context.Context, node *corev1.Node) (bool, error) {
	return askAbout(ctx, i.report, node, i.inner.InstanceShutdown)
}

func (i instances) InstanceMetadata(ctx context.Context, node *corev1.Node) (*cloudprovider.InstanceMetadata, error) {
	if node.DeletionTimestamp != nil { // Its machine may well be gone, which is no failure.
		return i.inner.InstanceMetadata(ctx, node)
	}
	return askAbout(ctx, i.report, node, i.inner.InstanceMetadata)
}

// balancers leaves UpdateLoadBalancer alone: it follows a change of Nodes, and a pass makes those first.
type balancers struct {
	cloudprovider.LoadBalancer
	report *report
}

func aboutService(ctx context.Context, service *corev1.Service) context.Context {
	return about(ctx, subjectOf("Service", service.Namespace, service.Name))
}

func (b balancers) note(ctx context.Context, err error) error {
	if !errors.Is(err, cloudprovider.ImplementedElsewhere) {
		b.report.addFailure(ctx, err)
	}
	return err
}

func (b balancers) GetLoadBalancer(ctx context.Context, cluster string, service *corev1.Service) (*corev1.LoadBalancerStatus, bool, error) {
	ctx = aboutService(ctx, service)
	status, exists, err := b.LoadBalancer.GetLoadBalancer(ctx, cluster, service)
	return status, exists, b.note(ctx, err)
}

func (b balancers) EnsureLoadBalancer(ctx context.Context, cluster string, service *corev1.Service, nodes []*corev1.Node) (*corev1.LoadBalancerStatus, error) {
	ctx = aboutService(ctx, service)
	if len(nodes) == 0 {
		b.report.add(warning, subjectIn(ctx), "no Node can be its backend")
	}
	status, err := b.LoadBalancer.EnsureLoadBalancer(ctx, cluster, service, nodes)
	return status, b.note(ctx, err)
}

func (b balancers) EnsureLoadBalancerDeleted(ctx context.Context, cluster string, service *corev1.Service) error {
	ctx = aboutService(ctx, service)
	return b.note(ctx, b.LoadBalancer.EnsureLoadBalancerDeleted(ctx, cluster, service))
}

type routes struct {
	inner  cloudprovider.Routes
	report *report
	end    *finishLine
}

func aboutRoute(ctx context.Context, route *cloudprovider.Route) context.Context {
	return about(ctx, subjectOf("Route", "", route.DestinationCIDR+valued(" to %s", string(route.TargetNode))))
}

func (r routes) ListRoutes(ctx context.Context, cluster string) ([]*cloudprovider.Route, error) {
	if !r.end.lap() {
		return nil, errPassOver
	}
	ctx = about(ctx, "Routes")
	listed, err := r.inner.ListRoutes(ctx, cluster)
	r.report.addFailure(ctx, err)
	return listed, err
}

func (r routes) CreateRoute(ctx context.Context, cluster, nameHint string, route *cloudprovider.Route) error {
	ctx = aboutRoute(ctx, route)
	err := r.inner.CreateRoute(ctx, cluster, nameHint, route)
	r.report.addFailure(ctx, err)
	return err
}

func (r routes) DeleteRoute(ctx context.Context, cluster string, route *cloudprovider.Route) error {
	ctx = aboutRoute(ctx, route)
	err := r.inner.DeleteRoute(ctx, cluster, route)
	r.report.addFailure(ctx, err)
	return err
}
