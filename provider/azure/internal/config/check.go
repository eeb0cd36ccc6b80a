package config

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
)

// note is a setting of Cluster Autoscaler or cloud-provider-azure that davit does not follow.
type note struct {
	key, variables string
	// refused marks one that it would be unsafe to run without.
	refused bool
	why     string
}

const (
	paced   = "davit keeps within Azure's published limits and obeys Retry-After"
	fresher = "davit decides by itself when to read afresh"
)

var sharedNotes = []note{
	{key: "cloudProviderBackoff", variables: "ENABLE_BACKOFF", why: paced},
	{key: "cloudProviderRateLimit", variables: "CLOUD_PROVIDER_RATE_LIMIT", why: paced},
	{key: "vmssCacheTTLInSeconds", variables: "AZURE_VMSS_CACHE_TTL_IN_SECONDS", why: fresher},
	{key: "aadMSIDataPlaneIdentityPath", refused: true, why: "use workload identity, a managed identity, a secret or a certificate"},
}

var scalingNotes = []note{
	{key: "vmssCacheTTL", variables: "AZURE_VMSS_CACHE_TTL", why: "scale sets are listed at every refresh"},
	{key: "vmssVmsCacheJitter", variables: "AZURE_VMSS_VMS_CACHE_JITTER", why: paced},
	{key: "enableVMsAgentPool", variables: "AZURE_ENABLE_VMS_AGENT_POOLS", refused: true, why: "AKS virtual machine pools are not scale sets"},
}

var controllerNotes = []note{
	{key: "multipleStandardLoadBalancerConfigurations", refused: true, why: "davit keeps one public and one internal load balancer"},
	{key: "serviceGatewayEnabled", refused: true, why: "backend pools hold nodes, not pods"},
	{key: "extendedLocationName", refused: true, why: "resources would be made in the region, not in the edge zone"},
	{key: "preConfiguredBackendPoolLoadBalancerTypes", refused: true, why: "davit would change the members of those pools"},
	{key: "systemTags", why: "davit adds tags and never removes any"},
	{key: "putVMSSVMBatchSize", why: "ten machines are updated at a time"},
	{key: "routeUpdateIntervalInSeconds", why: "route changes are gathered for half a second"},
	{key: "loadBalancerBackendPoolUpdateIntervalInSeconds", why: "pools are updated as soon as nodes change"},
	{key: "enableMigrateToIPBasedBackendPoolAPI", why: "davit does not convert pools"},
	{key: "loadBalancerCacheTTLInSeconds", why: fresher},
	{key: "nsgCacheTTLInSeconds", why: fresher},
	{key: "routeTableCacheTTLInSeconds", why: fresher},
	{key: "publicIPCacheTTLInSeconds", why: fresher},
}

func (c *Config) check() error {
	switch {
	case c.ResourceGroup == "":
		return errors.New("resourceGroup (or ARM_RESOURCE_GROUP) is required")
	case strings.ContainsAny(c.ResourceGroup, " \t\r\n/"):
		return fmt.Errorf("resourceGroup %q is not the name of a resource group", c.ResourceGroup)
	case min(c.NotFoundGraceSeconds, c.VMCacheSeconds, c.SetVMCacheSeconds, c.InstanceCacheSeconds, c.MaxRules) < 0:
		return errors.New("cache times, the grace period and the rule count cannot be negative")
	}
	return oneOf("vmType", c.VMType, "vmss", "vmssflex", "standard")
}

// CheckAutoscaler refuses settings that the autoscaler cannot honour, and warns of those it has no use for.
func (c *Config) CheckAutoscaler(log *slog.Logger) error {
	if strings.EqualFold(c.VMType, "standard") {
		return errors.New(`vmType "standard" (availability sets) cannot be scaled: use scale sets`)
	}
	if c.UseManagedIdentity && (c.UseWorkloadIdentity || c.UseFederatedIdentity) {
		return errors.New("managed identity and workload identity are both turned on: choose one")
	}
	return c.report(log, slices.Concat(sharedNotes, scalingNotes))
}

// CheckController does the same for the cloud controller.
func (c *Config) CheckController(log *slog.Logger) error {
	if c.Location == "" {
		return errors.New("location is required")
	}
	if _, err := ParseTags(c.TagList); err != nil {
		return fmt.Errorf("tags: %w", err)
	}
	return errors.Join(
		oneOf("cloudConfigType", c.ConfigType, "file", "secret", "merge"),
		atHome("networkResourceSubscriptionID", c.NetworkSubscriptionID, c.SubscriptionID, "subscriptionId"),
		atHome("networkResourceTenantID", c.NetworkTenantID, c.TenantID, "tenantId"),
		oneOf("loadBalancerSku", c.LoadBalancerSKU, "standard"),
		oneOf("loadBalancerBackendPoolConfigurationType", c.PoolType, "nodeIPConfiguration", "nodeIP"),
		oneOf("clusterServiceLoadBalancerHealthProbeMode", c.ProbeMode, "servicenodeport", "shared"),
		c.report(log, slices.Concat(sharedNotes, controllerNotes)),
	)
}

func (c *Config) report(log *slog.Logger, notes []note) error {
	var errs []error
	for _, n := range notes {
		switch {
		case !c.given[strings.ToLower(n.key)]:
		case n.refused:
			errs = append(errs, fmt.Errorf("%s is not supported: %s", n.key, n.why))
		default:
			log.Warn("An Azure setting has no effect", "setting", n.key, "reason", n.why)
		}
	}
	return errors.Join(errs...)
}

func oneOf(key, value string, allowed ...string) error {
	if value == "" || slices.ContainsFunc(allowed, func(a string) bool { return strings.EqualFold(a, value) }) {
		return nil
	}
	return fmt.Errorf("%s %q is not supported: use %s", key, value, strings.Join(allowed, " or "))
}

// atHome refuses a network that is not where the cluster is.
func atHome(key, value, home, homeKey string) error {
	if value == "" || strings.EqualFold(value, home) {
		return nil
	}
	return fmt.Errorf("%s is not supported unless it equals %s", key, homeKey)
}
