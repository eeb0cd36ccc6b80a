package config

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func environment(pairs ...string) func(string) string {
	return func(name string) string {
		for _, pair := range pairs {
			if value, ok := strings.CutPrefix(pair, name+"="); ok {
				return value
			}
		}
		return ""
	}
}

func TestTheFileIsReadHoweverItWasSaved(t *testing.T) {
	const text = "{\r\n\t\"resourceGroup\": \"rg\",\r\n\t\"Location\": \"West Europe\", \"somebodyElses\": [1]\r\n}"
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	for name, data := range map[string]string{"plain": text, "BOM": "\ufeff" + text, "UTF-16": wide, "YAML": "resourceGroup: rg\nlocation: westeurope\n"} {
		c, err := Parse([]byte(data), environment())
		if err != nil || c.Location != "westeurope" || c.RouteTableResourceGroup != "rg" {
			t.Errorf("%s: got %+v, %v", name, c, err)
		}
	}
}

func TestVariablesBeatTheFile(t *testing.T) {
	c, err := Parse([]byte(`{"resourceGroup": "file", "tenantId": "file", "aadClientId": "file", "useManagedIdentityExtension": true}`), environment(
		"ARM_RESOURCE_GROUP=env", "AZURE_TENANT_ID=first", "ARM_TENANT_ID=second", "AZURE_CLIENT_ID=", "AZURE_FEDERATED_TOKEN_FILE=/token",
	))
	if err != nil || c.ResourceGroup != "env" || c.TenantID != "first" || c.ClientID != "file" || !c.UseFederatedIdentity || c.UseManagedIdentity {
		t.Errorf("got %+v, %v", c, err)
	}
}

func TestEndpoints(t *testing.T) {
	stack := filepath.Join(t.TempDir(), "stack.json")
	if err := os.WriteFile(stack, []byte(`{"resourceManagerEndpoint": "https://arm.test/", "activeDirectoryEndpoint": "https://ad.test/"}`), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		variables       []string
		manager         string
		prices, private bool
	}{
		{nil, "https://management.azure.com", true, false},
		{[]string{"ARM_CLOUD=AzureCloud", "AZURE_ENVIRONMENT_FILEPATH=/absent"}, "https://management.azure.com", true, false},
		{[]string{"ARM_CLOUD=AzureChinaCloud"}, "https://management.chinacloudapi.cn", false, false},
		{[]string{"ARM_CLOUD=AZUREUSGOVERNMENT"}, "https://management.usgovcloudapi.net", false, false},
		{[]string{"ARM_CLOUD=AzureStackCloud", "AZURE_ENVIRONMENT_FILEPATH=" + stack}, "https://arm.test", false, true},
	} {
		got, err := Parse([]byte(`resourceGroup: rg`), environment(c.variables...))
		if err != nil || got.ResourceManagerEndpoint != c.manager || (got.RetailPricesEndpoint != "") != c.prices || got.PrivateAuthority() != c.private {
			t.Errorf("%v: got %+v, %v", c.variables, got, err)
		}
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for _, c := range []struct{ keys, variable, want string }{
		{"\"aadClientSecret\": \"hush\"\n// why\n", "", "line 2"},
		{`"resourceGroup": ""`, "", "resourceGroup (or ARM_RESOURCE_GROUP) is required"},
		{`"useManagedIdentityExtension": "true"`, "", "key useManagedIdentityExtension: found a string, want bool"},
		{`"useManagedIdentityExtension": true, "useWorkloadIdentityExtension": true`, "", "choose one"},
		{`"resourceGroup": "rg "`, "", "not the name of a resource group"},
		{`"cloud": "Mars"`, "", `cloud "Mars"`},
		{`"cloud": "AzureStackCloud"`, "", "AZURE_ENVIRONMENT_FILEPATH"},
		{`"vmType": "vmss"`, "AZURE_ENABLE_FORCE_DELETE=sure", "variable AZURE_ENABLE_FORCE_DELETE"},
		{`"vmType": "standard"`, "", "availability sets"},
		{`"enableVMsAgentPool": true`, "", "enableVMsAgentPool is not supported"},
		{`"loadBalancerSku": "basic"`, "", "loadBalancerSku"},
		{`"loadBalancerBackendPoolConfigurationType": "podIP"`, "", "podIP"},
		{`"multipleStandardLoadBalancerConfigurations": [{}]`, "", "multipleStandardLoadBalancerConfigurations is not supported"},
		{`"cloudConfigType": "vault"`, "", "cloudConfigType"},
		{`"subscriptionId": "a", "networkResourceSubscriptionID": "b"`, "", "networkResourceSubscriptionID is not supported"},
		{`"tenantId": "a", "networkResourceTenantID": "b"`, "", "networkResourceTenantID is not supported"},
		{`"tags": "a"`, "", "tags"},
	} {
		got, err := Parse([]byte(`{"resourceGroup": "rg", "location": "here", `+c.keys+"}"), environment(c.variable))
		if log := slog.New(slog.DiscardHandler); err == nil {
			err = errors.Join(got.CheckAutoscaler(log), got.CheckController(log))
		}
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%s: got %v, want %q", c.keys, err, c.want)
		}
	}
}

func TestTheOldManagersFilesAreAccepted(t *testing.T) {
	for _, keys := range []string{
		`"subscriptionId": "ab", "networkResourceSubscriptionID": "AB"`,
		`"tenantId": "ab", "networkResourceTenantID": "AB"`,
		`"cloud": " AzureCloud "`,
		`"cloud": "Private", "resourceManagerEndpoint": "https://arm.test", "activeDirectoryEndpoint": "https://ad.test"`,
		`"cloudConfigType": "merge"`,
		`"cloudConfigType": "secret"`,
		`"useManagedIdentityExtension": true, "useFederatedWorkloadIdentityExtension": true`,
	} {
		c, err := Parse([]byte(`{"resourceGroup": "rg", "location": "here", `+keys+"}"), environment())
		if err == nil {
			err = c.CheckController(slog.New(slog.DiscardHandler))
		}
		if err != nil {
			t.Errorf("%s: %v", keys, err)
		}
	}
}

func TestOnlySettingsThatAreOnAreReported(t *testing.T) {
	c, err := Parse([]byte(`{"resourceGroup": "rg", "location": "here", "cloudProviderBackoff": true, "cloudProviderRateLimit": false,
		"multipleStandardLoadBalancerConfigurations": [ ], "serviceGatewayEnabled": false}`), environment())
	if err != nil {
		t.Fatal(err)
	}
	var log bytes.Buffer
	err = c.CheckController(slog.New(slog.NewTextHandler(&log, nil)))
	if err != nil || strings.Count(log.String(), "\n") != 1 || !strings.Contains(log.String(), "cloudProviderBackoff") {
		t.Errorf("got %v, and the log %q", err, &log)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(`{"resourceGroup": "rg", "tags": "a=b"}`))
	f.Add([]byte("\xff\xfe{\x00"))
	f.Add([]byte("- a"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if c, err := Parse(data, environment()); err == nil && (c.ResourceGroup == "" || c.NotFoundGrace() == 0) {
			t.Errorf("accepted %+v", c)
		}
	})
}
