package asg

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/davit/davit/provider"
)

const templateTagPrefix = "k8s.io/cluster-autoscaler/node-template/"

// declaration is what users say about a group's nodes, in tags or in its EKS node group.
type declaration struct {
	labels    map[string]string
	taints    []corev1.Taint
	resources corev1.ResourceList
	options   provider.Options
}

var eksEffects = map[ekstypes.TaintEffect]corev1.TaintEffect{
	ekstypes.TaintEffectNoSchedule:       corev1.TaintEffectNoSchedule,
	ekstypes.TaintEffectNoExecute:        corev1.TaintEffectNoExecute,
	ekstypes.TaintEffectPreferNoSchedule: corev1.TaintEffectPreferNoSchedule,
}

// readTags lays the EKS node group, if any, over the group's own tags.
func (p *Provider) readTags(g group, managed *ekstypes.Nodegroup) declaration {
	d := declaration{labels: map[string]string{}, resources: corev1.ResourceList{}}
	read := func(tags map[string]string) {
		for _, key := range slices.Sorted(maps.Keys(tags)) {
			if err := d.add(key, tags[key]); err != nil {
				p.notices.Warn("Skipping a tag that cannot be read", "group", g.name, "tag", key, "value", tags[key], "error", err)
			}
		}
	}
	read(tagsOf(g.AutoScalingGroup))
	if managed != nil {
		read(managed.Tags)
		maps.Copy(d.labels, managed.Labels)
		for _, t := range managed.Taints {
			d.addTaint(corev1.Taint{Key: aws.ToString(t.Key), Value: aws.ToString(t.Value), Effect: eksEffects[t.Effect]})
		}
	}
	return d
}

func (d *declaration) add(tag, value string) error {
	rest, isTemplateTag := strings.CutPrefix(tag, templateTagPrefix)
	if !isTemplateTag {
		return nil
	}
	kind, key, _ := strings.Cut(rest, "/")
	switch {
	case key == "":
		return errors.New("it has no name after the kind")
	case kind == "label":
		d.labels[key] = value
	case kind == "taint":
		text, effect, _ := strings.Cut(value, ":")
		if !slices.Contains(slices.Collect(maps.Values(eksEffects)), corev1.TaintEffect(effect)) {
			return errors.New("a taint is written value:Effect, with NoSchedule, PreferNoSchedule or NoExecute")
		}
		d.addTaint(corev1.Taint{Key: key, Value: text, Effect: corev1.TaintEffect(effect)})
	case kind == "resources":
		quantity, err := resource.ParseQuantity(strings.TrimSpace(value))
		if err != nil || quantity.Sign() < 0 {
			return errors.New("it is not a quantity such as 2 or 100Gi")
		}
		d.resources[corev1.ResourceName(key)] = quantity
	case kind == "autoscaling-options":
		return d.options.Set(key, strings.TrimSpace(value))
	default:
		return fmt.Errorf("%q is not label, taint, resources or autoscaling-options", kind)
	}
	return nil
}

func (d *declaration) addTaint(taint corev1.Taint) {
	d.taints = append(slices.DeleteFunc(d.taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) }), taint)
}
