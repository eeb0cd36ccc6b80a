package balancer

import (
	"context"
	"path"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v7"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v9"

	"github.com/davit/davit/provider/azure/internal/client"
	"github.com/davit/davit/provider/azure/internal/vm"
)

// attachment adds a pool to a scale set, a machine or an interface, or takes it away.
type attachment struct {
	pool
	join bool
	// admit, if set, is called before a machine or an interface is written.
	admit func()
}

// cannotJoin is why a machine is passed over. It is no fault of any Service.
type cannotJoin string

func (why cannotJoin) Error() string { return string(why) }

const (
	errNoFamily = cannotJoin("its primary interface has no address of the pool's IP family")
	errGone     = cannotJoin("its machine is gone or being deleted")
	errStopped  = cannotJoin("its machine is stopped")
	errFailed   = cannotJoin("its interface is in a failed state")
)

// passing reports whether the reason may go by itself.
func (why cannotJoin) passing() bool { return why == errGone || why == errStopped || why == errFailed }

// update runs a read, change and write of something that may have been deleted meanwhile.
func (a attachment) update(what string, change func() error) error {
	err := client.Redo(change)
	if client.IsNotFound(err) {
		return a.gone()
	}
	return client.Wrap(err, "updating %s", what)
}

func (a attachment) gone() error {
	if a.join {
		return errGone
	}
	return nil
}

func (a attachment) beforeWrite() {
	if a.admit != nil {
		a.admit()
	}
}

// checkBeside refuses to join an interface that is in a pool of somebody else's load balancer.
// Azure allows it only one of each kind, and a second of the other kind can change its way out.
func (a attachment) checkBeside(poolID *string) error {
	other := path.Base(path.Dir(path.Dir(client.Value(poolID))))
	stem := func(name string) string { return strings.TrimSuffix(strings.ToLower(name), internalSuffix) }
	if stem(other) != stem(a.balancer) {
		return cannotJoin("it is behind load balancer " + other)
	}
	return nil
}

type setInterface = armcompute.VirtualMachineScaleSetNetworkConfiguration

func interfacesOf(set *armcompute.VirtualMachineScaleSet) []*setInterface {
	return client.Value(client.Value(client.Value(set.Properties).VirtualMachineProfile).NetworkProfile).NetworkInterfaceConfigurations
}

// updateSet sends only the network profile. A whole write would carry the capacity that it read, and
// so could undo the autoscaler's work and cost machines. A patch cannot say all that a profile holds.
func (b *Balancer) updateSet(ctx context.Context, scope vm.Scope, a attachment) error {
	api := b.client.Sets
	return a.update(scope.String(), func() error {
		got, err := api.Get(ctx, scope.ResourceGroup, scope.Set, nil)
		if err != nil {
			return err
		}
		if client.Same(client.Value(got.Properties).ProvisioningState, "Deleting") {
			return a.gone()
		}
		if changed, err := a.applyTo(interfacesOf(&got.VirtualMachineScaleSet)); !changed {
			return err
		}
		set := armcompute.VirtualMachineScaleSet{
			Location: got.Location, ExtendedLocation: got.ExtendedLocation, Tags: got.Tags,
			Properties: &armcompute.VirtualMachineScaleSetProperties{
				VirtualMachineProfile: &armcompute.VirtualMachineScaleSetVMProfile{NetworkProfile: got.Properties.VirtualMachineProfile.NetworkProfile},
			},
		}
		_, err = client.Write(ctx, got.Etag, func(ctx context.Context) (*runtime.Poller[armcompute.VirtualMachineScaleSetsClientCreateOrUpdateResponse], error) {
			return api.BeginCreateOrUpdate(ctx, scope.ResourceGroup, scope.Set, set, nil)
		})
		return err
	})
}

func (b *Balancer) updateMachine(ctx context.Context, id vm.ID, a attachment) error {
	api := b.client.SetMachines
	got, err := api.Get(ctx, id.ResourceGroup, id.Set, id.Name,
		&armcompute.VirtualMachineScaleSetVMsClientGetOptions{Expand: new(armcompute.InstanceViewTypesInstanceView)})
	properties := client.Value(got.Properties)
	switch {
	case err != nil:
		return err
	case client.Same(properties.ProvisioningState, "Deleting"):
		return a.gone()
	case a.join && slices.ContainsFunc(client.Value(properties.InstanceView).Statuses, stopped):
		return errStopped
	}
	if changed, err := a.applyTo(client.Value(properties.NetworkProfileConfiguration).NetworkInterfaceConfigurations); !changed {
		return err
	}
	machine := armcompute.VirtualMachineScaleSetVM{Location: got.Location, Properties: &armcompute.VirtualMachineScaleSetVMProperties{
		NetworkProfileConfiguration: properties.NetworkProfileConfiguration, ProtectionPolicy: properties.ProtectionPolicy,
	}}
	a.beforeWrite()
	_, err = client.Write(ctx, got.Etag, func(ctx context.Context) (*runtime.Poller[armcompute.VirtualMachineScaleSetVMsClientUpdateResponse], error) {
		return api.BeginUpdate(ctx, id.ResourceGroup, id.Set, id.Name, machine, nil)
	})
	return err
}

func stopped(status *armcompute.InstanceViewStatus) bool {
	power := strings.TrimPrefix(strings.ToLower(client.Value(status.Code)), "powerstate/")
	return slices.Contains([]string{"stopping", "stopped", "deallocating", "deallocated"}, power)
}

// applyTo adds the pool to the primary address of its family, or removes it from every address.
func (a attachment) applyTo(interfaces []*setInterface) (changed bool, err error) {
	isPool := func(ref *armcompute.SubResource) bool { return client.Same(ref.ID, a.id) }
	var primary *armcompute.VirtualMachineScaleSetIPConfigurationProperties
	var beside []*armcompute.SubResource
	for _, nic := range interfaces {
		for _, configuration := range client.Value(nic.Properties).IPConfigurations {
			ip := configuration.Properties
			if ip == nil {
				continue
			}
			if slices.ContainsFunc(ip.LoadBalancerBackendAddressPools, isPool) {
				if a.join {
					return false, nil
				}
				ip.LoadBalancerBackendAddressPools, changed = slices.DeleteFunc(ip.LoadBalancerBackendAddressPools, isPool), true
			}
			if len(interfaces) > 1 && !client.Value(nic.Properties.Primary) {
				continue
			}
			beside = append(beside, ip.LoadBalancerBackendAddressPools...)
			ofFamily := (client.Value(ip.PrivateIPAddressVersion) == armcompute.IPVersionIPv6) == a.ipv6
			if ofFamily && (primary == nil || client.Value(ip.Primary)) {
				primary = ip
			}
		}
	}
	switch {
	case !a.join:
		return changed, nil
	case primary == nil:
		return false, errNoFamily
	}
	for _, ref := range beside {
		if err := a.checkBeside(ref.ID); err != nil {
			return false, err
		}
	}
	primary.LoadBalancerBackendAddressPools = append(primary.LoadBalancerBackendAddressPools, &armcompute.SubResource{ID: &a.id})
	return true, nil
}

func (b *Balancer) updateInterface(ctx context.Context, id string, a attachment) error {
	api, group := b.client.Interfaces, groupOf(&id)
	got, err := api.Get(ctx, group, path.Base(id), nil)
	if err != nil {
		return err
	}
	if err := a.applyToInterface(client.Value(got.Properties)); err != nil {
		return err
	}
	a.beforeWrite()
	_, err = client.Write(ctx, got.Etag, func(ctx context.Context) (*runtime.Poller[armnetwork.InterfacesClientCreateOrUpdateResponse], error) {
		return api.BeginCreateOrUpdate(ctx, group, *got.Name, got.Interface, nil)
	})
	return err
}

func (a attachment) applyToInterface(nic armnetwork.InterfacePropertiesFormat) error {
	var beside []*armnetwork.BackendAddressPool
	for _, configuration := range nic.IPConfigurations {
		if ip := configuration.Properties; ip != nil {
			ip.LoadBalancerBackendAddressPools = slices.DeleteFunc(ip.LoadBalancerBackendAddressPools,
				func(ref *armnetwork.BackendAddressPool) bool { return client.Same(ref.ID, a.id) })
			beside = append(beside, ip.LoadBalancerBackendAddressPools...)
		}
	}
	primary := vm.Configuration(nic.IPConfigurations, a.ipv6)
	switch {
	case !a.join:
		return nil
	case primary == nil:
		return errNoFamily
	case failed(nic.ProvisioningState):
		return errFailed
	}
	for _, ref := range beside {
		if err := a.checkBeside(ref.ID); err != nil {
			return err
		}
	}
	primary.LoadBalancerBackendAddressPools = append(primary.LoadBalancerBackendAddressPools, &armnetwork.BackendAddressPool{ID: &a.id})
	return nil
}
