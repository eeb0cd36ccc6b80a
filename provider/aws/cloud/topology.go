package cloud

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/davit/davit/provider/aws/internal/account"
	"github.com/davit/davit/provider/aws/internal/instance"
)

const (
	zoneIDLabel      = "topology.k8s.aws/zone-id"
	layerLabelPrefix = "topology.k8s.aws/network-node-layer-"
)

// topology gives the labels that say where in AWS's network an instance is.
type topology struct {
	ec2     *ec2.Client
	types   *regexp.Regexp
	notices *account.Notices
	zones   *instance.Batch[string, string]
	layers  *instance.Batch[string, []string]
	// refusedUntil is in Unix seconds.
	refusedUntil atomic.Int64
}

func newTopology(client *ec2.Client, instanceTypes *regexp.Regexp, notices *account.Notices) *topology {
	t := &topology{ec2: client, types: instanceTypes, notices: notices}
	t.zones, t.layers = instance.NewBatch(100, t.fetchZoneIDs), instance.NewBatch(100, t.fetchLayers)
	return t
}

func (t *topology) covers(in *types.Instance) bool {
	return t.types.MatchString(string(in.InstanceType)) && time.Now().Unix() >= t.refusedUntil.Load()
}

// labels fails rather than leave one out for a passing fault, as they are set only once.
func (t *topology) labels(ctx context.Context, in *types.Instance, next func() []string) (map[string]string, error) {
	labels := map[string]string{}
	zoneID := in.Placement.AvailabilityZoneId
	if zoneID == nil {
		var err error
		zoneID, err = t.zones.Get(ctx, aws.ToString(in.Placement.AvailabilityZone), time.Hour, func() []string { return nil })
		if account.Denied(err) {
			t.notices.Warn("Without ec2:DescribeAvailabilityZones, Nodes lack a label", "label", zoneIDLabel)
		} else if err != nil {
			return nil, err
		}
	}
	if zoneID != nil {
		labels[zoneIDLabel] = *zoneID
	}
	if !t.covers(in) {
		return labels, nil
	}
	layers, err := t.layers.Get(ctx, aws.ToString(in.InstanceId), time.Hour, next)
	switch {
	case account.Denied(err), account.HasCode(err, "UnsupportedOperation", "InvalidAction"):
		t.notices.Warn("Without ec2:DescribeInstanceTopology, Nodes lack the labels of network layers", "error", err)
		t.refusedUntil.Store(time.Now().Add(24 * time.Hour).Unix())
	case err != nil:
		return nil, err
	case layers != nil:
		for i, layer := range *layers {
			labels[layerLabelPrefix+strconv.Itoa(i+1)] = layer
		}
	case time.Since(aws.ToTime(in.LaunchTime)) < youth:
		return nil, fmt.Errorf("EC2 does not yet give the topology of %s", aws.ToString(in.InstanceId))
	}
	return labels, nil
}

func (t *topology) fetchZoneIDs(ctx context.Context, _ []string) (map[string]*string, error) {
	out, err := t.ec2.DescribeAvailabilityZones(ctx, &ec2.DescribeAvailabilityZonesInput{})
	if err != nil {
		return nil, err
	}
	ids := map[string]*string{}
	for _, zone := range out.AvailabilityZones {
		ids[aws.ToString(zone.ZoneName)] = zone.ZoneId
	}
	return ids, nil
}

func (t *topology) fetchLayers(ctx context.Context, ids []string) (map[string]*[]string, error) {
	pager := ec2.NewDescribeInstanceTopologyPaginator(t.ec2, &ec2.DescribeInstanceTopologyInput{InstanceIds: ids})
	found, err := account.All(ctx, pager, func(page *ec2.DescribeInstanceTopologyOutput) []types.InstanceTopology { return page.Instances })
	layers := map[string]*[]string{}
	for _, in := range found {
		layers[aws.ToString(in.InstanceId)] = &in.NetworkNodes
	}
	return layers, err
}
