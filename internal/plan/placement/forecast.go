package placement

import (
	"slices"
	"time"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fit"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/prediction"
)

// An assignment is a forecast: this pod will run there. This file follows each from plan to plan,
// and notes a miss if the node comes and the pod is left without a place, or if the pod has its
// place and the scheduler does not put it there. It goes by outcomes, so it needs no list of causes.

const (
	// schedulerPatience is how long a pod may have room and not be put there. The scheduler tries
	// every waiting pod at least every five minutes, and waits ten for a pod's volumes to be made.
	schedulerPatience = 6 * time.Minute
	volumePatience    = 10 * time.Minute
	// A scheduler is behind while it goes on placing pods that have had room for backlog. That
	// stretches the patience, up to longestPatience.
	backlog         = time.Minute
	longestPatience = 30 * time.Minute
	// refusalRetries is how many nodes are tried at once for pods that are refused for no visible cause.
	refusalRetries = 2
)

// forecasts are a plan's assignments, as the next plan checks them.
type forecasts struct {
	pods map[cluster.Name]forecast
	// started has the nodes that were past starting, in the groups that pods waited for.
	started map[string]bool
	// behind is when the scheduler was last seen to be.
	behind time.Time
}

type forecast struct {
	// group is set if the pod waits for a new node of it.
	group string
	// node is the ready node that has room for it, and since is when it first had one.
	node  string
	since time.Time
}

// checker compares the last plan's forecasts with the present.
type checker struct {
	*State
	last forecasts
}

// checkRoom notes the pods that have had room for too long. It comes before any assignment.
func (c *checker) checkRoom() {
	var waiting []*Demand
	late := 0
	for _, f := range c.last.pods {
		if f.node != "" && c.Now.Sub(f.since) > backlog {
			late++
		}
	}
	for _, d := range c.Demands {
		if f := c.last.pods[d.Pod.Key()]; f.node != "" {
			waiting = append(waiting, d)
			if c.Now.Sub(f.since) > backlog {
				late--
			}
		}
	}
	if late > 0 {
		c.last.behind = c.Now
	}
	for _, d := range waiting {
		f := c.last.pods[d.Pod.Key()]
		due := f.since.Add(schedulerPatience)
		if len(d.Pod.Volumes) > 0 {
			due = due.Add(volumePatience)
		}
		patient := c.Expects(due) || c.Now.Before(f.since.Add(longestPatience)) && c.Pending(c.last.behind.Add(backlog))
		if n := c.NodeByName[f.node]; !patient && n != nil && d.Kind == Pending && d.Pod.Verdict == cluster.Unschedulable {
			c.noteRefusal(d, n)
			delete(c.last.pods, d.Pod.Key())
		}
	}
}

// noteRefusal also blames the node's group, if the node came while the pod waited and took none like it.
func (c *checker) noteRefusal(d *Demand, n *fleet.Node) {
	miss := prediction.Miss{Key: prediction.Key{Act: prediction.Placement, Subject: c.doubts.subject(d.Pod)}, Pod: d.Pod.String(), Node: n.Name,
		Expected: "the scheduler to put pod " + d.Pod.String() + " on node " + n.Name + ", which has room for it",
		Saw:      "it goes on finding the pod unschedulable"}
	c.Misses.Note(miss, refusalRetries)
	if n.Group != nil && !n.Created().Before(d.Pod.Created) && !c.doubts.holds(n, miss.Subject) {
		c.notePurchase(d, n, "the scheduler did not put it on "+n.Name+", for no cause that davit can see", 0)
	}
}

// checkPurchases notes the pods that waited for a node and have no place now that it has come.
func (c *checker) checkPurchases() {
	type question struct {
		Class
		forecast
	}
	asked := map[question]bool{}
	for _, d := range c.Demands {
		f := c.last.pods[d.Pod.Key()]
		q := question{d.Class, forecast{group: f.group, node: f.node}}
		if g := c.GroupByID[f.group]; g != nil && d.Host == nil && !asked[q] {
			asked[q] = true
			c.checkPurchase(d, Filter(g.Members, func(n *fleet.Node) bool { return c.isMeant(n, f) && !c.Zones.outOfZone(d, n) }), f.node != "")
		}
	}
}

// isMeant reports whether a node can be the one that a forecast waited for.
func (c *checker) isMeant(n *fleet.Node, f forecast) bool {
	if f.group == "" || n.Group == nil || n.Group.ID != f.group {
		return false
	}
	return n.Name == f.node || f.node == "" && !c.last.started[n.Name]
}

// checkPurchase finds no fault if any of the nodes is sound, and has only gone to other pods that
// waited. What chance could have done earns one more try at once.
func (c *checker) checkPurchase(d *Demand, came []*fleet.Node, hadRoom bool) {
	var culprit *fleet.Node
	var saw string
	var chance bool
	for _, n := range came {
		h := c.Hosts[n.Index]
		if h.Stage == Closed {
			if n.State == fleet.StateUnready && n.Arrived.IsZero() {
				culprit, saw, chance = n, n.Name+" did not start, and awaits "+n.Awaits, true
			}
			continue
		}
		switch why := c.unsuited(d, h); {
		case why.Code != fit.Fits:
			// Labels and taints that were right at first may have been edited by hand.
			culprit, saw, chance = n, n.Name+" cannot: "+why.Text, hadRoom && why.Code != fit.Resources
		case len(h.Assigned) > 0 || c.servesWaiting(n, d):
			return
		default:
			culprit, saw, chance = n, n.Name+" took no pod that had waited: "+d.Need.Why(h.Host).Text, true
		}
	}
	switch {
	case culprit == nil:
	case chance || c.isOddOneOut(culprit, d):
		c.notePurchase(d, culprit, saw, 1)
	default:
		c.notePurchase(d, culprit, saw, 0)
	}
}

// unsuited says why the pod would not fit the node even if all pods that could be elsewhere were.
func (c *checker) unsuited(d *Demand, h *Host) fit.Reason {
	defer c.Rollback(c.Checkpoint())
	bare := c.World.Add(h.Node.WithPods(Filter(h.Pods(), func(pod *cluster.Pod) bool { return pod.Resident() || pod.Placement.ByName })))
	bare.Planned, bare.CSINode = h.Planned, h.CSINode
	if d.Need.Suits(bare) {
		return fit.Reason{}
	}
	return d.Need.Why(bare)
}

// servesWaiting reports whether the node holds a pod that is older than itself, or one like this.
func (c *checker) servesWaiting(n *fleet.Node, d *Demand) bool {
	waited := func(pod *cluster.Pod) bool { return !pod.Resident() && pod.Created.Before(n.Created()) }
	return slices.ContainsFunc(n.Pods, waited) || c.doubts.holds(n, c.doubts.subject(d.Pod))
}

// isOddOneOut reports whether another node of the same round has taken such a pod.
func (c *checker) isOddOneOut(odd *fleet.Node, d *Demand) bool {
	subject := c.doubts.subject(d.Pod)
	return slices.ContainsFunc(odd.Group.Members, func(n *fleet.Node) bool {
		sameRound := !n.Created().Before(d.Pod.Created) && odd.Created().Sub(n.Created()) < n.Group.Settings.MaxNodeProvisionTime
		return sameRound && c.doubts.holds(n, subject)
	})
}

func (c *checker) notePurchase(d *Demand, n *fleet.Node, saw string, retries int) {
	key, what := prediction.Key{Act: prediction.Purchase, Group: n.Group.ID, Subject: c.doubts.subject(d.Pod)}, "pod "+d.Pod.String()
	if d.Kind == Spare {
		what = "the headroom"
	}
	// A node that was there at the last miss is of the same round.
	if last, found := c.Misses.Get(key); !found || n.Created().After(last.At) {
		c.Misses.Note(prediction.Miss{Key: key, Pod: d.Pod.String(), Node: n.Name, Expected: "a new node of group " + key.Group + " to take " + what, Saw: saw}, retries)
	}
}

// next returns this plan's forecasts.
func (c *checker) next() forecasts {
	next, awaited := forecasts{pods: map[cluster.Name]forecast{}, started: map[string]bool{}, behind: c.last.behind}, map[*fleet.Group]bool{}
	for _, d := range c.Assigned {
		switch h, last := d.Host, c.last.pods[d.Pod.Key()]; {
		case h.Stage == Upcoming || h.Stage == Ordered:
			next.pods[d.Pod.Key()], awaited[h.Group] = forecast{group: h.Group.ID}, true
		case h.Stage == Ready && (d.Kind == Pending || c.isMeant(h.Member, last)):
			next.pods[d.Pod.Key()] = c.withRoom(h.Member, last)
		}
	}
	for g := range awaited {
		for _, n := range g.Members {
			next.started[n.Name] = n.State != fleet.StateStarting
		}
	}
	return next
}

func (c *checker) withRoom(n *fleet.Node, last forecast) forecast {
	f := forecast{node: n.Name, since: last.since}
	if f.since.IsZero() {
		f.since = c.Now
		c.Pending(c.Now.Add(schedulerPatience))
	}
	if c.isMeant(n, last) {
		f.group = last.group
	}
	return f
}
