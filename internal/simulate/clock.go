package simulate

import (
	"container/heap"
	"time"
)

// clock is a queue of events. Those of one instant happen in the order in which they were added.
type clock struct {
	now    time.Duration
	events events
	added  int
}

type event struct {
	at     time.Duration
	serial int
	do     func()
}

type events []event

func (e events) Len() int      { return len(e) }
func (e events) Swap(i, j int) { e[i], e[j] = e[j], e[i] }
func (e *events) Push(x any)   { *e = append(*e, x.(event)) }

func (e events) Less(i, j int) bool {
	return e[i].at < e[j].at || e[i].at == e[j].at && e[i].serial < e[j].serial
}

func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

func (c *clock) at(t time.Duration, do func()) {
	c.added++
	heap.Push(&c.events, event{max(t, c.now), c.added, do})
}

func (c *clock) after(d time.Duration, do func()) { c.at(c.now+d, do) }

// step plays the next event, unless there is none by the limit.
func (c *clock) step(limit time.Duration) bool {
	if len(c.events) == 0 || c.events[0].at > limit {
		return false
	}
	e := heap.Pop(&c.events).(event)
	c.now = e.at
	e.do()
	return true
}

// alarm rings once, at the earliest time that it has been set for.
type alarm struct {
	set    bool
	due    time.Duration
	serial int
}

func (c *clock) ring(a *alarm, t time.Duration, do func()) {
	if a.set && a.due <= t {
		return
	}
	a.set, a.due = true, t
	a.serial++
	serial := a.serial
	c.at(t, func() {
		if a.set && a.serial == serial {
			a.set = false
			do()
		}
	})
}

// roundUp returns the first multiple of step from t on.
func roundUp(t, step time.Duration) time.Duration { return (t + step - 1).Truncate(step) }
