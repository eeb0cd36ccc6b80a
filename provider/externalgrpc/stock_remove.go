package externalgrpc

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/externalgrpc/stockpb"
)

// standInReason is the annotation on a node that stands in for an instance with no Node.
const standInReason = "k8s.io/cluster-autoscaler/fake-node-reason"

// VetoRemoval keeps a machine that the server does not own: being on a group's list is not enough.
func (c *stockClient) VetoRemoval(ctx context.Context, id string, node provider.Node) (string, error) {
	g, err := c.find(ctx, id)
	m := provider.Machine{ID: node.ProviderID, Node: &node}
	if err == nil && node.Name == "" {
		m.Node = nil
		g.Instances, err = c.instances(ctx, id)
	}
	if err != nil {
		return "", err
	}
	owner, err := c.groupOf(ctx, deletionNode(m, byID(g.Instances)[m.ID]))
	if err != nil {
		return "", err
	}
	return disowned(id, owner), nil
}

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
		listed     = byID(g.Instances)
		nodes      []*stockpb.Node
		running    []string
		registered bool
		asked      = map[string]bool{}
		removed    = &c.remembered(id).removed
	)
	for _, m := range machines {
		instance, present := listed[m.ID]
		node := deletionNode(m, instance)
		key := cmp.Or(m.ID, "node "+node.GetName())
		if asked[key] || instance.State == provider.Deleting || !present && removed.has(key) {
			continue
		}
		asked[key] = true
		if present, err = c.owns(ctx, g, m, node, present); err != nil {
			return err
		}
		if present {
			nodes, registered = append(nodes, node), registered || m.Node != nil
			if instance.State == provider.Running {
				running = append(running, key)
			}
		}
	}
	if len(nodes) == 0 {
		return nil
	}
	if registered && g.Target-len(nodes) < g.Min {
		return fmt.Errorf("%w: removing %d of %d would go below the minimum of %d", provider.ErrRefused, len(nodes), g.Target, g.Min)
	}
	if _, err := c.api.NodeGroupDeleteNodes(ctx, &stockpb.NodeGroupDeleteNodesRequest{Id: id, Nodes: nodes}); err != nil {
		return writeError(err)
	}
	removed.add(running, c.now())
	return nil
}

// owns asks whether a machine is there to be deleted. One that is not listed is either gone, or
// known to the server only by its Node.
func (c *stockClient) owns(ctx context.Context, g provider.Group, m provider.Machine, node *stockpb.Node, listed bool) (bool, error) {
	owner, err := c.groupOf(ctx, node)
	switch {
	case err != nil && (listed || m.Node != nil):
		return false, throttled(err)
	case owner != g.ID && (listed || owner != ""):
		return false, fmt.Errorf("%w: machine %q must stay: %s", provider.ErrRefused, m.ID, disowned(g.ID, owner))
	}
	return listed || owner == g.ID && m.Node != nil && g.Target > 0, nil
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

// removals are the running machines whose deletion the server accepted lately. Many servers go on
// listing them as running, and would lower the target again if asked twice.
type removals struct {
	mu     sync.Mutex
	recent map[string]*removal
}

type removal struct {
	until time.Time
	// left is set once the machine is off the list. If its id comes back, that is a new machine.
	left bool
}

func (r *removals) add(ids []string, now time.Time) {
	const memory = 10 * time.Minute
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.recent == nil {
		r.recent = map[string]*removal{}
	}
	for _, id := range ids {
		r.recent[id] = &removal{until: now.Add(memory)}
	}
}

func (r *removals) has(id string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.recent[id] != nil
}

// mark shows the removed machines as Deleting.
func (r *removals) mark(instances []provider.Instance, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.recent, func(_ string, removal *removal) bool { return now.After(removal.until) })
	if len(r.recent) == 0 {
		return
	}
	listed := map[string]bool{}
	for i, instance := range instances {
		switch removal := r.recent[instance.ID]; {
		case removal == nil:
		case removal.left || instance.State == provider.Creating:
			delete(r.recent, instance.ID)
		default:
			instances[i].State, listed[instance.ID] = provider.Deleting, true
		}
	}
	for id, removal := range r.recent {
		removal.left = !listed[id]
	}
}
