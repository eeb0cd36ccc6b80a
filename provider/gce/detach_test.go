package gce

import (
	"context"
	"path"
	"slices"

	"google.golang.org/api/compute/v1"
)

// abandonFrom takes a machine out of a group. It counts as running while no deletion is asked for.
func (c *cloud) abandonFrom(g *fakeGroup) func(context.Context, string) (func() bool, error) {
	return func(_ context.Context, id string) (runs func() bool, err error) {
		var writes int
		c.change(func() {
			g.vms = slices.DeleteFunc(g.vms, func(v compute.ManagedInstance) bool { return v.Name == path.Base(id) })
			g.manager.TargetSize--
			writes = len(c.operations)
		})
		return func() (untouched bool) {
			c.change(func() { untouched = len(c.operations) == writes })
			return untouched
		}, nil
	}
}
