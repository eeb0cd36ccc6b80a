package flags

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

const (
	sectionAnnotation = "davit/section"
	helpWidth         = 110
)

// Usage describes the flags of fs: the command's own and the dozen that matter most, then the rest by topic.
func Usage(fs *pflag.FlagSet) string {
	var first []*pflag.Flag
	for _, name := range common {
		if f := fs.Lookup(name); f != nil && f.Annotations[sectionAnnotation] != nil {
			first = append(first, f)
		}
	}
	var own []*pflag.Flag
	fs.VisitAll(func(f *pflag.Flag) {
		if f.Annotations[sectionAnnotation] == nil && f.Name != "help" && f.Name != "version" {
			own = append(own, f)
		}
	})
	var b strings.Builder
	writeFlags(&b, "Flags", append(own, first...))
	for _, section := range defaults().table() {
		var rest []*pflag.Flag
		for _, r := range section.rows {
			if f := fs.Lookup(r.name); f != nil && f.Annotations[sectionAnnotation] != nil && !slices.Contains(common, r.name) {
				rest = append(rest, f)
			}
		}
		writeFlags(&b, section.title, rest)
	}
	return b.String()
}

func writeFlags(b *strings.Builder, title string, all []*pflag.Flag) {
	shown := pflag.NewFlagSet(title, pflag.ContinueOnError)
	shown.SortFlags = false
	for _, f := range all {
		shown.AddFlag(f)
	}
	if shown.HasAvailableFlags() {
		fmt.Fprintf(b, "\n%s:\n%s", title, shown.FlagUsagesWrapped(helpWidth))
	}
}

// Reference returns the tables of the flags' page, in Markdown.
func Reference() string {
	var b strings.Builder
	for _, section := range defaults().table() {
		fmt.Fprintf(&b, "\n### %s\n\n| Flag | Type | Default | Support | Meaning |\n|---|---|---|---|---|\n", section.title)
		for _, r := range section.rows {
			support, meaning := r.describe()
			initial := strings.ReplaceAll("`"+r.initial+"`", "``", "")
			fmt.Fprintf(&b, "| `--%s` | %s | %s | %s | %s |\n", r.name, r.kind, initial, support, meaning)
		}
	}
	return b.String()
}

func (r row) describe() (support, meaning string) {
	sentence := strings.ToUpper(r.meaning[:1]) + r.meaning[1:] + "."
	if strings.HasPrefix(r.meaning, "davit") {
		sentence = r.meaning + "."
	}
	switch r.class {
	case added:
		support = "new"
	case always:
		support, meaning = "always on", sentence
	case moot:
		support, meaning = "no effect", sentence
	case refused:
		support, meaning = "refused if true", "Not supported: "+r.meaning+"."
	case dormant:
		support, meaning = "no effect", "Not supported: "+r.meaning+"."
	}
	return cmp.Or(support, "honoured"), cmp.Or(meaning, r.meaning)
}
