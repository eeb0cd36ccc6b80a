package clusterapi

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/davit/davit/provider"
)

func annotated(capacity map[string]string) *object {
	o := &object{}
	o.Annotations = map[string]string{}
	for key, value := range capacity {
		o.Annotations[capacityPrefix+key] = value
	}
	return o
}

func amounts(list corev1.ResourceList) map[corev1.ResourceName]string {
	texts := map[corev1.ResourceName]string{}
	for name, amount := range list {
		texts[name] = amount.String()
	}
	return texts
}

var nominal = shape{Capacity: corev1.ResourceList{
	"cpu": resource.MustParse("4"), "memory": resource.MustParse("16Gi"), "ephemeral-storage": resource.MustParse("100Gi"),
}}

func TestANominalShapeLosesTheSystemsShare(t *testing.T) {
	node, _, err := buildTemplate(annotated(nil), nominal, "s390x")
	must(t, err)
	same(t, "allocatable", amounts(node.Status.Allocatable), map[corev1.ResourceName]string{"cpu": "4", "memory": "15664Mi", "ephemeral-storage": "90Gi", "pods": "110"})
	same(t, "labels", node.Labels, map[string]string{"kubernetes.io/os": "linux", "kubernetes.io/arch": "s390x"})
}

func TestAnnotationsBeatTheShapeAndTheSpec(t *testing.T) {
	o := annotated(map[string]string{
		"cpu": "2", "memory": " 8G ", "ephemeral-disk": "20Gi", "maxPods": "30", "gpu-count": "2", "gpu-type": "nvidia.com/gpu",
		"labels": "team=a, kubernetes.io/arch=arm64,", "taints": "a=new:NoSchedule,b:NoExecute", "csi-driver": "ebs.csi.aws.com=25", "memroy": "1",
	})
	o.Spec.Template.Metadata.Labels = map[string]string{
		"node-role.kubernetes.io/worker": "", "x.node-restriction.kubernetes.io/y": "1", "node.cluster.x-k8s.io/z": "2",
		"only-on-machines": "3", "evilnode.cluster.x-k8s.io/z": "4",
	}
	o.Spec.Template.Spec.Taints = []corev1.Taint{{Key: "a", Value: "old", Effect: "NoSchedule"}, {Key: "a", Effect: "NoExecute"}}
	node, skipped, err := buildTemplate(o, nominal, "amd64")
	must(t, err)
	same(t, "allocatable", amounts(node.Status.Allocatable), map[corev1.ResourceName]string{
		"cpu": "2", "memory": "8G", "ephemeral-storage": "20Gi", "pods": "30", "nvidia.com/gpu": "2",
	})
	same(t, "labels", node.Labels, map[string]string{
		"kubernetes.io/os": "linux", "kubernetes.io/arch": "arm64", "team": "a",
		"node-role.kubernetes.io/worker": "", "x.node-restriction.kubernetes.io/y": "1", "node.cluster.x-k8s.io/z": "2",
	})
	same(t, "taints", node.Spec.Taints, []corev1.Taint{{Key: "a", Effect: "NoExecute"}, {Key: "a", Value: "new", Effect: "NoSchedule"}, {Key: "b", Effect: "NoExecute"}})
	same(t, "the spec's own taint", o.Spec.Template.Spec.Taints[0].Value, "old")
	same(t, "number skipped", len(skipped), 2)
	mentions(t, skipped, "csi-driver: davit's templates do not model it")
	mentions(t, skipped, "memroy")
}

func TestEmptyAndZeroAnnotationsAreUnset(t *testing.T) {
	for _, value := range []string{"", "0"} {
		node, skipped, err := buildTemplate(annotated(map[string]string{
			"cpu": value, "memory": value, "ephemeral-disk": value, "maxPods": value, "gpu-count": value, "gpu-type": "nvidia.com/gpu", "csi-driver": "",
		}), nominal, "amd64")
		must(t, err)
		same(t, "allocatable", amounts(node.Status.Allocatable), map[corev1.ResourceName]string{"cpu": "4", "memory": "15664Mi", "ephemeral-storage": "90Gi", "pods": "110"})
		same(t, "number skipped", len(skipped), 0)
	}
}

func TestABadLabelOrTaintCostsOnlyItself(t *testing.T) {
	node, skipped, err := buildTemplate(annotated(map[string]string{"labels": "a=b;c=d,bare,e=f", "taints": "a=b,=b:NoSchedule,c:NoExecute"}), nominal, "amd64")
	must(t, err)
	same(t, "labels", node.Labels, map[string]string{"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64", "e": "f"})
	same(t, "taints", node.Spec.Taints, []corev1.Taint{{Key: "c", Effect: "NoExecute"}})
	for _, want := range []string{`labels: "a=b;c=d"`, `labels: "bare"`, `taints: "a=b" must end in`, `taints: "=b":`} {
		mentions(t, skipped, want)
	}
}

var badAnnotations = []struct{ key, value, want string }{
	{"memory", "16 GB", `memory: "16 GB" is not a quantity`},
	{"cpu", "-1", `cpu: "-1" is not a quantity`},
}

func TestBadAnnotationsAreNamed(t *testing.T) {
	for _, test := range badAnnotations {
		_, _, err := buildTemplate(annotated(map[string]string{test.key: test.value}), nominal, "amd64")
		mentions(t, err, test.want)
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	for flag, want := range map[string]string{
		"asg:tag=a": `must start with "clusterapi:"`, "clusterapi:namespace": "not of the form key=value",
		"clusterapi:a b=c": `"a b"`,
	} {
		_, err := parseSelection(provider.Config{AutoDiscovery: []string{flag}})
		mentions(t, err, want)
	}
}

func TestStockOutsAreKnownByTheirWords(t *testing.T) {
	for message, want := range map[string]bool{
		"InsufficientInstanceCapacity": true, "We currently do not have sufficient m5.large capacity": true, "VcpuLimitExceeded": true,
		"ZONE_RESOURCE_POOL_EXHAUSTED": true, "OverconstrainedZonalAllocationRequest": true, "Quota 'CPUS' exceeded": true, "No valid host was found": true,
		"RequestLimitExceeded": false, "image not found": false, "insufficient permissions": false,
	} {
		same(t, message, newFailure("", message).OutOfCapacity, want)
	}
}

func FuzzAnnotationsAndFlags(f *testing.F) {
	for _, test := range badAnnotations {
		f.Add(test.key, test.value)
	}
	f.Add("taints", "a=b:NoSchedule,a:NoSchedule")
	f.Add("flag", "clusterapi:namespace=a,b=c")
	f.Fuzz(func(t *testing.T, key, value string) {
		if filter, err := parseFilter(value); err == nil && slices.ContainsFunc(filter.labels, func(r labels.Requirement) bool { return r.Key() == "namespace" }) {
			t.Error("the namespace became a label")
		}
		node, _, err := buildTemplate(annotated(map[string]string{key: value}), nominal, "amd64")
		if err == nil && (node.Status.Allocatable.Cpu().Sign() <= 0 || node.Status.Allocatable.Memory().Cmp(*node.Status.Capacity.Memory()) > 0) {
			t.Errorf("an unusable template: %v", node.Status)
		}
	})
}

func TestFailureDomainsAreZonesWhereNodesSpellThemAlike(t *testing.T) {
	s := newSite(t, v1beta2)
	s.add(kindDeployment, "one", 0, "")
	s.add(kindPool, "two", 0, "")
	s.add(kindPool, "azure", 0, "")
	s.patch(kindDeployment, "one", "spec: {template: {spec: {failureDomain: eu-west-1a, infrastructureRef: {kind: AWSMachineTemplate}}}}")
	s.patch(kindPool, "two", "spec: {failureDomains: [eu-west-1b, eu-west-1c], template: {spec: {infrastructureRef: {kind: AWSMachinePool}}}}")
	s.patch(kindPool, "azure", `spec: {failureDomains: ["1", "2"]}`)
	all := s.open().list()
	same(t, "a deployment", all["one"].Zones, []string{"eu-west-1a"})
	same(t, "a pool", all["two"].Zones, []string{"eu-west-1b", "eu-west-1c"})
	same(t, "a pool on Azure", all["azure"].Zones, nil)
}
