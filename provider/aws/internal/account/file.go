package account

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"gopkg.in/gcfg.v1"
	"gopkg.in/warnings.v0"
)

// File is the INI file given as --cloud-config, in the format of cloud-provider-aws.
type File struct {
	Global          Global
	ServiceOverride map[string]*Override

	path   string
	unused []string
}

// LogUnused warns about the settings that davit does not read.
func (f File) LogUnused(log *slog.Logger) {
	for _, setting := range f.unused {
		log.Warn("Ignoring a setting in the cloud config", "file", f.path, "setting", setting)
	}
}

// Global is the [Global] section.
type Global struct {
	Region, Zone                                    string
	KubernetesClusterID, KubernetesClusterTag       string
	VPC, SubnetID, RouteTableID                     string
	RoleARN, SourceARN                              string
	NodeIPFamilies                                  []string
	DisableSecurityGroupIngress                     bool
	ElbSecurityGroup                                string
	NLBSecurityGroupMode                            string
	ClusterServiceLoadBalancerHealthProbeMode       string
	ClusterServiceSharedLoadBalancerHealthProbePort int32
	ClusterServiceSharedLoadBalancerHealthProbePath string
	SupportedTopologyInstanceTypePattern            string
}

// Override is a [ServiceOverride] section: another endpoint for one service in one region.
type Override struct {
	Service, Region, URL                      string
	SigningRegion, SigningName, SigningMethod string
}

// ReadFile reads and checks the file. An empty path gives an empty File.
func ReadFile(path string) (File, error) {
	if path == "" {
		return File{}, nil
	}
	source, err := os.Open(path)
	if err != nil {
		return File{}, fmt.Errorf("--cloud-config: %w", err)
	}
	defer source.Close()
	file, err := parse(source)
	if err != nil {
		return File{}, fmt.Errorf("%s: %w", path, err)
	}
	file.path = path
	return file, nil
}

func parse(source io.Reader) (file File, err error) {
	// gcfg panics on some malformed escapes.
	defer func() {
		if cause := recover(); cause != nil {
			file, err = File{}, fmt.Errorf("not a valid INI file: %v", cause)
		}
	}()
	err = gcfg.ReadInto(&file, transform.NewReader(source, unicode.BOMOverride(transform.Nop)))
	if fatal := gcfg.FatalOnly(err); fatal != nil {
		return File{}, fatal
	}
	for _, warning := range warnings.WarningsOnly(err) {
		file.unused = append(file.unused, strings.TrimPrefix(warning.Error(), "can't store data at "))
	}
	file.unused = slices.Compact(file.unused)
	seen := map[[2]string]string{}
	for _, name := range slices.Sorted(maps.Keys(file.ServiceOverride)) {
		override := file.ServiceOverride[name]
		if err := override.check(); err != nil {
			return File{}, fmt.Errorf("[ServiceOverride %q]: %w", name, err)
		}
		key := [2]string{string(override.service()), override.Region}
		if earlier, repeated := seen[key]; repeated {
			return File{}, fmt.Errorf("[ServiceOverride %q] repeats the service and region of %q", name, earlier)
		}
		seen[key] = name
		if _, used := signingNames[override.service()]; !used {
			file.unused = append(file.unused, fmt.Sprintf("the override for %q, which davit does not call", override.Service))
		}
	}
	return file, nil
}

// service accepts both the autoscaler's spelling ("ec2") and the SDK's ("Elastic Load Balancing v2").
func (o *Override) service() Service {
	return Service(strings.ToLower(strings.ReplaceAll(o.Service, " ", "")))
}

func (o *Override) check() error {
	if o.Service == "" || o.Region == "" || o.URL == "" || o.SigningRegion == "" {
		return errors.New("it needs Service, Region, URL and SigningRegion")
	}
	if u, err := url.Parse(o.URL); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return fmt.Errorf("URL %q is not an http or https address", o.URL)
	}
	if o.SigningMethod != "" && !strings.EqualFold(o.SigningMethod, "v4") {
		return fmt.Errorf("SigningMethod %q is not supported; use v4", o.SigningMethod)
	}
	if usual, used := signingNames[o.service()]; used && o.SigningName != "" && o.SigningName != usual {
		return fmt.Errorf("SigningName %q is not supported; requests are signed for %q", o.SigningName, usual)
	}
	return nil
}

var regionPrefix = regexp.MustCompile(`^[a-z]+(-[a-z]+)+-[0-9]+`)

// RegionOf returns the region of a zone, Local and Wavelength Zones included, or "" if the name
// is not a zone's.
func RegionOf(zone string) string {
	return regionPrefix.FindString(zone)
}

// ConfiguredRegion is the region that the section names, if any.
func (g Global) ConfiguredRegion() (string, error) {
	if g.Zone == "" {
		return g.Region, nil
	}
	if region := RegionOf(g.Zone); region != "" {
		return region, nil
	}
	return "", fmt.Errorf("the Zone %q is not the name of a zone", g.Zone)
}
