package main

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/davit/davit/provider/externalgrpc/stockpb"
)

// The hourly prices of a pod's requests, as on general-purpose machines.
const (
	cpuPrice = 0.0355
	gibPrice = 0.0034
	gpuPrice = 0.8
)

func (s server) PricingNodePrice(_ context.Context, r *stockpb.PricingNodePriceRequest) (*stockpb.PricingNodePriceResponse, error) {
	g := s.scenario.group(r.GetNode().GetLabels()[groupLabel])
	if g == nil {
		return nil, status.Error(codes.NotFound, "node has no "+groupLabel+" label")
	}
	seconds := r.GetEnd().GetSeconds() - r.GetStart().GetSeconds()
	if seconds == 0 {
		seconds = r.GetOldEnd().GetSeconds() - r.GetOldStart().GetSeconds()
	}
	hours := float64(seconds) / 3600
	return &stockpb.PricingNodePriceResponse{Price: g.Spec.HourlyPrice * hours}, nil
}

// PricingPodPrice is always the price of an hour.
func (server) PricingPodPrice(_ context.Context, r *stockpb.PricingPodPriceRequest) (*stockpb.PricingPodPriceResponse, error) {
	encoded := r.GetPod()
	if len(encoded) == 0 {
		encoded = r.GetOldPod()
	}
	var pod corev1.Pod
	if err := pod.Unmarshal(encoded); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	reply := &stockpb.PricingPodPriceResponse{}
	for _, container := range pod.Spec.Containers {
		requests := container.Resources.Requests
		reply.Price += cpuPrice * requests.Cpu().AsApproximateFloat64()
		reply.Price += gibPrice * requests.Memory().AsApproximateFloat64() / (1 << 30)
		reply.Price += gpuPrice * requests.Name("nvidia.com/gpu", resource.DecimalSI).AsApproximateFloat64()
	}
	return reply, nil
}
