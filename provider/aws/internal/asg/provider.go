// Package asg treats EC2 Auto Scaling groups as node groups.
package asg

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/aws/internal/account"
	"github.com/davit/davit/provider/aws/internal/instance"
	"github.com/davit/davit/provider/aws/internal/price"
)

// Provider implements [provider.Provider] and the optional interfaces below.
type Provider struct {
	client    *autoscaling.Client
	selection selection
	region    string
	readOnly  bool
	catalog   *catalog
	prices    *price.Book
	ledger    *ledger
	notices   *account.Notices
	// tagged holds each group's resources/ tags, as a corev1.ResourceList, for ProcessTemplate.
	tagged sync.Map
}

var _ provider.GroupReader = (*Provider)(nil)
var _ provider.IDMapper = (*Provider)(nil)
var _ provider.Labeller = (*Provider)(nil)
var _ provider.TemplateProcessor = (*Provider)(nil)

// New checks the flags and the cloud config. It makes no call to the Auto Scaling API.
func New(ctx context.Context, config provider.Config) (*Provider, error) {
	file, err := account.ReadFile(config.CloudConfig)
	if err != nil {
		return nil, err
	}
	file.LogUnused(config.Log)
	region, err := file.Global.ConfiguredRegion()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", config.CloudConfig, err)
	}
	acct, err := account.Open(ctx, file, account.Regions{Fallback: region})
	if err != nil {
		return nil, err
	}
	if file.Global.RoleARN != "" {
		config.Log.Warn("RoleARN in the cloud config applies to the cloud controller only; the autoscaler keeps its own credentials")
	}
	return open(ctx, config, acct)
}

func open(ctx context.Context, config provider.Config, acct *account.Account) (*Provider, error) {
	selection, err := newSelection(config.Nodes, config.AutoDiscovery)
	if err != nil {
		return nil, err
	}
	if config.StaticInstanceList {
		config.Log.Warn("--aws-use-static-instance-list: davit has no built-in list, and reads instance types with ec2:DescribeInstanceTypes")
	}
	notices := &account.Notices{Log: config.Log}
	client, machines := autoscaling.NewFromConfig(acct.Config(account.AutoScaling)), ec2.NewFromConfig(acct.Config(account.EC2))
	return &Provider{
		client:    client,
		selection: selection,
		region:    acct.Region(),
		readOnly:  config.ReadOnly,
		catalog:   &catalog{groups: client, ec2: machines, eks: eks.NewFromConfig(acct.Config(account.EKS)), notices: notices},
		prices:    price.Open(ctx, acct, machines, notices),
		ledger:    newLedger(),
		notices:   notices,
	}, nil
}

// Groups lists the groups that the flags select.
func (p *Provider) Groups(ctx context.Context) ([]provider.Group, error) {
	found, err := p.list(ctx)
	if err != nil {
		return nil, classify(err)
	}
	groups := p.describe(ctx, found)
	for name := range p.selection.static {
		if !slices.ContainsFunc(found, func(g group) bool { return g.name == name }) {
			groups = append(groups, provider.Group{ID: name, Err: p.errMissing(name)})
		}
	}
	slices.SortFunc(groups, func(a, b provider.Group) int { return strings.Compare(a.ID, b.ID) })
	return groups, nil
}

// Group reads one group afresh.
func (p *Provider) Group(ctx context.Context, id string) (provider.Group, error) {
	g, err := p.read(ctx, id)
	if err != nil {
		return provider.Group{}, err
	}
	return p.describe(ctx, []group{g})[0], nil
}

// describe adds what takes further calls: templates, prices and failed launches.
func (p *Provider) describe(ctx context.Context, found []group) []provider.Group {
	blueprints := p.catalog.blueprints(ctx, found)
	groups := make([]provider.Group, len(found))
	orders := make([]price.Order, len(found))
	inParallel(len(found), func(i int) {
		g := found[i]
		if err := g.unsupported(); err != nil {
			groups[i] = provider.Group{ID: g.name, Err: err}
			return
		}
		declared := p.readTags(g, blueprints[i].managed)
		p.tagged.Store(g.name, declared.resources)
		groups[i] = provider.Group{
			ID: g.name, Min: g.min, Max: g.max, Target: g.target,
			Instances: g.instances(),
			Template:  template(p.region, g, blueprints[i], declared),
			Options:   declared.options,
			NoRemoval: g.noRemoval(),
			Failure:   p.failure(ctx, g),
		}
		orders[i] = blueprints[i].order(g)
		if len(g.AvailabilityZones) > 1 && !g.suspended("AZRebalance") {
			p.notices.Warn("AWS may terminate this group's machines undrained to even out its zones; suspend AZRebalance, or use one group per zone", "group", g.name)
		}
	})
	for i, quote := range p.prices.Quote(ctx, orders) {
		groups[i].Price = quote
	}
	return groups
}

// InstanceID gives the bare instance id, which is the one part that every spelling has.
func (p *Provider) InstanceID(node provider.Node) string {
	id, _ := instance.Of(node.ProviderID, node.Labels)
	return id.Instance
}

// Labels names AWS's well-known labels.
func (p *Provider) Labels() provider.Labels {
	return provider.Labels{GPU: gpuLabel, BalancingIgnored: []string{
		"alpha.eksctl.io/instance-id", "alpha.eksctl.io/nodegroup-name",
		nodegroupLabel, "eks.amazonaws.com/nodegroup-image",
		"eks.amazonaws.com/sourceLaunchTemplateId", "eks.amazonaws.com/sourceLaunchTemplateVersion",
		"k8s.amazonaws.com/eniConfig", "k8s.io/cloud-provider-aws", "lifecycle", ebsZoneLabel, zoneIDLabel,
	}}
}

// ProcessTemplate adds the resources that the group's tags promise and a live node lacks.
func (p *Provider) ProcessTemplate(group string, node *corev1.Node) string {
	stored, _ := p.tagged.Load(group)
	resources, _ := stored.(corev1.ResourceList)
	var added []string
	for name, quantity := range resources {
		if _, has := node.Status.Allocatable[name]; !has {
			setResource(node, name, quantity, quantity)
			added = append(added, string(name))
		}
	}
	if len(added) == 0 {
		return ""
	}
	slices.Sort(added)
	return "the group's tags add " + strings.Join(added, ", ")
}

// group is an Auto Scaling group with davit's limits, and a target that reflects davit's writes.
type group struct {
	types.AutoScalingGroup
	name             string
	min, max, target int
	// terminated are the instances that davit has terminated lately, whatever AWS still says.
	terminated map[string]bool
}

// unsupported says why davit must leave the group alone, if it must.
func (g group) unsupported() error {
	switch unit := aws.ToString(g.DesiredCapacityType); {
	case g.Status != nil && strings.Contains(strings.ToLower(*g.Status), "delete"):
		return errors.New("the group is being deleted")
	case unit != "" && unit != "units":
		return fmt.Errorf("DesiredCapacityType %s is not supported, as the group's size is then not a count of machines", unit)
	case g.min < int(aws.ToInt32(g.MinSize)) || g.max > int(aws.ToInt32(g.MaxSize)):
		return fmt.Errorf("--nodes gives the limits %d:%d, outside the group's own %d:%d", g.min, g.max, aws.ToInt32(g.MinSize), aws.ToInt32(g.MaxSize))
	}
	for _, o := range g.overrides() {
		if weight, _ := strconv.Atoi(aws.ToString(o.WeightedCapacity)); weight > 1 {
			return fmt.Errorf("WeightedCapacity %d is not supported, as the group's size is then not a count of machines", weight)
		}
	}
	return nil
}

func (g group) overrides() []types.LaunchTemplateOverrides {
	if g.MixedInstancesPolicy == nil || g.MixedInstancesPolicy.LaunchTemplate == nil {
		return nil
	}
	return g.MixedInstancesPolicy.LaunchTemplate.Overrides
}

func (g group) suspended(process string) bool {
	return slices.ContainsFunc(g.SuspendedProcesses, func(s types.SuspendedProcess) bool { return aws.ToString(s.ProcessName) == process })
}

func (g group) noRemoval() string {
	if g.suspended("Terminate") {
		return "the group's Terminate process is suspended"
	}
	return ""
}

// setAside reports whether an instance is listed with its group but has no part in its target.
func setAside(state types.LifecycleState) bool {
	s := string(state)
	return strings.HasPrefix(s, "Warmed:") || strings.HasSuffix(s, "Standby") || strings.HasPrefix(s, "Detach")
}

func (g group) instances() []provider.Instance {
	var all []provider.Instance
	for _, in := range g.Instances {
		if setAside(in.LifecycleState) {
			continue
		}
		id, state := aws.ToString(in.InstanceId), provider.Running
		if g.terminated[id] || strings.HasPrefix(string(in.LifecycleState), "Terminat") {
			state = provider.Deleting
		} else if strings.HasPrefix(string(in.LifecycleState), "Pending") {
			state = provider.Creating
		}
		all = append(all, provider.Instance{ID: id, State: state})
	}
	return all
}

// filled counts the instances that take up the target.
func (g group) filled() int {
	return len(slices.DeleteFunc(g.instances(), func(in provider.Instance) bool { return in.State == provider.Deleting }))
}
