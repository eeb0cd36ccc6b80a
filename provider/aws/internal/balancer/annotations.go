package balancer

import (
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

// annotations reads a Service's annotations by suffix. It notes which were read, so that none is
// ever ignored in silence, and gathers the errors.
type annotations struct {
	all    map[string]string
	read   map[string]bool
	faults []error
}

func (a *annotations) text(suffix string) string {
	a.read[annotationPrefix+suffix] = true
	return strings.TrimSpace(a.all[annotationPrefix+suffix])
}

func (a *annotations) refuse(suffix, why string) {
	a.faults = append(a.faults, fmt.Errorf("%s%s: %q %s", annotationPrefix, suffix, a.all[annotationPrefix+suffix], why))
}

func (a *annotations) list(suffix string) (items []string) {
	for item := range strings.SplitSeq(a.text(suffix), ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// pairs reads key=value,key; a bare key has an empty value.
func (a *annotations) pairs(suffix string) map[string]string {
	pairs := map[string]string{}
	for _, item := range a.list(suffix) {
		key, value, _ := strings.Cut(item, "=")
		if key = strings.TrimSpace(key); key == "" {
			a.refuse(suffix, "has a value with no key")
			continue
		}
		pairs[key] = strings.TrimSpace(value)
	}
	return pairs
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

// unread returns the annotations of the family that have no effect, and refuses those that would restrict access.
func (a *annotations) unread() (ignored []string) {
	for _, key := range slices.Sorted(maps.Keys(a.all)) {
		suffix, inFamily := strings.CutPrefix(key, annotationPrefix)
		if !inFamily || a.read[key] {
			continue
		}
		if slices.ContainsFunc(restricting, func(word string) bool { return strings.Contains(suffix, word) }) {
			a.refuse(suffix, "would restrict access, and is not supported")
		} else {
			ignored = append(ignored, key)
		}
	}
	return ignored
}
