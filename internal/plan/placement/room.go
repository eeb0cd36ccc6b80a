package placement

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/prediction"
)

// Nothing is bought for a pod that has room. This file notes a miss if the scheduler does not use it.

const (
	// schedulerPatience is how long a pod may have room and not be put there. The scheduler tries
	// every waiting pod at least every five minutes, and waits ten for a pod's volumes to be made.
	schedulerPatience = 6 * time.Minute
	volumePatience    = 10 * time.Minute
	// A scheduler that is well uses room within prompt. It is behind while it goes on placing pods
	// that have had room for backlog. That stretches the patience, up to longestPatience.
	prompt          = 10 * time.Second
	backlog         = time.Minute
	longestPatience = 30 * time.Minute
	// refusalRetries is how many nodes are tried at once for pods that are refused for no visible cause.
	refusalRetries = 2
)

// vacancy is the time for which a pod has had room.
type vacancy struct {
	// since is when it first had some, and created when it was made, or the pod that it took over from.
	since, created time.Time
	// passed is when the scheduler last placed a like pod ahead of it, and stalled when it last may
	// have waited for other pods' nodes.
	passed, stalled time.Time
}

// legacy is the vacancy of a pod that was deleted. The next like pod goes on with it, or pods that are
// made anew every few minutes would never be seen to be refused.
type legacy struct {
	vacancy
	until time.Time
}

// suspect is a node that came while a pod waited, and that the scheduler would not put it on.
type suspect struct {
	node string
	pod  *cluster.Pod
}

// checkRoom notes the pods that have had room for too long. It comes before any assignment.
func (c *checker) checkRoom() {
	defer c.blameGroups()
	served := c.followQueue()
	waiting := Filter(c.Demands, func(d *Demand) bool { return d.Kind == Pending && c.last.pods[d.Pod.Key()].node != "" })
	if len(waiting) == 0 {
		return
	}
	// The last plan's memory is shared with the search for a consolidation step.
	c.last.pods = maps.Clone(c.last.pods)
	awaitsNode := map[string]bool{}
	for name, f := range c.last.pods {
		awaitsNode[name.Namespace] = awaitsNode[name.Namespace] || f.node == ""
	}
	for _, d := range waiting {
		f := c.last.pods[d.Pod.Key()]
		if served[c.doubts.subject(d.Pod)] {
			f.passed = c.Now
		}
		if awaitsNode[d.Pod.Namespace] && (len(d.Pod.Affinity)+len(d.Pod.Spread) > 0 || mayBeOfGang(d.Pod)) {
			f.stalled = c.Now
		}
		c.last.pods[d.Pod.Key()] = f
	}
	// A refusal shortens the patience with like pods, so all are judged before any is noted.
	for _, d := range Filter(waiting, c.isRefused) {
		c.noteRefusal(d, c.last.pods[d.Pod.Key()])
		delete(c.last.pods, d.Pod.Key())
	}
}

// mayBeOfGang reports whether the pod's scheduler may place it only together with others.
func mayBeOfGang(pod *cluster.Pod) bool { return pod.Scheduler != corev1.DefaultSchedulerName }

// followQueue looks at what became of the pods that have stopped waiting, if any pod's room is not
// being used. It returns the subjects of those that were placed.
func (c *checker) followQueue() map[string]bool {
	legacies := map[string]legacy{}
	maps.Copy(legacies, c.last.legacies)
	maps.DeleteFunc(legacies, func(_ string, l legacy) bool { return !l.until.After(c.Now) })
	c.last.legacies = legacies
	hadRoom := func(pod *cluster.Pod, longerThan time.Duration) bool {
		f := c.last.pods[pod.Key()]
		return f.node != "" && c.Now.Sub(f.since) > longerThan
	}
	if !slices.ContainsFunc(c.last.queue, func(pod *cluster.Pod) bool { return hadRoom(pod, prompt) }) {
		return nil
	}
	left, served := map[cluster.Name]*cluster.Pod{}, map[string]bool{}
	for _, pod := range c.last.queue {
		left[pod.Key()] = pod
	}
	for pod := range c.Cluster.Pods {
		if was := left[pod.Key()]; was == nil || was.UID != pod.UID || pod.Terminating() {
			continue
		}
		delete(left, pod.Key())
		if pod.Node != "" {
			served[c.doubts.subject(pod)] = true
		}
		if pod.Node != "" && hadRoom(pod, backlog) {
			c.last.behind = c.Now
		}
	}
	for _, pod := range c.last.queue {
		if left[pod.Key()] != nil && hadRoom(pod, prompt) {
			legacies[c.doubts.subject(pod)] = legacy{c.last.pods[pod.Key()].vacancy, c.Now.Add(backlog)}
		}
	}
	return served
}

func (c *checker) isRefused(d *Demand) bool {
	f, patience := c.last.pods[d.Pod.Key()], schedulerPatience
	n, key := c.NodeByName[f.node], c.refusalKey(d.Pod)
	if n == nil {
		return false
	}
	// Each new node takes only some of the pods that were refused before: there is a limit that davit cannot see.
	if m, found := c.Misses.Get(key); found && d.Pod.Created.Before(m.At) && c.doubts.holds(n, key.Subject) {
		patience = backlog
	}
	if len(d.Pod.Volumes) > 0 {
		patience += volumePatience
	}
	since := f.since
	if f.passed.After(since) {
		since = f.passed
	}
	excused := c.Now.Before(since.Add(longestPatience)) && (c.Pending(c.last.behind.Add(backlog)) || c.Pending(f.stalled.Add(schedulerPatience)))
	return !c.Expects(since.Add(patience)) && !excused && d.Pod.Verdict == cluster.Unschedulable
}

func (s *State) refusalKey(pod *cluster.Pod) prediction.Key {
	return prediction.Key{Act: prediction.Placement, Subject: s.doubts.subject(pod)}
}

// WasRefused reports whether a scheduler is on record as having left such a pod without the room that it had.
func (s *State) WasRefused(pod *cluster.Pod) bool {
	_, found := s.Misses.Get(s.refusalKey(pod))
	return found
}

func (c *checker) noteRefusal(d *Demand, f forecast) {
	n := c.NodeByName[f.node]
	miss := prediction.Miss{Key: c.refusalKey(d.Pod), Pod: d.Pod.String(), Node: n.Name,
		Expected: "the scheduler to put pod " + d.Pod.String() + " on node " + n.Name + ", which has room for it",
		Saw:      "it goes on finding the pod unschedulable"}
	c.Misses.Note(miss, refusalRetries)
	if !n.Created().Before(f.created) {
		c.last.suspects = append(slices.Clip(c.last.suspects), suspect{n.Name, d.Pod})
	}
}

// blameGroups holds the suspects that have taken no such pod against their groups. One that is in no
// group is kept, since the provider may have left its group out for a time.
func (c *checker) blameGroups() {
	var kept []suspect
	for _, s := range c.last.suspects {
		switch n := c.NodeByName[s.node]; {
		case n == nil || c.doubts.holds(n, c.doubts.subject(s.pod)):
		case n.Group == nil:
			kept = append(kept, s)
		default:
			c.notePurchase(&Demand{Pod: s.pod, Kind: Pending}, n, passedOver(n), 0)
		}
	}
	c.last.suspects = kept
}

func passedOver(n *fleet.Node) string {
	return "the scheduler did not put it on " + n.Name + ", for no cause that davit can see"
}

// withRoom is the forecast for a demand that has room on a ready node.
func (c *checker) withRoom(d *Demand, n *fleet.Node, last forecast) forecast {
	f := forecast{node: n.Name, vacancy: last.vacancy}
	if f.since.IsZero() && len(c.last.legacies) > 0 {
		f.vacancy = c.last.legacies[c.doubts.subject(d.Pod)].vacancy
	}
	if f.since.IsZero() {
		f.vacancy = vacancy{since: c.Now, created: d.Pod.Created}
	}
	c.Pending(f.since.Add(schedulerPatience))
	if c.isMeant(n, last) {
		f.group = last.group
	}
	return f
}
