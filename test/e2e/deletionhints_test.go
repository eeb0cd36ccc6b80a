package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/kubetest"
	"github.com/davit/davit/provider"
)

func (w *world) hinted(app string) int {
	return len(keep(w.running(app), func(p corev1.Pod) bool { return p.Annotations[cluster.DeletionHintAnnotation] != "" }))
}

// The ReplicaSet's own order would take from the fuller nodes. Costs that went by the node alone
// would take both pods of a-1, and b's last before any more of c's.
func TestAScaleInEmptiesNodesAndKeepsZonesEven(t *testing.T) {
	var groups []provider.Group
	for _, zone := range []string{"a", "b", "c"} {
		g := group(zone, 2)
		g.Template.Labels[corev1.LabelTopologyZone] = zone
		groups = append(groups, g)
	}
	w := newWorld(t, groups...)
	w.place(small("web"), "a-0", "a-0", "a-0", "a-1", "a-1", "b-0", "b-0", "b-1", "c-0", "c-0", "c-0", "c-1")
	w.place(newApp("theirs", "1m").annotated(corev1.PodDeletionCost, "7"), "a-0", "a-1")
	pod := w.install(fmt.Sprintf(`{cloudProvider: externalgrpc, cloudConfig: {content: %q}, extraArgs: {deletion-hints: true, scan-interval: 500ms}}`, w.cloud.config()), "davit")
	d := w.launch(w.arguments(pod))
	d.until("the hints", func() bool { return w.hinted("web") == 12 })
	versions := func() (all string) {
		for _, pod := range slices.Concat(w.pods("web"), w.pods("theirs")) {
			all += pod.ResourceVersion + " "
		}
		return all
	}
	before := versions()
	d.ponder()
	if after := versions(); after != before {
		t.Errorf("pods were written to in a steady cluster: %s became %s", before, after)
	}
	d.Stop(w)

	for _, step := range []struct {
		replicas int
		want     map[string]int
	}{
		{9, map[string]int{"a-0": 3, "b-0": 2, "b-1": 1, "c-0": 3}},
		{6, map[string]int{"a-0": 2, "b-0": 2, "c-0": 2}},
		{3, map[string]int{"a-0": 1, "b-0": 1, "c-0": 1}},
	} {
		w.scale("web", step.replicas)
		w.until("the scale-in", func() bool { return len(w.pods("web")) == step.replicas })
		got := map[string]int{}
		for _, pod := range w.pods("web") {
			got[pod.Spec.NodeName]++
		}
		if !maps.Equal(got, step.want) {
			t.Errorf("%d replicas are on %v, want %v", step.replicas, got, step.want)
		}
	}

	sweep := kubetest.Run(w, kubetest.Build(w, "./cmd/davit"), "hints", "sweep", "--kubeconfig="+w.Kubeconfig)
	sweep.WaitForOutput(w, "Pods cleared of deletion hints: 3")
	for app, want := range map[string]string{"web": "", "theirs": "7"} {
		for _, pod := range w.pods(app) {
			if cost := pod.Annotations[corev1.PodDeletionCost]; cost != want || pod.Annotations[cluster.DeletionHintAnnotation] != "" {
				t.Errorf("pod %s is left with %v", pod.Name, pod.Annotations)
			}
		}
	}
	if strings.Contains(d.Output(), "is forbidden: User") {
		t.Error("the chart's role does not allow the hints")
	}
}

func TestDeletionHintsNeedTheRightToPatchPods(t *testing.T) {
	w := newWorld(t, group("a", 1))
	w.start("--deletion-hints").says("patch pods")
}
