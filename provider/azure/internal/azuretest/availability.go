package azuretest

import "strings"

// AvailabilitySet is in the resource group of its machines, and exists while it has one.
type AvailabilitySet struct {
	Name string
	Tags map[string]string
}

func (m *Machine) availabilitySetID() string {
	return computeID(m.Group, "availabilitySets/"+m.AvailabilitySet.Name)
}

func (c *Cloud) serveAvailabilitySet(r request) reply {
	for _, m := range c.machines {
		if set := m.AvailabilitySet; set != nil && strings.EqualFold(m.availabilitySetID(), r.path) {
			return ok(Settings{"id": m.availabilitySetID(), "name": set.Name, "location": Region, "tags": set.Tags})
		}
	}
	return notFound(r)
}
