package balancer

import (
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/provider/azure/internal/vm"
)

const (
	oldExcludeLabel = "alpha.service-controller.kubernetes.io/exclude-balancer"
	drainingTaint   = "ToBeDeletedByClusterAutoscaler"
)

// standing is a Node's place in the pools.
type standing int

const (
	included standing = iota
	// leaving is for a Node on its way out. It is not worth an update of its machine, which could
	// cut the machine's deletion short.
	leaving
	// tolerated is for the control plane, which is not added, but may be in a pool for an outbound
	// rule or the API server.
	tolerated
	// foreign is for a Node whose provider id does not name a machine of the cluster's resource
	// group. An id alone does not show that it cannot take traffic.
	foreign
	excluded
)

// member is a Node with its standing. Its id is zero unless the provider id is Azure's.
type member struct {
	node     *corev1.Node
	id       vm.ID
	standing standing
	// inherited marks a standing that cloud-provider-azure would read otherwise, and that the Node
	// has had since davit started.
	inherited bool
}

func (m member) equal(other member) bool {
	return m.node.UID == other.node.UID && m.node.Name == other.node.Name && m.id == other.id &&
		m.standing == other.standing && m.inherited == other.inherited && slices.Equal(m.node.Status.Addresses, other.node.Status.Addresses)
}

// nodeAddress is empty if the Node has none of the family.
func nodeAddress(node *corev1.Node, ipv6 bool) string {
	if ips := vm.InternalIPs(node, ipv6); len(ips) > 0 {
		return ips[0].String()
	}
	return ""
}

// members decides once, for both kinds of pool, which Nodes take traffic.
func (b *Balancer) members() ([]member, error) {
	nodes, err := b.kube.List()
	if err != nil {
		return nil, err
	}
	members, inherited := []member{}, map[string]standing{}
	for _, node := range nodes {
		id, _ := vm.Parse(node.Spec.ProviderID) // Any other id stays zero.
		m := member{node: node, id: id, standing: b.standingOf(node, id)}
		before, was := b.inherited[node.Name]
		if b.disputed(m) && (b.inherited == nil || was && before == m.standing) {
			m.inherited, inherited[node.Name] = true, m.standing
		}
		members = append(members, m)
	}
	b.inherited = inherited
	slices.SortFunc(members, func(a, b member) int { return strings.Compare(a.node.Name, b.node.Name) })
	return members, nil
}

func (b *Balancer) standingOf(node *corev1.Node, id vm.ID) standing {
	switch {
	case b.labelledAway(node), says(node, corev1.LabelNodeExcludeBalancers), says(node, oldExcludeLabel):
		return excluded
	case node.DeletionTimestamp != nil, slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == drainingTaint }):
		return leaving
	case controlPlane(node) && *b.config.ExcludeControlPlane:
		return tolerated
	case !strings.EqualFold(id.ResourceGroup, b.config.ResourceGroup), !strings.EqualFold(id.Subscription, b.client.Subscription):
		return foreign
	}
	return included
}

// disputed reports whether cloud-provider-azure would do the opposite with a Node. It ignores the
// old label and the value of the new one, and in a pool of addresses, all else but the role.
func (b *Balancer) disputed(m member) bool {
	keptOut := b.labelledAway(m.node)
	if b.config.PoolsByIP() {
		keptOut = controlPlane(m.node)
	}
	if keptOut || hasLabel(m.node, corev1.LabelNodeExcludeBalancers) {
		return m.standing == included
	}
	return m.standing == excluded
}

func (b *Balancer) labelledAway(node *corev1.Node) bool {
	group := node.Labels[vm.ResourceGroupLabel]
	return vm.Unmanaged("", node.Labels) || group != "" && !strings.EqualFold(group, b.config.ResourceGroup)
}

func hasLabel(node *corev1.Node, label string) bool {
	_, ok := node.Labels[label]
	return ok
}

func says(node *corev1.Node, label string) bool {
	yes, err := strconv.ParseBool(node.Labels[label])
	return hasLabel(node, label) && (yes || err != nil)
}

func controlPlane(node *corev1.Node) bool {
	return hasLabel(node, "node-role.kubernetes.io/control-plane") || hasLabel(node, "node-role.kubernetes.io/master") ||
		node.Labels["kubernetes.io/role"] == "master"
}
