package report

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/plan/scaleup"
)

func TestFiguresInWords(t *testing.T) {
	got := []string{money(0.0416), money(-1234567.891), span(0.25), span(130), span(600), span(3600), span(5430), span(48 * 3600), span(149.4 * 86400),
		compact(0.30000000000000004), compact(1500), compact(25000), Printable("é\x1b[2J\r\u202e\xff")}
	want := []string{"0.042", "-1,234,567.89", "0.3s", "2m10s", "10m", "1h", "1h31m", "2d", "149d10h", "0.3", "1,500", "25k", `é\x1b[2J\r\u202e` + "\ufffd"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestTablesAlignWhatIsPrinted(t *testing.T) {
	var s sheet
	s.fullTable([][]string{{"", "A", "B"}, {"é\t\xff", "", ""}, {"x", "100%", "z "}})
	if diff := cmp.Diff("        A     B\n  é\\t\ufffd\n  x     100%  z\n", s.text.String()); diff != "" {
		t.Error(diff)
	}
}

func TestScalesReachTheHighestValueInFewSteps(t *testing.T) {
	for most := 1e-4; most < 1e7; most *= 1.07 {
		if ticks, top := valueTicks(most); top < most*(1-1e-9) || top > 2*most || len(ticks) < 3 || len(ticks) > 6 {
			t.Fatalf("for %v: top %v, ticks %v", most, top, ticks)
		}
	}
}

func TestLaterWaveCountsAsBought(t *testing.T) {
	pod := &cluster.Pod{Name: "web", Shape: &cluster.Shape{Namespace: "shop"}}
	r := NewPlan(&plan.Plan{ScaleUps: []scaleup.ScaleUp{{Group: "g", From: 1, To: 3, Later: 4}}, Pods: []plan.Outcome{{Pod: pod, Fate: plan.Postponed, Group: "g"}}})
	var text strings.Builder
	if err := r.Text(&text); err != nil || r.ScaleUp[0].To != 7 || len(r.Ignored) > 0 || r.Waiting.OnNewNodes != 1 || !strings.Contains(text.String(), "1 -> 7  6 (4 later)") {
		t.Errorf("got %+v, %v\n%s", r, err, &text)
	}
}

func TestLongListsAreCutShortInText(t *testing.T) {
	var p Plan
	for i := range 100 {
		p.Kept = append(p.Kept, Node{Node: fmt.Sprint("node-", i), Reasons: []string{"it is\nfull"}})
		p.Unplaced = append(p.Unplaced, Pod{fmt.Sprint("shop/web-", i), []string{"g: too large"}})
	}
	var text strings.Builder
	if err := p.Text(&text); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"Keep 100 nodes", `it is\nfull`, "... and 61 more", "shop/web-0 and 99 more like it\n    g: too large\n"} {
		if !strings.Contains(text.String(), want) {
			t.Errorf("no %q in\n%s", want, &text)
		}
	}
}
