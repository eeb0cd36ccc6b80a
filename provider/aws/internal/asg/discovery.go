package asg

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/internal/kit"
)

// selection is the groups that the flags pick: those named, and those that have every tag.
type selection struct {
	static map[string]provider.StaticGroup
	// tags match any value where their own is empty.
	tags map[string]string
}

// newSelection settles flags that overlap as Cluster Autoscaler does.
func newSelection(nodes []provider.StaticGroup, discovery []string, notices *kit.Notices) (selection, error) {
	s := selection{static: map[string]provider.StaticGroup{}, tags: map[string]string{}}
	for _, n := range nodes {
		if first, repeated := s.static[n.Name]; !repeated {
			s.static[n.Name] = n
		} else if first != n {
			notices.Warn("--nodes gives a group several limits; the first hold", "group", n.Name)
		}
	}
	for _, spec := range discovery {
		list, ok := strings.CutPrefix(spec, "asg:tag=")
		if !ok {
			return selection{}, fmt.Errorf("--node-group-auto-discovery=%s is not of the form asg:tag=key1,key2=value", spec)
		}
		for item := range strings.SplitSeq(list, ",") {
			key, value, _ := strings.Cut(item, "=")
			if key == "" {
				return selection{}, fmt.Errorf("--node-group-auto-discovery=%s has a tag with no key", spec)
			}
			if earlier, repeated := s.tags[key]; repeated && earlier != value {
				notices.Warn("--node-group-auto-discovery gives a tag several values; the last holds", "tag", key)
			}
			s.tags[key] = value
		}
	}
	if len(s.static)+len(s.tags) == 0 {
		return selection{}, errors.New("no groups are selected: give --nodes=min:max:name or --node-group-auto-discovery=asg:tag=key")
	}
	return s, nil
}

func (s selection) filters() []types.Filter {
	var filters []types.Filter
	for _, key := range slices.Sorted(maps.Keys(s.tags)) {
		if s.tags[key] == "" {
			filters = append(filters, types.Filter{Name: aws.String("tag-key"), Values: []string{key}})
		} else {
			filters = append(filters, types.Filter{Name: aws.String("tag:" + key), Values: []string{s.tags[key]}})
		}
	}
	return filters
}

func (s selection) picks(g types.AutoScalingGroup) bool {
	if _, named := s.static[aws.ToString(g.AutoScalingGroupName)]; named {
		return true
	}
	tags := tagsOf(g)
	for key, want := range s.tags {
		if value, has := tags[key]; !has || want != "" && want != value {
			return false
		}
	}
	return len(s.tags) > 0
}

func tagsOf(g types.AutoScalingGroup) map[string]string {
	tags := make(map[string]string, len(g.Tags))
	for _, tag := range g.Tags {
		tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
	}
	return tags
}
