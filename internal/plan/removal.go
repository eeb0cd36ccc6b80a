package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/davit/davit/internal/reason"
)

// pause returns why a group may lose no node for now, and until when. The code is empty if it may.
func (p *planner) pause(g *Group) (why reason.Reason, until time.Time) {
	s, last := &p.settings.Shrink, p.last.pauses
	last.failed = p.memory.pauses.failed
	if s.DelayPerGroup {
		last = p.last.groups[g.ID].pauses
		last.failed = g.memory.pauses.failed
	}
	if slices.ContainsFunc(p.plan.Groups, func(o *Group) bool { return o.ordered > 0 && (o == g || !s.DelayPerGroup) }) && p.memory.step == nil {
		last.added = p.Now
	}
	for _, delay := range []struct {
		until       time.Time
		after, flag string
	}{
		{last.added.Add(s.DelayAfterAdd), "a scale-up", "add"},
		{last.deleted.Add(s.DelayAfterDelete), "a removal", "delete"},
		{last.failed.Add(s.DelayAfterError), "a failed removal", "failure"},
	} {
		if p.waits(delay.until) && delay.until.After(until) {
			until, p.plan.Paused = delay.until, true
			why = reason.Reason{Code: reason.Cooldown, Text: "scale-down pauses after " + delay.after + ", until " + clock(until), Advice: "lower --scale-down-delay-after-" + delay.flag}
		}
	}
	return why, until
}

// removeDue starts on the unneeded nodes whose timers have run out, as far as the caps allow.
func (p *planner) removeDue(unneeded []*candidate) {
	type pause struct {
		why   reason.Reason
		until time.Time
	}
	pauses := map[*Group]pause{}
	for _, g := range p.plan.Groups {
		why, until := p.pause(g)
		pauses[g] = pause{why, until}
	}
	var due []*candidate
	dueIn := map[*Group]int{}
	for _, c := range unneeded {
		why, at := p.timer(c)
		if paused := pauses[c.Group]; paused.until.After(at) {
			why, at = paused.why, paused.until
		}
		if c.awaits.Code != "" {
			why = c.awaits
		}
		if why.Code != "" {
			p.keepUnneeded(c, why, at)
			continue
		}
		due, dueIn[c.Group] = append(due, c), dueIn[c.Group]+1
	}
	removals, drains := p.underWay()
	for _, c := range due {
		if why := p.mustQueue(c, dueIn[c.Group], removals, drains); why.Code != "" {
			p.keepUnneeded(c, why, p.Now)
			continue
		}
		if removals++; !c.empty {
			drains++
			p.noteDrain()
		}
		p.spend(c.Pods)
		p.remove(c.Node, c.cause(), c.since)
	}
}

func (p *planner) keepUnneeded(c *candidate, why reason.Reason, due time.Time) {
	kept := p.keep(c.Node, why)
	kept.Unneeded, kept.Due = true, due
}

func (p *planner) timer(c *candidate) (reason.Reason, time.Time) {
	wait, why := c.Group.Settings.ScaleDownUnneededTime, reason.Reason{Code: reason.UnneededTimer, Advice: "lower --scale-down-unneeded-time"}
	if c.State == StateUnready {
		wait, why = c.Group.Settings.ScaleDownUnreadyTime, reason.Reason{Code: reason.UnreadyTimer, Advice: "lower --scale-down-unready-time"}
	}
	due := c.since.Add(wait)
	if !p.waits(due) {
		return reason.Reason{}, p.Now
	}
	why.Text = "it has not been needed since " + clock(c.since) + ", and goes at " + clock(due) + " if that lasts"
	return why, due
}

// underWay counts the removals in flight, and those of them that still have pods to evict.
func (p *planner) underWay() (removals, drains int) {
	for _, v := range p.vacated {
		if n := v.node; n.Group != nil && (n.State == StateDraining || p.going[n]) {
			if removals++; len(Occupants(n.Pods, p.Now)) > 0 {
				drains++
			}
		}
	}
	return removals, drains
}

func (p *planner) mustQueue(c *candidate, dueInGroup, removals, drains int) reason.Reason {
	g, s := c.Group, &p.settings.Shrink
	switch {
	case g.Settings.ZeroOrMaxNodeScaling:
		if dueInGroup < g.live || g.Upcoming > 0 {
			return reason.Reason{Code: reason.ZeroOrMax, Text: fmt.Sprintf("group %s shrinks only as a whole, and %d of its nodes are needed", g.ID, g.live+g.Upcoming-dueInGroup)}
		}
		return reason.Reason{}
	case p.Preview:
		return reason.Reason{}
	case removals >= s.MaxRemovals:
		return reason.Reason{Code: reason.RemovalCap, Text: fmt.Sprintf("%d nodes are being removed already", removals), Advice: "raise --max-scale-down-parallelism"}
	case !c.empty && drains >= s.MaxDrains:
		return reason.Reason{Code: reason.RemovalCap, Text: fmt.Sprintf("%d nodes are being drained already", drains), Advice: "raise --max-drain-parallelism"}
	}
	return p.overspends(c.Pods)
}

func (c *candidate) cause() reason.Reason {
	switch {
	case c.State == StateUnready:
		return reason.Reason{Code: reason.Unready, Text: "it is not ready, and awaits " + c.Awaits}
	case c.empty:
		return reason.Reason{Code: reason.Empty, Text: "it is empty"}
	}
	return reason.Reason{Code: reason.Underutilized, Text: fmt.Sprintf("%s of its %s is requested, and its pods fit elsewhere", percent(c.use), c.resource)}
}
