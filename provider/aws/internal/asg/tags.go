package asg

import (
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/provider/internal/kit"
)

const templateTagPrefix = "k8s.io/cluster-autoscaler/node-template/"

var eksEffects = map[ekstypes.TaintEffect]corev1.TaintEffect{
	ekstypes.TaintEffectNoSchedule:       corev1.TaintEffectNoSchedule,
	ekstypes.TaintEffectNoExecute:        corev1.TaintEffectNoExecute,
	ekstypes.TaintEffectPreferNoSchedule: corev1.TaintEffectPreferNoSchedule,
}

// readTags lays the EKS node group, if any, over the group's own tags.
func (c *catalog) readTags(g group, managed *ekstypes.Nodegroup) kit.Declared {
	d := kit.Declared{Labels: map[string]string{}}
	read := func(tags map[string]string) {
		for _, tag := range slices.Sorted(maps.Keys(tags)) {
			rest, isTemplateTag := strings.CutPrefix(tag, templateTagPrefix)
			if !isTemplateTag {
				continue
			}
			kind, key, _ := strings.Cut(rest, "/")
			if err := d.Add(kind, key, tags[tag]); err != nil {
				c.notices.Warn("Skipping a tag that cannot be read", "group", g.name, "tag", tag, "value", tags[tag], "error", err)
			}
		}
	}
	read(tagsOf(g.AutoScalingGroup))
	if managed != nil {
		read(managed.Tags)
		maps.Copy(d.Labels, managed.Labels)
		for _, t := range managed.Taints {
			d.Taints = kit.MergeTaints(d.Taints, corev1.Taint{Key: aws.ToString(t.Key), Value: aws.ToString(t.Value), Effect: eksEffects[t.Effect]})
		}
	}
	return d
}
