package scaleset

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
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
	case to < len(s.live()):
		return fmt.Errorf("%w: %s already has %d machines", provider.ErrConflict, s.scope, len(s.live()))
	case s.undone && s.failure != nil && time.Since(s.failedAt) < failureMemory:
		s.undone = false
		kind := provider.ErrRefused
		if s.failure.OutOfCapacity {
			kind = provider.ErrOutOfCapacity
		}
		return fmt.Errorf("%w: the last launch failed with %s: %s", kind, s.failure.Code, s.failure.Message)
	}
	return s.resize(ctx, s.capacity+to-from)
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
	if err := s.resize(ctx, s.capacity-empty); err != nil {
		return err
	}
	if err := s.deleteMachines(ctx, named); err != nil {
		// Not wrapped: the typed errors promise that nothing was written.
		return errors.New("withdrew only a part: " + err.Error())
	}
	return nil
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
	for pause := 100 * time.Millisecond; err == nil && s.target() == from && s.lagging && pause < time.Second; pause *= 2 {
		if err = client.Sleep(ctx, pause); err == nil {
			err = s.readWhole(ctx)
		}
	}
	switch {
	case err != nil:
		return typed(err)
	case s.target() != from:
		return fmt.Errorf("%w: the target is %d, not %d", provider.ErrConflict, s.target(), from)
	case s.lagging:
		return fmt.Errorf("%w: Azure does not show the previous write yet", provider.ErrConflict)
	}
	return nil
}

// Overprovisions reports whether Azure would start spare machines with a growth, and delete some
// of the new ones whatever pods they have by then.
func Overprovisions(model *Model) bool {
	return client.Value(client.Value(model.Properties).Overprovision)
}

func (s *Set) resize(ctx context.Context, size int) error {
	sku := *s.model.SKU
	sku.Capacity = new(int64(size))
	update := armcompute.VirtualMachineScaleSetUpdate{SKU: &sku}
	if size > s.capacity && Overprovisions(s.model) {
		update.Properties = &armcompute.VirtualMachineScaleSetUpdateProperties{Overprovision: new(false)}
	}
	poller, err := s.Client.Sets.BeginUpdate(ctx, s.scope.ResourceGroup, s.scope.Set, update,
		&armcompute.VirtualMachineScaleSetsClientBeginUpdateOptions{IfMatch: s.model.Etag})
	if err != nil {
		s.listedAt = time.Time{}
		return typed(client.Wrap(err, "resizing %s to %d", s.scope, size))
	}
	if size > s.capacity {
		s.failure, s.undone = nil, false
	}
	s.record(&operation{size: size, poll: poll(poller)}, size)
	return nil
}

// typed tells the caller what to do next, where Azure's answer says more than that it failed.
func typed(err error) error {
	answer := client.Answer(err)
	var kind error
	switch {
	case answer == nil, answer.Status < http.StatusBadRequest, answer.Status == http.StatusInternalServerError:
		return err
	case answer.Status == http.StatusRequestTimeout, answer.Status > http.StatusInternalServerError:
		kind = provider.ErrNoAnswer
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
