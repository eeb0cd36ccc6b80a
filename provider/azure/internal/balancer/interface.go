package balancer

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v7"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v9"
	"golang.org/x/sync/errgroup"

	"github.com/davit/davit/provider/azure/internal/client"
	"github.com/davit/davit/provider/azure/internal/vm"
)

const parallelUpdates = 10

// holder is what joins a pool of interfaces: a machine of a Uniform scale set, or else an interface.
// It is the lower-case resource id.
type holder string

func uniformHolder(id vm.ID) holder { return holder(strings.TrimPrefix(id.Key(), vm.Scheme)) }

func holdersOf(p pool) map[holder]bool {
	holders := map[holder]bool{}
	for _, configuration := range client.Value(p.Properties).BackendIPConfigurations {
		id, _, _ := strings.Cut(strings.ToLower(client.Value(configuration.ID)), "/ipconfigurations/")
		if machine, err := vm.Parse(path.Dir(path.Dir(id))); err == nil {
			id = string(uniformHolder(machine))
		}
		holders[holder(id)] = true
	}
	return holders
}

// fillByInterface leaves in place machines that have no Node: a scale set's new ones are born in the pool.
func (b *Balancer) fillByInterface(ctx context.Context, p pool, members []member) error {
	present := holdersOf(p)
	changes, sets := map[holder]bool{}, map[vm.Scope]bool{}
	var errs []error
	for _, m := range members {
		join := m.standing == included
		if m.standing == leaving || join && len(vm.InternalIPs(m.node, p.ipv6)) == 0 && p.ipv6 || !join && len(present) == 0 {
			continue
		}
		h, err := b.holderOf(ctx, m)
		if err != nil {
			// A Node can outlive its machine, and one that is kept out may be beyond our role.
			if join && !errors.Is(err, vm.ErrNotListed) {
				errs = append(errs, err)
			}
			continue
		}
		if present[h] != join {
			changes[h] = join
			if join && m.id.Set != "" {
				sets[m.id.Lower()] = true
			}
		}
	}
	for scope := range sets {
		errs = append(errs, b.updateSet(ctx, scope, p, true))
	}
	return errors.Join(append(errs, b.updateHolders(ctx, p, changes))...)
}

func (b *Balancer) holderOf(ctx context.Context, m member) (holder, error) {
	if m.id.Set != "" {
		return uniformHolder(m.id), nil
	}
	machine, err := b.inventory.Find(ctx, m.node)
	return holder(strings.ToLower(machine.Interface)), err
}

// emptyPool removes every reference to a pool, without which Azure does not delete its load balancer.
func (b *Balancer) emptyPool(ctx context.Context, p pool) error {
	changes := holdersOf(p)
	if b.config.PoolsByIP() && len(changes) == 0 {
		return nil
	}
	scopes := map[vm.Scope]bool{}
	for h := range changes {
		changes[h] = false
		if id, err := vm.Parse(string(h)); err == nil {
			scopes[id.Lower()] = true
		}
	}
	// A scale set with no machines refers to the pool all the same.
	sets, err := vm.ListSets(ctx, b.client, b.config.ResourceGroup)
	if err != nil {
		return err
	}
	for _, set := range sets {
		if changed, _ := setMembership(interfacesOf(set), p, false); changed {
			scopes[vm.Scope{Subscription: b.client.Subscription, ResourceGroup: b.config.ResourceGroup, Set: *set.Name}.Lower()] = true
		}
	}
	for scope := range scopes {
		if err := b.updateSet(ctx, scope, p, false); err != nil {
			return err
		}
	}
	return b.updateHolders(ctx, p, changes)
}

func (b *Balancer) updateHolders(ctx context.Context, p pool, changes map[holder]bool) error {
	var updates errgroup.Group
	updates.SetLimit(parallelUpdates)
	for _, h := range slices.Sorted(maps.Keys(changes)) {
		updates.Go(func() error {
			return update(string(h), func() error {
				if id, err := vm.Parse(string(h)); err == nil {
					return b.updateMachine(ctx, id, p, changes[h])
				}
				return b.updateInterface(ctx, string(h), p, changes[h])
			})
		})
	}
	return updates.Wait()
}

// update runs a read, change and write of something that may have been deleted meanwhile.
func update(what string, change func() error) error {
	if err := client.Redo(change); !client.IsNotFound(err) {
		return client.Wrap(err, "updating %s", what)
	}
	return nil
}

func interfacesOf(set *armcompute.VirtualMachineScaleSet) []*armcompute.VirtualMachineScaleSetNetworkConfiguration {
	return client.Value(client.Value(client.Value(set.Properties).VirtualMachineProfile).NetworkProfile).NetworkInterfaceConfigurations
}

// updateSet patches only the network profile. A whole write would carry the capacity that it read,
// and so could undo the autoscaler's work and cost machines.
func (b *Balancer) updateSet(ctx context.Context, scope vm.Scope, p pool, join bool) error {
	api := b.client.Sets
	return update(scope.String(), func() error {
		got, err := api.Get(ctx, scope.ResourceGroup, scope.Set, nil)
		if err != nil {
			return err
		}
		if changed, err := setMembership(interfacesOf(&got.VirtualMachineScaleSet), p, join); !changed {
			return err
		}
		// The SDK has two types for the one shape.
		profile := &armcompute.VirtualMachineScaleSetUpdateNetworkProfile{}
		data, err := json.Marshal(got.Properties.VirtualMachineProfile.NetworkProfile)
		if err = errors.Join(err, json.Unmarshal(data, profile)); err != nil {
			return err
		}
		patch := armcompute.VirtualMachineScaleSetUpdate{Properties: &armcompute.VirtualMachineScaleSetUpdateProperties{
			VirtualMachineProfile: &armcompute.VirtualMachineScaleSetUpdateVMProfile{NetworkProfile: profile},
		}}
		_, err = client.Write(ctx, got.Etag, func(ctx context.Context) (*runtime.Poller[armcompute.VirtualMachineScaleSetsClientUpdateResponse], error) {
			return api.BeginUpdate(ctx, scope.ResourceGroup, scope.Set, patch, nil)
		})
		return err
	})
}

func (b *Balancer) updateMachine(ctx context.Context, id vm.ID, p pool, join bool) error {
	api := b.client.SetMachines
	got, err := api.Get(ctx, id.ResourceGroup, id.Set, id.Name, nil)
	properties := client.Value(got.Properties)
	if err != nil || client.Same(properties.ProvisioningState, "Deleting") {
		return err
	}
	if changed, err := setMembership(client.Value(properties.NetworkProfileConfiguration).NetworkInterfaceConfigurations, p, join); !changed {
		return err
	}
	machine := armcompute.VirtualMachineScaleSetVM{Location: got.Location, Properties: &armcompute.VirtualMachineScaleSetVMProperties{
		NetworkProfileConfiguration: properties.NetworkProfileConfiguration, ProtectionPolicy: properties.ProtectionPolicy,
	}}
	_, err = client.Write(ctx, got.Etag, func(ctx context.Context) (*runtime.Poller[armcompute.VirtualMachineScaleSetVMsClientUpdateResponse], error) {
		return api.BeginUpdate(ctx, id.ResourceGroup, id.Set, id.Name, machine, nil)
	})
	return err
}

var errNoFamily = errors.New("its primary interface has no address of the pool's IP family")

// setMembership adds a pool to the primary address of its family, or removes it from every address.
func setMembership(interfaces []*armcompute.VirtualMachineScaleSetNetworkConfiguration, p pool, join bool) (changed bool, err error) {
	isPool := func(ref *armcompute.SubResource) bool { return client.Same(ref.ID, *p.ID) }
	var primary *armcompute.VirtualMachineScaleSetIPConfigurationProperties
	for _, nic := range interfaces {
		for _, configuration := range client.Value(nic.Properties).IPConfigurations {
			ip := configuration.Properties
			if ip == nil {
				continue
			}
			if slices.ContainsFunc(ip.LoadBalancerBackendAddressPools, isPool) {
				if join {
					return false, nil
				}
				ip.LoadBalancerBackendAddressPools, changed = slices.DeleteFunc(ip.LoadBalancerBackendAddressPools, isPool), true
			}
			ofFamily := (client.Value(ip.PrivateIPAddressVersion) == armcompute.IPVersionIPv6) == p.ipv6
			if ofFamily && (len(interfaces) == 1 || client.Value(nic.Properties.Primary)) && (primary == nil || client.Value(ip.Primary)) {
				primary = ip
			}
		}
	}
	switch {
	case !join:
		return changed, nil
	case primary == nil:
		return false, errNoFamily
	}
	primary.LoadBalancerBackendAddressPools = append(primary.LoadBalancerBackendAddressPools, &armcompute.SubResource{ID: p.ID})
	return true, nil
}

func (b *Balancer) updateInterface(ctx context.Context, id string, p pool, join bool) error {
	api, group := b.client.Interfaces, groupOf(&id)
	got, err := api.Get(ctx, group, path.Base(id), nil)
	if err != nil {
		return err
	}
	configurations := client.Value(got.Properties).IPConfigurations
	for _, configuration := range configurations {
		if ip := configuration.Properties; ip != nil {
			ip.LoadBalancerBackendAddressPools = slices.DeleteFunc(ip.LoadBalancerBackendAddressPools,
				func(ref *armnetwork.BackendAddressPool) bool { return client.Same(ref.ID, *p.ID) })
		}
	}
	if join {
		primary := vm.Configuration(configurations, p.ipv6)
		if primary == nil {
			return errNoFamily
		}
		primary.LoadBalancerBackendAddressPools = append(primary.LoadBalancerBackendAddressPools, &armnetwork.BackendAddressPool{ID: p.ID})
	}
	_, err = client.Write(ctx, got.Etag, func(ctx context.Context) (*runtime.Poller[armnetwork.InterfacesClientCreateOrUpdateResponse], error) {
		return api.BeginCreateOrUpdate(ctx, group, *got.Name, got.Interface, nil)
	})
	return err
}
