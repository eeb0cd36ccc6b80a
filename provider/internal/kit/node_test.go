package kit

import (
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
)

func TestWhatUsersDeclareBeatsThePlatform(t *testing.T) {
	var d Declared
	for _, tag := range [][3]string{
		{"label", corev1.LabelArchStable, "arm64"},
		{"taint", "team", "old:NoSchedule"},
		{"taint", "team", " new:NoSchedule "},
		{"resources", "pods", "30"},
		{"autoscaling-options", "scaledownutilizationthreshold", "0.25"},
	} {
		if err := d.Add(tag[0], tag[1], tag[2]); err != nil {
			t.Fatal(err)
		}
	}
	node := NewNode(Platform{Arch: "amd64", Zone: "a"})
	d.Apply(node)
	AddBetaLabels(node)
	labels := map[string]string{
		"kubernetes.io/os": "linux", "beta.kubernetes.io/os": "linux",
		"kubernetes.io/arch": "arm64", "beta.kubernetes.io/arch": "arm64",
		"topology.kubernetes.io/zone": "a", "failure-domain.beta.kubernetes.io/zone": "a",
	}
	taints := []corev1.Taint{{Key: "team", Value: "new", Effect: "NoSchedule"}}
	if !maps.Equal(node.Labels, labels) || !slices.Equal(node.Spec.Taints, taints) || node.Status.Allocatable.Pods().Value() != 30 {
		t.Errorf("got %v", node)
	}
	if got := d.Options.ScaleDownUtilizationThreshold; got == nil || *got != 0.25 {
		t.Errorf("got options %+v", d.Options)
	}
}

func TestABadTagAddsNothing(t *testing.T) {
	for want, tag := range map[string][3]string{
		"no name":        {"label", "", "x"},
		`"team=a b"`:     {"label", "team", "a b"},
		"must end in":    {"taint", "team", "a"},
		`"a b=c"`:        {"taint", "a b", "c:NoExecute"},
		"not a quantity": {"resources", "cpu", "-1"},
		`"a/b/c"`:        {"resources", "a/b/c", "1"},
		"is not label":   {"labels", "team", "a"},
	} {
		var d Declared
		err := d.Add(tag[0], tag[1], tag[2])
		if err == nil || !strings.Contains(err.Error(), want) || len(d.Labels)+len(d.Taints)+len(d.Resources) > 0 {
			t.Errorf("%q gave %+v and %v, want %s", tag, d, err, want)
		}
	}
}

func TestTheKubeletsListsAreRead(t *testing.T) {
	labels, err := ParseLabels(" a=1, ,b,c = 3,")
	if want := map[string]string{"a": "1", "b": "", "c": "3"}; err != nil || !maps.Equal(labels, want) {
		t.Errorf("got %v, %v", labels, err)
	}
	taints, err := ParseTaints("a=1:NoSchedule, b:NoExecute,")
	if want := []corev1.Taint{{Key: "a", Value: "1", Effect: "NoSchedule"}, {Key: "b", Effect: "NoExecute"}}; err != nil || !slices.Equal(taints, want) {
		t.Errorf("got %v, %v", taints, err)
	}
	if _, err := ParseLabels("a=b=c"); err == nil {
		t.Error("a=b=c was read as a label")
	}
	if _, err := ParseTaints("a=b:Never"); err == nil {
		t.Error("Never was read as an effect")
	}
}

func TestLeastIsWhatEverySizeHas(t *testing.T) {
	big := corev1.ResourceList{"cpu": Count(8), "memory": Bytes(1 << 30), "gpu": Count(1)}
	got := Least(big, corev1.ResourceList{"cpu": Count(2), "memory": Bytes(4 << 30)})
	if want := (corev1.ResourceList{"cpu": Count(2), "memory": Bytes(1 << 30)}); !equality.Semantic.DeepEqual(got, want) || len(big) != 3 {
		t.Errorf("got %v, and the first size is now %v", got, big)
	}
}
