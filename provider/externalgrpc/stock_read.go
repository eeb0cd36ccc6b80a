package externalgrpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/externalgrpc/stockpb"
	"github.com/davit/davit/provider/internal/kit"
)

// stockClient speaks Cluster Autoscaler's protocol. A quiet refresh costs two calls, and two more
// for each group.
type stockClient struct {
	api      stockpb.CloudProviderClient
	defaults provider.Settings
	notices  kit.Notices
	now      func() time.Time
	listing  kit.Fresh[struct{}, []provider.Group]
	gpuLabel detail[string]

	mu     sync.Mutex
	memory map[string]*groupMemory
}

func (c *stockClient) Groups(ctx context.Context) ([]provider.Group, error) {
	listed, err := c.list(ctx)
	if err != nil {
		return nil, err
	}
	p := &pass{notices: &c.notices}
	p.rereads.Store(int64(max(4, len(listed)/5)))
	groups := readEach(listed, func(g provider.Group) (provider.Group, error) { return c.read(ctx, p, g) })
	// Without the label, nodes with GPUs are still known by their resources.
	_, _ = recall(ctx, p, &c.gpuLabel, "", "GPU label", func() (string, error) {
		reply, err := c.api.GPULabel(ctx, &stockpb.GPULabelRequest{})
		return clip(reply.GetLabel()), err
	})
	return groups, nil
}

func (c *stockClient) Group(ctx context.Context, id string) (provider.Group, error) {
	g, err := c.find(ctx, id)
	if err != nil {
		return provider.Group{}, err
	}
	return c.read(ctx, &pass{notices: &c.notices}, g)
}

func (c *stockClient) GroupOf(ctx context.Context, node provider.Node) (string, error) {
	return c.groupOf(ctx, stockNode(node))
}

func (c *stockClient) groupOf(ctx context.Context, node *stockpb.Node) (string, error) {
	reply, err := c.api.NodeGroupForNode(ctx, &stockpb.NodeGroupForNodeRequest{Node: node})
	return reply.GetGroup().GetId(), err
}

// list returns each group's id and limits. Servers answer from a cache until told to refresh.
func (c *stockClient) list(ctx context.Context) ([]provider.Group, error) {
	listing := c.listing.Since(ctx, struct{}{}, time.Now(), func(kit.Reading[[]provider.Group]) ([]provider.Group, error) {
		if _, err := c.api.Refresh(ctx, &stockpb.RefreshRequest{}); err != nil && !unimplemented(err) {
			return nil, err
		}
		reply, err := c.api.NodeGroups(ctx, &stockpb.NodeGroupsRequest{})
		if err != nil {
			return nil, err
		}
		groups := make([]provider.Group, min(len(reply.GetGroups()), maxGroups+1))
		for i := range groups {
			g := reply.GetGroups()[i]
			groups[i] = provider.Group{ID: g.GetId(), Min: int(g.GetMinSize()), Max: int(g.GetMaxSize())}
		}
		if groups, err = screenListing(groups); err == nil {
			c.forgetAllBut(groups)
		}
		return groups, err
	})
	return listing.Value, listing.Err
}

func (c *stockClient) find(ctx context.Context, id string) (provider.Group, error) {
	listed, err := c.list(ctx)
	if err != nil {
		return provider.Group{}, err
	}
	return pick(listed, id)
}

func pick(groups []provider.Group, id string) (provider.Group, error) {
	i := slices.IndexFunc(groups, func(g provider.Group) bool { return g.ID == id })
	if i < 0 {
		return provider.Group{}, fmt.Errorf("%w: there is no group %q", provider.ErrRefused, id)
	}
	return groups[i], groups[i].Err
}

func (c *stockClient) remembered(id string) *groupMemory {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.memory[id] == nil {
		m := &groupMemory{}
		m.template.Now, m.options.Now, m.price.Now = c.now, c.now, c.now
		c.memory[id] = m
	}
	return c.memory[id]
}

func (c *stockClient) forgetAllBut(groups []provider.Group) {
	listed := make(map[string]bool, len(groups))
	for _, g := range groups {
		listed[g.ID] = true
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.memory, func(id string, _ *groupMemory) bool { return !listed[id] })
}

func (c *stockClient) read(ctx context.Context, p *pass, g provider.Group) (provider.Group, error) {
	if err := c.readSize(ctx, &g); err != nil {
		return g, err
	}
	c.replaceUnnamed(&g)
	return g, c.readDetails(ctx, p, &g)
}

// replaceUnnamed deals with machines that have no id: some servers take it from the Node, and have
// none until that registers. One on order becomes unfilled capacity. One that runs cannot be
// withdrawn, so a placeholder holds its share of the target, as a machine still on its way.
func (c *stockClient) replaceUnnamed(g *provider.Group) {
	var failure *provider.Failure
	running := count(g.Instances, provider.Running)
	g.Instances = slices.DeleteFunc(g.Instances, func(i provider.Instance) bool {
		if i.ID == "" {
			failure = cmp.Or(failure, i.Failure)
			c.notices.Warn("the provider lists a machine with no id of its own; it counts towards the target, and cannot be removed", "group", g.ID)
		}
		return i.ID == ""
	})
	// Numbered from the top, a later order's placeholder does not inherit an earlier one's age.
	for n := range min(running-count(g.Instances, provider.Running), unfilled(*g)) {
		id := fmt.Sprintf("%s%s/%d", unnamedScheme, g.ID, g.Target-n)
		g.Instances = append(g.Instances, provider.Instance{ID: id, State: provider.Creating})
	}
	if unfilled(*g) > 0 {
		g.Failure = failure
	}
}

// readSize fills in the instances and the target. They take two calls, and a resize may fall between
// them. The pair is trusted if it adds up, or if the target was the same before the instances were
// read: so an idle group never needs a third call.
func (c *stockClient) readSize(ctx context.Context, g *provider.Group) (err error) {
	const attempts = 4
	memory := c.remembered(g.ID)
	before := memory.target.Load()
	for range attempts {
		if g.Instances, err = c.instances(ctx, g.ID); err != nil {
			return err
		}
		memory.removed.mark(g.Instances, c.now())
		if g.Target, err = c.target(ctx, g.ID); err != nil {
			return err
		}
		if err := screenSize(g); err != nil {
			return err
		}
		settled := unfilled(*g) == 0 || before != nil && *before == g.Target
		before = new(g.Target)
		memory.target.Store(before)
		if settled {
			return nil
		}
	}
	return errors.New("the target kept changing while the group was read")
}

// unfilled is the part of the target that no instance stands for.
func unfilled(g provider.Group) int {
	return g.Target - len(g.Instances) + count(g.Instances, provider.Deleting)
}

func count(instances []provider.Instance, state provider.State) (n int) {
	for _, instance := range instances {
		if instance.State == state {
			n++
		}
	}
	return n
}

func (c *stockClient) target(ctx context.Context, id string) (int, error) {
	reply, err := c.api.NodeGroupTargetSize(ctx, &stockpb.NodeGroupTargetSizeRequest{Id: id})
	return int(reply.GetTargetSize()), err
}

// instances leaves the id empty on an entry that repeats another's.
func (c *stockClient) instances(ctx context.Context, id string) ([]provider.Instance, error) {
	reply, err := c.api.NodeGroupNodes(ctx, &stockpb.NodeGroupNodesRequest{Id: id})
	if err != nil {
		return nil, err
	}
	instances := make([]provider.Instance, len(reply.GetInstances()))
	taken := make(map[string]bool, len(instances))
	for i, sent := range reply.GetInstances() {
		instance := &instances[i]
		if id := sent.GetId(); !taken[id] {
			instance.ID, taken[id] = id, true
		}
		switch sent.GetStatus().GetState() {
		case stockpb.InstanceState_INSTANCE_STATE_DELETING:
			instance.State = provider.Deleting
		case stockpb.InstanceState_INSTANCE_STATE_CREATING:
			instance.State = provider.Creating
			if e := sent.GetStatus().GetError(); e.GetCode() != "" {
				instance.Failure = newFailure(e.GetCode(), e.GetMessage(), e.GetClass() == stockpb.ErrorClass_ERROR_CLASS_OUT_OF_RESOURCES)
			}
		default:
			instance.State = provider.Running
		}
	}
	return instances, nil
}

func stockNode(node provider.Node) *stockpb.Node {
	return &stockpb.Node{Name: node.Name, ProviderId: node.ProviderID, Labels: node.Labels, Annotations: node.Annotations}
}
