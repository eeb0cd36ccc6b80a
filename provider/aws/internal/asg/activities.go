package asg

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/smithy-go/middleware"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/aws/internal/account"
)

const (
	// AWS keeps retrying a failed launch, so an older activity says nothing about the present target.
	activityLife = 15 * time.Minute
	// Launches that begin this close together are one attempt, as when AWS moves on to another zone.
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

// failure says why the target is unfilled, once AWS has said and its attempt is over. A full group
// costs no call.
func (p *Provider) failure(ctx context.Context, g group) *provider.Failure {
	if g.unfilled() == 0 {
		return nil
	}
	if g.suspended("Launch") {
		return &provider.Failure{Code: "LaunchSuspended", Message: "the group's Launch process is suspended"}
	}
	a, err := p.attempt(ctx, g)
	if err != nil {
		p.notices.Warn("Cannot read scaling activities; while that lasts, a failed launch is only noticed after --max-node-provision-time", "group", g.name, "error", err)
	}
	if a.underWay {
		return nil
	}
	return a.failure
}

// attempt is how AWS is getting on with a group's present shortfall.
type attempt struct {
	// underWay means that machines may yet come of it, beyond those that the group lists.
	underWay bool
	// failure is the newest, unless a later attempt has fared better.
	failure *provider.Failure
}

func (p *Provider) attempt(ctx context.Context, g group) (attempt, error) {
	activities, now, err := p.activities(ctx, g.name)
	if err != nil {
		return attempt{}, err
	}
	var a attempt
	var failed []types.Activity
	var lastFailure, lastProgress time.Time
	for _, activity := range activities {
		text, began := aws.ToString(activity.Description), aws.ToTime(activity.StartTime)
		switch {
		case !strings.HasPrefix(text, "Launching"), strings.Contains(text, "into warm pool"), now.Sub(began) > activityLife:
		case activity.StatusCode == types.ScalingActivityStatusCodeFailed, activity.StatusCode == types.ScalingActivityStatusCodeCancelled:
			failed, lastFailure = append(failed, activity), later(lastFailure, began)
		default:
			lastProgress = later(lastProgress, began)
			a.underWay = a.underWay || g.awaits(activity, now)
		}
	}
	from := p.ledger.countsFrom(g.name, lastFailure, lastProgress)
	failed = slices.DeleteFunc(failed, func(f types.Activity) bool { return !f.StartTime.After(from) })
	if len(failed) == 0 {
		return a, nil
	}
	slices.SortFunc(failed, func(x, y types.Activity) int { return x.StartTime.Compare(*y.StartTime) })
	// The first failure counts here, so that quick retries cannot put off the verdict for ever.
	a.underWay = a.underWay || now.Sub(*failed[0].StartTime) < attemptSpread
	if lastProgress.Sub(lastFailure) <= attemptSpread {
		a.failure = explain(aws.ToString(failed[len(failed)-1].StatusMessage))
	}
	return a, nil
}

// checkSettled returns a conflict while an attempt is under way. A role that may not ask does without.
func (p *Provider) checkSettled(ctx context.Context, g group) error {
	switch a, err := p.attempt(ctx, g); {
	case err != nil && !account.Denied(err):
		return classify(err)
	case a.underWay:
		return fmt.Errorf("%w: AWS is still launching machines for %s", provider.ErrConflict, g.name)
	}
	return nil
}

var instanceInText = regexp.MustCompile(`\bi-[0-9a-f]+\b`)

// awaits reports whether a launch that has not failed may add an instance that g does not list.
func (g group) awaits(launch types.Activity, now time.Time) bool {
	id := instanceInText.FindString(aws.ToString(launch.Description))
	if _, listed := g.find(id); listed || g.terminated[id] {
		return false
	}
	return launch.StatusCode != types.ScalingActivityStatusCodeSuccessful || now.Sub(aws.ToTime(launch.EndTime)) < readLag
}

// activities returns a group's last hundred, the newest first, and the time by AWS's clock.
func (p *Provider) activities(ctx context.Context, name string) ([]types.Activity, time.Time, error) {
	out, err := p.client.DescribeScalingActivities(ctx, &autoscaling.DescribeScalingActivitiesInput{
		AutoScalingGroupName: &name, MaxRecords: aws.Int32(100),
	})
	if err != nil {
		return nil, time.Time{}, err
	}
	return out.Activities, serverTime(out.ResultMetadata), nil
}

func serverTime(reply middleware.Metadata) time.Time {
	if at, ok := awsmiddleware.GetServerTime(reply); ok {
		return at
	}
	return time.Now()
}
