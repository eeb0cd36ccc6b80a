package aws_test

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// detachFrom takes an instance out of a group, and leaves it running.
func (s *sky) detachFrom(group string) func(context.Context, string) (func() bool, error) {
	return func(ctx context.Context, id string) (runs func() bool, err error) {
		_, err = s.asg.DetachInstances(ctx, &autoscaling.DetachInstancesInput{
			AutoScalingGroupName: &group, InstanceIds: []string{id}, ShouldDecrementDesiredCapacity: new(true),
		})
		return func() bool {
			out := must(s.ec2.DescribeInstances(ctx, &ec2.DescribeInstancesInput{InstanceIds: []string{id}}))
			return out.Reservations[0].Instances[0].State.Name == ec2types.InstanceStateNameRunning
		}, err
	}
}
