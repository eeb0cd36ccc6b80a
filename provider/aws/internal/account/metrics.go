package account

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"
	"github.com/prometheus/client_golang/prometheus"
)

// The names, labels and buckets are those of cloud-provider-aws and Cluster Autoscaler, so that
// dashboards and alerts keep working.
var (
	durations = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "cloudprovider_aws_api_request_duration_seconds", Help: "Time taken by calls to AWS that succeeded, retries included.",
	}, []string{"request"})
	failures = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "cloudprovider_aws_api_request_errors", Help: "Calls to AWS that failed.",
	}, []string{"request"})
	statuses = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "cloudprovider_aws_api_response_status_total", Help: "Calls to AWS that ended with an HTTP status of 400 or more.",
	}, []string{"service", "operation", "status_code", "error_type"})
	throttles = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "cloudprovider_aws_api_throttled_requests_total", Help: "Attempts that AWS throttled, even if a retry succeeded.",
	}, []string{"operation_name"})
	outcomes = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "cluster_autoscaler_aws_request_duration_seconds", Help: "Time taken by calls to AWS, by outcome: success, error or AWS's code.",
		Buckets: []float64{0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 2, 5, 10, 20, 30, 60},
	}, []string{"endpoint", "status"})
)

// The metrics that each program serves. They count the calls of every [Account] in the process.
var (
	CloudControllerMetrics = []prometheus.Collector{durations, failures, statuses, throttles}
	AutoscalerMetrics      = []prometheus.Collector{durations, failures, statuses, throttles, outcomes}
)

// The calls whose label values do not follow from their names.
var (
	requestLabels  = map[string]string{"DescribeInstances": "describe_instance"}
	endpointLabels = map[string]string{"DescribeAutoScalingGroups": "DescribeAutoScalingGroupsPages"}
)

var wordBreak = regexp.MustCompile(`([a-z])([A-Z])`)

// measure records each call as a whole, and each throttled attempt within it.
func measure(stack *middleware.Stack) error {
	call := func(ctx context.Context, in middleware.FinalizeInput, next middleware.FinalizeHandler) (middleware.FinalizeOutput, middleware.Metadata, error) {
		began := time.Now()
		out, metadata, err := next.HandleFinalize(ctx, in)
		record(middleware.GetServiceID(ctx), middleware.GetOperationName(ctx), time.Since(began), err)
		return out, metadata, err
	}
	attempt := func(ctx context.Context, in middleware.FinalizeInput, next middleware.FinalizeHandler) (middleware.FinalizeOutput, middleware.Metadata, error) {
		out, metadata, err := next.HandleFinalize(ctx, in)
		if Throttled(err) {
			throttles.WithLabelValues(middleware.GetOperationName(ctx)).Inc()
		}
		return out, metadata, err
	}
	return errors.Join(
		stack.Finalize.Add(middleware.FinalizeMiddlewareFunc("MeasureCall", call), middleware.Before),
		stack.Finalize.Add(middleware.FinalizeMiddlewareFunc("MeasureAttempt", attempt), middleware.After))
}

func record(service, operation string, took time.Duration, err error) {
	request := cmp.Or(requestLabels[operation], strings.ToLower(wordBreak.ReplaceAllString(operation, "${1}_$2")))
	outcomes.WithLabelValues(cmp.Or(endpointLabels[operation], operation), outcome(err)).Observe(took.Seconds())
	if err == nil {
		durations.WithLabelValues(request).Observe(took.Seconds())
		return
	}
	failures.WithLabelValues(request).Inc()
	if status := httpStatus(err); status >= http.StatusBadRequest {
		kind := "other"
		if Throttled(err) {
			kind = "throttle"
		}
		statuses.WithLabelValues(service, operation, strconv.Itoa(status), kind).Inc()
	}
}

func outcome(err error) string {
	if err == nil {
		return "success"
	}
	if answer, ok := errors.AsType[smithy.APIError](err); ok {
		return answer.ErrorCode()
	}
	return "error"
}
