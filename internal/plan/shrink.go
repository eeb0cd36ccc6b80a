package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fit"
	"github.com/davit/davit/internal/reason"
)

// candidate is a node that nothing but a lack of room elsewhere could keep.
type candidate struct {
	*Node
	use      float64
	resource corev1.ResourceName
	empty    bool
	// awaits is set if a pod must complete first.
	awaits reason.Reason
	// since is when it was first not needed, and zero if it was needed at the last look.
	since time.Time
	// size is what its group would have just before it went, if groups are kept even.
	size int
}

// shrink finds the nodes that are not needed, and removes those whose time has come.
func (p *planner) shrink() {
	p.plan.Kept, p.plan.SoftTainted = make([]Kept, 0, len(p.plan.Nodes)), map[string]time.Time{}
	p.memory.unneeded = map[string]time.Time{}
	var candidates []*candidate
	futile := p.futile(&p.memory.drained)
	for _, n := range p.plan.Nodes {
		if p.going[n] {
			continue
		}
		switch c, why := p.screen(n); {
		case c == nil:
			p.keep(n, why)
		case futile && !c.empty && n.State == StateReady:
			p.keep(n, drainsUndone)
		default:
			candidates = append(candidates, c)
		}
	}
	p.rank(candidates)
	p.removeDue(p.findUnneeded(candidates))
	p.shunDoomed()
	slices.SortFunc(p.plan.Kept, func(a, b Kept) int { return cmp.Compare(a.Node, b.Node) })
}

func (p *planner) keep(n *Node, why reason.Reason) *Kept {
	kept := Kept{Node: n.Name, Reason: why}
	if n.Group != nil {
		kept.Group = n.Group.ID
	}
	p.plan.Kept = append(p.plan.Kept, kept)
	return &p.plan.Kept[len(p.plan.Kept)-1]
}

// exempt says why a managed node may not go, whatever is on it.
func (p *planner) exempt(n *Node) reason.Reason {
	optOut := func(key string) reason.Reason {
		return reason.Reason{Code: reason.OptedOut, Text: "it is annotated " + key, Advice: "remove the annotation"}
	}
	switch g, a := n.Group, n.Object.Annotations; {
	case !p.settings.Shrink.Enabled:
		return reason.Reason{Code: reason.ScaleDownOff, Text: "scale-down is off", Advice: "set --scale-down-enabled"}
	case cluster.OptsOut(a[cluster.ScaleDownDisabledAnnotation]):
		return optOut(cluster.ScaleDownDisabledAnnotation)
	case cluster.OptsOut(a[cluster.DoNotDisruptAnnotation]):
		return optOut(cluster.DoNotDisruptAnnotation)
	case g.Err != nil:
		return unreadable(g)
	case !p.plan.Health.Healthy:
		return p.unhealthyCluster()
	case g.NoRemoval != "":
		return reason.Reason{Code: reason.ProviderRefuses, Text: "the provider cannot remove it safely: " + g.NoRemoval}
	}
	if aside, ok := p.memory.setAside[n.Name]; ok {
		return reason.Reason{Code: reason.RecentlyFailed, Text: fmt.Sprintf("its last removal was stopped, and the next is not before %s: %s", clock(aside.until), aside.why)}
	}
	return reason.Reason{}
}

// tied says why a node may not go, short of looking at its own pods.
func (p *planner) tied(n *Node) reason.Reason {
	switch {
	case n.State == StateDraining || n.State == StateDeleted:
		return reason.Reason{Code: reason.BeingRemoved, Text: "it is being removed"}
	case n.Group == nil:
		return reason.Reason{Code: reason.Unmanaged, Text: "it is in no group that davit manages", Advice: "add its group with --nodes or auto-discovery"}
	case n.slot.stage == closed && n.State == StateReady:
		return reason.Reason{Code: reason.BeingRemoved, Text: "it is part of a consolidation step, and goes once its pods have ready nodes to go to"}
	}
	if why := p.exempt(n); why.Code != "" {
		return why
	}
	switch {
	case n.State == StateStarting:
		return reason.Reason{Code: reason.Starting, Text: "it is still starting, and awaits " + n.Awaits}
	case n.State == StateSuspended:
		return reason.Reason{Code: reason.Starting, Text: "it is suspended"}
	case n.State == StateUnready && !p.settings.Shrink.UnreadyEnabled:
		return reason.Reason{Code: reason.UnreadyKept, Text: "it is not ready, and such nodes are kept", Advice: "set --scale-down-unready-enabled"}
	case len(n.slot.host.Nominees()) > 0:
		return reason.Reason{Code: reason.Wanted, Text: "pod " + n.slot.host.Nominees()[0].String() + " is nominated to it"}
	}
	return n.slot.wanted()
}

func (s *slot) wanted() reason.Reason {
	if i := slices.IndexFunc(s.seated, func(d *demand) bool { return d.kind != spare }); i >= 0 {
		return wantedBy(s.seated[i])
	}
	return reason.Reason{}
}

func (p *planner) screen(n *Node) (*candidate, reason.Reason) {
	if why := p.tied(n); why.Code != "" {
		return nil, why
	}
	use, resource := n.utilisation(p.settings, p.Now)
	threshold, advice := n.Group.Settings.ScaleDownUtilizationThreshold, "raise --scale-down-utilization-threshold, or set --consolidation"
	if slices.Contains(cluster.GPUResources, resource) {
		threshold, advice = n.Group.Settings.ScaleDownGPUUtilizationThreshold, "raise --scale-down-gpu-utilization-threshold, or set --consolidation"
	}
	if use > threshold {
		return nil, reason.Reason{Code: reason.TooFull, Text: percent(use) + " of its " + string(resource) + " is requested, above the threshold of " + percent(threshold), Advice: advice}
	}
	c := &candidate{Node: n, use: use, resource: resource, awaits: p.obstruction(n.Pods, true), since: p.unneededSince(n)}
	if c.awaits.Code != "" && c.awaits.Code != reason.AwaitsPod {
		return nil, c.awaits
	}
	c.empty = !slices.ContainsFunc(n.Pods, func(pod *cluster.Pod) bool { return !pod.Resident() && !Lingers(pod, p.Now) })
	return c, reason.Reason{}
}

func percent(share float64) string {
	return strconv.FormatFloat(float64(int(share*1000+0.5))/10, 'f', -1, 64) + "%"
}

func (p *planner) unneededSince(n *Node) time.Time {
	if since, ok := taintTime(n.Taint(cluster.CandidateTaint)); ok && p.last.unneeded == nil && !since.After(p.Now) && p.Now.Sub(since) < p.settings.Shrink.CandidateTTL {
		return since
	}
	return p.last.unneeded[n.Name]
}

// rank puts first the nodes whose timers are running, so that they keep their places.
func (p *planner) rank(candidates []*candidate) {
	first := func(a, b bool) int {
		if a == b {
			return 0
		} else if a {
			return -1
		}
		return 1
	}
	order := func(a, b *candidate) int {
		return cmp.Or(first(a.awaits.Code == "", b.awaits.Code == ""), first(a.State == StateUnready, b.State == StateUnready),
			first(a.empty, b.empty), first(!a.since.IsZero(), !b.since.IsZero()), b.size-a.size,
			cmp.Compare(a.use, b.use), cmp.Compare(b.Price, a.Price), cmp.Compare(a.Name, b.Name))
	}
	slices.SortFunc(candidates, order)
	if p.settings.Balance.Enabled {
		taken := map[*Group]int{}
		for _, c := range candidates {
			c.size = c.Group.Target - c.Group.leaving - taken[c.Group]
			taken[c.Group]++
		}
		slices.SortFunc(candidates, order)
	}
}

// findUnneeded empties each candidate in turn, and returns those whose pods all found room.
func (p *planner) findUnneeded(candidates []*candidate) (unneeded []*candidate) {
	if len(candidates) == 0 {
		return nil
	}
	// Pods go to the nodes that stay anyway, and then to those least likely to go.
	isCandidate := make(map[*Node]bool, len(candidates))
	var hosts []*fit.Host
	for _, c := range slices.Backward(candidates) {
		if isCandidate[c.Node] = true; c.slot.stage == ready {
			hosts = append(hosts, c.slot.host)
		}
	}
	var staying []*fit.Host
	for _, s := range p.slots {
		if s.stage == ready && !isCandidate[s.node] {
			staying = append(staying, s.host)
		}
	}
	r := relocation{planner: p, finder: fit.NewFinder(append(staying, hosts...)), refused: map[class]reason.Reason{}}
	for _, c := range candidates {
		why := cmp.Or(c.slot.wanted(), p.floorOn(c.Node))
		if why.Code == "" {
			why = r.try(c.Node)
		}
		if why.Code != "" {
			p.keep(c.Node, why)
			continue
		}
		p.countLeaving(c.Node, 1)
		c.since = cmp.Or(c.since, p.Now)
		p.memory.unneeded[c.Name], p.plan.SoftTainted[c.Name], unneeded = c.since, c.since, append(unneeded, c)
	}
	return unneeded
}

// relocation moves the pods of one node after another.
type relocation struct {
	*planner
	finder *fit.Finder
	// refused remembers the classes that found no room. Room only shrinks as a pass goes on, so
	// once the pass has grown costly, they are not searched for again.
	refused map[class]reason.Reason
}

// checksPerNode is the effort after which a pass grows frugal.
const checksPerNode = 400

func (r *relocation) try(n *Node) reason.Reason {
	before := r.checkpoint()
	v := r.vacate(n)
	r.prepare(v.demands)
	why := v.returns()
	if why.Code == "" && r.finder.Checks > checksPerNode*len(r.slots) {
		if i := slices.IndexFunc(v.demands, func(d *demand) bool { return r.refused[d.class].Code != "" }); i >= 0 {
			why = reason.Reason{Code: reason.NoRoom, Text: "pod " + v.demands[i].pod.String() + " is like another that fits no other node", Advice: r.refused[v.demands[i].class].Advice}
		}
	}
	if why.Code == "" {
		if left := r.seatAnywhere(v.demands, r.finder); len(left) > 0 {
			why = r.homeless(left[0])
			r.refused[left[0].class] = why
		}
	}
	if why.Code != "" {
		r.restore(before)
	}
	return why
}
