package simulate

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fit"
	"github.com/davit/davit/internal/pack"
	"github.com/davit/davit/internal/score"
)

// schedulerTick is how often the model scheduler goes through its queue, if anything has changed.
const schedulerTick = time.Second

type scheduler struct {
	// queue holds the waiting pods, oldest first, and some that no longer wait.
	queue []*pod
	// retry is set when a pod that was refused might now fit.
	retry bool
	round alarm
	ties  *rand.Rand
	// next is where the search of the nodes goes on, as it does in kube-scheduler.
	next int
}

func (r *run) enqueue(p *pod) {
	r.scheduler.queue = append(r.scheduler.queue, p)
	r.meter.beginWait()
	r.wakeScheduler()
}

func (r *run) roomFreed() {
	if len(r.scheduler.queue) > 0 {
		r.scheduler.retry = true
		r.wakeScheduler()
	}
}

func (r *run) wakeScheduler() {
	r.ring(&r.scheduler.round, roundUp(r.now, min(schedulerTick, r.tempo.of(5*schedulerTick))), r.schedule)
}

// round is one pass over the queue.
type round struct {
	*run
	world *fit.World
	hosts []*fit.Host
	// placed counts the pods bound so far, and full is its value when each shape last fitted nowhere.
	placed int
	full   map[*cluster.Shape]int
}

func (r *run) schedule() {
	s := &r.scheduler
	s.queue = slices.DeleteFunc(s.queue, func(p *pod) bool { return p.gone || !p.waiting() })
	var due []*cluster.Pod
	for _, p := range s.queue {
		if stored := r.store.Pod(nameOf(p.object)); (s.retry || !p.refused) && stored.Verdict != cluster.Withheld && r.quirks.schedules(stored) {
			due = append(due, stored)
		}
	}
	s.retry = false
	if len(due) == 0 {
		return
	}
	// Hinted pods go first, which stands for the room that the scheduler keeps for them.
	slices.SortStableFunc(due, func(a, b *cluster.Pod) int {
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), min(1, len(b.Nominated))-min(1, len(a.Nominated)))
	})
	o := r.newRound()
	for _, stored := range due {
		o.try(stored)
	}
	s.queue = slices.DeleteFunc(s.queue, func(p *pod) bool { return p.gone || !p.waiting() })
	if o.placed > 0 && slices.ContainsFunc(s.queue, func(p *pod) bool { return dependsOnOthers(r.store.Pod(nameOf(p.object))) }) {
		r.roomFreed()
	}
}

func (r *run) newRound() *round {
	snapshot := r.store.Snapshot()
	o := &round{run: r, world: fit.NewWorld(snapshot, r.variant.Plan.Placement.Scheduler.Fit), full: map[*cluster.Shape]int{}}
	for _, n := range snapshot.Nodes {
		if h := o.world.Add(n); r.nodes[n.Name].ready {
			o.hosts = append(o.hosts, h)
		}
	}
	for _, p := range r.scheduler.queue {
		if h := o.nominatedHost(p); h != nil {
			o.world.Nominate(r.store.Pod(nameOf(p.object)), h)
		}
	}
	return o
}

func (o *round) host(name string) *fit.Host {
	if i := slices.IndexFunc(o.hosts, func(h *fit.Host) bool { return h.Node.Name == name }); i >= 0 {
		return o.hosts[i]
	}
	return nil
}

func (o *round) nominatedHost(p *pod) *fit.Host {
	if p.nominated == nil {
		return nil
	}
	return o.host(p.nominated.object.Name)
}

func (o *round) fits(need *fit.Need, h *fit.Host) bool {
	return need.Fits(h) && o.quirks.admits(need.Pod, h)
}

// dependsOnOthers reports whether binding another pod could make room for this one.
func dependsOnOthers(p *cluster.Pod) bool { return len(p.Spread)+len(p.Affinity) > 0 }

func (o *round) try(stored *cluster.Pod) {
	p := o.pods[stored.Key()]
	if h := o.find(stored); h != nil {
		o.placed++
		o.world.Place(stored, h)
		o.bind(p, o.nodes[h.Node.Name])
		if p.nominated != nil {
			o.roomFreed() // for the rest of this round it counts twice
		}
		return
	}
	nominated := ""
	if p.nominated != nil {
		nominated = p.nominated.object.Name
	}
	if !p.refused || stored.Nominated != nominated {
		p.refused = true
		o.editPod(p, func(object *corev1.Pod) {
			object.Status = corev1.PodStatus{Phase: corev1.PodPending, NominatedNodeName: nominated, Conditions: []corev1.PodCondition{
				{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable}}}
		})
	}
}

// best picks the host with the highest score, and breaks ties at random.
func (o *round) best(p *cluster.Pod, hosts []*fit.Host) *fit.Host {
	scores := score.Hosts(pack.Scheduler{Packs: o.variant.Plan.Placement.Scheduler.Packs}, p, hosts)
	top := slices.Max(scores)
	var tied []*fit.Host
	for i, h := range hosts {
		if scores[i] == top {
			tied = append(tied, h)
		}
	}
	return tied[o.scheduler.ties.IntN(len(tied))]
}

func (o *round) find(p *cluster.Pod) *fit.Host {
	if at, known := o.full[p.Shape]; known && (at == o.placed || !dependsOnOthers(p)) && o.pods[p.Key()].nominated == nil {
		return nil
	}
	need := o.world.Need(p)
	if p.Nominated != "" {
		if h := o.host(p.Nominated); h != nil && o.fits(&need, h) {
			return h
		}
	}
	var feasible []*fit.Host
	for seen, sample := 0, pack.Sample(len(o.hosts)); seen < len(o.hosts) && len(feasible) < sample; seen++ {
		o.scheduler.next = (o.scheduler.next + 1) % len(o.hosts)
		if h := o.hosts[o.scheduler.next]; o.fits(&need, h) {
			feasible = append(feasible, h)
		}
	}
	if len(feasible) > 0 {
		return o.best(p, feasible)
	}
	h := o.preempt(&need)
	if h == nil && len(p.Volumes) == 0 && o.pods[p.Key()].nominated == nil {
		o.full[p.Shape] = o.placed
	}
	return h
}
