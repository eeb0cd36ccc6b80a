package cloud

import (
	"context"
	"regexp"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/davit/davit/provider/aws/internal/account"
	"github.com/davit/davit/provider/aws/internal/instance"
	"github.com/davit/davit/provider/internal/kit"
)

const (
	zoneIDLabel      = "topology.k8s.aws/zone-id"
	layerLabelPrefix = "topology.k8s.aws/network-node-layer-"
)

// topology gives the labels that say where in AWS's network an instance is.
type topology struct {
	ec2 *ec2.Client
	// required matches the instance types whose Nodes wait while the look-up of layers fails.
	required *regexp.Regexp
	notices  *kit.Notices
	zones    kit.Memo[string, *string]
	layers   *instance.Batch[string, []string]
	// refusedUntil is in Unix seconds.
	refusedUntil atomic.Int64
}

func newTopology(client *ec2.Client, required *regexp.Regexp, notices *kit.Notices) *topology {
	t := &topology{ec2: client, required: required, notices: notices}
	t.layers = instance.NewBatch(100, t.fetchLayers)
	return t
}

// labels fails rather than leave one out for a passing fault, as they are set only once.
func (t *topology) labels(ctx context.Context, in *types.Instance, next func() []string) (map[string]string, error) {
	labels := map[string]string{}
	zoneID := in.Placement.AvailabilityZoneId
	if zoneID == nil {
		var err error
		zone := aws.ToString(in.Placement.AvailabilityZone)
		zoneID, err = t.zones.Get(ctx, zone, time.Hour, func() (*string, error) { return t.fetchZoneID(ctx, zone) })
		if account.Denied(err) {
			t.notices.Warn("Without ec2:DescribeAvailabilityZones, Nodes lack a label", "label", zoneIDLabel)
		} else if err != nil {
			return nil, err
		}
	}
	if zoneID != nil {
		labels[zoneIDLabel] = *zoneID
	}
	if time.Now().Unix() < t.refusedUntil.Load() {
		return labels, nil
	}
	layers, err := t.layers.Get(ctx, aws.ToString(in.InstanceId), time.Hour, next)
	switch {
	case account.Denied(err), account.HasCode(err, "UnsupportedOperation", "InvalidAction"):
		t.notices.Warn("Without ec2:DescribeInstanceTopology, Nodes lack the labels of network layers", "error", err)
		t.refusedUntil.Store(time.Now().Add(24 * time.Hour).Unix())
	case err != nil && t.required.MatchString(string(in.InstanceType)):
		return nil, err
	case err != nil:
		t.notices.Warn("Some Nodes start without the labels of network layers", "type", string(in.InstanceType), "error", err)
	case layers != nil: // Most instance types have none.
		for i, layer := range *layers {
			labels[layerLabelPrefix+strconv.Itoa(i+1)] = layer
		}
	}
	return labels, nil
}

func (t *topology) fetchZoneID(ctx context.Context, zone string) (*string, error) {
	out, err := t.ec2.DescribeAvailabilityZones(ctx, &ec2.DescribeAvailabilityZonesInput{Filters: []types.Filter{instance.Filter("zone-name", zone)}})
	if err != nil || len(out.AvailabilityZones) == 0 {
		return nil, err
	}
	return out.AvailabilityZones[0].ZoneId, nil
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
