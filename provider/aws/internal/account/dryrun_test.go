package account

import (
	"context"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// Instance metadata's client shares the account's options, and reads nothing without its getToken call.
func TestADryRunHoldsOnlyWrites(t *testing.T) {
	a := New(aws.Config{}, File{})
	a.HoldWrites(func(context.Context, string) {})
	for operation, want := range map[string]bool{"getToken": false, "GetMetadata": false, "DescribeInstances": false, "CreateTags": true} {
		stack := middleware.NewStack(operation, smithyhttp.NewStackRequest)
		for _, option := range a.base.APIOptions {
			if err := option(stack); err != nil {
				t.Fatal(err)
			}
		}
		if _, held := stack.Deserialize.Get(heldWrite{}.ID()); held != want {
			t.Errorf("%s: held is %v", operation, held)
		}
	}
}
