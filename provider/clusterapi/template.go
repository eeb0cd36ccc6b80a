package clusterapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
)

const capacityPrefix = "capacity.cluster-autoscaler.kubernetes.io/"

func (p *clusterAPI) template(ctx context.Context, o *object) (*corev1.Node, error) {
	found, readErr := p.shapes.get(ctx, o.Namespace, o.Spec.Template.Spec.InfrastructureRef)
	node, skipped, err := buildTemplate(o, found, p.defaultArch)
	for _, annotation := range skipped {
		p.warn(o.ref(), "annotation "+annotation+" is skipped", errors.New("davit's templates do not model it; a live node of the group is the only source"))
	}
	if err != nil {
		return nil, errors.Join(err, readErr)
	}
	if readErr != nil {
		p.warn(o.ref(), "the template rests on annotations alone", readErr)
	}
	return node, nil
}

// buildTemplate lays the group's annotations over its infrastructure's shape. It also returns the
// capacity annotations that it has no use for.
func buildTemplate(o *object, s shape, defaultArch string) (node *corev1.Node, skipped []string, err error) {
	node = &corev1.Node{}
	node.Labels = map[string]string{
		corev1.LabelOSStable:   cmp.Or(s.NodeInfo.OperatingSystem, "linux"),
		corev1.LabelArchStable: cmp.Or(s.NodeInfo.Architecture, defaultArch),
	}
	for key, value := range o.Spec.Template.Metadata.Labels {
		if reachesNode(key) {
			node.Labels[key] = value
		}
	}
	node.Spec.Taints = slices.Clone(o.Spec.Template.Spec.Taints)
	node.Status.Capacity = corev1.ResourceList{corev1.ResourcePods: *resource.NewQuantity(110, resource.DecimalSI)}
	maps.Copy(node.Status.Capacity, s.Capacity)
	node.Status.Allocatable = allocatable(node.Status.Capacity)

	for _, annotation := range slices.Sorted(maps.Keys(o.Annotations)) {
		if key, ok := strings.CutPrefix(annotation, capacityPrefix); ok {
			err := annotateTemplate(node, key, o.Annotations)
			if errors.Is(err, errors.ErrUnsupported) {
				skipped = append(skipped, annotation)
			} else if err != nil {
				return nil, skipped, fmt.Errorf("annotation %s: %w", annotation, err)
			}
		}
	}
	if room := node.Status.Allocatable; room.Cpu().Sign() <= 0 || room.Memory().Sign() <= 0 {
		return nil, skipped, fmt.Errorf("no CPU and memory in the infrastructure template's status.capacity, or in the annotations %scpu and %smemory", capacityPrefix, capacityPrefix)
	}
	return node, skipped, nil
}

// reachesNode reports whether Cluster API copies a Machine's label to its Node.
func reachesNode(key string) bool {
	domain, _, _ := strings.Cut(key, "/")
	within := func(parent string) bool { return domain == parent || strings.HasSuffix(domain, "."+parent) }
	return domain == "node-role.kubernetes.io" || within("node-restriction.kubernetes.io") || within("node.cluster.x-k8s.io")
}

// allocatable estimates what is left of a nominal size: the kernel keeps some memory, and the
// kubelet's default eviction thresholds keep 100 MiB more and a tenth of the disk.
func allocatable(capacity corev1.ResourceList) corev1.ResourceList {
	const mebibyte = 1 << 20
	left := capacity.DeepCopy()
	if memory, ok := capacity[corev1.ResourceMemory]; ok {
		usable := memory.Value()/mebibyte*97/100 - 128 - 100
		left[corev1.ResourceMemory] = *resource.NewQuantity(max(0, usable)*mebibyte, resource.BinarySI)
	}
	if disk, ok := capacity[corev1.ResourceEphemeralStorage]; ok {
		left[corev1.ResourceEphemeralStorage] = *resource.NewQuantity(disk.Value()/10*9, resource.BinarySI)
	}
	return left
}

var annotatedResources = map[string]corev1.ResourceName{
	"cpu":            corev1.ResourceCPU,
	"memory":         corev1.ResourceMemory,
	"ephemeral-disk": corev1.ResourceEphemeralStorage,
	"maxPods":        corev1.ResourcePods,
}

// annotateTemplate applies one capacity annotation.
func annotateTemplate(node *corev1.Node, key string, annotations map[string]string) error {
	value := strings.TrimSpace(annotations[capacityPrefix+key])
	if name, ok := annotatedResources[key]; ok {
		return setResource(node, name, value)
	}
	gpuType, gpuCount := strings.TrimSpace(annotations[capacityPrefix+"gpu-type"]), annotations[capacityPrefix+"gpu-count"]
	switch key {
	case "labels":
		return addLabels(node, value)
	case "taints":
		return addTaints(node, value)
	case "gpu-count":
		if gpuType != "" {
			return setResource(node, corev1.ResourceName(gpuType), value)
		}
		if value == "0" {
			return nil
		}
	case "gpu-type":
		if gpuCount != "" {
			return nil
		}
	}
	return errors.ErrUnsupported
}

// setResource takes a figure that the user wrote as it stands, with nothing held back.
func setResource(node *corev1.Node, name corev1.ResourceName, value string) error {
	amount, err := resource.ParseQuantity(value)
	if err != nil || amount.Sign() < 0 {
		return fmt.Errorf("%q is not a quantity, such as 4 or 16Gi", value)
	}
	node.Status.Capacity[name], node.Status.Allocatable[name] = amount, amount
	return nil
}

func addLabels(node *corev1.Node, list string) error {
	for _, item := range splitList(list) {
		key, value, _ := strings.Cut(item, "=")
		if err := validPair(item, key, value); err != nil {
			return err
		}
		node.Labels[key] = value
	}
	return nil
}

func addTaints(node *corev1.Node, list string) error {
	effects := []corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute}
	for _, item := range splitList(list) {
		pair, effect, _ := strings.Cut(item, ":")
		key, value, _ := strings.Cut(pair, "=")
		taint := corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)}
		if !slices.Contains(effects, taint.Effect) {
			return fmt.Errorf("%q is not of the form key=value:Effect, with an effect among %s", item, effects)
		}
		if err := validPair(item, key, value); err != nil {
			return err
		}
		node.Spec.Taints = append(slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) }), taint)
	}
	return nil
}

func validPair(item, key, value string) error {
	if faults := append(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)...); len(faults) > 0 {
		return fmt.Errorf("%q: %s", item, faults[0])
	}
	return nil
}
