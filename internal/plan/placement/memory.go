package placement

import (
	"slices"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fit"
)

// Memory keeps assignments from one plan to the next. A tight packing is hard to find twice, and
// missing it would buy nodes again.
type Memory struct {
	hosts     []rememberedHost
	patience  patience
	forecasts forecasts
}

type rememberedHost struct {
	// node is empty until the machine is ready.
	group, node string
	zone        string
	pods        []cluster.Name
}

// Remember notes the assignments.
func (s *State) Remember() (m Memory) {
	m.patience, m.forecasts = s.patience, s.checker.next()
	for _, h := range s.Hosts {
		if h.Stage == Closed || h.Stage == OrderedLater || len(h.Assigned) == 0 {
			continue
		}
		r := rememberedHost{zone: h.Node.Zone(), pods: make([]cluster.Name, 0, len(h.Assigned))}
		for _, d := range h.Assigned {
			r.pods = append(r.pods, d.Pod.Key())
		}
		if h.Group != nil {
			r.group = h.Group.ID
		}
		if n := h.Member; n != nil && (h.Stage == Ready || n.Held || len(n.Pods) > len(n.Daemons)) {
			r.node = n.Name
		}
		m.hosts = append(m.hosts, r)
	}
	// Machines of a group are alike until they are ready, so the first to come get the most pods.
	slices.SortStableFunc(m.hosts, func(a, b rememberedHost) int { return len(b.pods) - len(a.pods) })
	return m
}

// recall matches the last plan's assignments to hosts: near ones are ready, and far ones upcoming.
func (s *State) recall(last Memory) (near, far []Assignment) {
	if len(last.hosts) == 0 {
		return nil, nil
	}
	byName := make(map[cluster.Name]*Demand, len(s.Demands))
	for _, d := range s.Demands {
		byName[d.Pod.Key()] = d
	}
	unclaimed := last.unclaimed(s.Hosts)
	s.Zones.lineUp(last, unclaimed, byName)
	for _, r := range last.hosts {
		var h *Host
		if n := s.NodeByName[r.node]; n != nil {
			h = s.Hosts[n.Index]
		} else if free := unclaimed[r.group]; r.node == "" && len(free) > 0 {
			h, unclaimed[r.group] = free[0], free[1:]
		}
		if h == nil || h.Stage == Closed {
			continue
		}
		var demands []*Demand
		for _, name := range r.pods {
			if d := byName[name]; d != nil {
				demands = append(demands, d)
			}
		}
		for _, like := range ByClass(demands) {
			if h.Stage == Ready {
				near = append(near, Assignment{h, like})
			} else {
				far = append(far, Assignment{h, like})
			}
		}
	}
	return near, far
}

// unclaimed lists, by group and oldest first, the hosts that were not ready at the last plan.
func (m Memory) unclaimed(hosts []*Host) map[string][]*Host {
	named := map[string]bool{}
	for _, r := range m.hosts {
		named[r.node] = true
	}
	registered := Filter(hosts, func(h *Host) bool {
		return h.Member != nil && h.Group != nil && (h.Stage == Upcoming || h.Member.JustArrived) && !named[h.Member.Name]
	})
	slices.SortStableFunc(registered, func(a, b *Host) int { return a.Member.Created().Compare(b.Member.Created()) })
	byGroup := map[string][]*Host{}
	for _, h := range append(registered, Filter(hosts, func(h *Host) bool { return h.Member == nil })...) {
		byGroup[h.Group.ID] = append(byGroup[h.Group.ID], h)
	}
	return byGroup
}

// Hint names the pods that a new node is for.
type Hint struct {
	Node string
	// Ready is set once nothing but davit's hold keeps pods off the node, and HasDaemons once the
	// DaemonSet pods that can come during the hold are there.
	Ready, HasDaemons bool
	Pods              []*cluster.Pod
	// Price is the node's, by the hour.
	Price float64
}

// Hints lists the new nodes that have registered, if pods are to be steered.
func (s *State) Hints() (hints []Hint) {
	for _, h := range s.Hosts[:len(s.Nodes)] {
		n := h.Member
		if isNew := h.Stage == Upcoming || h.Stage == Ready && len(h.Assigned) > 0 && !n.Arrived.IsZero(); !isNew || !s.Settings.Hints {
			continue
		}
		lacks := func(ds *cluster.DaemonSet) bool {
			return !runs(n, ds) && fit.Daemon(ds, n.Node).ShouldRun.Code == fit.Fits
		}
		hint := Hint{Node: n.Name, Ready: n.Held || h.Stage == Ready, HasDaemons: n.Held && !slices.ContainsFunc(s.Cluster.DaemonSets, lacks), Price: n.Price}
		for _, d := range h.Assigned {
			if d.Kind == Pending && !d.Pod.Preferences.Any {
				hint.Pods = append(hint.Pods, d.Pod)
			}
		}
		hints = append(hints, hint)
	}
	return hints
}
