package disrupt

import (
	"github.com/davit/davit/internal/drainability"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/reason"
)

// underused drains the nodes below the utilisation threshold. In a busy cluster purchases follow
// drains all day long, so it takes any change of load for a fresh start.
type underused struct{ cordoned bool }

func (underused) policy() policy {
	return policy{cause: reason.Underutilized, paced: true, sameLoad: exactly}
}

func (m underused) applies(p *Planner, n *fleet.Node) bool {
	return n.State == fleet.StateReady && cordoned(n) == m.cordoned && drainability.Occupied(n.Pods, p.Now)
}

func (m underused) propose(p *Planner) []*command {
	return p.unneeded(m, func(c *candidate) (string, timer) {
		return percent(c.utilisation) + " of its " + string(c.resource) + " is requested, and its pods fit elsewhere", unneededTimer(c.Group)
	})
}
