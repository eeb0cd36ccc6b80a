package scaleset

import (
	"context"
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
	return m.ShutDown() && m.Power != "stopped" && keepsEvicted(s.model) && !m.Regular && !s.deleting(m)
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
// so of their instance id. The capacity stays at low or above, and the target as it is.
func (s *Set) DiscardEvicted(ctx context.Context, moment time.Time, low int, keep func(id string) bool) error {
	due := func(state *State) (victims []vm.Machine) {
		for _, m := range state.Machines {
			at, evicted := state.evictedAt[m.ID.Key()]
			if evicted && at.Before(moment) && state.capacity-len(victims) > low && !keep(m.ID.Key()) {
				victims = append(victims, m)
			}
		}
		return victims
	}
	if last := s.Last(); last == nil || len(due(last)) == 0 {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.readWhole(ctx); err != nil {
		return err
	}
	victims := due(s.Last())
	for _, m := range victims {
		s.Log.Info("Deleting evicted spot machine", "scaleSet", s.scope.Set, "machine", m.ID.Name, "computerName", m.ComputerName)
	}
	err := s.deleteMachines(ctx, &operation{victims: victims})
	if err != nil {
		s.evictedAt = nil // The next try waits as long again.
	}
	return err
}
