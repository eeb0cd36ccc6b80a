package disrupt

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/drainability"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan/placement"
	"github.com/davit/davit/internal/plan/scaleup"
	"github.com/davit/davit/internal/prediction"
	"github.com/davit/davit/internal/reason"
	"github.com/davit/davit/provider"
)

// outdated is all that a new reason to replace nodes takes.
type outdated struct{}

func (outdated) policy() policy { return policy{cause: "outdated", replaces: true, paced: true} }

func (outdated) applies(_ *Planner, n *fleet.Node) bool {
	return n.Object.Annotations["outdated"] != ""
}

func (m outdated) propose(p *Planner) (commands []*command) {
	finder := receivers(p.state, nil)
	for _, n := range p.Nodes {
		if m.applies(p, n) {
			commands = append(commands, &command{nodes: []*fleet.Node{n}, why: reason.Reason{Text: "it is outdated"}, purpose: "to replace it", receivers: finder})
		}
	}
	return commands
}

func TestANewMethodGetsReplacementsTheBudgetAndARecord(t *testing.T) {
	defer func(known []method) { methods = known }(methods)
	methods = append([]method{outdated{}}, methods...)

	size := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("4"), corev1.ResourcePods: resource.MustParse("9")}
	store, group := cluster.NewStore(), provider.Group{ID: "g", Max: 9, Target: 2}
	addNode := func(name string, annotations map[string]string) {
		store.Set(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: annotations}, Spec: corev1.NodeSpec{ProviderID: name},
			Status: corev1.NodeStatus{Allocatable: size, Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}})
	}
	for _, name := range []string{"a", "b"} {
		addNode(name, map[string]string{"outdated": "yes"})
		group.Instances = append(group.Instances, provider.Instance{ID: name})
		store.Set(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{cluster.SafeToEvictAnnotation: "true"}},
			Spec: corev1.PodSpec{NodeName: name, Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: size[corev1.ResourceCPU]}}}}}})
	}
	// Each plan is a new process's first.
	want := func(actions string) Result {
		t.Helper()
		in := fleet.Input{Clock: fleet.Clock{Now: time.Unix(1e9, 0)}, Cluster: store.Snapshot(), Cloud: fleet.Cloud{Groups: []provider.Group{group}}}
		state := placement.New(fleet.New(in, &fleet.Settings{Group: provider.DefaultSettings()}, fleet.Memory{}),
			drainability.New(in.Cluster, drainability.Settings{}, in.Now), prediction.Open(nil, in.Now), &placement.Settings{Limits: placement.Limits{Cores: placement.Range{Max: 99}}})
		buyer := scaleup.New(state, scaleup.Input{}, &scaleup.Settings{})
		p := New(state, buyer, &Settings{Enabled: true, MaxRemovals: 9, MaxDrains: 1}, Memory{})
		state.Gather(placement.Filter(state.Nodes, p.Leaves), placement.Memory{})
		p.Review(nil)
		p.Propose(nil)
		result, _ := p.Conclude()
		got := fmt.Sprintf("%d ordered, %d recorded", state.Ledger.Groups[0].Ordered, len(result.Records))
		for _, r := range result.Removals {
			got += fmt.Sprintf(", %s removed as %s", r.Node.Name, r.Reason.Code)
		}
		if got != actions {
			t.Fatalf("got %q, want %q", got, actions)
		}
		return result
	}
	record := want("1 ordered, 1 recorded").Records["a"]
	addNode("a", map[string]string{"outdated": "yes", cluster.CommandAnnotation: record})
	group.Target++
	want("0 ordered, 1 recorded")
	addNode("c", nil)
	group.Instances = append(group.Instances, provider.Instance{ID: "c"})
	want("0 ordered, 1 recorded, a removed as outdated")
}
