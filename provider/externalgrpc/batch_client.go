package externalgrpc

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/externalgrpc/batchpb"
)

// batchClient speaks davit's own protocol. A refresh costs one call.
type batchClient struct {
	api       batchpb.ProviderServiceClient
	now       func() time.Time
	labels    atomic.Pointer[provider.Labels] // nil until a listing succeeds
	spellings spellings
}

func (c *batchClient) Groups(ctx context.Context) ([]provider.Group, error) {
	groups, err := c.list(ctx, false)
	if malformed(err) {
		// One group may be to blame, and it must not stop the others.
		if groups, err = c.list(ctx, true); err == nil {
			groups = readEach(groups, func(g provider.Group) (provider.Group, error) { return c.Group(ctx, g.ID) })
		}
	}
	if err == nil {
		c.spellings.prune(c.now())
	}
	return groups, err
}

func (c *batchClient) list(ctx context.Context, idsOnly bool) ([]provider.Group, error) {
	reply, err := c.api.ListGroups(ctx, &batchpb.ListGroupsRequest{IdsOnly: idsOnly}, grpc.MaxCallRecvMsgSize(maxListingBytes))
	if err != nil {
		return nil, err
	}
	c.labels.Store(&provider.Labels{GPU: reply.GetGpuLabel(), BalancingIgnored: reply.GetBalancingIgnoredLabels()})
	groups := make([]provider.Group, min(len(reply.GetGroups()), maxGroups+1))
	for i := range groups {
		groups[i] = decodeGroup(reply.GetGroups()[i])
		c.spellings.apply(groups[i].Instances, c.now())
	}
	return screenListing(groups)
}

func (c *batchClient) Group(ctx context.Context, id string) (provider.Group, error) {
	reply, err := c.api.GetGroup(ctx, &batchpb.GetGroupRequest{Id: id})
	if err != nil {
		return provider.Group{}, err
	}
	g := decodeGroup(reply.GetGroup())
	if g.ID != id {
		return provider.Group{}, malformedf("asked for group %q, and got %q", id, g.ID)
	}
	c.spellings.apply(g.Instances, c.now())
	return g, g.Err
}

func (c *batchClient) Grow(ctx context.Context, group string, from, to int) error {
	reply, err := c.api.Grow(ctx, &batchpb.GrowRequest{Group: group, From: int32(from), To: int32(to)})
	return outcome(reply.GetRejection(), err)
}

func (c *batchClient) Withdraw(ctx context.Context, group string, from, to int) error {
	reply, err := c.api.Withdraw(ctx, &batchpb.WithdrawRequest{Group: group, From: int32(from), To: int32(to)})
	return outcome(reply.GetRejection(), err)
}

func (c *batchClient) Remove(ctx context.Context, group string, machines []provider.Machine) error {
	request := &batchpb.RemoveRequest{Group: group}
	for _, m := range machines {
		machine := &batchpb.Machine{Id: c.spellings.instanceID(m.ID)}
		if m.Node != nil {
			machine.Node = encodeNode(*m.Node)
		}
		request.Machines = append(request.Machines, machine)
	}
	reply, err := c.api.Remove(ctx, request)
	return outcome(reply.GetRejection(), err)
}

func (c *batchClient) GroupOf(ctx context.Context, node provider.Node) (string, error) {
	reply, err := c.api.ResolveNode(ctx, &batchpb.ResolveNodeRequest{Node: encodeNode(node)})
	if c.lacksOnly(err) {
		return "", nil
	}
	c.spellings.learn(reply.GetInstanceId(), node.ProviderID, c.now())
	return reply.GetGroup(), err
}

func (c *batchClient) VetoRemoval(ctx context.Context, group string, node provider.Node) (string, error) {
	// The call is for Nodes. A server that has listed groups keeps any other machine by rejecting Remove.
	if node.Name == "" && c.labels.Load() != nil {
		return "", nil
	}
	reply, err := c.api.VetoRemoval(ctx, &batchpb.VetoRemovalRequest{Group: group, Node: encodeNode(node)})
	if c.lacksOnly(err) {
		return "", nil
	}
	return clip(reply.GetReason()), err
}

// lacksOnly recognises the absence of an optional call from a server that lists groups, which is no
// cause to fall back.
func (c *batchClient) lacksOnly(err error) bool { return unimplemented(err) && c.labels.Load() != nil }

func (c *batchClient) Watch(ctx context.Context, changed func()) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.api.Watch(ctx, &batchpb.WatchRequest{})
	for err == nil {
		if _, err = stream.Recv(); err == nil {
			changed()
		}
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case unimplemented(err):
		return errors.ErrUnsupported
	}
	return fmt.Errorf("the stream of changes broke: %w", err)
}
