package balancer

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"
)

const annotationPrefix = "service.beta.kubernetes.io/"

// annotations reads a Service's annotations by their suffix. It remembers which were asked for,
// so that the rest can be reported, and gathers what is wrong with their values.
type annotations struct {
	all    map[string]string
	asked  map[string]bool
	faults []error
	// warnings are for what is passed over, as cloud-provider-azure passes it over.
	warnings []string
	// unknown are the annotations that davit has never heard of.
	unknown []string
}

func newAnnotations(s *corev1.Service) *annotations {
	return &annotations{all: s.Annotations, asked: map[string]bool{}}
}

func (a *annotations) lookUp(suffix string) (string, bool) {
	a.asked[suffix] = true
	value, ok := a.all[annotationPrefix+suffix]
	return strings.TrimSpace(value), ok
}

// first returns the first of the annotations that has a value.
func (a *annotations) first(suffixes ...string) (suffix, value string) {
	for _, s := range slices.Backward(suffixes) {
		if v, _ := a.lookUp(s); v != "" {
			suffix, value = s, v
		}
	}
	return suffix, value
}

func (a *annotations) text(suffixes ...string) string {
	_, value := a.first(suffixes...)
	return value
}

func (a *annotations) list(suffix string) []string {
	return strings.FieldsFunc(a.text(suffix), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// flag takes nothing but true and false: a guess at "yes" could put an internal Service on the
// internet. Nor does it take true with spaces, which cloud-provider-azure reads as false.
func (a *annotations) flag(suffix string) bool {
	value := strings.ToLower(a.text(suffix))
	yes := strings.EqualFold(a.all[annotationPrefix+suffix], "true")
	if !yes && value != "" && value != "false" {
		a.fail(suffix, "must be true or false")
	}
	return yes
}

func (a *annotations) number(otherwise, low, high int32, suffixes ...string) int32 {
	suffix, value := a.first(suffixes...)
	if value == "" {
		return otherwise
	}
	n, err := strconv.ParseInt(value, 10, 32)
	if err != nil || int32(n) < low || int32(n) > high {
		a.fail(suffix, fmt.Sprintf("must be a whole number from %d to %d", low, high))
		return otherwise
	}
	return int32(n)
}

func (a *annotations) fail(suffix, why string) {
	a.faults = append(a.faults, fmt.Errorf("annotation %s%s=%q %s", annotationPrefix, suffix, a.all[annotationPrefix+suffix], why))
}

func (a *annotations) warn(suffix, why string) {
	a.warnings = append(a.warnings, fmt.Sprintf("annotation %s%s %s", annotationPrefix, suffix, why))
}

// pairs reads "key=value,…".
func (a *annotations) pairs(suffix string) map[string]string {
	pairs := map[string]string{}
	for pair := range strings.SplitSeq(a.text(suffix), ",") {
		key, value, _ := strings.Cut(pair, "=")
		key = strings.TrimSpace(key)
		if key != "" && strings.Count(pair, "=") == 1 {
			pairs[key] = strings.TrimSpace(value)
		} else if pair != "" {
			a.warn(suffix, fmt.Sprintf("has %q, which is not of the form key=value and is left out", pair))
		}
	}
	return pairs
}

// conditional matches cloud-provider-azure's annotations that apply to only some Services, or only
// to load balancers of a kind that davit does not start with.
var conditional = regexp.MustCompile("^(" + strings.Join([]string{
	`azure-load-balancer-(mode|configurations|resource-group|internal-subnet|ipv4|ipv6|enable-high-availability-ports)`,
	`azure-load-balancer-health-probe-(protocol|request-path|interval|num-of-probe)`,
	`azure-(shared-securityrule|dns-label-name|pip-tags|pip-ip-tags|pip-(name|prefix-id)(-ipv6)?)`,
	linkAnnotation + `(resource-group|` + strings.Join(linkSettings, "|") + `)`,
	`port_\d+_(no_lb_rule|no_probe_rule|health-probe_(protocol|port|request-path|interval|num-of-probe))`,
}, "|") + ")$")

// restricts matches what may be a misspelling of an annotation that limits access.
var restricts = regexp.MustCompile(`(?i)allow|deny|\bsource|range|intern|restrict|private`)

// checkUnread reports the Azure annotations that nothing asked for.
func (a *annotations) checkUnread() {
	for _, key := range slices.Sorted(maps.Keys(a.all)) {
		suffix, ok := strings.CutPrefix(key, annotationPrefix)
		switch {
		case !ok || a.asked[suffix] || !strings.HasPrefix(suffix, "azure-") && !strings.HasPrefix(suffix, "port_"):
		case conditional.MatchString(suffix):
			a.warn(suffix, "does not apply to this Service, and has no effect")
		case restricts.MatchString(suffix):
			a.fail(suffix, "is not supported, and ignoring it could widen access")
		default:
			a.warn(suffix, "is not supported, and has no effect")
			a.unknown = append(a.unknown, key)
		}
	}
}
