package aws_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/provider"
)

// The actions of the policies that Cluster Autoscaler's users have.
var (
	minimalPolicy = []string{
		"DescribeAutoScalingGroups", "DescribeAutoScalingInstances", "DescribeLaunchConfigurations", "DescribeScalingActivities",
		setSize, terminate, "DescribeNodegroup",
	}
	staticListPolicy = slices.Concat(minimalPolicy, []string{"DescribeLaunchTemplateVersions"})
	fullPolicy       = slices.Concat(staticListPolicy, []string{"DescribeImages", "DescribeInstanceTypes", "GetInstanceTypesFromInstanceRequirements"})
)

// allow denies every other action, as IAM does.
func (s *sky) allow(actions ...string) {
	s.on("*", func(c call) reply {
		switch {
		case slices.Contains(actions, c.action):
			return c.forward()
		case c.form.Get("Version") == "2016-11-15":
			return refuse("UnauthorizedOperation")(c)
		}
		return refuse("AccessDenied")(c)
	})
}

func TestGrowthFromZeroUnderNarrowPolicies(t *testing.T) {
	t.Parallel()
	s := newSky(t)
	must(s.asg.CreateLaunchConfiguration(t.Context(), &autoscaling.CreateLaunchConfigurationInput{
		LaunchConfigurationName: new("old"), ImageId: new("ami-1"), InstanceType: new("m6g.xlarge"),
	}))
	s.on("DescribeNodegroup", answering(`{"nodegroup":{"nodegroupName":"pool","instanceTypes":["r6i.2xlarge"]}}`))
	const instanceType, arch = corev1.LabelInstanceTypeStable, corev1.LabelArchStable
	m5Large := map[string]string{"cpu": "1930m", "memory": "6903Mi", instanceType: "m5.large", arch: "amd64"}
	cases := map[string]struct {
		size  int32
		edits []groupEdit
		want  map[string]string
	}{
		"configuration": {0, []groupEdit{func(in *autoscaling.CreateAutoScalingGroupInput) {
			in.LaunchTemplate, in.LaunchConfigurationName = nil, new("old")
		}}, map[string]string{"cpu": "3920m", arch: "arm64"}},
		"overrides": {0, []groupEdit{mixed(0, ofType("g4dn.12xlarge"), ofType("g5.12xlarge"))}, map[string]string{"cpu": "47810m", "nvidia.com/gpu": "4"}},
		"requirements": {0, []groupEdit{mixed(0, types.LaunchTemplateOverrides{InstanceRequirements: &types.InstanceRequirements{
			VCpuCount: &types.VCpuCountRequest{Min: new(int32(8))}, MemoryMiB: &types.MemoryMiBRequest{Min: new(int32(4000))},
		}})}, map[string]string{"cpu": "7910m"}},
		"label":    {0, []groupEdit{tagged(templateTag+"label/"+instanceType, "m5.large")}, m5Large},
		"managed":  {0, []groupEdit{tagged("eks:cluster-name", "c"), tagged("eks:nodegroup-name", "pool")}, map[string]string{"cpu": "7910m", instanceType: "r6i.2xlarge"}},
		"machines": {1, nil, m5Large},
		"bare":     {0, nil, nil},
	}
	for name, c := range cases {
		s.addGroup(name, c.size, c.edits...)
	}

	s.allow(minimalPolicy...)
	p := s.provider()
	for name, c := range cases {
		wantTemplate(t, p, name, c.want)
	}
	if !strings.Contains(s.logs.String(), "group=bare") {
		t.Errorf("the group that cannot grow is not named: %s", s.logs.String())
	}
	must(0, p.Grow(t.Context(), "label", 0, 1))
	must(0, p.Remove(t.Context(), "label", machinesOf(must(p.Group(t.Context(), "label")))))

	s.allow(staticListPolicy...)
	wantTemplate(t, s.provider(func(c *provider.Config) { c.StaticInstanceList = true }), "bare", m5Large)

	s.allow(append(slices.Clone(minimalPolicy), "GetInstanceTypesFromInstanceRequirements")...)
	s.on("GetInstanceTypesFromInstanceRequirements", answering("<instanceTypeSet><item><instanceType>f1.2xlarge</instanceType></item></instanceTypeSet>"))
	wantTemplate(t, s.provider(), "requirements", cases["requirements"].want)
}
