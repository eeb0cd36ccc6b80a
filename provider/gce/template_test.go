package gce

import (
	"cmp"
	"fmt"
	"maps"
	"strings"
	"testing"

	"google.golang.org/api/compute/v1"
	corev1 "k8s.io/api/core/v1"
)

// facts flattens a template, so that a case can name only what it is about.
func facts(node *corev1.Node) map[string]string {
	all := maps.Clone(node.Labels)
	for _, taint := range node.Spec.Taints {
		all["taint "+taint.Key] = taint.Value + ":" + string(taint.Effect)
	}
	for name, amount := range node.Status.Capacity {
		all["capacity "+string(name)] = amount.String()
	}
	for name, amount := range node.Status.Allocatable {
		all[string(name)] = amount.String()
	}
	return all
}

func TestTemplates(t *testing.T) {
	type setUp func(*cloud, *fakeGroup, *compute.InstanceProperties)
	scratch := &compute.AttachedDisk{Type: "SCRATCH"}
	tests := map[string]struct {
		location, machineType, kubeEnv string
		setUp                          setUp
		want                           map[string]string
	}{
		// 16384 MiB less 256, 16, 64 and 28.672 is 16403791 KiB; eviction keeps 102400 KiB.
		"defaults, less the kernel's and the kubelet's share": {want: map[string]string{
			"cpu": "4", "capacity memory": "16403791Ki", "memory": "16301391Ki", "pods": "110", "nvidia.com/gpu": "",
			"capacity ephemeral-storage": "100609608908", "ephemeral-storage": "90548648018",
			"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64", "node.kubernetes.io/instance-type": "e2-standard-4",
			"topology.kubernetes.io/zone": "us-central1-a", "topology.gke.io/zone": "us-central1-a", "topology.kubernetes.io/region": "us-central1",
		}},
		"AUTOSCALER_ENV_VARS beat the older keys": {
			kubeEnv: "NODE_LABELS: old=1\nNODE_TAINTS: old=1:NoSchedule\nKUBELET_TEST_ARGS: --kube-reserved=cpu=2\nPORT: 443\n" +
				"AUTOSCALER_ENV_VARS: kube_reserved=cpu=80m,memory=1Gi;node_labels=a=1,b=;node_taints=t=v:NoSchedule,u:NoExecute;evictionHard=memory.available=1Gi,nodefs.available=0%",
			want: map[string]string{
				"a": "1", "old": "", "taint old": "", "taint t": "v:NoSchedule", "taint u": ":NoExecute",
				"cpu": "3920m", "memory": "14306639Ki", "ephemeral-storage": "100609608908",
			},
		},
		"the older keys serve alone": {
			kubeEnv: "NODE_LABELS: old=1\nNODE_TAINTS: old=1:NoSchedule\nKUBELET_TEST_ARGS: --max-pods 32 --kube-reserved=cpu=1 --system-reserved=cpu=500m",
			want:    map[string]string{"old": "1", "taint old": "1:NoSchedule", "cpu": "2500m", "pods": "32"},
		},
		"labels beat extended_resources": {
			kubeEnv: "AUTOSCALER_ENV_VARS: extended_resources=dongle=1,example.com/key=2;node_labels=clusterautoscaler-nodetemplate-resources.dongle=3",
			want:    map[string]string{"dongle": "3", "example.com/key": "2"},
		},
		"values may be in either kind of quote": {
			kubeEnv: `AUTOSCALER_ENV_VARS: node_taints='a=ml:NoSchedule,b=dev:PreferNoSchedule';node_labels="c=1";os='windows';kube_reserved=" cpu=1 "`,
			want:    map[string]string{"taint a": "ml:NoSchedule", "taint b": "dev:PreferNoSchedule", "c": "1", "kubernetes.io/os": "windows", "cpu": "3"},
		},
		"an empty variable beats the older key": {
			kubeEnv: "NODE_TAINTS: a=b:NoSchedule\nAUTOSCALER_ENV_VARS: node_taints=''", want: map[string]string{"taint a": ""},
		},
		"what the machine is beats node_labels": {
			kubeEnv: "NODE_LABELS: topology.kubernetes.io/zone=elsewhere,node.kubernetes.io/instance-type=old",
			want:    map[string]string{"topology.kubernetes.io/zone": "us-central1-a", "node.kubernetes.io/instance-type": "e2-standard-4"},
		},
		"a bad item costs only itself": {
			kubeEnv: "KUBELET_TEST_ARGS: --max-pods=0\nAUTOSCALER_ENV_VARS: node_labels=a b=1,c=2;node_taints=a=b:Never,c=d:NoExecute;arch=x86;" +
				"kube_reserved=cpu=1,memory=lots;evictionHard=memory.available=;extended_resources=a=-1,b=2;ephemeral_storage_local_ssd_count=two",
			want: map[string]string{
				"c": "2", "taint a": "", "taint c": "d:NoExecute", "kubernetes.io/arch": "amd64", "pods": "110",
				"cpu": "3", "memory": "16301391Ki", "a": "", "b": "2", "ephemeral-storage": "90548648018",
			},
		},
		"a custom type may share its cores":     {machineType: "e2-custom-medium-4096", want: map[string]string{"cpu": "2"}},
		"a custom type may be Arm":              {machineType: "n4a-custom-4-8192", want: map[string]string{"kubernetes.io/arch": "arm64"}},
		"a custom type is read from its name":   {machineType: "n2-custom-6-12288", want: map[string]string{"cpu": "6", "capacity memory": "12282363Ki"}},
		"the architecture comes from the type":  {machineType: "t2a-standard-2", want: map[string]string{"kubernetes.io/arch": "arm64"}},
		"GPUs come with the type":               {machineType: "g2-standard-4", want: map[string]string{"nvidia.com/gpu": "1"}},
		"Windows reports all its memory":        {kubeEnv: "AUTOSCALER_ENV_VARS: os=windows", want: map[string]string{"kubernetes.io/os": "windows", "capacity memory": "16Gi"}},
		"the boot disk can be left out":         {kubeEnv: "AUTOSCALER_ENV_VARS: BLOCK_EPH_STORAGE_BOOT_DISK=true", want: map[string]string{"ephemeral-storage": ""}},
		"an even spread fills the emptier zone": {location: region, want: map[string]string{"topology.kubernetes.io/zone": "us-central1-b"}},
		"any other spread promises no zone": {
			location: region, want: map[string]string{"topology.kubernetes.io/zone": "", "topology.kubernetes.io/region": "us-central1"},
			setUp: func(_ *cloud, g *fakeGroup, _ *compute.InstanceProperties) {
				g.manager.DistributionPolicy.TargetShape = "ANY"
			},
		},
		"attached GPUs count once, and only NVIDIA's": {
			machineType: "g2-standard-4", want: map[string]string{"nvidia.com/gpu": "1"},
			setUp: func(_ *cloud, _ *fakeGroup, p *compute.InstanceProperties) {
				p.GuestAccelerators = []*compute.AcceleratorConfig{{AcceleratorType: "nvidia-l4", AcceleratorCount: 1}, {AcceleratorType: "ct5lp", AcceleratorCount: 4}}
			},
		},
		"local SSDs replace the boot disk": {
			kubeEnv: "AUTOSCALER_ENV_VARS: ephemeral_storage_local_ssd_count=2", want: map[string]string{"capacity ephemeral-storage": "735Gi"},
			setUp: func(_ *cloud, _ *fakeGroup, p *compute.InstanceProperties) {
				p.Disks = append(p.Disks, scratch, scratch)
			},
		},
		"the version that takes growth beats a canary and the old field": {
			want: map[string]string{"cpu": "8"},
			setUp: func(c *cloud, g *fakeGroup, _ *compute.InstanceProperties) {
				const next = project + "/global/instanceTemplates/next"
				c.templates[next] = properties("n2-highcpu-8", "")
				g.manager.Versions = []*compute.InstanceGroupManagerVersion{
					{InstanceTemplate: g.manager.InstanceTemplate, TargetSize: &compute.FixedOrPercent{Fixed: 1, Calculated: 1}}, {InstanceTemplate: apiRoot + next},
				}
			},
		},
		"the group's own metadata beats the template's": {
			kubeEnv: "NODE_LABELS: a=1", want: map[string]string{"a": "2"},
			setUp: func(_ *cloud, g *fakeGroup, _ *compute.InstanceProperties) {
				g.manager.AllInstancesConfig = &compute.InstanceGroupManagerAllInstancesConfig{
					Properties: &compute.InstancePropertiesPatch{Metadata: map[string]string{"kube-env": "NODE_LABELS: a=2"}},
				}
			},
		},
		"a choice of types promises what all of them have": {
			want: map[string]string{"cpu": "4", "capacity memory": "8152743Ki", "nvidia.com/gpu": "", "node.kubernetes.io/instance-type": ""},
			setUp: func(_ *cloud, g *fakeGroup, _ *compute.InstanceProperties) {
				g.manager.InstanceFlexibilityPolicy = &compute.InstanceGroupManagerInstanceFlexibilityPolicy{
					InstanceSelections: map[string]compute.InstanceGroupManagerInstanceFlexibilityPolicyInstanceSelection{
						"first": {MachineTypes: []string{"g2-standard-4"}}, "second": {Rank: 1, MachineTypes: []string{"n2-highcpu-8"}},
					},
				}
			},
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			c := newCloud(t)
			template := properties(cmp.Or(test.machineType, "e2-standard-4"), test.kubeEnv)
			g := c.add(cmp.Or(test.location, zoneA), "pool-a", 1, template)
			if test.setUp != nil {
				test.setUp(c, g, template)
			}
			node := c.open(t, everything).read(g).Template
			if node == nil {
				t.Fatal("there is no template")
			}
			all, got := facts(node), map[string]string{}
			for key := range test.want {
				got[key] = all[key]
			}
			same(t, "template", got, test.want)
		})
	}
}

var badVariables = map[string]string{
	"node_labels=a b=1":                   `node_labels: "a b=1"`,
	"node_taints=a=b:Never":               `node_taints: "a=b:Never" must end in`,
	"node_taints=a=b":                     `node_taints: "a=b" must end in`,
	"arch=x86":                            `arch: "x86" is none of`,
	"kube_reserved=cpu=lots":              `kube_reserved: cpu: "lots" is not a quantity`,
	"kube_reserved=cpu=4":                 "leave no CPU",
	"evictionHard=memory.available=120%":  `evictionHard: "120%" is not a percentage`,
	"extended_resources=a=-1":             `extended_resources: a: "-1"`,
	"ephemeral_storage_local_ssd_count=1": "the machine has 0 local SSDs",
}

func plainBlueprint() blueprint {
	return blueprint{properties: plain(), types: []*compute.MachineType{machineTypes["e2-standard-4"]}}
}

func TestBadVariablesAreNamed(t *testing.T) {
	for variables, want := range badVariables {
		var said string
		_, err := plainBlueprint().node(kubeEnv{Variables: variables, skipped: func(name string, cause error) { said = name + ": " + cause.Error() }})
		if got := fmt.Sprint(said, err); !strings.Contains(got, want) {
			t.Errorf("%s gave %s, want %s", variables, got, want)
		}
	}
}

func FuzzKubeEnv(f *testing.F) {
	for variables := range badVariables {
		f.Add(variables, "--max-pods=8 --kube-reserved")
	}
	f.Add("kube_reserved=cpu=1,memory=1Gi;evictionHard=memory.available<5%;node_taints=a:NoSchedule", "")
	f.Fuzz(func(t *testing.T, variables, args string) {
		node, err := plainBlueprint().node(kubeEnv{Variables: variables, KubeletArgs: args, skipped: func(string, error) {}})
		if err != nil {
			return
		}
		for name, amount := range node.Status.Allocatable {
			if amount.Sign() < 0 || amount.Cmp(node.Status.Capacity[name]) > 0 {
				t.Errorf("allocatable %s is %s, of %v", name, &amount, node.Status.Capacity[name])
			}
		}
	})
}
