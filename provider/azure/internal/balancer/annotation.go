package balancer

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const annotationPrefix = "service.beta.kubernetes.io/"

// annotations reads a Service's annotations by their suffix. It remembers which were asked for,
// so that the rest can be reported, and gathers what is wrong with their values.
type annotations struct {
	all    map[string]string
	asked  map[string]bool
	faults []error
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

// flag takes nothing but true and false: a guess at "yes" could put an internal Service on the internet.
func (a *annotations) flag(suffix string) bool {
	value := strings.ToLower(a.text(suffix))
	if value != "" && value != "true" && value != "false" {
		a.fail(suffix, "must be true or false")
	}
	return value == "true"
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

// restricts matches what looks meant to narrow access, so that a misspelling does not open it.
var restricts = regexp.MustCompile(`(?i)allow|deny|source|intern|restrict|private|^azure-pls-(visibility|auto-approval)`)

// unread refuses the Azure annotations that nothing asked for and that would restrict access, and
// returns a warning for each of the others.
func (a *annotations) unread() (warnings []string) {
	for _, key := range slices.Sorted(maps.Keys(a.all)) {
		suffix, ok := strings.CutPrefix(key, annotationPrefix)
		switch {
		case !ok || a.asked[suffix] || !strings.HasPrefix(suffix, "azure-") && !strings.HasPrefix(suffix, "port_"):
		case restricts.MatchString(strings.ReplaceAll(suffix, "resource", "")):
			a.fail(suffix, "is not supported, and ignoring it could widen access")
		default:
			warnings = append(warnings, fmt.Sprintf("annotation %s is not supported or does not apply to this Service, and has no effect", key))
		}
	}
	return warnings
}
