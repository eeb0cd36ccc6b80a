package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"sigs.k8s.io/yaml"
)

// Load reads the file at path, which may be "", and lays the environment over it.
func Load(path string, getenv func(string) string) (*Config, error) {
	if path == "" {
		return Parse(nil, getenv)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("--cloud-config: %w", err)
	}
	c, err := Parse(data, getenv)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

// Parse is [Load] for a file's content: JSON or YAML, in UTF-8 or UTF-16.
func Parse(data []byte, getenv func(string) string) (*Config, error) {
	c := &Config{given: map[string]bool{}}
	if err := c.decode(data); err != nil {
		return nil, err
	}
	if err := c.readEnvironment(getenv); err != nil {
		return nil, err
	}
	if err := c.resolveCloud(getenv("AZURE_ENVIRONMENT_FILEPATH")); err != nil {
		return nil, err
	}
	c.setDefaults()
	return c, c.check()
}

func (c *Config) decode(data []byte) error {
	data, err := asJSON(data)
	if err != nil {
		return err
	}
	var keys map[string]json.RawMessage
	if json.Unmarshal(data, &keys) != nil {
		return errors.New("the file is not an object of keys and values")
	}
	for key, value := range keys {
		text := string(bytes.Join(bytes.Fields(value), nil))
		c.given[strings.ToLower(key)] = !slices.Contains([]string{"null", "false", "0", `""`, "[]", "{}"}, text)
	}
	err = json.Unmarshal(data, c)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		key := wrong.Field[strings.LastIndex(wrong.Field, ".")+1:]
		return fmt.Errorf("key %s: found a %s, want %s", key, wrong.Value, wrong.Type)
	}
	return err
}

// asJSON never quotes the file in an error, because it holds secrets.
func asJSON(data []byte) ([]byte, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	var syntax *json.SyntaxError
	if !errors.As(json.Unmarshal(data, new(json.RawMessage)), &syntax) {
		return data, nil
	}
	// YAML would take a comment in JSON for part of the next key, and so lose that setting.
	if bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) {
		return nil, fmt.Errorf("line %d: %w", 1+bytes.Count(data[:syntax.Offset], []byte("\n")), syntax)
	}
	return yaml.YAMLToJSONStrict(data)
}

// setting ties a field to its variables, of which the first that is not empty wins.
type setting[T any] struct {
	field     *T
	variables string
}

func override[T any](getenv func(string) string, parse func(string) (T, error), settings []setting[T]) error {
	for _, s := range settings {
		for name := range strings.FieldsSeq(s.variables) {
			text := strings.TrimSpace(getenv(name))
			if text == "" {
				continue
			}
			value, err := parse(text)
			if err != nil {
				return fmt.Errorf("variable %s: %q is not a valid %T", name, text, value)
			}
			*s.field = value
			break
		}
	}
	return nil
}

func (c *Config) readEnvironment(getenv func(string) string) error {
	for _, note := range slices.Concat(scalingNotes, sharedNotes) {
		for name := range strings.FieldsSeq(note.variables) {
			if value := strings.ToLower(getenv(name)); value != "" && value != "false" && value != "0" {
				c.given[strings.ToLower(note.key)] = true
			}
		}
	}
	// The workload identity webhook sets this variable and nothing else.
	if getenv("AZURE_FEDERATED_TOKEN_FILE") != "" {
		c.UseFederatedIdentity, c.UseManagedIdentity = true, false
	}
	return errors.Join(
		override(getenv, func(s string) (string, error) { return s, nil }, []setting[string]{
			{&c.Cloud, "ARM_CLOUD"},
			{&c.ActiveDirectoryEndpoint, "AZURE_AUTHORITY_HOST"},
			{&c.SubscriptionID, "ARM_SUBSCRIPTION_ID"},
			{&c.ResourceGroup, "ARM_RESOURCE_GROUP"},
			{&c.Location, "LOCATION"},
			{&c.VMType, "ARM_VM_TYPE"},
			{&c.TenantID, "AZURE_TENANT_ID ARM_TENANT_ID"},
			{&c.ClientID, "AZURE_CLIENT_ID ARM_CLIENT_ID"},
			{&c.ClientSecret, "AZURE_CLIENT_SECRET ARM_CLIENT_SECRET"},
			{&c.CertPath, "ARM_CLIENT_CERT_PATH"},
			{&c.CertPassword, "ARM_CLIENT_CERT_PASSWORD"},
			{&c.UserAssignedIdentityID, "ARM_USER_ASSIGNED_IDENTITY_ID"},
			{&c.FederatedTokenFile, "AZURE_FEDERATED_TOKEN_FILE"},
			{&c.HostedSubscriptionID, "HOSTED_SUBSCRIPTION_ID"},
			{&c.HostedResourceGroup, "HOSTED_RESOURCE_GROUP"},
			{&c.HostedProxyURL, "HOSTED_RESOURCE_PROXY_URL"},
		}),
		override(getenv, strconv.ParseBool, []setting[bool]{
			{&c.UseManagedIdentity, "ARM_USE_MANAGED_IDENTITY_EXTENSION"},
			{&c.UseWorkloadIdentity, "ARM_USE_WORKLOAD_IDENTITY_EXTENSION"},
			{&c.UseFederatedIdentity, "ARM_USE_FEDERATED_WORKLOAD_IDENTITY_EXTENSION"},
			{&c.ForceDelete, "AZURE_ENABLE_FORCE_DELETE"},
		}),
		override(getenv, strconv.Atoi, []setting[int]{
			{&c.InstanceCacheSeconds, "AZURE_VMSS_VMS_CACHE_TTL AZURE_VMSS_VMS_CACHE_TTL_IN_SECONDS"},
		}),
	)
}

// ParseTags reads "k=v,k2=v2". The map is never nil.
func ParseTags(list string) (map[string]string, error) {
	tags := map[string]string{}
	for pair := range strings.SplitSeq(list, ",") {
		if strings.TrimSpace(pair) == "" {
			continue
		}
		key, value, ok := strings.Cut(pair, "=")
		if key = strings.TrimSpace(key); !ok || key == "" {
			return tags, fmt.Errorf("%q is not of the form key=value", pair)
		}
		tags[key] = strings.TrimSpace(value)
	}
	return tags, nil
}
