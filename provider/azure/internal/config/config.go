// Package config reads azure.json and the environment variables that override it. The autoscaler
// and the cloud controller share one file, so each checks only the settings that concern it.
package config

import (
	"cmp"
	"maps"
	"strings"
	"time"
)

// Config is azure.json. Keys that it does not name pass, because other programs read the file too.
type Config struct {
	Account
	Scaling
	Network

	ResourceGroup string `json:"resourceGroup"`
	Location      string `json:"location"`
	VMType        string `json:"vmType"`
	// ConfigType is only checked: as in cloud-provider-azure's manager, the flags choose the source.
	ConfigType string `json:"cloudConfigType"`
	// Disabled stops a cloud controller that reloads its configuration.
	Disabled bool `json:"disableCloudProvider"`

	NetworkSubscriptionID string `json:"networkResourceSubscriptionID"`
	NetworkTenantID       string `json:"networkResourceTenantID"`

	// NotFoundGraceSeconds is how long a new Node outlives a machine that Azure does not list.
	NotFoundGraceSeconds int `json:"nodeInstanceNotFoundGracePeriodInSeconds"`
	VMCacheSeconds       int `json:"vmCacheTTLInSeconds"`
	SetVMCacheSeconds    int `json:"vmssVirtualMachinesCacheTTLInSeconds"`

	// given holds the lower-cased keys that the file or the environment set to more than a zero.
	given map[string]bool
}

// Account says where Azure is and how to sign in.
type Account struct {
	Cloud                   string `json:"cloud"`
	ResourceManagerEndpoint string `json:"resourceManagerEndpoint"`
	ActiveDirectoryEndpoint string `json:"activeDirectoryEndpoint"`
	TokenAudience           string `json:"tokenAudience"`
	// TrustedCAFile holds further root certificates, for a private cloud or a proxy.
	TrustedCAFile       string `json:"trustedCAFile"`
	SubscriptionID      string `json:"subscriptionId"`
	UseInstanceMetadata *bool  `json:"useInstanceMetadata"`

	TenantID               string `json:"tenantId"`
	ClientID               string `json:"aadClientId"`
	ClientSecret           string `json:"aadClientSecret"`
	CertPath               string `json:"aadClientCertPath"`
	CertPassword           string `json:"aadClientCertPassword"`
	FederatedTokenFile     string `json:"aadFederatedTokenFile"`
	UseManagedIdentity     bool   `json:"useManagedIdentityExtension"`
	UserAssignedIdentityID string `json:"userAssignedIdentityID"`
	UseWorkloadIdentity    bool   `json:"useWorkloadIdentityExtension"`
	UseFederatedIdentity   bool   `json:"useFederatedWorkloadIdentityExtension"`
}

// Scaling holds the autoscaler's settings.
type Scaling struct {
	ForceDelete          bool   `json:"enableForceDelete"`
	InstanceCacheSeconds int    `json:"vmssVmsCacheTTL"`
	RetailPricesEndpoint string `json:"retailPricesEndpoint"`
	// The hosted settings replace the subscription, resource group and endpoint for scale sets.
	HostedSubscriptionID string `json:"hostedSubscriptionID"`
	HostedResourceGroup  string `json:"hostedResourceGroup"`
	HostedProxyURL       string `json:"hostedResourceProxyURL"`
}

// Network holds the cloud controller's settings for routes and load balancers.
type Network struct {
	VNetName                   string `json:"vnetName"`
	VNetResourceGroup          string `json:"vnetResourceGroup"`
	SubnetName                 string `json:"subnetName"`
	SecurityGroupName          string `json:"securityGroupName"`
	SecurityGroupResourceGroup string `json:"securityGroupResourceGroup"`
	RouteTableName             string `json:"routeTableName"`
	RouteTableResourceGroup    string `json:"routeTableResourceGroup"`

	LoadBalancerSKU           string `json:"loadBalancerSku"`
	LoadBalancerName          string `json:"loadBalancerName"`
	LoadBalancerResourceGroup string `json:"loadBalancerResourceGroup"`
	PoolType                  string `json:"loadBalancerBackendPoolConfigurationType"`
	ExcludeControlPlane       *bool  `json:"excludeMasterFromStandardLB"`
	DisableOutboundSNAT       bool   `json:"disableOutboundSNAT"`
	MaxRules                  int    `json:"maximumLoadBalancerRuleCount"`
	ProbeMode                 string `json:"clusterServiceLoadBalancerHealthProbeMode"`
	SharedProbePort           int32  `json:"clusterServiceSharedLoadBalancerHealthProbePort"`
	SharedProbePath           string `json:"clusterServiceSharedLoadBalancerHealthProbePath"`
	PrivateLinkResourceGroup  string `json:"privateLinkServiceResourceGroup"`
	ChangeIPTags              bool   `json:"enableIPTagMutationForExistingPublicIP"`

	TagList string            `json:"tags"`
	TagMap  map[string]string `json:"tagsMap"`
}

// PoolsByIP reports whether backend pools list addresses rather than network interfaces.
func (n *Network) PoolsByIP() bool { return strings.EqualFold(n.PoolType, "nodeIP") }

// SharedProbe reports whether Services with the Cluster traffic policy share one probe.
func (n *Network) SharedProbe() bool { return strings.EqualFold(n.ProbeMode, "shared") }

// Tags are the tags for resources that the cloud controller makes.
func (n *Network) Tags() map[string]string {
	tags, _ := ParseTags(n.TagList) // CheckController has refused a bad list.
	maps.Copy(tags, n.TagMap)
	return tags
}

// NotFoundGrace is how long after a Node registers Azure may still fail to list its machine.
func (c *Config) NotFoundGrace() time.Duration { return seconds(c.NotFoundGraceSeconds, 300) }

// InstanceCacheTTL is how long the autoscaler trusts the machine list of an unchanged scale set.
func (c *Config) InstanceCacheTTL() time.Duration { return seconds(c.InstanceCacheSeconds, 300) }

// PowerStateTTL is how long the cloud controller trusts that a machine exists, and is on or off.
// The cache settings can only shorten it.
func (c *Config) PowerStateTTL() time.Duration {
	const longest = 30
	return min(longest*time.Second, seconds(c.VMCacheSeconds, longest), seconds(c.SetVMCacheSeconds, longest))
}

func seconds(set, otherwise int) time.Duration {
	return time.Duration(cmp.Or(set, otherwise)) * time.Second
}

func (c *Config) setDefaults() {
	for _, group := range []*string{
		&c.VNetResourceGroup, &c.SecurityGroupResourceGroup, &c.RouteTableResourceGroup, &c.LoadBalancerResourceGroup,
	} {
		*group = cmp.Or(*group, c.ResourceGroup)
	}
	c.Location = Region(c.Location)
	c.MaxRules = cmp.Or(c.MaxRules, 250)
	c.SharedProbePort = cmp.Or(c.SharedProbePort, 10256)
	c.SharedProbePath = cmp.Or(c.SharedProbePath, "/healthz")
	c.ExcludeControlPlane = cmp.Or(c.ExcludeControlPlane, new(true))
}

// Region turns a location in either of Azure's spellings, such as "West Europe", into "westeurope".
func Region(location string) string {
	return strings.ToLower(strings.ReplaceAll(location, " ", ""))
}
