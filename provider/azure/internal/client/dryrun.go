package client

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"path"
	"strings"
	"sync"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
)

// dryRun is the pipeline policy that lets only reads through. It answers a write as if it had
// succeeded, and tells what it would have changed.
type dryRun struct {
	tell func(ctx context.Context, change string)

	mu sync.Mutex
	// made holds, by lower-case id, what would have been created: its maker goes on to read it.
	made map[string]object
	// removed holds the lower-case ids of what would have gone.
	removed sync.Map
}

// HoldWrites returns a client that sends no write, and describes each to tell instead.
func (c *Client) HoldWrites(tell func(ctx context.Context, change string)) (*Client, error) {
	return build(c.Subscription, c.credential, c.options, c.HTTP, &dryRun{tell: tell, made: map[string]object{}})
}

// HoldsWrites reports whether this is a dry run.
func (c *Client) HoldsWrites() bool { return c.dryRun != nil }

func (d *dryRun) Do(request *policy.Request) (*http.Response, error) {
	raw := request.Raw()
	switch raw.Method {
	case http.MethodGet:
		return d.read(request)
	case http.MethodPut, http.MethodPatch:
		return d.write(request)
	}
	d.forget(raw.URL.Path)
	if raw.Method == http.MethodDelete {
		d.removed.Store(strings.ToLower(raw.URL.Path), true)
	}
	d.tell(raw.Context(), strings.ToLower(raw.Method)+" "+resourceName(raw.URL.Path))
	return succeed(raw, object{})
}

func (d *dryRun) read(request *policy.Request) (*http.Response, error) {
	raw := request.Raw()
	response, err := request.Next()
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		d.forget(raw.URL.Path)
	}
	made := d.recall(raw.URL.Path)
	if response.StatusCode != http.StatusNotFound || made == nil {
		return d.detach(raw, response)
	}
	runtime.Drain(response)
	return succeed(raw, made)
}

func (d *dryRun) write(request *policy.Request) (*http.Response, error) {
	raw := request.Raw()
	var wanted object
	if err := json.NewDecoder(request.Body()).Decode(&wanted); err != nil {
		return nil, err
	}
	current, err := d.current(request)
	if err != nil {
		return nil, err
	}
	id := raw.URL.Path
	// Compute keeps the fields that a write leaves out, and Network drops them.
	sparse := raw.Method == http.MethodPatch || strings.Contains(strings.ToLower(id), "/microsoft.compute/")
	d.tell(raw.Context(), describeWrite(id, current, wanted, sparse))

	d.noteFrontends(id, current, wanted)
	complete(id, wanted)
	if current == nil || d.recall(id) != nil {
		d.mu.Lock()
		d.made[strings.ToLower(id)] = wanted
		d.mu.Unlock()
	}
	return succeed(raw, wanted)
}

// complete does to a written resource what Azure would: it and its parts get their ids.
func complete(id string, resource object) {
	resource["id"], resource["name"] = id, path.Base(id)
	assignAddresses(id, resource)
	delete(propertiesOf(resource), "provisioningState") // The SDK would wait for an operation, or report its failure.
	for field, value := range propertiesOf(resource) {
		parts, _ := value.([]any)
		for _, item := range parts {
			if part, ok := item.(object); ok && part["id"] == nil {
				part["id"] = path.Join(id, field, nameOf(part))
			}
		}
	}
}

// current reads the resource that a write is for. It is nil if there is none.
func (d *dryRun) current(write *policy.Request) (resource object, err error) {
	withoutConditions := policy.WithHTTPHeader(write.Raw().Context(), http.Header{})
	get := write.Clone(withoutConditions)
	get.Raw().Method = http.MethodGet
	get.Raw().Header.Del("If-Match")
	if err := get.SetBody(nil, ""); err != nil {
		return nil, err
	}
	response, err := d.read(get)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusNotFound:
		return nil, nil
	case http.StatusOK:
		err = runtime.UnmarshalAsJSON(response, &resource)
		return resource, err
	}
	return nil, runtime.NewResponseError(response)
}

// recall returns a resource that would have been created, or a part of one, such as a backend pool.
func (d *dryRun) recall(id string) object {
	d.mu.Lock()
	defer d.mu.Unlock()
	id = strings.ToLower(id)
	if resource := d.made[id]; resource != nil {
		return resource
	}
	collection := path.Dir(id)
	for field, parts := range propertiesOf(d.made[path.Dir(collection)]) {
		if list, ok := parts.([]any); ok && strings.EqualFold(field, path.Base(collection)) {
			part, _ := byName(list)[path.Base(id)].(object)
			return part
		}
	}
	return nil
}

func (d *dryRun) forget(id string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.made, strings.ToLower(id))
}

func succeed(request *http.Request, resource object) (*http.Response, error) {
	body, err := json.Marshal(resource)
	if err != nil {
		return nil, err
	}
	return &http.Response{
		Request: request, StatusCode: http.StatusOK, Header: http.Header{},
		ContentLength: int64(len(body)), Body: io.NopCloser(bytes.NewReader(body)),
	}, nil
}
