package cluster

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// Name identifies a namespaced object.
type Name = types.NamespacedName

// Pod is a pod cut down to what davit decides by. It never changes once made.
type Pod struct {
	*Shape
	*Handling
	Verdict        Verdict
	Eviction       Eviction
	DoNotDisrupt   bool
	Daemon, Mirror bool
	// Started is false in phase Pending.
	Started, Ready bool
	terminating    bool
	Volumes        []Volume

	// The rest are read less often. Coming last, they spare a scale-down pass many cache misses.
	Name    string
	UID     types.UID
	Node    string
	Created time.Time
}

// Handling is who owns a pod and how it is to be treated. Siblings share one, which keeps a Pod small.
type Handling struct {
	// Deadline is when a terminating pod's grace period ends. It is zero for any other pod.
	Deadline time.Time
	// Nominated is the node that an unbound pod is nominated to.
	Nominated string
	// Owner is the controlling owner, or nil.
	Owner        *Owner
	GraceSeconds int64
	// ScaleUpDelay is the pod's own least age for a scale-up.
	ScaleUpDelay time.Duration
	// LocalVolume names a volume whose data would be lost with the node.
	LocalVolume string
	// Malformed describes an annotation that could not be read.
	Malformed string
	// EvictDaemon overrides the flags on evicting daemon pods. It is nil if the pod does not say.
	EvictDaemon *bool
	// DeletionHint is the deletion cost that davit gave it, or zero. ForeignCost is set if someone else gave it one.
	DeletionHint int32
	ForeignCost  bool
	// generation is the DaemonSet template that a daemon pod was made from.
	generation string
}

// Owner is a pod's controller.
type Owner struct {
	APIVersion, Kind, Name string
	UID                    types.UID
}

// Verdict is what the scheduler has said of an unbound pod.
type Verdict uint8

// The scheduler's verdicts.
const (
	Untried Verdict = iota
	Unschedulable
	// Withheld has a scheduling gate.
	Withheld
	// Errored was put back for another cause than a lack of nodes, such as a binding that failed.
	Errored
)

// Eviction is the value of the safe-to-evict annotation.
type Eviction uint8

// What a pod may say about being evicted.
const (
	EvictByRules Eviction = iota
	EvictFreely
	EvictNever
	EvictOnCompletion
)

var evictions = map[string]Eviction{"": EvictByRules, "true": EvictFreely, "false": EvictNever, "on-completion": EvictOnCompletion}

// answers let two handlings that say the same be equal.
var answers = map[bool]*bool{false: new(false), true: new(true)}

// Key returns the pod's namespace and name.
func (p *Pod) Key() Name { return Name{Namespace: p.Namespace, Name: p.Name} }

func (p *Pod) String() string { return p.Namespace + "/" + p.Name }

// Workload names the pod's controller. It is zero if there is none.
func (p *Pod) Workload() WorkloadKey {
	if p.Owner == nil {
		return WorkloadKey{}
	}
	return WorkloadKey{Kind: p.Owner.Kind, Name: Name{Namespace: p.Namespace, Name: p.Owner.Name}}
}

// Terminating reports whether the pod has been asked to stop.
func (p *Pod) Terminating() bool { return p.terminating }

// Unbound returns a copy of the pod that has no node and is nominated to none.
func (p *Pod) Unbound() Pod {
	c := *p
	c.Handling = new(*p.Handling)
	c.Node, c.Nominated = "", ""
	return c
}

// Resident reports whether the pod belongs to its node, and so needs no place elsewhere.
func (p *Pod) Resident() bool { return p.Daemon || p.Mirror }

// Object rebuilds a pod that schedules as this one does.
func (p *Pod) Object() *corev1.Pod {
	pod := &corev1.Pod{Spec: *p.source.DeepCopy(), ObjectMeta: metav1.ObjectMeta{Namespace: p.Namespace, Name: p.Name,
		UID: p.UID, Labels: p.Labels, CreationTimestamp: metav1.NewTime(p.Created)}}
	pod.Spec.NodeName = p.Node
	if o := p.Owner; o != nil {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: o.APIVersion, Kind: o.Kind, Name: o.Name, UID: o.UID, Controller: new(true)}}
	}
	return pod
}

// Finished reports whether a pod has run to its end, and so takes no room.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// NewPod converts a single pod. A [Store] converts many, and lets them share shapes.
func NewPod(pod *corev1.Pod) *Pod { return newInterner().pod(pod) }

func (in *interner) pod(pod *corev1.Pod) *Pod {
	both := pod.Name + string(pod.UID) // one object less for the garbage collector to visit
	p := &Pod{Name: both[:len(pod.Name)], UID: types.UID(both[len(pod.Name):]), Node: pod.Spec.NodeName, Created: pod.CreationTimestamp.Time,
		Started: pod.Status.Phase != corev1.PodPending, Volumes: volumesOf(pod)}
	p.Handling = &Handling{generation: pod.Labels["pod-template-generation"],
		GraceSeconds: ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)}
	if p.Node == "" {
		p.Nominated = pod.Status.NominatedNodeName
	}
	if pod.DeletionTimestamp != nil {
		p.Deadline, p.terminating = pod.DeletionTimestamp.Time, !pod.DeletionTimestamp.IsZero()
	}
	if ref := metav1.GetControllerOfNoCopy(pod); ref != nil {
		p.Owner = in.owners.share(Owner{ref.APIVersion, ref.Kind, ref.Name, ref.UID})
		p.Daemon = ref.Kind == "DaemonSet"
	}
	p.readAnnotations(pod)
	p.readConditions(pod)
	p.Shape, p.Handling = in.shape(pod, p.Daemon), in.handlings.share(*p.Handling)
	return p
}

func (p *Pod) readConditions(pod *corev1.Pod) {
	for _, c := range pod.Status.Conditions {
		switch {
		case c.Type == corev1.PodReady:
			p.Ready = c.Status == corev1.ConditionTrue
		case c.Type != corev1.PodScheduled || c.Status != corev1.ConditionFalse || c.Reason == "" || c.Reason == corev1.PodReasonSchedulingGated:
		case c.Reason == corev1.PodReasonUnschedulable:
			p.Verdict = Unschedulable
		default:
			p.Verdict = Errored
		}
	}
	if len(pod.Spec.SchedulingGates) > 0 {
		p.Verdict = Withheld
	}
}

func (p *Pod) readAnnotations(pod *corev1.Pod) {
	a := pod.Annotations
	_, p.Mirror = a[corev1.MirrorPodAnnotationKey]
	p.Daemon = p.Daemon || a[DaemonPodAnnotation] == "true"
	p.DoNotDisrupt = OptsOut(a[DoNotDisruptAnnotation])
	if eviction, ok := evictions[a[SafeToEvictAnnotation]]; ok {
		p.Eviction = eviction
	} else {
		// Someone meant something, and the safe reading is "no".
		p.Eviction, p.Malformed = EvictNever, SafeToEvictAnnotation+" is "+a[SafeToEvictAnnotation]+", not true, false or on-completion"
	}
	p.DeletionHint, p.ForeignCost = deletionCost(a)
	if value, ok := a[DaemonEvictionAnnotation]; ok {
		p.EvictDaemon = answers[value == "true"]
	}
	if value, ok := a[ScaleUpDelayAnnotation]; ok {
		var err error
		if p.ScaleUpDelay, err = time.ParseDuration(value); err != nil {
			p.Malformed = ScaleUpDelayAnnotation + " is " + value + ", not a duration"
		}
	}
	for _, v := range pod.Spec.Volumes {
		local := v.HostPath != nil || v.EmptyDir != nil && v.EmptyDir.Medium != corev1.StorageMediumMemory
		if local && !slices.ContainsFunc(strings.Split(a[SafeVolumesAnnotation], ","), func(name string) bool { return strings.TrimSpace(name) == v.Name }) {
			p.LocalVolume = v.Name
			break
		}
	}
}

// OptsOut reads the value of an opt-out annotation. Anything but "false" or nothing counts.
func OptsOut(value string) bool { return value != "" && !strings.EqualFold(value, "false") }
