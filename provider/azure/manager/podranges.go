package manager

import (
	"cmp"
	"context"
	"path"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/provider/azure/internal/client"
	"github.com/davit/davit/provider/azure/internal/vm"
)

// setTagsLife lets a wave of new Nodes share a read.
const setTagsLife = 30 * time.Second

// PodRangeSizes reads the prefix lengths of a Node's pod ranges from the tags of its scale set or
// availability set. Zero means that they give none.
func (c *cloud) PodRangeSizes(ctx context.Context, node *corev1.Node) (ipv4, ipv6 int, err error) {
	if unmanaged(node) {
		return 0, 0, nil
	}
	set, err := c.setOf(ctx, node)
	if err != nil || set == "" {
		return 0, 0, err
	}
	tags, err := c.setTags.Get(ctx, strings.ToLower(set), setTagsLife, func() (map[string]*string, error) {
		return c.instances.client.TagsOfSet(ctx, set)
	})
	if err != nil {
		return 0, 0, client.Wrap(err, "reading the tags of %s", path.Base(set))
	}
	size := func(tag string) int {
		_, text := client.Tag(tags, tag)
		size, err := strconv.Atoi(cmp.Or(text, "0"))
		if err != nil {
			c.options.Log.Warn("A tag is not a prefix length, so the default is used", "set", path.Base(set), "tag", tag, "value", text)
			return 0
		}
		return size
	}
	return size("kubernetesNodeCIDRMaskIPV4"), size("kubernetesNodeCIDRMaskIPV6"), nil
}

// setOf returns the resource id of the set that a Node's machine is in, or "".
func (c *cloud) setOf(ctx context.Context, node *corev1.Node) (string, error) {
	id, err := vm.Parse(node.Spec.ProviderID)
	if err != nil {
		return "", err
	}
	if id.Set != "" {
		return path.Dir(path.Dir(strings.TrimPrefix(id.ProviderID(), vm.Scheme))), nil
	}
	api, err := c.instances.client.In(id.Subscription)
	if err != nil {
		return "", err
	}
	machine, err := api.Machines.Get(ctx, id.ResourceGroup, id.Name, nil)
	properties := client.Value(machine.Properties)
	set := client.Value(cmp.Or(properties.VirtualMachineScaleSet, properties.AvailabilitySet))
	return client.Value(set.ID), client.Wrap(err, "reading machine %s of %s", id.Name, id.Scope)
}
