package instance

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	corev1 "k8s.io/api/core/v1"
	k8stypes "k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/provider/aws/internal/account"
)

// EC2 takes this many values in a call's filters.
const filterLimit = 200

// ErrUnidentified means that a Node has no provider id, and that its name leads to no instance.
// That does not show that its machine is gone.
var ErrUnidentified = errors.New("no provider id, and no instance of the cluster matches its name")

// Finder finds the instances behind Nodes.
type Finder struct {
	client  *ec2.Client
	cluster Cluster
	region  string
	vpc     string
	byID    *Batch[string, types.Instance]
	byIP    *Batch[address, types.Instance]
}

// address is the IP in a Node's name. Addresses are reused, so an answer holds for one Node object.
type address struct {
	ip   netip.Addr
	node k8stypes.UID
}

// NewFinder makes a Finder for a cluster.
func NewFinder(client *ec2.Client, cluster Cluster, region, vpc string) *Finder {
	f := &Finder{client: client, cluster: cluster, region: region, vpc: vpc}
	f.byID, f.byIP = NewBatch(filterLimit, f.fetchByID), NewBatch(filterLimit-1, f.fetchByIP)
	return f
}

// Find returns a Node's instance, or nil if EC2 has just said that its id is unknown. If it must
// ask EC2, it asks about the Nodes that next returns as well.
func (f *Finder) Find(ctx context.Context, node *corev1.Node, maxAge time.Duration, next func() []*corev1.Node) (*types.Instance, error) {
	id, err := f.IDOf(node)
	if err == nil {
		return f.byID.Get(ctx, id, maxAge, func() []string { return keysOf(next(), f.IDOf) })
	}
	if !errors.Is(err, ErrUnidentified) {
		return nil, err
	}
	key, err := addressOf(node)
	if err != nil {
		return nil, err
	}
	found, err := f.byIP.Get(ctx, key, maxAge, func() []address { return keysOf(next(), addressOf) })
	if found == nil && err == nil {
		return nil, ErrUnidentified
	}
	return found, err
}

// IDOf reads a Node's instance id from its provider id or, lacking one, from a resource name.
func (f *Finder) IDOf(node *corev1.Node) (string, error) {
	text := node.Spec.ProviderID
	if text == "" {
		text, _, _ = strings.Cut(node.Name, ".")
	}
	id, err := Of(text, node.Labels)
	if err != nil && node.Spec.ProviderID == "" && !errors.Is(err, ErrNotEC2) {
		return "", ErrUnidentified
	}
	// This region's EC2 would call another region's machine unknown.
	if region := account.RegionOf(id.Zone); region != "" && region != f.region {
		return "", fmt.Errorf("provider id %q is outside region %s", text, f.region)
	}
	return id.Instance, err
}

// addressOf reads a name such as ip-10-0-0-1.example.com, whatever domain DHCP gave it.
func addressOf(node *corev1.Node) (address, error) {
	host, _, _ := strings.Cut(node.Name, ".")
	digits, isIPName := strings.CutPrefix(host, "ip-")
	ip, err := netip.ParseAddr(strings.ReplaceAll(digits, "-", "."))
	if !isIPName || err != nil || node.Spec.ProviderID != "" {
		return address{}, ErrUnidentified
	}
	return address{ip, node.UID}, nil
}

func keysOf[K any](nodes []*corev1.Node, key func(*corev1.Node) (K, error)) []K {
	var keys []K
	for _, node := range nodes {
		if k, err := key(node); err == nil {
			keys = append(keys, k)
		}
	}
	return keys
}

func (f *Finder) fetchByID(ctx context.Context, ids []string) (map[string]*types.Instance, error) {
	// As a filter, an unknown id is left out; as InstanceIds, it would fail the whole call.
	instances, err := Describe(ctx, f.client, Filter("instance-id", ids...))
	found := map[string]*types.Instance{}
	for _, in := range instances {
		found[aws.ToString(in.InstanceId)] = &in
	}
	return found, err
}

func (f *Finder) fetchByIP(ctx context.Context, keys []address) (map[address]*types.Instance, error) {
	var ips []string
	for _, key := range keys {
		ips = append(ips, key.ip.String())
	}
	instances, err := Describe(ctx, f.client, Filter("private-ip-address", ips...))
	byIP := map[string]*types.Instance{}
	for _, in := range instances {
		ip := aws.ToString(in.PrivateIpAddress)
		// Peered VPCs cannot overlap, so an address in the cluster's own VPC settles a tie.
		if f.cluster.Marks(in.Tags) && State(&in) != types.InstanceStateNameTerminated && (byIP[ip] == nil || aws.ToString(in.VpcId) == f.vpc) {
			byIP[ip] = &in
		}
	}
	found := map[address]*types.Instance{}
	for _, key := range keys {
		found[key] = byIP[key.ip.String()]
	}
	return found, err
}

// Describe lists the instances that match a filter.
func Describe(ctx context.Context, client *ec2.Client, filter types.Filter) ([]types.Instance, error) {
	pager := ec2.NewDescribeInstancesPaginator(client, &ec2.DescribeInstancesInput{Filters: []types.Filter{filter}, MaxResults: aws.Int32(1000)})
	return account.All(ctx, pager, func(page *ec2.DescribeInstancesOutput) (instances []types.Instance) {
		for _, r := range page.Reservations {
			instances = append(instances, r.Instances...)
		}
		return instances
	})
}

// State is an instance's state, or "" if it has none.
func State(in *types.Instance) types.InstanceStateName {
	if in == nil || in.State == nil {
		return ""
	}
	return in.State.Name
}
