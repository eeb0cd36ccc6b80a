package main

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	podsPerNode = 30
	podsPerApp  = 100
)

var runningStatus = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{
	{Type: corev1.PodScheduled, Status: corev1.ConditionTrue},
	{Type: corev1.PodReady, Status: corev1.ConditionTrue},
}}

// population is what a large cluster starts with.
type population struct {
	nodes []string
	apps  []*app
}

// app is a ReplicaSet, with the node of each of its pods.
type app struct {
	name     string
	owner    *appsv1.ReplicaSet
	nodes    []string
	revision int
}

// populate makes nodes that are 75% full. One app in ten spreads over zones, and one in ten keeps its pods apart.
func populate(etcd *preloader, c *cloud, nodes int) (p population) {
	for i := range nodes {
		m := c.addRunning(c.scenario.groups[i%scaleGroups])
		p.nodes = append(p.nodes, m.name)
		etcd.put("minions", m.group.newNode(m.name))
	}
	for i := range nodes * podsPerNode / podsPerApp {
		rs := newReplicaSet(fmt.Sprint("app-", i), 800)
		switch spec := &rs.Spec.Template.Spec; i % 10 {
		case 0:
			spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
				{MaxSkew: 2, TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: rs.Spec.Selector},
			}
		case 1:
			apart := []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: rs.Spec.Selector}}
			spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: apart}}
		}
		etcd.put("replicasets", rs)
		a := &app{name: rs.Name, owner: rs}
		for j := range podsPerApp {
			pod := newPod(rs, j)
			pod.Spec.NodeName = p.nodes[(i*podsPerApp+j)%nodes]
			pod.Status = runningStatus
			a.nodes = append(a.nodes, pod.Spec.NodeName)
			etcd.put("pods", pod)
		}
		p.apps = append(p.apps, a)
	}
	etcd.flush()
	return p
}

func newReplicaSet(name string, milliCPU int) *appsv1.ReplicaSet {
	container := corev1.Container{Name: "app", Image: "registry.example/app:1.2.3", Resources: corev1.ResourceRequirements{Requests: podRequests(milliCPU)}}
	// Settings bring a pod nearer to a real one's size.
	for i := range 12 {
		container.Env = append(container.Env, corev1.EnvVar{Name: fmt.Sprint("SETTING_", i), Value: "a value of the usual length for a setting"})
	}
	labels := map[string]string{appLabel: name}
	return &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceDefault},
		Spec: appsv1.ReplicaSetSpec{
			Replicas: new(int32(podsPerApp)),
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{container}}},
		},
	}
}

func newPod(rs *appsv1.ReplicaSet, i int) *corev1.Pod {
	owner := metav1.NewControllerRef(rs, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: fmt.Sprintf("%s-%d", rs.Name, i), Namespace: rs.Namespace,
			Labels: rs.Spec.Template.Labels, OwnerReferences: []metav1.OwnerReference{*owner},
		},
		Spec: rs.Spec.Template.Spec,
	}
}

func podRequests(milliCPU int) corev1.ResourceList { return resources(milliCPU, "2Gi") }

func resources(milliCPU int, memory string) corev1.ResourceList {
	return corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewMilliQuantity(int64(milliCPU), resource.DecimalSI),
		corev1.ResourceMemory: resource.MustParse(memory),
	}
}
