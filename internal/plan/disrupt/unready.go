package disrupt

import (
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/reason"
)

// unready removes the nodes that have stopped working, if they are not needed.
type unready struct{}

func (unready) policy() policy { return policy{cause: reason.Unready, paced: true} }

func (unready) applies(_ *Planner, n *fleet.Node) bool { return n.State == fleet.StateUnready }

func (m unready) propose(p *Planner) []*command {
	return p.unneeded(m, func(c *candidate) (string, timer) {
		return "it is not ready, and awaits " + c.Awaits, timer{c.Group.Settings.ScaleDownUnreadyTime, reason.UnreadyTimer, "--scale-down-unready-time"}
	})
}
