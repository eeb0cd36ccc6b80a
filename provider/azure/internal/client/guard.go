package client

import (
	"net/http"
	"slices"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
)

// GuardWrites returns a client that asks before each attempt at a write.
func (c *Client) GuardWrites(mayWrite func() error) (*Client, error) {
	options := c.options
	options.PerRetryPolicies = append(slices.Clip(options.PerRetryPolicies), guard(mayWrite))
	return build(c.Subscription, c.credential, options, c.HTTP, c.dryRun)
}

type guard func() error

func (mayWrite guard) Do(request *policy.Request) (*http.Response, error) {
	if err := mayWrite(); err != nil && request.Raw().Method != http.MethodGet {
		return nil, err
	}
	return request.Next()
}
