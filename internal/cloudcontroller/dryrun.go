package cloudcontroller

import (
	"context"
	"os"

	"github.com/spf13/pflag"

	"github.com/davit/davit/internal/cloudcontroller/dryrun"
)

type dryRunFlags struct{ on, once bool }

func (d *dryRunFlags) add(flags *pflag.FlagSet) {
	flags.BoolVar(&d.on, "dry-run", false, "Print each change instead of making it. Takes no lease and serves no port, "+
		"so it can run beside another controller. It looks again after every --node-status-update-frequency.")
	flags.BoolVar(&d.once, "once", false, "With --dry-run, look once. Exits with 0 if nothing would change, "+
		"3 if something would, and 1 if something could not be judged.")
}

// rehearse never reaches the library's Run, which is what takes the lease and makes service accounts.
func (m *manager) rehearse(ctx context.Context) error {
	m.dropUnused()
	// Reading the options would open the ports, and write certificates for them.
	m.options.SecureServing.BindPort, m.options.WebhookServing = 0, nil
	config, err := m.config()
	if err != nil {
		return err
	}
	run := dryrun.Run{Kube: config.Kubeconfig, Settings: config.ComponentConfig, Enabled: m.enabled, NewCloud: m.newCloud, Out: os.Stdout, Log: m.log}
	for _, c := range m.cloud.Controllers {
		if m.enabled(c.Name) {
			run.Controllers = append(run.Controllers, c.Preview)
		}
	}
	if m.dryRun.once {
		return run.Once(ctx)
	}
	return run.Repeat(ctx, m.options.NodeStatusUpdateFrequency.Duration)
}
