package placement

import (
	"cmp"
	"slices"
	"strings"

	"github.com/davit/davit/internal/fit"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/reason"
)

// In a group that spans zones, the cloud picks each machine's zone. Until its node shows which, the
// host has a forecast: the zone that its pods need, or else the one that evens the group out.

// Leaning is how much it matters to a pod which of a group's zones a new node comes up in.
type Leaning uint8

// The leanings.
const (
	// Indifferent fits in all of the zones or in none, wherever other pods are.
	Indifferent Leaning = iota
	// Lenient depends on where other pods are, but as they stand any zone would do.
	Lenient
	// Crowded is kept out of some zones by where other pods are.
	Crowded
	// Pinned is kept out of some by its selector, its node affinity or its volumes.
	Pinned
)

// zoning is a state's part for the groups that span zones.
type zoning struct {
	// reckoned counts the hosts that are forecast in each zone.
	reckoned map[*fleet.Offering]int
	samples  map[*fleet.Offering]*fit.Host
	astray   []astray
	gamblers map[*fleet.Group]*Demand
}

func newZoning() zoning {
	return zoning{reckoned: map[*fleet.Offering]int{}, samples: map[*fleet.Offering]*fit.Host{}, gamblers: map[*fleet.Group]*Demand{}}
}

// sample is a new node in the zone that pods can be tried on, though it is not in the world.
func (s *State) sample(g *fleet.Group, o *fleet.Offering) *fit.Host {
	if s.samples[o] == nil {
		before := s.Checkpoint()
		s.samples[o] = s.ProbeIn(g, o)
		s.Rollback(before)
	}
	return s.samples[o]
}

// Leaning is Indifferent for a group that does not span zones.
func (s *State) Leaning(d *Demand, g *fleet.Group) Leaning {
	suits, allowed := 0, 0
	for _, o := range g.Offerings {
		if d.Need.Suits(s.sample(g, o)) {
			suits++
		}
		if d.Need.FitsDomain(s.sample(g, o)) {
			allowed++
		}
	}
	varies := func(key string) bool {
		first := g.Offerings[0].Template.Node.Object.Labels[key]
		return slices.ContainsFunc(g.Offerings, func(o *fleet.Offering) bool { return o.Template.Node.Object.Labels[key] != first })
	}
	switch {
	case suits > 0 && suits < len(g.Offerings):
		return Pinned
	case suits == 0 || !slices.ContainsFunc(d.Need.WideKeys(), varies):
		return Indifferent
	case allowed < len(g.Offerings):
		return Crowded
	}
	return Lenient
}

// gambles reports whether the host takes the demand only if the cloud picks the zone that is forecast.
func (s *State) gambles(d *Demand, h *Host) bool {
	return h.Forecast != nil && s.Leaning(d, h.Group) != Indifferent
}

// ZoneObstacle says why no new node of a group that spans zones is bought for the demand. It is zero
// if one may be.
func (s *State) ZoneObstacle(d *Demand, g *fleet.Group) reason.Reason {
	var usedUp reason.Reason
	var closest fit.Reason
	var zones []string
	for _, o := range g.Offerings {
		zones = append(zones, o.Zone)
		switch why := d.Need.Why(s.sample(g, o)); {
		case why.Code > closest.Code:
			closest = why // checks come in the order of their codes, so this zone passed the most
		case why.Code != fit.Fits:
		case s.Leaning(d, g) == Indifferent || s.TriesUsedUp(g, o).Code == "":
			return reason.Reason{}
		default:
			usedUp = s.TriesUsedUp(g, o)
		}
	}
	return cmp.Or(usedUp, reason.Reason{Code: reason.Cause(closest.Code.String()), Advice: closest.Advice,
		Text: "none of its zones (" + strings.Join(zones, ", ") + ") will do: " + closest.Text})
}

// Gamble describes the bet that a demand's place rests on, and is zero if there is none.
func (s *State) Gamble(d *Demand) reason.Reason {
	h := d.Host
	if h == nil || !s.gambles(d, h) {
		return reason.Reason{}
	}
	text := "the node is wanted in zone " + h.Forecast.Zone + ", but the cloud picks the zone"
	if m, missed := s.Misses.Get(zoneKey(h.Group, h.Forecast.Zone)); missed {
		text += "; at the last try " + m.Saw
	}
	return reason.Reason{Code: reason.ZoneForecast, Text: text, Advice: "to be sure of the zone, add a group that has no other"}
}

// admits also keeps a running pod from being moved on the strength of a forecast.
func (s *State) admits(d *Demand, h *Host) bool {
	return d.mayUse(h) && (d.Kind != Displaced || !s.gambles(d, h))
}

// Machines counts the group's in a zone, those that are forecast included.
func (s *State) Machines(o *fleet.Offering) int { return o.Machines + s.reckoned[o] }

// Likeliest returns a group's offerings, those in its emptiest zones first.
func (s *State) Likeliest(g *fleet.Group) []*fleet.Offering {
	return slices.SortedStableFunc(slices.Values(g.Offerings), s.emptier)
}

func (s *State) emptier(a, b *fleet.Offering) int { return s.Machines(a) - s.Machines(b) }

// nextZone is nil for a group that does not span zones.
func (s *State) nextZone(g *fleet.Group) *fleet.Offering {
	if len(g.Offerings) == 0 {
		return nil
	}
	return slices.MinFunc(g.Offerings, s.emptier)
}

// forecastFor is nil except for a starting node that has no zone yet.
func (s *State) forecastFor(n *fleet.Node) *fleet.Offering {
	if n.State != fleet.StateStarting || n.Group == nil || n.Zone() != "" {
		return nil
	}
	return s.nextZone(n.Group)
}

func (s *State) countForecast(o *fleet.Offering, nodes int) {
	if o != nil {
		s.reckoned[o] += nodes
		*s.log = append(*s.log, func() { s.reckoned[o] -= nodes })
	}
}

// Reforecast moves an empty host that has a forecast to another of its group's zones.
func (s *State) Reforecast(h *Host, o *fleet.Offering) {
	if h.Forecast == o {
		return
	}
	s.World.Remove(h.Host)
	var moved *fit.Host
	if h.Member == nil {
		moved = s.ProbeIn(h.Group, o)
	} else {
		moved = s.hostFor(h.Member, o).Host
	}
	s.countForecast(h.Forecast, -1)
	s.countForecast(o, 1)
	set(s.log, &h.Forecast, o)
	set(s.log, &h.Host, moved)
	s.index(h)
}

// claimForecasts gives the idle hosts on their way the zones that the demands need. They may well
// have been bought for those, before a restart.
func (s *State) claimForecasts(demands []*Demand) {
	useless := map[*fleet.Group]bool{}
	for _, h := range s.Hosts {
		if len(demands) == 0 {
			return
		}
		if h.Forecast == nil || h.Stage == Closed || len(h.Assigned) > 0 || useless[h.Group] {
			continue
		}
		if s.tryZones(h, demands) {
			demands = s.AssignAnywhere(demands, s.Finder(Upcoming, Ordered))
		} else {
			useless[h.Group] = true
		}
	}
}

// tryZones leaves the host in the likeliest zone where it takes any of the demands, if there is one.
func (s *State) tryZones(h *Host, demands []*Demand) bool {
	for _, o := range s.Likeliest(h.Group) {
		before := s.Checkpoint()
		s.Reforecast(h, o)
		s.AssignAnywhere(demands, fit.NewFinder([]*fit.Host{h.Host}))
		if len(h.Assigned) > 0 {
			return true
		}
		s.Rollback(before)
	}
	return false
}
