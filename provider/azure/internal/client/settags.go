package client

import (
	"context"
	"net/http"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
)

// TagsOfSet reads the tags of a scale set or an availability set, given its resource id.
func (c *Client) TagsOfSet(ctx context.Context, id string) (map[string]*string, error) {
	request, err := runtime.NewRequest(ctx, http.MethodGet, runtime.JoinPaths(c.raw.Endpoint(), id)+"?api-version=2025-04-01")
	if err != nil {
		return nil, err
	}
	response, err := c.raw.Pipeline().Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, runtime.NewResponseError(response)
	}
	var set struct{ Tags map[string]*string }
	err = runtime.UnmarshalAsJSON(response, &set)
	return set.Tags, err
}
