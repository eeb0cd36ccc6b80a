package account

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// HoldWrites makes clients built from now on send only reads. Any other call is described to
// report, and seems to its caller to have worked.
func (a *Account) HoldWrites(report func(ctx context.Context, change string)) {
	a.base.APIOptions = append(a.base.APIOptions, func(stack *middleware.Stack) error {
		if reads(stack) {
			return nil
		}
		held := heldWrite{operation: stack.ID(), report: report}
		if err := stack.Initialize.Add(held, middleware.After); err != nil {
			return err
		}
		return stack.Deserialize.Add(held, middleware.After)
	})
}

// heldWrite is the middleware of one call that is not sent.
type heldWrite struct {
	operation string
	report    func(context.Context, string)
}

func (heldWrite) ID() string { return "HoldWrites" }

func (h heldWrite) HandleInitialize(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (middleware.InitializeOutput, middleware.Metadata, error) {
	h.report(ctx, h.operation+" "+describeFields(reflect.ValueOf(in.Parameters).Elem()))
	out, metadata, err := next.HandleInitialize(ctx, in)
	if made := standIn(in.Parameters); made != nil {
		out.Result = made
	}
	return out, metadata, err
}

// HandleDeserialize answers in the transport's place, so that the SDK builds an empty result of the right type.
func (h heldWrite) HandleDeserialize(context.Context, middleware.DeserializeInput, middleware.DeserializeHandler) (middleware.DeserializeOutput, middleware.Metadata, error) {
	body := fmt.Sprintf("<%[1]sResponse><%[1]sResult/></%[1]sResponse>", h.operation)
	response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body))}
	return middleware.DeserializeOutput{RawResponse: &smithyhttp.Response{Response: response}}, middleware.Metadata{}, nil
}

// standIn is the result of a call that makes something which later writes refer to, or else nil.
func standIn(input any) any {
	id := func(name *string) *string { return aws.String("new:" + aws.ToString(name)) }
	switch in := input.(type) {
	case *ec2.CreateSecurityGroupInput:
		return &ec2.CreateSecurityGroupOutput{GroupId: aws.String("sg-" + *id(in.GroupName))}
	case *elb.CreateLoadBalancerInput:
		return &elb.CreateLoadBalancerOutput{DNSName: id(in.LoadBalancerName)}
	case *elbv2.CreateLoadBalancerInput:
		lb := elbv2types.LoadBalancer{LoadBalancerArn: id(in.Name), DNSName: id(in.Name), SecurityGroups: in.SecurityGroups}
		for _, mapping := range in.SubnetMappings {
			lb.AvailabilityZones = append(lb.AvailabilityZones, elbv2types.AvailabilityZone{SubnetId: mapping.SubnetId})
		}
		return &elbv2.CreateLoadBalancerOutput{LoadBalancers: []elbv2types.LoadBalancer{lb}}
	case *elbv2.CreateTargetGroupInput:
		return &elbv2.CreateTargetGroupOutput{TargetGroups: []elbv2types.TargetGroup{{TargetGroupArn: id(in.Name), Port: in.Port}}}
	}
	return nil
}

// describeFields gives the parameters that are set, as Name=value.
func describeFields(parameters reflect.Value) string {
	var fields []string
	for field, value := range parameters.Fields() {
		// The SDK's plain booleans are always sent, and false is what turns a feature off.
		if field.IsExported() && (!value.IsZero() || value.Kind() == reflect.Bool) {
			fields = append(fields, field.Name+"="+describeValue(value))
		}
	}
	return strings.Join(fields, " ")
}

func describeValue(value reflect.Value) string {
	switch value = reflect.Indirect(value); value.Kind() {
	case reflect.Struct:
		return "{" + describeFields(value) + "}"
	case reflect.Slice:
		var items []string
		for _, item := range value.Seq2() {
			items = append(items, describeValue(item))
		}
		return "[" + strings.Join(items, " ") + "]"
	case reflect.String:
		if text := value.String(); text == "" || strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' }) {
			return strconv.Quote(text)
		}
	}
	return fmt.Sprint(value)
}
