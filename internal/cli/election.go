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

	"github.com/davit/davit/internal/controller"
	"github.com/davit/davit/internal/flags"
	"github.com/davit/davit/internal/standby"
)

// whileLeading stands by until it has Cluster Autoscaler's lease, and then calls lead. The lease is
// renewed until lead has returned, even after ctx ends, and is then given up. If the lease is lost,
// whileLeading returns at once, and the caller must end the process.
func (p *program) whileLeading(ctx context.Context, s *flags.Settings, proof standby.Config, lead func(context.Context) error) error {
	lock, err := p.newLock(s)
	if err != nil {
		return err
	}
	record, _, err := lock.Get(ctx)
	if apierrors.IsForbidden(err) {
		return fmt.Errorf("reading the lease: %w", err)
	}
	// Beside a leader, a faulty set-up need not end the process: its metrics then tell of it.
	proof.Patient = err == nil && record.HolderIdentity != ""
	proof.Permissions = append(proof.Permissions, controller.LeasePermissions(s.Namespace, s.Election.Lease, !apierrors.IsNotFound(err))...)
	replica := standby.New(proof)
	won, stopped := make(chan struct{}), make(chan struct{})
	// The library's own release is off: it would also run on a lost lease, before we hear of the loss.
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock:          &provenLock{LeaseLock: lock, standby: replica},
		LeaseDuration: s.Election.LeaseDuration, RenewDeadline: s.Election.RenewDeadline, RetryPeriod: s.Election.RetryPeriod,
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

	err = replica.During(ctx, func(ctx context.Context) error {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-won:
			return nil
		}
	})
	if err == nil {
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

func (p *program) newLock(s *flags.Settings) (*resourcelock.LeaseLock, error) {
	// One hung request must leave time for another before the deadline.
	client, err := p.sideClient(s, 10, max(time.Second, s.Election.RenewDeadline/2))
	if err != nil {
		return nil, err
	}
	host, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	return &resourcelock.LeaseLock{
		LeaseMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: s.Election.Lease},
		Client:    client.CoordinationV1(),
		// Under the bare hostname, two processes on one host's network would both lead.
		LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + strings.ToLower(rand.Text()[:8])},
	}, nil
}

// provenLock holds a claim to the lease back until the standby has just proved itself. If another
// replica has taken the lease meanwhile, the claim fails as a conflict. Renewals wait for nothing.
type provenLock struct {
	*resourcelock.LeaseLock
	standby *standby.Standby
	held    bool
}

func (l *provenLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, record, l.LeaseLock.Create)
}

func (l *provenLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, record, l.LeaseLock.Update)
}

func (l *provenLock) write(ctx context.Context, record resourcelock.LeaderElectionRecord, send func(context.Context, resourcelock.LeaderElectionRecord) error) error {
	if l.held {
		return send(ctx, record)
	}
	if err := l.standby.Await(ctx); err != nil {
		return err
	}
	record.AcquireTime, record.RenewTime = metav1.Now(), metav1.Now()
	err := send(ctx, record)
	l.held = err == nil
	return err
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
