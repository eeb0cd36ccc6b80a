package dryrun

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
)

// subject is what a finding is about, such as "Service shop/web".
type subject string

// wholeCluster is the subject of what the cloud does for no single object.
const wholeCluster subject = "Cluster"

func subjectOf(kind, namespace, name string) subject {
	if namespace != "" {
		name = namespace + "/" + name
	}
	return subject(kind + " " + name)
}

type subjectKey struct{}

func about(ctx context.Context, s subject) context.Context {
	return context.WithValue(ctx, subjectKey{}, s)
}

func subjectIn(ctx context.Context) subject {
	s, _ := ctx.Value(subjectKey{}).(subject)
	return cmp.Or(s, wholeCluster)
}

type level string

const (
	change  level = "change"
	warning level = "warning"
	// failure is a refusal or a failed read. Either way, what would follow it is not known.
	failure level = "error"
)

type finding struct {
	level   level
	subject subject
	text    string
}

// report holds one pass's findings, each once.
type report struct {
	mu       sync.Mutex
	findings []finding
	seen     map[finding]bool
}

func newReport() *report { return &report{seen: map[finding]bool{}} }

func (r *report) add(l level, s subject, text string) {
	f := finding{l, s, text}
	r.addOnce(f, f)
}

// addCloudChange gives a write that many would send, as to a shared backend pool, to the first.
func (r *report) addCloudChange(ctx context.Context, text string) {
	r.addOnce(finding{level: change, text: text}, finding{change, subjectIn(ctx), text})
}

// addFailure records any error but that of a call that was called off.
func (r *report) addFailure(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		r.add(failure, subjectIn(ctx), err.Error())
	}
}

func (r *report) addOnce(key, f finding) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.seen[key] {
		r.seen[key] = true
		r.findings = append(r.findings, f)
	}
}

// list keeps each subject's findings in the order in which they would happen.
func (r *report) list() []finding {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.SortedStableFunc(slices.Values(r.findings), func(a, b finding) int { return cmp.Compare(a.subject, b.subject) })
}

func (r *report) count(l level) int {
	return len(slices.DeleteFunc(r.list(), func(f finding) bool { return f.level != l }))
}

func (r *report) failed(s subject) bool {
	return slices.ContainsFunc(r.list(), func(f finding) bool { return f.level == failure && f.subject == s })
}

// print writes the findings that are not among the known, and the totals of all.
func (r *report) print(w io.Writer, known sets.Set[finding]) error {
	var text strings.Builder
	for _, f := range r.list() {
		if !known.Has(f) {
			fmt.Fprintf(&text, "%-7s  %s: %s\n", f.level, f.subject, strings.ReplaceAll(f.text, "\n", "; "))
		}
	}
	fmt.Fprintf(&text, "Dry run: %s, %s, %s.\n",
		count(r.count(change), "change"), count(r.count(warning), "warning"), count(r.count(failure), "error"))
	_, err := io.WriteString(w, text.String())
	return err
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
