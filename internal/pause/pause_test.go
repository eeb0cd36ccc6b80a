package pause

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

var now = time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC)

// of has an end unless its length is zero.
func of(subject Subject, length time.Duration) Pause {
	p := Pause{Subject: subject, Since: now}
	if length != 0 {
		p.Until = now.Add(length)
	}
	return p
}

func TestResume(t *testing.T) {
	const hour = time.Hour
	g := Group("g")
	for name, c := range map[string]struct {
		before List
		resume Subject
		want   List
	}{
		"with no subject, every pause ends":     {List{of(All, 0), of(ScaleUp, hour), of(g, 0)}, All, nil},
		"with one, the others stand":            {List{of(ScaleUp, 0), of(ScaleDown, 0), of(g, 0)}, ScaleUp, List{of(ScaleDown, 0), of(g, 0)}},
		"a group stays under a pause of all":    {List{of(All, 0), of(g, 0)}, g, List{of(All, 0)}},
		"one way out of all leaves the other":   {List{of(All, hour)}, ScaleUp, List{of(ScaleDown, hour)}},
		"which keeps a longer pause of its own": {List{of(All, hour), of(ScaleUp, 2*hour)}, ScaleDown, List{of(ScaleUp, 2*hour)}},
		"or an endless one":                     {List{of(All, hour), of(ScaleUp, 0)}, ScaleDown, List{of(ScaleUp, 0)}},
		"but not a shorter one":                 {List{of(All, 0), of(ScaleUp, hour)}, ScaleDown, List{of(ScaleUp, 0)}},
		"a pause that has run out is dropped":   {List{of(All, -hour)}, ScaleUp, nil},
	} {
		got := Record{Pauses: c.before}.Resume(c.resume, now)
		if diff := cmp.Diff(c.want, got.Pauses, cmpopts.EquateEmpty()); diff != "" || !got.Pending {
			t.Errorf("%s: pending is %v\n%s", name, got.Pending, diff)
		}
	}
}

func TestASecondPauseOfASubjectReplacesTheFirst(t *testing.T) {
	got := Record{}.Pause(of(All, 0)).Pause(of(ScaleUp, 0)).Pause(of(All, time.Hour))
	if diff := cmp.Diff(List{of(ScaleUp, 0), of(All, time.Hour)}, got.Pauses); diff != "" {
		t.Error(diff)
	}
}

func TestAResumeForgivesOnlyWhatCameBeforeTheLeaderTookItUp(t *testing.T) {
	earlier, later := now.Add(-time.Second), now.Add(time.Second)
	pending := Record{}.Resume(Group("g"), now.Add(time.Hour)) // the operator's clock is fast
	taken := pending.TakenUp(now).TakenUp(now.Add(time.Hour))
	got := []bool{taken.Forgives("g", earlier, now), pending.Forgives("g", earlier, now), taken.Forgives("g", later, later),
		taken.Forgives("other", earlier, now), taken.Forgives("g", earlier, earlier)}
	if diff := cmp.Diff([]bool{true, false, false, false, false}, got); diff != "" {
		t.Error(diff)
	}
	for i := range 100 {
		taken = taken.Resume(Group(fmt.Sprint(i)), now)
	}
	if len(taken.Resumes) != maxResumes || taken.Resumes[maxResumes-1].Group != "99" {
		t.Errorf("the resumes kept are %v", taken.Resumes)
	}
}

func TestTheStoredForm(t *testing.T) {
	const text = `{"version":1,"pauses":[{"subject":"group/https://x/y z","since":"2026-03-02T12:00:00Z","until":"2026-03-02T13:00:00Z",` +
		`"by":"admin","reason":"a \"b\"\n"}],"resumes":[{"group":"g","at":"2026-03-02T12:00:00Z"}],"pending":true}`
	want := Record{Pauses: List{{Group("https://x/y z"), now, now.Add(time.Hour), "admin", "a \"b\"\n"}}, Resumes: []Resume{{"g", now}}, Pending: true}
	got, err := Decode(text)
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Error(err, diff)
	}
	if again, err := got.Encode(); again != text || err != nil {
		t.Error(again, err)
	}
}

func TestWhatCannotBeReadPausesEverything(t *testing.T) {
	for text, cause := range map[string]string{
		"yes":           "invalid character",
		"null":          "version 0",
		`{"version":2}`: "version 2",
		`{"version":1,"pauses":[{"subject":"node/a"}]}`:                  `"node/a" is not`,
		`{"version":1,"pauses":[{"subject":"group/"}]}`:                  `"group/" is not`,
		`{"version":1,"pauses":[{"subject":"all"},{"subject":"all"}]}`:   "twice",
		`{"version":1,"pauses":[{"subject":"scale-up","until":"soon"}]}`: "soon",
	} {
		got, err := Decode(text)
		for _, way := range []Subject{ScaleUp, ScaleDown} {
			if why := got.Pauses.Standing(now).Against(way, "g"); err == nil || !strings.Contains(why.Text, cause) {
				t.Errorf("%s gives %v, and %s is stopped by %q", text, err, way, why.Text)
			}
		}
	}
}
