package fit

import (
	"math"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
)

// This file describes a need to an optimiser, which packs many pods without checking each. Call
// [World.Need] for every pod in play first, since one pod's rules can bind another.

// Class is equal for pods that can stand in for one another.
type Class struct {
	spec    *cluster.Spec
	counted string
	volumes string
}

// Class returns the pod's class.
func (n *Need) Class() Class {
	var ids []byte
	for _, list := range [][]*counter{n.rules.entry.counters, n.rules.repelledBy()} {
		for _, c := range list {
			ids = append(strconv.AppendInt(ids, int64(c.id), 36), ',')
		}
		ids = append(ids, ';')
	}
	c := Class{spec: n.Pod.Spec, counted: string(ids)}
	if n.volumes != nil {
		c.volumes = n.volumes.signature()
	}
	return c
}

// Exclusive reports whether the pod can clash with any other on a host, room aside.
func (n *Need) Exclusive() bool {
	return len(n.Pod.Ports) > 0 || slices.ContainsFunc(n.rules.antiAffinity, (*counter).perHost)
}

// Clashes reports whether two pods can never share a host.
func (n *Need) Clashes(o *Need) bool {
	for _, port := range n.Pod.Ports {
		if slices.ContainsFunc(o.Pod.Ports, port.Clashes) {
			return true
		}
	}
	return o.countedPerHost(n.rules.antiAffinity) || n.countedPerHost(o.rules.antiAffinity)
}

// Bond stands for a set of pods, such as those that another must be on a host with.
type Bond struct{ counter *counter }

// Seeks lists the bonds of the pods that this one must be on a host with.
func (n *Need) Seeks() []Bond { return bondsOf(n.rules.affinity) }

// Offers lists the bonds that the pod is part of, whether or not any pod seeks them.
func (n *Need) Offers() []Bond { return bondsOf(n.rules.entry.counters) }

func bondsOf(counters []*counter) (bonds []Bond) {
	for _, c := range counters {
		if c.perHost() {
			bonds = append(bonds, Bond{c})
		}
	}
	return bonds
}

// Leads reports whether the pod is one that o must be on a host with.
func (n *Need) Leads(o *Need) bool { return n.countedPerHost(o.rules.affinity) }

// Attracts reports whether the pod is one that o must be near, on a host or in any wider domain.
func (n *Need) Attracts(o *Need) bool {
	return slices.ContainsFunc(o.rules.affinity, func(c *counter) bool { return slices.Contains(n.rules.entry.counters, c) })
}

func (n *Need) countedPerHost(counters []*counter) bool {
	return slices.ContainsFunc(counters, func(c *counter) bool { return c.perHost() && slices.Contains(n.rules.entry.counters, c) })
}

// SpreadLimit is the most pods of this class that spreading over hosts allows on a new one.
func (n *Need) SpreadLimit() int {
	limit := math.MaxInt32
	for i, c := range n.rules.spread {
		if c.perHost() && n.rules.own[i] > 0 {
			s := &n.Pod.Spread[i]
			floor := c.minimum(s.MinDomains)
			if c.scope.domains == 0 && s.MinDomains <= 1 {
				floor = unlimited // the new hosts are the only domains, and they fill together
			}
			limit = min(limit, int(floor+s.MaxSkew))
		}
	}
	return limit
}

// WideKeys lists the topology keys, wider than a host, on which the pod's fit depends.
func (n *Need) WideKeys() (keys []string) {
	for _, c := range slices.Concat(n.rules.spread, n.rules.affinity, n.rules.antiAffinity, n.rules.repelledBy()) {
		if !c.perHost() && !slices.Contains(keys, c.axis.key) {
			keys = append(keys, c.axis.key)
		}
	}
	return keys
}

// FitsDomain reports whether the rules over [Need.WideKeys] allow the pod in the host's domains.
func (n *Need) FitsDomain(h *Host) bool { return n.rules.check(h, corev1.LabelHostname).code == Fits }

// RepelledByResidents reports whether anti-affinity sets the pod against one that is on the host itself.
func (n *Need) RepelledByResidents(h *Host) bool {
	return slices.ContainsFunc(slices.Concat(n.rules.antiAffinity, n.rules.repelledBy()), func(c *counter) bool { return c.perHost() && c.at(h) > 0 })
}

// Attachments counts the pod's volumes by CSI driver.
func (n *Need) Attachments() map[string]int {
	if n.volumes == nil {
		return nil
	}
	counts := map[string]int{}
	for _, a := range n.volumes.attachments {
		counts[a.driver]++
	}
	return counts
}
