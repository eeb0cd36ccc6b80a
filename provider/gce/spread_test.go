package gce

import (
	"maps"
	"path"
	"slices"
	"testing"
	"time"

	"github.com/davit/davit/provider"
)

// proactive is a regional group as Compute Engine makes one by default. Its even machines are in zone a.
func proactive(t *testing.T, size int) (*cloud, *fakeGroup, subject) {
	c := newCloud(t)
	g := c.add(region, "pool-a", size, plain())
	g.manager.UpdatePolicy.InstanceRedistributionType = "PROACTIVE"
	return c, g, c.open(t, provider.Config{Nodes: []provider.StaticGroup{{Max: 20, Name: g.id()}}})
}

func (s subject) vetoed(g *fakeGroup, id string) bool {
	s.t.Helper()
	why, err := s.VetoRemoval(s.t.Context(), g.id(), provider.Node{Name: path.Base(id), ProviderID: id})
	must(s.t, err)
	return why != ""
}

func TestAGroupThatRedistributesShrinksEvenly(t *testing.T) {
	c, g, p := proactive(t, 7)
	same(t, "obstacle", p.read(g).NoRemoval, "")
	var sizes []int
	for range 4 {
		var drained []provider.Machine
		for _, id := range slices.Sorted(maps.Keys(c.boot())) {
			if !p.vetoed(g, id) {
				drained = append(drained, provider.Machine{ID: id})
			}
		}
		// Drains end in any order.
		for _, machine := range slices.Backward(drained) {
			must(t, p.Remove(t.Context(), g.id(), []provider.Machine{machine}))
			c.boot()
		}
		sizes = append(sizes, c.size(g))
	}
	same(t, "size after each round", sizes, []int{6, 4, 2, 0})
	same(t, "machines deleted undrained", g.moved, nil)
}

func TestARemovalThatWouldUnbalanceTheZonesIsRefused(t *testing.T) {
	c, g, p := proactive(t, 4)
	wantError(t, p.Remove(t.Context(), g.id(), named("pool-a-0", "pool-a-2")), provider.ErrRefused)
	must(t, p.Remove(t.Context(), g.id(), named("pool-a-0")))
	wantError(t, p.Remove(t.Context(), g.id(), named("pool-a-2")), provider.ErrRefused)
	c.boot()
	same(t, "machines deleted undrained", g.moved, nil)

	c.change(func() { must(t, g.delete(g.in(zoneA), false)) })
	c.boot()
	same(t, "machines that someone else's deletion costs", g.moved, []string{"pool-a-1"})
}

func TestADrainThatNeverEndsGivesUpItsZone(t *testing.T) {
	_, g, p := proactive(t, 4)
	first, second := named("pool-a-0")[0].ID, named("pool-a-2")[0].ID
	same(t, "vetoes", []bool{p.vetoed(g, first), p.vetoed(g, second), p.vetoed(g, first)}, []bool{false, true, false})
	for _, l := range p.ledgers {
		l.turns["us-central1-a"] = turn{first, time.Now().Add(-turnLifetime)}
	}
	same(t, "vetoes once the turn has lapsed", []bool{p.vetoed(g, first), p.vetoed(g, second)}, []bool{false, false})
}

func TestAnUnevenGroupShrinksFromItsFullestZone(t *testing.T) {
	c, g, p := proactive(t, 8)
	c.change(func() { must(t, g.delete(g.in(zoneB)[1:], false)) })
	full, sparse := named("pool-a-0"), "gce://acme/us-central1-b/pool-a-1"
	same(t, "vetoes", []bool{p.vetoed(g, full[0].ID), p.vetoed(g, sparse)}, []bool{false, true})
	must(t, p.Remove(t.Context(), g.id(), full))
}

func TestFailedMachinesGoTogetherUnlessADrainHoldsTheirZone(t *testing.T) {
	c, g, p := proactive(t, 2)
	c.change(func() { g.launchError = "QUOTA_EXCEEDED" })
	must(t, p.Grow(t.Context(), g.id(), 2, 8))
	c.boot()
	var failed []provider.Machine
	for _, instance := range p.read(g).Instances[2:] {
		failed = append(failed, provider.Machine{ID: instance.ID})
	}
	vetoes := func() (n int) {
		for _, m := range failed {
			why, err := p.VetoRemoval(t.Context(), g.id(), provider.Node{ProviderID: m.ID})
			must(t, err)
			n += min(1, len(why))
		}
		return n
	}
	same(t, "vetoes", vetoes(), 0)
	drained := named("pool-a-0")
	same(t, "veto of a drain", p.vetoed(g, drained[0].ID), false)
	same(t, "vetoes during it", vetoes(), 3)
	must(t, p.Remove(t.Context(), g.id(), drained))
	same(t, "vetoes after it", vetoes(), 0)
	must(t, p.Remove(t.Context(), g.id(), failed))
	same(t, "machines", len(c.boot()), 1)
	same(t, "machines deleted undrained", g.moved, nil)
}

func TestAGroupThatRedistributesIsWithdrawnFromEvenly(t *testing.T) {
	c, g, p := proactive(t, 2)
	must(t, p.Grow(t.Context(), g.id(), 2, 7))
	// Those in zone b would be the first choice, as they do not exist yet.
	c.change(func() {
		for _, i := range []int{2, 4, 6} {
			g.vms[i].InstanceStatus = "STAGING"
		}
	})
	must(t, p.Withdraw(t.Context(), g.id(), 7, 5))
	same(t, "machines", len(c.boot()), 5)
	same(t, "machines deleted undrained", g.moved, nil)
}

func TestAResizeFromAStaleSizeIsAConflict(t *testing.T) {
	c, g, p := proactive(t, 3)
	c.change(func() {
		g.past, g.pastReads = &fakeGroup{manager: g.manager}, 1
		must(t, g.resize(9))
	})
	wantError(t, p.Grow(t.Context(), g.id(), 3, 4), provider.ErrConflict)
	same(t, "size", c.size(g), 9)
}

func TestAGroupReportsItsZones(t *testing.T) {
	c := newCloud(t)
	regional, zonal := c.add(region, "pool-a", 0, plain()), c.add(zoneB, "pool-b", 0, plain())
	p := c.open(t, provider.Config{Nodes: []provider.StaticGroup{{Max: 1, Name: regional.id()}, {Max: 1, Name: zonal.id()}}})
	same(t, "a regional group", p.read(regional).Zones, []string{path.Base(zoneA), path.Base(zoneB)})
	same(t, "a zonal group", p.read(zonal).Zones, []string{path.Base(zoneB)})
}
