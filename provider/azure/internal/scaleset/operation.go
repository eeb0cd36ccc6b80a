package scaleset

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"

	"github.com/davit/davit/provider/azure/internal/client"
	"github.com/davit/davit/provider/azure/internal/vm"
)

const (
	// longestLag is how long after a write has ended a read may still predate it.
	longestLag       = time.Minute
	longestOperation = 30 * time.Minute
	// deletionMemory is how long a deleted machine's id is not deleted again under a new owner.
	deletionMemory = 5 * time.Minute
	// failureMemory is how long a launch that Azure undid speaks for the next one.
	failureMemory = 3 * time.Minute
)

// operation is a write that Azure has accepted.
type operation struct {
	before version
	// size is the capacity that a resize asked for; victims are what a deletion named.
	size    int
	victims []vm.Machine
	resent  bool

	poll         func(context.Context) (done bool, failure *client.Error)
	began, ended time.Time
	failed       bool
}

// deletion is a machine that we asked Azure to delete.
type deletion struct {
	uuid     string
	at       time.Time
	accepted bool
}

func (op *operation) running() bool { return op.ended.IsZero() }

// supersedes reports whether a read shows the scale set as it was before this operation. A
// deletion may change the etag before it lowers the capacity.
func (op *operation) supersedes(v version) bool {
	return !op.failed && v.capacity == op.before.capacity && (v.etag == op.before.etag || op.victims != nil && op.running())
}

func poll[T any](poller *runtime.Poller[T]) func(context.Context) (bool, *client.Error) {
	return func(ctx context.Context) (bool, *client.Error) {
		response, err := poller.Poll(ctx)
		if response != nil {
			defer response.Body.Close()
		}
		if err != nil || !poller.Done() {
			return client.IsNotFound(err), nil // Any other error is tried again at the next read.
		}
		_, err = poller.Result(ctx)
		// Result also reads the scale set, and trouble with that read is not the operation's.
		if answer := client.Answer(err); answer != nil && answer.Status < http.StatusTooManyRequests {
			return true, answer
		}
		return true, nil
	}
}

// record notes an accepted write, which every later read must reflect.
func (s *Set) record(op *operation, capacity int) {
	op.before, op.began = versionOf(s.model), time.Now()
	op.before.capacity = s.capacity
	s.operations = append(s.operations, op)
	s.capacity, s.modelAt, s.listedAt = capacity, op.began, time.Time{}
	s.publish()
}

func (s *Set) growing() bool {
	return slices.ContainsFunc(s.operations, func(op *operation) bool { return op.running() && op.size > op.before.capacity })
}

// follow polls the running operations once, and reports whether any has ended.
func (s *Set) follow(ctx context.Context) (ended bool) {
	for _, op := range s.operations {
		if !op.running() {
			continue
		}
		done, failure := op.poll(ctx)
		if !done && time.Since(op.began) < longestOperation {
			continue
		}
		ended, op.ended, s.listedAt = true, time.Now(), time.Time{}
		if failure != nil {
			s.failed(ctx, op, failure)
		}
	}
	s.operations = slices.DeleteFunc(s.operations, func(op *operation) bool { return !op.running() && time.Since(op.ended) > longestLag })
	maps.DeleteFunc(s.deletions, func(_ string, d deletion) bool { return time.Since(d.at) > deletionMemory })
	return ended
}

func (s *Set) failed(ctx context.Context, op *operation, failure *client.Error) {
	preempted := failure.Code == "OperationPreempted"
	if op.victims == nil && preempted {
		return // The later write carries on from this one's size.
	}
	s.Log.Warn("An Azure operation failed", "scaleSet", s.scope.Set, "error", failure.Error())
	op.failed = true
	for _, m := range op.victims {
		delete(s.deletions, m.ID.Key())
	}
	switch {
	case op.size > op.before.capacity:
		s.failure, s.failedAt = failureOf(failure), time.Now()
		s.undone = s.readModel(ctx) == nil && s.capacity <= op.before.capacity
	case preempted && !op.resent:
		if err := s.resend(ctx, op.victims); err != nil {
			s.Log.Warn("Could not repeat a deletion that a later write cut short", "scaleSet", s.scope.Set, "error", err)
		}
	}
}

// resend deletes those of the victims that are still the same machines.
func (s *Set) resend(ctx context.Context, victims []vm.Machine) error {
	if err := s.readWhole(ctx); err != nil {
		return err
	}
	survivors := slices.DeleteFunc(s.live(), func(m vm.Machine) bool {
		return !slices.ContainsFunc(victims, func(v vm.Machine) bool { return v.UUID == m.UUID && v.ID.Key() == m.ID.Key() })
	})
	return s.deleteMachines(ctx, &operation{victims: survivors, resent: true})
}
