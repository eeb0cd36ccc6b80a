package explain

import (
	"slices"

	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/plan/disrupt"
	"github.com/davit/davit/internal/reason"
)

// consolidation adds why that leaves a node which is too full, or has too little room elsewhere, to just go.
func (v View) consolidation(e *Explanation, settings plan.Settings) {
	replaceable := func(k disrupt.Kept) bool {
		return k.Node == e.Name && (k.Reason.Code == reason.TooFull || k.Reason.Code == reason.NoRoom)
	}
	if settings.ScaleDown.Consolidation.Enabled && slices.ContainsFunc(v.Plan.Kept, replaceable) {
		why := plan.Spared(v.Input, settings, e.Name)
		e.fact("Consolidation", "leaves it: "+why.Text)
		e.advise(why.Advice)
	}
}
