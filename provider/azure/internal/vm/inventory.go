package vm

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v7"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/provider/azure/internal/client"
	"github.com/davit/davit/provider/azure/internal/config"
)

const (
	// factsTTL covers what does not change in a machine's life: its id, size, zone and addresses.
	factsTTL = 4 * time.Minute
	// missTTL is how long "not in the list" is believed.
	missTTL = 15 * time.Second
	// goneTTL is how long the answer that a whole scope does not exist counts as fresh.
	goneTTL = 2 * time.Second
	// relistPerMachine spaces the lists of a big scope, so that a wave of new Nodes shares a few.
	relistPerMachine = 5 * time.Millisecond
	// numberDigits is the length of the base-36 instance number that ends a Uniform computer name.
	numberDigits = 6
)

// Inventory finds the machines behind Nodes. It lists a whole scope at a time, so that its calls
// grow with scale sets and pages, not with Nodes.
type Inventory struct {
	client *client.Client
	config *config.Config

	machines  cache[Scope, map[string]Machine]
	single    cache[string, Machine]
	addresses cache[Scope, stampedBook]
	prefixes  cache[Scope, map[string][]string]
}

// stampedBook holds addresses with the machines that were known when they were read, so that a
// machine is not given those of a predecessor with the same name.
type stampedBook struct {
	addressBook
	machines map[string]Machine
}

// NewInventory returns an empty inventory.
func NewInventory(c *client.Client, cfg *config.Config) *Inventory {
	return &Inventory{client: c, config: cfg}
}

// Find returns a managed Node's machine. It looks where the provider id says, or else by the
// Node's name in the resource group of its label, or else of the configuration.
func (inv *Inventory) Find(ctx context.Context, node *corev1.Node) (Machine, error) {
	m, err := inv.find(ctx, node, time.Now().Add(-factsTTL))
	if err != nil {
		return inv.find(ctx, node, latest(registered(node), time.Now().Add(-missTTL)))
	}
	if !sameUUID(m.UUID, node.Status.NodeInfo.SystemUUID) { // The list may be of a predecessor with this name.
		return inv.find(ctx, node, registered(node))
	}
	return m, nil
}

// registered is a moment after the Node was made. Its timestamp is cut to whole seconds.
func registered(node *corev1.Node) time.Time {
	if after := node.CreationTimestamp.Add(time.Second); after.Before(time.Now()) {
		return after
	}
	return time.Now()
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// sameUUID compares only the last two fields: firmware swaps the bytes of the first three.
func sameUUID(machine, node string) bool {
	const tail = len("0000-000000000000")
	return len(machine) < tail || len(node) < tail || strings.EqualFold(machine[len(machine)-tail:], node[len(node)-tail:])
}

func (inv *Inventory) find(ctx context.Context, node *corev1.Node, since time.Time) (Machine, error) {
	if node.Spec.ProviderID == "" {
		group := cmp.Or(node.Labels[ResourceGroupLabel], inv.config.ResourceGroup)
		return inv.findByName(ctx, Scope{Subscription: inv.client.Subscription, ResourceGroup: group}, node.Name, since)
	}
	id, err := Parse(node.Spec.ProviderID)
	if err != nil {
		return Machine{}, err
	}
	list := inv.list(ctx, id.Scope, since)
	if m, ok := list.value[id.Key()]; ok {
		return m, nil
	}
	return Machine{}, cmp.Or(list.err, fmt.Errorf("machine %s of %s is %w", id.Name, id.Scope, ErrNotListed))
}

func (inv *Inventory) findByName(ctx context.Context, group Scope, name string, since time.Time) (Machine, error) {
	host, _, _ := strings.Cut(name, ".")
	sets := inv.prefixes.get(group.Lower(), since, func(reading[map[string][]string]) (map[string][]string, error) {
		sets, err := ListSets(ctx, inv.client, group.ResourceGroup)
		return uniformByPrefix(sets), err
	})
	if sets.err != nil {
		return Machine{}, sets.err
	}
	for _, set := range slices.Concat(sets.value[host[:max(len(host)-numberDigits, 0)]], []string{""}) {
		list := inv.list(ctx, Scope{group.Subscription, group.ResourceGroup, set}, since)
		if list.err != nil {
			return Machine{}, list.err
		}
		var matches []Machine
		for _, m := range list.value {
			if set == "" && strings.EqualFold(m.ID.Name, name) {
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
			return Machine{}, fmt.Errorf("%d machines of %s have the computer name %s: give the kubelet --provider-id", len(matches), group, host)
		}
	}
	return Machine{}, fmt.Errorf("machine %s of %s is %w; a Node from elsewhere needs the label %s or %s=false",
		name, group, ErrNotListed, ResourceGroupLabel, ManagedLabel)
}

func uniformByPrefix(sets []*armcompute.VirtualMachineScaleSet) map[string][]string {
	names := map[string][]string{}
	for _, set := range sets {
		if !Flexible(set) {
			os := client.Value(client.Value(client.Value(set.Properties).VirtualMachineProfile).OSProfile)
			prefix := strings.ToLower(client.Value(os.ComputerNamePrefix))
			names[prefix] = append(names[prefix], client.Value(set.Name))
		}
	}
	return names
}

func (inv *Inventory) list(ctx context.Context, scope Scope, since time.Time) reading[map[string]Machine] {
	return inv.machines.get(scope.Lower(), since, func(previous reading[map[string]Machine]) (map[string]Machine, error) {
		if err := client.Sleep(ctx, time.Until(previous.began.Add(time.Duration(len(previous.value))*relistPerMachine))); err != nil {
			return nil, err
		}
		machines, err := inv.readScope(ctx, scope)
		byKey := make(map[string]Machine, len(machines))
		for _, m := range machines {
			byKey[m.ID.Key()] = m
		}
		return byKey, err
	})
}

// readScope may return a machine twice; the later copy has its instance view.
func (inv *Inventory) readScope(ctx context.Context, scope Scope) ([]Machine, error) {
	c, err := inv.client.In(scope.Subscription)
	if err != nil {
		return nil, err
	}
	if scope.Set != "" {
		return ListUniform(ctx, c, scope)
	}
	machines, err := listGroup(ctx, c, scope.ResourceGroup, nil)
	viewed := map[string]bool{"": true}
	for _, m := range machines {
		if set := strings.ToLower(m.FlexibleSet); !viewed[set] {
			viewed[set] = true
			members, err := ListFlexible(ctx, c, scope.ResourceGroup, m.FlexibleSet)
			if err != nil {
				return nil, err
			}
			machines = append(machines, members...)
		}
	}
	return machines, err
}

// WithView fills in the power state and fault domain, which Azure lists only for scale sets.
func (inv *Inventory) WithView(ctx context.Context, m Machine) (Machine, error) {
	if m.HasView {
		return m, nil
	}
	got := inv.single.get(m.ID.Key()+m.UUID, time.Now().Add(-inv.config.PowerStateTTL()), func(reading[Machine]) (Machine, error) {
		return Get(ctx, inv.client, m.ID)
	})
	return got.value, got.err
}

// Addresses returns a machine's addresses, of which at least one is private.
func (inv *Inventory) Addresses(ctx context.Context, m Machine) (Addresses, error) {
	c, err := inv.client.In(m.ID.Subscription)
	if err != nil {
		return Addresses{}, err
	}
	scope := m.ID.holding(m.Interface)
	machines := inv.list(ctx, m.ID.Scope, time.Time{})
	read := func(since time.Time) reading[stampedBook] {
		return inv.addresses.get(scope, since, func(reading[stampedBook]) (stampedBook, error) {
			book, err := readAddresses(ctx, c, scope)
			return stampedBook{book, machines.value}, err
		})
	}
	key, book := strings.ToLower(m.Interface), read(time.Now().Add(-factsTTL))
	if book.value.machines[m.ID.Key()].UUID != m.UUID || len(book.value.addressBook[key].Private) == 0 {
		book = read(latest(machines.began, time.Now().Add(-missTTL)))
	}
	if addresses := book.value.addressBook[key]; len(addresses.Private) > 0 || book.err != nil {
		return addresses, book.err
	}
	return Addresses{}, fmt.Errorf("the address of machine %s of %s is %w", m.ID.Name, m.ID.Scope, ErrNotListed)
}

// State returns a Node's machine as it was a few seconds ago at most. It reports the machine gone
// only if Azure has just said so, in answer to a question about the id in the Node's spec.
func (inv *Inventory) State(ctx context.Context, node *corev1.Node) (m Machine, gone bool, err error) {
	since := time.Now().Add(-inv.config.PowerStateTTL())
	m, err = inv.find(ctx, node, since)
	// Without a provider id, the name or the label might be what is wrong.
	if node.Spec.ProviderID == "" || err == nil && m.Provisioning != "deleting" {
		return m, false, err
	}
	id, bad := Parse(node.Spec.ProviderID)
	if bad != nil {
		return Machine{}, false, bad
	}
	switch list := inv.list(ctx, id.Scope, since); {
	case client.IsNotFound(list.err):
		// One answer about a deleted scale set or resource group serves all of its Nodes.
		if client.IsNotFound(inv.list(ctx, id.Scope, latest(registered(node), time.Now().Add(-goneTTL))).err) {
			return Machine{}, true, nil
		}
	case list.err != nil:
		return Machine{}, false, list.err
	}
	m, err = Get(ctx, inv.client, id)
	if client.IsNotFound(err) {
		return Machine{}, true, nil
	}
	return m, err == nil && id.Set == "" && m.Provisioning == "deleting", err
}
