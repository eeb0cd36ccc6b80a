package plan

import (
	"slices"

	"github.com/davit/davit/internal/fit"
	"github.com/davit/davit/internal/plan/placement"
	"github.com/davit/davit/internal/plan/scaleup"
	"github.com/davit/davit/internal/reason"
)

// hopeless returns the demands that only wait for other purchases to settle, and that no group would
// take after that either. They stay unplaced, whatever other workloads are doing.
func hopeless(state *placement.State, buyer *scaleup.Buyer) map[*placement.Demand]bool {
	waiting := placement.Filter(state.Demands, func(d *placement.Demand) bool {
		if d.Held == nil {
			return d.Host == nil && d.Kind == placement.Spare && buyer.HoldPurchases
		}
		return d.Host == nil && (d.Held.Code == reason.Gathering || d.Held.Code == reason.NextWave)
	})
	all := placement.ByClass(waiting)
	// A pod that must be near another of them may fit once that has a node.
	follows := func(d *placement.Demand) bool {
		return slices.ContainsFunc(all, func(like []*placement.Demand) bool { return like[0].Need.Attracts(&d.Need) })
	}
	classes := slices.Clone(all)
	for _, g := range state.Groups {
		if len(classes) == 0 || g.Template == nil || buyer.Blocker(g).Code != "" {
			continue
		}
		before := state.Checkpoint()
		samples := state.Zones.Samples(g)
		classes = slices.DeleteFunc(classes, func(like []*placement.Demand) bool {
			d := like[0]
			cause := causeOf(d, g, samples, "")
			return d.Accepts(g) && (cause == "" || cause == reason.Cause(fit.PodAffinity.String()) && follows(d))
		})
		state.Rollback(before)
	}
	found := map[*placement.Demand]bool{}
	for _, d := range slices.Concat(classes...) {
		found[d] = true
	}
	return found
}
