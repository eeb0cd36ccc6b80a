package simulate

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// These tests hold the model, not davit, to what Kubernetes and the clouds do.

// observing leaves the cluster to itself.
func observing(v *Variant) { v.DryRun = true }

func TestMessyNodesDifferFromTheirTemplate(t *testing.T) {
	m := newMess(t, groupFile("g", "", "disk: ssd")+workloadFile("web", "3", "0h=1", "nodeSelector: {disk: ssd},"))
	m.bornAs("g", dropLabel("disk"), ownLabel("rack"), setResource(corev1.ResourceMemory, "8Gi"))
	m.afterJoining("g", time.Minute, m.editing(setLabel("disk", "ssd")))
	m.play(90 * time.Second)
	if o := m.nodes["g-1"].object; m.waiting("web") != 1 || o.Labels["rack"] != "g-1" || o.Status.Allocatable.Memory().String() != "8Gi" {
		t.Errorf("%d pods wait beside %v", m.waiting("web"), o)
	}
	if template := m.cloud.read(m.groups("g")[0]).Template; template.Labels["disk"] != "ssd" || template.Status.Allocatable.Memory().String() != "16Gi" {
		t.Errorf("the provider's template changed to %v", template)
	}
	if m.play(2 * time.Minute); m.running("web") != 1 {
		t.Errorf("the late label did not let the pod in:\n%s", m.steps())
	}
}

func TestMessyCloudPicksZonesAndChangesTypes(t *testing.T) {
	m := newMess(t, strings.Replace(groupFile("g", "", ""), "maxSize", "zones: [a, b, c], maxSize", 1)+workloadFile("web", "3", "0h=3, 5m=3, 5m=5", ""))
	m.at(4*time.Minute, func() { m.spread("g", evenly, "b", "c") })
	m.at(10*time.Second, func() { m.retype("g", setResource(corev1.ResourceCPU, "5")) })
	m.play(8 * time.Minute)
	var got []string
	for _, name := range m.nodesOf("g") {
		o := m.nodes[name].object
		got = append(got, o.Labels[corev1.LabelTopologyZone]+o.Status.Allocatable.Cpu().String())
	}
	if want := []string{"a4", "b4", "c4", "b5", "c5"}; !slices.Equal(got, want) {
		t.Errorf("zones and cores are %v, want %v", got, want)
	}
}

func TestMessySchedulersAndControllersHoldPodsBack(t *testing.T) {
	m := newMess(t, groupFile("g", "", "")+nodeFile("g", "old", "")+workloadFile("web", "100m", "0h=3", ""), observing)
	m.stopCreating("web")
	m.stopScheduler("")
	m.capPerNode("web", "g", 2)
	for i, step := range []struct {
		do                        func()
		running, waiting, refused int
	}{
		{func() {}, 0, 0, 0},
		{func() { m.startCreating("web") }, 0, 3, 0},
		{func() { m.startScheduler("") }, 2, 1, 1},
	} {
		step.do()
		m.play(m.now + time.Minute)
		refused := count(m.podsOf("web"), func(p *pod) bool { return p.refused })
		if m.running("web") != step.running || m.waiting("web") != step.waiting || refused != step.refused {
			t.Errorf("step %d: %d run, %d wait and %d are refused", i, m.running("web"), m.waiting("web"), refused)
		}
	}
}

func TestMessyNomineeWaitsForItsVictim(t *testing.T) {
	files := groupFile("g", "", "") + nodeFile("g", "old", "") + workloadFile("slow", "3", "0h=1", "terminationGracePeriodSeconds: 600,") +
		workloadFile("urgent", "3", "0h=0, 1m=0, 1m=1", "priorityClassName: high,") +
		"---\n{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 100}"
	for how, runs := range map[stopping]int{atEndOfGrace: 1, notAtAll: 0} {
		m := newMess(t, files, observing)
		m.setStopping("slow", how)
		if m.play(10 * time.Minute); m.podsOf("urgent")[0].object.Status.NominatedNodeName != "old" {
			t.Errorf("%d: the pod is not nominated", how)
		}
		if m.play(12 * time.Minute); m.running("urgent") != runs {
			t.Errorf("%d: %d run after the grace period, want %d", how, m.running("urgent"), runs)
		}
	}
}

func TestMessyPinnedPodComesBackToItsNode(t *testing.T) {
	m := newMess(t, groupFile("g", "", "")+nodeFile("g", "a", "")+nodeFile("g", "b", "")+workloadFile("fixed", "1", "0h=1", "nodeName: a,"), observing)
	m.edit("a", cordon)
	m.play(time.Minute)
	first := m.podsOf("fixed")[0]
	m.deleteGracefully(first)
	m.play(2 * time.Minute)
	if pods := m.podsOf("fixed"); len(pods) != 1 || pods[0] == first || pods[0].node != m.nodes["a"] {
		t.Errorf("got %+v", pods)
	}
}

func TestMessyFinalizerKeepsANodeAfterItsMachine(t *testing.T) {
	m := newMess(t, groupFile("g", "", "")+nodeFile("g", "old", ""))
	m.edit("old", addFinalizer)
	m.play(time.Hour)
	if n := m.nodes["old"]; n == nil || n.ready || n.object.DeletionTimestamp == nil || len(m.groups("g")[0].machines) > 0 {
		t.Fatalf("got %+v\n%s", n, m.steps())
	}
	if m.finalize("old"); len(m.nodesOf("")) > 0 {
		t.Error("the Node outlived its finalizer")
	}
}

func TestNothingIsDeletedUntilWhatWasLostToSightIsBack(t *testing.T) {
	for name, lose := range map[string]func(*mess){
		"unreadable group": func(m *mess) { m.suffer("g", Unreadable, time.Hour) },
		"vanished group": func(m *mess) {
			m.vanish("g")
			m.after(time.Hour, func() { m.reappear("g") })
		},
		"silent watch": func(m *mess) { m.silenceWatch(time.Hour) },
	} {
		m := newMess(t, groupFile("g", "", "")+nodeFile("g", "old", ""))
		m.at(5*time.Minute, func() { lose(m) })
		if m.play(time.Hour); len(m.nodesOf("g")) != 1 {
			t.Errorf("%s: the node went meanwhile:\n%s", name, m.steps())
		}
		if m.play(2 * time.Hour); len(m.nodesOf("g")) != 0 {
			t.Errorf("%s: the node stayed:\n%s", name, m.steps())
		}
	}
}

func TestMessyEditsReachADrain(t *testing.T) {
	files := groupFile("g", "", "") + nodeFile("g", "a", "") + nodeFile("g", "b", "") + workloadFile("web", "1", "0h=2", "") +
		podFile("web", "on-a", "a", "1", "") + podFile("web", "on-b", "b", "1", "")
	for want, spoil := range []func(*mess){func(m *mess) { m.editAll("g", optOut) }, func(m *mess) { m.restart() }} {
		m := newMess(t, files)
		m.when(m.isDraining(""), func() { spoil(m) })
		if m.play(time.Hour); m.evicted("web") != want || m.running("web") != 2 || m.launched("g") != 0 {
			t.Errorf("want %d evictions:\n%s", want, m.steps())
		}
	}
}
