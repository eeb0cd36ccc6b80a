package scaleset

import (
	"context"
	"slices"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v7"

	"github.com/davit/davit/provider/azure/internal/client"
	"github.com/davit/davit/provider/azure/internal/vm"
)

// keepsEvicted reports whether a spot machine that Azure takes back stays in the capacity,
// deallocated, with nothing to start it again. That is Azure's default.
func keepsEvicted(model *Model) bool {
	properties := client.Value(model.Properties)
	profile := client.Value(properties.VirtualMachineProfile)
	return client.Value(profile.Priority) == armcompute.VirtualMachinePriorityTypesSpot &&
		client.Value(profile.EvictionPolicy) != armcompute.VirtualMachineEvictionPolicyTypesDelete &&
		!client.Value(client.Value(properties.SpotRestorePolicy).Enabled)
}

func (s *Set) evicted(m vm.Machine) bool {
	return m.ShutDown() && m.Power != "stopped" && keepsEvicted(s.model) && !s.deleting(m)
}

// target is the capacity less the evicted machines, which will do no more work.
func (s *Set) target() int {
	target := s.capacity
	for _, m := range s.machines {
		if s.evicted(m) {
			target--
		}
	}
	return max(target, 0)
}

// noteEvictions keeps the time at which each evicted machine was first seen so.
func (s *Set) noteEvictions() {
	since := map[string]time.Time{}
	for _, m := range s.machines {
		if !s.evicted(m) || m.Protected {
			continue
		}
		id := m.ID.Key()
		since[id] = s.evictedAt[id]
		if since[id].IsZero() {
			since[id] = time.Now()
		}
	}
	s.evictedAt = since
}

// DiscardEvicted deletes the machines that were already seen evicted at a moment, unless keep says
// so of their instance id. The target stays as it is.
func (s *Set) DiscardEvicted(ctx context.Context, moment time.Time, keep func(id string) bool) error {
	due := func(evictedAt map[string]time.Time) (ids []string) {
		for id, at := range evictedAt {
			if at.Before(moment) && !keep(id) {
				ids = append(ids, id)
			}
		}
		return ids
	}
	if last := s.Last(); last == nil || len(due(last.evictedAt)) == 0 {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.readWhole(ctx); err != nil {
		return err
	}
	ids := due(s.evictedAt)
	victims := slices.DeleteFunc(slices.Clone(s.machines), func(m vm.Machine) bool { return !slices.Contains(ids, m.ID.Key()) })
	err := s.deleteMachines(ctx, &operation{victims: victims})
	if err != nil {
		s.evictedAt = nil // The next try waits as long again.
	}
	return err
}
