package externalgrpc

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/externalgrpc/stockpb"
)

const (
	// standInReason is the annotation on a node that stands in for an instance with no Node.
	standInReason = "k8s.io/cluster-autoscaler/fake-node-reason"
	// unnamedScheme begins the id that the client gives to a running machine that has none.
	unnamedScheme = "davit-unnamed://"
)

// VetoRemoval keeps a machine that the server does not own: being on a group's list is not enough.
func (c *stockClient) VetoRemoval(ctx context.Context, id string, node provider.Node) (string, error) {
	if isUnnamed(node.ProviderID) {
		return "the server lists it with no id of its own", nil
	}
	m := provider.Machine{ID: node.ProviderID, Node: &node}
	var instance provider.Instance
	if node.Name == "" {
		instances, err := c.instances(ctx, id)
		m.Node, instance = nil, byID(instances)[m.ID]
		// Remove has a way to take back whatever does not run yet.
		if err != nil || instance.State == provider.Creating {
			return "", err
		}
	}
	if _, err := c.find(ctx, id); err != nil {
		return "", err
	}
	owner, err := c.groupOf(ctx, deletionNode(m, instance))
	switch {
	case unimplemented(err):
		return "", nil
	case err != nil:
		return "", err
	}
	return disowned(id, owner), nil
}

func isUnnamed(id string) bool { return strings.HasPrefix(id, unnamedScheme) }

// disowned says why a machine is not the group's, or returns "".
func disowned(group, owner string) string {
	switch owner {
	case group:
		return ""
	case "":
		return "the server says that it is in no group"
	}
	return fmt.Sprintf("the server says that it is in group %q", clip(owner))
}

func byID(instances []provider.Instance) map[string]provider.Instance {
	listed := make(map[string]provider.Instance, len(instances))
	for _, instance := range instances {
		listed[instance.ID] = instance
	}
	delete(listed, "")
	return listed
}

func (c *stockClient) Remove(ctx context.Context, id string, machines []provider.Machine) error {
	g, err := c.sized(ctx, id)
	if err != nil {
		return err
	}
	var (
		listed      = byID(g.Instances)
		nodes       []*stockpb.Node
		running     []string
		withdrawals int
		registered  bool
		asked       = map[string]bool{}
		removed     = &c.remembered(id).removed
	)
	for _, m := range machines {
		instance, present := listed[m.ID]
		node := deletionNode(m, instance)
		key := cmp.Or(m.ID, "node "+node.GetName())
		if asked[key] || isUnnamed(m.ID) || instance.State == provider.Deleting || !present && removed.has(key) {
			continue
		}
		asked[key] = true
		switch how, err := c.disposalOf(ctx, g, m, instance); {
		case err != nil:
			return err
		case how == byWithdrawal:
			withdrawals++
		case how == byDeletion:
			nodes, registered = append(nodes, node), registered || m.Node != nil
			if instance.State == provider.Running {
				running = append(running, key)
			}
		}
	}
	left := g.Target - len(nodes)
	if registered && left-withdrawals < g.Min {
		return fmt.Errorf("%w: removing %d of %d would go below the minimum of %d", provider.ErrRefused, len(nodes)+withdrawals, g.Target, g.Min)
	}
	if withdrawals > 0 && unfilled(g) < 0 {
		return fmt.Errorf("%w: the server lists more machines than its target, so these may be withdrawn already", provider.ErrRefused)
	}
	if len(nodes) > 0 {
		if _, err := c.api.NodeGroupDeleteNodes(ctx, &stockpb.NodeGroupDeleteNodesRequest{Id: id, Nodes: nodes}); err != nil {
			return writeError(err)
		}
		removed.add(running, c.now())
	}
	if withdrawals == 0 {
		return nil
	}
	err = c.Withdraw(ctx, id, left, left-withdrawals)
	if err != nil && len(nodes) > 0 {
		// Wrapped, the cause could promise that nothing was written.
		return fmt.Errorf("%d machines were deleted, but %d more not withdrawn: %s", len(nodes), withdrawals, err.Error())
	}
	return err
}

// disposal is how a machine leaves its group.
type disposal int

const (
	alreadyGone disposal = iota
	byDeletion
	byWithdrawal
)

// disposalOf asks whether a machine is there to be deleted. One that is not listed, and so has no
// instance, is either gone or known to the server only by its Node. A server that goes by names or
// labels cannot own a machine that has no Node: as in Cluster Autoscaler, a failed launch is deleted
// unasked, and any other order is withdrawn.
func (c *stockClient) disposalOf(ctx context.Context, g provider.Group, m provider.Machine, instance provider.Instance) (disposal, error) {
	listed, onOrder := instance.ID != "", m.Node == nil && instance.State == provider.Creating
	if onOrder && instance.Failure != nil {
		return byDeletion, nil
	}
	owner, err := c.groupOf(ctx, deletionNode(m, instance))
	switch {
	case listed && (owner == g.ID || unimplemented(err)):
		return byDeletion, nil
	case onOrder && owner == "" && !unanswered(err):
		return byWithdrawal, nil
	case err != nil && !unimplemented(err) && (listed || m.Node != nil):
		return 0, throttled(err)
	case owner != g.ID && (listed || owner != ""):
		return 0, fmt.Errorf("%w: machine %q must stay: %s", provider.ErrRefused, m.ID, disowned(g.ID, owner))
	case owner == g.ID && m.Node != nil && g.Target > 0:
		return byDeletion, nil
	}
	return alreadyGone, nil
}

// deletionNode describes a machine as Cluster Autoscaler does, with a stand-in if it has no Node.
func deletionNode(m provider.Machine, instance provider.Instance) *stockpb.Node {
	if m.Node != nil {
		return stockNode(*m.Node)
	}
	reason := "unregistered"
	if instance.Failure != nil {
		reason = "create-error"
	}
	return &stockpb.Node{Name: m.ID, ProviderId: m.ID, Annotations: map[string]string{standInReason: reason}}
}
