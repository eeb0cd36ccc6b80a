package asg

import (
	"context"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/davit/davit/provider"
)

const (
	// AWS keeps retrying a failed launch, so an older failure says nothing about the present target.
	failureLife = 15 * time.Minute
	// Launches that begin this close together are one attempt, of which part may fail.
	attemptSpread = 10 * time.Second
)

// causes recognise failed launches. AWS reports them as prose, often without the code.
var causes = []struct {
	code, phrase  string
	outOfCapacity bool
}{
	{"InsufficientFreeAddressesInSubnet", "not enough free addresses", true},
	{"InsufficientInstanceCapacity", "do not have sufficient", true},
	{"UnfulfillableCapacity", "no spot capacity available", true},
	{"SpotMaxPriceTooLow", "lower than the minimum required spot", true},
	{"ReservationCapacityExceeded", "reservation does not have sufficient", true},
	{"VcpuLimitExceeded", "current vcpu limit", true},
	{"InstanceLimitExceeded", "quota allows for", true},
	{"MaxSpotInstanceCountExceeded", "max spot instance count exceeded", true},
	{"MaxFleetCountExceeded", "maximum number of fleets", true},
	{"InvalidFleetConfiguration", "fleet configuration is not valid", false},
	{"Unsupported", "is not supported", false},
}

func explain(message string) *provider.Failure {
	lower := strings.ToLower(message)
	for _, c := range causes {
		if strings.Contains(message, c.code) || strings.Contains(lower, c.phrase) {
			return &provider.Failure{Code: c.code, Message: message, OutOfCapacity: c.outOfCapacity}
		}
	}
	return &provider.Failure{Code: "LaunchFailed", Message: message}
}

// failure says why the target is unfilled, if AWS has said. A full group costs no call.
func (p *Provider) failure(ctx context.Context, g group) *provider.Failure {
	if g.filled() >= g.target {
		return nil
	}
	if g.suspended("Launch") {
		return &provider.Failure{Code: "LaunchSuspended", Message: "the group's Launch process is suspended"}
	}
	out, err := p.client.DescribeScalingActivities(ctx, &autoscaling.DescribeScalingActivitiesInput{
		AutoScalingGroupName: &g.name, MaxRecords: aws.Int32(100),
	})
	if err != nil {
		p.notices.Warn("Cannot read scaling activities; while that lasts, a failed launch is only noticed after --max-node-provision-time", "group", g.name, "error", err)
		return nil
	}
	failed := latestFailure(out.Activities)
	if failed == nil || time.Since(*failed.StartTime) > failureLife || !p.ledger.current(g.name, *failed.StartTime) {
		return nil
	}
	return explain(aws.ToString(failed.StatusMessage))
}

// latestFailure returns the newest failed launch, unless a later attempt has fared better.
func latestFailure(activities []types.Activity) *types.Activity {
	var failed *types.Activity
	var progress time.Time
	for _, a := range activities {
		if a.StartTime == nil || !strings.HasPrefix(aws.ToString(a.Description), "Launching") {
			continue
		}
		if a.StatusCode != types.ScalingActivityStatusCodeFailed && a.StatusCode != types.ScalingActivityStatusCodeCancelled {
			if a.StartTime.After(progress) {
				progress = *a.StartTime
			}
		} else if failed == nil || a.StartTime.After(*failed.StartTime) {
			failed = &a
		}
	}
	if failed == nil || progress.After(failed.StartTime.Add(attemptSpread)) {
		return nil
	}
	return failed
}
