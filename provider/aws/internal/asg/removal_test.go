package asg

import (
	"errors"
	"testing"
	"time"

	"github.com/davit/davit/provider"
)

const terminateInstance = "TerminateInstanceInAutoScalingGroup"

func TestOnlyTheGroupsOwnMachinesAreRemoved(t *testing.T) {
	detach := func(m *machine, g *fakeGroup) {
		m.state = ""
		g.record("Detaching EC2 instance: "+m.id, "Successful", "")
	}
	for name, c := range map[string]struct {
		change func(*machine, *fakeGroup)
		// want is the answer if the group's listing shows the change, and wantIfLagging if it does not.
		want, wantIfLagging error
	}{
		"moved":       {func(m *machine, _ *fakeGroup) { m.group = "other" }, provider.ErrRefused, provider.ErrRefused},
		"on standby":  {func(m *machine, _ *fakeGroup) { m.state = "Standby" }, provider.ErrRefused, provider.ErrRefused},
		"detached":    {detach, provider.ErrRefused, provider.ErrConflict},
		"terminating": {func(m *machine, _ *fakeGroup) { m.become("Terminating") }, nil, nil},
		"gone":        {func(m *machine, _ *fakeGroup) { m.state = "" }, nil, provider.ErrConflict},
	} {
		t.Run(name, func(t *testing.T) {
			for lagging, want := range map[bool]error{false: c.want, true: c.wantIfLagging} {
				simulate(t, func(t *testing.T, s *service, g *fakeGroup) {
					s.addMachine(s.addGroup("other"), 1)
					s.change(func() {
						if lagging {
							g.listedAs = s.groupXML(g)
						}
						c.change(s.machines[0], g)
					})
					err := s.provider().Remove(t.Context(), "g", []provider.Machine{{ID: "i-0"}})
					if !errors.Is(err, want) || s.count(terminateInstance) > 0 {
						t.Errorf("lagging %v: got %v and %d terminations, want %v and none", lagging, err, s.count(terminateInstance), want)
					}
				})
			}
		})
	}
}

func TestARoleThatCannotDescribeInstancesGoesByTheListing(t *testing.T) {
	simulate(t, func(t *testing.T, s *service, g *fakeGroup) {
		s.addMachine(g, 1)
		s.addMachine(g, 1)
		s.change(func() { s.machines[2].state, g.desired = "Standby", 2 })
		p := s.provider()
		s.fail("DescribeAutoScalingInstances", "Throttling")
		if err := p.Remove(t.Context(), "g", []provider.Machine{{ID: "i-0"}}); !errors.Is(err, provider.ErrThrottled) {
			t.Errorf("while it is only throttled: %v", err)
		}
		s.fail("DescribeAutoScalingInstances", "AccessDenied")
		for _, id := range []string{"i-2", "i-f"} {
			if err := p.Remove(t.Context(), "g", []provider.Machine{{ID: id}}); !errors.Is(err, provider.ErrRefused) {
				t.Errorf("%s: %v", id, err)
			}
		}
		must(0, p.Remove(t.Context(), "g", []provider.Machine{{ID: "i-0"}}))
		s.want(g, 1)
	})
}

// For a rebalance or a refresh, AWS launches a machine before it terminates the one that it replaces.
func TestRemovingASurplusMachineCostsNoOther(t *testing.T) {
	simulate(t, func(t *testing.T, s *service, g *fakeGroup) {
		for range 3 {
			s.addMachine(g, 1)
		}
		s.change(func() { g.desired = 3 })
		must(0, s.provider().Remove(t.Context(), "g", []provider.Machine{{ID: "i-1"}, {ID: "i-2"}}))
		time.Sleep(time.Minute)
		s.want(g, 2)
	})
}
