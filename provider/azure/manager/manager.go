// Package manager is Azure's part of the cloud controller manager: it initialises and retires
// Nodes, and joins packages route and balancer to k8s.io/cloud-provider.
package manager

import (
	"context"
	"errors"
	"log/slog"
	"os"

	"k8s.io/client-go/informers"
	"k8s.io/client-go/rest"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/names"

	"github.com/davit/davit/provider/azure/internal/balancer"
	"github.com/davit/davit/provider/azure/internal/client"
	"github.com/davit/davit/provider/azure/internal/config"
	"github.com/davit/davit/provider/azure/internal/route"
	"github.com/davit/davit/provider/azure/internal/vm"
	"github.com/davit/davit/provider/internal/kit"
)

const name = "azure"

// Options are the manager's flags that concern Azure.
type Options struct {
	CloudConfig string
	ClusterName string
	// Enabled reports whether --controllers selects a controller.
	Enabled func(controller string) bool
	Log     *slog.Logger
	// DryRun, if set, is told of each write to Azure, and none is sent.
	DryRun func(ctx context.Context, change string)
	// MayWrite, if set, is asked before each write to Azure.
	MayWrite func() error
	// Kube says how to reach the cluster, for a configuration that is in a Secret.
	Kube func() (*rest.Config, error)
}

type cloud struct {
	lifetime  context.Context
	options   Options
	cluster   *cluster
	instances *instances
	routes    cloudprovider.Routes
	balancer  *balancer.Balancer
	setTags   kit.Memo[string, map[string]*string]
}

var _ cloudprovider.InformerUser = (*cloud)(nil)

// New checks the configuration and builds the cloud. ctx lasts as long as the manager.
func New(ctx context.Context, options Options) (cloudprovider.Interface, error) {
	return new(Source).New(ctx, options)
}

func build(ctx context.Context, options Options, configuration []byte) (*cloud, error) {
	cfg, err := config.Parse(configuration, os.Getenv)
	if err != nil {
		return nil, err
	}
	options.Log.Info("Starting the cloud controller", "provider", name, "cluster", options.ClusterName,
		"resourceGroup", cfg.ResourceGroup, "location", cfg.Location)
	if err := cfg.CheckController(options.Log); err != nil {
		return nil, err
	}
	api, err := client.New(ctx, cfg.Account, "davit-cloud-controller")
	if err == nil && options.MayWrite != nil {
		api, err = api.GuardWrites(options.MayWrite)
	}
	if err == nil && options.DryRun != nil {
		api, err = api.HoldWrites(options.DryRun)
	}
	if err != nil {
		return nil, err
	}
	inventory := vm.NewInventory(api, cfg)
	c := &cloud{lifetime: ctx, options: options, cluster: &cluster{}, instances: &instances{api, cfg, inventory}}
	c.balancer = balancer.New(api, cfg, inventory, c.cluster, options.ClusterName)
	c.routes = missingTable{}
	if cfg.RouteTableName != "" {
		c.routes = route.New(api, cfg, inventory, c.cluster)
	}
	return c, nil
}

func (c *cloud) Initialize(builder cloudprovider.ControllerClientBuilder, _ <-chan struct{}) {
	c.cluster.connect(c.lifetime, builder.ClientOrDie("azure-cloud-provider"))
}

func (c *cloud) SetInformers(factory informers.SharedInformerFactory) {
	c.cluster.nodes = factory.Core().V1().Nodes()
	c.cluster.nodes.Informer() // Asking for it is what makes the factory start it.
	if c.options.Enabled(names.ServiceLBController) {
		c.cluster.follow(c.lifetime, c.options.Log, poolWork, func(ctx context.Context, _ string) error { return c.balancer.SyncNodes(ctx) })
	}
	if c.options.Enabled(names.CloudNodeLifecycleController) {
		c.cluster.follow(c.lifetime, c.options.Log, outOfServiceWork, c.syncOutOfService)
		if !c.options.Enabled(names.CloudNodeController) && c.options.DryRun == nil {
			c.initialiseLeftovers(nodeManagerPatience)
		}
	}
}

func (c *cloud) ProviderName() string                             { return name }
func (c *cloud) HasClusterID() bool                               { return true }
func (c *cloud) InstancesV2() (cloudprovider.InstancesV2, bool)   { return c.instances, true }
func (c *cloud) LoadBalancer() (cloudprovider.LoadBalancer, bool) { return c.balancer, true }
func (c *cloud) Routes() (cloudprovider.Routes, bool)             { return c.routes, true }
func (c *cloud) Instances() (cloudprovider.Instances, bool)       { return nil, false }
func (c *cloud) Zones() (cloudprovider.Zones, bool)               { return nil, false }
func (c *cloud) Clusters() (cloudprovider.Clusters, bool)         { return nil, false }

// missingTable says why there are no routes, if the route controller is on.
type missingTable struct{}

var errNoTable = errors.New("the cloud config has no routeTableName: set it, or pass --configure-cloud-routes=false")

func (missingTable) ListRoutes(context.Context, string) ([]*cloudprovider.Route, error) {
	return nil, errNoTable
}

func (missingTable) CreateRoute(context.Context, string, string, *cloudprovider.Route) error {
	return errNoTable
}

func (missingTable) DeleteRoute(context.Context, string, *cloudprovider.Route) error {
	return errNoTable
}
