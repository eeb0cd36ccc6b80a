package asg

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/aws/internal/account"
	"github.com/davit/davit/provider/aws/internal/instance"
)

// Remove terminates instances one by one, and lowers the desired capacity with each.
func (p *Provider) Remove(ctx context.Context, name string, machines []provider.Machine) error {
	return p.write(ctx, name, func(g group) error {
		doomed, err := p.removable(ctx, g, machines)
		units := capacityOf(doomed)
		switch {
		case err != nil || len(doomed) == 0:
			return err
		case g.noRemoval() != "":
			return fmt.Errorf("%w: %s", provider.ErrRefused, g.noRemoval())
		case g.size()-units < g.floor:
			return fmt.Errorf("%w: removing %d of %d would take %s below its minimum of %d", provider.ErrRefused, units, g.size(), name, g.floor)
		}
		if g.weighted() {
			defer p.guard(name)
		}
		return p.terminate(ctx, g, doomed)
	})
}

// terminate never takes the desired capacity below the machines that stay, of which AWS would then
// pick one. A group can hold more than is desired, by weight or while AWS replaces a machine.
func (p *Provider) terminate(ctx context.Context, g group, doomed []types.Instance) error {
	held, weighted, done := g.held(), g.weighted(), 0
	for _, in := range doomed {
		id, weight := aws.ToString(in.InstanceId), weightOf(in.WeightedCapacity)
		held -= weight
		left := max(g.desired-weight, min(g.desired, held), g.floor)
		decrement, expected := left == g.desired-weight, g.desired
		if decrement {
			expected = left
		}
		retries := retryThrottles
		if done == 0 {
			retries = noRetries // Nothing has gone yet, so the caller can choose when to come back.
		}
		_, err := p.client.TerminateInstanceInAutoScalingGroup(ctx, &autoscaling.TerminateInstanceInAutoScalingGroupInput{
			InstanceId: &id, ShouldDecrementDesiredCapacity: &decrement,
		}, retries)
		switch {
		case account.HasCode(err, "ValidationError") && strings.Contains(strings.ToLower(err.Error()), "no managed instance found"):
			continue
		case err != nil && done == 0:
			return p.failed(g.name, expected, err)
		case err != nil:
			return afterWrite(fmt.Sprintf("terminating %s after %d others", id, done), p.failed(g.name, expected, err))
		}
		p.ledger.resized(g.name, g.desired, expected, id)
		g.desired = expected
		// AWS does not document whether it decrements by the weight or by one.
		if weighted {
			if _, err := p.setSize(ctx, g, left, retryThrottles); err != nil {
				return afterWrite("lowering the desired capacity after terminating "+id, err)
			}
		}
		g.desired = left
		done++
	}
	return nil
}

// removable returns the machines that still take up the group's capacity, or an error if any is not
// the group's to remove. AWS terminates an instance in whichever group has it by then, so it is
// asked about each one, and must agree with the group's listing.
func (p *Provider) removable(ctx context.Context, g group, machines []provider.Machine) ([]types.Instance, error) {
	var ids []string
	for _, m := range machines {
		id, err := instance.ParseID(m.ID)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", provider.ErrRefused, err)
		}
		if in, _ := g.find(id.Instance); !g.terminated[id.Instance] && !terminating(in.LifecycleState) && !slices.Contains(ids, id.Instance) {
			ids = append(ids, id.Instance)
		}
	}
	places, err := p.locate(ctx, g, ids)
	if err != nil {
		return nil, err
	}
	var doomed []types.Instance
	var vanished []string
	for _, id := range ids {
		in, listed := g.find(id)
		switch place, found := places[id]; {
		case !found && !listed:
			vanished = append(vanished, id)
		case found && place.group != g.name:
			return nil, fmt.Errorf("%w: %s belongs to %s, not %s", provider.ErrRefused, id, place.group, g.name)
		case setAside(place.state):
			return nil, fmt.Errorf("%w: %s is in state %s", provider.ErrRefused, id, place.state)
		case terminating(place.state):
		case !found || !listed || setAside(in.LifecycleState):
			return nil, fmt.Errorf("%w: %s has just joined or left %s", provider.ErrConflict, id, g.name)
		default:
			doomed = append(doomed, in)
		}
	}
	return doomed, p.checkNotDetached(ctx, g.name, vanished)
}

// place is where an instance stands with Auto Scaling.
type place struct {
	group string
	state types.LifecycleState
}

// locate leaves out the instances that are in no group.
func (p *Provider) locate(ctx context.Context, g group, ids []string) (map[string]place, error) {
	places := map[string]place{}
	for chunk := range slices.Chunk(ids, 50) {
		pager := autoscaling.NewDescribeAutoScalingInstancesPaginator(p.client, &autoscaling.DescribeAutoScalingInstancesInput{InstanceIds: chunk})
		found, err := account.All(ctx, pager, func(page *autoscaling.DescribeAutoScalingInstancesOutput) []types.AutoScalingInstanceDetails {
			return page.AutoScalingInstances
		})
		if account.Denied(err) {
			p.notices.Warn("Without autoscaling:DescribeAutoScalingInstances, only a group's own listing confirms that a machine is still in it")
			return g.locate(ids)
		}
		if err != nil {
			return nil, classify(err)
		}
		for _, in := range found {
			places[aws.ToString(in.InstanceId)] = place{aws.ToString(in.AutoScalingGroupName), types.LifecycleState(aws.ToString(in.LifecycleState))}
		}
	}
	return places, nil
}

func (g group) locate(ids []string) (map[string]place, error) {
	places := map[string]place{}
	for _, id := range ids {
		in, listed := g.find(id)
		if !listed {
			return nil, fmt.Errorf("%w: %s does not list %s", provider.ErrRefused, g.name, id)
		}
		places[id] = place{g.name, in.LifecycleState}
	}
	return places, nil
}

// checkNotDetached tells instances that are gone from those that run on outside any group, whose
// nodes must be given back. Only the scaling activities show the difference without EC2's permissions.
func (p *Provider) checkNotDetached(ctx context.Context, name string, ids []string) error {
	if len(ids) == 0 {
		return nil
	}
	activities, _, err := p.activities(ctx, name)
	if err != nil && !account.Denied(err) {
		return classify(err)
	}
	for _, id := range ids {
		last := slices.IndexFunc(activities, func(a types.Activity) bool { return instanceInText.FindString(aws.ToString(a.Description)) == id })
		if last >= 0 && strings.HasPrefix(aws.ToString(activities[last].Description), "Detaching") {
			return fmt.Errorf("%w: %s was detached from %s", provider.ErrRefused, id, name)
		}
	}
	return nil
}
