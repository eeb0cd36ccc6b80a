package flags

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/pflag"
)

// Explain rewords an error from parsing fs. An unknown flag is given its nearest match.
func Explain(fs *pflag.FlagSet, err error) error {
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		return fmt.Errorf("--%s=%s: %w", invalid.GetFlag().Name, quoteIfOdd(invalid.GetValue()), invalid.Unwrap())
	}
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return err
	}
	name, dashes := unknown.GetSpecifiedName(), "--"
	if short := unknown.GetSpecifiedShortnames(); short != "" {
		name, _, _ = strings.Cut(short, "=")
		dashes = "-"
	}
	if match := nearest(fs, string(normalize(fs, name))); match != "" && len(name) > 1 {
		return fmt.Errorf("unknown flag %s; the nearest is --%s", quoteIfOdd(dashes+name), match)
	}
	return fmt.Errorf("unknown flag %s", quoteIfOdd(dashes+name))
}

// Stray is the error for an argument that belongs to no flag.
func Stray(arg string) error {
	if _, err := strconv.ParseBool(arg); err == nil {
		return fmt.Errorf("unexpected argument %q: a true-or-false flag takes its value after \"=\", as in --leader-elect=%s", arg, arg)
	}
	return fmt.Errorf("unexpected argument %q", arg)
}

func quoteIfOdd(text string) string {
	if quoted := strconv.Quote(text); text == "" || strings.Contains(text, " ") || quoted != `"`+text+`"` {
		return quoted
	}
	return text
}

// nearest prefers a slip of the finger, then a flag that holds the name whole, then the least change.
func nearest(fs *pflag.FlagSet, name string) (match string) {
	const slip, longestName = 2, 80
	name = strings.ToLower(name[:min(len(name), longestName)])
	var least float64
	fs.VisitAll(func(f *pflag.Flag) {
		cost := float64(levenshtein.ComputeDistance(name, f.Name))
		if cost > slip && strings.Contains(f.Name, name) {
			cost = slip + cost/longestName
		}
		if match == "" || cost < least {
			match, least = f.Name, cost
		}
	})
	return match
}
