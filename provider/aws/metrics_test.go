package aws_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/component-base/metrics/legacyregistry"

	_ "github.com/davit/davit/provider/aws/cloud"
)

// counts gives each series' count, by its name and label values.
func counts(gatherer prometheus.Gatherer) map[string]float64 {
	all := map[string]float64{}
	for _, family := range must(gatherer.Gather()) {
		for _, metric := range family.Metric {
			key := family.GetName()
			for _, label := range metric.Label {
				key += fmt.Sprintf(" %s=%s", label.GetName(), label.GetValue())
			}
			all[key] = metric.GetCounter().GetValue() + float64(metric.GetHistogram().GetSampleCount())
		}
	}
	return all
}

// The metrics are the process's, so this test runs alone.
func TestCallsAreMeasuredUnderThePeersNames(t *testing.T) {
	s := newSky(t)
	s.addGroup("g", 0)
	p, autoscaler := s.provider(), prometheus.NewRegistry()
	autoscaler.MustRegister(p.(prometheus.Collector))
	before := counts(autoscaler)

	s.once("DescribeAutoScalingGroups", refuse("Throttling"))
	s.once(setSize, refuse("Throttling"))
	wantError(t, p.Grow(t.Context(), "g", 0, 1), "Throttling")
	s.once(setSize, refuse("AccessDenied"))
	wantError(t, p.Grow(t.Context(), "g", 0, 1), "AccessDenied")
	s.once(setSize, func(call) reply { return reply{} })
	wantUnknownOutcome(t, p.Grow(t.Context(), "g", 0, 1))

	const stock, cloud = "cluster_autoscaler_aws_request_duration_seconds ", "cloudprovider_aws_api_"
	after, controller := counts(autoscaler), counts(legacyregistry.DefaultGatherer)
	for series, want := range map[string]float64{
		stock + "endpoint=DescribeAutoScalingGroupsPages status=success":                                                      3,
		stock + "endpoint=SetDesiredCapacity status=Throttling":                                                               1,
		stock + "endpoint=SetDesiredCapacity status=error":                                                                    1,
		cloud + "request_duration_seconds request=describe_auto_scaling_groups":                                               3,
		cloud + "request_errors request=describe_auto_scaling_groups":                                                         0,
		cloud + "request_errors request=set_desired_capacity":                                                                 3,
		cloud + "throttled_requests_total operation_name=DescribeAutoScalingGroups":                                           1,
		cloud + "response_status_total error_type=throttle operation=SetDesiredCapacity service=Auto Scaling status_code=400": 1,
		cloud + "response_status_total error_type=other operation=SetDesiredCapacity service=Auto Scaling status_code=400":    1,
	} {
		if got := after[series] - before[series]; got != want {
			t.Errorf("%s rose by %v, want %v", series, got, want)
		}
		if strings.HasPrefix(series, cloud) && controller[series] != after[series] {
			t.Errorf("the cloud controller has %v for %s", controller[series], series)
		}
	}
}
