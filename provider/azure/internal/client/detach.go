package client

import (
	"net/http"
	"path"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
)

// noteFrontends records the frontends that a load balancer would lose.
func (d *dryRun) noteFrontends(id string, current, wanted object) {
	before, _ := propertiesOf(current)["frontendIPConfigurations"].([]any)
	after, _ := propertiesOf(wanted)["frontendIPConfigurations"].([]any)
	kept := byName(after)
	for name := range byName(before) {
		if kept[name] == nil {
			d.removed.Store(strings.ToLower(path.Join(id, "frontendIPConfigurations", name)), true)
		}
	}
}

// detach shows public addresses as free of the frontends that would be gone. An address that is
// still in use is kept, so its deletion would otherwise go untold.
func (d *dryRun) detach(request *http.Request, response *http.Response) (*http.Response, error) {
	if response.StatusCode != http.StatusOK || !strings.Contains(strings.ToLower(request.URL.Path), "/microsoft.network/publicipaddresses") {
		return response, nil
	}
	var body object
	if err := runtime.UnmarshalAsJSON(response, &body); err != nil {
		return nil, err
	}
	page, _ := body["value"].([]any)
	for _, item := range append(page, body) {
		address, _ := item.(object)
		user, _ := propertiesOf(address)["ipConfiguration"].(object)
		frontend, _ := user["id"].(string)
		frontend = strings.ToLower(frontend)
		for _, id := range []string{frontend, path.Dir(path.Dir(frontend))} {
			if _, gone := d.removed.Load(id); gone {
				delete(propertiesOf(address), "ipConfiguration")
			}
		}
	}
	return succeed(request, body)
}
