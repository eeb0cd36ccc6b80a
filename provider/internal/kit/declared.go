package kit

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/davit/davit/provider"
)

// Declared is what users say about a group's nodes, in Cluster Autoscaler's node-template tags.
// The zero Declared says nothing.
type Declared struct {
	Labels    map[string]string
	Taints    []corev1.Taint
	Resources corev1.ResourceList
	Options   provider.Options
}

// Add reads one tag, whose name the caller has split and unescaped. The kind is label, taint (with
// the value "value:Effect"), resources or autoscaling-options. A bad tag adds nothing.
func (d *Declared) Add(kind, key, value string) error {
	value = strings.TrimSpace(value)
	if key == "" {
		return errors.New("it has no name after the kind")
	}
	switch kind {
	case "label":
		if err := CheckLabel(key, value); err != nil {
			return err
		}
		d.Labels = with(d.Labels, key, value)
	case "taint":
		taint, err := parseTaint(key + "=" + value)
		if err != nil {
			return err
		}
		d.Taints = MergeTaints(d.Taints, taint)
	case "resources":
		amount, err := ParseQuantity(value)
		if err != nil {
			return err
		}
		if err := CheckLabel(key, ""); err != nil {
			return err
		}
		d.Resources = with(d.Resources, corev1.ResourceName(key), amount)
	case "autoscaling-options":
		return d.Options.Set(key, value)
	default:
		return fmt.Errorf("%q is not label, taint, resources or autoscaling-options", kind)
	}
	return nil
}

func with[M ~map[K]V, K comparable, V any](m M, key K, value V) M {
	if m == nil {
		m = M{}
	}
	m[key] = value
	return m
}

// Apply lays the declaration over a Node made by [NewNode]. A resource is taken as it was written,
// with nothing held back.
func (d *Declared) Apply(node *corev1.Node) {
	maps.Copy(node.Labels, d.Labels)
	node.Spec.Taints = MergeTaints(node.Spec.Taints, d.Taints...)
	for name, amount := range d.Resources {
		SetResource(node, name, amount, amount)
	}
}

// CheckLabel says why a Node could not have a label.
func CheckLabel(key, value string) error {
	if faults := slices.Concat(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)); len(faults) > 0 {
		return fmt.Errorf("%q: %s", strings.TrimSuffix(key+"="+value, "="), faults[0])
	}
	return nil
}

// ParseQuantity reads an amount that is not negative.
func ParseQuantity(text string) (resource.Quantity, error) {
	amount, err := resource.ParseQuantity(strings.TrimSpace(text))
	if err != nil || amount.Sign() < 0 {
		return resource.Quantity{}, fmt.Errorf("%q is not a quantity, such as 4 or 16Gi", text)
	}
	return amount, nil
}

// ParseLabels reads "key=value,key=value", as the kubelet's --node-labels has it.
func ParseLabels(list string) (map[string]string, error) {
	labels := map[string]string{}
	for _, item := range items(list) {
		key, value := cutTrimmed(item, "=")
		if err := CheckLabel(key, value); err != nil {
			return nil, err
		}
		labels[key] = value
	}
	return labels, nil
}

// ParseTaints reads "key=value:Effect,key:Effect", as the kubelet's --register-with-taints has it.
func ParseTaints(list string) (taints []corev1.Taint, err error) {
	for _, item := range items(list) {
		taint, err := parseTaint(item)
		if err != nil {
			return nil, err
		}
		taints = MergeTaints(taints, taint)
	}
	return taints, nil
}

func parseTaint(text string) (corev1.Taint, error) {
	pair, effect := cutTrimmed(text, ":")
	key, value := cutTrimmed(pair, "=")
	taint := corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)}
	switch taint.Effect {
	case corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute:
		return taint, CheckLabel(key, value)
	}
	return taint, fmt.Errorf("%q must end in :NoSchedule, :PreferNoSchedule or :NoExecute", text)
}

// items splits a list at its commas, and drops blanks.
func items(list string) (found []string) {
	for item := range strings.SplitSeq(list, ",") {
		if item := strings.TrimSpace(item); item != "" {
			found = append(found, item)
		}
	}
	return found
}

func cutTrimmed(text, separator string) (before, after string) {
	before, after, _ = strings.Cut(text, separator)
	return strings.TrimSpace(before), strings.TrimSpace(after)
}
