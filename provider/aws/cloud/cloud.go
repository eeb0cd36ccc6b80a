// Package cloud is AWS as the cloud controller manager sees it: instances, routes and load balancers.
package cloud

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/record"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/davit/davit/provider/aws/internal/account"
	"github.com/davit/davit/provider/aws/internal/balancer"
	"github.com/davit/davit/provider/aws/internal/instance"
	"github.com/davit/davit/provider/aws/internal/tagging"
	"github.com/davit/davit/provider/internal/kit"
)

// Cloud implements [cloudprovider.Interface].
type Cloud struct {
	ec2       *ec2.Client
	cluster   instance.Cluster
	region    string
	finder    *instance.Finder
	families  []corev1.IPFamily
	topology  *topology
	routes    *routes
	balancers *balancer.Manager
	events    record.EventBroadcaster
	notices   *kit.Notices
	config    Config

	nodes       corelisters.NodeLister
	nodesSynced func() bool
}

// Config is what the command line gives.
type Config struct {
	// Path names the cloud config, which is optional on EC2.
	Path string
	Log  *slog.Logger
	// DryRun, if set, is told of each write, and none is sent.
	DryRun func(ctx context.Context, change string)
	// MayWrite, if set, is asked before each write to AWS.
	MayWrite func() error
}

// New reads the cloud config, and finds out which cluster this is.
func New(ctx context.Context, config Config) (*Cloud, error) {
	configPath, log := config.Path, config.Log
	file, err := account.ReadFile(configPath)
	if err != nil {
		return nil, err
	}
	defer file.LogUnused(log) // The first line says what runs.
	s, err := readSettings(file.Global)
	if err != nil {
		return nil, fmt.Errorf("%s: [Global] %w", configPath, err)
	}
	acct, err := account.Open(ctx, file, account.Regions{First: s.region})
	if err != nil {
		return nil, err
	}
	if file.Global.RoleARN != "" {
		if err := acct.AssumeRole(file.Global.RoleARN, file.Global.SourceARN); err != nil {
			return nil, fmt.Errorf("%s: [Global] %w", configPath, err)
		}
	}
	if config.DryRun != nil {
		acct.HoldWrites(config.DryRun)
	}
	if config.MayWrite != nil {
		acct.GuardWrites(config.MayWrite)
	}
	client := ec2.NewFromConfig(acct.Config(account.EC2))
	if err := locate(ctx, acct, client, &s.balancer); err != nil {
		return nil, err
	}
	log.Info("Starting the cloud controller", "provider", "aws", "clusterID", string(s.balancer.Cluster),
		"ipFamilies", fmt.Sprint(s.families), "region", acct.Region(), "vpc", s.balancer.VPC)
	if _, set := os.LookupEnv("ENABLE_ALPHA_V2"); set {
		log.Warn("ENABLE_ALPHA_V2 has no effect: there is one AWS implementation")
	}

	notices := &kit.Notices{Log: log}
	c := &Cloud{
		ec2: client, cluster: s.balancer.Cluster, region: acct.Region(), families: s.families, config: config, notices: notices,
		finder:   instance.NewFinder(client, s.balancer.Cluster, acct.Region(), s.balancer.VPC),
		topology: newTopology(client, s.topologyTypes, notices),
		events:   record.NewBroadcaster(record.WithContext(ctx)),
	}
	c.routes = &routes{cloud: c, tableID: file.Global.RouteTableID}
	c.balancers = balancer.New(acct, s.balancer, c.finder, c.Recorder(), notices)
	return c, nil
}

// settings are the [Global] section, checked and with defaults.
type settings struct {
	region        string
	families      []corev1.IPFamily
	topologyTypes *regexp.Regexp
	balancer      balancer.Settings
}

func readSettings(g account.Global) (s settings, err error) {
	if s.region, err = g.ConfiguredRegion(); err != nil {
		return s, err
	}
	if s.families, err = readFamilies(g.NodeIPFamilies); err != nil {
		return s, err
	}
	if s.topologyTypes, err = regexp.Compile(cmp.Or(g.SupportedTopologyInstanceTypePattern, `^(hpc|inf|p|trn)[0-9]`)); err != nil {
		return s, fmt.Errorf("SupportedTopologyInstanceTypePattern: %w", err)
	}
	probeMode, port := g.ClusterServiceLoadBalancerHealthProbeMode, g.ClusterServiceSharedLoadBalancerHealthProbePort
	switch id, old := g.KubernetesClusterID, g.KubernetesClusterTag; {
	case id != "" && old != "" && id != old:
		return s, fmt.Errorf("KubernetesClusterID %q and KubernetesClusterTag %q differ", id, old)
	case g.SourceARN != "" && g.RoleARN == "":
		return s, errors.New("SourceARN needs RoleARN")
	case g.NLBSecurityGroupMode != "" && g.NLBSecurityGroupMode != "Managed":
		return s, fmt.Errorf("NLBSecurityGroupMode %q is not Managed", g.NLBSecurityGroupMode)
	case probeMode != "" && probeMode != "ServiceNodePort" && probeMode != "Shared":
		return s, fmt.Errorf("ClusterServiceLoadBalancerHealthProbeMode %q is not ServiceNodePort or Shared", probeMode)
	case port < 0 || port > 65535:
		return s, fmt.Errorf("ClusterServiceSharedLoadBalancerHealthProbePort %d is not a port", port)
	}
	s.balancer = balancer.Settings{
		Cluster:   instance.Cluster(cmp.Or(g.KubernetesClusterID, g.KubernetesClusterTag)),
		LegacyTag: g.KubernetesClusterTag != "",
		VPC:       g.VPC, Subnet: g.SubnetID,
		LeaveNodeGroups: g.DisableSecurityGroupIngress,
		ClassicGroup:    g.ElbSecurityGroup,
		NetworkGroups:   g.NLBSecurityGroupMode != "",
		SharedProbe:     probeMode == "Shared",
		SharedProbePort: cmp.Or(port, 10256),
		SharedProbePath: cmp.Or(g.ClusterServiceSharedLoadBalancerHealthProbePath, "/healthz"),
	}
	return s, nil
}

func readFamilies(names []string) ([]corev1.IPFamily, error) {
	var families []corev1.IPFamily
	for _, name := range names {
		switch strings.ToLower(name) {
		case "ipv4":
			families = append(families, corev1.IPv4Protocol)
		case "ipv6":
			families = append(families, corev1.IPv6Protocol)
		default:
			return nil, fmt.Errorf("NodeIPFamilies %q is not ipv4 or ipv6; repeat the key to give both", name)
		}
	}
	if len(families) == 0 {
		return []corev1.IPFamily{corev1.IPv4Protocol}, nil
	}
	return families, nil
}

// locate fills in the cluster id and VPC, if the file lacks either, from this process's own instance.
func locate(ctx context.Context, acct *account.Account, client *ec2.Client, s *balancer.Settings) error {
	if s.Cluster != "" && s.VPC != "" {
		return nil
	}
	fail := func(err error) error {
		return fmt.Errorf("set KubernetesClusterID and VPC in the cloud config, as this machine's own cannot be found: %w", err)
	}
	id, err := acct.OwnInstanceID(ctx)
	if err != nil {
		return fail(err)
	}
	own, err := instance.Named(ctx, client, id)
	if own == nil {
		return fail(cmp.Or(err, fmt.Errorf("EC2 does not list %s in %s", id, acct.Region())))
	}
	if err := fillFrom(own, s); err != nil {
		return fail(fmt.Errorf("%s: %w", id, err))
	}
	return nil
}

func fillFrom(own *types.Instance, s *balancer.Settings) (err error) {
	if s.VPC == "" {
		s.VPC, s.Subnet = aws.ToString(own.VpcId), cmp.Or(s.Subnet, aws.ToString(own.SubnetId))
	}
	if s.Cluster == "" {
		s.Cluster, err = instance.OnlyCluster(own.Tags)
		s.LegacyTag = slices.ContainsFunc(own.Tags, func(tag types.Tag) bool { return aws.ToString(tag.Key) == instance.LegacyTag })
	}
	return err
}

// Initialize starts sending events.
func (c *Cloud) Initialize(clients cloudprovider.ControllerClientBuilder, _ <-chan struct{}) {
	c.events.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: clients.ClientOrDie("aws-cloud-provider").CoreV1().Events("")})
}

// SetInformers takes the cache of Nodes.
func (c *Cloud) SetInformers(factory informers.SharedInformerFactory) {
	nodes := factory.Core().V1().Nodes()
	c.nodes, c.nodesSynced = nodes.Lister(), nodes.Informer().HasSynced
}

func (c *Cloud) allNodes() ([]*corev1.Node, error) {
	if c.nodes == nil || !c.nodesSynced() {
		return nil, errors.New("the cache of Nodes is not yet filled")
	}
	return c.nodes.List(labels.Everything())
}

// Tagging holds the tagging controller's flags.
type Tagging = tagging.Options

// StartTagging runs the tagging controller in the background until ctx ends.
func (c *Cloud) StartTagging(ctx context.Context, options Tagging, kube kubernetes.Interface, factory informers.SharedInformerFactory) error {
	return tagging.Start(ctx, options, c.ec2, kube, factory, c.config.Log)
}

// TagNode does the tagging controller's work for one Node, as a dry run needs it.
func (c *Cloud) TagNode(ctx context.Context, options Tagging, kube kubernetes.Interface, node *corev1.Node) error {
	return tagging.TagNode(ctx, options, c.ec2, kube, node)
}

// Recorder sends the cloud's events.
func (c *Cloud) Recorder() record.EventRecorder {
	return c.events.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "aws-cloud-provider"})
}

// ProviderName is "aws".
func (c *Cloud) ProviderName() string { return "aws" }

// HasClusterID is always true, as New fails without one.
func (c *Cloud) HasClusterID() bool { return true }

// InstancesV2 is the Cloud itself.
func (c *Cloud) InstancesV2() (cloudprovider.InstancesV2, bool) { return c, true }

// LoadBalancer keeps classic and network load balancers.
func (c *Cloud) LoadBalancer() (cloudprovider.LoadBalancer, bool) { return c.balancers, true }

// Routes keeps the VPC's routes to pod CIDRs.
func (c *Cloud) Routes() (cloudprovider.Routes, bool) { return c.routes, true }

// Instances is superseded by InstancesV2.
func (c *Cloud) Instances() (cloudprovider.Instances, bool) { return nil, false }

// Zones is superseded by InstancesV2.
func (c *Cloud) Zones() (cloudprovider.Zones, bool) { return nil, false }

// Clusters is not used by any controller.
func (c *Cloud) Clusters() (cloudprovider.Clusters, bool) { return nil, false }
