package cluster

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"
	"unique"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"
)

// interner makes pods and nodes that are alike share their parts.
type interner struct {
	shapes     map[shapeKey]*Shape
	specs      map[string]*Spec
	placements map[string]*Placement
	owners     pool[Owner]
	handlings  pool[Handling]
	// sizes has nodes' capacity and allocatable.
	sizes map[string][2]corev1.ResourceList
	// nodeKeys are the keys of node labels that the specs go by.
	nodeKeys sets.Set[string]
	// words has the text that nodes repeat.
	words map[string]string
	// key is room for a look-up.
	key []byte
}

// pool holds one copy of each value.
type pool[T comparable] map[T]*T

func (p pool[T]) share(value T) *T {
	if p[value] == nil {
		p[value] = new(value)
	}
	return p[value]
}

type shapeKey struct {
	spec   *Spec
	labels string
}

func newInterner() *interner {
	return &interner{shapes: map[shapeKey]*Shape{}, specs: map[string]*Spec{}, placements: map[string]*Placement{},
		owners: pool[Owner]{}, handlings: pool[Handling]{}, sizes: map[string][2]corev1.ResourceList{}, nodeKeys: sets.Set[string]{},
		words: map[string]string{}}
}

func (in *interner) shape(pod *corev1.Pod, daemon bool) *Shape {
	view := schedulingView(pod, daemon)
	in.key = appendFingerprint(append(append(in.key[:0], pod.Namespace...), 0), &view)
	spec := in.specs[string(in.key)]
	if spec == nil {
		spec = newSpec(pod.Namespace, new(view), in.placement(&view))
		spec.ID = unique.Make(string(in.key))
		in.specs[spec.ID.Value()] = spec
		in.nodeKeys.Insert(spec.NodeKeys()...)
	}
	key := shapeKey{spec, labels.Set(pod.Labels).String()}
	shape := in.shapes[key]
	if shape == nil {
		shape = &Shape{Namespace: pod.Namespace, Labels: pod.Labels, Spec: spec, labelKeys: slices.Sorted(maps.Keys(pod.Labels))}
		in.shapes[key] = shape
	}
	return shape
}

func (in *interner) placement(view *corev1.PodSpec) *Placement {
	rules := &corev1.PodSpec{NodeSelector: view.NodeSelector, Tolerations: view.Tolerations}
	if view.Affinity != nil && view.Affinity.NodeAffinity != nil {
		rules.Affinity = &corev1.Affinity{NodeAffinity: view.Affinity.NodeAffinity}
	}
	key := fingerprint(rules)
	if in.placements[key] == nil {
		in.placements[key] = newPlacement(rules)
	}
	return in.placements[key]
}

// node shares the two resource lists, which are the largest part of a node, and its many short strings.
func (in *interner) node(node *corev1.Node) *Node {
	n := NewNode(node)
	status := &n.Object.Status
	if node.Labels != nil {
		n.Object.Labels = make(map[string]string, len(node.Labels))
	}
	for key, value := range node.Labels {
		n.Object.Labels[word(in, key)] = word(in, value)
	}
	for i, c := range status.Conditions {
		status.Conditions[i].Type, status.Conditions[i].Status = word(in, c.Type), word(in, c.Status)
	}
	key, _ := (&corev1.ResourceRequirements{Limits: status.Capacity, Requests: status.Allocatable}).Marshal() // as in fingerprint
	if lists, known := in.sizes[string(key)]; known {
		status.Capacity, status.Allocatable = lists[0], lists[1]
	} else {
		in.sizes[string(key)] = [2]corev1.ResourceList{status.Capacity, status.Allocatable}
	}
	return n
}

// word shares a string. Those that are one node's own would pile up, so all are forgotten now and then.
func word[S ~string](in *interner, text S) S {
	const most = 1000
	if known, ok := in.words[string(text)]; ok {
		return S(known)
	}
	if len(in.words) >= most {
		clear(in.words)
	}
	in.words[string(text)] = string(text)
	return text
}

// keepOnly forgets whatever none of the pods uses.
func (in *interner) keepOnly(pods iter.Seq[*Pod]) {
	shapes, specs, placements, owners := map[*Shape]bool{}, map[*Spec]bool{}, map[*Placement]bool{}, map[*Owner]bool{}
	handlings := map[*Handling]bool{}
	for p := range pods {
		shapes[p.Shape], specs[p.Spec], placements[p.Placement], owners[p.Owner], handlings[p.Handling] = true, true, true, true, true
	}
	maps.DeleteFunc(in.shapes, func(_ shapeKey, s *Shape) bool { return !shapes[s] })
	maps.DeleteFunc(in.specs, func(_ string, s *Spec) bool { return !specs[s] })
	maps.DeleteFunc(in.placements, func(_ string, p *Placement) bool { return !placements[p] })
	maps.DeleteFunc(in.owners, func(_ Owner, o *Owner) bool { return !owners[o] })
	maps.DeleteFunc(in.handlings, func(_ Handling, h *Handling) bool { return !handlings[h] })
	clear(in.sizes)
	clear(in.nodeKeys)
	for spec := range specs {
		in.nodeKeys.Insert(spec.NodeKeys()...)
	}
}

func (in *interner) size() int { return len(in.shapes) + len(in.handlings) + len(in.sizes) }

func fingerprint(spec *corev1.PodSpec) string {
	return string(appendFingerprint(nil, spec))
}

func appendFingerprint(to []byte, spec *corev1.PodSpec) []byte {
	to = append(to, make([]byte, spec.Size())...)
	_, _ = spec.MarshalToSizedBuffer(to) // generated code that sorts maps, fills the end of the buffer and cannot fail
	return to
}

// schedulingView is a spec of one container that schedules exactly as the pod does.
func schedulingView(pod *corev1.Pod, daemon bool) corev1.PodSpec {
	spec := &pod.Spec
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{
		UseStatusResources: spec.NodeName != "" && mayBeResized(pod), InPlacePodLevelResourcesVerticalScalingEnabled: true})
	// A TPU is attached to the pod once it is scheduled; no node offers it.
	maps.DeleteFunc(requests, func(name corev1.ResourceName, _ resource.Quantity) bool {
		return strings.HasPrefix(string(name), "cloud-tpus.google.com/")
	})
	view := corev1.PodSpec{
		Containers:   []corev1.Container{{Name: "all", Ports: hostPorts(spec), Resources: corev1.ResourceRequirements{Requests: requests}}},
		NodeSelector: spec.NodeSelector, Affinity: spec.Affinity, Tolerations: spec.Tolerations,
		TopologySpreadConstraints: withLabelKeys(spec.TopologySpreadConstraints, pod.Labels),
		Priority:                  spec.Priority, PreemptionPolicy: spec.PreemptionPolicy,
		SchedulerName:  cmp.Or(spec.SchedulerName, corev1.DefaultSchedulerName),
		ResourceClaims: spec.ResourceClaims, SchedulingGroup: spec.SchedulingGroup,
	}
	if daemon && spec.Affinity != nil {
		// Each daemon pod is pinned to its node, which would give each a shape of its own.
		view.Affinity = &corev1.Affinity{PodAffinity: spec.Affinity.PodAffinity, PodAntiAffinity: spec.Affinity.PodAntiAffinity}
	}
	return view
}

// mayBeResized is false if a pod's status bears out its requests, which makes them far cheaper to add up.
func mayBeResized(pod *corev1.Pod) bool {
	if pod.Status.Resources != nil || resourcehelper.IsPodResizeInfeasible(pod) {
		return true
	}
	return statusDiffers(pod.Spec.Containers, pod.Status.ContainerStatuses) || statusDiffers(pod.Spec.InitContainers, pod.Status.InitContainerStatuses)
}

func statusDiffers(containers []corev1.Container, statuses []corev1.ContainerStatus) bool {
	for i := range containers {
		c := &containers[i]
		differs := func(has corev1.ResourceList) bool {
			return has != nil && !maps.EqualFunc(has, c.Resources.Requests, resource.Quantity.Equal)
		}
		for j := range statuses {
			if s := &statuses[j]; s.Name == c.Name && (differs(s.AllocatedResources) || s.Resources != nil && differs(s.Resources.Requests)) {
				return true
			}
		}
	}
	return false
}

func hostPorts(spec *corev1.PodSpec) (ports []corev1.ContainerPort) {
	collect := func(c *corev1.Container) {
		for _, p := range c.Ports {
			if spec.HostNetwork && p.HostPort == 0 {
				p.HostPort = p.ContainerPort // the API server does this for pods, but not for templates
			}
			if p.HostPort > 0 {
				ports = append(ports, corev1.ContainerPort{HostIP: p.HostIP, HostPort: p.HostPort, ContainerPort: p.HostPort, Protocol: p.Protocol})
			}
		}
	}
	for i := range spec.InitContainers {
		if ptr.Deref(spec.InitContainers[i].RestartPolicy, "") == corev1.ContainerRestartPolicyAlways {
			collect(&spec.InitContainers[i])
		}
	}
	for i := range spec.Containers {
		collect(&spec.Containers[i])
	}
	return ports
}
