package fit

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/davit/davit/internal/cluster"
)

// Code is a kind of misfit.
type Code uint8

// The kinds of misfit, and Fits for none.
const (
	Fits Code = iota
	Unknown
	NodeAffinity
	Cordoned
	Taint
	Resources
	HostPort
	Claim
	ClaimInUse
	VolumeTopology
	Provisioning
	DiskConflict
	DriverMissing
	AttachLimit
	TopologyLabel
	Spread
	PodAffinity
	PodAntiAffinity
	Repelled
	Disliked
)

var codeNames = [...]string{"Fits", "Unknown", "NodeAffinity", "Cordoned", "Taint", "Resources", "HostPort", "Claim", "ClaimInUse",
	"VolumeTopology", "Provisioning", "DiskConflict", "DriverMissing", "AttachLimit", "TopologyLabel", "Spread", "PodAffinity",
	"PodAntiAffinity", "Repelled", "Disliked"}

func (c Code) String() string { return codeNames[c] }

// Reason says why a pod does not fit, and what a user could change.
type Reason struct {
	Code   Code
	Text   string
	Advice string
}

func (n *Need) describe(m misfit, h *Host) Reason {
	pod, node := n.Pod, h.Node.Object
	switch m.code {
	case Fits:
		return Reason{}
	case Unknown:
		return Reason{m.code, "fit is unknown: davit does not model " + pod.Unknown, "provide its nodes another way, such as a group's minimum size"}
	case NodeAffinity:
		return unselectedReason(pod.Placement, node)
	case Disliked:
		return Reason{m.code, "it prefers the node that it is on", "loosen its preferred node affinity"}
	case Cordoned:
		return Reason{m.code, "the node is cordoned", "uncordon it, or set --scale-from-unschedulable"}
	case Taint:
		return taintReason(untolerated(pod.Placement, node.Spec.Taints, barsScheduling))
	case Resources:
		return shortageReason(pod, h, m.resource)
	case HostPort:
		port := pod.Ports[m.index]
		return Reason{m.code, fmt.Sprintf("host port %d/%s is taken by %s", port.Number, port.Protocol, holder(portHolder(h, port))),
			"use another host port, or keep the two on different groups"}
	case TopologyLabel, Spread, PodAffinity, PodAntiAffinity, Repelled:
		return n.rules.describe(m, h)
	}
	return n.describeVolume(m, h)
}

func holder(pod *cluster.Pod) string {
	if pod.Daemon && pod.Owner != nil {
		return "DaemonSet " + pod.Namespace + "/" + pod.Owner.Name
	}
	return "pod " + pod.String()
}

func taintReason(t *corev1.Taint) Reason {
	return Reason{Taint, "taint " + t.ToString() + " is not tolerated", "add a toleration for " + t.Key}
}

func unselectedReason(p *cluster.Placement, node *corev1.Node) Reason {
	r := Reason{Code: NodeAffinity, Advice: "label the group's nodes to match, or loosen the selector"}
	has := func(key string) string {
		if value, ok := node.Labels[key]; ok {
			return "the node has " + key + "=" + value
		}
		return "the node has no such label"
	}
	var missed []string
	for key, want := range p.NodeSelector {
		if value, ok := node.Labels[key]; !ok || value != want {
			missed = append(missed, key)
		}
	}
	if len(missed) > 0 {
		key := slices.Min(missed)
		r.Text = "node selector needs " + key + "=" + p.NodeSelector[key] + "; " + has(key)
		return r
	}
	var unmet []string
	for _, term := range p.NodeAffinity.NodeSelectorTerms {
		unmet = append(unmet, unmetRequirement(term, node, has))
	}
	r.Text = "node affinity needs " + strings.Join(unmet, ", or ")
	return r
}

func unmetRequirement(term corev1.NodeSelectorTerm, node *corev1.Node, has func(key string) string) string {
	for _, e := range term.MatchExpressions {
		alone := &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{e}}}}
		if ok, _ := nodeaffinity.NewLazyErrorNodeSelector(alone).Match(node); !ok {
			return fmt.Sprintf("%s (%s)", requirement(e), has(e.Key))
		}
	}
	if len(term.MatchFields) > 0 {
		return requirement(term.MatchFields[0])
	}
	return "an empty term, which matches nothing"
}

func requirement(r corev1.NodeSelectorRequirement) string {
	return strings.TrimSpace(fmt.Sprintf("%s %s %s", r.Key, r.Operator, strings.Join(r.Values, ",")))
}

// shortageReason avoids fmt, as every plan words it for each stuck class and group.
func shortageReason(pod *cluster.Pod, h *Host, name corev1.ResourceName) Reason {
	want := cluster.Amount{Name: name, Value: pod.Requests.Get(name)}
	left := cluster.Amount{Name: name, Value: max(0, h.Free.Get(name))}
	r := Reason{Code: Resources, Advice: "request less " + string(name) + ", or add a group with more"}
	var daemons []string
	others := 0
	for _, p := range h.pods {
		switch {
		case p.Requests.Get(name) == 0:
		case p.Daemon && p.Owner != nil:
			daemons = append(daemons, p.Owner.Name)
		default:
			others++
		}
	}
	switch {
	case h.Node.Allocatable.Get(name) == 0:
		r.Text = "needs " + want.String() + "; the node has none"
	case name == corev1.ResourcePods:
		r.Text = fmt.Sprintf("the node is at its limit of %d pods", h.Node.Allocatable.Pods)
		r.Advice = "raise the kubelet's maxPods"
	case others > 0:
		r.Text = "needs " + want.String() + "; " + left.Number() + " are left"
	case len(daemons) == 0:
		r.Text = "needs " + want.String() + "; the node has " + left.Number()
	default:
		r.Text = "needs " + want.String() + "; " + left.Number() + " are left after " + listOf("DaemonSet", daemons)
	}
	return r
}

func listOf(kind string, names []string) string {
	last := len(names) - 1
	if last == 0 {
		return kind + " " + names[0]
	}
	return kind + "s " + strings.Join(names[:last], ", ") + " and " + names[last]
}

func (r *rules) describe(m misfit, h *Host) Reason {
	where := func(c *counter) string {
		if c.perHost() {
			return "on the node"
		}
		return "in " + c.axis.key + "=" + h.Node.Object.Labels[c.axis.key]
	}
	unlabelled := func(rule string, c *counter) Reason {
		return Reason{m.code, rule + " is over " + c.axis.key + ", a label that the node lacks", "give the group's nodes and template the label " + c.axis.key}
	}
	switch m.code {
	case TopologyLabel:
		return unlabelled("topology spread", r.spread[m.index])
	case Spread:
		c, s := r.spread[m.index], &r.entry.shape.Spread[m.index]
		text := fmt.Sprintf("topology spread of %s would have %d pods %s against %d elsewhere, with maxSkew %d",
			s.Selector.Labels, c.at(h)+r.own[m.index], where(c), c.minimum(s.MinDomains), s.MaxSkew)
		if c.scope.domains < s.MinDomains {
			text += fmt.Sprintf(" and %d of minDomains %d", c.scope.domains, s.MinDomains)
		}
		return Reason{m.code, text, "let a group grow in the emptiest domain, or loosen the constraint"}
	case PodAffinity:
		c := r.affinity[m.index]
		if c.axis.domain(h) == noDomain {
			return unlabelled("pod affinity", c)
		}
		return Reason{m.code, fmt.Sprintf("pod affinity needs a pod with %s %s", c.selectors[m.index].Labels, where(c)), "start that pod first, or make the affinity preferred"}
	case PodAntiAffinity:
		c := r.antiAffinity[m.index]
		return Reason{m.code, fmt.Sprintf("anti-affinity keeps it from %s %s", holder(r.topology.counted(c, h)), where(c)), "add a group in another domain, or make the anti-affinity preferred"}
	}
	c := r.repelledBy()[m.index]
	return Reason{m.code, fmt.Sprintf("the anti-affinity of %s %s keeps it away", holder(r.topology.counted(c, h)), where(c)), "narrow that pod's anti-affinity"}
}

func (n *Need) describeVolume(m misfit, h *Host) Reason {
	v, s := n.volumes, &n.world.storage
	switch m.code {
	case Claim:
		return Reason{m.code, v.blocked, "repair the claim: no node would help"}
	case ClaimInUse:
		return Reason{m.code, fmt.Sprintf("claim %s is ReadWriteOncePod and in use", v.exclusive[m.index]), "give each pod a claim of its own"}
	case VolumeTopology:
		c := v.bound[m.index]
		return Reason{m.code, fmt.Sprintf("volume %s of claim %s is confined to %s", c.volume.Name, c.name(), confines(c.volume)), "add a group where the volume is"}
	case Provisioning:
		c := v.unbound[m.index]
		return Reason{m.code, fmt.Sprintf("storage class %s has no volume for claim %s there and cannot make one", c.class.Name, c.name()),
			"check the class's allowedTopologies and capacity"}
	case DiskConflict:
		d := v.disks[m.index]
		return Reason{m.code, fmt.Sprintf("%s is in use by %s", d.id, holder(s.diskHolder(d, h))), "mount it read-only in both"}
	case DriverMissing:
		return Reason{m.code, "CSI driver " + v.attachments[m.index].driver + " is not on the node", "run the driver's DaemonSet there"}
	}
	driver := v.attachments[m.index].driver
	return Reason{m.code, fmt.Sprintf("CSI driver %s attaches at most %d volumes, and %d are in use", driver, *driverOn(h, driver).Allocatable.Count, h.volumes.byDriver[driver]),
		"use fewer volumes, or machines with a higher limit"}
}

func confines(pv *corev1.PersistentVolume) string {
	var places []string
	if a := pv.Spec.NodeAffinity; a != nil && a.Required != nil {
		for _, term := range a.Required.NodeSelectorTerms {
			for _, r := range slices.Concat(term.MatchExpressions, term.MatchFields) {
				places = append(places, requirement(r))
			}
		}
	}
	for _, key := range zoneKeys {
		if zones := pv.Labels[key]; zones != "" {
			places = append(places, key+"="+zones)
		}
	}
	return strings.Join(places, ", ")
}
