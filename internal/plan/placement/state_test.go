package placement

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/drainability"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/prediction"
	"github.com/davit/davit/internal/reason"
	"github.com/davit/davit/provider"
)

func cpus(n int) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: *resource.NewQuantity(int64(n), resource.DecimalSI), corev1.ResourcePods: resource.MustParse("9")}
}

// randomState has ready and upcoming nodes, running and pending pods, a budget and headroom.
func randomState(random *rand.Rand) *State {
	store, labels := cluster.NewStore(), map[string]string{"app": "web"}
	store.Set(&policyv1.PodDisruptionBudget{Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: labels}}})
	addPod := func(name, node string) {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}, Spec: corev1.PodSpec{NodeName: node,
			Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: cpus(1 + random.IntN(3))[corev1.ResourceCPU]}}}}}}
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable}}
		store.Set(pod)
	}
	var cloud fleet.Cloud
	for _, id := range []string{"a", "b"} {
		g := provider.Group{ID: id, Max: 9, Target: 4, Template: &corev1.Node{Status: corev1.NodeStatus{Allocatable: cpus(4)}}}
		for i := range 3 {
			name := fmt.Sprint(id, i)
			store.Set(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.NodeSpec{ProviderID: name},
				Status: corev1.NodeStatus{Allocatable: cpus(4), Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}})
			g.Instances = append(g.Instances, provider.Instance{ID: name})
			addPod("on-"+name, name)
		}
		cloud.Groups = append(cloud.Groups, g)
	}
	for i := range 16 {
		addPod(fmt.Sprint("pending", i), "")
	}
	in := fleet.Input{Clock: fleet.Clock{Now: time.Unix(1e9, 0)}, Cluster: store.Snapshot(), Cloud: cloud}
	f := fleet.New(in, &fleet.Settings{Group: provider.DefaultSettings()}, fleet.Memory{})
	s := New(f, drainability.New(in.Cluster, drainability.Settings{}, in.Now), prediction.Open(nil, time.Time{}), &Settings{Headroom: []Headroom{{Pods: 2, Requests: cpus(1)}},
		Limits: Limits{MaxNodes: 20, MaxNodesAtOnce: 9, Cores: Range{Min: 8, Max: 99}}})
	s.Gather(nil, Memory{})
	return s
}

// describe prints all that operations can change.
func describe(s *State) string {
	var b strings.Builder
	for _, h := range s.Hosts {
		var pods []string
		for _, pod := range h.Pods() {
			pods = append(pods, pod.Name)
		}
		slices.Sort(pods)
		fmt.Fprintln(&b, h.Node.Name, h.Present(), h.Free, pods, h.Stage, h.Why, h.Assigned, h.Displaced, h.drained != nil && h.drained.Present())
	}
	for _, d := range slices.Concat(s.Demands, s.Assigned) {
		fmt.Fprintf(&b, "%s %p %v %v\n", d.Pod, d.Host, d.Deferred, d.Held)
	}
	for _, t := range s.Ledger.totals {
		fmt.Fprintln(&b, t.spare)
	}
	for _, budget := range s.Cluster.Budgets {
		fmt.Fprintln(&b, s.Ledger.Spent(budget))
	}
	fmt.Fprintln(&b, s.Tentative, s.Ledger.Groups, s.Ledger.Left, s.Ledger.Removals, s.Ledger.Drains, s.World.Mark())
	return b.String()
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

// operate makes one change, or a series of them that it rolls back and checks.
func operate(t *testing.T, s *State, random *rand.Rand, depth int) {
	n, h, d := pick(random, s.Nodes), pick(random, s.Hosts), pick(random, s.Demands)
	evacuated := s.Hosts[n.Index].drained != nil
	switch op := random.IntN(14); {
	case op == 0 && d.Host == nil && h.Present():
		s.Assign(d, h)
	case op == 1:
		s.Unassign(Filter(s.Assigned, func(d *Demand) bool { return d.Host.Present() && random.IntN(2) == 0 }))
	case op == 2:
		s.AssignTentatively(nil)
	case op == 3:
		s.Order(pick(random, s.Groups), &reason.Reason{})
	case op == 4 && h.Stage == Ordered && len(h.Assigned) == 0:
		s.Cancel(h)
	case op == 5 && h.Stage == Ordered:
		s.OrderLater(h)
	case op == 6 && !evacuated:
		displaced := s.Evacuate(n)
		s.Prepare(displaced)
		s.AssignAnywhere(displaced, s.Finder(Ready, Ordered))
	case op == 7 && evacuated && s.Hosts[n.Index].drained.Present():
		s.Reopen(n)
	case op == 8:
		s.Ledger.Leave(n)
		s.Ledger.Start(evacuated)
	case op == 9:
		s.Ledger.Spend(s.Rules.Charges(n.Pods))
	case op == 10:
		s.Defer(d, !d.Deferred)
	case op == 11:
		s.Hold(d, &reason.Reason{})
	case op == 12:
		s.Probe(pick(random, s.Groups))
	case op == 13 && depth < 3:
		tryAndUndo(t, s, random, depth+1)
	}
}

func tryAndUndo(t *testing.T, s *State, random *rand.Rand, depth int) {
	want, before := describe(s), s.Checkpoint()
	for range random.IntN(40 >> depth) {
		operate(t, s, random, depth)
	}
	s.Rollback(before)
	if diff := cmp.Diff(want, describe(s)); diff != "" {
		t.Fatalf("the state differs after a rollback (-before +after):\n%s", diff)
	}
}

func TestRollbackUndoesAnySequenceOfOperations(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		t.Run(fmt.Sprint(seed), func(t *testing.T) { tryAndUndo(t, randomState(random), random, 0) })
	}
}
