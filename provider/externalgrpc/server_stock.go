package externalgrpc

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/anypb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/externalgrpc/stockpb"
	"github.com/davit/davit/provider/internal/kit"
)

const (
	// unfilledScheme begins the id of a placeholder. The stock protocol can report a failed launch
	// only on an instance, so one that left none behind is shown on placeholders.
	unfilledScheme = "davit-unfilled://"
	// templateOf is the annotation by which a price request for a template finds its group.
	templateOf = "davit.dev/template-of"
)

// stockServer answers reads from one listing until the next Refresh or write, as Cluster Autoscaler
// makes thousands of them in a loop.
type stockServer struct {
	stockpb.UnimplementedCloudProviderServer
	*Server
	spellings spellings
	startups  startups
	notices   kit.Notices
}

func newStockServer(s *Server) *stockServer {
	return &stockServer{Server: s, notices: kit.Notices{Log: s.Log}}
}

func (s *stockServer) Refresh(ctx context.Context, _ *stockpb.RefreshRequest) (*stockpb.RefreshResponse, error) {
	s.spellings.prune(time.Now())
	listing, err := s.fresh(ctx)
	if err == nil {
		s.startups.observe(listing.groups, time.Now())
	}
	return &stockpb.RefreshResponse{}, statusOf(err)
}

// Cleanup does nothing: the server outlives its clients.
func (s *stockServer) Cleanup(context.Context, *stockpb.CleanupRequest) (*stockpb.CleanupResponse, error) {
	return &stockpb.CleanupResponse{}, nil
}

func (s *stockServer) NodeGroups(ctx context.Context, _ *stockpb.NodeGroupsRequest) (*stockpb.NodeGroupsResponse, error) {
	listing, err := s.recent(ctx)
	if err != nil {
		return nil, statusOf(err)
	}
	reply := &stockpb.NodeGroupsResponse{}
	for _, g := range listing.groups {
		reply.Groups = append(reply.Groups, stockGroup(g))
	}
	return reply, nil
}

func stockGroup(g provider.Group) *stockpb.NodeGroup {
	return &stockpb.NodeGroup{Id: g.ID, MinSize: size(g.Min), MaxSize: size(g.Max), Debug: fmt.Sprintf("%s (%d:%d)", g.ID, g.Min, g.Max)}
}

func (s *stockServer) listed(ctx context.Context, id string) (provider.Group, error) {
	listing, err := s.recent(ctx)
	if err != nil {
		return provider.Group{}, statusOf(err)
	}
	g, err := pick(listing.groups, id)
	return g, statusOf(err)
}

func (s *stockServer) NodeGroupForNode(ctx context.Context, r *stockpb.NodeGroupForNodeRequest) (*stockpb.NodeGroupForNodeResponse, error) {
	id, err := s.owner(ctx, decodeNode(r.GetNode()))
	if err != nil || id == "" {
		return &stockpb.NodeGroupForNodeResponse{Group: &stockpb.NodeGroup{}}, statusOf(err)
	}
	g, err := s.listed(ctx, id)
	return &stockpb.NodeGroupForNodeResponse{Group: stockGroup(g)}, err
}

func (s *stockServer) owner(ctx context.Context, node provider.Node) (string, error) {
	if rest, ok := strings.CutPrefix(node.ProviderID, unfilledScheme); ok {
		_, group, _ := strings.Cut(rest, "/")
		return group, nil
	}
	if isStandIn(node) {
		listing, err := s.recent(ctx)
		if err != nil {
			return "", err
		}
		return listing.owners()[s.spellings.instanceID(node.ProviderID)], nil
	}
	group, instanceID, err := s.resolve(ctx, node)
	s.spellings.learn(instanceID, node.ProviderID, time.Now())
	return group, err
}

func isStandIn(node provider.Node) bool {
	_, marked := node.Annotations[standInReason]
	return marked
}

func (s *stockServer) NodeGroupTargetSize(ctx context.Context, r *stockpb.NodeGroupTargetSizeRequest) (*stockpb.NodeGroupTargetSizeResponse, error) {
	g, err := s.listed(ctx, r.GetId())
	return &stockpb.NodeGroupTargetSizeResponse{TargetSize: size(g.Target)}, err
}

func (s *stockServer) NodeGroupNodes(ctx context.Context, r *stockpb.NodeGroupNodesRequest) (*stockpb.NodeGroupNodesResponse, error) {
	g, err := s.listed(ctx, r.GetId())
	if err != nil {
		return nil, err
	}
	instances := slices.Concat(g.Instances, placeholders(g))
	s.spellings.apply(instances, time.Now())
	reply := &stockpb.NodeGroupNodesResponse{Instances: make([]*stockpb.Instance, len(instances))}
	for i, instance := range instances {
		reply.Instances[i] = &stockpb.Instance{Id: instance.ID, Status: stockStatus(instance)}
	}
	return reply, nil
}

func placeholders(g provider.Group) (instances []provider.Instance) {
	if g.Failure == nil {
		return nil
	}
	// Numbering them from the top keeps a repeated deletion from finding the same ids again.
	for n := range max(unfilled(g), 0) {
		id := fmt.Sprintf("%s%d/%s", unfilledScheme, g.Target-n, g.ID)
		instances = append(instances, provider.Instance{ID: id, State: provider.Creating, Failure: g.Failure})
	}
	return instances
}

func stockStatus(instance provider.Instance) *stockpb.InstanceStatus {
	sent := &stockpb.InstanceStatus{State: stockpb.InstanceState_INSTANCE_STATE_RUNNING}
	switch instance.State {
	case provider.Creating:
		sent.State = stockpb.InstanceState_INSTANCE_STATE_CREATING
	case provider.Deleting:
		sent.State = stockpb.InstanceState_INSTANCE_STATE_DELETING
	}
	if f := instance.Failure; f != nil {
		sent.Error = &stockpb.InstanceError{Code: cmp.Or(clip(f.Code), "Unknown"), Message: clip(f.Message), Class: stockpb.ErrorClass_ERROR_CLASS_OTHER}
		if f.OutOfCapacity {
			sent.Error.Class = stockpb.ErrorClass_ERROR_CLASS_OUT_OF_RESOURCES
		}
	}
	return sent
}

func (s *stockServer) NodeGroupTemplateNodeInfo(ctx context.Context, r *stockpb.NodeGroupTemplateNodeInfoRequest) (*stockpb.NodeGroupTemplateNodeInfoResponse, error) {
	g, err := s.listed(ctx, r.GetId())
	if err != nil {
		return nil, err
	}
	if g.Template == nil {
		return nil, status.Error(codes.Unimplemented, "the group has no template")
	}
	// Cluster Autoscaler schedules onto the template as it is, so it needs a name and to be ready.
	node, digest := g.Template.DeepCopy(), sha256.Sum256([]byte(g.ID))
	node.Name = fmt.Sprintf("template-%x", digest[:8])
	metav1.SetMetaDataLabel(&node.ObjectMeta, corev1.LabelHostname, node.Name)
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, templateOf, g.ID)
	if len(node.Status.Conditions) == 0 {
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	}
	data, err := node.Marshal()
	return &stockpb.NodeGroupTemplateNodeInfoResponse{Node: data, OldNode: data}, statusOf(err)
}

func (s *stockServer) GPULabel(ctx context.Context, _ *stockpb.GPULabelRequest) (*stockpb.GPULabelResponse, error) {
	// The client keeps the first answer for good, and a provider may know none before a listing.
	_, err := s.recent(ctx)
	return &stockpb.GPULabelResponse{Label: s.labels().GPU}, statusOf(err)
}

func (s *stockServer) GetAvailableGPUTypes(ctx context.Context, _ *stockpb.GetAvailableGPUTypesRequest) (*stockpb.GetAvailableGPUTypesResponse, error) {
	listing, err := s.recent(ctx)
	if err != nil {
		return nil, statusOf(err)
	}
	types, label := map[string]*anypb.Any{}, s.labels().GPU
	for _, g := range listing.groups {
		if g.Template != nil && g.Template.Labels[label] != "" {
			types[g.Template.Labels[label]] = &anypb.Any{}
		}
	}
	return &stockpb.GetAvailableGPUTypesResponse{GpuTypes: types}, nil
}
