package balancer

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

const annotationPrefix = "service.beta.kubernetes.io/aws-load-balancer-"

// restricting are parts of the names of annotations that narrow who may connect. Ignoring one
// would leave a Service more open than its owner believes.
var restricting = []string{"scheme", "security-groups", "prefix-list", "source-range", "cidr", "inbound", "mutual-auth", "waf"}

// inert are the annotations that davit implements, and that do nothing on the other kind of load
// balancer or of health check.
var inert = []string{
	"proxy-protocol", "connection-draining-enabled", "connection-draining-timeout", "connection-idle-timeout",
	"access-log-emit-interval", "eip-allocations", "private-ipv4-addresses", "target-group-attributes", "healthcheck-path",
}

// implied are the AWS Load Balancer Controller's annotations, with the values that ask for what davit does anyway.
var implied = map[string]string{"nlb-target-type": "instance", "manage-backend-security-group-rules": "true"}

// annotations reads a Service's annotations by suffix. It notes which were read, so that none is
// ever ignored in silence, and gathers what is wrong with them.
type annotations struct {
	all    map[string]string
	read   map[string]bool
	faults []error
	// warnings are about what has no effect, or not the one that it seems to have.
	warnings []string
	// unknown are the settings that davit does not implement, and that another program may have applied.
	unknown []string
}

// exact is the text as cloud-provider-aws compares it.
func (a *annotations) exact(suffix string) string {
	a.read[annotationPrefix+suffix] = true
	return a.all[annotationPrefix+suffix]
}

func (a *annotations) text(suffix string) string {
	return strings.TrimSpace(a.exact(suffix))
}

func (a *annotations) describe(suffix, why string) string {
	return fmt.Sprintf("%s%s: %q %s", annotationPrefix, suffix, a.all[annotationPrefix+suffix], why)
}

func (a *annotations) refuse(suffix, why string) {
	a.faults = append(a.faults, errors.New(a.describe(suffix, why)))
}

func (a *annotations) warn(suffix, why string) {
	a.warnings = append(a.warnings, a.describe(suffix, why))
}

func (a *annotations) list(suffix string) (items []string) {
	for item := range strings.SplitSeq(a.text(suffix), ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// pairs reads key=value,key; a bare key has an empty value. cut is cloud-provider-aws's reading,
// which keeps the spaces around the = and ends a value at a second one.
func (a *annotations) pairs(suffix string) (whole, cut map[string]string) {
	whole, cut = map[string]string{}, map[string]string{}
	for _, item := range a.list(suffix) {
		key, value, _ := strings.Cut(item, "=")
		if key == "" {
			a.warn(suffix, "has a value with no key")
			continue
		}
		whole[strings.TrimSpace(key)] = strings.TrimSpace(value)
		cut[key], _, _ = strings.Cut(value, "=")
	}
	return whole, cut
}

func (a *annotations) flag(suffix string) bool {
	text := a.text(suffix)
	value, err := strconv.ParseBool(text)
	if text != "" && err != nil {
		a.refuse(suffix, "is not true or false")
	}
	return value
}

// number returns 0 if the annotation is absent.
func (a *annotations) number(suffix string, low, high int32) int32 {
	text := a.text(suffix)
	value, err := strconv.ParseInt(text, 10, 32)
	if text != "" && (err != nil || value < int64(low) || value > int64(high)) {
		a.refuse(suffix, fmt.Sprintf("is not a whole number from %d to %d", low, high))
		return 0
	}
	return int32(value)
}

// choice returns one of the choices, which are in upper case, or "" if the annotation is absent.
func (a *annotations) choice(suffix string, choices ...string) string {
	text := strings.ToUpper(a.text(suffix))
	if text != "" && !slices.Contains(choices, text) {
		a.refuse(suffix, "is not one of "+strings.ToLower(strings.Join(choices, ", ")))
		return ""
	}
	return text
}

// judgeUnread deals with the annotations of the family that nothing has read.
func (a *annotations) judgeUnread() {
	for _, key := range slices.Sorted(maps.Keys(a.all)) {
		switch suffix, inFamily := strings.CutPrefix(key, annotationPrefix); {
		case !inFamily || a.read[key]:
		case implied[suffix] != "" && implied[suffix] == a.all[key]:
		case slices.ContainsFunc(restricting, func(word string) bool { return strings.Contains(suffix, word) }):
			a.refuse(suffix, "would restrict access, and is not supported")
		case slices.Contains(inert, suffix):
			a.warn(suffix, "has no effect on this load balancer")
		default:
			a.unknown = append(a.unknown, key)
		}
	}
}
