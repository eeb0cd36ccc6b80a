package plan

import (
	"cmp"
	"math"
	"math/big"
	"slices"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fit"
	"github.com/davit/davit/internal/reason"
)

// Proposal names nodes that it would pay to replace.
type Proposal struct {
	Nodes []string
	// shunned are wasteful nodes that the pods should not move to.
	shunned []string
}

const (
	// maxStep bounds a step however large the cluster, since Make checks it on the critical path.
	maxStep = 40
	// wasteful is the efficiency below which a node is expected to be replaced in its turn.
	wasteful = 0.8
	// singles is how many nodes are tried on their own in one search.
	singles = 16
	// finalists is how many of the sets are looked at closely.
	finalists = 5
)

// Propose searches for the best consolidation step, and returns nil if none pays. It is as pure as
// [Make], and apart from it so that no scale-up has to wait for the search.
func Propose(in Input, settings Settings) *Proposal {
	if !settings.Consolidation.Enabled {
		return nil
	}
	in.HoldPurchases, in.Advisor = true, nil
	p := newPlanner(in, &settings)
	p.seatDemand()
	p.seatAnywhere(p.demands, p.finder(ready))
	if !p.mayRepack() {
		return nil
	}
	return p.search()
}

func (p *planner) movable(n *Node) bool {
	if n.State != StateReady || p.tied(n).Code != "" || n.Group.Settings.ZeroOrMaxNodeScaling || p.floorOn(n).Code != "" ||
		p.waits(p.memory.repack.bought[n.Name]) || p.waits(later(n.Created(), p.memory.arrived[n.Name]).Add(n.Group.Settings.ScaleDownUnneededTime)) {
		return false
	}
	paused, _ := p.pause(n.Group)
	// An empty node is left to its timer.
	return paused.Code == "" && p.obstruction(n.Pods, true).Code == "" && slices.ContainsFunc(n.Pods, func(pod *cluster.Pod) bool { return !pod.Resident() })
}

// rated is a node with the least that its load could cost, as a share of its price.
type rated struct {
	*Node
	efficiency float64
}

// rate considers every node that could move, the most wasteful first.
func (p *planner) rate() (nodes []rated) {
	groups := filter(p.plan.Groups, func(g *Group) bool { return g.Closed.Code == "" })
	mark := p.world.Mark()
	probes := make([]*fit.Host, len(groups))
	for k, g := range groups {
		probes[k] = p.probe(g)
	}
	p.world.Rollback(mark)
	suits := map[*cluster.Spec]*big.Int{}
	var common big.Int
	for _, n := range filter(p.plan.Nodes, p.movable) {
		var load cluster.Resources
		common.SetInt64(-1)
		for _, pod := range n.Pods {
			if pod.Resident() {
				continue
			}
			if suits[pod.Spec] == nil {
				suits[pod.Spec] = p.suitedTo(pod, probes)
			}
			common.And(&common, suits[pod.Spec])
			load.Add(&pod.Requests, 1)
		}
		least, amounts := n.Price, load.Amounts()
		for k, g := range groups {
			if common.Bit(k) == 1 {
				share := 0.0
				for _, a := range amounts {
					share = max(share, float64(a.Value)/float64(max(1, probes[k].Free.Get(a.Name))))
				}
				least = min(least, share*g.Hourly)
			}
		}
		nodes = append(nodes, rated{n, least / (n.Price + 1e-12)})
	}
	slices.SortStableFunc(nodes, func(a, b rated) int { return cmp.Compare(a.efficiency, b.efficiency) })
	return nodes
}

// suitedTo has a bit for each host that the pod would fit, volumes and other pods aside.
func (p *planner) suitedTo(pod *cluster.Pod, hosts []*fit.Host) *big.Int {
	stand := *pod
	stand.Volumes = nil
	need, bits := p.world.Need(&stand), new(big.Int)
	for k, h := range hosts {
		if need.Suits(h) {
			bits.SetBit(bits, k, 1)
		}
	}
	return bits
}

// search tries sets of nodes, first keeping their pods off the other wasteful ones and then not.
func (p *planner) search() *Proposal {
	nodes := p.rate()
	sets := p.sets(nodes)
	var doomed []string
	for _, n := range nodes {
		if n.efficiency < wasteful {
			doomed = append(doomed, n.Name)
		}
	}
	if best := p.bestOf(sets, doomed); best != nil || len(doomed) == 0 {
		return best
	}
	return p.bestOf(sets, nil)
}

// bestOf ranks the sets roughly, and gives the leaders the full treatment that Make will give them.
func (p *planner) bestOf(sets [][]*Node, shunned []string) (best *Proposal) {
	finder := p.receivers(shunned)
	try := func(set []*Node, quick bool) trial {
		defer p.restore(p.checkpoint())
		return p.tryStep(set, finder, quick)
	}
	type ranked struct {
		set    []*Node
		margin float64
	}
	var leaders []ranked
	for _, set := range sets {
		t := try(set, true)
		// A few nodes that spoil a set are left out of it.
		for retries := 0; t.culprit != nil && len(set) > 1 && retries < 3; retries++ {
			set = filter(set, func(n *Node) bool { return n != t.culprit })
			t = try(set, true)
		}
		if t.margin > 0 {
			leaders = append(leaders, ranked{set, t.margin})
		}
	}
	slices.SortStableFunc(leaders, func(a, b ranked) int { return cmp.Compare(b.margin, a.margin) })
	bestMargin := 0.0
	for _, l := range leaders[:min(len(leaders), finalists)] {
		if l.margin <= bestMargin {
			break
		}
		if t := try(l.set, false); t.margin > bestMargin {
			best, bestMargin = &Proposal{shunned: shunned}, t.margin
			for _, n := range l.set {
				best.Nodes = append(best.Nodes, n.Name)
			}
		}
	}
	return best
}

// sets lists what is worth trying: runs of the most wasteful nodes, overall and in each group, and
// some others in rotation, so that in time every node is tried alone and beside others.
func (p *planner) sets(rated []rated) (sets [][]*Node) {
	if len(rated) == 0 {
		return nil
	}
	most := min(maxStep, max(2, int(p.settings.Consolidation.MaxShare*float64(len(p.plan.Nodes)))))
	if p.settings.Shrink.MaxRemovals > 0 {
		most = min(most, p.settings.Shrink.MaxRemovals)
	}
	add := func(set []*Node) {
		if len(set) > 0 && !slices.ContainsFunc(sets, func(s []*Node) bool { return slices.Equal(s, set) }) {
			sets = append(sets, set)
		}
	}
	runs := func(nodes []*Node) {
		for size := min(most, len(nodes)); size > 1; size -= 1 + size/5 {
			add(nodes[:size])
		}
	}
	var nodes []*Node
	var groups []*Group
	for _, r := range rated {
		if nodes = append(nodes, r.Node); len(groups) < 4 && !slices.Contains(groups, r.Group) {
			groups = append(groups, r.Group)
		}
	}
	runs(nodes)
	for _, g := range groups {
		runs(filter(nodes, func(n *Node) bool { return n.Group == g }))
	}
	turn := 0
	if !p.Preview {
		turn = int(max(0, p.Now.Unix()) / 10 * singles % int64(len(nodes)))
	}
	rotated := slices.Concat(nodes[turn:], nodes[:turn])
	runs(rotated)
	for i := range min(singles, len(nodes)) {
		add(nodes[i : i+1])
		add(rotated[i : i+1])
		// The best and the worst often differ in what they are short of.
		if other := nodes[len(nodes)-1-i]; other != rotated[i] && most > 1 {
			add([]*Node{rotated[i], other})
		}
	}
	return sets
}

// receivers searches the ready nodes but the named ones.
func (p *planner) receivers(except []string) *fit.Finder {
	skip := make(map[string]bool, len(except))
	for _, name := range except {
		skip[name] = true
	}
	var hosts []*fit.Host
	for _, s := range p.slots {
		if s.stage == ready && !skip[s.node.Name] {
			hosts = append(hosts, s.host)
		}
	}
	return fit.NewFinder(hosts)
}

// trial is the outcome of replacing some nodes in the world.
type trial struct {
	vacancies []*vacancy
	// margin is by how much the saving beats the bar. It is not positive if the step is no good.
	saving, margin float64
	// culprit is a node that cannot be part of the step.
	culprit *Node
}

func (p *planner) tryStep(nodes []*Node, finder *fit.Finder, quick bool) (t trial) {
	if t.culprit = p.beyondFloor(nodes); t.culprit != nil {
		return t
	}
	var demands []*demand
	price, first := 0.0, len(p.slots)
	for _, n := range nodes {
		v := p.vacate(n)
		t.vacancies, demands, price = append(t.vacancies, v), append(demands, v.demands...), price+n.Price
	}
	p.prepare(demands)
	for _, v := range t.vacancies {
		if v.returns().Code != "" {
			return trial{culprit: v.node}
		}
	}
	p.buy(p.seatAnywhere(demands, finder), errand{why: reason.Replacement, quick: quick})
	for _, v := range t.vacancies {
		if len(unseated(v.demands)) > 0 {
			return trial{culprit: v.node}
		}
	}
	t.saving = price
	for _, s := range p.slots[first:] {
		if s.stage == ordered {
			t.saving -= s.group.Hourly
		}
	}
	if !quick {
		t.saving -= p.strandedCost(demands, finder)
	}
	t.margin = t.saving - math.Max(1e-6, p.settings.Consolidation.MinSaving*max(price, float64(len(demands))*p.pricePerPod()))
	return t
}

// beyondFloor returns the first of the nodes that a minimum would keep if they all went.
func (p *planner) beyondFloor(nodes []*Node) *Node {
	for _, n := range nodes {
		if p.floorOn(n).Code != "" {
			return n
		}
		p.countLeaving(n, 1)
		defer p.countLeaving(n, -1)
	}
	return nil
}

// pricePerPod is what the average pod costs. A step that disturbs more than its share of pods has
// to save in proportion.
func (p *planner) pricePerPod() float64 {
	if p.podPrice == 0 {
		pods := 1
		for _, n := range p.plan.Nodes {
			pods += len(n.Pods) - len(n.Daemons)
		}
		p.podPrice = p.running() / float64(pods)
	}
	return p.podPrice
}
