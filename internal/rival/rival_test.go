package rival

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	metadatafake "k8s.io/client-go/metadata/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/reason"
	"github.com/davit/davit/internal/statusmap"
	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/providertest"
)

func at(seconds int) time.Time { return time.Date(2026, 3, 1, 12, 0, seconds, 0, time.UTC) }

func leader(namespace, lease string, since int) *Tracker {
	t := NewTracker(Self{Status: statusmap.Ref{Namespace: namespace, Name: StockStatus}, Writes: true, Lease: lease, ScanInterval: 10 * time.Second})
	t.Begin(at(since), lease == StockLease)
	return t
}

func statusOf(namespace string, second int, group string) *corev1.ConfigMap {
	stamp := at(second).Format(statusmap.TimeLayout)
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: StockStatus, Annotations: map[string]string{statusmap.UpdatedAnnotation: stamp}},
		Data: map[string]string{"status": "time: " + stamp + "\nautoscalerStatus: Running\nnodeGroups:\n- name: " + group}}
}

func (t *Tracker) write(second int, last bool) *corev1.ConfigMap {
	object := &corev1.ConfigMap{}
	_ = t.Countersign(object, at(second), last)
	signed := statusOf(t.self.Status.Namespace, second, "a")
	signed.Data[cardKey] = object.Data[cardKey]
	return signed
}

func input(second int, nodes ...*corev1.Node) *plan.Input {
	store := cluster.NewStore()
	for _, n := range nodes {
		store.Set(n)
	}
	return &plan.Input{Now: at(second), Cluster: store.Snapshot(), Cloud: fleet.Cloud{Groups: []provider.Group{providertest.FakeGroup("a", 1)}}}
}

func wantCeded(t *testing.T, tracker *Tracker, in *plan.Input, want bool) {
	t.Helper()
	rivals := tracker.Rivals(in)
	if got := len(rivals) > 0 && len(rivals[0].Groups) > 0; got != want {
		t.Errorf("at %s the rivals are %+v; want the group ceded: %v", reason.Time(in.Now), rivals, want)
	}
}

func TestStatusIsReadInEveryForm(t *testing.T) {
	for name, text := range map[string]string{
		"YAML":           "time: 2026-03-01 12:00:05.123 +0000 UTC\nnodeGroups:\n- name: a\n",
		"a numeric zone": "time: 2026-03-01 15:00:05.123 +0300 +03\nnodeGroups:\n- health: {}\n  name: \"a\"\n",
		"prose": "Cluster-autoscaler status at 2026-03-01 12:00:05.123 +0000 UTC:\nCluster-wide:\n  Health:      Healthy (ready=1)\n\n" +
			"NodeGroups:\n  Name:        a\n  Health:      Healthy (ready=1)\n",
	} {
		s := readStatus(&corev1.ConfigMap{Data: map[string]string{"status": text}})
		if !s.time.Equal(at(5).Add(123*time.Millisecond)) || !s.groups.has("a") {
			t.Errorf("%s gives %+v", name, s)
		}
	}
}

func TestGroupsAreMatchedByWhatTheyName(t *testing.T) {
	const mig = "/compute/v1/projects/p/zones/z/instanceGroups/a"
	for pair, want := range map[[2]string]bool{
		{"AKS-pool-VMSS", "aks-pool-vmss"}:                                           true,
		{"https://content.googleapis.com" + mig, "https://www.googleapis.com" + mig}: true,
		{"other-region/a", "a"}:                                                      false,
		{"MachineDeployment/one/a", "MachineDeployment/two/a"}:                       false,
		{"big-a", "a"}: false,
		{"", "a"}:      false,
	} {
		if newNames(pair[:1]).has(pair[1]) != want || newNames(pair[1:]).has(pair[0]) != want {
			t.Errorf("%q: want %v", pair, want)
		}
	}
}

func TestWhoIsARivalAtFirstSight(t *testing.T) {
	overwritten := statusOf("other", 0, "a")
	overwritten.Data[cardKey] = leader("other", "", 5).write(-60, true).Data[cardKey]
	future := statusOf("other", 9999, "a")
	future.ManagedFields = []metav1.ManagedFieldsEntry{{Time: &metav1.Time{Time: at(-600)}}}
	for name, c := range map[string]struct {
		lease  string
		status *corev1.ConfigMap
		want   bool
	}{
		"one that runs":                       {StockLease, statusOf("other", -10, "a"), true},
		"one on other groups":                 {StockLease, statusOf("other", 0, "b"), false},
		"a leftover":                          {StockLease, statusOf("other", -600, "a"), false},
		"a leftover that is dated ahead":      {StockLease, future, false},
		"the predecessor under the lease":     {StockLease, statusOf("own", -1, "a"), false},
		"the same ConfigMap, another lease":   {"mine", statusOf("own", -1, "a"), true},
		"a davit that was killed, no lease":   {"", leader("own", "", -60).write(-1, false), false},
		"a davit under the same lease":        {"mine", leader("own", "mine", -60).write(-1, false), false},
		"a davit that has stopped":            {StockLease, leader("other", "", -60).write(-1, true), false},
		"Cluster Autoscaler after a rollback": {StockLease, overwritten, true},
	} {
		t.Run(name, func(t *testing.T) {
			tracker := leader("own", c.lease, 0)
			tracker.See(c.status, at(0))
			wantCeded(t, tracker, input(0), c.want)
		})
	}
}

func TestARivalLivesForAsLongAsItWrites(t *testing.T) {
	const skew = -3600
	tracker := leader("own", StockLease, 0)
	tracker.See(statusOf("other", skew, "a"), at(0))
	tracker.See(statusOf("other", skew+10, "a"), at(10))
	tracker.See(statusOf("other", skew+10, "a"), at(30))
	wantCeded(t, tracker, input(39), true)
	wantCeded(t, tracker, input(41), false)

	// A slow one is given longer from then on, and an outage is not held against it.
	tracker.See(statusOf("other", skew+70, "a"), at(70))
	wantCeded(t, tracker, input(240), true)
	tracker.unreadable(statusmap.Ref{Namespace: "other", Name: StockStatus}, at(240), at(300))
	wantCeded(t, tracker, input(301), true)
}

func TestOneOfTwoDavitsActs(t *testing.T) {
	for _, blind := range []bool{false, true} {
		first, second := leader("one", StockLease, 0), leader("two", StockLease, 5)
		for now := 10; now <= 100; now += 10 {
			if !blind {
				second.See(first.write(now, false), at(now))
			}
			wantCeded(t, second, input(now), !blind)
			first.See(second.write(now, false), at(now))
			// One that cannot see the first goes on acting, so the first gives way in the end.
			wantCeded(t, first, input(now), blind && now > 55)
		}
	}
}

func TestAStatusThatAnyoneCouldWriteOnlyDelaysPurchases(t *testing.T) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}, Spec: corev1.PodSpec{Containers: []corev1.Container{{}}},
		Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable}}}}
	for namespace, want := range map[string]int{"tenant": 190, "kube-system": -1} {
		tracker, bought := leader("own", StockLease, 0), -1
		for now := 0; now < 600 && bought < 0; now += 10 {
			tracker.See(statusOf(namespace, now, "a"), at(now))
			in := plan.Input{Now: at(now), Cluster: cluster.NewStore(pod).Snapshot(), Cloud: fleet.Cloud{Groups: []provider.Group{providertest.FakeGroup("a", 0)}}}
			in.Rivals = tracker.Rivals(&in)
			p := plan.Make(in, plan.Defaults())
			tracker.Planned(engine.Pass{Input: in, Plan: p})
			if len(p.ScaleUps) > 0 {
				bought = now
			}
			if !strings.Contains(fmt.Sprint(p.Warnings), namespace+"/"+StockStatus) {
				t.Fatalf("the warnings are %v", p.Warnings)
			}
		}
		if bought != want {
			t.Errorf("with a status in %s, the node was bought at %d s, want %d", namespace, bought, want)
		}
	}
}

func TestAFloodOfStatusesIsBounded(t *testing.T) {
	tracker := leader("own", StockLease, 0)
	for i := range 3 * maxSources {
		tracker.See(statusOf(fmt.Sprint("tenant-", i), 0, "a"), at(0))
	}
	tracker.See(statusOf("kube-system", 0, "a"), at(0))
	if rivals := tracker.Rivals(input(0)); len(rivals) != maxSources+1 || !strings.Contains(rivals[0].Name, "kube-system") {
		t.Errorf("%d rivals, first %+v", len(rivals), rivals[0])
	}
}

func TestOnlyAnothersFreshTaintIsEvidence(t *testing.T) {
	drained := func(second int) *corev1.Node {
		return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a-0"}, Spec: corev1.NodeSpec{ProviderID: "fake://a/0",
			Taints: []corev1.Taint{{Key: cluster.RemovalTaint, Value: strconv.FormatInt(at(second).Unix(), 10)}}}}
	}
	tracker := leader("own", StockLease, 0)
	wantCeded(t, tracker, input(0, drained(0)), false)
	wantCeded(t, tracker, input(1), false)
	wantCeded(t, tracker, input(2, drained(-5)), false)
	wantCeded(t, tracker, input(3), false)

	// davit's own taint may show only after its drain was given up.
	late := drained(3)
	late.Annotations = map[string]string{cluster.RemovalAnnotation: cluster.Tainted}
	tracker.drains.claim("a-0")
	wantCeded(t, tracker, input(3), false)
	wantCeded(t, tracker, input(4, late), false)
	wantCeded(t, tracker, input(5), false)
	wantCeded(t, tracker, input(6, drained(6)), true)
	wantCeded(t, tracker, input(1000, drained(6)), false)

	// The drain of one that has a status, under names that davit does not know, ends with it.
	wantCeded(t, tracker, input(1001), false)
	tracker.See(statusOf("other", 1002, "unknown"), at(1002))
	wantCeded(t, tracker, input(1003, drained(1003)), true)
	wantCeded(t, tracker, input(1200, drained(1003)), false)
}

func TestASurveyDoesNotTakeTheLeasesHolderForARival(t *testing.T) {
	now := time.Now()
	client, stamp := fake.NewClientset(), func() *corev1.ConfigMap {
		now = now.Add(time.Second) // it writes between any two reads
		return statusOf("own", int(now.Sub(at(0)).Seconds()), "a")
	}
	client.PrependReactor("get", "configmaps", func(a clienttesting.Action) (bool, runtime.Object, error) {
		return a.GetNamespace() == "own", stamp(), nil
	})
	lister := metadatafake.NewSimpleMetadataClient(runtime.NewScheme())
	lister.PrependReactor("list", "configmaps", func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, &metav1.List{Items: []runtime.RawExtension{{Object: &metav1.PartialObjectMetadata{ObjectMeta: stamp().ObjectMeta}}}}, nil
	})
	scout := Scout{Tracker: NewTracker(Self{Status: statusmap.Ref{Namespace: "own", Name: StockStatus}, Lease: StockLease, Succeeds: true}), Client: client, Metadata: lister}
	if _, err := scout.Survey(t.Context()); err != nil || len(scout.Running(time.Now())) > 0 {
		t.Error(scout.Running(time.Now()), err)
	}
}

func BenchmarkRivals(b *testing.B) {
	var nodes []*corev1.Node
	for i := range 5000 {
		nodes = append(nodes, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: strconv.Itoa(i)}})
	}
	tracker, in := leader("own", StockLease, 0), input(0, nodes...)
	tracker.See(statusOf("other", 0, "a"), at(0))
	for b.Loop() {
		tracker.Rivals(in)
	}
}
