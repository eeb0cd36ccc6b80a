// Package balancer keeps classic and network load balancers for Services.
//
// Resources have the names that cloud-provider-aws gives them, so that its load balancers are
// adopted. Every step reads first and writes only what differs, and can be repeated.
package balancer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/record"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/davit/davit/provider/aws/internal/account"
	"github.com/davit/davit/provider/aws/internal/instance"
)

const serviceTag = "kubernetes.io/service-name"

// Settings are the cloud config's part in load balancers.
type Settings struct {
	Cluster instance.Cluster
	// Subnet, if set, is used when discovery finds none in the VPC.
	VPC, Subnet string
	// LeaveNodeGroups keeps nodes' security groups from being edited.
	LeaveNodeGroups bool
	// ClassicGroup, if set, is the security group of every classic load balancer.
	ClassicGroup string
	// NetworkGroups gives each new network load balancer a security group.
	NetworkGroups bool
	// SharedProbe checks kube-proxy's health, where a Service's node port would be checked.
	SharedProbe     bool
	SharedProbePort int32
	SharedProbePath string
}

// Manager implements [cloudprovider.LoadBalancer].
type Manager struct {
	settings Settings
	region   string
	ec2      *ec2.Client
	elb      *elb.Client
	elbv2    *elbv2.Client
	finder   *instance.Finder
	events   record.EventRecorder
	notices  *account.Notices
	// nodeRules is held from reading nodes' security groups to writing them, as Services share them.
	nodeRules sync.Mutex
}

// New makes a Manager.
func New(acct *account.Account, settings Settings, finder *instance.Finder, events record.EventRecorder, notices *account.Notices) *Manager {
	return &Manager{
		settings: settings, region: acct.Region(), finder: finder, events: events, notices: notices,
		ec2:   ec2.NewFromConfig(acct.Config(account.EC2)),
		elb:   elb.NewFromConfig(acct.Config(account.ELB)),
		elbv2: elbv2.NewFromConfig(acct.Config(account.ELBv2)),
	}
}

// job is one call's work on one Service.
type job struct {
	*Manager
	service *corev1.Service
	// name is the load balancer's.
	name        string
	clusterName string
	spec        spec
	// made holds the names and ARNs of what this call has created. It is not read back: AWS may
	// not list it yet, and in a dry run never will.
	made map[string]bool
}

func (m *Manager) job(clusterName string, service *corev1.Service) *job {
	return &job{Manager: m, service: service, name: cloudprovider.DefaultLoadBalancerName(service), clusterName: clusterName, made: map[string]bool{}}
}

// elsewhere reports whether a Service is the AWS Load Balancer Controller's.
func elsewhere(service *corev1.Service) bool {
	kind := service.Annotations[annotationPrefix+"type"]
	return kind == "external" || kind == "nlb-ip" || service.Spec.LoadBalancerClass != nil
}

// GetLoadBalancerName derives the name from the Service's UID.
func (m *Manager) GetLoadBalancerName(_ context.Context, _ string, service *corev1.Service) string {
	return cloudprovider.DefaultLoadBalancerName(service)
}

// EnsureLoadBalancer makes the load balancer match the Service.
func (m *Manager) EnsureLoadBalancer(ctx context.Context, clusterName string, service *corev1.Service, nodes []*corev1.Node) (*corev1.LoadBalancerStatus, error) {
	if elsewhere(service) {
		return nil, cloudprovider.ImplementedElsewhere
	}
	j := m.job(clusterName, service)
	var err error
	if j.spec, err = readSpec(service, m.settings); err != nil {
		return nil, err
	}
	for _, key := range j.spec.ignored {
		j.warn("UnsupportedAnnotation", "%s is not supported on this kind of load balancer, and has no effect", key)
	}
	targets, err := j.targets(ctx, nodes)
	if err != nil {
		return nil, err
	}
	ensure := j.ensureClassic
	if j.spec.network {
		ensure = j.ensureNetwork
	}
	hostname, err := ensure(ctx, targets)
	if err != nil {
		return nil, err
	}
	return status(hostname), nil
}

// UpdateLoadBalancer follows a change of nodes. It does so even if the Service has been edited
// into one that is refused, or the load balancer would be left with dead targets.
func (m *Manager) UpdateLoadBalancer(ctx context.Context, clusterName string, service *corev1.Service, nodes []*corev1.Node) error {
	if elsewhere(service) {
		return cloudprovider.ImplementedElsewhere
	}
	j := m.job(clusterName, service)
	var refusal error
	j.spec, refusal = readSpec(service, m.settings)
	targets, err := j.targets(ctx, nodes)
	if err != nil {
		return err
	}
	classic, network, err := j.findEither(ctx)
	switch {
	case err != nil:
		return err
	case classic != nil:
		return j.syncClassicTargets(ctx, classic, targets)
	case network != nil:
		return j.updateNetwork(ctx, network, targets, refusal == nil && j.spec.network)
	}
	return fmt.Errorf("load balancer %s does not exist", j.name)
}

func status(hostname *string) *corev1.LoadBalancerStatus {
	return &corev1.LoadBalancerStatus{Ingress: []corev1.LoadBalancerIngress{{Hostname: aws.ToString(hostname)}}}
}

func (j *job) warn(reason, format string, args ...any) {
	j.events.Eventf(j.service, corev1.EventTypeWarning, reason, format, args...)
}

// checkScheme compares the scheme with the one that the load balancer was born with.
func (j *job) checkScheme(scheme string) error {
	if isInternal := scheme == "internal"; j.spec.internal && !isInternal {
		return errors.New("the load balancer faces the internet and cannot become internal; recreate the Service")
	} else if isInternal && !j.spec.internal {
		j.warn("UnchangeableSetting", "The load balancer stays internal; recreate the Service to make it face the internet")
	}
	return nil
}

var errKindChanged = errors.New("a load balancer cannot change between classic and network; recreate the Service")

// targets are the cluster's instances behind the nodes, by id.
type targets map[string]*ec2types.Instance

func (j *job) targets(ctx context.Context, nodes []*corev1.Node) (targets, error) {
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(n *corev1.Node) bool {
		_, err := j.finder.IDOf(n)
		return err != nil && !errors.Is(err, instance.ErrUnidentified) || !j.spec.selects(labels.Set(n.Labels))
	})
	found := targets{}
	for _, node := range nodes {
		in, err := j.finder.Find(ctx, node, 10*time.Second, func() []*corev1.Node { return nodes })
		if err != nil && !errors.Is(err, instance.ErrUnidentified) {
			return nil, fmt.Errorf("node %s: %w", node.Name, err)
		}
		if in != nil && j.settings.Cluster.Marks(in.Tags) && instance.State(in) != ec2types.InstanceStateNameTerminated {
			found[aws.ToString(in.InstanceId)] = in
		}
	}
	return found, nil
}

// changes compares the targets with those registered. AWS only registers a running instance.
func (t targets) changes(registered []string) (add, remove []string) {
	add, remove = difference(slices.Sorted(maps.Keys(t)), registered)
	return slices.DeleteFunc(add, func(id string) bool { return instance.State(t[id]) != ec2types.InstanceStateNameRunning }), remove
}

// difference returns what only want has, and what only have has.
func difference[T comparable](want, have []T) (missing, extra []T) {
	only := func(these, those []T) (rest []T) {
		seen := make(map[T]bool, len(those))
		for _, item := range those {
			seen[item] = true
		}
		for _, item := range these {
			if !seen[item] {
				rest, seen[item] = append(rest, item), true
			}
		}
		return rest
	}
	return only(want, have), only(have, want)
}

func sameSet[T comparable](a, b []T) bool {
	missing, extra := difference(a, b)
	return len(missing)+len(extra) == 0
}
