package fleet

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fit"
)

// Offering is a group's next node as it would be in one of the group's zones.
type Offering struct {
	Zone     string
	Template *Template
	// Machines counts the group's that are known to be there.
	Machines int
}

// maxZones keeps a zone label that differs on every node from multiplying the work of a plan.
const maxZones = 16

// Offering returns nil unless the group spans zones, and this is one.
func (g *Group) Offering(zone string) *Offering {
	for _, o := range g.Offerings {
		if o.Zone == zone {
			return o
		}
	}
	return nil
}

// TemplateIn takes a nil offering for the group as a whole.
func (g *Group) TemplateIn(o *Offering) *Template {
	if o == nil {
		return g.Template
	}
	return o.Template
}

// findOfferings goes by the provider's zones, unless no working node bears them out.
func (c *census) findOfferings(g *Group) {
	zones, reported := g.Zones, g.zonesAreCredible()
	if !reported {
		zones = c.zonesSeen(g)
	}
	zones = slices.Compact(slices.Sorted(slices.Values(zones)))
	zones = zones[:min(len(zones), maxZones)]
	if len(zones) > 1 && !reported {
		c.Memory.Zones[g.ID] = zones
	}
	switch {
	case g.Template == nil:
	case len(zones) > 1:
		for _, zone := range zones {
			g.Offerings = append(g.Offerings, c.offeringIn(g, zone, zones))
		}
	case reported && g.Template.Node.Zone() != zones[0]:
		g.Template = c.offeringIn(g, zones[0], zones).Template
	}
}

func (g *Group) zonesAreCredible() bool {
	if len(g.Zones) == 0 {
		return false
	}
	return g.Counts.Ready == 0 || slices.ContainsFunc(g.Members, func(n *Node) bool { return slices.Contains(g.Zones, n.Zone()) })
}

// zonesSeen are those of the group's templates, and those in which its nodes are or were.
func (c *census) zonesSeen(g *Group) []string {
	zones := slices.Clone(c.last.Zones[g.ID])
	add := func(node *corev1.Node) {
		if zone := node.Labels[corev1.LabelTopologyZone]; zone != "" && len(zones) < maxZones && !slices.Contains(zones, zone) {
			zones = append(zones, zone)
		}
	}
	if g.Group.Template != nil {
		add(g.Group.Template)
	}
	if g.Template != nil {
		add(g.Template.Node.Object)
	}
	for i, n := range g.Members {
		if i == 0 || n.Profile != g.Members[i-1].Profile {
			add(n.Object)
		}
	}
	return zones
}

// offeringIn moves the group's template to one of its zones.
func (c *census) offeringIn(g *Group, zone string, zones []string) *Offering {
	offering := &Offering{Zone: zone, Template: new(*g.Template)}
	var witness map[string]string
	for _, n := range g.Members {
		if n.State != StateDeleted && n.Zone() == zone {
			offering.Machines++
			if witness == nil && n.State == StateReady {
				witness = n.Object.Labels
			}
		}
	}
	t, o := offering.Template, *g.Template.Node.Object
	o.Labels = labelsIn(o.Labels, witness, zone, zones)
	node, pods := cluster.NewNode(&o), slices.Clone(t.Node.Pods)
	for _, ds := range c.Cluster.DaemonSets {
		switch belongs, i := fit.Daemon(ds, node).ShouldRun.Code == fit.Fits, slices.Index(pods, ds.Pod); {
		case belongs && i < 0:
			pods = append(pods, ds.Pod)
		case !belongs && i >= 0:
			pods = slices.Delete(pods, i, i+1)
		}
	}
	t.Node, t.Room = node.WithPods(pods), node.Allocatable
	t.Room.Add(&t.Node.Requested, -1)
	return offering
}

// labelsIn rewrites the labels that repeat the zone. Those that name it otherwise, such as by its
// id, are known only from the witness: the labels of a node in that zone, or nil.
func labelsIn(template, witness map[string]string, zone string, zones []string) map[string]string {
	labels, home := maps.Clone(template), template[corev1.LabelTopologyZone]
	for key, value := range template {
		switch {
		case !namesZone(key) || value == "":
		case value == home || slices.Contains(zones, value):
			labels[key] = zone
		case zone != home:
			delete(labels, key)
		}
	}
	for key, value := range witness {
		if _, known := labels[key]; !known && namesZone(key) {
			labels[key] = value
		}
	}
	labels[corev1.LabelTopologyZone] = zone
	return labels
}

func namesZone(key string) bool {
	return key == corev1.LabelFailureDomainBetaZone || strings.HasPrefix(key, "topology.") && strings.Contains(key, "zone")
}
