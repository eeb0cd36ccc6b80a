package dryrun

import (
	"context"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	cloudprovider "k8s.io/cloud-provider"
)

type machine struct {
	address string
	off     bool
	err     error
}

// sky is a small cloud in a dry run. Its machines and balancers are named after Nodes and Services.
type sky struct {
	cloudprovider.Interface
	machines map[string]machine
	// backends are each balancer's Nodes, with spaces between.
	backends  map[string]string
	routes    []*cloudprovider.Route
	routesErr error
	// onNode, if set, is the cloud's own work for a Node.
	onNode func(context.Context, kubernetes.Interface, *corev1.Node) error

	tell   func(context.Context, string)
	kube   kubernetes.Interface
	events record.EventRecorder
}

func (s *sky) Initialize(clients cloudprovider.ControllerClientBuilder, stop <-chan struct{}) {
	s.kube = clients.ClientOrDie("sky")
	broadcaster := record.NewBroadcaster()
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: s.kube.CoreV1().Events("")})
	s.events = broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "sky"})
	go func() {
		<-stop
		broadcaster.Shutdown()
	}()
}

func (s *sky) ProviderName() string                             { return "sky" }
func (s *sky) Recorder() record.EventRecorder                   { return s.events }
func (s *sky) Instances() (cloudprovider.Instances, bool)       { return nil, false }
func (s *sky) InstancesV2() (cloudprovider.InstancesV2, bool)   { return s, true }
func (s *sky) LoadBalancer() (cloudprovider.LoadBalancer, bool) { return skyBalancers{sky: s}, true }
func (s *sky) Routes() (cloudprovider.Routes, bool)             { return s, true }

func (s *sky) SyncNode(ctx context.Context, node *corev1.Node) error {
	if s.onNode == nil {
		return nil
	}
	return s.onNode(ctx, s.kube, node)
}

func (s *sky) InstanceExists(_ context.Context, node *corev1.Node) (bool, error) {
	m, ok := s.machines[node.Name]
	return ok, m.err
}

func (s *sky) InstanceShutdown(_ context.Context, node *corev1.Node) (bool, error) {
	return s.machines[node.Name].off, nil
}

func (s *sky) InstanceMetadata(_ context.Context, node *corev1.Node) (*cloudprovider.InstanceMetadata, error) {
	m, ok := s.machines[node.Name]
	if !ok {
		return nil, cloudprovider.InstanceNotFound
	}
	return &cloudprovider.InstanceMetadata{ProviderID: "sky://" + node.Name, AdditionalLabels: map[string]string{"rack": "7"},
		NodeAddresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: m.address}}}, m.err
}

func (s *sky) ListRoutes(context.Context, string) ([]*cloudprovider.Route, error) {
	return s.routes, s.routesErr
}

func (s *sky) CreateRoute(ctx context.Context, _, _ string, route *cloudprovider.Route) error {
	s.tell(ctx, "create a route by "+route.TargetNodeAddresses[0].Address)
	return nil
}

func (s *sky) DeleteRoute(ctx context.Context, _ string, route *cloudprovider.Route) error {
	s.tell(ctx, "delete route "+route.Name)
	return nil
}

type skyBalancers struct {
	cloudprovider.LoadBalancer
	*sky
}

func (s skyBalancers) GetLoadBalancer(_ context.Context, _ string, service *corev1.Service) (*corev1.LoadBalancerStatus, bool, error) {
	_, ok := s.backends[service.Name]
	return nil, ok, nil
}

func (s skyBalancers) EnsureLoadBalancer(ctx context.Context, _ string, service *corev1.Service, nodes []*corev1.Node) (*corev1.LoadBalancerStatus, error) {
	switch service.Annotations["sky"] {
	case "bad":
		return nil, errors.New("the annotation is bad")
	case "odd":
		s.events.Event(service, corev1.EventTypeWarning, "Odd", "the annotation is odd")
	case "elsewhere":
		return nil, cloudprovider.ImplementedElsewhere
	}
	var names []string
	for _, node := range nodes {
		names = append(names, node.Name)
	}
	slices.Sort(names)
	wanted := strings.Join(names, " ")
	if s.backends[service.Name] != wanted {
		s.tell(ctx, "open the shared firewall")
		s.tell(ctx, "set the backends of "+service.Name+" to "+wanted)
	}
	return &corev1.LoadBalancerStatus{Ingress: []corev1.LoadBalancerIngress{{Hostname: service.Name + ".example"}}}, nil
}

func (s skyBalancers) EnsureLoadBalancerDeleted(ctx context.Context, _ string, service *corev1.Service) error {
	s.tell(ctx, "delete balancer "+service.Name)
	return nil
}
