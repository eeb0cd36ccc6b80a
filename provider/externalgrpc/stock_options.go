package externalgrpc

import (
	"math"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/externalgrpc/stockpb"
)

// encodeSettings writes both generations. Old servers crash if the old durations are missing.
func encodeSettings(s provider.Settings) *stockpb.Options {
	old := func(d time.Duration) *stockpb.OldDuration { return &stockpb.OldDuration{Nanoseconds: int64(d)} }
	return &stockpb.Options{
		UtilizationThreshold:        &s.ScaleDownUtilizationThreshold,
		GpuUtilizationThreshold:     &s.ScaleDownGPUUtilizationThreshold,
		UnneededTime:                durationpb.New(s.ScaleDownUnneededTime),
		OldUnneededTime:             old(s.ScaleDownUnneededTime),
		UnreadyTime:                 durationpb.New(s.ScaleDownUnreadyTime),
		OldUnreadyTime:              old(s.ScaleDownUnreadyTime),
		ProvisionTime:               durationpb.New(s.MaxNodeProvisionTime),
		OldProvisionTime:            old(s.MaxNodeProvisionTime),
		ZeroOrMaxNodeScaling:        &s.ZeroOrMaxNodeScaling,
		IgnoreDaemonSetsUtilization: &s.IgnoreDaemonSetsUtilization,
	}
}

// decodeOptions takes a duration's new field if it is there, else the old, else nothing. Upstream's
// .proto leaves a threshold of 0 and a false off the wire, so beside any other option, absence means those.
func decodeOptions(sent *stockpb.Options) provider.Options {
	if proto.Size(sent) == 0 {
		return provider.Options{}
	}
	duration := func(current *durationpb.Duration, old *stockpb.OldDuration) *time.Duration {
		if current == nil && old != nil {
			return new(time.Duration(old.GetNanoseconds()))
		}
		return decodeDuration(current)
	}
	o := provider.Options{
		ScaleDownUtilizationThreshold:    new(sent.GetUtilizationThreshold()),
		ScaleDownGPUUtilizationThreshold: new(sent.GetGpuUtilizationThreshold()),
		ScaleDownUnneededTime:            duration(sent.GetUnneededTime(), sent.GetOldUnneededTime()),
		ScaleDownUnreadyTime:             duration(sent.GetUnreadyTime(), sent.GetOldUnreadyTime()),
		MaxNodeProvisionTime:             duration(sent.GetProvisionTime(), sent.GetOldProvisionTime()),
		ZeroOrMaxNodeScaling:             new(sent.GetZeroOrMaxNodeScaling()),
		IgnoreDaemonSetsUtilization:      new(sent.GetIgnoreDaemonSetsUtilization()),
	}
	// A server that converts a half-filled struct writes 0 for each duration that it never set. No
	// one means a provision time of 0, so beside one, the other zeros are not meant either.
	if d := o.MaxNodeProvisionTime; d != nil && *d == 0 {
		for _, wait := range []**time.Duration{&o.ScaleDownUnneededTime, &o.ScaleDownUnreadyTime} {
			if *wait != nil && **wait == 0 {
				*wait = nil
			}
		}
	}
	return o
}

// traceable works around upstream's sample server, which echoes the default GPU threshold as the
// ordinary one. Moving it by the least possible step tells its echo from any figure that was typed.
func traceable(s provider.Settings) provider.Settings {
	if gpu := s.ScaleDownGPUUtilizationThreshold; gpu != s.ScaleDownUtilizationThreshold {
		s.ScaleDownGPUUtilizationThreshold = math.Nextafter(gpu, s.ScaleDownUtilizationThreshold)
	}
	return s
}

func dropEcho(o *provider.Options, echo float64) {
	for _, threshold := range []**float64{&o.ScaleDownUtilizationThreshold, &o.ScaleDownGPUUtilizationThreshold} {
		if *threshold != nil && **threshold == echo {
			*threshold = nil
		}
	}
}
