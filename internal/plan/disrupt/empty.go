package disrupt

import (
	"github.com/davit/davit/internal/drainability"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/reason"
)

// empty removes the nodes that run only their own pods. That moves nothing, so it is no churn.
type empty struct{ cordoned bool }

func (empty) policy() policy { return policy{cause: reason.Empty, paced: true} }

func (m empty) applies(p *Planner, n *fleet.Node) bool {
	return n.State == fleet.StateReady && cordoned(n) == m.cordoned && !drainability.Occupied(n.Pods, p.Now)
}

func (m empty) propose(p *Planner) []*command {
	return p.unneeded(m, func(c *candidate) (string, timer) { return "it is empty", unneededTimer(c.Group) })
}
