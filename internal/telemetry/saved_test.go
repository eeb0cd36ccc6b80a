package telemetry

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/validation"

	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/prediction"
)

func TestTheLatestMissesAreSaved(t *testing.T) {
	saved := plan.Saved{Backoffs: map[string]fleet.Backoff{}}
	for i := range 3000 {
		saved.Backoffs[fmt.Sprint("group-", i)] = fleet.Backoff{Message: strings.Repeat("m", 300)}
		saved.Misses = append(saved.Misses, prediction.Miss{Key: prediction.Key{Act: prediction.Purchase, Group: "g", Subject: fmt.Sprint(i)},
			Expected: "<é>", Saw: strings.Repeat("s", 100), At: epoch, Until: epoch.Add(time.Hour), Count: 2})
	}
	annotations := map[string]string{}
	check(t, save(saved, annotations))
	check(t, validation.ValidateAnnotationsSize(annotations))
	got, err := load(annotations, time.Hour, epoch)
	check(t, err)
	if len(got.Misses) < 100 || !slices.Equal(got.Misses, saved.Misses[:len(got.Misses)]) {
		t.Errorf("got %d misses: %v", len(got.Misses), got.Misses)
	}
}

func TestAnUnreadableAnnotationLosesNoOther(t *testing.T) {
	annotations := map[string]string{backoffAnnotation: `{"version":1,"groups":{"a":{}}}`, missAnnotation: `{"version":1,"misses":7}`}
	got, err := load(annotations, time.Hour, epoch)
	if len(got.Backoffs) != 1 || err == nil || !strings.Contains(err.Error(), missAnnotation) {
		t.Errorf("got %v, and error %v", got, err)
	}
}
