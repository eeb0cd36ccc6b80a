package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/controller"
	"github.com/davit/davit/internal/flags"
	"github.com/davit/davit/internal/grpcexpander"
	"github.com/davit/davit/internal/plan/scaleup"
	"github.com/davit/davit/internal/telemetry"
)

// settings reads the flags of a command that prints a result. Its log keeps to warnings, unless
// --v asks for more.
func (p *program) settings(cmd *cobra.Command, set *flags.Set) (*flags.Settings, error) {
	s, err := set.Settings()
	if err != nil {
		return nil, badInput(err)
	}
	for _, notice := range s.Notices.Texts() {
		fmt.Fprintln(cmd.ErrOrStderr(), "note:", notice)
	}
	p.useLogs(telemetry.CommandLogs(s.Logging.Verbosity, cmd.ErrOrStderr()))
	return s, nil
}

func (p *program) useLogs(logs *telemetry.Logs) {
	p.log = logs.Logger
	if p.process {
		logs.Install()
	}
}

// liveConfig connects for a look at the cluster. It opens a provider only if one was named.
func (p *program) liveConfig(ctx context.Context, s *flags.Settings) (config controller.Config, done func(), err error) {
	config, done, err = p.controllerConfig(s)
	if err != nil || s.CloudProvider == "" {
		config.DryRun = true
		return config, done, err
	}
	closeExpander := done
	cloud, err := p.openProvider(ctx, s, true)
	if err != nil {
		closeExpander()
		return config, nil, err
	}
	config.Provider, config.DryRun = cloud, true
	return config, func() { closeProvider(cloud); closeExpander() }, nil
}

// controllerConfig is all of a controller's configuration but its provider and observers.
func (p *program) controllerConfig(s *flags.Settings) (config controller.Config, done func(), err error) {
	config = controller.Config{Settings: s.Settings, Namespace: s.Namespace, Lease: p.lease, Log: p.log}
	if config.Client, err = p.kubeClient(s); err != nil {
		return config, nil, err
	}
	if s.Expander.URL == "" {
		return config, func() {}, nil
	}
	expander, err := grpcexpander.New(s.Expander.URL, s.Expander.Cert)
	if err != nil {
		return config, nil, badInput(err)
	}
	config.Advisor = func(ctx context.Context, options []scaleup.Option) ([]string, error) {
		return expander.Best(ctx, expanderOptions(options))
	}
	return config, func() { _ = expander.Close() }, nil
}

func expanderOptions(options []scaleup.Option) []grpcexpander.Option {
	objects := map[*cluster.Pod]*corev1.Pod{} // options share most of their pods
	converted := make([]grpcexpander.Option, len(options))
	for i, o := range options {
		converted[i] = grpcexpander.Option{Group: o.Group, Nodes: o.Nodes, Template: o.Template}
		for _, pod := range o.Pods {
			if objects[pod] == nil {
				objects[pod] = pod.Object()
			}
			converted[i].Pods = append(converted[i].Pods, objects[pod])
		}
	}
	return converted
}
