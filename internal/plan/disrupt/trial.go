package disrupt

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/drainability"
	"github.com/davit/davit/internal/fit"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/pack"
	"github.com/davit/davit/internal/plan/placement"
	"github.com/davit/davit/internal/score"
)

// trial is what replacing some nodes would come to.
type trial struct {
	nodes []*fleet.Node
	// margin is by how much the saving beats the bar. It is not positive if the step is no good.
	saving, margin float64
	// harm is what its evictions cost by the hour.
	harm float64
	// culprit is a node that cannot be part of the step.
	culprit *fleet.Node
}

func (s *search) try(nodes []*fleet.Node, finder *fit.Finder, rough bool) trial {
	defer s.state.Rollback(s.state.Checkpoint())
	c, hosts := &command{policy: consolidation{}.policy(), nodes: nodes, receivers: finder, rough: rough}, len(s.state.Hosts)
	if slices.ContainsFunc(nodes, func(n *fleet.Node) bool { return !cordoned(n) }) {
		for _, n := range placement.Filter(s.idle, func(n *fleet.Node) bool { return !slices.Contains(nodes, n) }) {
			s.state.Ledger.Leave(n)
		}
	}
	no := s.planner.validate(c)
	if no.Code != "" {
		return trial{nodes: nodes, culprit: no.node}
	}
	price := priceOf(nodes)
	saving := price
	for _, h := range s.state.Hosts[hosts:] {
		if h.Stage == placement.Ordered {
			saving -= h.Group.Hourly
		}
	}
	saving -= priceOf(s.reprieved(c))
	if !rough {
		saving -= s.strandedCost(c)
	}
	// A step that disturbs more than its share of pods has to save in proportion.
	bar := s.planner.settings.Consolidation.MinSaving * max(price, float64(len(c.displaced))*s.scales.podPrice)
	harm := s.scales.harm(nodes...)
	return trial{nodes: nodes, saving: saving, harm: harm, margin: saving - max(1e-6, bar, harm)}
}

// reprieved are the empty nodes that would go by themselves, but for the pods that the step gives them.
func (s *search) reprieved(c *command) (nodes []*fleet.Node) {
	for _, d := range c.displaced {
		n := d.Host.Member
		if n != nil && !s.planner.memory.unneeded[n.Name].IsZero() && !drainability.Occupied(n.Pods, s.Now) && !slices.Contains(nodes, n) {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// strandedCost plays the scheduler on the nodes' pods, and returns the expected cost of new nodes
// for those that it would leave without one. Evicted pods bind before anyone can steer them, so a
// step that only works if each takes its planned place does not work.
func (s *search) strandedCost(c *command) (cost float64) {
	demands := placement.Filter(c.displaced, func(d *placement.Demand) bool { return d.Kind == placement.Displaced })
	var hosts []*fit.Host
	for _, d := range demands {
		s.state.World.Evict(d.Pod, d.Host.Host)
		if !slices.Contains(hosts, d.Host.Host) {
			hosts = append(hosts, d.Host.Host)
		}
	}
	planned := len(hosts)
	for _, h := range c.receivers.Hosts() {
		if len(hosts) < planned+bystanders && h.Present() && !slices.Contains(hosts[:planned], h) {
			hosts = append(hosts, h)
		}
	}
	random := rand.New(rand.NewPCG(1, 1))
	for i := range rehearsals {
		before, model := s.state.Checkpoint(), pack.Scheduler{Packs: s.state.Settings.Scheduler.Packs, BalanceByChange: i%2 == 1}
		random.Shuffle(len(demands), func(a, b int) { demands[a], demands[b] = demands[b], demands[a] })
		share, node := 0.0, 0.0
		for _, d := range s.inTurn(c.nodes, demands) {
			if s.strays(model, d, hosts) {
				return math.Inf(1)
			}
			if h := pick(model, &d.Need, hosts); h != nil {
				s.state.World.Place(d.Pod, h)
			} else {
				share, node = share+fleet.Estimate(&d.Pod.Requests), max(node, s.cheapestNodeFor(&d.Pod.Requests))
			}
		}
		cost += strandedMarkup * max(node, share*s.scales.priceLevel)
		s.state.Rollback(before)
	}
	return cost / rehearsals
}

// inTurn orders pods as their drains will: so many nodes at a time, by name.
func (s *search) inTurn(nodes []*fleet.Node, demands []*placement.Demand) (ordered []*placement.Demand) {
	for together := range slices.Chunk(slices.Sorted(slices.Values(names(nodes))), max(1, s.planner.settings.MaxDrains)) {
		on := func(d *placement.Demand) bool { return slices.Contains(together, d.Pod.Node) }
		ordered = append(ordered, inRounds(placement.Filter(demands, on))...)
	}
	return ordered
}

// inRounds puts the large pods before the small, and one of each workload before the rest, as a drain does.
func inRounds(demands []*placement.Demand) (ordered []*placement.Demand) {
	var first, rest []*placement.Demand
	seen := map[cluster.WorkloadKey]bool{}
	for _, d := range demands {
		if w := d.Pod.Workload(); seen[w] {
			rest = append(rest, d)
		} else {
			first, seen[w] = append(first, d), true
		}
	}
	for left := slices.Concat(first, rest); len(left) > 0; {
		largest := 0.0
		for _, d := range left {
			largest = max(largest, fleet.Estimate(&d.Pod.Requests))
		}
		large := func(d *placement.Demand) bool { return goesWith(d.Pod, largest) }
		ordered = append(ordered, placement.Filter(left, large)...)
		left = slices.DeleteFunc(left, large)
	}
	return ordered
}

// pick returns the host that the scheduler would choose, or nil.
func pick(model pack.Scheduler, need *fit.Need, hosts []*fit.Host) *fit.Host {
	feasible := placement.Filter(hosts, need.Fits)
	if len(feasible) == 0 {
		return nil
	}
	scores := score.Hosts(model, need.Pod, feasible)
	return feasible[slices.Index(scores, slices.Max(scores))]
}

// strays reports whether the scheduler would put a pod on a node that it likes less than its own,
// as it may when other scores outweigh that.
func (s *search) strays(model pack.Scheduler, d *placement.Demand, hosts []*fit.Host) bool {
	if d.Need.Pod.Preferences.LeastScore == 0 {
		return false
	}
	h := pick(model, new(s.state.World.Need(d.Pod)), hosts)
	return h != nil && d.Need.Dislikes(h)
}

// cheapestNodeFor goes by size alone.
func (s *search) cheapestNodeFor(want *cluster.Resources) float64 {
	price := math.MaxFloat32
	for _, g := range s.Open {
		if !slices.ContainsFunc(want.Amounts(), func(a cluster.Amount) bool { return a.Value > g.Template.Room.Get(a.Name) }) {
			price = min(price, g.Hourly)
		}
	}
	return price
}
