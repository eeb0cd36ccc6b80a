package simulate

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/plan"
)

// These are the smallest forms of faults that the random histories found.

func TestARoundOfNodesThatNeverStartStopsNoOtherGroup(t *testing.T) {
	for name, spoil := range map[string]func(*mess){
		"never Ready":   func(m *mess) { m.suffer("g", NeverReady, always) },
		"startup taint": func(m *mess) { m.bornAs("g", addTaint("startup-taint.cluster-autoscaler.kubernetes.io/cni")) },
	} {
		m := newMess(t, groupFile("g", "", "")+groupFile("dear", "", "")+workloadFile("web", "3", "0h=6", ""))
		spoil(m)
		m.at(20*time.Minute, m.restart)
		if m.play(2 * time.Hour); m.running("web") != 6 || len(m.nodesOf("g")) > 0 {
			t.Errorf("%s: %d pods run, and %v are left:\n%s", name, m.running("web"), m.nodesOf("g"), m.steps())
		}
	}
}

func TestAPodThatComesBackToADeadNodeIsRarelyEvicted(t *testing.T) {
	m := newMess(t, groupFile("g", "", "")+nodeFile("g", "dead", "")+nodeFile("g", "home", "")+podFile("bare", "anchor", "home", "1", "")+
		workloadFile("fixed", "100m", "0h=1", "nodeName: dead,"))
	m.at(time.Minute, func() { m.sicken("dead") })
	if m.play(12 * time.Hour); m.evicted("fixed") == 0 || m.evicted("fixed") > 1+retries(12*time.Hour) {
		t.Errorf("it was evicted %d times, and its node is kept as %s:\n%s", m.evicted("fixed"), m.whyKept("dead"), m.steps())
	}
}

func TestAHeldOffPodDoesNotHideTheFailureOfAnothersNode(t *testing.T) {
	group := strings.Replace(groupFile("g", "", ""), "maxSize: 9", "maxSize: 1", 1)
	m := newMess(t, group+workloadFile("first", "3500m", "0h=1", "")+workloadFile("second", "2", "0h=0, 8h=0, 8h=1", ""))
	m.capPerNode("", "g", 0)
	// A restart forgets whom the machine on its way is for.
	m.at(8*time.Hour+10*time.Second, m.restart)
	m.play(8*time.Hour + 40*time.Second)
	for _, o := range m.last.Pods {
		if awaits := o.Fate == plan.AwaitsNode; awaits != (o.Pod.Labels["app"] == "second") {
			t.Errorf("pod %s is %s:\n%s", o.Pod, o.Fate, m.steps())
		}
	}
	if len(m.last.Pods) != 2 {
		t.Errorf("the plan has %v", m.last.Pods)
	}
}

func TestNodesThatNeverStartedStaySoThroughADrainAndARestart(t *testing.T) {
	m := newMess(t, groupFile("g", "", "")+workloadFile("web", "3", "0h=6, 5m=6, 5m=0", ""))
	m.suffer("g", NeverReady, always)
	m.when(func() bool { return len(m.drainingNodes()) == 6 }, func() {
		m.restart()
		m.after(time.Second, func() { m.editAll("g", dropTaint(cluster.RemovalTaint), uncordon) })
	})
	if m.play(2 * time.Hour); len(m.nodesOf("g")) > 0 {
		t.Errorf("%v are left:\n%s", m.nodesOf("g"), m.steps())
	}
}

func TestConsolidationMovesNoPodToANodeThatWouldGoAnyway(t *testing.T) {
	files := groupFile("g", "", "") + nodeFile("g", "old", "") + workloadFile("web", "3", "0h=1", "") + workloadFile("brief", "3", "0h=0, 5m=0, 5m=1, 30m=1, 30m=0", "")
	m := newMess(t, files, func(v *Variant) { v.Plan.ScaleDown.Consolidation.Enabled = true })
	if m.play(2 * time.Hour); m.evicted("") > 0 || len(m.nodesOf("g")) != 1 {
		t.Errorf("%v are left:\n%s", m.nodesOf("g"), m.steps())
	}
}

func TestAGroupThatGrowsAsAWholeIsToppedUpForAZone(t *testing.T) {
	group := strings.Replace(groupFile("g", "", ""), "maxSize: 9", "maxSize: 2, zones: [a, b, c], options: {zeroOrMaxNodeScaling: true}", 1)
	m := newMess(t, group+workloadFile("db", "3", "0h=1", "nodeSelector: {topology.kubernetes.io/zone: c},"))
	m.spread("g", evenly, "b", "c")
	if m.play(10 * time.Minute); m.running("db") != 1 {
		t.Errorf("the pod waits:\n%s", m.steps())
	}
}

func TestBuyingANodeForARefusedReplacementDoesNotEndTheHoldOff(t *testing.T) {
	files := groupFile("g", "", "") + nodeFile("g", "a", "") + nodeFile("g", "b", "") + workloadFile("web", "100m", "0h=3", "") +
		podFile("web", "a0", "a", "100m", "") + podFile("web", "a1", "a", "100m", "") + podFile("web", "b0", "b", "100m", "")
	m := newMess(t, files)
	m.capPerNode("web", "", 1)
	m.edit("b", optOut)
	if m.play(70 * time.Minute); m.evicted("web") > 2 || m.waiting("web") > 0 {
		t.Errorf("%d were evicted:\n%s", m.evicted("web"), m.steps())
	}
}

func TestAnOptOutThatTheWatchBringsDuringTheLastReadsStopsTheEviction(t *testing.T) {
	files := groupFile("g", "", "") + nodeFile("g", "a", "") + nodeFile("g", "b", "") + workloadFile("web", "1", "0h=2", "") +
		podFile("web", "first", "a", "1", "") + podFile("web", "second", "a", "1", "") + podFile("bare", "on-b", "b", "1", "")
	undisturbed := newMess(t, files)
	undisturbed.play(time.Hour)
	m := newMess(t, files)
	m.at(undisturbed.evictions[1].at-callTime-time.Millisecond, func() { m.edit("a", optOut) })
	if m.play(time.Hour); m.evicted("web") != 1 {
		t.Errorf("only the first pod should be evicted:\n%s", m.steps())
	}
}

func TestAGroupWhoseNodesNeverStartIsHeldOffForAllPods(t *testing.T) {
	files := groupFile("g", "", "")
	for i := range 8 {
		files += workloadFile(fmt.Sprint("app", i), "3", fmt.Sprintf("0h=0, %dh=0, %[1]dh=2", i), fmt.Sprintf("tolerations: [{key: team%d, operator: Exists}],", i))
	}
	m := newMess(t, files)
	m.suffer("g", NeverReady, 9*time.Hour)
	if m.play(9 * time.Hour); m.launched("g") > 2+1+retries(9*time.Hour) {
		t.Errorf("%d machines were made:\n%s", m.launched("g"), m.steps())
	}
	if m.play(24 * time.Hour); m.running("") != 9 {
		t.Errorf("%d pods run once the group is mended:\n%s", m.running(""), m.steps())
	}
}

func TestNodesThatNeverStartedStaySoThroughASilentWatch(t *testing.T) {
	m := newMess(t, groupFile("g", "", "")+workloadFile("web", "3", "0h=6, 5m=6, 5m=0", ""))
	m.suffer("g", NeverReady, always)
	m.at(14*time.Minute, func() { m.silenceWatch(2 * time.Minute) })
	if m.play(2 * time.Hour); len(m.nodesOf("g")) > 0 {
		t.Errorf("%v are left:\n%s", m.nodesOf("g"), m.steps())
	}
}

func TestARefusalOutlastsTheNodeThatItsPodWentBackTo(t *testing.T) {
	files := groupFile("g", "", "") + groupFile("dear", "", "") + nodeFile("g", "a", "") + nodeFile("dear", "home", "") +
		workloadFile("web", "100m", "0h=1", "") + podFile("web", "on-a", "a", "100m", "") + podFile("bare", "anchor", "home", "1", "")
	m := newMess(t, files)
	m.capPerNode("web", "dear", 0)
	// The second miss, at about 36 minutes, holds off for an hour.
	m.at(40*time.Minute, func() { m.cloud.interrupt(m.nodes["a"].machine) })
	if m.play(90 * time.Minute); m.evicted("web") != 2 || m.running("web") != 1 {
		t.Errorf("%d were evicted:\n%s", m.evicted("web"), m.steps())
	}
}

func TestASiblingThatTakesAnEvictedPodsPlaceIsNoReplacement(t *testing.T) {
	group := strings.Replace(groupFile("g", "", ""), "maxSize: 9", "maxSize: 2", 1)
	// The drain comes before the sibling is known to be refused. Its room is on the fuller node.
	m := newMess(t, group+nodeFile("g", "a", "")+nodeFile("g", "b", "")+workloadFile("web", "100m", "0h=3", "")+podFile("bare", "anchor", "b", "2", ""),
		func(v *Variant) { v.Plan.Fleet.Group.ScaleDownUnneededTime = 2 * time.Minute })
	m.capPerNode("web", "", 1)
	m.edit("b", optOut)
	m.at(time.Minute, func() { m.stopCreating("web") })
	if m.play(3 * time.Hour); m.evicted("web") != 1 || m.running("web") != 2 || strings.Contains(m.steps(), "has a node") {
		t.Errorf("%d were evicted:\n%s", m.evicted("web"), m.steps())
	}
}

func TestTheHeldNodeOfALostMachineCountsAgainstNoLimit(t *testing.T) {
	files := groupFile("g", "", "") + nodeFile("g", "lost", "") + workloadFile("web", "3", "0h=1, 30m=1, 30m=2", "")
	m := newMess(t, files, func(v *Variant) { v.Plan.Placement.Limits.MaxNodes = 2 })
	m.edit("lost", addFinalizer)
	m.at(time.Minute, func() { m.cloud.interrupt(m.nodes["lost"].machine) })
	if m.play(time.Hour); m.running("web") != 2 {
		t.Errorf("a pod waits:\n%s", m.steps())
	}
}

func TestATriedNodeDoesNotLetConsolidationPastAMinimum(t *testing.T) {
	group := strings.Replace(groupFile("g", "", "disk: ssd"), "maxSize: 9", "minSize: 2, maxSize: 9", 1)
	files := group + workloadFile("web", "100m", "0h=0, 5m=0, 5m=4", "") + workloadFile("picky", "1", "0h=1", "nodeSelector: {disk: ssd},")
	m := newMess(t, files, func(v *Variant) { v.Plan.ScaleDown.Consolidation.Enabled = true })
	m.bornAs("g", setLabel("disk", "tape"))
	if m.play(24 * time.Hour); m.evicted("") > 0 || m.launched("g") == 2 {
		t.Errorf("%d were evicted:\n%s", m.evicted(""), m.steps())
	}
}
