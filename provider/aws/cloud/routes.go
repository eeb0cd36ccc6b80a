package cloud

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	corev1 "k8s.io/api/core/v1"
	k8stypes "k8s.io/apimachinery/pkg/types"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/davit/davit/provider/aws/internal/account"
	"github.com/davit/davit/provider/aws/internal/instance"
)

// routes implements [cloudprovider.Routes].
type routes struct {
	cloud   *Cloud
	tableID string
	// listed is the table as the controller last saw it. The writes that follow a listing, up to
	// 200 at once, share it.
	listed atomic.Pointer[types.RouteTable]
}

func (r *routes) ListRoutes(ctx context.Context, clusterName string) ([]*cloudprovider.Route, error) {
	nodes, err := r.cloud.allNodes()
	if err != nil {
		return nil, err
	}
	table, err := r.readTable(ctx)
	if err != nil {
		return nil, err
	}
	names := map[string]string{}
	for _, node := range nodes {
		if id, err := r.cloud.finder.IDOf(node); err == nil {
			names[id] = node.Name
		}
	}
	var all []*cloudprovider.Route
	for _, route := range table.Routes {
		cidr, name := destination(route), names[aws.ToString(route.InstanceId)]
		// A route to a live instance with no Node, such as a NAT instance, is someone else's.
		if dead := deadEnd(route); cidr != "" && (dead || name != "") {
			all = append(all, &cloudprovider.Route{
				Name: clusterName + "-" + cidr, DestinationCIDR: cidr, TargetNode: k8stypes.NodeName(name), Blackhole: dead,
			})
		}
	}
	return all, nil
}

func destination(route types.Route) string {
	return aws.ToString(cmp.Or(route.DestinationCidrBlock, route.DestinationIpv6CidrBlock))
}

// deadEnd reports whether a route led to an instance that is now stopped or gone.
func deadEnd(route types.Route) bool {
	return route.State == types.RouteStateBlackhole && cmp.Or(route.InstanceId, route.NetworkInterfaceId) != nil && route.NatGatewayId == nil
}

func (r *routes) CreateRoute(ctx context.Context, _, _ string, route *cloudprovider.Route) error {
	in, err := r.target(ctx, string(route.TargetNode))
	if err != nil {
		return err
	}
	table, err := r.table(ctx)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(table.Routes, func(old types.Route) bool { return destination(old) == route.DestinationCIDR }); i >= 0 {
		old := table.Routes[i]
		if !deadEnd(old) && aws.ToString(old.InstanceId) == aws.ToString(in.InstanceId) {
			return nil
		}
		if err := r.clear(ctx, old); err != nil {
			return err
		}
	}
	_, err = r.cloud.ec2.ModifyInstanceAttribute(ctx, &ec2.ModifyInstanceAttributeInput{
		InstanceId: in.InstanceId, SourceDestCheck: &types.AttributeBooleanValue{Value: aws.Bool(false)},
	})
	if err != nil {
		return err
	}
	v4, v6 := byFamily(route.DestinationCIDR)
	_, err = r.cloud.ec2.CreateRoute(ctx, &ec2.CreateRouteInput{
		RouteTableId: table.RouteTableId, InstanceId: in.InstanceId, DestinationCidrBlock: v4, DestinationIpv6CidrBlock: v6,
	})
	return err
}

func (r *routes) target(ctx context.Context, name string) (*types.Instance, error) {
	node, err := r.cloud.nodes.Get(name)
	if err != nil {
		return nil, err
	}
	in, err := r.cloud.finder.Find(ctx, node, metadataAge, r.cloud.nodesWhere(func(n *corev1.Node) bool { return n.Spec.PodCIDR != "" }))
	if err != nil {
		return nil, fmt.Errorf("node %s: %w", name, err)
	}
	if state := instance.State(in); state != types.InstanceStateNameRunning && state != types.InstanceStateNamePending {
		return nil, fmt.Errorf("the instance of node %s is not running", name)
	}
	return in, nil
}

// clear deletes a route that is in a pod CIDR's way, if an earlier node of the cluster left it.
func (r *routes) clear(ctx context.Context, old types.Route) error {
	ours := deadEnd(old)
	if !ours && old.InstanceId != nil {
		found, err := instance.Named(ctx, r.cloud.ec2, *old.InstanceId)
		if err != nil {
			return err
		}
		ours = found != nil && r.cloud.cluster.Marks(found.Tags)
	}
	if !ours {
		return fmt.Errorf("the route table already sends %s to something outside the cluster", destination(old))
	}
	return r.DeleteRoute(ctx, "", &cloudprovider.Route{DestinationCIDR: destination(old)})
}

func (r *routes) DeleteRoute(ctx context.Context, _ string, route *cloudprovider.Route) error {
	table, err := r.table(ctx)
	if err != nil {
		return err
	}
	v4, v6 := byFamily(route.DestinationCIDR)
	_, err = r.cloud.ec2.DeleteRoute(ctx, &ec2.DeleteRouteInput{RouteTableId: table.RouteTableId, DestinationCidrBlock: v4, DestinationIpv6CidrBlock: v6})
	return account.Ignore(err, "InvalidRoute.NotFound")
}

func byFamily(cidr string) (v4, v6 *string) {
	if strings.Contains(cidr, ":") {
		return nil, &cidr
	}
	return &cidr, nil
}

func (r *routes) table(ctx context.Context) (*types.RouteTable, error) {
	if table := r.listed.Load(); table != nil {
		return table, nil
	}
	return r.readTable(ctx)
}

func (r *routes) readTable(ctx context.Context) (*types.RouteTable, error) {
	input := &ec2.DescribeRouteTablesInput{RouteTableIds: []string{r.tableID}}
	if r.tableID == "" {
		input = &ec2.DescribeRouteTablesInput{Filters: []types.Filter{instance.Filter("tag-key", r.cloud.cluster.TagKeys()...)}}
	}
	tables, err := account.All(ctx, ec2.NewDescribeRouteTablesPaginator(r.cloud.ec2, input),
		func(page *ec2.DescribeRouteTablesOutput) []types.RouteTable { return page.RouteTables })
	if err != nil {
		return nil, err
	}
	if r.tableID == "" {
		tables = slices.DeleteFunc(tables, func(t types.RouteTable) bool { return !r.cloud.cluster.Marks(t.Tags) })
	}
	if len(tables) != 1 {
		return nil, fmt.Errorf("%d route tables have the tag %s; tag exactly one, or set RouteTableID", len(tables), r.cloud.cluster.TagKey())
	}
	r.listed.Store(&tables[0])
	return &tables[0], nil
}
