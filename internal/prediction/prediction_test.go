package prediction_test

import (
	"slices"
	"testing"
	"time"

	"github.com/davit/davit/internal/prediction"
)

var (
	epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	key   = prediction.Key{Act: prediction.Purchase, Group: "g", Subject: "web"}
)

func TestHoldOffsGrow(t *testing.T) {
	var misses []prediction.Miss
	var waits []time.Duration
	for now := epoch; len(waits) < 6; now = misses[0].Until.Add(time.Minute) {
		r := prediction.Open(misses, now)
		r.Note(prediction.Miss{Key: key}, 1)
		misses = r.All()
		waits = append(waits, misses[0].Until.Sub(now))
	}
	if want := []time.Duration{0, 15 * time.Minute, time.Hour, 4 * time.Hour, 12 * time.Hour, 12 * time.Hour}; !slices.Equal(waits, want) {
		t.Errorf("waits are %v, want %v", waits, want)
	}
}

func TestMissesOfOneTryCountOnce(t *testing.T) {
	first := prediction.Open(nil, epoch)
	first.Note(prediction.Miss{Key: key}, 0)
	first.Note(prediction.Miss{Key: key}, 0)
	second := prediction.Open(first.All(), epoch.Add(time.Minute))
	second.Note(prediction.Miss{Key: key}, 0)
	m, _ := second.Get(key)
	if len(first.Fresh) != 1 || len(second.Fresh) != 0 || m.Count != 1 || !m.Until.Equal(epoch.Add(15*time.Minute)) {
		t.Errorf("got %d and %d fresh misses, and %#v", len(first.Fresh), len(second.Fresh), m)
	}
}

func TestSavedMissesAreBounded(t *testing.T) {
	endless := prediction.Miss{Key: key, At: epoch.AddDate(5, 0, 0), Until: epoch.AddDate(9, 0, 0), Count: -7}
	ancient := prediction.Miss{Key: prediction.Key{Act: prediction.Drain}, At: epoch.AddDate(0, 0, -3), Until: epoch.AddDate(9, 0, 0)}
	want := []prediction.Miss{{Key: key, At: epoch, Until: epoch.Add(prediction.LongestHoldOff)}}
	if got := prediction.Open([]prediction.Miss{endless, ancient}, epoch).All(); !slices.Equal(got, want) {
		t.Errorf("got %#v, want %#v", got, want)
	}
}
