package balancer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// The descriptions that mark rules in nodes' security groups.
const (
	// These two are followed by the load balancer's name.
	clientMark = "kubernetes.io/rule/nlb/client="
	healthMark = "kubernetes.io/rule/nlb/health="
	// These three are shared, and go with the last load balancer that needs them.
	mtuMark          = "kubernetes.io/rule/nlb/mtu"
	sharedHealthMark = healthMark + "shared"
	sharedGroupMark  = "kubernetes.io/rule/elb/shared"
)

// editNodeGroups calls edit for each security group of the VPC, saying whether targets use it. One
// group's failure does not keep another from being closed.
func (j *job) editNodeGroups(ctx context.Context, t targets, edit func(group types.SecurityGroup, inUse bool) error) error {
	if j.settings.LeaveNodeGroups {
		return nil
	}
	j.nodeRules.Lock()
	defer j.nodeRules.Unlock()
	groups, err := j.securityGroups(ctx)
	if err != nil {
		return err
	}
	inUse, err := j.groupsOf(t, groups)
	if err != nil {
		return err
	}
	var faults []error
	for _, group := range groups {
		if *group.GroupId != j.settings.ClassicGroup {
			faults = append(faults, edit(group, inUse[*group.GroupId]))
		}
	}
	return errors.Join(faults...)
}

// vacated reports whether a group that no target is known to use should lose the load balancer's
// rules. One without the cluster's tag keeps them until the load balancer goes.
func (j *job) vacated(group types.SecurityGroup, t targets) bool {
	return len(t.unread) == 0 && j.settings.Cluster.Marks(group.Tags)
}

// groupsOf picks each target's one cluster-tagged security group, or else its only one.
func (j *job) groupsOf(t targets, groups []types.SecurityGroup) (map[string]bool, error) {
	tagged, chosen := map[string]bool{}, map[string]bool{}
	for _, group := range groups {
		tagged[*group.GroupId] = j.settings.Cluster.Marks(group.Tags)
	}
	for id, in := range t.byID {
		candidates := slices.DeleteFunc(slices.Clone(in.SecurityGroups), func(g types.GroupIdentifier) bool { return !tagged[aws.ToString(g.GroupId)] })
		if len(candidates) == 0 {
			candidates = in.SecurityGroups
		}
		if len(candidates) != 1 {
			return nil, fmt.Errorf("instance %s has %d security groups that could take the load balancer's rules; tag exactly one with %s", id, len(candidates), j.settings.Cluster.TagKey())
		}
		chosen[aws.ToString(candidates[0].GroupId)] = true
	}
	return chosen, nil
}

// admitClassic lets a classic load balancer reach the targets as source, one of its attached groups.
// Any rule from source will do: whoever wrote a narrow one does not want every port opened.
// So will rules from the other groups, if they reach every port.
func (j *job) admitClassic(ctx context.Context, t targets, source string, attached []string, own bool) error {
	r := rule{access: access{protocol: anyProtocol, source: source}}
	if !own {
		r.description = sharedGroupMark
	}
	var ports []int32
	for _, l := range j.spec.listeners {
		ports = append(ports, l.nodePort, cmp.Or(j.spec.probe.port, l.nodePort))
	}
	admits := func(rules []rule) bool {
		shut := func(port int32) bool {
			return !slices.ContainsFunc(rules, func(old rule) bool { return slices.Contains(attached, old.source) && old.reaches("tcp", port) })
		}
		return slices.ContainsFunc(rules, func(old rule) bool { return old.source == source }) || !slices.ContainsFunc(ports, shut)
	}
	return j.editNodeGroups(ctx, t, func(group types.SecurityGroup, inUse bool) error {
		var want []rule
		if inUse && !admits(rulesOf(group)) {
			want = []rule{r}
		}
		// Other load balancers may rely on a shared group's rule.
		return j.syncRules(ctx, group, want, func(old rule) bool { return own && old == r && !inUse && j.vacated(group, t) })
	})
}

// admitNetwork lets clients, whose addresses a network load balancer keeps, and its health checks reach the targets.
func (j *job) admitNetwork(ctx context.Context, t targets, subnetCIDRs []string) error {
	var rules []rule
	probed := map[int32]bool{}
	for _, l := range j.spec.listeners {
		for _, source := range j.spec.sources {
			rules = append(rules, rule{portAccess(l.transport(), l.nodePort, source), clientMark + j.name})
			if !isIPv6(source) {
				rules = append(rules, rule{mtuAccess(source), mtuMark})
			}
		}
		probed[cmp.Or(j.spec.probe.port, l.nodePort)] = true
	}
	for port := range probed {
		if slices.ContainsFunc(rules, func(r rule) bool { return r.access == portAccess("tcp", port, everywhere) }) {
			continue
		}
		for _, cidr := range subnetCIDRs {
			rules = append(rules, rule{portAccess("tcp", port, cidr), j.healthMarkFor(port)})
		}
	}
	// While the clients' rules admit the health checks too, cloud-provider-aws leaves old ones alone.
	needsHealthRules := slices.ContainsFunc(rules, isHealthRule)
	return j.editNodeGroups(ctx, t, func(group types.SecurityGroup, inUse bool) error {
		if !inUse && j.vacated(group, t) {
			return j.syncRules(ctx, group, nil, j.staleNetworkRules(group, nil))
		}
		want := rules
		if !inUse {
			have := rulesOf(group)
			if !slices.ContainsFunc(have, j.isOwnNodeRule) {
				return nil
			}
			want = slices.DeleteFunc(slices.Clone(rules), func(r rule) bool { return !slices.Contains(have, r) })
		}
		stale := j.staleNetworkRules(group, want)
		return j.syncRules(ctx, group, want, func(r rule) bool {
			return stale(r) && (!isHealthRule(r) || needsHealthRules && !probed[r.from])
		})
	})
}

func isHealthRule(r rule) bool {
	return strings.HasPrefix(r.description, healthMark)
}

func (j *job) isOwnNodeRule(r rule) bool {
	return r.description == clientMark+j.name || r.description == healthMark+j.name
}

func (j *job) isSharedHealthRule(r rule) bool {
	return r.description == sharedHealthMark || isHealthRule(r) && r.from == j.settings.SharedProbePort
}

// copyNetworkRules gives the targets' security groups that have none of the load balancer's rules
// those that another group has. It stands in for admitNetwork where the Service cannot say what they are.
func (j *job) copyNetworkRules(ctx context.Context, t targets) error {
	if j.settings.LeaveNodeGroups {
		return nil
	}
	groups, err := j.securityGroups(ctx)
	if err != nil {
		return err
	}
	hasOwn := func(group types.SecurityGroup) bool { return slices.ContainsFunc(rulesOf(group), j.isOwnNodeRule) }
	inUse, err := j.groupsOf(t, groups)
	if err != nil {
		return err
	}
	// A group that targets have left, and that lacks the cluster's tag, may hold rules from long ago.
	i := slices.IndexFunc(groups, func(group types.SecurityGroup) bool {
		return hasOwn(group) && (inUse[*group.GroupId] || j.settings.Cluster.Marks(group.Tags))
	})
	if i < 0 {
		i = slices.IndexFunc(groups, hasOwn)
	}
	if i < 0 {
		return nil
	}
	var rules []rule
	for _, r := range rulesOf(groups[i]) {
		if j.isOwnNodeRule(r) || j.isSharedHealthRule(r) {
			rules = append(rules, r)
		}
		if r.description == clientMark+j.name && !isIPv6(r.source) {
			rules = append(rules, rule{mtuAccess(r.source), mtuMark})
		}
	}
	return j.editNodeGroups(ctx, t, func(group types.SecurityGroup, inUse bool) error {
		if !inUse || hasOwn(group) {
			return nil
		}
		return j.syncRules(ctx, group, rules, func(rule) bool { return false })
	})
}

// healthMarkFor claims a health check's rule only if its port is this Service's alone.
func (j *job) healthMarkFor(port int32) string {
	if port == j.service.Spec.HealthCheckNodePort || slices.ContainsFunc(j.spec.listeners, func(l listener) bool { return l.nodePort == port }) {
		return healthMark + j.name
	}
	return sharedHealthMark
}

// staleNetworkRules matches this load balancer's rules in a group, and the shared ones that no
// load balancer would need if want were all that this one had there.
func (j *job) staleNetworkRules(group types.SecurityGroup, want []rule) func(rule) bool {
	clients, involved := map[string]bool{}, len(want) > 0
	for _, r := range rulesOf(group) {
		if r.description == clientMark+j.name {
			involved = true
		} else if strings.HasPrefix(r.description, clientMark) {
			clients[r.source] = true
		}
	}
	return func(r rule) bool {
		switch {
		case r.description == mtuMark:
			return involved && !clients[r.source]
		case j.isSharedHealthRule(r):
			return involved && len(clients) == 0
		}
		return j.isOwnNodeRule(r)
	}
}
