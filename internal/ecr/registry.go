package ecr

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// registry is an ECR host, and how to reach the API that issues its tokens.
type registry struct {
	host, region            string
	public, fips, dualStack bool
}

var (
	privateHost = regexp.MustCompile(`^[0-9]{12}\.dkr([.-])ecr(-fips)?\.([a-z]+(?:-[a-z]+)+-[0-9]+)\.(.+)$`)

	dualStackSuffixes = []string{"on.aws", "on.amazonwebservices.com.cn"}
	suffixes          = []string{"amazonaws.com", "amazonaws.com.cn", "amazonaws.eu", "c2s.ic.gov", "sc2s.sgov.gov", "cloud.adc-e.uk", "csp.hci.ic.gov"}
)

// registryOf refuses any host that is not ECR's own: the kubelet would send it the token.
func registryOf(image string) (registry, error) {
	host, _, _ := strings.Cut(strings.TrimPrefix(image, "https://"), "/")
	name := strings.TrimSuffix(strings.ToLower(host), ":443")
	if name == "public.ecr.aws" || name == "ecr-public.aws.com" {
		return registry{host: host, region: "us-east-1", public: true, dualStack: name == "ecr-public.aws.com"}, nil
	}
	if m := privateHost.FindStringSubmatch(name); m != nil {
		r := registry{host: host, region: m[3], fips: m[2] != "", dualStack: m[1] == "-"}
		if r.dualStack && slices.Contains(dualStackSuffixes, m[4]) || !r.dualStack && slices.Contains(suffixes, m[4]) {
			return r, nil
		}
	}
	// What stands before an @ in a host is a password.
	return registry{}, fmt.Errorf("%.100q is not an ECR registry; narrow matchImages in the kubelet's configuration", host[strings.LastIndex(host, "@")+1:])
}
