package plan

import (
	"fmt"
	"maps"
	"time"

	"github.com/davit/davit/internal/reason"
)

// firstRetry is the backoff after throttling or an outage, which say nothing against the group.
const firstRetry = 5 * time.Second

// setAsideFor is how long a node is left alone after its removal failed.
const setAsideFor = 5 * time.Minute

func (p *planner) noteFailures() {
	maps.DeleteFunc(p.memory.Backoffs, func(_ string, b Backoff) bool {
		return p.Now.Sub(b.Failed) >= p.settings.Health.BackoffReset && !b.Until.After(p.Now)
	})
	maps.DeleteFunc(p.memory.setAside, func(_ string, a setAside) bool { return !p.pending(a.until) })
	for _, f := range p.Failures {
		g := p.groupByID[f.Group]
		switch {
		case g == nil:
		case f.Node == "":
			p.backOff(g, f.Code, f.Message, f.Transient)
		case f.Transient:
			p.memory.setAside[f.Node] = setAside{p.Now.Add(firstRetry), f.Message}
		case f.Harmless:
			p.memory.setAside[f.Node] = setAside{p.Now.Add(min(setAsideFor, max(firstRetry, g.Settings.ScaleDownUnneededTime))), f.Message}
		default:
			p.memory.setAside[f.Node] = setAside{p.Now.Add(min(setAsideFor, max(firstRetry, p.settings.Shrink.DelayAfterError))), f.Message}
			p.memory.pauses.failed, g.memory.pauses.failed = p.Now, p.Now
		}
	}
}

func (p *planner) backOff(g *Group, code, message string, transient bool) {
	b, h := p.memory.Backoffs[g.ID], &p.settings.Health
	least := h.InitialBackoff
	if transient {
		least = min(least, firstRetry)
	}
	// Failures of one launch come in a row, and must not each double the wait.
	if !b.Until.After(p.Now) {
		b.Length *= 2
	}
	b.Length = max(least, min(b.Length, h.MaxBackoff))
	b.Failed, b.Until, b.Code, b.Message = p.Now, p.Now.Add(b.Length), code, message
	p.memory.Backoffs[g.ID] = b
}

func (h *HealthSettings) tolerates(unready, of int) bool {
	return unready <= h.OKUnready || float64(unready) <= h.MaxUnreadyPercent/100*float64(of)
}

func (p *planner) checkHealth() {
	all := &p.plan.Health
	all.Healthy = p.settings.Health.tolerates(all.Counts.Unready, all.Counts.Registered)
	for _, g := range p.plan.Groups {
		all.Counts.Unregistered += g.Counts.Unregistered
		all.Counts.LongUnregistered += g.Counts.LongUnregistered
		g.Healthy = g.Err == nil && p.settings.Health.tolerates(g.Counts.Unready, g.Counts.Registered-g.Counts.Deleting)
		if b, ok := p.memory.Backoffs[g.ID]; ok && p.pending(b.Until) {
			g.Backoff = &b
		}
		if g.Closed = p.closed(g); g.Closed.Code != "" {
			g.Closed.Group = g.ID
		}
	}
}

func (p *planner) unhealthyCluster() reason.Reason {
	c := &p.plan.Health.Counts
	return reason.Reason{Code: reason.ClusterUnhealthy, Text: fmt.Sprintf("%d of the cluster's %d nodes are not ready, so nothing is scaled", c.Unready, c.Registered),
		Advice: "repair them, or raise --max-total-unready-percentage"}
}

func unreadable(g *Group) reason.Reason {
	return reason.Reason{Code: reason.GroupUnreadable, Text: "the provider cannot read the group: " + g.Err.Error(), Advice: "run davit doctor"}
}

// closed says why a group cannot grow, limits aside.
func (p *planner) closed(g *Group) reason.Reason {
	switch {
	case g.Err != nil:
		return unreadable(g)
	case !p.plan.Health.Healthy:
		return p.unhealthyCluster()
	case !p.settings.Grow.FromZero && p.plan.Health.Counts.Ready == 0:
		return reason.Reason{Code: reason.NoReadyNodes, Text: "the cluster has no ready node", Advice: "set --scale-up-from-zero"}
	case g.Template == nil:
		return reason.Reason{Code: reason.NoTemplate, Text: "has no node to copy, and the provider gives no template", Advice: "describe its nodes to the provider, or keep one running"}
	case !g.Healthy:
		return reason.Reason{Code: reason.GroupUnhealthy, Text: fmt.Sprintf("%d of its %d nodes are not ready", g.Counts.Unready, g.Counts.Registered), Advice: "repair or remove them"}
	case g.Backoff != nil:
		return reason.Reason{Code: reason.GroupInBackoff, Advice: "allow the pod more groups",
			Text: fmt.Sprintf("in backoff until %s after %s: %s", clock(g.Backoff.Until), g.Backoff.Code, g.Backoff.Message)}
	}
	return overfull(g.Template)
}

func clock(t time.Time) string { return t.UTC().Format("15:04:05 MST") }
