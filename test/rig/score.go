package main

import (
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/davit/davit/internal/kubetest"
)

const appLabel = "app"

// scorer counts what happens to pods and nodes, as the kubelets see it.
type scorer struct {
	kubelets *kubetest.Kubelets

	mu                 sync.Mutex
	bound, stopped     sets.Set[types.UID]
	registered, joined sets.Set[types.UID]
	// running and lowest count pods by their app label. The lowest is taken when one stops.
	running, lowest map[string]int
	score           score
}

type score struct {
	podsRun, evictions           int
	nodesRegistered, nodesJoined int
	lastBound, lastChange        time.Time
}

func startScorer(t *session, kubelets *kubetest.Kubelets) *scorer {
	s := &scorer{
		kubelets: kubelets, running: map[string]int{}, lowest: map[string]int{},
		bound: sets.New[types.UID](), stopped: sets.New[types.UID](), registered: sets.New[types.UID](), joined: sets.New[types.UID](),
	}
	kubelets.Pods.Handle(t, s.onPod, func(*corev1.Pod) {})
	kubelets.Nodes.Handle(t, s.onNode, s.onNodeGone)
	return s
}

func (s *scorer) read() score {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.score
}

func (s *scorer) lowestRunning() map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.lowest)
}

func (s *scorer) onPod(pod *corev1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case pod.Spec.NodeName == "":
	case pod.DeletionTimestamp != nil && !s.stopped.Has(pod.UID):
		s.onStopped(pod)
	case pod.DeletionTimestamp == nil && !s.bound.Has(pod.UID):
		s.onBound(pod)
	}
}

func (s *scorer) onBound(pod *corev1.Pod) {
	s.bound.Insert(pod.UID)
	s.score.lastChange = time.Now()
	s.running[pod.Labels[appLabel]]++
	if !kubetest.IsDaemon(pod) {
		s.score.lastBound = s.score.lastChange
		s.score.podsRun++
	}
}

// onStopped counts an eviction only if that is what stopped the pod.
func (s *scorer) onStopped(pod *corev1.Pod) {
	s.stopped.Insert(pod.UID)
	s.score.lastChange = time.Now()
	if kubetest.WasEvicted(pod) && !kubetest.IsDaemon(pod) {
		s.score.evictions++
	}
	if !s.bound.Has(pod.UID) {
		return
	}
	app := pod.Labels[appLabel]
	s.running[app]--
	if lowest, known := s.lowest[app]; !known || s.running[app] < lowest {
		s.lowest[app] = s.running[app]
	}
}

func (s *scorer) onNode(node *corev1.Node) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.registered.Has(node.UID) {
		s.registered.Insert(node.UID)
		s.score.nodesRegistered++
		s.score.lastChange = time.Now()
	}
	// Lifting this taint is the last thing that the kubelets do for a new node.
	joining := slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeNotReady })
	if !joining && !s.joined.Has(node.UID) {
		s.joined.Insert(node.UID)
		s.score.nodesJoined++
		s.score.lastChange = time.Now()
	}
}

func (s *scorer) onNodeGone(*corev1.Node) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.score.lastChange = time.Now()
}

// podCounts leave out the pods of DaemonSets. Untried pods are pending ones that the scheduler has not yet seen.
type podCounts struct{ all, pending, untried int }

func (s *scorer) countPods() (n podCounts) {
	for _, pod := range s.kubelets.Pods.List() {
		if kubetest.IsDaemon(pod) {
			continue
		}
		n.all++
		if pod.Spec.NodeName != "" {
			continue
		}
		n.pending++
		if len(pod.Status.Conditions) == 0 {
			n.untried++
		}
	}
	return n
}

// starvedDaemons names the DaemonSet pods that found no room on their node.
func (s *scorer) starvedDaemons() (faults []string) {
	for _, pod := range s.kubelets.Pods.List() {
		if pod.Spec.NodeName == "" && kubetest.IsDaemon(pod) {
			faults = append(faults, "DaemonSet pod "+pod.Name+" found no room")
		}
	}
	slices.Sort(faults)
	return faults
}
