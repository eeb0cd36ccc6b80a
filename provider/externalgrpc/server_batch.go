package externalgrpc

import (
	"context"
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/externalgrpc/batchpb"
)

type batchServer struct {
	batchpb.UnimplementedProviderServiceServer
	*Server
}

func (s *batchServer) ListGroups(ctx context.Context, r *batchpb.ListGroupsRequest) (*batchpb.ListGroupsResponse, error) {
	listing, err := s.fresh(ctx)
	if err != nil {
		return nil, statusOf(err)
	}
	labels := s.labels()
	reply := &batchpb.ListGroupsResponse{GpuLabel: labels.GPU, BalancingIgnoredLabels: labels.BalancingIgnored}
	for _, g := range listing.groups {
		sent := &batchpb.Group{Id: g.ID}
		if !r.GetIdsOnly() {
			sent = encodeGroup(g)
		}
		reply.Groups = append(reply.Groups, sent)
	}
	return reply, nil
}

func (s *batchServer) GetGroup(ctx context.Context, r *batchpb.GetGroupRequest) (*batchpb.GetGroupResponse, error) {
	g, err := s.group(ctx, r.GetId())
	return &batchpb.GetGroupResponse{Group: encodeGroup(g)}, statusOf(err)
}

func (s *batchServer) Watch(_ *batchpb.WatchRequest, stream grpc.ServerStreamingServer[batchpb.WatchResponse]) error {
	unsupported := status.Error(codes.Unimplemented, "the provider has no stream of changes")
	watcher, ok := s.provider.(provider.Watcher)
	if !ok {
		return unsupported
	}
	// The first message covers whatever changed while the client was not watching.
	changed, ended := make(chan struct{}, 1), make(chan error, 1)
	changed <- struct{}{}
	go func() {
		ended <- watcher.Watch(stream.Context(), func() {
			select {
			case changed <- struct{}{}:
			default:
			}
		})
	}()
	for {
		select {
		case <-changed:
			if err := stream.Send(&batchpb.WatchResponse{}); err != nil {
				return err
			}
		case err := <-ended:
			if errors.Is(err, errors.ErrUnsupported) {
				return unsupported
			}
			return statusOf(err)
		}
	}
}

func (s *batchServer) Grow(ctx context.Context, r *batchpb.GrowRequest) (*batchpb.GrowResponse, error) {
	rejection, err := reject(s.write(ctx, r.GetGroup(), func() error {
		return s.provider.Grow(ctx, r.GetGroup(), int(r.GetFrom()), int(r.GetTo()))
	}))
	return &batchpb.GrowResponse{Rejection: rejection}, err
}

func (s *batchServer) Withdraw(ctx context.Context, r *batchpb.WithdrawRequest) (*batchpb.WithdrawResponse, error) {
	rejection, err := reject(s.write(ctx, r.GetGroup(), func() error {
		return s.provider.Withdraw(ctx, r.GetGroup(), int(r.GetFrom()), int(r.GetTo()))
	}))
	return &batchpb.WithdrawResponse{Rejection: rejection}, err
}

func (s *batchServer) Remove(ctx context.Context, r *batchpb.RemoveRequest) (*batchpb.RemoveResponse, error) {
	machines := make([]provider.Machine, len(r.GetMachines()))
	for i, m := range r.GetMachines() {
		machines[i].ID = m.GetId()
		if m.GetNode() != nil {
			machines[i].Node = new(decodeNode(m.GetNode()))
		}
	}
	rejection, err := reject(s.write(ctx, r.GetGroup(), func() error {
		for _, m := range machines {
			// A Node has just been through VetoRemoval.
			if m.Node != nil && !s.offLimits(*m.Node) {
				continue
			}
			if err := s.removable(ctx, r.GetGroup(), m); err != nil {
				return err
			}
		}
		return s.provider.Remove(ctx, r.GetGroup(), machines)
	}))
	return &batchpb.RemoveResponse{Rejection: rejection}, err
}

func (s *batchServer) ResolveNode(ctx context.Context, r *batchpb.ResolveNodeRequest) (*batchpb.ResolveNodeResponse, error) {
	group, instanceID, err := s.resolve(ctx, decodeNode(r.GetNode()))
	return &batchpb.ResolveNodeResponse{Group: group, InstanceId: instanceID}, statusOf(err)
}

func (s *batchServer) VetoRemoval(ctx context.Context, r *batchpb.VetoRemovalRequest) (*batchpb.VetoRemovalResponse, error) {
	node := decodeNode(r.GetNode())
	s.invalidate()
	owner, _, err := s.resolve(ctx, node)
	reason := disowned(r.GetGroup(), owner)
	if err == nil && reason == "" {
		reason, err = s.veto(ctx, owner, node)
	}
	return &batchpb.VetoRemovalResponse{Reason: clip(reason)}, statusOf(err)
}
