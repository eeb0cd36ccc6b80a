package telemetry

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v2"

	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/plan/disrupt"
	"github.com/davit/davit/internal/plan/scaleup"
)

const wantGroupStatus = `name: gpu
health:
  status: Healthy
  lastProbeTime: "2026-01-02T15:05:05Z"
  lastTransitionTime: "2026-01-02T15:04:05Z"
  nodeCounts:
    registered:
      total: 0
      ready: 0
      notStarted: 0
      suspended: 0
      unready:
        total: 0
        resourceUnready: 0
    longUnregistered: 0
    unregistered: 0
  cloudProviderTarget: 0
  minSize: 0
  maxSize: 10
scaleUp:
  status: Backoff
  lastProbeTime: "2026-01-02T15:05:05Z"
  lastTransitionTime: "2026-01-02T15:05:05Z"
  backoffInfo:
    errorCode: Stockout
    errorMessage: none left
scaleDown:
  status: CandidatesPresent
  lastProbeTime: "2026-01-02T15:05:05Z"
  lastTransitionTime: "2026-01-02T15:05:05Z"
  candidates: 1
`

func TestStatusHasClusterAutoscalersForm(t *testing.T) {
	s := newStatus(&view{}, status{}, epoch)
	if s.State != "Initializing" || s.Time != "2026-01-02 15:04:05 +0000 UTC" {
		t.Errorf("got %+v", s)
	}
	v := &view{Pass: realPass(0, plan.Defaults(), scaleup.Priorities{})}
	s = newStatus(v, s, epoch)
	v.Input.Now, v.kept = epoch.Add(time.Minute), []disrupt.Kept{{Group: "gpu", Unneeded: true}, {Group: "gpu"}}
	v.Plan.Groups[0].Backoff = &fleet.Backoff{Code: "Stockout", Message: "none left"}
	s = newStatus(v, s, v.Input.Now)
	text, err := yaml.Marshal(s.Groups[0])
	check(t, err)
	if diff := cmp.Diff(wantGroupStatus, string(text)); diff != "" || s.ClusterWide.ScaleDown.Candidates != 1 {
		t.Errorf("cluster-wide: %+v\n%s", s.ClusterWide, diff)
	}
}

func TestSavedBackoffs(t *testing.T) {
	sound := fleet.Backoff{Failed: epoch, Until: epoch.Add(time.Minute), Length: time.Minute, Code: "c", Message: "m"}
	endless := fleet.Backoff{Failed: epoch.AddDate(9, 0, 0), Until: epoch.AddDate(99, 0, 0), Length: 999 * time.Hour}
	text, err := encodeBackoffs(map[string]fleet.Backoff{"sound": sound, "endless": endless})
	check(t, err)
	got, err := decodeBackoffs(text, time.Hour, epoch)
	check(t, err)
	want := map[string]fleet.Backoff{"sound": sound, "endless": {Failed: epoch, Until: epoch.Add(time.Hour), Length: time.Hour}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	for _, bad := range []string{"{", `{"version":2,"groups":{"a":{}}}`, "null"} {
		if got, err := decodeBackoffs(bad, time.Hour, epoch); err == nil || got != nil {
			t.Errorf("%s gives %v", bad, got)
		}
	}
}

func TestSavedBackoffsFitAnAnnotation(t *testing.T) {
	backoffs := map[string]fleet.Backoff{}
	for i := range 1000 {
		backoffs[fmt.Sprint(strings.Repeat("g", 200), i)] = fleet.Backoff{Code: strings.Repeat("c", 5000), Message: strings.Repeat("<é", 5000)}
	}
	if text, err := encodeBackoffs(backoffs); err != nil || len(text) > 200<<10 {
		t.Errorf("%d bytes, error %v", len(text), err)
	}
}

func FuzzSavedBackoffs(f *testing.F) {
	f.Add(`{"version":1,"groups":{"a":{"failed":"2026-01-02T15:04:05Z","until":"2999-01-02T15:04:05Z","length":-1}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		backoffs, _ := decodeBackoffs(text, time.Hour, epoch)
		for group, b := range backoffs {
			if b.Until.After(epoch.Add(time.Hour)) {
				t.Errorf("%q is closed until %v", group, b.Until)
			}
		}
	})
}
