package template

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
	"github.com/davit/davit/provider/azure/internal/client"
)

const tagPrefix = "k8s.io_cluster-autoscaler_node-template_"

// A tag's name cannot hold a slash, so "_" stands for one. "~2" stands for an underscore, except in
// resource names, where Cluster Autoscaler reads it as a slash too.
var (
	unescapeKey      = strings.NewReplacer("_", "/", "~2", "_")
	unescapeResource = strings.NewReplacer("_", "/", "~2", "/")
)

// tagged is what a scale set's tags say.
type tagged struct {
	// plain are the ordinary tags, which Cluster Autoscaler also takes for labels.
	plain, labels map[string]string
	taints        []corev1.Taint
	resources     corev1.ResourceList
	options       provider.Options
}

func readTags(tags map[string]*string) (t tagged, problems []error) {
	t = tagged{plain: map[string]string{}, labels: map[string]string{}, resources: corev1.ResourceList{}}
	for _, name := range slices.Sorted(maps.Keys(tags)) {
		value := client.Value(tags[name])
		if rest, ok := strings.CutPrefix(name, tagPrefix); ok {
			kind, key, _ := strings.Cut(rest, "_")
			if err := t.add(kind, key, strings.TrimSpace(value)); err != nil {
				problems = append(problems, fmt.Errorf("the tag %s=%q is left out: %w", name, value, err))
			}
		} else if checkLabel(name, value) == nil {
			t.plain[name] = value
		}
	}
	return t, problems
}

func (t *tagged) add(kind, key, value string) error {
	switch kind {
	case "label":
		key = unescapeKey.Replace(key)
		if err := checkLabel(key, value); err != nil {
			return err
		}
		t.labels[key] = value
	case "taint":
		value, effect, _ := strings.Cut(value, ":")
		taint := corev1.Taint{Key: unescapeKey.Replace(key), Value: value, Effect: corev1.TaintEffect(effect)}
		if !slices.Contains([]string{"NoSchedule", "PreferNoSchedule", "NoExecute"}, effect) {
			return errors.New("it must end in :NoSchedule, :PreferNoSchedule or :NoExecute")
		}
		if err := checkLabel(taint.Key, value); err != nil {
			return err
		}
		t.taints = append(t.taints, taint)
	case "resources":
		amount, err := resource.ParseQuantity(value)
		if err != nil || amount.Sign() < 0 {
			return errors.New("the value is not a quantity, such as 4 or 16Gi")
		}
		key = unescapeResource.Replace(key)
		if err := checkLabel(key, ""); err != nil {
			return err
		}
		t.resources[corev1.ResourceName(key)] = amount
	case "autoscaling-options":
		return t.options.Set(strings.ToLower(key), value)
	default:
		return fmt.Errorf("%q is not label, taint, resources or autoscaling-options", kind)
	}
	return nil
}

func checkLabel(key, value string) error {
	if why := slices.Concat(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)); len(why) > 0 {
		return errors.New(why[0])
	}
	return nil
}
