package balancer

import (
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/davit/davit/provider/azure/internal/client"
	"github.com/davit/davit/provider/azure/internal/vm"
)

const parallelUpdates = 10

func uniformBackend(id vm.ID) backend { return backend(strings.TrimPrefix(id.Key(), vm.Scheme)) }

// holdersOf returns the machines and interfaces that refer to a pool.
func holdersOf(p pool) map[backend]bool {
	holders := map[backend]bool{}
	for _, configuration := range client.Value(p.Properties).BackendIPConfigurations {
		id, _, _ := strings.Cut(strings.ToLower(client.Value(configuration.ID)), "/ipconfigurations/")
		if machine, err := vm.Parse(path.Dir(path.Dir(id))); err == nil {
			id = string(uniformBackend(machine))
		}
		holders[backend(id)] = true
	}
	return holders
}

// locateMachine returns "" for a Node that has no place in a pool of interfaces.
func (b *Balancer) locateMachine(ctx context.Context, r *refill, m member) backend {
	anonymous := m.id == vm.ID{}
	mayJoin := m.standing == included || m.standing == foreign && anonymous
	switch {
	case r.ipv6 && nodeAddress(m.node, true) == "" && m.standing != excluded, !mayJoin && len(r.present) == 0, anonymous && b.labelledAway(m.node):
		return ""
	case m.id.Set != "":
		return uniformBackend(m.id)
	}
	node := m.node
	if anonymous {
		node = node.DeepCopy()
		node.Spec.ProviderID = "" // It is then looked for by name.
	}
	machine, err := b.inventory.Find(ctx, node)
	switch {
	case err == nil && machine.ID.Set != "":
		return uniformBackend(machine.ID)
	case err == nil:
		return backend(strings.ToLower(machine.Interface))
	case errors.Is(err, vm.ErrNotListed): // A Node can outlive its machine, or come before it is listed.
		r.passedOver = r.passedOver || m.standing == included
	case m.standing == excluded, m.standing == foreign && !anonymous: // It may be beyond our role.
	default:
		r.unknown, r.errs = append(r.unknown, m), append(r.errs, err)
	}
	return ""
}

func (b *Balancer) fillByInterface(ctx context.Context, r *refill, admit func()) {
	for _, scope := range setsOf(r.join) {
		// If a scale set cannot join, its machines say why.
		if err := b.updateSet(ctx, scope, attachment{pool: r.pool, join: true}); !errors.As(err, new(cannotJoin)) {
			r.errs = append(r.errs, err)
		}
	}
	for key, err := range b.updateHolders(ctx, r.join, attachment{r.pool, true, admit}) {
		switch why, passedOver := errors.AsType[cannotJoin](err); {
		case passedOver:
			r.notes = append(r.notes, "leaves out Node "+r.nodes[key].node.Name+": "+string(why))
			r.passedOver = r.passedOver || why.passing()
		case err == nil:
			r.present[key] = true
		default:
			r.errs = append(r.errs, err)
		}
	}
	r.spareTheLast(0)
	for key, err := range b.updateHolders(ctx, r.leave, attachment{pool: r.pool}) {
		if r.errs = append(r.errs, err); err == nil {
			delete(r.present, key)
		}
	}
}

// setsOf returns the Uniform scale sets that backends belong to.
func setsOf(backends map[backend]bool) []vm.Scope {
	scopes := map[vm.Scope]bool{}
	for key := range backends {
		if id, err := vm.Parse(string(key)); err == nil {
			scopes[id.Lower()] = true
		}
	}
	return slices.Collect(maps.Keys(scopes))
}

// emptyPool removes every reference to a pool, without which Azure does not delete its load balancer.
func (b *Balancer) emptyPool(ctx context.Context, p pool) error {
	holders, detach := holdersOf(p), attachment{pool: p}
	if b.config.PoolsByIP() && len(holders) == 0 {
		return nil
	}
	// A scale set with no machines refers to the pool all the same.
	sets, err := vm.ListSets(ctx, b.client, b.config.ResourceGroup)
	if err != nil {
		return err
	}
	scopes := setsOf(holders)
	for _, set := range sets {
		scope := vm.Scope{Subscription: b.client.Subscription, ResourceGroup: b.config.ResourceGroup, Set: *set.Name}.Lower()
		if changed, _ := detach.applyTo(interfacesOf(set)); changed && !slices.Contains(scopes, scope) {
			scopes = append(scopes, scope)
		}
	}
	for _, scope := range scopes {
		if err := b.updateSet(ctx, scope, detach); err != nil {
			return err
		}
	}
	return errors.Join(slices.Collect(maps.Values(b.updateHolders(ctx, holders, detach)))...)
}

// updateHolders returns the outcome for each holder.
func (b *Balancer) updateHolders(ctx context.Context, holders map[backend]bool, a attachment) map[backend]error {
	keys := slices.Sorted(maps.Keys(holders))
	errs := make([]error, len(keys))
	var updates errgroup.Group
	updates.SetLimit(parallelUpdates)
	for i, key := range keys {
		updates.Go(func() error {
			errs[i] = a.update(string(key), func() error {
				if id, err := vm.Parse(string(key)); err == nil {
					return b.updateMachine(ctx, id, a)
				}
				return b.updateInterface(ctx, string(key), a)
			})
			return nil
		})
	}
	_ = updates.Wait() // The errors are in errs.
	outcomes := map[backend]error{}
	for i, key := range keys {
		outcomes[key] = errs[i]
	}
	return outcomes
}
