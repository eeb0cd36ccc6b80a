package manager

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/davit/davit/provider/azure/internal/client"
	"github.com/davit/davit/provider/azure/internal/config"
	"github.com/davit/davit/provider/azure/internal/vm"
)

// instances implements [cloudprovider.InstancesV2].
type instances struct {
	client    *client.Client
	config    *config.Config
	inventory *vm.Inventory
}

func unmanaged(node *corev1.Node) bool { return vm.Unmanaged(node.Spec.ProviderID, node.Labels) }

func (i *instances) young(node *corev1.Node) bool {
	return time.Since(node.CreationTimestamp.Time) < i.config.NotFoundGrace()
}

// starting spares Azure a question about each Node of a wave that is still coming up. A kubelet
// that falls silent soon has another reason in its condition.
func starting(node *corev1.Node) bool {
	return tainted(node, cloudapi.TaintExternalCloudProvider) || slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Reason == "KubeletNotReady"
	})
}

// InstanceExists makes the library delete the Node at once if it returns false with no error.
func (i *instances) InstanceExists(ctx context.Context, node *corev1.Node) (bool, error) {
	if unmanaged(node) || i.young(node) {
		return true, nil
	}
	_, gone, err := i.inventory.State(ctx, node)
	return !gone, err
}

func (i *instances) InstanceShutdown(ctx context.Context, node *corev1.Node) (bool, error) {
	if unmanaged(node) || i.young(node) && starting(node) {
		return false, nil
	}
	machine, gone, err := i.inventory.State(ctx, node)
	if gone || err != nil {
		return false, err
	}
	machine, err = i.inventory.WithView(ctx, machine)
	return err == nil && machine.ShutDown(), err
}

func (i *instances) InstanceMetadata(ctx context.Context, node *corev1.Node) (*cloudprovider.InstanceMetadata, error) {
	if unmanaged(node) {
		return &cloudprovider.InstanceMetadata{
			ProviderID: cmp.Or(node.Spec.ProviderID, vm.Scheme+node.Name), NodeAddresses: ownAddresses(node),
		}, nil
	}
	machine, err := i.inventory.Find(ctx, node)
	if err == nil && machine.Zone == "" {
		machine, err = i.inventory.WithView(ctx, machine)
	}
	var addresses vm.Addresses
	if err == nil {
		addresses, err = i.inventory.Addresses(ctx, machine)
	}
	if err != nil {
		return nil, fmt.Errorf("node %s: %w", node.Name, err)
	}
	metadata := &cloudprovider.InstanceMetadata{
		ProviderID:   cmp.Or(node.Spec.ProviderID, machine.ID.ProviderID()),
		InstanceType: machine.Size,
		Region:       machine.Region,
		Zone:         strconv.Itoa(int(machine.FaultDomain)),
	}
	if machine.Zone != "" {
		metadata.Zone = machine.Region + "-" + machine.Zone
	}
	add := func(kind corev1.NodeAddressType, address string) {
		metadata.NodeAddresses = append(metadata.NodeAddresses, corev1.NodeAddress{Type: kind, Address: address})
	}
	for _, address := range addresses.Private {
		add(corev1.NodeInternalIP, address.String())
	}
	add(corev1.NodeHostName, node.Name)
	for _, address := range addresses.Public {
		add(corev1.NodeExternalIP, address.String())
	}
	return metadata, nil
}

// ownAddresses takes an unmanaged Node at its word. The library refuses to initialise a Node whose
// --node-ip is not among the cloud's addresses.
func ownAddresses(node *corev1.Node) []corev1.NodeAddress {
	addresses := slices.Clone(node.Status.Addresses)
	for text := range strings.SplitSeq(node.Annotations[cloudapi.AnnotationAlphaProvidedIPAddr], ",") {
		ip, err := netip.ParseAddr(strings.TrimSpace(text))
		if address := (corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: ip.String()}); err == nil && !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	return addresses
}
