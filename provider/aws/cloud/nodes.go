package cloud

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
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	corev1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/davit/davit/provider/aws/internal/account"
	"github.com/davit/davit/provider/aws/internal/instance"
)

const (
	// EC2 may not list a new instance for some minutes.
	youth = 5 * time.Minute
	// How old an answer may be. Instance ids are never reused, so "terminated" cannot go stale.
	metadataAge = 30 * time.Second
	stateAge    = 3 * time.Second
)

// InstanceExists is false only if EC2 calls the instance terminated, or has forgotten it.
func (c *Cloud) InstanceExists(ctx context.Context, node *corev1.Node) (bool, error) {
	in, err := c.findState(ctx, node)
	if in == nil && err == nil {
		if !c.mayBeForgotten(node) {
			return true, nil
		}
		in, err = c.finder.Confirm(ctx, node)
	}
	switch {
	case errors.Is(err, instance.ErrNotEC2):
		return true, nil
	case err != nil:
		return false, fmt.Errorf("node %s: %w", node.Name, err)
	}
	return in != nil && instance.State(in) != types.InstanceStateNameTerminated, nil
}

// mayBeForgotten reports whether EC2's not knowing a Node's id can mean that the instance ended long
// ago. It answers the same for a new instance and for another account's, so the Node must show that
// a cloud controller once found its instance, and its kubelet must be silent.
func (c *Cloud) mayBeForgotten(node *corev1.Node) bool {
	if time.Since(node.CreationTimestamp.Time) < youth || readiness(node) != corev1.ConditionUnknown {
		return false
	}
	// A kubelet does not report this address. It may be told to set the label, but not to lift the taint.
	_, labelled := node.Labels[zoneIDLabel]
	named := slices.ContainsFunc(node.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Type == corev1.NodeInternalDNS })
	found := named || labelled && !uninitialised(node)
	if !found {
		c.notices.Warn("Keeping a Node whose instance EC2 does not know, as it may be another account's; delete it if its machine is gone", "node", node.Name)
	}
	return found
}

// InstanceShutdown is true once the instance has stopped, when its volumes are safe to detach.
func (c *Cloud) InstanceShutdown(ctx context.Context, node *corev1.Node) (bool, error) {
	in, err := c.findState(ctx, node)
	if errors.Is(err, instance.ErrNotEC2) {
		return false, nil
	}
	return instance.State(in) == types.InstanceStateNameStopped, err
}

func (c *Cloud) findState(ctx context.Context, node *corev1.Node) (*types.Instance, error) {
	maxAge := stateAge
	if uninitialised(node) {
		maxAge = metadataAge // Every Node starts out not Ready.
	}
	return c.finder.Find(ctx, node, maxAge, c.nodesWhere(func(n *corev1.Node) bool {
		return readiness(n) != corev1.ConditionTrue && uninitialised(n) == uninitialised(node)
	}))
}

// InstanceMetadata describes a Node's machine. Fargate and hybrid nodes keep what they have.
func (c *Cloud) InstanceMetadata(ctx context.Context, node *corev1.Node) (*cloudprovider.InstanceMetadata, error) {
	// New Nodes are asked about in one stream, and the rest in a periodic sweep.
	peers := c.nodesWhere(func(n *corev1.Node) bool { return uninitialised(n) == uninitialised(node) })
	in, err := c.finder.Find(ctx, node, metadataAge, peers)
	if in == nil && err == nil {
		in, err = c.finder.Confirm(ctx, node)
	}
	switch {
	case errors.Is(err, instance.ErrNotEC2):
		return c.metadataWithoutInstance(node), nil
	case err != nil:
		return nil, fmt.Errorf("node %s: %w", node.Name, err)
	case in == nil || in.Placement == nil || instance.State(in) == types.InstanceStateNameTerminated:
		return nil, fmt.Errorf("node %s: %w", node.Name, cloudprovider.InstanceNotFound)
	}
	zone := aws.ToString(in.Placement.AvailabilityZone)
	metadata := &cloudprovider.InstanceMetadata{
		ProviderID:    instance.ID{Zone: zone, Instance: aws.ToString(in.InstanceId)}.String(),
		InstanceType:  string(in.InstanceType),
		NodeAddresses: addresses(in, c.familiesOf(node)),
		Zone:          zone,
		Region:        c.region,
	}
	if uninitialised(node) {
		metadata.AdditionalLabels, err = c.topology.labels(ctx, in, func() []string { return c.topologyPeers(ctx, peers) })
	}
	return metadata, err
}

// topologyPeers lists the new instances whose topology will be wanted next.
func (c *Cloud) topologyPeers(ctx context.Context, peers func() []*corev1.Node) (ids []string) {
	for _, node := range peers() {
		if in, _ := c.finder.Find(ctx, node, metadataAge, peers); in != nil {
			ids = append(ids, aws.ToString(in.InstanceId))
		}
	}
	return ids
}

func (c *Cloud) metadataWithoutInstance(node *corev1.Node) *cloudprovider.InstanceMetadata {
	metadata := &cloudprovider.InstanceMetadata{ProviderID: node.Spec.ProviderID}
	if path, isFargate := strings.CutPrefix(node.Spec.ProviderID, "aws:///"); isFargate {
		if zone, _, _ := strings.Cut(path, "/"); account.RegionOf(zone) == c.region {
			metadata.Zone, metadata.Region = zone, c.region
		}
	}
	return metadata
}

func (c *Cloud) nodesWhere(keep func(*corev1.Node) bool) func() []*corev1.Node {
	return func() []*corev1.Node {
		nodes, _ := c.allNodes() // Without them, a look-up is only less well batched.
		return slices.DeleteFunc(nodes, func(n *corev1.Node) bool { return !keep(n) })
	}
}

func uninitialised(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == cloudapi.TaintExternalCloudProvider })
}

// readiness is Unknown once the kubelet has stopped reporting.
func readiness(node *corev1.Node) corev1.ConditionStatus {
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady {
			return c.Status
		}
	}
	return corev1.ConditionUnknown
}

// familiesOf adds the families of the kubelet's --node-ip to those configured, as a Node whose own
// address is not reported can never start.
func (c *Cloud) familiesOf(node *corev1.Node) []corev1.IPFamily {
	families := slices.Clone(c.families)
	for text := range strings.SplitSeq(node.Annotations[cloudapi.AnnotationAlphaProvidedIPAddr], ",") {
		if ip, err := netip.ParseAddr(strings.TrimSpace(text)); err == nil && ip.Is4() {
			families = append(families, corev1.IPv4Protocol)
		} else if err == nil {
			families = append(families, corev1.IPv6Protocol)
		}
	}
	return families
}

func addresses(in *types.Instance, families []corev1.IPFamily) []corev1.NodeAddress {
	var all []corev1.NodeAddress
	add := func(kind corev1.NodeAddressType, text *string) {
		if a := (corev1.NodeAddress{Type: kind, Address: aws.ToString(text)}); a.Address != "" && !slices.Contains(all, a) {
			all = append(all, a)
		}
	}
	interfaces := interfacesInUse(in)
	for _, family := range families {
		for _, nic := range interfaces {
			if family == corev1.IPv4Protocol {
				add(corev1.NodeInternalIP, nic.PrivateIpAddress)
				for _, ip := range nic.PrivateIpAddresses {
					add(corev1.NodeInternalIP, ip.PrivateIpAddress)
				}
			} else if len(nic.Ipv6Addresses) > 0 {
				add(corev1.NodeInternalIP, nic.Ipv6Addresses[0].Ipv6Address)
			}
		}
		if family == corev1.IPv4Protocol {
			add(corev1.NodeExternalIP, in.PublicIpAddress)
			add(corev1.NodeInternalDNS, in.PrivateDnsName)
			add(corev1.NodeHostName, in.PrivateDnsName)
			add(corev1.NodeExternalDNS, in.PublicDnsName)
		}
	}
	return all
}

func interfacesInUse(in *types.Instance) []types.InstanceNetworkInterface {
	interfaces := slices.DeleteFunc(slices.Clone(in.NetworkInterfaces), func(nic types.InstanceNetworkInterface) bool {
		return nic.Status != types.NetworkInterfaceStatusInUse || nic.Attachment == nil
	})
	slices.SortStableFunc(interfaces, func(a, b types.InstanceNetworkInterface) int {
		return cmp.Or(
			cmp.Compare(aws.ToInt32(a.Attachment.DeviceIndex), aws.ToInt32(b.Attachment.DeviceIndex)),
			cmp.Compare(aws.ToInt32(a.Attachment.NetworkCardIndex), aws.ToInt32(b.Attachment.NetworkCardIndex)))
	})
	return interfaces
}
