package aws_test

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/davit/davit/internal/kubetest"
	"github.com/davit/davit/provider"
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
			return refuse("UnauthorizedOperation")(c)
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
			map[string]string{"cpu": "1930m", "memory": "6584Mi", "nvidia.com/gpu": "", instanceType: ""},
		},
		"on-demand types go by priority":    {[]groupEdit{mixed(100, ofType("m5a.large"), ofType("m5.large"))}, map[string]string{instanceType: "m5a.large"}},
		"requirements give the least match": {[]groupEdit{requiring(3)}, map[string]string{"cpu": "3920m", "memory": "6584Mi", instanceType: ""}},
		"or else their minimums":            {[]groupEdit{requiring(8)}, map[string]string{"cpu": "7910m", "memory": "2135Mi", arch: "amd64"}},
		"an EKS node group beats tags": {
			[]groupEdit{tagged("eks:cluster-name", "c"), tagged("eks:nodegroup-name", "pool"), tagged(templateTag+"label/team", "tag")},
			map[string]string{"team": "eks", "taint bare": ":NoExecute", "example.com/fpga": "2", "pods": "29", "eks.amazonaws.com/nodegroup": "pool", "eks.amazonaws.com/capacityType": "SPOT"},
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
	must(p.Groups(t.Context()))
	groups := must(p.Groups(t.Context()))
	if len(groups) != len(cases) {
		t.Fatalf("got %d groups", len(groups))
	}
	for name, c := range cases {
		g := must(p.Group(t.Context(), strings.ReplaceAll(name, " ", "-")))
		if diff := cmp.Diff(c.want, facts(g.Template, c.want)); diff != "" || g.Err != nil {
			t.Errorf("%s: %v %s", name, g.Err, diff)
		}
	}
	if n := strings.Count(s.logs.String(), "taint/broken"); n != 1 {
		t.Errorf("a bad tag is reported %d times", n)
	}

	live := &corev1.Node{Status: corev1.NodeStatus{Allocatable: corev1.ResourceList{"cpu": resource.MustParse("2")}}}
	if reason := p.ProcessTemplate("unless-tags-give-its-size", live); reason != "the group's tags add memory" || live.Status.Allocatable.Cpu().Value() != 2 {
		t.Errorf("%q: %v", reason, live.Status.Allocatable)
	}

	s.on("DescribeNodegroup", refuse("ResourceNotFoundException"))
	if g := must(s.provider().Group(t.Context(), "an-EKS-node-group-beats-tags")); g.Template != nil || g.Err != nil {
		t.Errorf("a template that would lack its taints: %+v", g)
	}
}

func priceList(c call) reply {
	hourly := map[bool]string{true: "0.1000000000", false: "0.3000000000"}[strings.Contains(c.body, `"m5.large"`)]
	return answer(c, fmt.Sprintf(`{"PriceList":[%q]}`, `{"terms":{"OnDemand":{"a":{"priceDimensions":{"b":{"unit":"Hrs","pricePerUnit":{"USD":"`+hourly+`"}}}}}}}`))
}

func TestPrices(t *testing.T) {
	t.Parallel()
	s := newSky(t)
	s.addGroup("on-demand", 0)
	s.addGroup("half-spot", 0, mixed(50, ofType("m5.large"), ofType("r5.large")))
	s.on("DescribeSpotPriceHistory", answering(`<spotPriceHistorySet>
		<item><availabilityZone>eu-west-1a</availabilityZone><spotPrice>0.040000</spotPrice></item>
		<item><availabilityZone>eu-west-1b</availabilityZone><spotPrice>9</spotPrice></item></spotPriceHistorySet>`))

	t.Run("a denied price list is asked once and reported once", func(t *testing.T) {
		p := s.provider()
		kubetest.Eventually(t, "the warning", func() bool {
			return must(p.Group(t.Context(), "on-demand")).Price == nil && strings.Contains(s.logs.String(), "pricing:GetProducts")
		})
		must(p.Groups(t.Context()))
		if said := strings.Count(s.logs.String(), "pricing:GetProducts"); said != 1 || s.count("GetProducts") != 1 {
			t.Errorf("%d warnings, %d calls", said, s.count("GetProducts"))
		}
	})
	t.Run("a refresh does not wait for a price list that hangs", func(t *testing.T) {
		release := make(chan struct{})
		s.on("GetProducts", func(c call) reply { <-release; return priceList(c) })
		p := s.provider()
		must(p.Groups(t.Context()))
		close(release)
		for name, want := range map[string]provider.Price{
			"on-demand": {Hourly: 0.1, Source: "AWS price list"},
			"half-spot": {Hourly: 0.12, Source: "AWS price list and AWS Spot price history"},
		} {
			kubetest.Retry(t, "the price of "+name, func() error {
				if got := must(p.Group(t.Context(), name)).Price; got == nil || got.Source != want.Source || math.Abs(got.Hourly-want.Hourly) > 1e-9 {
					return fmt.Errorf("got %v, want %v", got, want)
				}
				return nil
			})
		}
	})
}
