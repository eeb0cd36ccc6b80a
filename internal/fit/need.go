package fit

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
)

// Need is a pod made ready for many checks in one world. The pod must not be on a host of it.
type Need struct {
	Pod *cluster.Pod

	world   *World
	filter  *nodeFilter
	rules   *rules
	volumes *podVolumes
}

// misfit is a failed check, cheap to make. [Need.Why] puts it into words.
type misfit struct {
	code     Code
	index    int // which term, constraint or volume
	resource corev1.ResourceName
}

// Need prepares a pod for checks.
func (w *World) Need(pod *cluster.Pod) Need {
	return Need{Pod: pod, world: w, filter: w.filter(pod.Placement), rules: w.topology.rulesFor(pod.Shape), volumes: w.storage.of(pod)}
}

// Fits reports whether the scheduler could put the pod on the host.
func (n *Need) Fits(h *Host) bool {
	if len(h.nominees) > 0 {
		mark := n.placeNominees(h)
		m := n.check(h)
		n.world.Rollback(mark)
		if m.code != Fits {
			return false
		}
	}
	// A nominee may never come, so the pod cannot rely on it either.
	return n.check(h).code == Fits
}

// Why returns the first thing that keeps the pod off the host. Its code is [Fits] if there is none.
func (n *Need) Why(h *Host) Reason {
	if m := n.check(h); m.code != Fits {
		return n.describe(m, h)
	}
	defer n.world.Rollback(n.placeNominees(h))
	return n.describe(n.check(h), h)
}

// Suits reports whether the pod would fit the host if no rule about other pods' whereabouts applied.
func (n *Need) Suits(h *Host) bool { return n.checkHost(h).code == Fits }

// Obeys reports whether the rules about other pods' whereabouts allow the pod on the host.
func (n *Need) Obeys(h *Host) bool { return n.rules.check(h, "").code == Fits }

// Dislikes reports whether the host scores less than the pod insists on.
func (n *Need) Dislikes(h *Host) bool {
	p := &n.Pod.Preferences
	return p.LeastScore > 0 && p.Nodes.Score(h.Node.Object) < p.LeastScore
}

// Code is the code of [Need.Why] for a host with no nominees, without the cost of its words.
func (n *Need) Code(h *Host) Code { return n.check(h).code }

func (n *Need) placeNominees(h *Host) Mark {
	mark := n.world.Mark()
	n.world.storage.placingNominees = true
	defer func() { n.world.storage.placingNominees = false }()
	for _, p := range h.nominees {
		if p.Priority >= n.Pod.Priority && p.Key() != n.Pod.Key() {
			n.world.Place(p, h)
		}
	}
	return mark
}

func (n *Need) check(h *Host) misfit {
	if m := n.checkHost(h); m.code != Fits {
		return m
	}
	return n.rules.check(h, "")
}

func (n *Need) checkHost(h *Host) misfit {
	if n.Pod.Unknown != "" {
		return misfit{code: Unknown}
	}
	if code := n.filter.verdict(h).code(); code != Fits {
		return misfit{code: code}
	}
	if name := n.world.Lacks(n.Pod, h); name != "" {
		return misfit{code: Resources, resource: name}
	}
	if n.Dislikes(h) {
		return misfit{code: Disliked}
	}
	for i, port := range n.Pod.Ports {
		if portHolder(h, port) != nil {
			return misfit{code: HostPort, index: i}
		}
	}
	if n.volumes != nil {
		return n.world.storage.check(n.volumes, h)
	}
	return misfit{}
}

// Lacks names a resource of which the host has too little for the pod, or returns "".
func (w *World) Lacks(pod *cluster.Pod, h *Host) corev1.ResourceName {
	want, free := &pod.Requests, &h.Free
	if pod.NeverPreempts && h.Preemptible.Pods > 0 {
		less := h.Free
		less.Add(&h.Preemptible, -1)
		free = &less
	}
	for _, a := range want.Extra {
		if a.Value > free.Get(a.Name) && !w.options.Ignores(a.Name) {
			return a.Name
		}
	}
	switch {
	case want.CPU > 0 && want.CPU > free.CPU:
		return corev1.ResourceCPU
	case want.Memory > 0 && want.Memory > free.Memory:
		return corev1.ResourceMemory
	case want.Storage > 0 && want.Storage > free.Storage:
		return corev1.ResourceEphemeralStorage
	case free.Pods < 1:
		return corev1.ResourcePods
	}
	return ""
}

func portHolder(h *Host, port cluster.Port) *cluster.Pod {
	for _, p := range h.pods {
		if slices.ContainsFunc(p.Ports, port.Clashes) {
			return p
		}
	}
	return nil
}
