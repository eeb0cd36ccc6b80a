package engine

import (
	"cmp"
	"fmt"
	"iter"
	"math"
	"runtime/debug"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// task is a coroutine. Like a context, it is cancelled with its parent.
type task struct {
	*Engine
	parent *task
	cause  error
	// due says when the task can go on. Zero is not until something has changed.
	due    func() time.Time
	yield  func(struct{}) bool
	resume func() (struct{}, bool)
	kill   func()
	ended  bool
}

// killed unwinds the tasks of an engine that is closed.
type killed struct{}

// spawn starts a child in this step, once the caller pauses.
func (t *task) spawn(job func(*task)) *task {
	child := &task{Engine: t.Engine, parent: t, due: func() time.Time { return t.now }}
	child.resume, child.kill = iter.Pull(func(yield func(struct{}) bool) {
		defer func() {
			if fault := recover(); fault != nil && fault != (killed{}) {
				panic(fmt.Sprintf("%v\n%s", fault, debug.Stack())) // the driver's stack would not show the task
			}
		}()
		child.yield = yield
		job(child)
		child.ended = true
	})
	t.tasks = append(t.tasks, child)
	return child
}

// runTasks resumes tasks, oldest first, until none can go on, and returns when the next one can.
func (e *Engine) runTasks() (deadline time.Time) {
	for again := true; again; {
		again, deadline = false, time.Time{}
		for _, t := range e.tasks {
			if due := t.due(); e.reached(due) {
				t.resume()
				again = true
			} else {
				deadline = earliest(deadline, due)
			}
		}
		e.tasks = slices.DeleteFunc(e.tasks, func(t *task) bool { return t.ended })
	}
	return deadline
}

func (t *task) cancel(cause error) { t.cause = cmp.Or(t.cause, cause) }

// err is why the task was cancelled, or nil.
func (t *task) err() error {
	if t.cause != nil || t.parent == nil {
		return t.cause
	}
	return t.parent.err()
}

// regardless runs what must finish even if the task is cancelled.
func (t *task) regardless(job func(*task)) {
	free := t.spawn(job)
	free.parent = nil
	t.pause(t.when(func() bool { return free.ended }, time.Time{}))
}

func (t *task) pause(due func() time.Time) {
	t.due = due
	if !t.reached(due()) && !t.yield(struct{}{}) {
		panic(killed{})
	}
}

func (e *Engine) when(ready func() bool, deadline time.Time) func() time.Time {
	return func() time.Time {
		if ready() {
			return e.now
		}
		return deadline
	}
}

// await pauses until ready holds, the deadline passes, or the task is cancelled. Zero is no deadline.
func (t *task) await(ready func() bool, deadline time.Time) error {
	t.pause(t.when(func() bool { return t.err() != nil || ready() }, deadline))
	return t.err()
}

func (t *task) until(ready func() bool) error { return t.await(ready, time.Time{}) }

func (t *task) sleep(d time.Duration) error {
	return t.await(func() bool { return false }, t.now.Add(d))
}

// do makes a request. A cancelled task drops the answer, but waits for it, so that nothing is left in flight.
func (t *task) do(request Request) error {
	if err := t.err(); err != nil {
		return err
	}
	answered := func() bool { return request.outcome().answered }
	t.emit(request)
	if t.until(answered) != nil && !answered() {
		t.emit(Cancel{request})
		t.pause(t.when(answered, time.Time{}))
		return t.err()
	}
	return request.outcome().err
}

// finish is do for a write that is seen through once it has begun.
func (t *task) finish(request Request) (err error) {
	t.regardless(func(t *task) { err = t.do(request) })
	return err
}

// within cancels a job that takes too long.
func (t *task) within(limit time.Duration, job func(*task) error) (err error) {
	child := t.spawn(func(t *task) { err = job(t) })
	ended := func() bool { return child.ended }
	t.pause(t.when(ended, t.now.Add(limit)))
	child.cancel(fmt.Errorf("it took over %v", limit))
	t.pause(t.when(ended, time.Time{}))
	return err
}

// warn logs a fault, unless there is none or it comes of a stop. It reports whether there was one.
func (t *task) warn(err error, message, node string) bool {
	if err != nil && t.err() == nil {
		t.emit(Log{Warning: true, Message: message, Node: node, Err: err})
	}
	return err != nil
}

const allAtOnce = math.MaxInt

// each does the job for every item, so many at a time, and returns the first error.
func each[T any](t *task, items []T, atOnce int, job func(*task, T) error) (first error) {
	running := min(atOnce, len(items))
	for range running {
		t.spawn(func(t *task) {
			for len(items) > 0 {
				item := items[0]
				items = items[1:]
				err := job(t, item)
				first = cmp.Or(first, err)
			}
			running--
		})
	}
	t.pause(t.when(func() bool { return running == 0 }, time.Time{}))
	return first
}

func doubling(first, most time.Duration) *wait.Backoff {
	return &wait.Backoff{Duration: min(first, most), Factor: 2, Cap: most, Steps: math.MaxInt}
}

func (e *Engine) reached(t time.Time) bool { return !t.IsZero() && !t.After(e.now) }

// earliest passes over zero times.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
