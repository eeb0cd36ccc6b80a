// Package fit answers whether a pod fits a node, as kube-scheduler's filters would, and if not, why.
//
// A [World] is a scratch copy of a cluster in which hosts and pods come and go, and every change
// can be rolled back. Counts per topology domain are made when first needed and then kept up to
// date, so a check costs the same in a cluster of any size. A World is for one goroutine.
package fit

import (
	"slices"
	"strings"
	"unique"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/davit/davit/internal/cluster"
)

// Options are the parts of a scheduler's configuration that bear on fit.
type Options struct {
	// IgnoredResources and IgnoredResourceGroups are extended resources that are not checked.
	IgnoredResources, IgnoredResourceGroups []string
}

// Ignores reports whether requests for an extended resource go unchecked.
func (o *Options) Ignores(name corev1.ResourceName) bool {
	group, _, extended := strings.Cut(string(name), "/")
	return extended && (slices.Contains(o.IgnoredResources, string(name)) || slices.Contains(o.IgnoredResourceGroups, group))
}

// World is a set of hosts with pods on them.
type World struct {
	snapshot *cluster.Snapshot
	options  Options
	hosts    []*Host // by index; includes removed ones
	journal  []change

	profiles map[unique.Handle[string]]int
	// examples has the first host of each profile.
	examples []*Host
	filters  map[*cluster.Placement]*nodeFilter
	topology topology
	storage  storage
}

// Host is a node in a World.
type Host struct {
	// Node is the node as it was added; its pods are not kept up to date.
	Node *cluster.Node
	// Free is what is left. It is negative where the host is overcommitted.
	Free cluster.Resources
	// Preemptible is the part of Free that only a pod that may preempt can have.
	Preemptible cluster.Resources
	// CSINode gives the attach limits. It may be nil.
	CSINode *storagev1.CSINode
	// Planned marks a host that stands for a node that is not ready yet, whose storage drivers
	// have not had the time to label it.
	Planned bool

	index, profile int
	present        bool
	pods           []*cluster.Pod
	shapes         []*cluster.Shape // go with pods
	ownsPods       bool
	nominees       []*cluster.Pod
	finder         *Finder
	position       int
	volumes        *hostVolumes
}

// Pods returns the pods on the host now. The slice is valid until the next change.
func (h *Host) Pods() []*cluster.Pod { return h.pods }

// Present reports whether the host is in its world.
func (h *Host) Present() bool { return h.present }

// Index numbers the hosts of a world from zero.
func (h *Host) Index() int { return h.index }

// Nominees returns the pods that are nominated to the host.
func (h *Host) Nominees() []*cluster.Pod { return h.nominees }

// change is one journal entry: a host, or a pod on it, came (+1) or went (-1).
type change struct {
	host  *Host
	pod   *cluster.Pod
	delta int32
}

// NewWorld returns a world with no hosts. The snapshot supplies namespaces and storage.
func NewWorld(snapshot *cluster.Snapshot, options Options) *World {
	w := &World{snapshot: snapshot, options: options, profiles: map[unique.Handle[string]]int{}, filters: map[*cluster.Placement]*nodeFilter{}}
	room := len(snapshot.Nodes) * 5 / 4 // with some to spare for new nodes
	w.hosts, w.journal = make([]*Host, 0, room), make([]change, 0, room)
	w.topology.world, w.storage.world, w.storage.Storage = w, w, &snapshot.Storage
	return w
}

// Add adds a node with its pods.
func (w *World) Add(node *cluster.Node) *Host {
	profile, ok := w.profiles[node.Profile]
	if !ok {
		profile = len(w.profiles)
		w.profiles[node.Profile] = profile
	}
	h := &Host{Node: node, Free: node.Allocatable, CSINode: w.snapshot.Storage.CSINodes[node.Name], index: len(w.hosts), profile: profile, pods: node.Pods, shapes: node.Shapes}
	h.Free.Add(&node.Requested, -1)
	w.hosts = append(w.hosts, h)
	if !ok {
		w.examples = append(w.examples, h)
	}
	w.do(change{host: h, delta: 1})
	return h
}

// Remove takes a host away with its pods.
func (w *World) Remove(h *Host) { w.do(change{host: h, delta: -1}) }

// Place puts a pod on a host, whether or not it fits.
func (w *World) Place(pod *cluster.Pod, h *Host) { w.do(change{h, pod, 1}) }

// Evict takes a pod off the host that it is on.
func (w *World) Evict(pod *cluster.Pod, h *Host) { w.do(change{h, pod, -1}) }

// Nominate keeps room on a host against pods of the same or a lower priority. It is not rolled back.
func (w *World) Nominate(pod *cluster.Pod, h *Host) { h.nominees = append(h.nominees, pod) }

// Mark is a point that a world can return to.
type Mark int

// Mark returns the present point.
func (w *World) Mark() Mark { return Mark(len(w.journal)) }

// Rollback undoes every change since the mark.
func (w *World) Rollback(m Mark) {
	for _, c := range slices.Backward(w.journal[m:]) {
		c.delta = -c.delta
		w.apply(c)
	}
	w.journal = w.journal[:m]
}

func (w *World) do(c change) {
	w.journal = append(w.journal, c)
	w.apply(c)
}

func (w *World) apply(c change) {
	h := c.host
	if c.pod == nil {
		h.present = c.delta > 0
		w.topology.hostChanged(h, c.delta)
		if w.topology.indexed || w.storage.indexed {
			for i, pod := range h.pods {
				w.count(pod, h.shapes[i], h, c.delta)
			}
		}
	} else {
		h.hold(c.pod, c.delta)
		w.count(c.pod, c.pod.Shape, h, c.delta)
	}
	if h.finder != nil {
		h.finder.update(h)
	}
}

func (w *World) count(pod *cluster.Pod, shape *cluster.Shape, h *Host, delta int32) {
	w.topology.podChanged(pod, shape, h, delta)
	w.storage.podChanged(pod, h, delta)
}

func (h *Host) hold(pod *cluster.Pod, delta int32) {
	if !h.ownsPods {
		h.pods, h.ownsPods = append(make([]*cluster.Pod, 0, len(h.pods)+8), h.pods...), true
		h.shapes = append(make([]*cluster.Shape, 0, cap(h.pods)), h.shapes...)
	}
	h.Free.Add(&pod.Requests, -int64(delta))
	if delta > 0 {
		h.pods, h.shapes = append(h.pods, pod), append(h.shapes, pod.Shape)
		return
	}
	for i, p := range slices.Backward(h.pods) {
		if p == pod {
			h.pods, h.shapes = slices.Delete(h.pods, i, i+1), slices.Delete(h.shapes, i, i+1)
			return
		}
	}
	panic("fit: pod " + pod.String() + " is not on host " + h.Node.Name)
}
