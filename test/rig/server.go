package main

import (
	"cmp"
	"context"
	"net"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/davit/davit/provider/externalgrpc/stockpb"
)

// server puts the cloud behind the stock external gRPC protocol. It shares only the generated
// messages with davit, so that a mistake in davit's use of them cannot hide itself.
type server struct {
	stockpb.UnimplementedCloudProviderServer
	*cloud
}

// serve answers on loopback until the session ends.
func serve(t *session, c *cloud) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	t.check(err)
	s := server{cloud: c}
	grpcServer := grpc.NewServer(grpc.UnaryInterceptor(s.intercept), grpc.UnknownServiceHandler(s.refuse))
	stockpb.RegisterCloudProviderServer(grpcServer, s)
	t.Cleanup(grpcServer.Stop)
	go func() { _ = grpcServer.Serve(listener) }()
	return listener.Addr().String()
}

// intercept delays and counts each call, and holds the cloud's lock for it.
func (s server) intercept(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	time.Sleep(s.scenario.Cloud.Latency.Duration)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.record.calls++
	return handle(ctx, request)
}

// refuse answers a call of another protocol, which counts like any other.
func (s server) refuse(_ any, stream grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(stream)
	_, err := s.intercept(stream.Context(), nil, nil, func(context.Context, any) (any, error) {
		return nil, status.Error(codes.Unimplemented, method)
	})
	return err
}

func (s server) find(id string) (*nodeGroup, error) {
	if g := s.scenario.group(id); g != nil {
		return g, nil
	}
	return nil, status.Errorf(codes.NotFound, "no group %q", id)
}

func (server) Refresh(context.Context, *stockpb.RefreshRequest) (*stockpb.RefreshResponse, error) {
	return &stockpb.RefreshResponse{}, nil
}

func (server) Cleanup(context.Context, *stockpb.CleanupRequest) (*stockpb.CleanupResponse, error) {
	return &stockpb.CleanupResponse{}, nil
}

func (server) GPULabel(context.Context, *stockpb.GPULabelRequest) (*stockpb.GPULabelResponse, error) {
	return &stockpb.GPULabelResponse{Label: "gpu-type"}, nil
}

func (server) GetAvailableGPUTypes(context.Context, *stockpb.GetAvailableGPUTypesRequest) (*stockpb.GetAvailableGPUTypesResponse, error) {
	return &stockpb.GetAvailableGPUTypesResponse{}, nil
}

func (s server) NodeGroups(context.Context, *stockpb.NodeGroupsRequest) (*stockpb.NodeGroupsResponse, error) {
	reply := &stockpb.NodeGroupsResponse{}
	for _, g := range s.scenario.groups {
		reply.Groups = append(reply.Groups, describe(g))
	}
	return reply, nil
}

func (s server) NodeGroupForNode(_ context.Context, r *stockpb.NodeGroupForNodeRequest) (*stockpb.NodeGroupForNodeResponse, error) {
	if g := s.groupOf[machineName(r.GetNode())]; g != nil {
		return &stockpb.NodeGroupForNodeResponse{Group: describe(g)}, nil
	}
	return &stockpb.NodeGroupForNodeResponse{Group: &stockpb.NodeGroup{}}, nil
}

func (s server) NodeGroupTargetSize(_ context.Context, r *stockpb.NodeGroupTargetSizeRequest) (*stockpb.NodeGroupTargetSizeResponse, error) {
	g, err := s.find(r.GetId())
	if err != nil {
		return nil, err
	}
	if g.broken {
		return nil, status.Error(codes.Internal, "the cloud cannot read this group")
	}
	return &stockpb.NodeGroupTargetSizeResponse{TargetSize: int32(len(s.machines[g]))}, nil
}

func (s server) NodeGroupNodes(_ context.Context, r *stockpb.NodeGroupNodesRequest) (*stockpb.NodeGroupNodesResponse, error) {
	g, err := s.find(r.GetId())
	if err != nil {
		return nil, err
	}
	reply := &stockpb.NodeGroupNodesResponse{}
	for _, m := range s.list(g) {
		id := cmp.Or(g.instanceScheme, nodeScheme) + "://" + m.name
		reply.Instances = append(reply.Instances, &stockpb.Instance{Id: id, Status: instanceStatus(m)})
	}
	return reply, nil
}

func (s server) NodeGroupTemplateNodeInfo(_ context.Context, r *stockpb.NodeGroupTemplateNodeInfoRequest) (*stockpb.NodeGroupTemplateNodeInfoResponse, error) {
	g, err := s.find(r.GetId())
	if err != nil {
		return nil, err
	}
	node, err := g.newNode(g.Name + "-template").Marshal()
	if s.scenario.Cloud.Protocol == oldProtocol {
		return &stockpb.NodeGroupTemplateNodeInfoResponse{OldNode: node}, err
	}
	return &stockpb.NodeGroupTemplateNodeInfoResponse{Node: node}, err
}

func (s server) NodeGroupGetOptions(_ context.Context, r *stockpb.NodeGroupGetOptionsRequest) (*stockpb.NodeGroupGetOptionsResponse, error) {
	if _, err := s.find(r.GetId()); err != nil {
		return nil, err
	}
	if s.scenario.Cloud.Options == noOptions {
		return nil, status.Error(codes.Unimplemented, "NodeGroupGetOptions")
	}
	// A server built before the provision time was added to the protocol.
	wait := &stockpb.OldDuration{Nanoseconds: int64(10 * time.Minute)}
	partial := &stockpb.Options{UtilizationThreshold: new(0.5), GpuUtilizationThreshold: new(0.5), OldUnneededTime: wait, OldUnreadyTime: wait}
	return &stockpb.NodeGroupGetOptionsResponse{Options: partial}, nil
}

func (s server) NodeGroupIncreaseSize(_ context.Context, r *stockpb.NodeGroupIncreaseSizeRequest) (*stockpb.NodeGroupIncreaseSizeResponse, error) {
	g, err := s.find(r.GetId())
	if err != nil {
		return nil, err
	}
	return &stockpb.NodeGroupIncreaseSizeResponse{}, s.increase(g, int(r.GetDelta()))
}

func (s server) NodeGroupDecreaseTargetSize(_ context.Context, r *stockpb.NodeGroupDecreaseTargetSizeRequest) (*stockpb.NodeGroupDecreaseTargetSizeResponse, error) {
	g, err := s.find(r.GetId())
	if err != nil {
		return nil, err
	}
	return &stockpb.NodeGroupDecreaseTargetSizeResponse{}, s.decrease(g, -int(r.GetDelta()))
}

func (s server) NodeGroupDeleteNodes(_ context.Context, r *stockpb.NodeGroupDeleteNodesRequest) (*stockpb.NodeGroupDeleteNodesResponse, error) {
	g, err := s.find(r.GetId())
	if err != nil {
		return nil, err
	}
	var names []string
	for _, node := range r.GetNodes() {
		names = append(names, machineName(node))
	}
	return &stockpb.NodeGroupDeleteNodesResponse{}, s.remove(g, names)
}

func describe(g *nodeGroup) *stockpb.NodeGroup {
	return &stockpb.NodeGroup{Id: g.Name, MinSize: int32(g.Spec.MinSize), MaxSize: int32(g.Spec.MaxSize)}
}

// machineName reads a node's provider id, whatever its scheme.
func machineName(node *stockpb.Node) string {
	_, name, _ := strings.Cut(node.GetProviderId(), "://")
	return name
}

func instanceStatus(m *machine) *stockpb.InstanceStatus {
	s := &stockpb.InstanceStatus{State: stockpb.InstanceState_INSTANCE_STATE_CREATING}
	if m.running {
		s.State = stockpb.InstanceState_INSTANCE_STATE_RUNNING
	}
	if m.failed {
		s.Error = &stockpb.InstanceError{Code: "Stockout", Message: "no capacity in this zone", Class: stockpb.ErrorClass_ERROR_CLASS_OUT_OF_RESOURCES}
	}
	return s
}
