package client

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"

	"github.com/davit/davit/provider/azure/internal/config"
)

const (
	operationTimeout = 10 * time.Minute
	conflictTries    = 5
)

// All reads every page, or fails: part of a list is never returned.
func All[Page, Item any](ctx context.Context, pager *runtime.Pager[Page], items func(Page) []Item) ([]Item, error) {
	var all []Item
	for pager.More() {
		page, err := pager.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		all = append(all, items(page)...)
	}
	return all, nil
}

// Write starts a long-running write and waits for its end. Azure refuses it unless the resource
// still has the etag; with a nil etag it is sent without a condition.
func Write[T any](ctx context.Context, etag *string, begin func(context.Context) (*runtime.Poller[T], error)) (T, error) {
	header := http.Header{}
	if etag != nil {
		header.Set("If-Match", *etag)
	}
	return wait(ctx, header, begin)
}

// Put is [Write] for a resource that may be new: with a nil etag, it must not exist yet.
func Put[T any](ctx context.Context, etag *string, begin func(context.Context) (*runtime.Poller[T], error)) (T, error) {
	if etag == nil {
		return wait(ctx, http.Header{"If-None-Match": {"*"}}, begin)
	}
	return Write(ctx, etag, begin)
}

func wait[T any](ctx context.Context, condition http.Header, begin func(context.Context) (*runtime.Poller[T], error)) (result T, err error) {
	ctx, cancel := context.WithTimeout(ctx, operationTimeout)
	defer cancel()
	poller, err := begin(policy.WithHTTPHeader(ctx, condition))
	if err != nil {
		return result, err
	}
	return poller.PollUntilDone(ctx, &runtime.PollUntilDoneOptions{Frequency: 2 * time.Second})
}

// Redo runs a read, change and write again for as long as another writer gets in between.
func Redo(update func() error) error {
	var err error
	for range conflictTries {
		if err = update(); !HasStatus(err, http.StatusPreconditionFailed) {
			break
		}
	}
	return err
}

// Sleep waits, unless ctx ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Value is what an optional field of the SDK holds, or the zero value.
func Value[T any](field *T) (value T) {
	if field != nil {
		value = *field
	}
	return value
}

// Values is [Value] for a list.
func Values[T any](fields []*T) []T {
	values := make([]T, len(fields))
	for i, field := range fields {
		values[i] = Value(field)
	}
	return values
}

// Same compares a name or an id as Azure does, ignoring case.
func Same(field *string, want string) bool { return strings.EqualFold(Value(field), want) }

// Zones lists a region's availability zones, of which it may have none.
func (c *Client) Zones(ctx context.Context, region string) ([]string, error) {
	url := runtime.JoinPaths(c.raw.Endpoint(), "subscriptions", c.Subscription, "providers/Microsoft.Compute")
	request, err := runtime.NewRequest(ctx, http.MethodGet, url+"?api-version=2021-04-01")
	if err != nil {
		return nil, err
	}
	var body struct {
		ResourceTypes []struct {
			ResourceType string
			ZoneMappings []struct {
				Location string
				Zones    []string
			}
		}
	}
	response, err := c.raw.Pipeline().Do(request)
	if err == nil {
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			err = runtime.NewResponseError(response)
		} else {
			err = runtime.UnmarshalAsJSON(response, &body)
		}
	}
	for _, kind := range body.ResourceTypes {
		for _, mapping := range kind.ZoneMappings {
			if strings.EqualFold(kind.ResourceType, "virtualMachines") && config.Region(mapping.Location) == region {
				return mapping.Zones, nil
			}
		}
	}
	return nil, Wrap(err, "reading the zones of %s", region)
}
