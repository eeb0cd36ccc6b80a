package fleet

import (
	"cmp"
	"slices"
	"time"
)

// bootTimer times the first node of each of a group's launches.
type bootTimer struct {
	// ordered is when the launch was first seen. It is zero if there is none, or a node of it has come.
	ordered   time.Time
	launching bool
	took      time.Duration
}

func (c *census) timeBoot(g *Group) {
	b := &g.memory.boot
	launching := g.Upcoming > 0 || slices.ContainsFunc(g.Members, func(n *Node) bool { return n.State == StateStarting })
	switch {
	case !b.ordered.IsZero() && slices.ContainsFunc(g.Members, func(n *Node) bool { return n.JustArrived }):
		b.ordered, b.took = time.Time{}, c.Now.Sub(b.ordered)
	case !launching:
		b.ordered = time.Time{}
	case !b.launching && c.Now.After(c.Memory.since): // one that was under way at the start is of unknown age
		b.ordered = c.Now
	}
	b.launching = launching
	if b.took > 0 {
		c.Boot = min(b.took, cmp.Or(c.Boot, b.took))
	}
}

// beat is the unit of time for all that looks ahead. The unneeded time is the user's word on how soon
// demand may be back, but nothing can be done about demand in less than a boot or two.
func (c *census) beat() time.Duration {
	const shortest, slowestBoot, longest = 2 * time.Second, 5 * time.Minute, 24 * time.Hour
	return min(longest, max(shortest, 2*min(c.Boot, slowestBoot), c.settings.Group.ScaleDownUnneededTime))
}

// Moment is a minute, or a boot where that is quicker. Short waits are counted in it.
func (f *Fleet) Moment() time.Duration { return min(time.Minute, cmp.Or(f.Boot, time.Minute)) }
