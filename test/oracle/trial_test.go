package oracle

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fit"
)

// subject is fit's side of a trial.
type subject struct {
	snapshot *cluster.Snapshot
	world    *fit.World
	hosts    map[string]*fit.Host
	pods     map[string]*cluster.Pod
}

func newSubject(objects []runtime.Object) *subject {
	s := &subject{snapshot: cluster.NewStore(objects...).Snapshot(), hosts: map[string]*fit.Host{}, pods: map[string]*cluster.Pod{}}
	s.world = fit.NewWorld(s.snapshot, options)
	for _, node := range s.snapshot.Nodes {
		s.hosts[node.Name] = s.world.Add(node)
	}
	for pod := range s.snapshot.Pods {
		if s.pods[pod.Name] = pod; pod.Nominated != "" {
			s.world.Nominate(pod, s.hosts[pod.Nominated])
		}
	}
	return s
}

// layout is which nodes there are and where the pods are. The scheduler is shown it afresh each
// time, while fit has to follow the changes.
type layout struct {
	nodes map[string]*corev1.Node
	// at holds the node of every pod that has one.
	at map[string]string
}

func (l layout) clone() layout { return layout{maps.Clone(l.nodes), maps.Clone(l.at)} }

func (l layout) nodeNames() []string { return slices.Sorted(maps.Keys(l.nodes)) }

// trial is one cluster on both sides.
type trial struct {
	*subject
	layout
	scheduler *scheduler
	all       []*corev1.Pod
	random    *generator
	// unreserve undoes the scheduler's choices of volumes, oldest first.
	unreserve []func()
	saved     []savepoint
}

type savepoint struct {
	mark     fit.Mark
	layout   layout
	reserved int
}

func newTrial(t testing.TB, seed uint64, objects []runtime.Object) *trial {
	tr := &trial{
		subject: newSubject(objects), scheduler: newScheduler(t, objects), random: &generator{Rand: rand.New(rand.NewPCG(seed, 1))},
		layout: layout{map[string]*corev1.Node{}, map[string]string{}},
	}
	for _, object := range objects {
		switch o := object.(type) {
		case *corev1.Node:
			tr.nodes[o.Name] = o
		case *corev1.Pod:
			// The scheduler does not watch finished pods.
			if o.Status.Phase == corev1.PodSucceeded || o.Status.Phase == corev1.PodFailed {
				continue
			}
			if tr.all = append(tr.all, o); o.Spec.NodeName != "" {
				tr.at[o.Name] = o.Spec.NodeName
			} else if o.Status.NominatedNodeName != "" {
				tr.scheduler.nominate(o)
			}
		}
	}
	tr.show()
	return tr
}

func onNode(pod *corev1.Pod, node string) *corev1.Pod {
	moved := *pod
	moved.Spec.NodeName = node
	return &moved
}

func (tr *trial) show() {
	var bound []*corev1.Pod
	for _, pod := range tr.all {
		if node := tr.at[pod.Name]; tr.nodes[node] != nil {
			bound = append(bound, onNode(pod, node))
		}
	}
	tr.scheduler.see(slices.Collect(maps.Values(tr.nodes)), bound)
}

// waiting lists the pods with no node. Evicted pods are among them, but for those in mid-resize or
// terminating, which no new pod is like.
func (tr *trial) waiting() []*corev1.Pod {
	var pods []*corev1.Pod
	for _, pod := range tr.all {
		if tr.at[pod.Name] == "" && pod.DeletionTimestamp == nil && len(pod.Status.ContainerStatuses) == 0 {
			pods = append(pods, onNode(pod, ""))
		}
	}
	return pods
}

// change makes one random change on both sides.
func (tr *trial) change() {
	pick(tr.random, tr.place, tr.place, tr.place, tr.evict, tr.evict, tr.addNode, tr.removeNode, tr.save, tr.save, tr.rollBack)()
	tr.show()
}

func (tr *trial) place() {
	waiting := slices.DeleteFunc(tr.waiting(), func(pod *corev1.Pod) bool { return pod.Status.NominatedNodeName != "" })
	if len(waiting) == 0 {
		return
	}
	pod, node := pick(tr.random, waiting...), pick(tr.random, tr.nodeNames()...)
	if len(pod.Spec.Volumes) > 0 {
		cycle := tr.scheduler.begin(pod)
		if !cycle.filter(node).IsSuccess() {
			return
		}
		tr.unreserve = append(tr.unreserve, cycle.reserve(node))
	}
	tr.at[pod.Name] = node
	tr.world.Place(tr.pods[pod.Name], tr.hosts[node])
}

// holdsVolumes reports whether the scheduler has chosen volumes for the pod. Only a rollback takes
// that back; in fit, which merely plans, so does an eviction.
func (tr *trial) holdsVolumes(pod *corev1.Pod) bool {
	return pod.Spec.NodeName == "" && len(pod.Spec.Volumes) > 0
}

func (tr *trial) evict() {
	pod := pick(tr.random, tr.all...)
	if node := tr.at[pod.Name]; tr.nodes[node] != nil && !tr.holdsVolumes(pod) {
		delete(tr.at, pod.Name)
		tr.world.Evict(tr.pods[pod.Name], tr.hosts[node])
	}
}

func (tr *trial) addNode() {
	node := tr.random.node(tr.random.meta("", "new").Name)
	tr.nodes[node.Name], tr.hosts[node.Name] = node, tr.world.Add(cluster.NewNode(node))
}

func (tr *trial) removeNode() {
	node := pick(tr.random, tr.nodeNames()...)
	if len(tr.nodes) > 1 && !slices.ContainsFunc(tr.all, func(pod *corev1.Pod) bool { return tr.at[pod.Name] == node && tr.holdsVolumes(pod) }) {
		delete(tr.nodes, node)
		tr.world.Remove(tr.hosts[node])
	}
}

func (tr *trial) save() {
	tr.saved = append(tr.saved, savepoint{tr.world.Mark(), tr.clone(), len(tr.unreserve)})
}

func (tr *trial) rollBack() {
	if len(tr.saved) == 0 {
		return
	}
	i := tr.random.IntN(len(tr.saved))
	to := tr.saved[i]
	for _, undo := range slices.Backward(tr.unreserve[to.reserved:]) {
		undo()
	}
	tr.world.Rollback(to.mark)
	tr.layout, tr.saved, tr.unreserve = to.layout, tr.saved[:i], tr.unreserve[:to.reserved]
}
