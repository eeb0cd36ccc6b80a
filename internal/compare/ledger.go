package compare

import (
	"log/slog"
	"slices"
	"time"

	"github.com/davit/davit/internal/plan"
)

// ledger keeps the differences, and what they cost.
type ledger struct {
	log               *slog.Logger
	since, now        time.Time
	purchases, drains int
	counts            map[Kind]int
	hourly, total     float64
	estimated         bool
	// recent and open are oldest first. The latter are acts of the other's that it has not turned back from.
	recent, open []*Difference
}

func (l *ledger) advance(now time.Time, p *plan.Plan) {
	if l.since.IsZero() {
		l.since, l.now = now, now
	}
	l.total += l.hourly * now.Sub(l.now).Hours()
	l.now, l.estimated = now, p.Cost.Estimated
}

func (l *ledger) add(d *Difference) *Difference {
	d.Time, d.Hourly = l.now.UTC(), round(d.Hourly)
	l.counts[d.Kind]++
	l.hourly += d.Hourly
	l.recent = append(l.recent[max(0, len(l.recent)+1-maxRecent):], d)
	if d.Kind == OtherBought || d.Kind == OtherDrained {
		l.open = append(l.open, d)
	}
	if len(l.open) > maxOpen {
		l.end(l.open[0])
	}
	attrs := []any{"difference", string(d.Kind), "group", d.Group}
	if d.Node != "" {
		attrs = append(attrs, "node", d.Node)
	}
	attrs = append(attrs, "extraHourlyCost", d.Hourly)
	if d.Why != "" {
		attrs = append(attrs, "reason", string(d.Reason), "why", d.Why)
	}
	l.log.Info("differs: "+d.Text, attrs...)
	return d
}

// end stops a difference's cost. It may be nil.
func (l *ledger) end(d *Difference) {
	if d == nil || d.Ended {
		return
	}
	d.Ended = true
	l.hourly -= d.Hourly
	l.open = slices.DeleteFunc(l.open, func(open *Difference) bool { return open == d })
}

// endOldest ends up to n of the other's acts that match.
func (l *ledger) endOldest(n int, match func(*Difference) bool) {
	for range n {
		i := slices.IndexFunc(l.open, match)
		if i < 0 {
			return
		}
		l.end(l.open[i])
	}
}
