package cli

import (
	"context"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"

	"github.com/davit/davit/internal/compare"
	"github.com/davit/davit/internal/controller"
	"github.com/davit/davit/internal/flags"
	"github.com/davit/davit/internal/rival"
	"github.com/davit/davit/internal/statusmap"
)

// scoutQPS is the request budget for finding other autoscalers.
const scoutQPS = 50

func selfOf(s *flags.Settings) rival.Self {
	self := rival.Self{Status: statusmap.Ref{Namespace: s.Namespace, Name: s.Telemetry.StatusName}, Writes: s.Telemetry.WriteStatus && !s.DryRun,
		ScanInterval: s.ScanInterval, DryRun: s.DryRun}
	if s.Election.Enabled {
		self.Lease = s.Election.Lease
	}
	return self
}

// newScout returns one that has not started.
func (p *program) newScout(s *flags.Settings) (*rival.Scout, error) {
	config, err := restConfig(s.Kube, nil)
	if err != nil {
		return nil, err
	}
	config.QPS, config.Burst = scoutQPS, 2*scoutQPS
	scout := &rival.Scout{Tracker: rival.NewTracker(selfOf(s)), Log: p.log}
	if scout.Client, err = kubernetes.NewForConfig(config); err != nil {
		return nil, err
	}
	scout.Metadata, err = metadata.NewForConfig(config)
	return scout, err
}

// others is how a running davit deals with other autoscalers.
type others struct {
	*rival.Scout
	// comparison is nil except in a dry run.
	comparison *compare.Comparison
}

// watchOthers joins the controller's configuration.
func (p *program) watchOthers(s *flags.Settings, config *controller.Config) (o others, err error) {
	if o.Scout, err = p.newScout(s); err != nil {
		return o, err
	}
	config.Rivals, config.Observers = o.Rivals, append(config.Observers, o.Tracker)
	if s.DryRun {
		o.comparison = compare.New(compare.Config{Plan: s.Plan, ScanInterval: s.ScanInterval, Rivals: o.Latest, Log: p.log})
		config.Observers = append(config.Observers, o.comparison)
	}
	return o, nil
}

func (o others) start(ctx context.Context) (await, stop func()) {
	if o.comparison == nil {
		return o.Start(ctx), func() {}
	}
	return o.Start(ctx), o.comparison.Start()
}
