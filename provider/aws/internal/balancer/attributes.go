package balancer

import (
	"cmp"
	"context"
	"maps"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/davit/davit/provider/aws/internal/account"
)

const (
	crossZoneAttribute     = "load_balancing.cross_zone.enabled"
	logsAttribute          = "access_logs.s3.enabled"
	logBucketAttribute     = "access_logs.s3.bucket"
	logPrefixAttribute     = "access_logs.s3.prefix"
	clientIPAttribute      = "preserve_client_ip.enabled"
	proxyProtocolAttribute = "proxy_protocol_v2.enabled"
)

// attributes are a network load balancer's or a target group's. Like tags, they are set by key.
type attributes = tags

// targetGroupDefaults are the attributes that an annotation may set, as a new target group has them.
var targetGroupDefaults = attributes{clientIPAttribute: "true", proxyProtocolAttribute: "false"}

// keepsLogs reports whether access logs are the Service's to set. Without the annotation they stay
// as they are, unless it has just been removed.
func (j *job) keepsLogs() bool {
	key := annotationPrefix + "access-log-enabled"
	return j.service.Annotations[key] != "" || j.edited[key]
}

func (j *job) classicAttributes(ctx context.Context) (*elbtypes.LoadBalancerAttributes, error) {
	if j.made[j.name] {
		return &elbtypes.LoadBalancerAttributes{}, nil
	}
	out, err := j.elb.DescribeLoadBalancerAttributes(ctx, &elb.DescribeLoadBalancerAttributesInput{LoadBalancerName: &j.name})
	if err != nil {
		return nil, err
	}
	return cmp.Or(out.LoadBalancerAttributes, &elbtypes.LoadBalancerAttributes{}), nil
}

// syncClassicAttributes leaves alone those that no annotation sets.
func (j *job) syncClassicAttributes(ctx context.Context) error {
	have, err := j.classicAttributes(ctx)
	if err != nil {
		return err
	}
	s, logs := j.spec, j.classicLogChange(cmp.Or(have.AccessLog, &elbtypes.AccessLog{}))
	crossZone := cmp.Or(have.CrossZoneLoadBalancing, &elbtypes.CrossZoneLoadBalancing{}).Enabled
	idle := aws.ToInt32(cmp.Or(have.ConnectionSettings, &elbtypes.ConnectionSettings{}).IdleTimeout)
	draining := cmp.Or(have.ConnectionDraining, &elbtypes.ConnectionDraining{})
	drainTimeout := aws.ToInt32(draining.Timeout)
	sameDraining := draining.Enabled == s.draining && (!s.draining || cmp.Or(s.drainTimeout, drainTimeout) == drainTimeout)
	if logs == nil && crossZone == s.crossZone && idle == s.idleTimeout && sameDraining {
		return nil
	}
	_, err = j.elb.ModifyLoadBalancerAttributes(ctx, &elb.ModifyLoadBalancerAttributesInput{
		LoadBalancerName: &j.name,
		LoadBalancerAttributes: &elbtypes.LoadBalancerAttributes{
			AccessLog:              logs,
			CrossZoneLoadBalancing: &elbtypes.CrossZoneLoadBalancing{Enabled: s.crossZone},
			ConnectionSettings:     &elbtypes.ConnectionSettings{IdleTimeout: &s.idleTimeout},
			ConnectionDraining:     &elbtypes.ConnectionDraining{Enabled: s.draining, Timeout: aws.Int32(cmp.Or(s.drainTimeout, drainTimeout, 300))},
		},
	})
	return err
}

// classicLogChange returns nil if there is none.
func (j *job) classicLogChange(have *elbtypes.AccessLog) *elbtypes.AccessLog {
	want, interval := j.spec.logs, aws.ToInt32(have.EmitInterval)
	want.interval = cmp.Or(want.interval, interval, 60)
	switch {
	case !j.keepsLogs(), !want.enabled && !have.Enabled:
		return nil
	case !want.enabled:
		return &elbtypes.AccessLog{}
	case want == accessLogs{have.Enabled, aws.ToString(have.S3BucketName), aws.ToString(have.S3BucketPrefix), cmp.Or(interval, 60)}:
		return nil
	}
	return &elbtypes.AccessLog{Enabled: true, S3BucketName: &want.bucket, S3BucketPrefix: &want.prefix, EmitInterval: &want.interval}
}

func (j *job) networkAttributes(ctx context.Context, lb *network) (attributes, error) {
	have := attributes{crossZoneAttribute: "false", logsAttribute: "false", logPrefixAttribute: ""}
	if j.made[*lb.LoadBalancerArn] {
		return have, nil
	}
	out, err := j.elbv2.DescribeLoadBalancerAttributes(ctx, &elbv2.DescribeLoadBalancerAttributesInput{LoadBalancerArn: lb.LoadBalancerArn})
	if err != nil {
		return nil, err
	}
	for _, a := range out.Attributes {
		have[aws.ToString(a.Key)] = aws.ToString(a.Value)
	}
	return have, nil
}

func (j *job) syncNetworkAttributes(ctx context.Context, lb *network) error {
	have, err := j.networkAttributes(ctx, lb)
	if err != nil {
		return err
	}
	want, logs := attributes{crossZoneAttribute: strconv.FormatBool(j.spec.crossZone)}, j.spec.logs
	if j.keepsLogs() {
		want[logsAttribute] = strconv.FormatBool(logs.enabled)
	}
	if logs.enabled {
		want[logBucketAttribute], want[logPrefixAttribute] = logs.bucket, logs.prefix
	}
	if changed := want.lackedBy(have); len(changed) > 0 {
		_, err = j.elbv2.ModifyLoadBalancerAttributes(ctx, &elbv2.ModifyLoadBalancerAttributesInput{
			LoadBalancerArn: lb.LoadBalancerArn,
			Attributes: listTags(changed, func(key, value *string) types.LoadBalancerAttribute {
				return types.LoadBalancerAttribute{Key: key, Value: value}
			}),
		})
	}
	return err
}

// targetGroupAttributes returns those that an annotation may set.
func (j *job) targetGroupAttributes(ctx context.Context, arn string) (attributes, error) {
	have := maps.Clone(targetGroupDefaults)
	if j.made[arn] {
		return have, nil
	}
	out, err := j.elbv2.DescribeTargetGroupAttributes(ctx, &elbv2.DescribeTargetGroupAttributesInput{TargetGroupArn: &arn})
	if err != nil {
		return nil, err
	}
	for _, a := range out.Attributes {
		if key := aws.ToString(a.Key); have[key] != "" {
			have[key] = aws.ToString(a.Value)
		}
	}
	return have, nil
}

// wantedAttributes are those for the target group that takes over from former, which may be itself or none.
// It inherits: its backends still expect the PROXY protocol if that one spoke it.
func (j *job) wantedAttributes(ctx context.Context, l listener, former string) (attributes, error) {
	given := j.spec.targetGroupAttributes
	if former == "" {
		return maps.Clone(given), nil
	}
	want, err := j.targetGroupAttributes(ctx, former)
	if account.Denied(err) {
		j.warn("LostAttributes", "Without elasticloadbalancing:DescribeTargetGroupAttributes, port %d's target group cannot be read or inherited from", l.port)
		want, err = attributes{}, nil
	}
	if err == nil && len(given.lackedBy(want)) > 0 && j.mayApply("target-group-attributes") {
		maps.Copy(want, given)
	}
	return want, err
}

// syncTargetGroupAttributes is given the target group that the listener has led to until now.
func (j *job) syncTargetGroupAttributes(ctx context.Context, l listener, arn, former string) error {
	if former == arn && len(j.spec.targetGroupAttributes) == 0 {
		return nil
	}
	want, err := j.wantedAttributes(ctx, l, former)
	if err != nil {
		return err
	}
	if l.back == "UDP" {
		delete(want, clientIPAttribute) // It is always on.
	}
	if len(want) == 0 {
		return nil
	}
	have, err := j.targetGroupAttributes(ctx, arn)
	if changed := want.lackedBy(have); err == nil && len(changed) > 0 {
		_, err = j.elbv2.ModifyTargetGroupAttributes(ctx, &elbv2.ModifyTargetGroupAttributesInput{
			TargetGroupArn: &arn,
			Attributes: listTags(changed, func(key, value *string) types.TargetGroupAttribute {
				return types.TargetGroupAttribute{Key: key, Value: value}
			}),
		})
	}
	return err
}
