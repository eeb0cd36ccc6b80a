// Package cloudcontroller is the cloud controller manager's command, on k8s.io/cloud-provider and
// with its flags. Each cloud's part lives in that cloud's provider; a binary joins the two.
package cloudcontroller

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"slices"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/logs"
	logsapi "k8s.io/component-base/logs/api/v1"
	_ "k8s.io/component-base/logs/json/register"          // --logging-format=json
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // client, queue and election metrics
	"k8s.io/klog/v2"

	"github.com/davit/davit/internal/cloudcontroller/ipam"
	"github.com/davit/davit/internal/kubeclient"
	"github.com/davit/davit/internal/serving"
	"github.com/davit/davit/provider"
)

// The library puts a --version of its own among the global flags, which cobra would take for the program's.
func init() {
	pflag.CommandLine = pflag.NewFlagSet(os.Args[0], pflag.ExitOnError)
}

// Cloud is what one cloud adds to the manager.
type Cloud struct {
	// Name is the value of --cloud-provider, and its default.
	Name string
	// New builds the cloud. It runs before anything else logs, and ctx lasts as long as the
	// manager. A cloud gets API clients through Initialize, and the shared caches by implementing
	// [cloudprovider.InformerUser]; both are called on the leader, before the controllers start.
	// A dry run builds one for each pass, and looks for the optional interfaces of package dryrun.
	New func(ctx context.Context, config Config) (cloudprovider.Interface, error)
	// Flags, if set, adds the cloud's own flags.
	Flags func(flags *pflag.FlagSet)
	// Controllers run beside the library's four.
	Controllers []Controller
	// PodRanges adds the node-ipam controller and its flags. The cloud must be an [ipam.Sizer].
	PodRanges bool
}

// Config holds the flags that concern a cloud.
type Config struct {
	// CloudConfig is the path given as --cloud-config.
	CloudConfig string
	ClusterName string
	// Enabled reports whether --controllers selects a controller, given its full name.
	Enabled func(controller string) bool
	// Log follows --v and --logging-format.
	Log *slog.Logger
	// DryRun is nil unless this is a dry run. The cloud then sends no write, and describes each to
	// DryRun instead, with the context of the call that would have made it.
	DryRun func(ctx context.Context, change string)
	// MayWrite says why no write may be sent now. The cloud asks before each.
	MayWrite func() error
	// Kube says how to reach the cluster, for a cloud that must before Initialize. In a dry run, it
	// too sends only reads.
	Kube func() (*rest.Config, error)
}

// Command returns the cloud-controller subcommand for a cloud.
func Command(cloud Cloud) provider.Command {
	return provider.Command{
		Name:    "cloud-controller",
		Summary: "Run the cloud controller manager for " + cloud.Name,
		Run: func(ctx context.Context, args []string) error {
			m, err := newManager(cloud)
			if err != nil {
				return err
			}
			if err := m.parse(args); errors.Is(err, pflag.ErrHelp) {
				m.printHelp(os.Stdout)
				return nil
			} else if err != nil {
				return err
			}
			return m.run(ctx)
		},
	}
}

// manager is one run of the command.
type manager struct {
	cloud       Cloud
	options     *options.CloudControllerManagerOptions
	logging     *logsapi.LoggingConfiguration
	controllers controllerSet
	sections    cliflag.NamedFlagSets
	flags       *pflag.FlagSet
	dryRun      dryRunFlags
	podRanges   podRanges
	log         *slog.Logger
	// lease is nil in a dry run, and with no election.
	lease *kubeclient.Lease
}

func newManager(cloud Cloud) (*manager, error) {
	opts, err := options.NewCloudControllerManagerOptions()
	if err != nil {
		return nil, err
	}
	opts.KubeCloudShared.CloudProvider.Name = cloud.Name
	// With one request to a connection, a bound on connections is one on requests.
	opts.SecureServing.DisableHTTP2Serving = true
	m := &manager{cloud: cloud, options: opts, logging: logs.NewOptions()}
	if cloud.PodRanges {
		m.cloud.Controllers = append(slices.Clone(cloud.Controllers), m.podRangeController())
	}
	m.controllers = newControllerSet(m.cloud.Controllers)

	m.sections = opts.Flags(m.controllers.names(), m.controllers.optIn, m.controllers.aliases, nil, nil)
	logsapi.AddFlags(m.logging, m.sections.FlagSet("logging"))
	m.dryRun.add(m.sections.FlagSet("dry run"))
	if cloud.PodRanges {
		m.podRanges.flags.Add(m.sections.FlagSet(podRangeController))
	}
	if cloud.Flags != nil {
		cloud.Flags(m.sections.FlagSet(cloud.Name))
	}
	m.flags = pflag.NewFlagSet("cloud-controller", pflag.ContinueOnError)
	m.flags.SetNormalizeFunc(cliflag.WordSepNormalizeFunc)
	m.flags.Usage = func() {}
	for _, section := range m.sections.Order {
		m.flags.AddFlagSet(m.sections.FlagSets[section])
	}
	return m, nil
}

func (m *manager) printHelp(w io.Writer) {
	fmt.Fprintf(w, "Initialises and retires Nodes, and keeps routes and load balancers, on %s.\n\n", m.cloud.Name)
	fmt.Fprintf(w, "Usage:\n  davit-%s cloud-controller [flags]\n", m.cloud.Name)
	cliflag.PrintSections(w, m.sections, 100)
}

// parse reads the flags and refuses those that cannot work.
func (m *manager) parse(args []string) error {
	if err := m.flags.Parse(args); err != nil {
		return err
	}
	if m.flags.NArg() > 0 {
		return fmt.Errorf("cloud-controller takes no arguments, but got %q", m.flags.Args())
	}
	shared := m.options.KubeCloudShared
	if name := shared.CloudProvider.Name; name != m.cloud.Name {
		return fmt.Errorf("--cloud-provider=%s: this program only serves --cloud-provider=%s", name, m.cloud.Name)
	}
	if m.lacksClusterCIDR() && m.flags.Changed("configure-cloud-routes") {
		return errors.New("--configure-cloud-routes needs --cluster-cidr")
	}
	if m.dryRun.once && !m.dryRun.on {
		return errors.New("--once needs --dry-run")
	}
	if err := m.readPodRanges(); err != nil {
		return err
	}
	return m.options.Validate(m.controllers.names(), m.controllers.optIn, m.controllers.aliases, nil, nil)
}

func (m *manager) enabled(controller string) bool {
	if controller == podRangeController && !m.options.KubeCloudShared.AllocateNodeCIDRs {
		return false
	}
	return m.controllers.enabled(controller, m.options.Generic.Controllers)
}

func (m *manager) lacksClusterCIDR() bool {
	shared := m.options.KubeCloudShared
	return shared.ConfigureCloudRoutes && shared.ClusterCIDR == "" && m.enabled(names.NodeRouteController)
}

func (m *manager) run(ctx context.Context) error {
	if err := logsapi.ValidateAndApply(m.logging, utilfeature.DefaultFeatureGate); err != nil {
		return err
	}
	defer logs.FlushLogs()
	m.log = slog.New(logr.ToSlogHandler(klog.Background()))
	if m.dryRun.on {
		return m.rehearse(ctx)
	}
	if election := m.options.Generic.LeaderElection; election.LeaderElect {
		m.lease = kubeclient.NewLease(election.ResourceNamespace, election.ResourceName, election.RenewDeadline.Duration)
	}
	cloud, err := m.newCloud(ctx, m.kubeconfig, nil)
	if err != nil {
		return err
	}
	m.dropUnused()
	return m.serve(ctx, cloud)
}

func (m *manager) kubeconfig() (*rest.Config, error) {
	config, err := clientcmd.BuildConfigFromFlags(m.options.Master, m.options.Generic.ClientConnection.Kubeconfig)
	if err == nil {
		config.Wrap(kubeclient.Usual.Wrap)
	}
	return config, err
}

func (m *manager) newCloud(ctx context.Context, kube func() (*rest.Config, error), dryRun func(context.Context, string)) (cloudprovider.Interface, error) {
	shared := m.options.KubeCloudShared
	cloud, err := m.cloud.New(ctx, Config{
		CloudConfig: shared.CloudProvider.CloudConfigFile,
		ClusterName: shared.ClusterName,
		Enabled:     m.enabled,
		Log:         m.log,
		DryRun:      dryRun,
		MayWrite:    m.lease.Check,
		Kube:        kube,
	})
	if err != nil {
		return nil, err
	}
	if !cloud.HasClusterID() && !shared.AllowUntaggedCloud {
		return nil, errors.New("the cloud has no cluster id, so its resources cannot be told from another cluster's")
	}
	if m.cloud.PodRanges {
		m.podRanges.cloud = cloud.(ipam.Sizer)
	}
	return cloud, nil
}

// dropUnused warns of the flags that can have no effect, and turns off what cannot run.
func (m *manager) dropUnused() {
	shared := m.options.KubeCloudShared
	if m.lacksClusterCIDR() {
		m.log.Warn("No routes will be made, as --cluster-cidr is not set; --configure-cloud-routes=false silences this")
		shared.ConfigureCloudRoutes = false
	}
	if m.allocatesPodRanges() {
		m.podRanges.settings.LogUnused(m.log)
	} else if shared.AllocateNodeCIDRs && !m.cloud.PodRanges {
		m.log.Warn("--allocate-node-cidrs has no effect here; kube-controller-manager hands out pod CIDRs")
	}
}

func (m *manager) config() (*config.Config, error) {
	c, err := m.options.Config(m.controllers.names(), m.controllers.optIn, m.controllers.aliases, nil, nil)
	if err != nil {
		return nil, err
	}
	if c.SecureServing != nil {
		c.SecureServing.Listener = serving.Foreign(c.SecureServing.Listener)
	}
	return c, guardClients(c, m.lease)
}

func (m *manager) serve(ctx context.Context, cloud cloudprovider.Interface) error {
	config, err := m.config()
	if err != nil {
		return err
	}
	completed := config.Complete()
	app.ControllersDisabledByDefault.Insert(m.controllers.optIn...)
	starters := app.ConstructControllerInitializers(m.controllers.constructors, completed, cloud)
	maps.DeleteFunc(starters, func(name string, _ app.InitFunc) bool { return name == podRangeController && !m.allocatesPodRanges() })
	return app.Run(completed, cloud, starters, nil, ctx.Done())
}
