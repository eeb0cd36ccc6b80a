package flags

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/davit/davit/internal/drainability"
	"github.com/davit/davit/internal/plan/placement"
)

const gibibyte = 1 << 30

// limits reads "min:max", in multiples of unit.
func limits(setting *placement.Range, unit int64) value {
	initial := fmt.Sprintf("%d:%d", setting.Min/unit, setting.Max/unit)
	return single(setting, "min:max", initial, func(text string) (placement.Range, error) { return parseRange(text, unit) })
}

func parseRange(text string, unit int64) (placement.Range, error) {
	first, second, _ := strings.Cut(text, ":")
	low, errLow := strconv.ParseInt(first, 10, 64)
	high, errHigh := strconv.ParseInt(second, 10, 64)
	if errLow != nil || errHigh != nil || low < 0 || high < low {
		return placement.Range{}, errors.New("want min:max, whole numbers with 0 <= min <= max")
	}
	// A huge maximum means no limit. It is cut down so that it survives being turned into millicores or bytes.
	ceiling := math.MaxInt64 / 1024 / unit
	return placement.Range{Min: min(low, ceiling) * unit, Max: min(high, ceiling) * unit}, nil
}

func gpuLimits(setting *map[string]placement.Range) value {
	return value{kind: "repeatable", set: func(text string) error {
		kind, rest, _ := strings.Cut(text, ":")
		r, err := parseRange(rest, 1)
		if err != nil || kind == "" {
			return errors.New("want type:min:max, with whole numbers and 0 <= min <= max")
		}
		if *setting == nil {
			*setting = map[string]placement.Range{}
		}
		(*setting)[kind] = r
		return nil
	}}
}

// graceCap is one band for all pods.
func graceCap(setting *[]drainability.Band) value {
	return single(setting, "int", fmt.Sprint((*setting)[0].Grace.Seconds()), func(text string) ([]drainability.Band, error) {
		seconds, err := parseInt(text, 0)
		return []drainability.Band{{Grace: time.Duration(seconds) * time.Second}}, err
	})
}

// parseBands reads "priority:seconds,...". Empty text is no bands.
func parseBands(text string) (bands []drainability.Band, err error) {
	if text == "" {
		return nil, nil
	}
	for item := range strings.SplitSeq(text, ",") {
		first, second, _ := strings.Cut(strings.TrimSpace(item), ":")
		priority, errPriority := strconv.ParseInt(first, 10, 32)
		seconds, errSeconds := strconv.ParseUint(second, 10, 31)
		if errPriority != nil || errSeconds != nil {
			return nil, fmt.Errorf("%q is not priority:seconds, such as 1000:60", item)
		}
		if slices.ContainsFunc(bands, func(b drainability.Band) bool { return b.Priority == int32(priority) }) {
			return nil, fmt.Errorf("priority %d is there twice", priority)
		}
		bands = append(bands, drainability.Band{Priority: int32(priority), Grace: time.Duration(seconds) * time.Second})
	}
	slices.SortFunc(bands, func(a, b drainability.Band) int { return cmp.Compare(a.Priority, b.Priority) })
	return bands, nil
}

// parseSeverity reads klog's names and numbers.
func parseSeverity(text string) (slog.Level, error) {
	switch strings.ToUpper(text) {
	case "INFO", "0":
		return slog.LevelInfo, nil
	case "WARNING", "1":
		return slog.LevelWarn, nil
	case "ERROR", "2":
		return slog.LevelError, nil
	case "FATAL", "3":
		return slog.LevelError + 4, nil
	}
	return 0, errors.New("want INFO, WARNING, ERROR or FATAL")
}

func parseAddress(text string) (string, error) {
	if _, _, err := net.SplitHostPort(text); err != nil {
		return "", errors.New("want host:port or :port")
	}
	return text, nil
}

// keys takes taint or label keys. Anything more than a key would silently match nothing.
func keys(setting *[]string) value {
	return repeated(setting, func(text string) (string, error) {
		if text == "" || strings.ContainsAny(text, "=:, ") {
			return "", errors.New("want one key, with no value or effect; repeat the flag for more")
		}
		return text, nil
	})
}
