package azure

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/azure/internal/client"
	"github.com/davit/davit/provider/azure/internal/price"
	"github.com/davit/davit/provider/azure/internal/scaleset"
	"github.com/davit/davit/provider/azure/internal/template"
	"github.com/davit/davit/provider/azure/internal/vm"
)

const (
	parallelReads = 8
	// Azure's ceilings on the size of a scale set.
	onePlacementGroup, manyPlacementGroups = 100, 1000
)

// listed is a group with its entry in its resource group's list, or the reason that it has none.
type listed struct {
	group *group
	model *scaleset.Model
	err   error
}

func (c *cloud) Groups(ctx context.Context) ([]provider.Group, error) {
	began := time.Now()
	entries, err := c.list(ctx)
	if err != nil {
		return nil, err
	}
	for _, e := range entries {
		if e.model != nil {
			c.prices.Start(offersOf(e.model))
		}
	}
	groups := make([]provider.Group, len(entries))
	var reads errgroup.Group
	reads.SetLimit(parallelReads)
	for i, e := range entries {
		reads.Go(func() error {
			var state *scaleset.State
			if e.err == nil {
				state, e.err = e.group.Refresh(ctx, e.model, began)
			}
			groups[i] = c.describe(ctx, e.group, state, e.err)
			if groups[i].Err == nil && c.discards {
				c.discardEvicted(ctx, e.group, groups[i], began)
			}
			return nil
		})
	}
	_ = reads.Wait() // Each group carries its own error.
	slices.SortFunc(groups, func(a, b provider.Group) int { return strings.Compare(a.ID, b.ID) })
	return groups, nil
}

// discardEvicted gives an evicted spot machine as long as any other whose Node is not ready.
func (c *cloud) discardEvicted(ctx context.Context, g *group, described provider.Group, now time.Time) {
	settings, _ := described.Options.Over(c.defaults) // davit warns of a bad option itself.
	if err := g.DiscardEvicted(ctx, now.Add(-settings.ScaleDownUnreadyTime), described.Min, c.roster.claimed); err != nil {
		c.notices.Warn("Evicted spot machines cannot be deleted", "group", g.id, "error", err)
	}
}

func (c *cloud) Group(ctx context.Context, id string) (provider.Group, error) {
	g, err := c.lookUp(id)
	if err != nil {
		return provider.Group{}, err
	}
	state, err := g.Read(ctx)
	return c.describe(ctx, g, state, err), nil
}

// list fails only if no resource group can be listed: one that cannot stops its own groups alone.
func (c *cloud) list(ctx context.Context) ([]listed, error) {
	var entries []listed
	var failures []error
	resourceGroups := c.selection.resourceGroups()
	for _, resourceGroup := range resourceGroups {
		models, err := vm.ListSets(ctx, c.options.Client, resourceGroup)
		if err != nil {
			failures = append(failures, err)
			entries = append(entries, c.unknown(resourceGroup, err)...)
			continue
		}
		entries = append(entries, c.selectFrom(resourceGroup, models)...)
	}
	if len(failures) < len(resourceGroups) {
		return entries, nil
	}
	if client.HasStatus(failures[0], http.StatusTooManyRequests) {
		return nil, fmt.Errorf("%w: %w", provider.ErrThrottled, failures[0])
	}
	return nil, errors.Join(failures...)
}

func (c *cloud) tracked(resourceGroup string) []*group {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(c.sets)), func(g *group) bool { return g.name.group != resourceGroup })
}

// unknown stands for the groups of a resource group that could not be listed.
func (c *cloud) unknown(resourceGroup string, err error) []listed {
	var entries []listed
	for _, g := range c.tracked(resourceGroup) {
		entries = append(entries, listed{group: g, err: err})
	}
	if len(entries) == 0 {
		entries = append(entries, listed{group: &group{id: resourceGroup + "/*"}, err: err})
	}
	return entries
}

func (c *cloud) selectFrom(resourceGroup string, models []*scaleset.Model) []listed {
	entries := map[setName]listed{}
	for _, model := range models {
		spelling := client.Value(model.Name)
		name := setName{resourceGroup, strings.ToLower(spelling)}
		switch _, _, err := c.selection.limitsOf(name, model); {
		case err == nil:
			entries[name] = listed{group: c.track(name, spelling), model: model}
		case !errors.Is(err, errNotSelected):
			c.warn(c.selection.id(name, spelling), "the scale set is skipped: "+err.Error())
		}
	}
	for _, g := range c.tracked(resourceGroup) {
		if _, ok := entries[g.name]; ok {
			continue
		}
		if _, static := c.selection.static[g.name]; static {
			entries[g.name] = listed{group: g, err: fmt.Errorf("resource group %s has no scale set %s", resourceGroup, g.name.name)}
			continue
		}
		c.mu.Lock()
		delete(c.sets, g.name)
		c.mu.Unlock()
		c.roster.learn(g.name, nil)
	}
	return slices.Collect(maps.Values(entries))
}

func (c *cloud) limits(g *group) scaleset.Limits {
	return func(model *scaleset.Model) (int, int, error) {
		low, high, err := c.selection.limitsOf(g.name, model)
		ceiling := manyPlacementGroups
		if client.Value(client.Value(model.Properties).SinglePlacementGroup) && !vm.Flexible(model) {
			ceiling = onePlacementGroup
		}
		if high > ceiling {
			c.warn(g.id, fmt.Sprintf("the maximum is %d, not %d, because Azure allows this scale set no more", ceiling, high))
		}
		return min(low, ceiling), min(high, ceiling), err
	}
}

func (c *cloud) describe(ctx context.Context, g *group, state *scaleset.State, err error) provider.Group {
	if err != nil {
		return provider.Group{ID: g.id, Err: err}
	}
	c.roster.learn(g.name, state.Machines)
	out := provider.Group{ID: g.id, Target: state.Target, Instances: state.Instances, Failure: state.Failure, Zones: template.SpecOf(state.Model).Zones}
	if out.Min, out.Max, err = c.limits(g)(state.Model); err != nil {
		return provider.Group{ID: g.id, Err: err}
	}
	var problems []error
	out.Template, out.Options, problems = template.Build(ctx, state.Model, c.sizes)
	for _, problem := range problems {
		c.warn(g.id, problem.Error())
	}
	if scaleset.Overprovisions(state.Model) {
		c.warn(g.id, "overprovision is on, with which Azure deletes spare machines undrained: the next growth turns it off")
	}
	out.Price, out.PriceFactor = c.price(ctx, offersOf(state.Model))
	return out
}

// offersOf has an offer for each size that the scale set may launch.
func offersOf(model *scaleset.Model) (offers []price.Offer) {
	spec := template.SpecOf(model)
	for _, size := range spec.Sizes {
		offers = append(offers, price.Offer{Region: spec.Region, Size: size, Spot: spec.Spot, Windows: spec.Windows})
	}
	return offers
}

// price is that of the dearest offer. Until all are known, there is only a factor for davit's estimate.
func (c *cloud) price(ctx context.Context, offers []price.Offer) (dearest *provider.Price, factor float64) {
	known := true
	for _, offer := range offers {
		factor = max(factor, price.Factor(offer))
		p := c.prices.Of(ctx, offer)
		if p == nil {
			known = false
		} else if dearest == nil || p.Hourly > dearest.Hourly {
			dearest = p
		}
	}
	if !known {
		return nil, factor
	}
	return dearest, 0
}

func (c *cloud) warn(id, problem string) {
	c.notices.Warn("A scale set needs attention", "group", id, "problem", problem)
}
