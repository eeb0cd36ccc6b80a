package externalgrpc

import (
	"context"
	"math"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/davit/davit/provider/externalgrpc/stockpb"
)

// period is a price request of either kind.
type period interface {
	GetStart() *timestamppb.Timestamp
	GetEnd() *timestamppb.Timestamp
	GetOldStart() *stockpb.OldTime
	GetOldEnd() *stockpb.OldTime
}

func hours(p period) float64 {
	if p.GetEnd() != nil {
		return p.GetEnd().AsTime().Sub(p.GetStart().AsTime()).Hours()
	}
	return float64(p.GetOldEnd().GetSeconds()-p.GetOldStart().GetSeconds()) / time.Hour.Seconds()
}

func (s *stockServer) PricingNodePrice(ctx context.Context, r *stockpb.PricingNodePriceRequest) (*stockpb.PricingNodePriceResponse, error) {
	id := r.GetNode().GetAnnotations()[templateOf]
	if id == "" {
		var err error
		if id, err = s.owner(ctx, decodeNode(r.GetNode())); err != nil {
			return nil, statusOf(err)
		}
	}
	if id == "" {
		return nil, status.Errorf(codes.NotFound, "node %q is in no group", clip(r.GetNode().GetName()))
	}
	g, err := s.listed(ctx, id)
	if err != nil {
		return nil, err
	}
	if g.Price == nil {
		return nil, status.Error(codes.Unimplemented, "the group has no price")
	}
	return &stockpb.PricingNodePriceResponse{Price: g.Price.Hourly * hours(r)}, nil
}

// PricingPodPrice charges a pod for its largest share of a node, in the group where that is cheapest.
func (s *stockServer) PricingPodPrice(ctx context.Context, r *stockpb.PricingPodPriceRequest) (*stockpb.PricingPodPriceResponse, error) {
	var pod corev1.Pod
	if err := pod.Unmarshal(newest(r.GetPod(), r.GetOldPod())); err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "not a Pod: %v", err)
	}
	listing, err := s.recent(ctx)
	if err != nil {
		return nil, statusOf(err)
	}
	requests, hourly := resourcehelper.PodRequests(&pod, resourcehelper.PodResourcesOptions{}), math.Inf(1)
	for _, g := range listing.groups {
		if g.Err != nil || g.Price == nil || g.Template == nil {
			continue
		}
		if share, ok := largestShare(requests, g.Template.Status.Allocatable); ok {
			hourly = min(hourly, share*g.Price.Hourly)
		}
	}
	if math.IsInf(hourly, 1) {
		return nil, status.Error(codes.Unimplemented, "no group with a price has the pod's resources")
	}
	return &stockpb.PricingPodPriceResponse{Price: hourly * hours(r)}, nil
}

func largestShare(requests, allocatable corev1.ResourceList) (share float64, ok bool) {
	for name, request := range requests {
		room := allocatable[name]
		if request.IsZero() {
			continue
		}
		if room.Sign() <= 0 {
			return 0, false
		}
		share = max(share, request.AsApproximateFloat64()/room.AsApproximateFloat64())
	}
	return share, true
}
