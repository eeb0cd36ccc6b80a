// Package standby proves, with reads only, that a replica would be able to lead.
package standby

import (
	"context"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/davit/davit/internal/controller"
	"github.com/davit/davit/internal/telemetry"
	"github.com/davit/davit/provider"
)

const (
	// scansPerProof keeps a standby's calls to the cloud at a fraction of the leader's.
	scansPerProof = 6
	longestRetry  = 10 * time.Second
)

// Config is what a [Standby] works with.
type Config struct {
	// Client is asked about the Permissions, so it must be free to post without the lease.
	Client      kubernetes.Interface
	Permissions []controller.Permission
	// Open opens the provider read-only, from the file CloudConfig if there is one.
	Open        func(context.Context) (provider.Provider, error)
	CloudConfig string
	// LeaderHasGroups says whether a working autoscaler sees any node group.
	LeaderHasGroups func(context.Context) bool
	// Report is given the outcome of each proof, which is nil if it passed.
	Report       func(*telemetry.Obstacle)
	ScanInterval time.Duration
	// Patient waits for a faulty set-up to be mended, where it would else give up at the start.
	Patient bool
}

// Standby is a replica that does not lead yet.
type Standby struct {
	prover
	// asks carries channels that are closed when a proof passes.
	asks chan chan struct{}
}

// New returns a standby that has proved nothing.
func New(config Config) *Standby {
	return &Standby{prover: prover{Config: config}, asks: make(chan chan struct{})}
}

// During makes proofs for as long as wait runs, and returns its error, or a fault of the set-up.
func (s *Standby) During(ctx context.Context, wait func(context.Context) error) error {
	ctx, end := context.WithCancel(ctx)
	defer end()
	defer s.close()
	waited := make(chan error, 1)
	go func() {
		defer end()
		waited <- wait(ctx)
	}()
	if err := s.keepProving(ctx); err != nil {
		return err
	}
	return <-waited
}

// Await returns once a proof passes, which it asks for at once: an earlier one may be out of date.
// It is for one caller at a time, within [Standby.During].
func (s *Standby) Await(ctx context.Context) error {
	passed := make(chan struct{})
	for asks := s.asks; ; asks = nil {
		select {
		case asks <- passed:
		case <-passed:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *Standby) keepProving(ctx context.Context) error {
	var asked chan struct{}
	var retry time.Duration
	for patient := s.Patient; ; {
		obstacle := s.prove(ctx)
		pause := scansPerProof * s.ScanInterval
		switch {
		case ctx.Err() != nil:
			return nil
		case obstacle != nil && obstacle.Source == telemetry.SetUp && !patient:
			return obstacle.Err
		case obstacle != nil:
			retry = min(max(2*retry, time.Second), s.ScanInterval, longestRetry)
			pause = retry
		}
		s.Report(obstacle)
		if obstacle == nil {
			s.answer(asked)
			asked, retry, patient = nil, 0, true
		}
		select {
		case <-ctx.Done():
			return nil
		case asked = <-s.asks:
		case <-time.After(pause):
		}
	}
}

// answer tells of a proof that has passed, whether it was asked for before it began or while it ran.
func (s *Standby) answer(asked chan struct{}) {
	select {
	case asked = <-s.asks:
	default:
	}
	if asked != nil {
		close(asked)
	}
}
