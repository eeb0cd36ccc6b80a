package asg

import (
	"context"
	"errors"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/davit/davit/provider"
)

const (
	// AWS takes some seconds to act on a surplus.
	guardInterval = 2 * time.Second
	longestGuard  = 10 * time.Minute
)

// mayOvershoot reports whether a launch could leave a surplus as large as one of the machines.
func (g group) mayOvershoot() bool {
	lightest, heaviest := g.weights()
	for _, in := range g.live() {
		lightest = min(lightest, weightOf(in.WeightedCapacity))
	}
	return heaviest > lightest
}

// guard follows a write that may leave a group with more capacity than is desired: a lowering
// that a launch overtakes, or an order that a heavy machine fills. AWS would terminate machines of
// its own choice, undrained, so the desired capacity is raised to cover them. The caller has the
// group's turn.
func (p *Provider) guard(name string) {
	ctx, stop := context.WithTimeout(p.life, longestGuard)
	p.ledger.with(name, func(e *entry) {
		e.stopGuard()
		e.stopGuard = stop
	})
	p.guards.Go(func() {
		defer stop()
		p.watch(ctx, name)
	})
}

// watch goes on until reads have caught up with the write, and one shows that no launch is unfinished.
func (p *Provider) watch(ctx context.Context, name string) {
	for caughtUp := time.Now().Add(readLag); ctx.Err() == nil; {
		var lastLook bool
		err := p.write(ctx, name, func(g group) error {
			if g.mayOvershoot() && g.unfilled() > 0 {
				caughtUp = time.Now().Add(readLag)
			}
			lastLook = !g.readAt.Before(caughtUp)
			if err := p.coverSurplus(ctx, g); err != nil || !lastLook {
				return err
			}
			return p.checkSettled(ctx, g)
		})
		if err != nil && ctx.Err() == nil && !errors.Is(err, provider.ErrConflict) {
			p.notices.Warn("Cannot check the group for machines beyond its desired capacity, which AWS may terminate undrained", "group", name, "error", err)
		}
		if err == nil && lastLook || errors.Is(err, provider.ErrRefused) && time.Now().After(caughtUp) {
			return
		}
		select {
		case <-time.After(guardInterval):
		case <-ctx.Done():
		}
	}
}

// coverSurplus leaves a size that someone else has set.
func (p *Provider) coverSurplus(ctx context.Context, g group) error {
	covering := min(g.held(), int(aws.ToInt32(g.MaxSize)))
	if covering <= g.desired || !p.ledger.ours(g) {
		return nil
	}
	_, err := p.resize(ctx, g, covering)
	if err == nil {
		p.notices.Log.Info("Raised the desired capacity to cover the machines that have launched", "group", g.name, "from", g.desired, "to", covering)
	}
	return err
}

// Close gives the guards of recent writes time to finish.
func (p *Provider) Close() error {
	done := make(chan struct{})
	go func() {
		p.guards.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(readLag):
	}
	return nil
}
