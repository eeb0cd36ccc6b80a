package vm

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/provider/azure/internal/client"
	"github.com/davit/davit/provider/azure/internal/config"
	"github.com/davit/davit/provider/internal/kit"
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
)

// Inventory finds the machines behind Nodes. It lists a whole scope at a time, so that its calls
// grow with scale sets and pages, not with Nodes.
type Inventory struct {
	client *client.Client
	config *config.Config

	machines  kit.Fresh[Scope, map[string]Machine]
	single    kit.Fresh[string, Machine]
	addresses kit.Fresh[Scope, stampedBook]
	sets      kit.Fresh[string, []namingSet] // by lower-case resource group, or "" for all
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

// Find returns a managed Node's machine. It looks where the provider id says, or else by the Node's name.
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

const uuidTail = len("0000-000000000000")

// sameUUID compares only the last two fields: firmware swaps the bytes of the first three.
func sameUUID(machine, node string) bool {
	return len(machine) < uuidTail || len(node) < uuidTail || strings.EqualFold(machine[len(machine)-uuidTail:], node[len(node)-uuidTail:])
}

func (inv *Inventory) find(ctx context.Context, node *corev1.Node, since time.Time) (Machine, error) {
	if node.Spec.ProviderID == "" {
		return inv.findByName(ctx, node, since)
	}
	id, err := Parse(node.Spec.ProviderID)
	if err != nil {
		return Machine{}, err
	}
	list := inv.list(ctx, id.Scope, since)
	if m, ok := list.Value[id.Key()]; ok {
		return m, nil
	}
	return Machine{}, cmp.Or(list.Err, fmt.Errorf("machine %s of %s is %w", id.Name, id.Scope, ErrNotListed))
}

func (inv *Inventory) list(ctx context.Context, scope Scope, since time.Time) kit.Reading[map[string]Machine] {
	return inv.machines.Since(ctx, scope.Lower(), since, func(previous kit.Reading[map[string]Machine]) (map[string]Machine, error) {
		if err := client.Sleep(ctx, time.Until(previous.Began.Add(time.Duration(len(previous.Value))*relistPerMachine))); err != nil {
			return nil, err
		}
		machines, err := inv.readScope(ctx, scope)
		return ByKey(machines), err
	})
}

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
			if err := addViews(ctx, c, scope.ResourceGroup, m.FlexibleSet, machines); err != nil {
				return nil, err
			}
		}
	}
	return machines, err
}

// WithView fills in the power state and fault domain, which Azure lists only for scale sets.
func (inv *Inventory) WithView(ctx context.Context, m Machine) (Machine, error) {
	if m.HasView {
		return m, nil
	}
	got := inv.single.Since(ctx, m.ID.Key()+m.UUID, time.Now().Add(-inv.config.PowerStateTTL()), func(kit.Reading[Machine]) (Machine, error) {
		return Get(ctx, inv.client, m.ID)
	})
	return got.Value, got.Err
}

// Addresses returns a machine's addresses, of which at least one is private.
func (inv *Inventory) Addresses(ctx context.Context, m Machine) (Addresses, error) {
	c, err := inv.client.In(m.ID.Subscription)
	if err != nil {
		return Addresses{}, err
	}
	scope := m.ID.holding(m.Interface)
	machines := inv.list(ctx, m.ID.Scope, time.Time{})
	read := func(since time.Time) kit.Reading[stampedBook] {
		return inv.addresses.Since(ctx, scope, since, func(kit.Reading[stampedBook]) (stampedBook, error) {
			book, err := readAddresses(ctx, c, scope)
			return stampedBook{book, machines.Value}, err
		})
	}
	key, book := strings.ToLower(m.Interface), read(time.Now().Add(-factsTTL))
	if book.Value.machines[m.ID.Key()].UUID != m.UUID || len(book.Value.addressBook[key].Private) == 0 {
		book = read(latest(machines.Began, time.Now().Add(-missTTL)))
	}
	if addresses := book.Value.addressBook[key]; len(addresses.Private) > 0 || book.Err != nil {
		return addresses, book.Err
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
	case client.IsNotFound(list.Err):
		// One answer about a deleted scale set or resource group serves all of its Nodes.
		if client.IsNotFound(inv.list(ctx, id.Scope, latest(registered(node), time.Now().Add(-goneTTL))).Err) {
			return Machine{}, true, nil
		}
	case list.Err != nil:
		return Machine{}, false, list.Err
	}
	m, err = Get(ctx, inv.client, id)
	if client.IsNotFound(err) {
		return Machine{}, true, nil
	}
	return m, err == nil && id.Set == "" && m.Provisioning == "deleting", err
}
