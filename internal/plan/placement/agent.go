package placement

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fit"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/prediction"
)

// An agent is a pod that is made because its node came, and that no DaemonSet speaks for. No template
// has it, and whatever its priority, it is no other demand that the node has served.

const (
	// agentLag is how long after a node turns Ready its agents may be made.
	agentLag = 20 * time.Second
	// agentRounds is how many rounds of nodes tell an agent from a workload that happens to grow in
	// step with them. It takes looseRounds if nothing keeps its pods apart.
	agentRounds = 3
	looseRounds = 8
)

func cameWith(n *fleet.Node, pod *cluster.Pod) bool {
	return !pod.Resident() && !pod.Created.Before(n.Created()) && n.TurnedReadyAfter(pod.Created.Add(-agentLag))
}

// names reports whether a pod would not take its node under another name. One that only shuns other nodes would.
func names(pod *cluster.Pod, node *corev1.Node) bool {
	if !pod.Placement.ByName {
		return false
	}
	const other = "another node"
	twin := metav1.ObjectMeta{Name: other, Labels: labels.Merge(node.Labels, labels.Set{corev1.LabelHostname: other})}
	return !pod.Placement.Selects(&corev1.Node{ObjectMeta: twin})
}

// agents returns the pods that came with a managed node, and either name it or have come with every
// node of the last rounds, one each.
func (ds *doubts) agents(n *fleet.Node) []*cluster.Pod {
	known, asked := ds.agentsOn[n]
	if asked || !slices.ContainsFunc(n.Pods, func(pod *cluster.Pod) bool { return cameWith(n, pod) }) {
		return known
	}
	few, many := lastRounds(n, agentRounds), lastRounds(n, looseRounds)
	ds.agentsOn[n] = Filter(n.Pods, func(pod *cluster.Pod) bool {
		fellows := many
		if keepsApart(pod) {
			fellows = few
		}
		lacks := func(fellow *fleet.Node) bool {
			like := Filter(fellow.Pods, func(other *cluster.Pod) bool { return ds.subject(other) == ds.subject(pod) })
			return len(like) != 1 || !cameWith(fellow, like[0])
		}
		return cameWith(n, pod) && (names(pod, n.Object) || len(fellows) > 0 && !slices.ContainsFunc(fellows, lacks))
	})
	return ds.agentsOn[n]
}

func keepsApart(pod *cluster.Pod) bool { return len(pod.Ports)+len(pod.AntiAffinity) > 0 }

// lastRounds returns the group's ready nodes of the rounds that end with this one, and any older that
// are empty. It returns none if there have been too few rounds.
func lastRounds(n *fleet.Node, rounds int) []*fleet.Node {
	ready, first := Filter(n.Group.Members, func(o *fleet.Node) bool { return o.State == fleet.StateReady && byAge(o, n) <= 0 }), n
	for range rounds - 1 {
		earlier := Filter(ready, func(o *fleet.Node) bool { return byAge(o, first) < 0 && !o.TurnedReadyAfter(first.Created()) })
		if len(earlier) == 0 {
			return nil
		}
		first = slices.MaxFunc(earlier, byAge)
	}
	return Filter(ready, func(o *fleet.Node) bool { return byAge(o, first) >= 0 || len(o.Pods) == len(o.Daemons) })
}

func byAge(a, b *fleet.Node) int { return a.Created().Compare(b.Created()) }

// awaitsAgents reports whether a new node may yet lose its room to agents, as the one before it did.
func (ds *doubts) awaitsAgents(n *fleet.Node) bool {
	if n.Group == nil || !ds.Now.Before(n.Arrived.Add(agentLag)) {
		return false
	}
	settled := Filter(n.Group.Members, func(o *fleet.Node) bool {
		return o.State == fleet.StateReady && !ds.Now.Before(o.Arrived.Add(agentLag))
	})
	return len(settled) > 0 && len(ds.agents(slices.MaxFunc(settled, byAge))) > 0 && ds.Pending(n.Arrived.Add(agentLag))
}

// checkAgents holds the waiting pods against the agents of each group's newest node. It needs no
// forecast, since a pod that they preempt is made anew, and one that they pass may get the node that
// was bought for them. Once the group has been held off, they speak for pods of any size and priority.
func (c *checker) checkAgents() {
	heldOff := map[string]bool{}
	for _, m := range c.Misses.All() {
		heldOff[m.Group] = heldOff[m.Group] || m.Act == prediction.Purchase && m.HoldsOff()
	}
	for _, g := range c.Groups {
		telling := Filter(g.Members, func(n *fleet.Node) bool {
			return n.State == fleet.StateReady && (heldOff[g.ID] || c.Now.Before(n.Arrived.Add(2*agentLag)))
		})
		if len(telling) == 0 {
			continue
		}
		if n := slices.MaxFunc(telling, byAge); c.Hosts[n.Index].Stage == Ready && len(c.doubts.agents(n)) > 0 {
			c.checkBesideAgents(n, heldOff[g.ID])
		}
	}
}

func (c *checker) checkBesideAgents(n *fleet.Node, heldOff bool) {
	h, retries := c.Hosts[n.Index], 1
	if heldOff {
		retries = 0
	}
	waiting := Filter(c.Demands, func(d *Demand) bool {
		return d.Kind == Pending && (d.Host == nil || d.Host.Stage == Upcoming && d.Host.Group == n.Group)
	})
	for _, like := range ByClass(waiting) {
		d := like[0]
		outranked := slices.ContainsFunc(c.doubts.agents(n), func(agent *cluster.Pod) bool { return agent.Priority > d.Pod.Priority })
		if !heldOff && !outranked || c.unsuitedBeside(d, h, (*cluster.Pod).Resident).Code != fit.Fits {
			continue
		}
		if why := c.unsuited(d, h); why.Code != fit.Fits {
			c.notePurchase(d, n, n.Name+" cannot: "+why.Text, retries)
		}
	}
}
