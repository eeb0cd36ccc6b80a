package telemetry

import "github.com/davit/davit/internal/compare"

func cededGroups(v *view) (groups int) {
	for _, r := range v.Input.Rivals {
		groups += len(r.Groups)
	}
	return groups
}

// rivalGauges are about other autoscalers.
func (g *gauges) rivalGauges() []gauge {
	compared := func(read func(compare.Summary, adder)) func(*view, adder) {
		return func(_ *view, add adder) {
			if c := g.config.Comparison; c != nil {
				read(c.Summary(), add)
			}
		}
	}
	return []gauge{
		{"davit_other_autoscalers", "Other autoscalers that run on the same groups, whichever gives way. A dry run counts none.", nil, planned,
			func(v *view, add adder) { add.count(len(v.Input.Rivals)) }},
		{"davit_ceded_groups", "Groups that are left to another autoscaler.", nil, planned, func(v *view, add adder) { add.count(cededGroups(v)) }},
		{"davit_dry_run_agreements", "Purchases and drains of the other autoscaler that a dry run has agreed with.", by("action"), planned,
			compared(func(s compare.Summary, add adder) {
				add.count(s.Purchases, "scaleUp")
				add.count(s.Drains, "drain")
			})},
		{"davit_dry_run_differences", "Differences that a dry run has found: otherBought, otherDrained, wouldBuy or wouldRemove.", by("kind"), planned,
			compared(func(s compare.Summary, add adder) {
				for _, kind := range compare.Kinds {
					add.count(s.Counts[kind], string(kind))
				}
			})},
		{"davit_dry_run_extra_hourly_cost", "How much more the other autoscaler's choices cost than davit's, over the differences that still hold.", nil, planned,
			compared(func(s compare.Summary, add adder) { add(s.Hourly) })},
	}
}
