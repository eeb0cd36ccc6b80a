package vm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/provider/azure/internal/client"
	"github.com/davit/davit/provider/internal/kit"
)

// numberDigits is the length of the base-36 instance number that ends a Uniform computer name.
const numberDigits = 6

// namingSet is where a scale set's machines are listed, and how their computer names start.
type namingSet struct {
	scope  Scope
	prefix string
}

func (s namingSet) couldName(host string) bool {
	return strings.HasPrefix(host, s.prefix) && (s.scope.Set == "" || len(host) == len(s.prefix)+numberDigits)
}

// findByName looks in the resource group of the Node's label. With no label, it looks in that of
// the configuration and then in the subscription's scale sets.
func (inv *Inventory) findByName(ctx context.Context, node *corev1.Node, since time.Time) (Machine, error) {
	label, uuid := node.Labels[ResourceGroupLabel], node.Status.NodeInfo.SystemUUID
	m, err := inv.findInGroup(ctx, cmp.Or(label, inv.config.ResourceGroup), node.Name, since)
	missed := errors.Is(err, ErrNotListed) || err == nil && !sameUUID(m.UUID, uuid)
	if !missed || label != "" || len(uuid) < uuidTail {
		return m, err
	}
	// Names repeat between clusters, so only the UUID can tell. A role that may not look finds nothing.
	scopes, _ := inv.scopesNaming(ctx, "", Host(node.Name), since)
	for _, scope := range scopes {
		for _, other := range inv.list(ctx, scope, since).Value {
			if len(other.UUID) >= uuidTail && sameUUID(other.UUID, uuid) {
				return other, nil
			}
		}
	}
	return m, err
}

func (inv *Inventory) findInGroup(ctx context.Context, group, name string, since time.Time) (Machine, error) {
	host, whole := Host(name), Scope{Subscription: inv.client.Subscription, ResourceGroup: group}
	scopes, err := inv.scopesNaming(ctx, group, host, since)
	if err != nil {
		return Machine{}, err
	}
	for _, scope := range append(scopes, whole) {
		list := inv.list(ctx, scope, since)
		if list.Err != nil {
			return Machine{}, list.Err
		}
		var matches []Machine
		for _, m := range list.Value {
			if scope.Set == "" && strings.EqualFold(m.ID.Name, name) {
				return m, nil
			}
			if m.ComputerName == host || m.ComputerName == name {
				matches = append(matches, m)
			}
		}
		switch {
		case len(matches) == 1:
			return matches[0], nil
		case len(matches) > 1:
			return Machine{}, fmt.Errorf("%d machines of %s have the computer name %s: give the kubelet --provider-id", len(matches), whole, host)
		}
	}
	return Machine{}, fmt.Errorf("machine %s of %s is %w; a Node from elsewhere needs the label %s or %s=false",
		name, whole, ErrNotListed, ResourceGroupLabel, ManagedLabel)
}

// scopesNaming returns where the scale sets of a resource group, or of all for "", could have a
// machine with this computer name.
func (inv *Inventory) scopesNaming(ctx context.Context, group, host string, since time.Time) (scopes []Scope, err error) {
	sets := inv.sets.Since(ctx, strings.ToLower(group), since, func(kit.Reading[[]namingSet]) ([]namingSet, error) {
		return readNaming(ctx, inv.client, group)
	})
	for _, set := range sets.Value {
		if set.couldName(host) {
			scopes = append(scopes, set.scope)
		}
	}
	return scopes, sets.Err
}

func readNaming(ctx context.Context, c *client.Client, group string) (naming []namingSet, err error) {
	sets, err := ListSets(ctx, c, group)
	for _, set := range sets {
		id, err := arm.ParseResourceID(client.Value(set.ID))
		if err != nil {
			return nil, err
		}
		scope := Scope{Subscription: c.Subscription, ResourceGroup: id.ResourceGroupName}
		if !Flexible(set) {
			scope.Set = id.Name
		}
		os := client.Value(client.Value(client.Value(set.Properties).VirtualMachineProfile).OSProfile)
		if prefix := client.Value(os.ComputerNamePrefix); prefix != "" {
			naming = append(naming, namingSet{scope, strings.ToLower(prefix)})
		}
	}
	return naming, err
}
