package oracle

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func (g *generator) template() corev1.PodTemplateSpec {
	spec := corev1.PodSpec{Priority: new(pick[int32](g, 0, 0, 10, -1)), Containers: several(g, g.container), Affinity: &corev1.Affinity{}}
	g.addOverheads(&spec)
	g.addNodeRules(&spec)
	g.addPodRules(&spec)
	return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": pick(g, apps...)}}, Spec: spec}
}

func (g *generator) requests() corev1.ResourceList {
	if g.chance(g.crowded) {
		return corev1.ResourceList{"cpu": g.quantity("0", "500m", "1", "2", "1.9995"), "memory": g.quantity("0", "1Gi", "2G", "4Gi")}
	}
	return corev1.ResourceList{"cpu": g.quantity("0", "10m", "100m"), "memory": g.quantity("0", "64Mi")}
}

func (g *generator) container() corev1.Container {
	g.serial++
	c := corev1.Container{Name: fmt.Sprint("c", g.serial), Resources: corev1.ResourceRequirements{Requests: g.requests()}}
	if g.chance(g.crowded / 2) {
		switch name := pick[corev1.ResourceName](g, gpu, hugePages, corev1.ResourceEphemeralStorage, ignored, ignoredByName); name {
		case hugePages:
			c.Resources.Limits = corev1.ResourceList{name: g.quantity("2Mi", "8Mi")}
		case corev1.ResourceEphemeralStorage:
			c.Resources.Requests[name] = g.quantity("1Gi", "8Gi")
		default:
			c.Resources.Limits = corev1.ResourceList{name: g.quantity("0", "1", "2")}
		}
	}
	if g.chance(g.picky / 2) {
		port := corev1.ContainerPort{ContainerPort: pick[int32](g, 80, 53), HostIP: pick(g, "", "0.0.0.0", "10.0.0.1", "10.0.0.2"), Protocol: pick(g, "", corev1.ProtocolTCP, corev1.ProtocolUDP)}
		port.HostPort = pick(g, 0, port.ContainerPort, port.ContainerPort)
		c.Ports = []corev1.ContainerPort{port}
	}
	return c
}

func (g *generator) addOverheads(spec *corev1.PodSpec) {
	if g.chance(0.4) {
		spec.InitContainers = several(g, func() corev1.Container {
			c := g.container()
			if g.chance(0.5) {
				c.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
			}
			return c
		})
	}
	if g.chance(0.2) {
		spec.Overhead = g.requests()
	}
	if g.chance(g.crowded / 4) {
		spec.Resources = &corev1.ResourceRequirements{Requests: corev1.ResourceList{"cpu": g.quantity("4", "6")}}
	}
	spec.HostNetwork = g.chance(0.1)
}

func (g *generator) addNodeRules(spec *corev1.PodSpec) {
	if g.chance(0.1 + g.picky/4) {
		spec.NodeSelector = pick(g, map[string]string{zone: pick(g, zones...)}, map[string]string{rack: pick(g, "r1", "")}, map[string]string{host: pick(g, g.nodes...)})
	}
	if g.chance(0.1 + g.picky/2) {
		spec.Affinity.NodeAffinity = &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: several(g, g.nodeTerm)}}
	}
	if g.chance(0.5) {
		spec.Tolerations = several(g, g.toleration)
	}
}

func (g *generator) nodeTerm() corev1.NodeSelectorTerm {
	inOrNot := func() corev1.NodeSelectorOperator {
		return pick(g, corev1.NodeSelectorOpIn, corev1.NodeSelectorOpNotIn)
	}
	switch {
	case g.chance(0.05):
		return corev1.NodeSelectorTerm{}
	case g.chance(0.15):
		return corev1.NodeSelectorTerm{MatchFields: []corev1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: inOrNot(), Values: []string{pick(g, g.nodes...)}}}}
	}
	return corev1.NodeSelectorTerm{MatchExpressions: several(g, func() corev1.NodeSelectorRequirement {
		return pick(g,
			corev1.NodeSelectorRequirement{Key: zone, Operator: inOrNot(), Values: some(g, zones...)},
			corev1.NodeSelectorRequirement{Key: host, Operator: inOrNot(), Values: some(g, g.nodes...)},
			corev1.NodeSelectorRequirement{Key: rack, Operator: pick(g, corev1.NodeSelectorOpExists, corev1.NodeSelectorOpDoesNotExist)},
			corev1.NodeSelectorRequirement{Key: "size", Operator: pick(g, corev1.NodeSelectorOpGt, corev1.NodeSelectorOpLt), Values: []string{pick(g, "2", "4")}})
	})}
}

func (g *generator) toleration() corev1.Toleration {
	t := corev1.Toleration{Key: pick(g, "", "dedicated", "spot", corev1.TaintNodeUnschedulable), Operator: corev1.TolerationOpExists}
	if t.Key != "" && g.chance(0.4) {
		t.Operator, t.Value = pick(g, "", corev1.TolerationOpEqual), pick(g, "", "x")
	}
	if g.chance(0.4) {
		t.Effect = pick(g, effects...)
	}
	return t
}

func (g *generator) addPodRules(spec *corev1.PodSpec) {
	soft := []corev1.WeightedPodAffinityTerm{{Weight: 1, PodAffinityTerm: g.podTerm()}}
	if g.chance(g.social / 3) {
		spec.Affinity.PodAffinity = &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: several(g, g.podTerm)}
	}
	if g.chance(g.social / 4) {
		spec.Affinity.PodAntiAffinity = &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: several(g, g.podTerm)}
	} else if g.chance(0.1) {
		spec.Affinity.PodAntiAffinity = &corev1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: soft}
	}
	if g.chance(g.social) {
		for _, key := range some(g, zone, host, rack) {
			spec.TopologySpreadConstraints = append(spec.TopologySpreadConstraints, g.spread(key))
		}
	}
}

func (g *generator) selector() *metav1.LabelSelector {
	expression := func(key string, operator metav1.LabelSelectorOperator, values ...string) *metav1.LabelSelector {
		return &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: key, Operator: operator, Values: values}}}
	}
	switch {
	case g.chance(0.04):
		return nil
	case g.chance(0.06):
		return &metav1.LabelSelector{}
	}
	return pick(g,
		&metav1.LabelSelector{MatchLabels: map[string]string{"app": pick(g, apps...)}},
		&metav1.LabelSelector{MatchLabels: map[string]string{"app": pick(g, apps...)}},
		expression("app", metav1.LabelSelectorOpIn, some(g, apps...)...),
		expression("app", metav1.LabelSelectorOpNotIn, some(g, apps...)...),
		expression(pick(g, "app", "app", "absent"), pick(g, metav1.LabelSelectorOpExists, metav1.LabelSelectorOpExists, metav1.LabelSelectorOpDoesNotExist)))
}

func (g *generator) podTerm() corev1.PodAffinityTerm {
	term := corev1.PodAffinityTerm{TopologyKey: pick(g, zone, host, host, rack), LabelSelector: g.selector()}
	if g.chance(0.25) {
		term.Namespaces = some(g, "default", "shop", "batch")
	}
	if g.chance(0.3) {
		term.NamespaceSelector = pick(g, &metav1.LabelSelector{}, &metav1.LabelSelector{MatchLabels: map[string]string{"team": pick(g, "red", "blue")}})
	}
	return term
}

func (g *generator) spread(key string) corev1.TopologySpreadConstraint {
	policy := func() *corev1.NodeInclusionPolicy {
		return pick(g, nil, new(corev1.NodeInclusionPolicyHonor), new(corev1.NodeInclusionPolicyIgnore))
	}
	c := corev1.TopologySpreadConstraint{
		TopologyKey: key, MaxSkew: pick[int32](g, 1, 1, 2), WhenUnsatisfiable: corev1.DoNotSchedule,
		LabelSelector: g.selector(), NodeAffinityPolicy: policy(), NodeTaintsPolicy: policy(),
	}
	// The scheduler counts no bound pod for an empty selector, but does count nominated ones.
	if g.nominations && c.LabelSelector != nil && c.LabelSelector.Size() == 0 {
		c.LabelSelector = nil
	}
	if c.LabelSelector != nil && g.chance(0.3) {
		c.MatchLabelKeys = some(g, "revision", "absent")
	}
	switch {
	case g.chance(0.1):
		c.WhenUnsatisfiable = corev1.ScheduleAnyway
	case g.chance(0.4):
		c.MinDomains = new(pick[int32](g, 2, 3, 5))
	}
	return c
}
