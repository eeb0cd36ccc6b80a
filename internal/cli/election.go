package cli

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/davit/davit/internal/flags"
)

// whileLeading waits for Cluster Autoscaler's lease and then calls lead. The lease is renewed until
// lead has returned, even after ctx ends, and is then given up. If the lease is lost, whileLeading
// returns at once, and the caller must end the process.
func (p *program) whileLeading(ctx context.Context, s *flags.Settings, lead func(context.Context) error) error {
	lock, err := p.newLock(ctx, s)
	if err != nil {
		return err
	}
	won, stopped := make(chan struct{}), make(chan struct{})
	// The library's own release is off: it would also run on a lost lease, before we hear of the loss.
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: lock, LeaseDuration: s.Election.LeaseDuration, RenewDeadline: s.Election.RenewDeadline, RetryPeriod: s.Election.RetryPeriod,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(context.Context) { close(won) },
			OnStoppedLeading: func() { close(stopped) },
			OnNewLeader: func(holder string) {
				if holder != "" && holder != lock.Identity() {
					p.log.Info("standing by", "lease", lock.Describe(), "leader", holder)
				}
			},
		},
	})
	if err != nil {
		return err
	}
	election, resign := context.WithCancel(context.WithoutCancel(ctx))
	defer resign()
	go elector.Run(election)

	select {
	case <-ctx.Done():
	case <-won:
		p.log.Info("leading", "lease", lock.Describe(), "identity", lock.Identity())
		term, abort := context.WithCancel(ctx)
		defer abort()
		done := make(chan error, 1)
		go func() { done <- lead(term) }()
		select {
		case <-stopped:
			return fmt.Errorf("lost the lease %s", lock.Describe())
		case err = <-done:
		}
	}
	resign()
	<-stopped
	if err := release(lock); err != nil {
		p.log.Warn("the lease was not given up, so a standby must wait for it to expire", "err", err)
	}
	return err
}

func (p *program) newLock(ctx context.Context, s *flags.Settings) (*resourcelock.LeaseLock, error) {
	// One hung request must leave time for another before the deadline.
	client, err := p.sideClient(s, 10, max(time.Second, s.Election.RenewDeadline/2))
	if err != nil {
		return nil, err
	}
	host, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	lock := &resourcelock.LeaseLock{
		LeaseMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: s.Election.Lease},
		Client:    client.CoordinationV1(),
		// Under the bare hostname, two processes on one host's network would both lead.
		LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + strings.ToLower(rand.Text()[:8])},
	}
	// Without this, a replica that can never lead would pass for a healthy standby.
	if _, _, err := lock.Get(ctx); apierrors.IsForbidden(err) {
		return nil, fmt.Errorf("reading the lease: %w", err)
	}
	return lock, nil
}

// release lets a standby take over at once. The update fails if anyone wrote since the read.
func release(lock *resourcelock.LeaseLock) error {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	record, _, err := lock.Get(ctx)
	if err != nil || record.HolderIdentity != lock.Identity() {
		return err
	}
	record.HolderIdentity, record.LeaseDurationSeconds, record.RenewTime = "", 1, metav1.Now()
	return lock.Update(ctx, *record)
}
