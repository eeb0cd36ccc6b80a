package scaleset

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v7"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/azure/internal/client"
	"github.com/davit/davit/provider/azure/internal/vm"
)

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
	if working && s.target()-len(victims) < low {
		return fmt.Errorf("%w: removing %d of %d machines would go below the minimum of %d", provider.ErrRefused, len(victims), s.target(), low)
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
	case !s.holds(m):
		return foreign
	case m.Provisioning == "deleting":
		return nil
	}
	return fmt.Errorf("%w: machine %s exists but is not listed yet", provider.ErrConflict, id.Name)
}

// Veto asks Azure whether a machine is still the scale set's to delete, and says why not.
func (s *Set) Veto(ctx context.Context, id vm.ID) (reason string, err error) {
	m, err := vm.Get(ctx, s.Client, id)
	switch {
	case client.IsNotFound(err):
		return "", nil
	case err != nil:
		return "", typed(err)
	case !s.holds(m):
		return fmt.Sprintf("%s is not a machine of %s", id.Name, s.scope), nil
	case m.Protected:
		return "its machine has Azure's protection from scale-in", nil
	}
	return "", nil
}

func (s *Set) holds(m vm.Machine) bool {
	if m.ID.Set != "" {
		return m.ID.Lower() == s.scope.Lower()
	}
	return strings.EqualFold(m.FlexibleSet, fmt.Sprintf("/subscriptions/%s/resourceGroups/%s/providers/Microsoft.Compute/virtualMachineScaleSets/%s",
		s.scope.Subscription, s.scope.ResourceGroup, s.scope.Set))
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
	s.record(op, max(s.capacity-len(op.victims), 0))
	return nil
}
