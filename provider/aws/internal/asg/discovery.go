package asg

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/aws/internal/account"
)

// The most groups that a call may name or return.
const groupPage = 100

// selection is the groups that the flags pick: those named, and those that have every tag.
type selection struct {
	static map[string]provider.StaticGroup
	tags   []wantedTag
}

// wantedTag matches any value if its own is empty.
type wantedTag struct{ key, value string }

func newSelection(nodes []provider.StaticGroup, discovery []string) (selection, error) {
	s := selection{static: map[string]provider.StaticGroup{}}
	for _, n := range nodes {
		if earlier, repeated := s.static[n.Name]; repeated && earlier != n {
			return selection{}, fmt.Errorf("--nodes gives group %q two sets of limits", n.Name)
		}
		s.static[n.Name] = n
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
			s.tags = append(s.tags, wantedTag{key, value})
		}
	}
	if len(s.static)+len(s.tags) == 0 {
		return selection{}, errors.New("no groups are selected: give --nodes=min:max:name or --node-group-auto-discovery=asg:tag=key")
	}
	return s, nil
}

func (s selection) filters() []types.Filter {
	var filters []types.Filter
	for _, tag := range s.tags {
		if tag.value == "" {
			filters = append(filters, types.Filter{Name: aws.String("tag-key"), Values: []string{tag.key}})
		} else {
			filters = append(filters, types.Filter{Name: aws.String("tag:" + tag.key), Values: []string{tag.value}})
		}
	}
	return filters
}

func (s selection) picks(g types.AutoScalingGroup) bool {
	if _, named := s.static[aws.ToString(g.AutoScalingGroupName)]; named {
		return true
	}
	tags := tagsOf(g)
	return len(s.tags) > 0 && !slices.ContainsFunc(s.tags, func(want wantedTag) bool {
		value, has := tags[want.key]
		return !has || want.value != "" && want.value != value
	})
}

func tagsOf(g types.AutoScalingGroup) map[string]string {
	tags := make(map[string]string, len(g.Tags))
	for _, tag := range g.Tags {
		tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
	}
	return tags
}

// list reads every selected group, with one call for each hundred.
func (p *Provider) list(ctx context.Context) ([]group, error) {
	found := map[string]group{}
	if len(p.selection.tags) > 0 {
		if err := p.fetch(ctx, autoscaling.DescribeAutoScalingGroupsInput{Filters: p.selection.filters()}, found); err != nil {
			return nil, err
		}
	}
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(p.selection.static)), func(name string) bool { return found[name].name != "" })
	for chunk := range slices.Chunk(names, groupPage) {
		if err := p.fetch(ctx, autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: chunk}, found); err != nil {
			return nil, err
		}
	}
	return slices.Collect(maps.Values(found)), nil
}

// read reads one selected group.
func (p *Provider) read(ctx context.Context, name string) (group, error) {
	found := map[string]group{}
	if err := p.fetch(ctx, autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{name}}, found); err != nil {
		return group{}, classify(err)
	}
	g, ok := found[name]
	if !ok {
		return group{}, fmt.Errorf("%w: %w", provider.ErrRefused, p.errMissing(name))
	}
	return g, nil
}

func (p *Provider) errMissing(name string) error {
	return fmt.Errorf("no Auto Scaling group %q in %s matches the flags", name, p.region)
}

func (p *Provider) fetch(ctx context.Context, input autoscaling.DescribeAutoScalingGroupsInput, into map[string]group) error {
	input.MaxRecords = aws.Int32(groupPage)
	all, err := account.All(ctx, autoscaling.NewDescribeAutoScalingGroupsPaginator(p.client, &input),
		func(page *autoscaling.DescribeAutoScalingGroupsOutput) []types.AutoScalingGroup {
			return page.AutoScalingGroups
		})
	for _, raw := range all {
		if !p.selection.picks(raw) {
			continue
		}
		g := group{AutoScalingGroup: raw, name: aws.ToString(raw.AutoScalingGroupName)}
		g.min, g.max = int(aws.ToInt32(raw.MinSize)), int(aws.ToInt32(raw.MaxSize))
		if limits, named := p.selection.static[g.name]; named {
			g.min, g.max = limits.Min, limits.Max
		}
		g.target, g.terminated = p.ledger.correct(g.name, int(aws.ToInt32(raw.DesiredCapacity)))
		into[g.name] = g
	}
	return err
}
