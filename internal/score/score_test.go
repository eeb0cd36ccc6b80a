package score_test

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fit"
	"github.com/davit/davit/internal/pack"
	"github.com/davit/davit/internal/score"
)

func cpus(amount string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(amount)}
}

func node(name, cpu string) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{name: ""}}, Status: corev1.NodeStatus{Allocatable: cpus(cpu)}}
}

func replica(name, node string) *corev1.Pod {
	owner := metav1.OwnerReference{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "web", Controller: new(true)}
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, OwnerReferences: []metav1.OwnerReference{owner}},
		Spec: corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: cpus("1")}}}}}
}

func TestWhichHostWins(t *testing.T) {
	prefersSnug := &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{
		Weight: 1, Preference: corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "snug", Operator: corev1.NodeSelectorOpExists}}}}}}}
	soft := []corev1.Taint{{Key: "leaving", Effect: corev1.TaintEffectPreferNoSchedule}}
	for _, c := range []struct {
		name, want string
		// taints and sibling are on the roomy node.
		taints  []corev1.Taint
		sibling bool
		spec    corev1.PodSpec
	}{
		{name: "the one with more room", want: "roomy"},
		{name: "unless it has a soft taint", want: "snug", taints: soft},
		{name: "that the pod does not tolerate", want: "roomy", taints: soft, spec: corev1.PodSpec{Tolerations: []corev1.Toleration{{Key: "leaving"}}}},
		{name: "or the pod prefers the other", want: "snug", spec: corev1.PodSpec{Affinity: prefersSnug}},
		{name: "or it has a replica already", want: "snug", sibling: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			store, roomy, pod := cluster.NewStore(), node("roomy", "64"), replica("new", "")
			roomy.Spec.Taints, pod.Spec.Tolerations, pod.Spec.Affinity = c.taints, c.spec.Tolerations, c.spec.Affinity
			store.Set(roomy)
			store.Set(node("snug", "8"))
			store.Set(pod)
			if c.sibling {
				store.Set(replica("old", "roomy"))
			}
			snapshot := store.Snapshot()
			world := fit.NewWorld(snapshot, fit.Options{})
			hosts := []*fit.Host{world.Add(snapshot.Nodes[0]), world.Add(snapshot.Nodes[1])}
			scores := score.Hosts(pack.Scheduler{}, snapshot.Unbound[0], hosts)
			if got := hosts[slices.Index(scores, slices.Max(scores))].Node.Name; got != c.want {
				t.Errorf("%s wins with scores %v, want %s", got, scores, c.want)
			}
		})
	}
}
