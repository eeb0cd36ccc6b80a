package engine

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/davit/davit/internal/cluster"
)

// A lone pod is bought for almost at once. The more pods have come lately, the longer a silence it
// takes to believe that they have stopped. Once the batch is old, a short gap will do.
const (
	loneIdle   = 35 * time.Millisecond
	minIdle    = 50 * time.Millisecond
	idlePerPod = 15 * time.Millisecond
	maxIdle    = 1200 * time.Millisecond
	oldBatch   = 1500 * time.Millisecond
	oldIdle    = 200 * time.Millisecond
	maxBatch   = 4 * time.Second
	// lately is how long a silence makes the next pod a lone one again.
	lately = 2 * time.Second
	// moment is the longest wait that is no part of a backlog, unless it ends on a new node.
	moment = 5 * time.Second
)

// batcher holds the batch window, in which a burst of pods is gathered into one purchase.
//
// A burst is a backlog that grows. So a pod that waits only for a moment is struck from the record,
// and leaves a vacancy: the next pod merely takes its place, and keeps no window open.
type batcher struct {
	// first is when the window opened, and zero if it is closed.
	first time.Time
	// recent are the latest triggers with no long silence between them, oldest first.
	recent []trigger
	// newcomers are the pods that may yet turn out to wait only for a moment.
	newcomers map[cluster.Name]newcomer
	// vacancies are when such pods left, oldest first, and fleeting when one of each spec last did.
	vacancies []time.Time
	fleeting  map[*cluster.Spec]time.Time
	// later is when to look at the changes that opened no window, or zero.
	later time.Time
}

type trigger struct {
	pod cluster.Name
	at  time.Time
}

type newcomer struct {
	spec  *cluster.Spec
	since time.Time
}

// arrive notes that a pod began to wait. Its state is nil if it is gone already. The lag
// with which the news came counts towards the wait of a lone pod.
func (b *batcher) arrive(pod cluster.Name, state *cluster.Pod, now time.Time, lag time.Duration) {
	if b.newcomers == nil {
		b.newcomers, b.fleeting = map[cluster.Name]newcomer{}, map[*cluster.Spec]time.Time{}
	}
	n := newcomer{since: now}
	if state != nil {
		n.spec = state.Spec
	}
	b.newcomers[pod] = n
	old, _ := slices.BinarySearchFunc(b.vacancies, now.Add(-lately), time.Time.Compare)
	b.vacancies = b.vacancies[old:]
	if len(b.vacancies) == 0 {
		b.open(now.Add(-lag))
		b.extend(pod, now)
		return
	}
	b.vacancies = b.vacancies[1:]
	if now.Sub(b.fleeting[n.spec]) <= lately {
		b.postpone(now) // a pass for each of them would keep a core busy
	} else {
		b.open(now.Add(-lag))
	}
}

// settle notes that a pod ceased to wait. Its node is nil if it got none.
func (b *batcher) settle(pod cluster.Name, node *cluster.Node, now time.Time) {
	n := b.newcomers[pod]
	delete(b.newcomers, pod)
	// Conditions are dated in whole seconds.
	if now.Sub(n.since) > moment || node != nil && node.TurnedReadyAfter(n.since.Add(-time.Second)) {
		b.extend(cluster.Name{}, now) // the scheduler is filling new nodes
		return
	}
	b.recent = slices.DeleteFunc(b.recent, func(t trigger) bool { return t.pod == pod })
	b.vacancies, b.fleeting[n.spec] = append(b.vacancies, now), now
	b.postpone(now)
}

func (b *batcher) open(at time.Time) { b.first = cmp.Or(b.first, at) }

func (b *batcher) postpone(now time.Time) { b.later = earliest(b.later, now.Add(lately)) }

func (b *batcher) extend(pod cluster.Name, now time.Time) {
	b.open(now)
	b.recent = append(b.recent, trigger{pod, now})
	from := len(b.recent) - 1
	for from > 0 && b.recent[from].at.Sub(b.recent[from-1].at) <= lately && len(b.recent)-from < int(maxIdle/idlePerPod) {
		from--
	}
	b.recent = b.recent[from:]
}

// end returns when the window closes, or zero if it is closed.
func (b *batcher) end() time.Time {
	if b.first.IsZero() {
		return time.Time{}
	}
	last, pods := b.first, len(b.recent)
	if pods < 2 || b.first.Sub(b.recent[pods-1].at) > lately {
		return last.Add(loneIdle)
	}
	if latest := b.recent[pods-1].at; latest.After(last) {
		last = latest
	}
	idle := min(maxIdle, minIdle+time.Duration(pods)*idlePerPod, max(oldIdle, b.first.Add(oldBatch).Sub(last)))
	return earliest(last.Add(idle), b.first.Add(maxBatch))
}

// due returns when the next pass is called for, or zero.
func (b *batcher) due() time.Time { return cmp.Or(b.end(), b.later) }

// expire is called as a pass begins. It closes the window if its time has come, and reports whether it is still open.
func (b *batcher) expire(now time.Time) (open bool) {
	if !b.end().After(now) {
		b.first = time.Time{}
	}
	b.later = time.Time{}
	maps.DeleteFunc(b.newcomers, func(_ cluster.Name, n newcomer) bool { return now.Sub(n.since) > moment })
	maps.DeleteFunc(b.fleeting, func(_ *cluster.Spec, at time.Time) bool { return now.Sub(at) > lately })
	return !b.first.IsZero()
}
