package plan

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/reason"
	"github.com/davit/davit/provider"
)

// repair counts the group's machines on their way, and gives up on those that will not come.
func (p *planner) repair(g *Group) {
	if g.Err != nil {
		p.plan.Warnings.Add(reason.UnreadableGroup, g.ID, "group %s cannot be read, and is left alone: %v", g.ID, g.Err)
	}
	failed, overdue := p.sortStrays(g)
	abandoned := p.checkUnfilled(g)
	g.Counts.LongUnregistered = len(overdue)
	g.Counts.Unregistered = max(0, len(g.strays)-len(g.claimed)-len(failed)-len(overdue))
	// A target beyond the maximum is the provider's fault, and must not fill memory with phantoms.
	g.Upcoming = min(max(0, g.Target-g.live-len(failed)-len(overdue)-abandoned), max(g.Max, len(g.strays)), maxUpcoming)
	if g.Err != nil || p.Cloud.Busy[g.ID] {
		return
	}
	h := &p.settings.Health
	switch {
	case g.Mismatch == "" && p.discard(g, failed, h.ForceDeleteFailed, reason.Reason{Code: reason.FailedLaunch, Text: "failed to launch"}):
	case g.Mismatch == "" && p.discard(g, overdue, h.ForceDeleteUnregistered,
		reason.Reason{Code: reason.Unregistered, Text: fmt.Sprintf("did not register within %v", g.Settings.MaxNodeProvisionTime)}):
	case abandoned > 0 && g.Target > g.Min:
		p.plan.Cleanups = append(p.plan.Cleanups, Cleanup{Group: g.ID, From: g.Target, To: max(g.Min, g.Target-abandoned),
			Reason: reason.Reason{Code: reason.Unfilled, Group: g.ID, Text: fmt.Sprintf("%d ordered machines were never made", abandoned)}})
	}
}

const maxUpcoming = 50000

// sortStrays picks out the instances that failed, and those that are too late.
func (p *planner) sortStrays(g *Group) (failed, overdue []provider.Instance) {
	seen := make(map[string]stray, len(g.strays))
	for _, instance := range g.strays {
		s, known := g.memory.strays[instance.ID]
		if !known {
			s.since = p.Now
		}
		seen[instance.ID] = s
		if instance.State == provider.Creating && instance.Failure != nil {
			failed = append(failed, instance)
		} else if !p.pending(s.since.Add(g.Settings.MaxNodeProvisionTime)) {
			overdue = append(overdue, instance)
		}
	}
	if len(failed)+len(overdue) > 0 || len(g.claimed) > 0 && len(g.strays) > 0 {
		p.checkMismatch(g, len(overdue) > 0)
	}
	// Each claimed node is presumably one of the overdue, under another id.
	overdue = overdue[min(len(overdue), len(g.claimed)):]
	report := func(instances []provider.Instance, failure *provider.Failure) {
		fresh := 0
		for _, instance := range instances {
			if s := seen[instance.ID]; !s.reported {
				fresh, seen[instance.ID] = fresh+1, stray{s.since, true}
			}
		}
		if fresh > 0 {
			p.launchFailed(g, failure, fresh)
		}
	}
	if len(failed) > 0 {
		report(failed, failed[0].Failure)
	}
	report(overdue, timeout(g))
	g.memory.strays = seen
	return failed, overdue
}

func timeout(g *Group) *provider.Failure {
	return &provider.Failure{Code: "timeout", Message: fmt.Sprintf("no node came within %v", g.Settings.MaxNodeProvisionTime)}
}

func (p *planner) launchFailed(g *Group, f *provider.Failure, machines int) {
	code := cmp.Or(f.Code, "cloudProviderError")
	p.backOff(g, code, f.Message, false)
	p.plan.LaunchFailures = append(p.plan.LaunchFailures, LaunchFailure{g.ID, code, f.Message, machines})
}

// checkUnfilled returns how much of the target has no instance and is given up on.
func (p *planner) checkUnfilled(g *Group) int {
	m := &g.memory
	unfilled := min(g.unfilled, g.Target-g.live)
	if unfilled <= 0 || g.Target > m.target || m.unfilledSince.IsZero() {
		m.unfilledSince, m.abandoned = p.Now, false
	}
	if m.target = g.Target; unfilled <= 0 {
		return 0
	}
	if !m.abandoned && !p.Cloud.Busy[g.ID] && (g.Failure != nil || !p.pending(m.unfilledSince.Add(g.Settings.MaxNodeProvisionTime))) {
		m.abandoned = true
		p.launchFailed(g, cmp.Or(g.Failure, timeout(g)), unfilled)
	}
	if !m.abandoned {
		return 0
	}
	return unfilled
}

// checkMismatch looks for working nodes that could be the group's strays under another id.
func (p *planner) checkMismatch(g *Group, warn bool) {
	suspect := slices.IndexFunc(p.plan.Nodes, func(n *Node) bool {
		// A node that has fallen silent may still be running its pods.
		occupied := slices.ContainsFunc(n.Pods, func(pod *cluster.Pod) bool { return !pod.Resident() && !pod.Terminating() })
		if !n.reportsReady() && !occupied || n.State == StateDeleted {
			return false
		}
		return slices.Contains(g.claimed, n) || n.Group == nil && (resembles(n, g.Template) || g.sharesName(n))
	})
	if suspect < 0 {
		return
	}
	n := p.plan.Nodes[suspect]
	g.Mismatch = fmt.Sprintf("instance %q matches no node, while node %s, with provider id %q, seems to be the group's and matches no instance",
		g.strays[0].ID, n.Name, n.Object.Spec.ProviderID)
	if warn || g.strays[0].State == provider.Running {
		p.plan.Warnings.Add(reason.MismatchedIDs, g.ID, "group %s: %s; its unmatched instances are not deleted", g.ID, g.Mismatch)
	}
}

func (g *Group) sharesName(n *Node) bool {
	return slices.ContainsFunc(g.strays, func(s provider.Instance) bool {
		name := path.Base(s.ID)
		return strings.EqualFold(name, n.Name) || strings.EqualFold(name, path.Base(n.Object.Spec.ProviderID))
	})
}

// resembles errs towards yes: it stands between a machine and its deletion.
func resembles(n *Node, b *Template) bool {
	if b == nil {
		return true
	}
	for key, want := range b.Node.Object.Labels {
		value, ok := n.Object.Labels[key]
		varies := key == corev1.LabelHostname || strings.HasSuffix(key, "zone")
		if !varies && value != want && (ok || !strings.Contains(key, "kubernetes.io/")) {
			return false
		}
	}
	return within(n.Capacity.CPU, b.Node.Capacity.CPU, 0.2)
}

func (p *planner) discard(g *Group, instances []provider.Instance, force bool, why reason.Reason) bool {
	if !force {
		instances = instances[:min(len(instances), max(0, g.Target-g.Min-g.leaving))]
	}
	if len(instances) == 0 {
		return false
	}
	if f := instances[0].Failure; f != nil {
		why.Text += ": " + f.Code + ": " + f.Message
	}
	why.Group = g.ID
	repair := Cleanup{Group: g.ID, Reason: why}
	for _, instance := range instances {
		repair.Machines = append(repair.Machines, provider.Machine{ID: instance.ID})
	}
	p.plan.Cleanups = append(p.plan.Cleanups, repair)
	return true
}
