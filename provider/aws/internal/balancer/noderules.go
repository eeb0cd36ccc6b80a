package balancer

import (
	"cmp"
	"context"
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

// editNodeGroups calls edit for each security group of the VPC, saying whether targets use it.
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
	for _, group := range groups {
		if err := edit(group, inUse[*group.GroupId]); err != nil {
			return err
		}
	}
	return nil
}

// groupsOf picks each target's one cluster-tagged security group, or else its only one.
func (j *job) groupsOf(t targets, groups []types.SecurityGroup) (map[string]bool, error) {
	tagged, chosen := map[string]bool{}, map[string]bool{}
	for _, group := range groups {
		tagged[*group.GroupId] = j.settings.Cluster.Marks(group.Tags)
	}
	for id, in := range t {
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

// admitClassic lets a classic load balancer's security group reach the targets.
func (j *job) admitClassic(ctx context.Context, t targets, source string, own bool) error {
	r := rule{access: access{protocol: anyProtocol, source: source}}
	if !own {
		r.description = sharedGroupMark
	}
	return j.editNodeGroups(ctx, t, func(group types.SecurityGroup, inUse bool) error {
		var want []rule
		if inUse {
			want = []rule{r}
		}
		// Other load balancers may rely on a shared group's rule.
		return j.syncRules(ctx, group, want, func(old rule) bool { return own && old == r && j.settings.Cluster.Marks(group.Tags) })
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
	return j.editNodeGroups(ctx, t, func(group types.SecurityGroup, inUse bool) error {
		if !inUse {
			return j.syncRules(ctx, group, nil, j.staleNetworkRules(group, nil))
		}
		stale := j.staleNetworkRules(group, rules)
		return j.syncRules(ctx, group, rules, func(r rule) bool {
			return stale(r) && (!strings.HasPrefix(r.description, healthMark) || !probed[r.from])
		})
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
		case r.description == sharedHealthMark, strings.HasPrefix(r.description, healthMark) && r.from == j.settings.SharedProbePort:
			return involved && len(clients) == 0
		}
		return r.description == clientMark+j.name || r.description == healthMark+j.name
	}
}
