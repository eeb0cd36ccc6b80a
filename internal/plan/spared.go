package plan

import (
	"cmp"

	"github.com/davit/davit/internal/plan/placement"
	"github.com/davit/davit/internal/reason"
)

// Spared says why consolidation has not taken one of the input's nodes.
func Spared(in Input, settings Settings, node string) reason.Reason {
	in.Advisor = nil
	state, buyer := takeStock(in, &settings)
	remover := review(state, buyer, &settings, cmp.Or(in.Memory, &Memory{}), in.Drains)
	state.AssignAnywhere(state.Demands, state.Finder(placement.Ready))
	return remover.Spared(state.NodeByName[node])
}
