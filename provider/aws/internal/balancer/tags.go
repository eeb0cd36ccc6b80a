package balancer

import (
	"context"
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/davit/davit/provider/aws/internal/account"
	"github.com/davit/davit/provider/aws/internal/instance"
)

// tags are a resource's tags. Others' are never removed.
type tags map[string]string

// ownerTags mark what was made for this Service.
func (j *job) ownerTags() tags {
	return tags{j.settings.Cluster.TagKey(): "owned", serviceTag: j.service.Namespace + "/" + j.service.Name}
}

// newTags are for a new resource.
func (j *job) newTags() tags {
	all := tags{}
	maps.Copy(all, j.spec.tags)
	maps.Copy(all, j.ownerTags())
	if j.settings.LegacyTag {
		all[instance.LegacyTag] = string(j.settings.Cluster)
	}
	return all
}

// lackedBy returns the tags that another set does not have.
func (t tags) lackedBy(have tags) tags {
	lacking := maps.Clone(t)
	maps.DeleteFunc(lacking, func(key, value string) bool {
		old, has := have[key]
		return has && old == value
	})
	return lacking
}

// listTags builds one SDK package's own type of list.
func listTags[Tag any](t tags, build func(key, value *string) Tag) (list []Tag) {
	for _, key := range slices.Sorted(maps.Keys(t)) {
		list = append(list, build(&key, aws.String(t[key])))
	}
	return list
}

func (t tags) forEC2() []ec2types.Tag {
	return listTags(t, func(key, value *string) ec2types.Tag { return ec2types.Tag{Key: key, Value: value} })
}

func (t tags) forClassic() []elbtypes.Tag {
	return listTags(t, func(key, value *string) elbtypes.Tag { return elbtypes.Tag{Key: key, Value: value} })
}

func (t tags) forNetwork() []elbv2types.Tag {
	return listTags(t, func(key, value *string) elbv2types.Tag { return elbv2types.Tag{Key: key, Value: value} })
}

func tagsFromEC2(list []ec2types.Tag) tags {
	t := tags{}
	for _, tag := range list {
		t[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
	}
	return t
}

// withoutDescribeTags lets a role that cannot read tags carry on as if there were none.
func (j *job) withoutDescribeTags(err error) error {
	if !account.Denied(err) {
		return err
	}
	j.notices.Warn("Without elasticloadbalancing:DescribeTags, additional tags may be written at every sync, and an interrupted deletion may leave a target group")
	return nil
}

func (j *job) syncClassicTags(ctx context.Context) error {
	if len(j.spec.tags) == 0 || j.made[j.name] {
		return nil
	}
	have := tags{}
	if out, err := j.elb.DescribeTags(ctx, &elb.DescribeTagsInput{LoadBalancerNames: []string{j.name}}); err == nil {
		for _, description := range out.TagDescriptions {
			for _, tag := range description.Tags {
				have[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
			}
		}
	} else if err := j.withoutDescribeTags(err); err != nil {
		return err
	}
	if lacking := j.spec.lackingTags(have); len(lacking) > 0 {
		_, err := j.elb.AddTags(ctx, &elb.AddTagsInput{LoadBalancerNames: []string{j.name}, Tags: lacking.forClassic()})
		return err
	}
	return nil
}

func (j *job) networkTags(ctx context.Context, arns []string) (map[string]tags, error) {
	byARN := map[string]tags{}
	for chunk := range slices.Chunk(arns, 20) {
		out, err := j.elbv2.DescribeTags(ctx, &elbv2.DescribeTagsInput{ResourceArns: chunk})
		if err != nil {
			return nil, j.withoutDescribeTags(err)
		}
		for _, description := range out.TagDescriptions {
			have := tags{}
			for _, tag := range description.Tags {
				have[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
			}
			byARN[aws.ToString(description.ResourceArn)] = have
		}
	}
	return byARN, nil
}

// addNetworkTags gives each resource the tags that lacking returns for it, which gets nil if its
// tags cannot be read.
func (j *job) addNetworkTags(ctx context.Context, arns []string, lacking func(have tags) tags) error {
	arns = slices.DeleteFunc(arns, func(arn string) bool { return j.made[arn] })
	have, err := j.networkTags(ctx, arns)
	if err != nil {
		return err
	}
	for _, arn := range arns {
		if add := lacking(have[arn]); len(add) > 0 {
			if _, err := j.elbv2.AddTags(ctx, &elbv2.AddTagsInput{ResourceArns: []string{arn}, Tags: add.forNetwork()}); err != nil {
				return err
			}
		}
	}
	return nil
}

// lateTags returns the additional tags to give a resource that cloud-provider-aws only tags when it makes it.
func (j *job) lateTags(have tags) tags {
	const suffix = "additional-resource-tags"
	lacking := j.spec.lackingTags(have)
	if len(lacking) == 0 || have == nil && !j.applies(suffix) || !j.mayApply(suffix) {
		return nil
	}
	return lacking
}
