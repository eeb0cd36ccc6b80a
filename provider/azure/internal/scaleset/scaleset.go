// Package scaleset reads and resizes one scale set.
//
// Azure's writes are long-running and its reads can lag behind them, so a [Set] remembers its recent
// operations: it follows them at each read, and sets aside answers that they have made obsolete.
package scaleset

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v7"
	"golang.org/x/time/rate"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/azure/internal/client"
	"github.com/davit/davit/provider/azure/internal/vm"
)

// Azure allows 12 reads of one scale set a minute, with a burst of 36, to all callers together.
const getsPerMinute, getBurst = 5, 15

// Model is a scale set as Azure describes it.
type Model = armcompute.VirtualMachineScaleSet

// Options are the settings that all scale sets share.
type Options struct {
	Client *client.Client
	// ListTTL is how long the machine list of an unchanged scale set is trusted.
	ListTTL     time.Duration
	ForceDelete bool
	Log         *slog.Logger
}

// State is a scale set at one moment. It is never changed once returned.
type State struct {
	Model     *Model
	Target    int
	Instances []provider.Instance
	Failure   *provider.Failure
	Machines  []vm.Machine

	capacity  int
	evictedAt map[string]time.Time
}

// Set is one scale set. It is safe for concurrent use.
type Set struct {
	Options
	scope vm.Scope
	gets  *rate.Limiter
	last  atomic.Pointer[State]

	mu       sync.Mutex
	model    *Model
	modelAt  time.Time
	capacity int
	lagging  bool // The latest answer predated one of our writes.

	machines  []vm.Machine
	listedAt  time.Time
	listedFor version
	ran       map[string]bool      // by UUID
	evictedAt map[string]time.Time // by instance id; replaced, never changed

	operations []*operation
	deletions  map[string]deletion // by instance id
	failure    *provider.Failure
	failedAt   time.Time
	undone     bool // Azure took back the size of the failed launch, so no read can report it.
}

// version tells two states of a scale set apart.
type version struct {
	etag, provisioning string
	capacity           int
}

func versionOf(m *Model) version {
	return version{
		etag:         client.Value(m.Etag),
		provisioning: client.Value(client.Value(m.Properties).ProvisioningState),
		capacity:     int(client.Value(client.Value(m.SKU).Capacity)),
	}
}

func (v version) busy() bool {
	return v.provisioning != "Succeeded" && v.provisioning != "Failed"
}

// New returns a scale set that has not been read yet.
func New(group, name string, options Options) *Set {
	return &Set{
		Options:   options,
		scope:     vm.Scope{Subscription: options.Client.Subscription, ResourceGroup: group, Set: name},
		gets:      rate.NewLimiter(getsPerMinute/60.0, getBurst),
		deletions: map[string]deletion{},
	}
}

// Last returns the latest state with no I/O, or nil if the latest read failed.
func (s *Set) Last() *State { return s.last.Load() }

// Refresh returns the state, given the model from a list that began at listed. It does not wait
// for a write in progress.
func (s *Set) Refresh(ctx context.Context, model *Model, listed time.Time) (*State, error) {
	if !s.mu.TryLock() {
		if last := s.Last(); last != nil {
			return last, nil
		}
		s.mu.Lock()
	}
	defer s.mu.Unlock()
	var err error
	if s.follow(ctx) {
		err = s.readModel(ctx)
	} else {
		err = s.accept(model, listed)
	}
	return s.finishRead(ctx, err)
}

// Read returns the state afresh.
func (s *Set) Read(ctx context.Context) (*State, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.follow(ctx)
	return s.finishRead(ctx, s.readModel(ctx))
}

func (s *Set) finishRead(ctx context.Context, err error) (*State, error) {
	if err == nil && s.needsList() {
		err = s.listMachines(ctx)
	}
	if err != nil {
		s.last.Store(nil)
		return nil, err
	}
	return s.publish(), nil
}

// readModel turns to the resource group's list, which has a far larger budget, once the scale
// set's own is used up.
func (s *Set) readModel(ctx context.Context) error {
	began := time.Now()
	if s.gets.Allow() {
		got, err := s.Client.Sets.Get(ctx, s.scope.ResourceGroup, s.scope.Set, nil)
		if err != nil {
			return client.Wrap(err, "reading %s", s.scope)
		}
		return s.accept(&got.VirtualMachineScaleSet, began)
	}
	models, err := vm.ListSets(ctx, s.Client, s.scope.ResourceGroup)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(models, func(m *Model) bool { return client.Same(m.Name, s.scope.Set) })
	if i < 0 {
		return fmt.Errorf("%s is %w", s.scope, vm.ErrNotListed)
	}
	return s.accept(models[i], began)
}

func (s *Set) accept(model *Model, began time.Time) error {
	if client.Value(model.SKU).Capacity == nil {
		return errors.New("the scale set has no size: a Flexible one needs a virtual machine profile")
	}
	if began.Before(s.modelAt) {
		return nil
	}
	v := versionOf(model)
	s.lagging = v.capacity != s.capacity && slices.ContainsFunc(s.operations, func(op *operation) bool { return op.supersedes(v) })
	if !s.lagging {
		s.model, s.modelAt, s.capacity = model, began, v.capacity
	}
	return nil
}

// needsList keeps a steady scale set from costing a call at every refresh.
func (s *Set) needsList() bool {
	v := versionOf(s.model)
	if v != s.listedFor || time.Since(s.listedAt) > s.ListTTL {
		return true
	}
	// An eviction that only deallocates changes nothing but the machine.
	moving := v.busy() || keepsEvicted(s.model) && s.capacity > 0 || len(s.machines) != s.capacity || slices.ContainsFunc(s.machines, func(m vm.Machine) bool {
		return s.instance(m).State != provider.Running
	})
	return moving && s.Client.CanSpareMachineList()
}

func (s *Set) listMachines(ctx context.Context) (err error) {
	var machines []vm.Machine
	if vm.Flexible(s.model) {
		machines, err = vm.ListFlexible(ctx, s.Client, s.scope.ResourceGroup, client.Value(s.model.ID))
	} else {
		machines, err = vm.ListUniform(ctx, s.Client, s.scope)
	}
	if err != nil {
		s.listedAt = time.Time{}
		return err
	}
	ran := make(map[string]bool, len(machines))
	for _, m := range machines {
		ran[m.UUID] = s.ran[m.UUID] || m.On() || m.Provisioning == "succeeded"
	}
	s.machines, s.ran, s.listedAt, s.listedFor = machines, ran, time.Now(), versionOf(s.model)
	s.noteEvictions()
	return nil
}

func (s *Set) publish() *State {
	state := &State{Model: s.model, Target: s.target(), Machines: s.machines, capacity: s.capacity, evictedAt: s.evictedAt}
	state.Instances = make([]provider.Instance, len(s.machines))
	for i, m := range s.machines {
		state.Instances[i] = s.instance(m)
	}
	if len(s.live()) < state.Target && !s.growing() && !versionOf(s.model).busy() {
		state.Failure = s.failure
		if s.failure == nil && versionOf(s.model).provisioning == "Failed" { // The launch was before a restart.
			state.Failure = &provider.Failure{Code: "ProvisioningFailed", Message: "the scale set's latest operation failed"}
		}
	}
	s.last.Store(state)
	return state
}

// live returns the machines that count towards the target.
func (s *Set) live() []vm.Machine {
	return slices.DeleteFunc(slices.Clone(s.machines), func(m vm.Machine) bool { return s.instance(m).State == provider.Deleting })
}

func (s *Set) deleting(m vm.Machine) bool {
	d := s.deletions[m.ID.Key()]
	return m.Provisioning == "deleting" || d.accepted && d.uuid == m.UUID
}

func (s *Set) instance(m vm.Machine) provider.Instance {
	instance := provider.Instance{ID: m.ID.Key()}
	switch {
	case s.deleting(m), s.evicted(m):
		instance.State = provider.Deleting
	case m.Provisioning == "creating":
		instance.State = provider.Creating
	// "Failed" describes only the latest operation, which a working machine can fail too.
	case m.Provisioning == "failed" && m.HasView && !s.ran[m.UUID]:
		instance.State = provider.Creating
		instance.Failure = &provider.Failure{Code: "ProvisioningFailed", Message: "the machine failed before it ran"}
		if m.Failure != nil {
			instance.Failure = failureOf(m.Failure)
		} else if s.failure != nil {
			instance.Failure = s.failure
		}
	}
	return instance
}

func failureOf(answer *client.Error) *provider.Failure {
	if shortage := answer.Shortage(); shortage != nil {
		return &provider.Failure{Code: shortage.Code, Message: shortage.Message, OutOfCapacity: true}
	}
	if answer.Code == "" {
		return &provider.Failure{Code: "ProvisioningFailed", Message: answer.Error()}
	}
	return &provider.Failure{Code: answer.Code, Message: answer.Message}
}
