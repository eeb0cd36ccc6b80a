package asg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/davit/davit/provider/aws/internal/account"
	"github.com/davit/davit/provider/aws/internal/instance"
)

const (
	// Launch templates and node groups are edited now and then; instance types and images are not.
	editableLife = 5 * time.Minute
	fixedLife    = 24 * time.Hour
)

// catalog finds out what groups launch.
type catalog struct {
	groups  *autoscaling.Client
	ec2     *ec2.Client
	eks     *eks.Client
	notices *account.Notices

	launches   memo[launch]
	images     memo[image]
	matches    memo[[]string]
	shapes     memo[*shape]
	nodegroups memo[*ekstypes.Nodegroup]
}

// launch is what a launch template or configuration says.
type launch struct {
	instanceType string
	requirements *ec2types.InstanceRequirementsRequest
	image        string
	diskGiB      int64
	spot         bool
}

// blueprint is all that is known about a group's next machine.
type blueprint struct {
	// types are those that the group may launch, the preferred first; shapes are their sizes.
	types  []string
	shapes []shape
	launch launch
	image  image
	// managed is the EKS node group, if there is one.
	managed *ekstypes.Nodegroup
	// incomplete means that a read failed, and that a template might lack labels or taints.
	incomplete bool
}

// blueprints never fails: a group that lacks one can still shrink, and grow from a live node.
func (c *catalog) blueprints(ctx context.Context, groups []group) []blueprint {
	all := make([]blueprint, len(groups))
	inParallel(len(groups), func(i int) {
		if groups[i].unsupported() != nil {
			return
		}
		if err := c.readLaunches(ctx, groups[i], &all[i]); err != nil {
			c.cannotSize(groups[i], err)
			all[i] = blueprint{}
		}
		c.readNodegroup(ctx, groups[i], &all[i])
	})
	var names []string
	for _, b := range all {
		names = append(names, b.types...)
	}
	c.readShapes(ctx, names)
	for i := range all {
		for _, name := range all[i].types {
			s, err := c.shapes.peek(name)
			if s == nil {
				c.cannotSize(groups[i], cmp.Or(err, fmt.Errorf("EC2 does not know instance type %s", name)))
				all[i].shapes = nil
				break
			}
			all[i].shapes = append(all[i].shapes, *s)
		}
	}
	return all
}

func (c *catalog) cannotSize(g group, err error) {
	c.notices.Warn("Cannot read what the group launches; while that lasts it only grows from zero if its tags give cpu and memory", "group", g.name, "error", err)
}

func (c *catalog) readLaunches(ctx context.Context, g group, b *blueprint) (err error) {
	template := g.LaunchTemplate
	if policy := g.MixedInstancesPolicy; policy != nil && policy.LaunchTemplate != nil {
		template = policy.LaunchTemplate.LaunchTemplateSpecification
	}
	if template != nil {
		b.launch, err = c.launchTemplate(ctx, template)
	} else {
		b.launch, err = c.launchConfiguration(ctx, aws.ToString(g.LaunchConfigurationName))
	}
	if err != nil {
		return err
	}
	b.image = c.image(ctx, b.launch.image)
	overrides := g.overrides()
	if len(overrides) == 0 {
		overrides = []types.LaunchTemplateOverrides{{}}
	}
	for _, o := range overrides {
		l, err := c.overridden(ctx, b.launch, o)
		if err != nil {
			return err
		}
		if err := c.addChoices(ctx, l, b); err != nil {
			return err
		}
	}
	return nil
}

func (c *catalog) overridden(ctx context.Context, l launch, o types.LaunchTemplateOverrides) (_ launch, err error) {
	if o.LaunchTemplateSpecification != nil {
		if l, err = c.launchTemplate(ctx, o.LaunchTemplateSpecification); err != nil {
			return l, err
		}
	}
	l.image = cmp.Or(aws.ToString(o.ImageId), l.image)
	if o.InstanceType != nil {
		l.instanceType, l.requirements = *o.InstanceType, nil
	} else if o.InstanceRequirements != nil {
		l.requirements, err = asRequest(o.InstanceRequirements)
	}
	return l, err
}

func (c *catalog) addChoices(ctx context.Context, l launch, b *blueprint) error {
	if l.requirements == nil {
		if l.instanceType == "" {
			return errors.New("it names no instance type")
		}
		b.types = append(b.types, l.instanceType)
		return nil
	}
	arch := cmp.Or(c.image(ctx, l.image).arch, likelyArch(l.requirements))
	matches, err := c.matching(ctx, l.requirements, arch)
	if len(matches) == 0 {
		c.notices.Warn("Cannot list the instance types that match a group's requirements; its template has their minimums, and its price is estimated", "error", err)
		b.shapes = append(b.shapes, smallestAllowed(l.requirements, arch))
	}
	b.types = append(b.types, matches...)
	return nil
}

func (c *catalog) launchTemplate(ctx context.Context, spec *types.LaunchTemplateSpecification) (launch, error) {
	input := &ec2.DescribeLaunchTemplateVersionsInput{
		LaunchTemplateId: spec.LaunchTemplateId, Versions: []string{cmp.Or(aws.ToString(spec.Version), "$Default")},
	}
	if spec.LaunchTemplateId == nil {
		input.LaunchTemplateName = spec.LaunchTemplateName
	}
	key := fmt.Sprintf("launch template %s version %s", aws.ToString(cmp.Or(spec.LaunchTemplateId, spec.LaunchTemplateName)), input.Versions[0])
	return c.launches.get(ctx, key, editableLife, func() (l launch, err error) {
		out, err := c.ec2.DescribeLaunchTemplateVersions(ctx, input)
		if err != nil {
			return l, err
		}
		if len(out.LaunchTemplateVersions) == 0 || out.LaunchTemplateVersions[0].LaunchTemplateData == nil {
			return l, fmt.Errorf("%s does not exist", key)
		}
		data := out.LaunchTemplateVersions[0].LaunchTemplateData
		l = launch{instanceType: string(data.InstanceType), image: aws.ToString(data.ImageId)}
		l.spot = data.InstanceMarketOptions != nil && data.InstanceMarketOptions.MarketType == ec2types.MarketTypeSpot
		for _, device := range data.BlockDeviceMappings {
			if device.Ebs != nil {
				l.diskGiB = kubeletDisk(l.diskGiB, device.Ebs.VolumeSize)
			}
		}
		if data.InstanceRequirements != nil {
			l.requirements, err = asRequest(data.InstanceRequirements)
		}
		return l, err
	})
}

func (c *catalog) launchConfiguration(ctx context.Context, name string) (launch, error) {
	key := "launch configuration " + name
	return c.launches.get(ctx, key, fixedLife, func() (l launch, err error) {
		out, err := c.groups.DescribeLaunchConfigurations(ctx, &autoscaling.DescribeLaunchConfigurationsInput{LaunchConfigurationNames: []string{name}})
		if err != nil {
			return l, err
		}
		if len(out.LaunchConfigurations) == 0 {
			return l, fmt.Errorf("%s does not exist", key)
		}
		data := out.LaunchConfigurations[0]
		l = launch{instanceType: aws.ToString(data.InstanceType), image: aws.ToString(data.ImageId), spot: aws.ToString(data.SpotPrice) != ""}
		for _, device := range data.BlockDeviceMappings {
			if device.Ebs != nil {
				l.diskGiB = kubeletDisk(l.diskGiB, device.Ebs.VolumeSize)
			}
		}
		return l, nil
	})
}

// kubeletDisk picks the first volume that is more than a bare OS, as Bottlerocket's first is.
func kubeletDisk(chosenGiB int64, sizeGiB *int32) int64 {
	if size := int64(aws.ToInt32(sizeGiB)); chosenGiB == 0 && size > 4 {
		return size
	}
	return chosenGiB
}

// image is what an AMI says about its machines. It is zero if the AMI cannot be read.
type image struct {
	arch    ec2types.ArchitectureType
	windows bool
	diskGiB int64
}

func (c *catalog) image(ctx context.Context, id string) image {
	found, err := c.images.get(ctx, id, fixedLife, func() (found image, err error) {
		if id == "" {
			return found, nil
		}
		out, err := c.ec2.DescribeImages(ctx, &ec2.DescribeImagesInput{
			Filters: []ec2types.Filter{instance.Filter("image-id", id)}, IncludeDeprecated: aws.Bool(true),
		})
		if account.Denied(err) {
			c.notices.Warn("Without ec2:DescribeImages, templates are taken to run Linux, and lack ephemeral storage unless a disk size is set")
			return found, nil
		}
		if err != nil || len(out.Images) == 0 {
			return found, err
		}
		ami := out.Images[0]
		found = image{arch: ec2types.ArchitectureType(ami.Architecture), windows: ami.Platform != ""}
		for _, device := range ami.BlockDeviceMappings {
			if device.Ebs != nil {
				found.diskGiB = kubeletDisk(found.diskGiB, device.Ebs.VolumeSize)
			}
		}
		return found, nil
	})
	if err != nil {
		c.notices.Warn("Cannot read an image; while that lasts it is taken to run Linux", "image", id, "error", err)
	}
	return found
}

func (c *catalog) readNodegroup(ctx context.Context, g group, b *blueprint) {
	tags := tagsOf(g.AutoScalingGroup)
	cluster, name := tags["eks:cluster-name"], tags["eks:nodegroup-name"]
	if cluster == "" || name == "" {
		return
	}
	var err error
	b.managed, err = c.nodegroups.get(ctx, cluster+"/"+name, editableLife, func() (*ekstypes.Nodegroup, error) {
		out, err := c.eks.DescribeNodegroup(ctx, &eks.DescribeNodegroupInput{ClusterName: &cluster, NodegroupName: &name})
		if account.Denied(err) {
			c.notices.Warn("Without eks:DescribeNodegroup, templates of managed node groups only have the labels and taints in the group's tags")
			return &ekstypes.Nodegroup{NodegroupName: &name}, nil
		}
		if err != nil {
			return nil, err
		}
		return out.Nodegroup, nil
	})
	if err != nil {
		c.notices.Warn("Cannot read the EKS node group; while that lasts the group cannot grow from zero", "group", g.name, "error", err)
		b.incomplete = true
	}
}

// readShapes reads the instance types that are not yet known, a hundred to a call.
func (c *catalog) readShapes(ctx context.Context, names []string) {
	slices.Sort(names)
	names = slices.DeleteFunc(slices.Compact(names), func(name string) bool { return !c.shapes.due(name) })
	for chunk := range slices.Chunk(names, 100) {
		// As a filter, an unknown type does not fail the call for the others.
		pager := ec2.NewDescribeInstanceTypesPaginator(c.ec2, &ec2.DescribeInstanceTypesInput{Filters: []ec2types.Filter{instance.Filter("instance-type", chunk...)}})
		infos, err := account.All(ctx, pager, func(page *ec2.DescribeInstanceTypesOutput) []ec2types.InstanceTypeInfo { return page.InstanceTypes })
		found := map[string]*shape{}
		for _, info := range infos {
			found[string(info.InstanceType)] = shapeOf(info)
		}
		for _, name := range chunk {
			c.shapes.put(ctx, name, fixedLife, found[name], err)
		}
	}
}
