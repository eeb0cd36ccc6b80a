package telemetry

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/davit/davit/internal/plan/disrupt"
)

const (
	moveAnnotation = "davit.dev/moves"
	maxMoveBytes   = 24 << 10
)

type savedMoves struct {
	versioned
	Moves []disrupt.Move `json:"moves"`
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
	for {
		text, err := json.Marshal(savedMoves{current, moves})
		if len(text) <= maxMoveBytes {
			return string(text), err
		}
		moves = moves[:len(moves)*maxMoveBytes/len(text)]
	}
}
