package oracle

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/component-helpers/storage/volume"
)

// breakage changes what fit is shown of an object, and so stands for a fit that misreads one rule.
type breakage func(runtime.Object)

func each[T runtime.Object](change func(T)) breakage {
	return func(object runtime.Object) {
		if typed, ok := object.(T); ok {
			change(typed)
		}
	}
}

func ofType[T runtime.Object](objects []runtime.Object) (found []T) {
	for _, object := range objects {
		each(func(typed T) { found = append(found, typed) })(object)
	}
	return found
}

func eachSpec(change func(*corev1.PodSpec)) breakage {
	return each(func(pod *corev1.Pod) { change(&pod.Spec) })
}

func eachContainer(change func(*corev1.Container)) breakage {
	return eachSpec(func(spec *corev1.PodSpec) {
		for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
			for i := range containers {
				change(&containers[i])
			}
		}
	})
}

func eachPort(change func(*corev1.ContainerPort)) breakage {
	return eachContainer(func(c *corev1.Container) {
		for i := range c.Ports {
			change(&c.Ports[i])
		}
	})
}

func eachSpread(change func(*corev1.TopologySpreadConstraint)) breakage {
	return eachSpec(func(spec *corev1.PodSpec) {
		for i := range spec.TopologySpreadConstraints {
			change(&spec.TopologySpreadConstraints[i])
		}
	})
}

func eachTerm(change func(*corev1.PodAffinityTerm)) breakage {
	return eachSpec(func(spec *corev1.PodSpec) {
		var lists [2][]corev1.PodAffinityTerm
		if a := spec.Affinity.PodAffinity; a != nil {
			lists[0] = a.RequiredDuringSchedulingIgnoredDuringExecution
		}
		if a := spec.Affinity.PodAntiAffinity; a != nil {
			lists[1] = a.RequiredDuringSchedulingIgnoredDuringExecution
		}
		for _, terms := range lists {
			for i := range terms {
				change(&terms[i])
			}
		}
	})
}

func withoutRequest(name corev1.ResourceName) breakage {
	return eachContainer(func(c *corev1.Container) { delete(c.Resources.Requests, name) })
}

func withoutAntiAffinity(bound bool) breakage {
	return eachSpec(func(spec *corev1.PodSpec) {
		if (spec.NodeName != "") == bound {
			spec.Affinity.PodAntiAffinity = nil
		}
	})
}

var breakages = map[string]breakage{
	"CPU":                 withoutRequest(corev1.ResourceCPU),
	"memory":              withoutRequest(corev1.ResourceMemory),
	"ephemeral storage":   withoutRequest(corev1.ResourceEphemeralStorage),
	"extended resources":  withoutRequest(gpu),
	"huge pages":          withoutRequest(hugePages),
	"pod count":           each(func(n *corev1.Node) { n.Status.Allocatable["pods"] = resource.MustParse("110") }),
	"init containers":     eachSpec(func(s *corev1.PodSpec) { s.InitContainers = slices.DeleteFunc(s.InitContainers, isPlainInit) }),
	"sidecars":            eachContainer(func(c *corev1.Container) { c.RestartPolicy = nil }),
	"overhead":            eachSpec(func(s *corev1.PodSpec) { s.Overhead = nil }),
	"pod-level resources": eachSpec(func(s *corev1.PodSpec) { s.Resources = nil }),
	"in-place resize":     each(func(p *corev1.Pod) { p.Status.ContainerStatuses, p.Status.Resources = nil, nil }),
	"infeasible resize":   each(func(p *corev1.Pod) { p.Status.Conditions = nil }),
	"finished pods":       each(func(p *corev1.Pod) { p.Status.Phase = corev1.PodRunning }),

	"node selector": eachSpec(func(s *corev1.PodSpec) { s.NodeSelector = nil }),
	"node affinity": eachSpec(func(s *corev1.PodSpec) { s.Affinity.NodeAffinity = nil }),
	"taints":        each(func(n *corev1.Node) { n.Spec.Taints = nil }),
	"tolerations":   eachSpec(func(s *corev1.PodSpec) { s.Tolerations = nil }),
	"cordons":       each(func(n *corev1.Node) { n.Spec.Unschedulable = false }),

	"host ports":          eachContainer(func(c *corev1.Container) { c.Ports = nil }),
	"host port addresses": eachPort(func(p *corev1.ContainerPort) { p.HostIP = "" }),
	"host port protocols": eachPort(func(p *corev1.ContainerPort) { p.Protocol = corev1.ProtocolTCP }),

	"pod affinity":                 eachSpec(func(s *corev1.PodSpec) { s.Affinity.PodAffinity = nil }),
	"the pod's own anti-affinity":  withoutAntiAffinity(false),
	"bound pods' anti-affinity":    withoutAntiAffinity(true),
	"affinity namespaces":          eachTerm(func(t *corev1.PodAffinityTerm) { t.Namespaces = nil }),
	"affinity namespace selectors": eachTerm(func(t *corev1.PodAffinityTerm) { t.NamespaceSelector = nil }),

	"maxSkew":                    eachSpread(func(c *corev1.TopologySpreadConstraint) { c.MaxSkew++ }),
	"minDomains":                 eachSpread(func(c *corev1.TopologySpreadConstraint) { c.MinDomains = nil }),
	"nodeAffinityPolicy":         eachSpread(func(c *corev1.TopologySpreadConstraint) { c.NodeAffinityPolicy = nil }),
	"nodeTaintsPolicy":           eachSpread(func(c *corev1.TopologySpreadConstraint) { c.NodeTaintsPolicy = nil }),
	"matchLabelKeys":             eachSpread(func(c *corev1.TopologySpreadConstraint) { c.MatchLabelKeys = nil }),
	"whenUnsatisfiable":          eachSpread(func(c *corev1.TopologySpreadConstraint) { c.WhenUnsatisfiable = corev1.DoNotSchedule }),
	"terminating pods in spread": each(func(p *corev1.Pod) { p.DeletionTimestamp = nil }),

	"nominated pods":       each(func(p *corev1.Pod) { p.Status.NominatedNodeName = "" }),
	"nominees' priorities": eachSpec(func(s *corev1.PodSpec) { s.Priority = nil }),

	"volume node affinity": each(func(v *corev1.PersistentVolume) { v.Spec.NodeAffinity = nil }),
	"volume zone labels":   each(func(v *corev1.PersistentVolume) { v.Labels = nil }),
	"static volumes":       each(func(v *corev1.PersistentVolume) { v.Status.Phase = corev1.VolumeBound }),
	"in-tree volumes":      each(func(v *corev1.PersistentVolume) { v.Spec.AWSElasticBlockStore = nil }),
	"class topology":       each(func(c *storagev1.StorageClass) { c.AllowedTopologies = nil }),
	"immediate binding":    each(func(c *storagev1.StorageClass) { *c.VolumeBindingMode = storagev1.VolumeBindingWaitForFirstConsumer }),
	"storage capacity":     each(func(d *storagev1.CSIDriver) { d.Spec.StorageCapacity = nil }),
	"missing drivers":      each(func(d *storagev1.CSIDriver) { d.Spec.PreventPodSchedulingIfMissing = nil }),
	"volume attachments":   each(func(a *storagev1.VolumeAttachment) { a.Spec.NodeName = "" }),
	"selected nodes":       each(func(c *corev1.PersistentVolumeClaim) { delete(c.Annotations, volume.AnnSelectedNode) }),
	"ReadWriteOncePod":     each(func(c *corev1.PersistentVolumeClaim) { c.Spec.AccessModes[0] = corev1.ReadWriteOnce }),
	"attach limits": each(func(n *storagev1.CSINode) {
		for i := range n.Spec.Drivers {
			n.Spec.Drivers[i].Allocatable = nil
		}
	}),
}

func isPlainInit(c corev1.Container) bool { return c.RestartPolicy == nil }

// judged is a cluster with the scheduler's verdict on each pod and node.
type judged struct {
	objects []runtime.Object
	fits    map[[2]string]bool
}

func judge(t *testing.T, seed uint64) judged {
	j := judged{generate(seed), map[[2]string]bool{}}
	tr := newTrial(t, seed, j.objects)
	for _, pod := range tr.waiting() {
		cycle := tr.scheduler.begin(pod)
		for node := range tr.nodes {
			j.fits[[2]string{pod.Name, node}] = cycle.filter(node).IsSuccess()
		}
	}
	return j
}

func (j judged) disagreements(broken breakage) (count int) {
	objects := make([]runtime.Object, len(j.objects))
	for i, object := range j.objects {
		objects[i] = object.DeepCopyObject()
		broken(objects[i])
	}
	s := newSubject(objects)
	for pair, want := range j.fits {
		if need := s.world.Need(s.pods[pair[0]]); need.Fits(s.hosts[pair[1]]) != want {
			count++
		}
	}
	return count
}

// The quick share is worth something only if each rule decides some of its verdicts.
func TestEveryBrokenRuleIsCaught(t *testing.T) {
	const clusters, enough = 400, 3
	var cases []judged
	for seed := range uint64(clusters) {
		cases = append(cases, judge(t, seed+1))
		if count := cases[seed].disagreements(func(runtime.Object) {}); count > 0 {
			t.Fatalf("seed %d: %d disagreements with nothing broken", seed+1, count)
		}
	}
	for rule, broken := range breakages {
		t.Run(rule, func(t *testing.T) {
			caught := 0
			for i := 0; i < clusters && caught < enough; i++ {
				caught += cases[i].disagreements(broken)
			}
			if caught < enough {
				t.Errorf("breaking the rule changed only %d verdicts in %d clusters", caught, clusters)
			}
		})
	}
}
