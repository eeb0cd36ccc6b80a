package externalgrpc

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/externalgrpc/stockpb"
)

// change gives a write a fresh read of its group.
func (s *stockServer) change(ctx context.Context, id string, write func(provider.Group) error) error {
	return statusOf(s.write(ctx, id, func() error {
		g, err := s.group(ctx, id)
		if err != nil {
			return err
		}
		return write(g)
	}))
}

func (s *stockServer) NodeGroupIncreaseSize(ctx context.Context, r *stockpb.NodeGroupIncreaseSizeRequest) (*stockpb.NodeGroupIncreaseSizeResponse, error) {
	if r.GetDelta() <= 0 {
		return nil, status.Errorf(codes.InvalidArgument, "the delta must be positive, not %d", r.GetDelta())
	}
	return &stockpb.NodeGroupIncreaseSizeResponse{}, s.change(ctx, r.GetId(), func(g provider.Group) error {
		return s.provider.Grow(ctx, g.ID, g.Target, g.Target+int(r.GetDelta()))
	})
}

func (s *stockServer) NodeGroupDecreaseTargetSize(ctx context.Context, r *stockpb.NodeGroupDecreaseTargetSizeRequest) (*stockpb.NodeGroupDecreaseTargetSizeResponse, error) {
	if r.GetDelta() >= 0 {
		return nil, status.Errorf(codes.InvalidArgument, "the delta must be negative, not %d", r.GetDelta())
	}
	return &stockpb.NodeGroupDecreaseTargetSizeResponse{}, s.change(ctx, r.GetId(), func(g provider.Group) error {
		return s.provider.Withdraw(ctx, g.ID, g.Target, g.Target+int(r.GetDelta()))
	})
}

func (s *stockServer) NodeGroupDeleteNodes(ctx context.Context, r *stockpb.NodeGroupDeleteNodesRequest) (*stockpb.NodeGroupDeleteNodesResponse, error) {
	return &stockpb.NodeGroupDeleteNodesResponse{}, s.change(ctx, r.GetId(), func(g provider.Group) error {
		var machines []provider.Machine
		unfilled := placeholders(g)
		kept := len(unfilled)
		for _, sent := range r.GetNodes() {
			if strings.HasPrefix(sent.GetProviderId(), unfilledScheme) {
				unfilled = slices.DeleteFunc(unfilled, func(i provider.Instance) bool { return i.ID == sent.GetProviderId() })
				continue
			}
			m, err := s.machineOf(ctx, g, decodeNode(sent))
			if err != nil {
				return err
			}
			machines = append(machines, m)
		}
		if withdrawn := kept - len(unfilled); withdrawn > 0 {
			if err := s.provider.Withdraw(ctx, g.ID, g.Target, g.Target-withdrawn); err != nil {
				return err
			}
		}
		if len(machines) == 0 {
			return nil
		}
		return s.provider.Remove(ctx, g.ID, machines)
	})
}

// machineOf returns the machine that a node stands for, unless that must stay.
func (s *stockServer) machineOf(ctx context.Context, g provider.Group, node provider.Node) (provider.Machine, error) {
	if g.NoRemoval != "" {
		return provider.Machine{}, fmt.Errorf("%w: %s", provider.ErrRefused, g.NoRemoval)
	}
	m := provider.Machine{ID: s.instanceID(node), Node: &node}
	if isStandIn(node) {
		m = provider.Machine{ID: s.spellings.instanceID(node.ProviderID)}
		if m.ID == node.ProviderID && s.spellings.has(m.ID) {
			return m, fmt.Errorf("%w: instance %q has registered under another form of its id", provider.ErrRefused, m.ID)
		}
	}
	return m, s.removable(ctx, g.ID, m)
}
