package instance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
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
	// filtered asks for ids with a filter, which leaves out an unknown id where naming it fails the call.
	filtered, named *Batch[string, types.Instance]
	byIP            *Batch[address, types.Instance]
}

// address is the IP in a Node's name. Addresses are reused, so an answer holds for one Node object.
type address struct {
	ip   netip.Addr
	node k8stypes.UID
}

// NewFinder makes a Finder for a cluster.
func NewFinder(client *ec2.Client, cluster Cluster, region, vpc string) *Finder {
	f := &Finder{client: client, cluster: cluster, region: region, vpc: vpc}
	f.filtered, f.named = NewBatch(filterLimit, f.fetchFiltered), NewBatch(filterLimit, f.fetchNamed)
	f.byIP = NewBatch(filterLimit-1, f.fetchByIP)
	return f
}

// Find returns a Node's instance, or nil if EC2 has just said that its id is unknown. If it must
// ask EC2, it asks about the Nodes that next returns as well.
func (f *Finder) Find(ctx context.Context, node *corev1.Node, maxAge time.Duration, next func() []*corev1.Node) (*types.Instance, error) {
	id, err := f.IDOf(node)
	if err == nil {
		return f.findByID(ctx, node, id, maxAge, next)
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

// findByID falls back on naming the instances of one zone. While a zone is disrupted, EC2 fails
// every call that names no instance, or one that is there.
func (f *Finder) findByID(ctx context.Context, node *corev1.Node, id string, maxAge time.Duration, next func() []*corev1.Node) (*types.Instance, error) {
	in, err := f.filtered.Get(ctx, id, maxAge, func() []string { return keysOf(next(), f.IDOf) })
	if err == nil || account.Throttled(err) || account.Denied(err) {
		return in, err
	}
	return f.named.Get(ctx, id, maxAge, func() []string {
		zone := ZoneOf(node)
		return keysOf(slices.DeleteFunc(slices.Clone(next()), func(n *corev1.Node) bool { return zone == "" || ZoneOf(n) != zone }), f.IDOf)
	})
}

// ZoneOf is the zone that a Node says it is in, if any.
func ZoneOf(node *corev1.Node) string {
	id, _ := ParseID(node.Spec.ProviderID)
	return cmp.Or(id.Zone, node.Labels[corev1.LabelTopologyZone])
}

// Confirm asks again about a Node for which Find has no instance. A filter misses the instances
// that an AWS service manages, if the account hides them.
func (f *Finder) Confirm(ctx context.Context, node *corev1.Node) (*types.Instance, error) {
	id, err := f.IDOf(node)
	if err != nil {
		return nil, err
	}
	return Named(ctx, f.client, id)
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

func (f *Finder) fetchFiltered(ctx context.Context, ids []string) (map[string]*types.Instance, error) {
	instances, err := describe(ctx, f.client, matching("instance-id", ids))
	return byID(instances), err
}

func (f *Finder) fetchNamed(ctx context.Context, ids []string) (map[string]*types.Instance, error) {
	instances, err := describeNamed(ctx, f.client, ids)
	return byID(instances), err
}

func byID(instances []types.Instance) map[string]*types.Instance {
	found := map[string]*types.Instance{}
	for _, in := range instances {
		found[aws.ToString(in.InstanceId)] = &in
	}
	return found
}

func (f *Finder) fetchByIP(ctx context.Context, keys []address) (map[address]*types.Instance, error) {
	var ips []string
	for _, key := range keys {
		ips = append(ips, key.ip.String())
	}
	instances, err := describe(ctx, f.client, matching("private-ip-address", ips))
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

// Named returns one instance, or nil if EC2 does not know its id.
func Named(ctx context.Context, client *ec2.Client, id string) (*types.Instance, error) {
	instances, err := describeNamed(ctx, client, []string{id})
	return byID(instances)[id], err
}

// Unknown reports whether EC2 failed a call because it does not know one of the instances named.
func Unknown(err error) bool {
	return account.HasCode(err, "InvalidInstanceID.NotFound", "InvalidInstanceID.Malformed")
}

// describeNamed halves the ids until the unknown ones stand alone.
func describeNamed(ctx context.Context, client *ec2.Client, ids []string) ([]types.Instance, error) {
	instances, err := describe(ctx, client, &ec2.DescribeInstancesInput{InstanceIds: ids})
	if !Unknown(err) {
		return instances, err
	}
	if len(ids) == 1 {
		return nil, nil
	}
	for half := range slices.Chunk(ids, (len(ids)+1)/2) {
		found, err := describeNamed(ctx, client, half)
		if err != nil {
			return nil, err
		}
		instances = append(instances, found...)
	}
	return instances, nil
}

func matching(filter string, values []string) *ec2.DescribeInstancesInput {
	return &ec2.DescribeInstancesInput{Filters: []types.Filter{Filter(filter, values...)}, MaxResults: aws.Int32(1000)}
}

func describe(ctx context.Context, client *ec2.Client, input *ec2.DescribeInstancesInput) ([]types.Instance, error) {
	pager := ec2.NewDescribeInstancesPaginator(client, input)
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
