package balancer

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/davit/davit/provider/aws/internal/account"
	"github.com/davit/davit/provider/aws/internal/instance"
)

// access is what an ingress rule allows. A group can hold it once, whatever its description.
type access struct {
	protocol string
	from, to int32
	// source is a CIDR or a security group's id.
	source string
}

// rule is an ingress rule with one source. Its description says whose it is.
type rule struct {
	access
	description string
}

const anyProtocol = "-1"

func portAccess(protocol string, port int32, source string) access {
	return access{protocol, port, port, source}
}

func (a access) reaches(protocol string, port int32) bool {
	return a.protocol == anyProtocol || a.protocol == protocol && a.from <= port && port <= a.to
}

// mtuAccess admits ICMP's "fragmentation needed", for path MTU discovery.
func mtuAccess(source string) access {
	return access{"icmp", 3, 4, source}
}

func isGroup(source string) bool { return strings.HasPrefix(source, "sg-") }
func isIPv6(source string) bool  { return strings.Contains(source, ":") }

func rulesOf(group types.SecurityGroup) (rules []rule) {
	for _, p := range group.IpPermissions {
		add := func(source, description *string) {
			a := access{aws.ToString(p.IpProtocol), aws.ToInt32(p.FromPort), aws.ToInt32(p.ToPort), aws.ToString(source)}
			if a.protocol == anyProtocol {
				a.from, a.to = 0, 0
			}
			rules = append(rules, rule{a, aws.ToString(description)})
		}
		for _, r := range p.IpRanges {
			add(r.CidrIp, r.Description)
		}
		for _, r := range p.Ipv6Ranges {
			add(r.CidrIpv6, r.Description)
		}
		for _, r := range p.UserIdGroupPairs {
			add(r.GroupId, r.Description)
		}
	}
	return rules
}

func permissions(rules []rule) (all []types.IpPermission) {
	for _, r := range rules {
		p := types.IpPermission{IpProtocol: &r.protocol}
		if r.protocol != anyProtocol {
			p.FromPort, p.ToPort = &r.from, &r.to
		}
		var description *string
		if r.description != "" {
			description = &r.description
		}
		switch {
		case isGroup(r.source):
			p.UserIdGroupPairs = []types.UserIdGroupPair{{GroupId: &r.source, Description: description}}
		case isIPv6(r.source):
			p.Ipv6Ranges = []types.Ipv6Range{{CidrIpv6: &r.source, Description: description}}
		default:
			p.IpRanges = []types.IpRange{{CidrIp: &r.source, Description: description}}
		}
		all = append(all, p)
	}
	return all
}

// syncRules revokes the stale rules that are not wanted, and then adds the wanted ones that a group
// lacks. In the other order, a group at its quota could not be narrowed.
func (j *job) syncRules(ctx context.Context, group types.SecurityGroup, want []rule, stale func(rule) bool) error {
	have := rulesOf(group)
	holds := func(rules []rule, r rule) bool {
		return slices.ContainsFunc(rules, func(other rule) bool { return other.access == r.access })
	}
	var add []rule
	for _, r := range want {
		if !holds(have, r) && !holds(add, r) {
			add = append(add, r)
		}
	}
	if remove := slices.DeleteFunc(have, func(r rule) bool { return !stale(r) || holds(want, r) }); len(remove) > 0 {
		if _, err := j.ec2.RevokeSecurityGroupIngress(ctx, &ec2.RevokeSecurityGroupIngressInput{GroupId: group.GroupId, IpPermissions: permissions(remove)}); err != nil {
			return fmt.Errorf("security group %s: %w", *group.GroupId, err)
		}
	}
	if len(add) > 0 {
		if _, err := j.ec2.AuthorizeSecurityGroupIngress(ctx, &ec2.AuthorizeSecurityGroupIngressInput{GroupId: group.GroupId, IpPermissions: permissions(add)}); err != nil {
			return fmt.Errorf("security group %s: %w", *group.GroupId, err)
		}
	}
	return nil
}

func (j *job) securityGroups(ctx context.Context, filters ...types.Filter) ([]types.SecurityGroup, error) {
	pager := ec2.NewDescribeSecurityGroupsPaginator(j.ec2, &ec2.DescribeSecurityGroupsInput{Filters: append(j.inVPC(), filters...), MaxResults: aws.Int32(1000)})
	return account.All(ctx, pager, func(page *ec2.DescribeSecurityGroupsOutput) []types.SecurityGroup { return page.SecurityGroups })
}

func (j *job) groupsByID(ctx context.Context, ids []string) ([]types.SecurityGroup, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	return j.securityGroups(ctx, instance.Filter("group-id", ids...))
}

var notAlphanumeric = regexp.MustCompile(`[^[:alnum:]]`)

// namePrefix starts the names of a network load balancer's security group and target groups.
func (j *job) namePrefix() string {
	return fmt.Sprintf("k8s-%.8s-%.8s-", notAlphanumeric.ReplaceAllString(j.service.Namespace, ""), notAlphanumeric.ReplaceAllString(j.service.Name, ""))
}

func (j *job) classicGroupName() string {
	return "k8s-elb-" + j.name
}

func (j *job) networkGroupName() string {
	return fmt.Sprintf("%s%.5x", j.namePrefix(), sha256.Sum256([]byte(j.clusterName+j.service.Name+j.service.Namespace+string(j.service.UID))))
}

// ownsGroup reports whether a security group was made for this Service. Names hold the Service's
// UID; the tags find a group that was made under another --cluster-name.
func (j *job) ownsGroup(group types.SecurityGroup) bool {
	name := aws.ToString(group.GroupName)
	return name == j.classicGroupName() || name == j.networkGroupName() ||
		strings.HasPrefix(name, j.namePrefix()) && len(j.ownerTags().lackedBy(tagsFromEC2(group.Tags))) == 0
}

// ensureOwnGroup returns the id of the load balancer's own security group, open to the Service's sources.
func (j *job) ensureOwnGroup(ctx context.Context, name string) (string, error) {
	found, err := j.securityGroups(ctx, instance.Filter("group-name", name))
	if err != nil {
		return "", err
	}
	if len(found) == 0 {
		out, err := j.ec2.CreateSecurityGroup(ctx, &ec2.CreateSecurityGroupInput{
			GroupName: &name, VpcId: &j.settings.VPC,
			Description:       aws.String(fmt.Sprintf("Load balancer %s of Service %s", j.name, j.ownerTags()[serviceTag])),
			TagSpecifications: []types.TagSpecification{{ResourceType: types.ResourceTypeSecurityGroup, Tags: j.newTags().forEC2()}},
		})
		if err != nil {
			return "", err
		}
		found = []types.SecurityGroup{{GroupId: out.GroupId, Tags: j.newTags().forEC2()}}
	}
	return *found[0].GroupId, j.syncOwnGroup(ctx, found[0])
}

func (j *job) syncOwnGroup(ctx context.Context, group types.SecurityGroup) error {
	have := tagsFromEC2(group.Tags)
	lacking := j.spec.lackingTags(have)
	if have[serviceTag] == "" { // Only davit's groups have it.
		lacking = j.lateTags(have)
	}
	if len(lacking) > 0 {
		if _, err := j.ec2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: []string{*group.GroupId}, Tags: lacking.forEC2()}); err != nil {
			return err
		}
	}
	var want []rule
	for _, source := range j.spec.sources {
		for _, l := range j.spec.listeners {
			want = append(want, rule{access: portAccess(l.transport(), l.port, source)})
		}
		if !isIPv6(source) {
			want = append(want, rule{access: mtuAccess(source)})
		}
	}
	// Rules here have never had a description, so ours are known by their form.
	return j.syncRules(ctx, group, want, func(r rule) bool {
		onePort := r.from == r.to && (r.protocol == "tcp" || r.protocol == "udp")
		return r.description == "" && !isGroup(r.source) && (onePort || r.access == mtuAccess(r.source))
	})
}

// resolveGroups turns the names among security groups into ids.
func (j *job) resolveGroups(ctx context.Context, groups []string) ([]string, error) {
	if !slices.ContainsFunc(groups, func(g string) bool { return !isGroup(g) }) {
		return groups, nil
	}
	all, err := j.securityGroups(ctx)
	if err != nil {
		return nil, err
	}
	ids := slices.Clone(groups)
	for i, name := range groups {
		matches := slices.DeleteFunc(slices.Clone(all), func(g types.SecurityGroup) bool {
			return *g.GroupId != name && cmp.Or(tagsFromEC2(g.Tags)["Name"], aws.ToString(g.GroupName)) != name
		})
		if len(matches) != 1 {
			return nil, fmt.Errorf("%q is the id or name of %d security groups in the VPC", name, len(matches))
		}
		ids[i] = *matches[0].GroupId
	}
	return ids, nil
}
