package cli

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"github.com/davit/davit/internal/controller"
	"github.com/davit/davit/internal/flags"
	"github.com/davit/davit/internal/kubeclient"
	"github.com/davit/davit/internal/standby"
	"github.com/davit/davit/internal/telemetry"
	"github.com/davit/davit/internal/web"
)

// reportQPS keeps a burst of events from loading the API server while the scheduler needs it most.
const reportQPS = 25

// controllerGC is how far the heap may grow between collections, in percent. Most of it is the
// store, which lasts, so room for as much again in garbage would be wasted.
const controllerGC = 80

func runCommand(p *program) *cobra.Command {
	command := &cobra.Command{
		Use:   "run",
		Short: "Run the autoscaler",
		Long:  "Run the autoscaler. Every flag of Cluster Autoscaler is accepted; those with no effect are not listed here.",
		Example: `  davit run --cloud-provider=aws --node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/enabled
  davit run --cloud-provider=externalgrpc --cloud-config=grpc.yaml --dry-run`,
		Args: noArguments,
	}
	set := flags.Add(command.Flags(), flags.All)
	command.RunE = func(cmd *cobra.Command, _ []string) error { return p.run(cmd, set) }
	return command
}

func (p *program) run(cmd *cobra.Command, set *flags.Set) error {
	s, err := set.Settings()
	if err != nil {
		return badInput(err)
	}
	if err := p.chooseProvider(s); err != nil {
		return err
	}
	logs, err := telemetry.OpenLogs(s.Logging, cmd.ErrOrStderr())
	if err != nil {
		return badInput(err)
	}
	defer logs.Close()
	p.useLogs(logs)
	p.log.Info("starting", "version", currentVersion(), "provider", s.CloudProvider, "dryRun", s.DryRun)
	for _, notice := range s.Notices.Texts() {
		p.log.Warn(notice)
	}
	p.tuneGC(controllerGC)
	ctx := cmd.Context()
	if err := p.serve(ctx, s); err != nil && (ctx.Err() == nil || !errors.Is(err, ctx.Err())) {
		logs.Fatal(err)
		return loggedError{err}
	}
	p.log.Info("stopped")
	return nil
}

// serve answers HTTP at once, and runs the controller as soon as it may.
func (p *program) serve(ctx context.Context, s *flags.Settings) error {
	if s.Election.Enabled && !s.DryRun {
		p.lease = kubeclient.NewLease(s.Namespace, s.Election.Lease, s.Election.RenewDeadline)
	}
	config, done, err := p.controllerConfig(s)
	if err != nil {
		return err
	}
	defer done()
	config.Pacer = new(kubeclient.Pacer)
	if config.Watcher, err = p.watchClient(s, config.Pacer); err != nil {
		return err
	}
	reportClient, err := p.sideClient(s, reportQPS, 30*time.Second)
	if err != nil {
		return err
	}
	others, err := p.watchOthers(s, &config)
	if err != nil {
		return err
	}
	reporter := telemetry.New(telemetry.Config{Settings: s.Telemetry, Plan: s.Plan, Client: reportClient, Namespace: s.Namespace,
		ScanInterval: s.ScanInterval, DryRun: s.DryRun, Version: currentVersion(), Countersign: others.Countersign, Comparison: others.comparison, Log: p.log})
	config.Observers = append(config.Observers, reporter)
	var page http.Handler
	if s.Dashboard {
		dashboard := web.New(web.Config{ScanInterval: s.ScanInterval, Plan: s.Plan, Check: reporter.Ready,
			Pauses: reporter.Pauses, History: reporter.History(), Comparison: others.comparison})
		page, config.Observers = dashboard, append(config.Observers, dashboard)
	}
	server, err := reporter.Listen(page)
	if err != nil {
		return err
	}
	defer server.Close()

	if err := awaitAPIServer(ctx, config.Client, s.Telemetry.MaxStartup, p.log); err != nil {
		return err
	}
	lead := func(ctx context.Context) error { return p.lead(ctx, s, config, reporter, others) }
	proof, err := p.standbyConfig(s, config, reporter)
	if err != nil {
		return err
	}
	if p.lease != nil {
		return p.whileLeading(ctx, s, proof, lead)
	}
	replica := standby.New(proof)
	if err := replica.During(ctx, replica.Await); err != nil {
		return err
	}
	return lead(ctx)
}

// lead does all that only the leader may. That includes opening a provider that may write.
func (p *program) lead(ctx context.Context, s *flags.Settings, config controller.Config, reporter *telemetry.Reporter, others others) (err error) {
	awaitOthers, stopComparing := others.start(ctx)
	defer stopComparing()
	var stop func()
	config.Saved, stop = reporter.Start(ctx)
	defer stop()
	config.Orders = reporter.Orders()

	// Once it is open, the provider outlives the signal to stop, so that writes in flight can finish.
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	opened := context.AfterFunc(ctx, end)
	s.Provider.RemovesUnready = s.Plan.ScaleDown.Enabled && s.Plan.ScaleDown.UnreadyEnabled && !s.DryRun
	config.Provider, err = p.openProvider(life, s, s.DryRun)
	defer closeProvider(config.Provider)
	if !opened() {
		return ctx.Err()
	}
	if err != nil {
		return err
	}
	if err := reporter.ServeMetricsOf(config.Provider); err != nil {
		return err
	}
	awaitOthers()
	return controller.Run(ctx, config)
}
