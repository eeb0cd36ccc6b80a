package aws_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/davit/davit/internal/kubetest"
)

func mixed(onDemandPercent int32, overrides ...types.LaunchTemplateOverrides) groupEdit {
	return func(in *autoscaling.CreateAutoScalingGroupInput) {
		in.MixedInstancesPolicy = &types.MixedInstancesPolicy{
			LaunchTemplate:        &types.LaunchTemplate{LaunchTemplateSpecification: in.LaunchTemplate, Overrides: overrides},
			InstancesDistribution: &types.InstancesDistribution{OnDemandPercentageAboveBaseCapacity: &onDemandPercent},
		}
		in.LaunchTemplate = nil
	}
}

func ofType(name string) types.LaunchTemplateOverrides {
	return types.LaunchTemplateOverrides{InstanceType: &name}
}

// facts flattens a template, with "" for what it lacks.
func facts(node *corev1.Node, want map[string]string) map[string]string {
	if node == nil {
		return nil
	}
	got := map[string]string{}
	for key := range want {
		got[key] = node.Labels[key]
		if quantity, has := node.Status.Allocatable[corev1.ResourceName(key)]; has {
			got[key] = quantity.String()
		}
		for _, taint := range node.Spec.Taints {
			if "taint "+taint.Key == key {
				got[key] = taint.Value + ":" + string(taint.Effect)
			}
		}
	}
	return got
}

// wantTemplate tries again, since a read that is slow goes on in the background.
func wantTemplate(t *testing.T, p subject, group string, want map[string]string) {
	t.Helper()
	kubetest.Retry(t, "the template of "+group, func() error {
		g := must(p.Group(t.Context(), group))
		if diff := cmp.Diff(want, facts(g.Template, want)); diff != "" {
			return errors.New(diff)
		}
		return g.Err
	})
}

func TestTemplates(t *testing.T) {
	t.Parallel()
	s := newSky(t)
	must(s.asg.CreateLaunchConfiguration(t.Context(), &autoscaling.CreateLaunchConfigurationInput{
		LaunchConfigurationName: new("old"), ImageId: new("ami-1"), InstanceType: new("m6g.xlarge"),
	}))
	requiring := func(cpus int32) groupEdit {
		return mixed(100, types.LaunchTemplateOverrides{InstanceRequirements: &types.InstanceRequirements{
			VCpuCount: &types.VCpuCountRequest{Min: &cpus}, MemoryMiB: &types.MemoryMiBRequest{Min: new(int32(4000))},
		}})
	}
	s.on("GetInstanceTypesFromInstanceRequirements", func(c call) reply {
		if c.form.Get("InstanceRequirements.VCpuCount.Min") != "3" {
			return answer(c, "<instanceTypeSet/>")
		}
		return answer(c, "<instanceTypeSet><item><instanceType>m5.2xlarge</instanceType></item><item><instanceType>c5.xlarge</instanceType></item></instanceTypeSet>")
	})
	s.on("DescribeNodegroup", answering(`{"nodegroup":{"nodegroupName":"pool","capacityType":"SPOT","labels":{"team":"eks"},
		"taints":[{"key":"bare","effect":"NO_EXECUTE"}],"tags":{"`+templateTag+`resources/example.com/fpga":"2"}}}`))
	const instanceType, arch = corev1.LabelInstanceTypeStable, corev1.LabelArchStable
	cases := map[string]struct {
		edits []groupEdit
		want  map[string]string
	}{
		"reservations are taken off": {nil, map[string]string{
			"cpu": "1930m", "memory": "6903Mi", "pods": "110", "ephemeral-storage": "44Gi", instanceType: "m5.large", arch: "amd64",
			corev1.LabelOSStable: "linux", corev1.LabelTopologyRegion: region, corev1.LabelTopologyZone: region + "a", "topology.ebs.csi.aws.com/zone": region + "a",
		}},
		"tags beat the shape": {
			[]groupEdit{
				tagged(templateTag+"label/example.com/team", "a"), tagged(templateTag+"taint/dedicated", ":NoSchedule"),
				tagged(templateTag+"resources/memory", "5Gi"), tagged(templateTag+"taint/broken", "no-effect"), tagged(templateTag+"resources/cpu", "lots"),
			},
			map[string]string{"example.com/team": "a", "taint dedicated": ":NoSchedule", "memory": "5Gi", "taint broken": "", "cpu": "1930m"},
		},
		"a launch configuration": {
			[]groupEdit{func(in *autoscaling.CreateAutoScalingGroupInput) {
				in.LaunchTemplate, in.LaunchConfigurationName = nil, new("old")
			}},
			map[string]string{"cpu": "3920m", arch: "arm64", "ephemeral-storage": ""},
		},
		"GPUs": {[]groupEdit{mixed(100, ofType("g4dn.12xlarge"))}, map[string]string{"nvidia.com/gpu": "4"}},
		"mixed types give the least of each": {
			[]groupEdit{mixed(0, ofType("g4dn.xlarge"), ofType("c5.xlarge"), ofType("r5.large"))},
			map[string]string{"cpu": "1930m", "memory": "6584Mi", "nvidia.com/gpu": "", instanceType: "g4dn.xlarge"},
		},
		"on-demand types go by priority":    {[]groupEdit{mixed(100, ofType("m5a.large"), ofType("m5.large"))}, map[string]string{instanceType: "m5a.large"}},
		"requirements give the least match": {[]groupEdit{requiring(3)}, map[string]string{"cpu": "3920m", "memory": "6584Mi", instanceType: "m5.2xlarge"}},
		"or else their minimums":            {[]groupEdit{requiring(8)}, map[string]string{"cpu": "7910m", "memory": "2135Mi", arch: "amd64"}},
		"an EKS node group beats tags": {
			[]groupEdit{tagged("eks:cluster-name", "c"), tagged("eks:nodegroup-name", "pool"), tagged(templateTag+"label/team", "tag")},
			map[string]string{"team": "eks", "taint bare": ":NoExecute", "example.com/fpga": "2", "pods": "110", "eks.amazonaws.com/nodegroup": "pool", "eks.amazonaws.com/capacityType": "SPOT"},
		},
		"an unknown type has no template": {[]groupEdit{mixed(100, ofType("z9.huge"))}, nil},
		"unless tags give its size": {
			[]groupEdit{mixed(100, ofType("z9.huge")), tagged(templateTag+"resources/cpu", "3"), tagged(templateTag+"resources/memory", "1Gi")},
			map[string]string{"cpu": "3", "pods": "110"},
		},
	}
	for name, c := range cases {
		s.addGroup(strings.ReplaceAll(name, " ", "-"), 0, c.edits...)
	}
	p := s.provider()
	for name, c := range cases {
		wantTemplate(t, p, strings.ReplaceAll(name, " ", "-"), c.want)
	}
	if n := strings.Count(s.logs.String(), "taint/broken"); n != 1 {
		t.Errorf("a bad tag is reported %d times", n)
	}

	live := &corev1.Node{Status: corev1.NodeStatus{Allocatable: corev1.ResourceList{"cpu": resource.MustParse("2")}}}
	if reason := p.ProcessTemplate("unless-tags-give-its-size", live); reason != "the group's tags add memory" || live.Status.Allocatable.Cpu().Value() != 2 {
		t.Errorf("%q: %v", reason, live.Status.Allocatable)
	}

	s.on("DescribeNodegroup", refuse("ResourceNotFoundException"))
	if g := must(s.provider().Group(t.Context(), "an-EKS-node-group-beats-tags")); g.Template == nil || g.Template.Labels["team"] != "tag" {
		t.Errorf("without its node group, the tags do not serve: %+v", g)
	}

	// A denial holds for every group, so it needs a provider of its own.
	s.on("GetInstanceTypesFromInstanceRequirements", refuse("UnauthorizedOperation"))
	wantTemplate(t, s.provider(), "requirements-give-the-least-match", map[string]string{"cpu": "2925m", "memory": "2135Mi"})
}

func TestImagesNamedByAParameter(t *testing.T) {
	t.Parallel()
	s := newSky(t)
	s.addGroup("g", 0)
	s.on("DescribeImages", func(c call) reply {
		if c.form.Get("Filter.1.Value.1") != "ami-1" {
			return answer(c, "")
		}
		return answer(c, "<imagesSet><item><platform>windows</platform></item></imagesSet>")
	})
	for _, c := range []struct {
		parameter string
		resolves  bool
		want      string
	}{
		{"/golden/latest", true, "windows"},
		{"/aws/service/ami-windows-latest/Windows_Server-2022-English-Core-EKS_Optimized-1.33/image_id", false, "windows"},
		{"/golden/latest", false, "linux"},
	} {
		s.on("DescribeLaunchTemplateVersions", func(request call) reply {
			image := "resolve:ssm:" + c.parameter
			if request.form.Get("ResolveAlias") == "true" {
				if !c.resolves {
					return refuse("UnauthorizedOperation")(request)
				}
				image = "ami-1"
			}
			return answer(request, "<launchTemplateVersionSet><item><launchTemplateData><instanceType>m5.large</instanceType><imageId>"+image+"</imageId></launchTemplateData></item></launchTemplateVersionSet>")
		})
		if got := must(s.provider().Group(t.Context(), "g")).Template.Labels[corev1.LabelOSStable]; got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
	if !strings.Contains(s.logs.String(), "/golden/latest") {
		t.Errorf("a guess is not reported: %s", s.logs.String())
	}
}
