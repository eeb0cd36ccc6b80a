package fleet

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/reason"
	"github.com/davit/davit/provider"
)

// listLag is how far a provider's list may be behind its machines.
const listLag = 2 * time.Minute

// noteStray keeps the time since which a node has been in no group. At the first look that is for ever.
func (c *census) noteStray(n *Node) {
	since, known := c.last.strays[n.Name]
	if !known && c.last.strays != nil {
		since = c.Now
	}
	c.Memory.strays[n.Name] = since
}

// checkMismatch looks for working nodes that could be the group's unregistered instances under another id.
func (c *census) checkMismatch(g *Group, warn bool) {
	suspect := slices.IndexFunc(c.Nodes, func(n *Node) bool {
		// A node that has fallen silent may still be running its pods.
		occupied := slices.ContainsFunc(n.Pods, func(pod *cluster.Pod) bool { return !pod.Resident() && !pod.Terminating() })
		// With no group, a node that davit had marked is only presumed to be deleted.
		if !n.ReportsReady() && !occupied || n.State == StateDeleted && n.Group != nil {
			return false
		}
		return slices.Contains(g.claimed, n) || n.Group == nil && c.couldBelong(n, g)
	})
	if suspect < 0 {
		return
	}
	n, instance := c.Nodes[suspect], g.unregistered[0]
	g.Mismatch = fmt.Sprintf("instance %q matches no node, while node %s, with provider id %q, seems to be the group's and matches no instance",
		instance.ID, n.Name, n.Object.Spec.ProviderID)
	if warn || instance.State == provider.Running {
		c.Warnings.Add(reason.MismatchedIDs, g.ID, "group %s: %s; its unmatched instances are not deleted", g.ID, g.Mismatch)
	}
}

// couldBelong errs towards yes: it stands between a machine and its deletion.
func (c *census) couldBelong(n *Node, g *Group) bool {
	_, controlPlane := n.Object.Labels["node-role.kubernetes.io/control-plane"]
	switch {
	case g.sharesName(n):
		return true
	case g.memory.accounted.Sub(c.Memory.strays[n.Name]) > listLag:
		return false // it was there while each of the group's machines had another node
	case !controlPlane && idForm(cmp.Or(n.Instance, n.Object.Spec.ProviderID)) != idForm(g.unregistered[0].ID):
		return true // its id says nothing of which machine it is on
	}
	return resembles(n, g.Template)
}

// idForm is an id without its names, such as "aws////" for "aws:///zone/instance".
func idForm(id string) string {
	scheme, _, _ := strings.Cut(id, ":")
	if scheme == id {
		scheme = ""
	}
	return scheme + strings.Repeat("/", strings.Count(id, "/"))
}

func (g *Group) sharesName(n *Node) bool {
	return slices.ContainsFunc(g.unregistered, func(instance provider.Instance) bool {
		name := path.Base(instance.ID)
		return strings.EqualFold(name, n.Name) || strings.EqualFold(name, path.Base(n.Object.Spec.ProviderID))
	})
}

// resembles holds only another value against a node, since a template can have labels that no node gets.
func resembles(n *Node, t *Template) bool {
	if t == nil {
		return true
	}
	for key, want := range t.Node.Object.Labels {
		value, ok := n.Object.Labels[key]
		if ok && value != want && key != corev1.LabelHostname && !strings.HasSuffix(key, "zone") {
			return false
		}
	}
	return 5*min(n.Capacity.CPU, t.Node.Capacity.CPU) >= 4*max(n.Capacity.CPU, t.Node.Capacity.CPU)
}
