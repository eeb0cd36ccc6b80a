package asg

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/aws/internal/account"
	"github.com/davit/davit/provider/aws/internal/instance"
)

// Grow raises the desired capacity.
func (p *Provider) Grow(ctx context.Context, name string, from, to int) error {
	g, err := p.readToWrite(ctx, name)
	switch {
	case err != nil:
		return err
	case to <= from || to > g.max:
		return fmt.Errorf("%w: %s cannot grow from %d to %d, with a maximum of %d", provider.ErrRefused, name, from, to, g.max)
	case g.suspended("Launch"):
		return fmt.Errorf("%w: the Launch process of %s is suspended", provider.ErrRefused, name)
	case g.target != from:
		return fmt.Errorf("%w: the target of %s is %d, not %d", provider.ErrConflict, name, g.target, from)
	case int(aws.ToInt32(g.DesiredCapacity)) > to:
		// Probably a read that lags; but if it does not, this write would shrink the group.
		return fmt.Errorf("%w: AWS still gives the target of %s as %d", provider.ErrConflict, name, *g.DesiredCapacity)
	}
	at, err := p.setSize(ctx, name, from, to)
	if err == nil {
		p.ledger.grown(name, at)
	}
	return err
}

// Withdraw lowers the desired capacity. AWS picks its own victims if there are more instances than
// that, so those still starting count too.
func (p *Provider) Withdraw(ctx context.Context, name string, from, to int) error {
	g, err := p.readToWrite(ctx, name)
	switch {
	case err != nil:
		return err
	case to >= from || to < 0:
		return fmt.Errorf("%w: %s cannot shrink from %d to %d", provider.ErrRefused, name, from, to)
	case g.target != from || g.filled() > to:
		return fmt.Errorf("%w: %s has a target of %d and %d instances", provider.ErrConflict, name, g.target, g.filled())
	case to < g.min:
		return fmt.Errorf("%w: the minimum of %s is %d", provider.ErrRefused, name, g.min)
	}
	_, err = p.setSize(ctx, name, from, to)
	if typed(err) {
		return err
	}
	return errors.Join(err, p.keepLateLaunches(ctx, name, from, to))
}

// keepLateLaunches undoes as much of a withdrawal as launches overtook, before AWS acts on the surplus.
func (p *Provider) keepLateLaunches(ctx context.Context, name string, from, to int) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	g, err := p.read(ctx, name)
	if err != nil {
		return afterWrite("checking "+name+" for late launches", err)
	}
	if g.target != to || g.filled() <= to {
		return nil
	}
	restored := min(g.filled(), from)
	if _, err := p.setSize(ctx, name, to, restored, retryThrottles); err != nil {
		return afterWrite("restoring the target of "+name, err)
	}
	if restored == from {
		return fmt.Errorf("%w: %s filled up during the withdrawal, which was undone", provider.ErrConflict, name)
	}
	return fmt.Errorf("a machine of %s launched during the withdrawal, so its target is %d, not %d", name, restored, to)
}

// Remove terminates instances, each with a call that also lowers the desired capacity.
func (p *Provider) Remove(ctx context.Context, name string, machines []provider.Machine) error {
	g, err := p.readToWrite(ctx, name)
	if err != nil {
		return err
	}
	ids, err := p.removable(ctx, g, machines)
	switch {
	case err != nil || len(ids) == 0:
		return err
	case g.noRemoval() != "":
		return fmt.Errorf("%w: %s", provider.ErrRefused, g.noRemoval())
	case g.target-len(ids) < g.min:
		return fmt.Errorf("%w: removing %d of %d would take %s below its minimum of %d", provider.ErrRefused, len(ids), g.target, name, g.min)
	}
	target := g.target
	for _, id := range ids {
		retries := retryThrottles
		if target == g.target {
			retries = noRetries // Nothing is written yet, so the caller can choose when to come back.
		}
		_, err := p.client.TerminateInstanceInAutoScalingGroup(ctx, &autoscaling.TerminateInstanceInAutoScalingGroupInput{
			InstanceId: &id, ShouldDecrementDesiredCapacity: aws.Bool(true),
		}, retries)
		if account.HasCode(err, "ValidationError") && strings.Contains(strings.ToLower(err.Error()), "no managed instance found") {
			continue
		}
		if err = p.outcome(name, err); err != nil {
			if target == g.target {
				return err
			}
			return afterWrite(fmt.Sprintf("terminating %s after %d others", id, g.target-target), err)
		}
		p.ledger.resized(name, target, target-1, id)
		target--
	}
	return nil
}

// removable returns the ids of the machines that still take up the group's target.
func (p *Provider) removable(ctx context.Context, g group, machines []provider.Machine) ([]string, error) {
	states := map[string]provider.State{}
	for _, in := range g.instances() {
		states[in.ID] = in.State
	}
	var ids, unlisted []string
	for _, m := range machines {
		id, err := instance.ParseID(m.ID)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", provider.ErrRefused, err)
		}
		if state, listed := states[id.Instance]; !listed && !g.terminated[id.Instance] {
			unlisted = append(unlisted, id.Instance)
		} else if listed && state != provider.Deleting && !slices.Contains(ids, id.Instance) {
			ids = append(ids, id.Instance)
		}
	}
	return ids, p.checkGone(ctx, g.name, unlisted)
}

// checkGone tells instances that have gone from those that are not the group's to remove.
func (p *Provider) checkGone(ctx context.Context, name string, ids []string) error {
	for chunk := range slices.Chunk(ids, 50) {
		pager := autoscaling.NewDescribeAutoScalingInstancesPaginator(p.client, &autoscaling.DescribeAutoScalingInstancesInput{InstanceIds: chunk})
		found, err := account.All(ctx, pager, func(page *autoscaling.DescribeAutoScalingInstancesOutput) []types.AutoScalingInstanceDetails {
			return page.AutoScalingInstances
		})
		if err != nil {
			return classify(err)
		}
		for _, in := range found {
			id, owner, state := aws.ToString(in.InstanceId), aws.ToString(in.AutoScalingGroupName), aws.ToString(in.LifecycleState)
			switch {
			case owner != name:
				return fmt.Errorf("%w: %s belongs to %s, not %s", provider.ErrRefused, id, owner, name)
			case setAside(types.LifecycleState(state)):
				return fmt.Errorf("%w: %s is in state %s", provider.ErrRefused, id, state)
			case !strings.HasPrefix(state, "Terminat"):
				return fmt.Errorf("%w: %s has just joined %s", provider.ErrConflict, id, name)
			}
		}
	}
	return nil
}

func (p *Provider) readToWrite(ctx context.Context, name string) (group, error) {
	if p.readOnly {
		return group{}, fmt.Errorf("%w: the provider is read-only", provider.ErrRefused)
	}
	if err := p.ledger.settle(ctx, name); err != nil {
		return group{}, err
	}
	g, err := p.read(ctx, name)
	if err != nil {
		return group{}, err
	}
	if err := g.unsupported(); err != nil {
		return group{}, fmt.Errorf("%w: %s: %w", provider.ErrRefused, name, err)
	}
	return g, nil
}

// setSize writes the desired capacity, and returns the time by AWS's clock.
func (p *Provider) setSize(ctx context.Context, name string, from, to int, options ...func(*autoscaling.Options)) (time.Time, error) {
	out, err := p.client.SetDesiredCapacity(ctx, &autoscaling.SetDesiredCapacityInput{
		AutoScalingGroupName: &name, DesiredCapacity: aws.Int32(int32(to)), HonorCooldown: aws.Bool(false),
	}, slices.Insert(options, 0, noRetries)...)
	if err != nil {
		return time.Time{}, p.outcome(name, err)
	}
	p.ledger.resized(name, from, to)
	if at, ok := awsmiddleware.GetServerTime(out.ResultMetadata); ok {
		return at, nil
	}
	return time.Now(), nil
}

// noRetries is for writes: AWS has no token that would make a second copy harmless.
func noRetries(o *autoscaling.Options) {
	o.Retryer = aws.NopRetryer{}
}

// retryThrottles resends a write only when AWS has said that it did not act on it.
func retryThrottles(o *autoscaling.Options) {
	o.Retryer = retry.NewStandard(func(s *retry.StandardOptions) {
		s.MaxAttempts = 5
		s.Retryables = []retry.IsErrorRetryable{retry.RetryableErrorCode{Codes: retry.DefaultThrottleErrorCodes}}
	})
}

// outcome types a write's error, and notes when the write may have landed all the same.
func (p *Provider) outcome(name string, err error) error {
	if err = classify(err); err != nil && !typed(err) {
		p.ledger.doubt(name)
	}
	return err
}

// classify types the answers with which AWS promises that it did nothing.
func classify(err error) error {
	switch {
	case account.Throttled(err), account.HasCode(err, "ScalingActivityInProgress", "ResourceContention"):
		return fmt.Errorf("%w: %w", provider.ErrThrottled, err)
	case account.Denied(err), account.HasCode(err, "ValidationError"):
		return fmt.Errorf("%w: %w", provider.ErrRefused, err)
	}
	return err
}

func typed(err error) bool {
	return errors.Is(err, provider.ErrThrottled) || errors.Is(err, provider.ErrRefused)
}

// afterWrite drops an error's type, which would promise that nothing was written.
func afterWrite(doing string, err error) error {
	return errors.New(doing + ": " + err.Error())
}
