package telemetry

import (
	"testing"

	"github.com/davit/davit/internal/reason"
)

func TestAReasonCountsTheGroupsThatItStandsFor(t *testing.T) {
	c := cohort{reasons: []reason.Reason{{Code: "Taint", Group: "a", Text: "tainted", Others: 498}, {Code: reason.MaxSize, Group: "b", Text: "full"}}}
	if got, want := c.why(), "1 MaxSize (b: full), 499 Taint (a: tainted)"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
