package account

import (
	"context"
	"strings"

	"github.com/aws/smithy-go/middleware"
)

// GuardWrites has the clients made from now on ask before each attempt at a write.
func (a *Account) GuardWrites(mayWrite func() error) {
	guard := middleware.FinalizeMiddlewareFunc("GuardWrites",
		func(ctx context.Context, in middleware.FinalizeInput, next middleware.FinalizeHandler) (middleware.FinalizeOutput, middleware.Metadata, error) {
			if err := mayWrite(); err != nil {
				return middleware.FinalizeOutput{}, middleware.Metadata{}, err
			}
			return next.HandleFinalize(ctx, in)
		})
	a.base.APIOptions = append(a.base.APIOptions, func(stack *middleware.Stack) error {
		if reads(stack) {
			return nil
		}
		return stack.Finalize.Add(guard, middleware.After)
	})
}

func reads(stack *middleware.Stack) bool {
	operation := strings.ToLower(stack.ID()) // instance metadata's first call is getToken
	return strings.HasPrefix(operation, "describe") || strings.HasPrefix(operation, "get")
}
