package telemetry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/pause"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/plan/disrupt"
	"github.com/davit/davit/internal/prediction"
)

// These annotations of the status ConfigMap carry what davit has learnt from one leader to the
// next. With the pauses, their sizes add up to less than the API's limit of 256 KiB.
const (
	backoffAnnotation  = "davit.dev/backoffs"
	maxBackoffBytes    = 96<<10 - pause.MaxBytes
	missAnnotation     = "davit.dev/misses"
	maxMissBytes       = 64 << 10
	moveAnnotation     = "davit.dev/moves"
	maxMoveBytes       = 24 << 10
	templateAnnotation = "davit.dev/templates"
	maxTemplateBytes   = 64 << 10
)

// versioned begins each of them.
type versioned struct {
	Version int `json:"version"`
}

func (v versioned) version() int { return v.Version }

var current = versioned{1}

type savedBackoffs struct {
	versioned
	Groups map[string]fleet.Backoff `json:"groups"`
}

type savedMisses struct {
	versioned
	Misses []prediction.Miss `json:"misses"`
}

type savedMoves struct {
	versioned
	Moves []disrupt.Move `json:"moves"`
}

// Restore returns what the controller has left in its status ConfigMap.
func Restore(ctx context.Context, config Config) plan.Saved {
	return newStatusWriter(config).restore(ctx)
}

// restore returns what it can read. Without the rest, what failed is merely tried once more.
func (w *statusWriter) restore(ctx context.Context) (saved plan.Saved) {
	object, err := w.config.statusRef().Get(ctx, w.config.Client)
	if err == nil && w.config.WriteStatus && !w.config.DryRun {
		w.warnOfHistory(w.history.Load(object))
	}
	if err == nil {
		saved, err = load(object.Annotations, w.config.Plan.Fleet.Health.MaxBackoff, time.Now())
	}
	if err != nil && ctx.Err() == nil {
		w.config.Log.Warn("starting without some of what an earlier run had learnt", "configMap", w.config.StatusName, "err", err)
	}
	return saved
}

func load(annotations map[string]string, longestBackoff time.Duration, now time.Time) (plan.Saved, error) {
	backoffs, backoffErr := decodeBackoffs(annotations[backoffAnnotation], longestBackoff, now)
	misses, missErr := decode[savedMisses](missAnnotation, annotations[missAnnotation])
	moves, moveErr := decodeMoves(annotations[moveAnnotation], now)
	templates, templateErr := decodeTemplates(annotations[templateAnnotation])
	return plan.Saved{Templates: templates, Moves: moves, Backoffs: backoffs, Misses: misses.Misses}, errors.Join(moveErr, backoffErr, missErr, templateErr)
}

func save(saved plan.Saved, annotations map[string]string) error {
	var moveErr, backoffErr, missErr, templateErr error
	annotations[backoffAnnotation], backoffErr = encodeBackoffs(saved.Backoffs)
	annotations[moveAnnotation], moveErr = encodeMoves(saved.Moves)
	annotations[missAnnotation], missErr = encodeMisses(saved.Misses)
	annotations[templateAnnotation], templateErr = encodeTemplates(saved.Templates)
	return errors.Join(moveErr, backoffErr, missErr, templateErr)
}

// decode returns the zero value for an annotation that is absent or unreadable.
func decode[T interface{ version() int }](annotation, text string) (T, error) {
	var saved, none T
	if text == "" {
		return none, nil
	}
	if err := json.Unmarshal([]byte(text), &saved); err != nil {
		return none, fmt.Errorf("annotation %s: %w", annotation, err)
	}
	if saved.version() != current.Version {
		return none, fmt.Errorf("annotation %s has version %d, not %d", annotation, saved.version(), current.Version)
	}
	return saved, nil
}

// decodeBackoffs trusts no entry to close a group for longer than the flags now allow.
func decodeBackoffs(text string, longest time.Duration, now time.Time) (map[string]fleet.Backoff, error) {
	saved, err := decode[savedBackoffs](backoffAnnotation, text)
	for group, b := range saved.Groups {
		if b.Failed.After(now) {
			b.Failed = now
		}
		if limit := b.Failed.Add(longest); b.Until.After(limit) {
			b.Until = limit
		}
		b.Length = min(max(b.Length, 0), longest)
		saved.Groups[group] = b
	}
	return saved.Groups, err
}

func encodeBackoffs(backoffs map[string]fleet.Backoff) (string, error) {
	saved := savedBackoffs{versioned: current, Groups: map[string]fleet.Backoff{}}
	latestFirst := slices.SortedFunc(maps.Keys(backoffs), func(a, b string) int { return backoffs[b].Until.Compare(backoffs[a].Until) })
	size := 0
	for _, group := range latestFirst {
		b := backoffs[group]
		b.Message = clip(b.Message, maxBackoffMessage)
		entry, err := json.Marshal(map[string]fleet.Backoff{group: b})
		if err != nil {
			return "", err
		}
		size += len(entry)
		if size > maxBackoffBytes {
			break
		}
		saved.Groups[group] = b
	}
	text, err := json.Marshal(saved)
	return string(text), err
}

// decodeMoves trusts no date in the future, which would hold drains up until then.
func decodeMoves(text string, now time.Time) ([]disrupt.Move, error) {
	saved, err := decode[savedMoves](moveAnnotation, text)
	for i := range saved.Moves {
		m := &saved.Moves[i]
		for _, t := range []*time.Time{&m.Evicted, &m.Stopped, &m.Made, &m.Missed} {
			*t = slices.MinFunc([]time.Time{*t, now}, time.Time.Compare)
		}
	}
	return saved.Moves, err
}

// encodeMoves keeps the oldest, which come first. Those are the ones that have failed.
func encodeMoves(moves []disrupt.Move) (string, error) {
	return encodeFirst(len(moves), maxMoveBytes, func(n int) savedMoves { return savedMoves{current, moves[:n]} })
}

// encodeMisses keeps the latest, which come first.
func encodeMisses(misses []prediction.Miss) (string, error) {
	return encodeFirst(len(misses), maxMissBytes, func(n int) savedMisses { return savedMisses{current, misses[:n]} })
}

// encodeFirst encodes about as many of a list's entries as fit in so many bytes.
func encodeFirst[T interface{ version() int }](entries, limit int, first func(n int) T) (string, error) {
	for {
		text, err := json.Marshal(first(entries))
		if len(text) <= limit {
			return string(text), err
		}
		entries = entries * limit / len(text)
	}
}
