package simulate

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestReplicasRampAndJump(t *testing.T) {
	got, err := parseReplicas("0s=0, 3h=3,\n 3h = 9, 1d=9, 1d2m=109", rampStep)
	const day = 24 * time.Hour
	want := []Change{{0, 0}, {30 * time.Minute, 1}, {90 * time.Minute, 2}, {150 * time.Minute, 3}, {3 * time.Hour, 3}, {3 * time.Hour, 9}, {day, 9}, {day + time.Minute, 59}, {day + 2*time.Minute, 109}}
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Error(diff, err)
	}
}

func TestBadAnnotationsNameTheirObject(t *testing.T) {
	group := groupFile("g", "", "")
	for files, want := range map[string]string{
		group + workloadFile("web", "1", "9h", ""):           `document 2 (Deployment default/web): annotation simulate.davit.dev/replicas: "9h" is not like 9h30m=40`,
		group + workloadFile("web", "1", "09:00=1", ""):      `"09:00" is not a time`,
		group + workloadFile("web", "1", "2h=1, 1h=2", ""):   `"1h=2" is earlier than the point before it`,
		group + workloadFile("web", "1", "0s=-1", ""):        "with 0 to 200000 replicas",
		group + workloadFile("web", "1", " ", ""):            "is empty",
		groupFile("g", faulty("flood"), ""):                  `NodeGroup g: annotation simulate.davit.dev/faults: "flood" is not one of`,
		groupFile("g", faulty("stockout 2h-1h"), ""):         "does not end after it begins",
		groupFile("g", faulty("interrupt 1h-2h"), ""):        "happens at one time",
		groupFile("g", interruptionsAnnotation+": '5%'", ""): `"5%" is not a number from 0 to 1`,
		groupFile("g", annotationPrefix+"fault: crash", ""):  "simulate.davit.dev/fault is unknown here; use simulate.davit.dev/faults or",
	} {
		if _, err := tryParse(files, Stage{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func FuzzAnnotations(f *testing.F) {
	f.Add("0h=10, 7h30m=10, 2d=80")
	f.Add("stockout 9h-1d, crash")
	f.Add("0.4s=0,2m0.4s=2,1023d2562047h=1")
	f.Fuzz(func(t *testing.T, text string) {
		changes, _ := parseReplicas(text, rampStep)
		inOrder := slices.IsSortedFunc(changes, func(a, b Change) int { return int(a.At - b.At) })
		if !inOrder || slices.ContainsFunc(changes, func(c Change) bool { return c.At < 0 || c.At > MaxDuration || c.Replicas < 0 }) {
			t.Errorf("impossible changes %v", changes)
		}
		faults, _ := parseFaults(text)
		if slices.ContainsFunc(faults, func(f Fault) bool { return f.From < 0 || f.To <= f.From }) {
			t.Errorf("impossible faults %v", faults)
		}
	})
}
