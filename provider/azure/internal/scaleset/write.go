package scaleset

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v7"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/azure/internal/client"
	"github.com/davit/davit/provider/azure/internal/vm"
)

// Limits gives a scale set's minimum and maximum, which its tags may set.
type Limits func(*Model) (low, high int, err error)

// Grow is [provider.Provider.Grow].
func (s *Set) Grow(ctx context.Context, from, to int, limits Limits) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.prepareResize(ctx, from); err != nil {
		return err
	}
	_, high, err := limits(s.model)
	switch {
	case err != nil:
		return fmt.Errorf("%w: %w", provider.ErrRefused, err)
	case to > high:
		return fmt.Errorf("%w: %d is above the maximum of %d", provider.ErrRefused, to, high)
	// Azure would make the count match by deleting machines of its own choice.
	case to < len(s.live()) && !client.Value(client.Value(s.model.Properties).Overprovision):
		return fmt.Errorf("%w: %s already has %d machines", provider.ErrConflict, s.scope, len(s.live()))
	case s.undone && s.failure != nil && time.Since(s.failedAt) < failureMemory:
		s.undone = false
		kind := provider.ErrRefused
		if s.failure.OutOfCapacity {
			kind = provider.ErrOutOfCapacity
		}
		return fmt.Errorf("%w: the last launch failed with %s: %s", kind, s.failure.Code, s.failure.Message)
	}
	return s.resize(ctx, to)
}

// Withdraw is [provider.Provider.Withdraw]. Machines that have not started go by name. The
// capacity is lowered only by what has no machine, and only once no machine can still appear.
func (s *Set) Withdraw(ctx context.Context, from, to int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.prepareResize(ctx, from); err != nil {
		return err
	}
	live := s.live()
	unstarted := slices.DeleteFunc(slices.Clone(live), func(m vm.Machine) bool {
		return s.instance(m).State != provider.Creating || s.ran[m.UUID]
	})
	if running := len(live) - len(unstarted); running > to {
		return fmt.Errorf("%w: %d machines are running", provider.ErrConflict, running)
	}
	empty := min(max(from-len(live), 0), from-to)
	named := &operation{victims: unstarted[len(unstarted)-(from-to-empty):]}
	if empty == 0 {
		return s.deleteMachines(ctx, named)
	}
	if s.growing() || versionOf(s.model).busy() {
		return fmt.Errorf("%w: Azure is still working on %s, and a machine may yet appear", provider.ErrConflict, s.scope)
	}
	if err := s.resize(ctx, from-empty); err != nil {
		return err
	}
	if err := s.deleteMachines(ctx, named); err != nil {
		// Not wrapped: the typed errors promise that nothing was written.
		return errors.New("withdrew only a part: " + err.Error())
	}
	return nil
}

// Remove is [provider.Provider.Remove].
func (s *Set) Remove(ctx context.Context, ids []vm.ID, limits Limits) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	known := vm.ByKey(s.machines)
	s.follow(ctx)
	if err := s.readWhole(ctx); err != nil {
		return typed(err)
	}
	victims, err := s.choose(ctx, ids, known)
	if err != nil {
		return err
	}
	low, _, err := limits(s.model)
	if err != nil {
		return fmt.Errorf("%w: %w", provider.ErrRefused, err)
	}
	working := slices.ContainsFunc(victims, func(m vm.Machine) bool { return s.instance(m).State == provider.Running })
	if working && s.target-len(victims) < low {
		return fmt.Errorf("%w: removing %d of %d machines would go below the minimum of %d", provider.ErrRefused, len(victims), s.target, low)
	}
	return s.deleteMachines(ctx, &operation{victims: victims})
}

// choose returns the named machines that are still to be deleted. known is what the caller last saw.
func (s *Set) choose(ctx context.Context, ids []vm.ID, known map[string]vm.Machine) ([]vm.Machine, error) {
	var victims []vm.Machine
	listed, chosen := vm.ByKey(s.machines), map[string]bool{}
	for _, id := range ids {
		key := id.Key()
		m, ok := listed[key]
		if !ok {
			if err := s.confirmGone(ctx, id); err != nil {
				return nil, err
			}
			continue
		}
		before, wasKnown := known[key]
		earlier, wasAsked := s.deletions[key]
		switch {
		case wasKnown && before.UUID != m.UUID, wasAsked && earlier.uuid != m.UUID:
			return nil, fmt.Errorf("%w: the id %s has passed to a new machine", provider.ErrConflict, id.Name)
		case chosen[key], s.instance(m).State == provider.Deleting:
		case m.Protected:
			return nil, fmt.Errorf("%w: machine %s is protected from scale-in", provider.ErrRefused, id.Name)
		default:
			chosen[key] = true
			victims = append(victims, m)
		}
	}
	return victims, nil
}

// confirmGone accepts a machine that is not in the list only if it was ours and is gone.
func (s *Set) confirmGone(ctx context.Context, id vm.ID) error {
	home := s.scope
	if vm.Flexible(s.model) {
		home.Set = ""
	}
	foreign := fmt.Errorf("%w: %s is not a machine of %s", provider.ErrRefused, id.ProviderID(), s.scope)
	if id.Lower() != home.Lower() {
		return foreign
	}
	if s.deletions[id.Key()].accepted {
		return nil
	}
	m, err := vm.Get(ctx, s.Client, id)
	switch {
	case client.IsNotFound(err):
		return nil
	case err != nil:
		return typed(err)
	case id.Set == "" && !strings.EqualFold(m.FlexibleSet, client.Value(s.model.ID)):
		return foreign
	case m.Provisioning == "deleting":
		return nil
	}
	return fmt.Errorf("%w: machine %s exists but is not listed yet", provider.ErrConflict, id.Name)
}

func (s *Set) readWhole(ctx context.Context) error {
	if err := s.readModel(ctx); err != nil {
		return err
	}
	if err := s.listMachines(ctx); err != nil {
		return err
	}
	s.publish()
	return nil
}

// prepareResize reads the size that a write is about to replace, giving a lagging read a moment to catch up.
func (s *Set) prepareResize(ctx context.Context, from int) error {
	s.follow(ctx)
	err := s.readWhole(ctx)
	for pause := 100 * time.Millisecond; err == nil && s.target == from && s.lagging && pause < time.Second; pause *= 2 {
		if err = client.Sleep(ctx, pause); err == nil {
			err = s.readWhole(ctx)
		}
	}
	switch {
	case err != nil:
		return typed(err)
	case s.target != from:
		return fmt.Errorf("%w: the target is %d, not %d", provider.ErrConflict, s.target, from)
	case s.lagging:
		return fmt.Errorf("%w: Azure does not show the previous write yet", provider.ErrConflict)
	}
	return nil
}

func (s *Set) resize(ctx context.Context, size int) error {
	sku := *s.model.SKU
	sku.Capacity = new(int64(size))
	poller, err := s.Client.Sets.BeginUpdate(ctx, s.scope.ResourceGroup, s.scope.Set,
		armcompute.VirtualMachineScaleSetUpdate{SKU: &sku},
		&armcompute.VirtualMachineScaleSetsClientBeginUpdateOptions{IfMatch: s.model.Etag})
	if err != nil {
		s.listedAt = time.Time{}
		return typed(client.Wrap(err, "resizing %s to %d", s.scope, size))
	}
	if size > s.target {
		s.failure, s.undone = nil, false
	}
	s.record(&operation{size: size, poll: poll(poller)}, size)
	return nil
}

func (s *Set) deleteMachines(ctx context.Context, op *operation) error {
	if len(op.victims) == 0 {
		return nil
	}
	var names armcompute.VirtualMachineScaleSetVMInstanceRequiredIDs
	for _, m := range op.victims {
		names.InstanceIDs = append(names.InstanceIDs, new(m.ID.Name))
	}
	api := s.Client.Sets
	var options armcompute.VirtualMachineScaleSetsClientBeginDeleteInstancesOptions
	if s.ForceDelete {
		options.ForceDeletion = new(true)
	}
	poller, err := api.BeginDeleteInstances(ctx, s.scope.ResourceGroup, s.scope.Set, names, &options)
	if answer := client.Answer(err); s.ForceDelete && answer != nil && answer.Code == "OperationNotAllowed" {
		// Isolated sizes and dedicated hosts do not allow force.
		poller, err = api.BeginDeleteInstances(ctx, s.scope.ResourceGroup, s.scope.Set, names, nil)
	}
	for _, m := range op.victims {
		s.deletions[m.ID.Key()] = deletion{uuid: m.UUID, at: time.Now(), accepted: err == nil}
	}
	if err != nil {
		s.listedAt = time.Time{}
		return typed(client.Wrap(err, "deleting %d machines of %s", len(op.victims), s.scope))
	}
	op.poll = poll(poller)
	s.record(op, max(s.target-len(op.victims), 0))
	return nil
}

// typed tells the caller what to do next, where Azure's answer proves that nothing was written.
func typed(err error) error {
	answer := client.Answer(err)
	var kind error
	switch {
	case answer == nil, answer.Status < http.StatusBadRequest, answer.Status == http.StatusRequestTimeout,
		answer.Status >= http.StatusInternalServerError:
		return err
	case answer.Status == http.StatusTooManyRequests:
		kind = provider.ErrThrottled
	case answer.Shortage() != nil:
		kind = provider.ErrOutOfCapacity
	case answer.Status == http.StatusPreconditionFailed, answer.Status == http.StatusConflict && answer.Code != "OperationNotAllowed":
		kind = provider.ErrConflict
	default:
		kind = provider.ErrRefused
	}
	return fmt.Errorf("%w: %w", kind, err)
}
