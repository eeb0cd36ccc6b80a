package config

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"strings"
)

// endpoints has the keys of an Azure Stack environment file.
type endpoints struct {
	ResourceManager string `json:"resourceManagerEndpoint"`
	Authority       string `json:"activeDirectoryEndpoint"`
	Audience        string `json:"tokenAudience"`
}

const publicCloud, stackCloud = "azurepubliccloud", "azurestackcloud"

var clouds = map[string]endpoints{
	publicCloud:              {"https://management.azure.com", "https://login.microsoftonline.com", "https://management.core.windows.net/"},
	"azurechinacloud":        {"https://management.chinacloudapi.cn", "https://login.chinacloudapi.cn", "https://management.core.chinacloudapi.cn/"},
	"azureusgovernmentcloud": {"https://management.usgovcloudapi.net", "https://login.microsoftonline.us", "https://management.core.usgovcloudapi.net/"},
}

// resolveCloud fills in the endpoints that were not given one by one.
func (c *Config) resolveCloud(environmentFile string) error {
	name := strings.ToLower(strings.TrimSpace(c.Cloud))
	if name == "" || name == "azurecloud" {
		name = publicCloud
	}
	cloud, known := clouds[name]
	if !known {
		cloud, known = clouds[name+"cloud"]
	}
	described := c.ResourceManagerEndpoint != "" && c.ActiveDirectoryEndpoint != ""
	if !known && !described && name != stackCloud {
		return fmt.Errorf("cloud %q is not AzurePublicCloud, AzureChinaCloud, AzureUSGovernmentCloud or AzureStackCloud", c.Cloud)
	}
	if name == stackCloud && environmentFile != "" {
		data, err := os.ReadFile(environmentFile)
		if err == nil {
			err = json.Unmarshal(data, &cloud)
		}
		if err != nil {
			return fmt.Errorf("AZURE_ENVIRONMENT_FILEPATH %s: %w", environmentFile, err)
		}
	}
	c.ResourceManagerEndpoint = strings.TrimSuffix(cmp.Or(c.ResourceManagerEndpoint, cloud.ResourceManager), "/")
	c.ActiveDirectoryEndpoint = strings.TrimSuffix(cmp.Or(c.ActiveDirectoryEndpoint, cloud.Authority), "/")
	c.TokenAudience = cmp.Or(c.TokenAudience, cloud.Audience, c.ResourceManagerEndpoint)
	if c.ResourceManagerEndpoint == "" || c.ActiveDirectoryEndpoint == "" {
		return fmt.Errorf("cloud %s needs AZURE_ENVIRONMENT_FILEPATH, or resourceManagerEndpoint and activeDirectoryEndpoint", c.Cloud)
	}
	switch {
	case strings.EqualFold(c.RetailPricesEndpoint, "none"):
		c.RetailPricesEndpoint = ""
	case c.ResourceManagerEndpoint == clouds[publicCloud].ResourceManager:
		c.RetailPricesEndpoint = cmp.Or(c.RetailPricesEndpoint, "https://prices.azure.com/api/retail/prices")
	}
	return nil
}

// PrivateAuthority reports whether tokens come from a host that Microsoft's directory cannot vouch for.
func (a *Account) PrivateAuthority() bool {
	for _, cloud := range clouds {
		if cloud.Authority == a.ActiveDirectoryEndpoint {
			return false
		}
	}
	return true
}
