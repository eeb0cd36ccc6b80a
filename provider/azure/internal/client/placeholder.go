package client

import (
	"crypto/sha256"
	"fmt"
	"strings"
)

// assignAddresses does to a held write what Azure does to a new public address or internal frontend.
// Without an address, the security rules that would follow could not be shown.
func assignAddresses(id string, resource object) {
	properties := propertiesOf(resource)
	if strings.Contains(strings.ToLower(id), "/publicipaddresses/") {
		assign(properties, "ipAddress", "publicIPAddressVersion", id)
	}
	frontends, _ := properties["frontendIPConfigurations"].([]any)
	for _, item := range frontends {
		if frontend, _ := item.(object); propertiesOf(frontend)["subnet"] != nil {
			assign(propertiesOf(frontend), "privateIPAddress", "privateIPAddressVersion", nameOf(frontend))
		}
	}
}

// assign takes from the ranges that are reserved for tests, and gives one name the same in every pass.
func assign(properties object, field, versionField, name string) {
	if properties == nil || properties[field] != nil {
		return
	}
	sum := sha256.Sum256([]byte(name))
	properties[field] = fmt.Sprintf("198.18.%d.%d", sum[0], sum[1])
	if properties[versionField] == "IPv6" {
		properties[field] = fmt.Sprintf("2001:2::%x", 1<<15|int(sum[0])<<8|int(sum[1]))
	}
}
