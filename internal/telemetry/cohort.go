package telemetry

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/reason"
)

// cohort is the pods that are unplaced for the very same reasons.
type cohort struct {
	pods    []*cluster.Pod
	reasons []reason.Reason
}

// unplacedCohorts relies on pods that are alike sharing one slice of reasons.
func unplacedCohorts(p *plan.Plan) (cohorts []cohort) {
	index := map[*reason.Reason]int{}
	for i := range p.Pods {
		o := &p.Pods[i]
		if o.Fate != plan.Unplaced || o.Virtual {
			continue
		}
		var key *reason.Reason
		if len(o.Reasons) > 0 {
			key = &o.Reasons[0]
		}
		at, seen := index[key]
		if !seen {
			at, index[key] = len(cohorts), len(cohorts)
			cohorts = append(cohorts, cohort{reasons: o.Reasons})
		}
		cohorts[at].pods = append(cohorts[at].pods, o.Pod)
	}
	return cohorts
}

func (c cohort) has(cause reason.Cause) bool {
	return slices.ContainsFunc(c.reasons, func(r reason.Reason) bool { return r.Code == cause })
}

// causes lists the kinds of reason, once each.
func (c cohort) causes() []string {
	causes := make([]string, len(c.reasons))
	for i, r := range c.reasons {
		causes[i] = string(r.Code)
	}
	slices.Sort(causes)
	return slices.Compact(causes)
}

// why counts the groups for each cause, and quotes the first: "2 Taint (a: it has taint x), 1 MaxSize (b: ...)".
// The rarest cause leads, as it is usually that of the group that nearly works.
func (c cohort) why() string {
	var firsts []reason.Reason
	counts := map[reason.Cause]int{}
	for _, r := range c.reasons {
		if counts[r.Code] == 0 {
			firsts = append(firsts, reason.Reason{Code: r.Code, Group: r.Group, Text: r.Text})
		}
		counts[r.Code] += 1 + r.Others
	}
	slices.SortStableFunc(firsts, func(a, b reason.Reason) int { return cmp.Compare(counts[a.Code], counts[b.Code]) })
	parts := make([]string, len(firsts))
	for i, r := range firsts {
		parts[i] = fmt.Sprintf("%d %s (%s)", counts[r.Code], r.Code, r)
	}
	return strings.Join(parts, ", ")
}

// clip cuts text to at most limit bytes, between characters.
func clip(text string, limit int) string {
	if len(text) > limit {
		text = text[:limit-len("...")] + "..."
	}
	return strings.ToValidUTF8(text, "")
}
