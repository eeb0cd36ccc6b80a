// Package balancer keeps classic and network load balancers for Services.
//
// Load balancers and security groups have the names that cloud-provider-aws gives them, so that its
// own are adopted. Every step reads first and writes only what differs, and can be repeated.
package balancer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/record"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/davit/davit/provider/aws/internal/account"
	"github.com/davit/davit/provider/aws/internal/instance"
	"github.com/davit/davit/provider/internal/kit"
)

const serviceTag = "kubernetes.io/service-name"

// Settings are the cloud config's part in load balancers.
type Settings struct {
	Cluster instance.Cluster
	// LegacyTag gives new resources the cluster's tag in its old form too. kOps's role requires it.
	LegacyTag bool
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
	notices  *kit.Notices
	// nodeRules is held from reading nodes' security groups to writing them, as Services share them.
	nodeRules sync.Mutex
	// histories holds a history for each Service's UID.
	histories sync.Map
}

// New makes a Manager.
func New(acct *account.Account, settings Settings, finder *instance.Finder, events record.EventRecorder, notices *kit.Notices) *Manager {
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
	// edited holds the keys of the annotations that were edited while this process ran.
	edited map[string]bool
	// native is set for a network load balancer that has never been another program's.
	native bool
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

// either is a Service's load balancer, of which at most one kind exists.
type either struct {
	classic *classic
	network *network
}

func (e either) exists() bool { return e != either{} }

func (e either) hostname() *string {
	if e.classic != nil {
		return e.classic.DNSName
	}
	return e.network.DNSName
}

func (e either) internal() bool {
	return e.classic != nil && aws.ToString(e.classic.Scheme) == "internal" || e.network != nil && e.network.Scheme == "internal"
}

// find looks first for the kind that the Service asks for.
func (j *job) find(ctx context.Context) (lb either, err error) {
	for _, isNetwork := range []bool{j.spec.network, !j.spec.network} {
		if isNetwork {
			lb.network, err = j.findNetwork(ctx)
		} else {
			lb.classic, err = j.findClassic(ctx)
		}
		if err != nil || lb.exists() {
			break
		}
	}
	return lb, err
}

// survey is where a sync starts from.
type survey struct {
	lb      either
	targets targets
	// refusal, if set, says why the load balancer cannot be made to match the Service.
	refusal error
}

func (j *job) survey(ctx context.Context, nodes []*corev1.Node) (s survey, err error) {
	j.edited = j.noteEdits(j.service)
	j.spec, s.refusal = readSpec(j.service, j.settings)
	if s.targets, err = j.targets(ctx, nodes); err != nil {
		return s, err
	}
	s.lb, err = j.find(ctx)
	s.refusal = cmp.Or(s.refusal, j.checkUnchangeable(s.lb))
	return s, err
}

// EnsureLoadBalancer makes the load balancer match the Service. Where it must not or cannot, the
// targets still follow the nodes: the service controller counts these nodes as synced either way.
func (m *Manager) EnsureLoadBalancer(ctx context.Context, clusterName string, service *corev1.Service, nodes []*corev1.Node) (*corev1.LoadBalancerStatus, error) {
	if elsewhere(service) {
		return nil, cloudprovider.ImplementedElsewhere
	}
	j := m.job(clusterName, service)
	s, err := j.survey(ctx, nodes)
	if err != nil {
		return nil, err
	}
	j.warnOfAnnotations(s.lb)
	var hostname *string
	switch {
	case s.refusal != nil:
		err = errors.Join(s.refusal, j.follow(ctx, s.lb, s.targets))
	case j.held(s.lb):
		hostname, err = s.lb.hostname(), j.follow(ctx, s.lb, s.targets)
	default:
		hostname, err = j.ensure(ctx, s.lb, s.targets)
		if err != nil && !account.Throttled(err) {
			_ = j.follow(ctx, s.lb, s.targets) // The retry will meet what goes wrong here.
		}
	}
	if err = cmp.Or(err, s.targets.err); err != nil {
		return nil, err
	}
	return status(hostname), nil
}

func (j *job) ensure(ctx context.Context, lb either, t targets) (hostname *string, err error) {
	if err := j.checkSources(ctx, lb); err != nil {
		return nil, err
	}
	if lb.internal() && !j.spec.internal {
		j.warn("UnchangeableSetting", "The load balancer stays internal; recreate the Service to make it face the internet")
	}
	if j.spec.network {
		return j.ensureNetwork(ctx, lb.network, t)
	}
	return j.ensureClassic(ctx, lb.classic, t)
}

// UpdateLoadBalancer follows a change of nodes, even for a Service that is refused.
func (m *Manager) UpdateLoadBalancer(ctx context.Context, clusterName string, service *corev1.Service, nodes []*corev1.Node) error {
	if elsewhere(service) {
		return cloudprovider.ImplementedElsewhere
	}
	j := m.job(clusterName, service)
	s, err := j.survey(ctx, nodes)
	switch {
	case err != nil:
	case !s.lb.exists():
		err = fmt.Errorf("load balancer %s does not exist", j.name)
	case s.lb.network != nil && s.refusal == nil && !j.held(s.lb):
		err = j.updateNetwork(ctx, s.lb.network, s.targets)
	default:
		err = j.follow(ctx, s.lb, s.targets)
	}
	return cmp.Or(err, s.targets.err)
}

func status(hostname *string) *corev1.LoadBalancerStatus {
	return &corev1.LoadBalancerStatus{Ingress: []corev1.LoadBalancerIngress{{Hostname: aws.ToString(hostname)}}}
}

func (j *job) warn(reason, format string, args ...any) {
	j.events.Eventf(j.service, corev1.EventTypeWarning, reason, format, args...)
}

// checkUnchangeable compares the Service with what the load balancer was born with.
func (j *job) checkUnchangeable(lb either) error {
	switch {
	case !lb.exists():
	case j.spec.network != (lb.network != nil):
		return errors.New("a load balancer cannot change between classic and network; recreate the Service")
	case j.spec.internal && !lb.internal():
		return errors.New("the load balancer faces the internet and cannot become internal; recreate the Service")
	}
	return nil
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
