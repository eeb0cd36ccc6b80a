package manifest

import (
	"errors"

	corev1 "k8s.io/api/core/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

var taintEffects = []corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute}

func (c *checker) podSpec(path *field.Path, spec *corev1.PodSpec) {
	if len(spec.Containers) == 0 {
		c.fail(path.Child("containers"), "is required")
	}
	c.containers(path.Child("initContainers"), spec.InitContainers)
	c.containers(path.Child("containers"), spec.Containers)
	c.resources(path.Child("overhead"), spec.Overhead)
	if spec.Resources != nil {
		c.requirements(path.Child("resources"), spec.Resources)
	}
	if c.stored {
		return
	}
	for i, toleration := range spec.Tolerations {
		c.toleration(path.Child("tolerations").Index(i), toleration)
	}
	for i := range spec.TopologySpreadConstraints {
		c.spread(path.Child("topologySpreadConstraints").Index(i), &spec.TopologySpreadConstraints[i])
	}
	if spec.Affinity != nil {
		c.affinity(path.Child("affinity"), spec.Affinity)
	}
	for i, volume := range spec.Volumes {
		path := path.Child("volumes").Index(i)
		if claim := volume.PersistentVolumeClaim; claim != nil {
			c.required(path.Child("persistentVolumeClaim", "claimName"), claim.ClaimName)
		}
		if ephemeral := volume.Ephemeral; ephemeral != nil && ephemeral.VolumeClaimTemplate == nil {
			c.fail(path.Child("ephemeral", "volumeClaimTemplate"), "is required")
		} else if ephemeral != nil {
			c.claim(path.Child("ephemeral", "volumeClaimTemplate", "spec"), &ephemeral.VolumeClaimTemplate.Spec)
		}
	}
}

func (c *checker) containers(path *field.Path, containers []corev1.Container) {
	for i := range containers {
		path, container := path.Index(i), &containers[i]
		c.requirements(path.Child("resources"), &container.Resources)
		if container.RestartPolicy != nil {
			oneOf(c, path.Child("restartPolicy"), *container.RestartPolicy,
				corev1.ContainerRestartPolicyAlways, corev1.ContainerRestartPolicyOnFailure, corev1.ContainerRestartPolicyNever)
		}
		for j, port := range container.Ports {
			path := path.Child("ports").Index(j)
			if port.HostPort < 0 || port.HostPort > 65535 {
				c.fail(path.Child("hostPort"), "%d is not from 1 to 65535", port.HostPort)
			}
			if port.Protocol != "" {
				oneOf(c, path.Child("protocol"), port.Protocol, corev1.ProtocolTCP, corev1.ProtocolUDP, corev1.ProtocolSCTP)
			}
		}
	}
}

func (c *checker) requirements(path *field.Path, r *corev1.ResourceRequirements) {
	c.resources(path.Child("requests"), r.Requests)
	c.resources(path.Child("limits"), r.Limits)
	for _, name := range sortedNames(r.Requests) {
		request := r.Requests[name]
		if limit, limited := r.Limits[name]; limited && request.Cmp(limit) > 0 {
			c.fail(path.Child("requests", string(name)), "%s is more than its limit of %s", &request, &limit)
		}
	}
}

func (c *checker) toleration(path *field.Path, t corev1.Toleration) {
	if t.Operator != "" {
		oneOf(c, path.Child("operator"), t.Operator, corev1.TolerationOpEqual, corev1.TolerationOpExists, corev1.TolerationOpLt, corev1.TolerationOpGt)
	}
	if t.Effect != "" {
		oneOf(c, path.Child("effect"), t.Effect, taintEffects...)
	}
	if t.Key == "" && t.Operator != corev1.TolerationOpExists {
		c.fail(path.Child("operator"), "must be Exists when there is no key")
	}
}

func (c *checker) spread(path *field.Path, s *corev1.TopologySpreadConstraint) {
	if s.MaxSkew < 1 {
		c.fail(path.Child("maxSkew"), "must be at least 1")
	}
	if s.MinDomains != nil && *s.MinDomains < 1 {
		c.fail(path.Child("minDomains"), "must be at least 1")
	}
	c.required(path.Child("topologyKey"), s.TopologyKey)
	oneOf(c, path.Child("whenUnsatisfiable"), s.WhenUnsatisfiable, corev1.DoNotSchedule, corev1.ScheduleAnyway)
	c.selector(path.Child("labelSelector"), s.LabelSelector)
	c.inclusionPolicy(path.Child("nodeAffinityPolicy"), s.NodeAffinityPolicy)
	c.inclusionPolicy(path.Child("nodeTaintsPolicy"), s.NodeTaintsPolicy)
}

func (c *checker) inclusionPolicy(path *field.Path, policy *corev1.NodeInclusionPolicy) {
	if policy != nil {
		oneOf(c, path, *policy, corev1.NodeInclusionPolicyHonor, corev1.NodeInclusionPolicyIgnore)
	}
}

const (
	requiredField  = "requiredDuringSchedulingIgnoredDuringExecution"
	preferredField = "preferredDuringSchedulingIgnoredDuringExecution"
)

func (c *checker) affinity(path *field.Path, affinity *corev1.Affinity) {
	if a := affinity.NodeAffinity; a != nil {
		c.nodeSelector(path.Child("nodeAffinity", requiredField), a.RequiredDuringSchedulingIgnoredDuringExecution)
		_, err := nodeaffinity.NewPreferredSchedulingTerms(a.PreferredDuringSchedulingIgnoredDuringExecution, field.WithPath(path.Child("nodeAffinity", preferredField)))
		c.failWithin(path.Child("nodeAffinity", preferredField), err)
	}
	if a := affinity.PodAffinity; a != nil {
		c.podTerms(path.Child("podAffinity"), a.RequiredDuringSchedulingIgnoredDuringExecution, a.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	if a := affinity.PodAntiAffinity; a != nil {
		c.podTerms(path.Child("podAntiAffinity"), a.RequiredDuringSchedulingIgnoredDuringExecution, a.PreferredDuringSchedulingIgnoredDuringExecution)
	}
}

func (c *checker) podTerms(path *field.Path, required []corev1.PodAffinityTerm, preferred []corev1.WeightedPodAffinityTerm) {
	check := func(path *field.Path, term corev1.PodAffinityTerm) {
		c.required(path.Child("topologyKey"), term.TopologyKey)
		c.selector(path.Child("labelSelector"), term.LabelSelector)
		c.selector(path.Child("namespaceSelector"), term.NamespaceSelector)
	}
	for i, term := range required {
		check(path.Child(requiredField).Index(i), term)
	}
	for i, term := range preferred {
		check(path.Child(preferredField).Index(i).Child("podAffinityTerm"), term.PodAffinityTerm)
	}
}

func (c *checker) nodeSelector(path *field.Path, selector *corev1.NodeSelector) {
	if selector == nil || c.stored {
		return
	}
	if len(selector.NodeSelectorTerms) == 0 {
		c.fail(path.Child("nodeSelectorTerms"), "is required")
	}
	_, err := nodeaffinity.NewNodeSelector(selector, field.WithPath(path))
	c.failWithin(path, err)
}

// failWithin takes the field from the error if it names one.
func (c *checker) failWithin(path *field.Path, err error) {
	if many, ok := errors.AsType[utilerrors.Aggregate](err); ok {
		err = utilerrors.Flatten(many).Errors()[0]
	}
	if inField, ok := errors.AsType[*field.Error](err); ok {
		c.failAll(field.ErrorList{inField})
	} else if err != nil {
		c.fail(path, "%w", err)
	}
}
