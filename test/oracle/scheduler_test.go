package oracle

import (
	"context"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/latest"
	schedulercache "k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodevolumelimits"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"
	"k8s.io/kubernetes/pkg/scheduler/metrics"
)

// scheduler is kube-scheduler's default profile over one cluster.
type scheduler struct {
	t         testing.TB
	ctx       context.Context
	framework framework.Framework
	snapshot  *schedulercache.Snapshot
	nominator *nominator
}

func newScheduler(t testing.TB, objects []runtime.Object) *scheduler {
	metrics.Register()
	s := &scheduler{t: t, ctx: klog.NewContext(t.Context(), klog.Logger{}), snapshot: schedulercache.NewEmptySnapshot(), nominator: &nominator{}}
	client := fake.NewSimpleClientset()
	factory := informers.NewSharedInformerFactory(client, 0)
	var err error
	s.framework, err = frameworkruntime.NewFramework(s.ctx, plugins.NewInTreeRegistry(), defaultProfile(t),
		frameworkruntime.WithClientSet(client),
		frameworkruntime.WithInformerFactory(factory),
		frameworkruntime.WithSnapshotSharedLister(s.snapshot),
		frameworkruntime.WithSharedCSIManager(nodevolumelimits.NewCSIManager(factory.Storage().V1().CSINodes().Lister())),
		frameworkruntime.WithPodNominator(s.nominator),
		frameworkruntime.WithParallelism(1))
	must(t, err)
	// The informers never run: filling their stores gives the plugins the cluster at once.
	for _, object := range objects {
		if informer := informerFor(factory, object); informer != nil {
			must(t, informer.GetStore().Add(object))
		}
	}
	return s
}

// defaultProfile lacks only preemption, which filters nothing, and DRA, which fit calls unknown.
func defaultProfile(t testing.TB) *config.KubeSchedulerProfile {
	defaults, err := latest.Default()
	must(t, err)
	profile := &defaults.Profiles[0]
	profile.Plugins.MultiPoint.Enabled = slices.DeleteFunc(profile.Plugins.MultiPoint.Enabled, func(p config.Plugin) bool {
		return p.Name == names.DefaultPreemption || p.Name == names.DynamicResources
	})
	for _, plugin := range profile.PluginConfig {
		if args, ok := plugin.Args.(*config.NodeResourcesFitArgs); ok {
			args.IgnoredResources, args.IgnoredResourceGroups = options.IgnoredResources, options.IgnoredResourceGroups
		}
	}
	return profile
}

func informerFor(factory informers.SharedInformerFactory, object runtime.Object) cache.SharedIndexInformer {
	core, storage := factory.Core().V1(), factory.Storage().V1()
	switch object.(type) {
	case *corev1.Namespace:
		return core.Namespaces().Informer()
	case *corev1.PersistentVolume:
		return core.PersistentVolumes().Informer()
	case *corev1.PersistentVolumeClaim:
		return core.PersistentVolumeClaims().Informer()
	case *storagev1.StorageClass:
		return storage.StorageClasses().Informer()
	case *storagev1.CSINode:
		return storage.CSINodes().Informer()
	case *storagev1.CSIDriver:
		return storage.CSIDrivers().Informer()
	case *storagev1.CSIStorageCapacity:
		return storage.CSIStorageCapacities().Informer()
	case *storagev1.VolumeAttachment:
		return storage.VolumeAttachments().Informer()
	}
	return nil
}

// see replaces the scheduler's view of the nodes and the pods on them.
func (s *scheduler) see(nodes []*corev1.Node, bound []*corev1.Pod) {
	*s.snapshot = *schedulercache.NewSnapshot(bound, nodes)
}

// cycle is one attempt to schedule a pod.
type cycle struct {
	*scheduler
	pod      *corev1.Pod
	state    fwk.CycleState
	narrowed *fwk.PreFilterResult
	status   *fwk.Status
}

func (s *scheduler) begin(pod *corev1.Pod) *cycle {
	if len(s.nominator.pods) > 0 {
		pod = unskippable(pod)
	}
	c := &cycle{scheduler: s, pod: pod, state: framework.NewCycleState()}
	c.narrowed, c.status, _ = s.framework.RunPreFilterPlugins(s.ctx, c.state, pod)
	return c
}

// unskippable adds rules that bar nothing. The scheduler skips its anti-affinity and volume
// restriction filters when no bound pod calls for them, and so can overlook a nominated pod. fit
// never does, and is held to what those filters say when they run.
func unskippable(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	if pod.Spec.Affinity.PodAntiAffinity == nil {
		pod.Spec.Affinity.PodAntiAffinity = &corev1.PodAntiAffinity{}
	}
	terms := &pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	*terms = append(*terms, corev1.PodAffinityTerm{TopologyKey: "nowhere"})
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "unshared", VolumeSource: corev1.VolumeSource{ISCSI: &corev1.ISCSIVolumeSource{IQN: "unshared"}}})
	return pod
}

// filter gives a status that is a success if the pod fits the node.
func (c *cycle) filter(node string) *fwk.Status {
	status := c.status
	switch {
	case !status.IsSuccess():
	case !c.narrowed.AllNodes() && !c.narrowed.NodeNames.Has(node):
		status = fwk.NewStatus(fwk.UnschedulableAndUnresolvable, "ruled out by name").WithPlugin(names.NodeAffinity)
	default:
		info, err := c.snapshot.Get(node)
		must(c.t, err)
		status = c.framework.RunFilterPluginsWithNominatedPods(c.ctx, c.state, c.pod, info)
	}
	if status.Code() == fwk.Error {
		c.t.Fatalf("the scheduler failed on pod %s and node %s: %v", c.pod.Name, node, status)
	}
	return status
}

// reserve takes the volumes that filter found on the node, until undo is called.
func (c *cycle) reserve(node string) (undo func()) {
	must(c.t, c.framework.RunReservePluginsReserve(c.ctx, c.state, c.pod, node).AsError())
	return func() { c.framework.RunReservePluginsUnreserve(c.ctx, c.state, c.pod, node) }
}

// nominator answers the one question that filtering asks of the scheduling queue.
type nominator struct {
	fwk.PodNominator
	pods []fwk.PodInfo
}

func (n *nominator) NominatedPodsForNode(node string) []fwk.PodInfo {
	return slices.DeleteFunc(slices.Clone(n.pods), func(p fwk.PodInfo) bool { return p.GetPod().Status.NominatedNodeName != node })
}

func (s *scheduler) nominate(pod *corev1.Pod) {
	info, err := framework.NewPodInfo(pod)
	must(s.t, err)
	s.nominator.pods = append(s.nominator.pods, info)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
