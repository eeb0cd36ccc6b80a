package manifest

import (
	"cmp"
	"maps"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/simulated"
)

// inferredRoom is how far an inferred group may grow, as its real limit is unknown.
const inferredRoom = 1000

// poolLabel is a label whose value names a node's pool.
type poolLabel struct {
	key string
	// splitBy are labels by which the nodes of one pool can be bought separately.
	splitBy []string
}

var poolLabels = []poolLabel{
	{key: simulated.GroupLabel},
	{key: "eks.amazonaws.com/nodegroup"},
	{key: "alpha.eksctl.io/nodegroup-name"},
	{key: "cloud.google.com/gke-nodepool", splitBy: []string{corev1.LabelTopologyZone}},
	{key: "kubernetes.azure.com/agentpool"},
	{key: "agentpool"},
	{key: "kops.k8s.io/instancegroup"},
	{key: "karpenter.sh/nodepool", splitBy: []string{corev1.LabelInstanceTypeStable, corev1.LabelTopologyZone}},
	{key: "karpenter.sh/provisioner-name", splitBy: []string{corev1.LabelInstanceTypeStable, corev1.LabelTopologyZone}},
	{key: "doks.digitalocean.com/node-pool"},
	{key: "lke.linode.com/pool-id"},
	{key: "k8s.scaleway.com/pool-name"},
	{key: "hcloud/node-group"},
	{key: "worker.gardener.cloud/pool", splitBy: []string{corev1.LabelTopologyZone}},
	{key: "nodepool"},
	{key: "node-pool"},
	{key: "nodegroup"},
	{key: "node-group"},
	{key: "pool"},
}

// byMachineType is the last resort for nodes with no pool label.
var byMachineType = poolLabel{key: corev1.LabelInstanceTypeStable, splitBy: []string{corev1.LabelTopologyZone}}

// InferGroups groups nodes by their usual pool labels or, lacking those, by their machine type.
// Control-plane nodes belong to no group. The groups have no template and no price, and may shrink
// to nothing. A grouped node that has no provider id is given one, in place.
func InferGroups(nodes []*corev1.Node) []provider.Group {
	// Each pool has parts, such as its zones.
	pools := map[string]map[string][]*corev1.Node{}
	for _, node := range nodes {
		pool, part := poolOf(node)
		if pool == "" {
			continue
		}
		if pools[pool] == nil {
			pools[pool] = map[string][]*corev1.Node{}
		}
		pools[pool][part] = append(pools[pool][part], node)
	}
	var groups []provider.Group
	for _, pool := range slices.Sorted(maps.Keys(pools)) {
		for _, part := range slices.Sorted(maps.Keys(pools[pool])) {
			group := provider.Group{ID: pool}
			if len(pools[pool]) > 1 {
				group.ID += part
			}
			for _, node := range pools[pool][part] {
				join(&group, node)
			}
			group.Max = group.Target + inferredRoom
			groups = append(groups, group)
		}
	}
	return groups
}

func poolOf(node *corev1.Node) (pool, part string) {
	if isControlPlane(node.Labels) {
		return "", ""
	}
	label := byMachineType
	if i := slices.IndexFunc(poolLabels, func(l poolLabel) bool { return node.Labels[l.key] != "" }); i >= 0 {
		label = poolLabels[i]
	}
	for _, key := range label.splitBy {
		if value := node.Labels[key]; value != "" {
			part += "/" + value
		}
	}
	return node.Labels[label.key], part
}

func isControlPlane(nodeLabels labels.Set) bool {
	return nodeLabels.Has("node-role.kubernetes.io/control-plane") || nodeLabels.Has("node-role.kubernetes.io/master")
}

func join(group *provider.Group, node *corev1.Node) {
	if node.Spec.ProviderID == "" {
		node.Spec.ProviderID = "davit:///" + node.Name
	}
	group.Instances = append(group.Instances, provider.Instance{ID: node.Spec.ProviderID})
	group.Target++
}

func (b *builder) groups() ([]provider.Group, error) {
	nodes, err := b.ownNodes()
	if err != nil {
		return nil, err
	}
	var groups []provider.Group
	if documents := ofType[*simulated.NodeGroup](b.entries); len(documents) > 0 {
		groups = assign(documents, nodes)
	} else if groups = InferGroups(nodes); !b.onLive {
		for _, group := range groups {
			b.notes.mention(inferredGroups, group.ID)
		}
	}
	grouped := map[string]bool{}
	for _, group := range groups {
		for _, instance := range group.Instances {
			grouped[instance.ID] = true
		}
	}
	for _, node := range nodes {
		if !grouped[node.Spec.ProviderID] && !isControlPlane(node.Labels) && !b.onLive {
			b.notes.mention(ungroupedNodes, node.Name)
		}
	}
	return groups, nil
}

// ownNodes returns the nodes, in a form whose provider id may be set.
func (b *builder) ownNodes() ([]*corev1.Node, error) {
	var nodes []*corev1.Node
	names := map[string]string{}
	for i, e := range b.entries {
		node, ok := e.object.(*corev1.Node)
		if !ok {
			continue
		}
		id := node.Spec.ProviderID
		if other, taken := names[id]; taken && id != "" && !e.stored {
			return nil, e.fault("spec.providerID", "%q is also that of node %s", id, other)
		}
		if names[id] = node.Name; id == "" && e.isLive() {
			node = node.DeepCopy()
			b.entries[i].object = node
		}
		nodes = append(nodes, node)
	}
	return nodes, nil
}

func assign(documents []*simulated.NodeGroup, nodes []*corev1.Node) []provider.Group {
	groups := make([]provider.Group, len(documents))
	named := map[string]int{}
	for i, document := range documents {
		groups[i], named[document.Name] = document.Group(), i
	}
	for _, node := range nodes {
		i, found := byPoolLabel(node, named)
		if !found && !metav1.HasLabel(node.ObjectMeta, simulated.GroupLabel) {
			i, found = bestMatch(node, documents, groups)
		}
		if found {
			join(&groups[i], node)
		}
	}
	return groups
}

func byPoolLabel(node *corev1.Node, named map[string]int) (int, bool) {
	for _, label := range poolLabels {
		name, labelled := node.Labels[label.key]
		if i, found := named[name]; found || labelled && label.key == simulated.GroupLabel {
			return i, found
		}
	}
	return 0, false
}

// bestMatch finds the group whose template has the most labels, all of them the node's; then the
// one of the node's size. A template with no labels must match by size. A tie matches nothing.
func bestMatch(node *corev1.Node, documents []*simulated.NodeGroup, groups []provider.Group) (best int, found bool) {
	top := 0
	for i, document := range documents {
		written := document.Spec.Template.Labels
		if zones := document.Spec.Zones; len(zones) > 0 {
			zone := node.Labels[corev1.LabelTopologyZone]
			if !slices.Contains(zones, zone) {
				continue
			}
			written = labels.Merge(written, labels.Set{corev1.LabelTopologyZone: zone})
		}
		if isControlPlane(node.Labels) != isControlPlane(written) || !labels.SelectorFromValidatedSet(written).Matches(labels.Set(node.Labels)) {
			continue
		}
		score := 2 * len(written)
		if sameSize(node, groups[i].Template) {
			score++
		}
		switch cmp.Compare(score, top) {
		case 1:
			best, top, found = i, score, true
		case 0:
			found = false
		}
	}
	return best, found
}

// sameSize allows for what the system reserves, which a template may leave out.
func sameSize(a, b *corev1.Node) bool {
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		x, y := a.Status.Allocatable[name], b.Status.Allocatable[name]
		if math.Abs(x.AsApproximateFloat64()-y.AsApproximateFloat64()) > 0.2*y.AsApproximateFloat64() {
			return false
		}
	}
	return true
}
