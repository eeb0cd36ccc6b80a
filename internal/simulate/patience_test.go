package simulate

import (
	"fmt"
	"testing"
	"time"
)

func TestAnAbsentSchedulerKeepsNoNode(t *testing.T) {
	m := newMess(t, groupFile("g", "", "")+nodeFile("g", "idle", "")+workloadFile("batch", "2", "0h=1, 1h=30", ""))
	m.stopScheduler("batch")
	m.play(15 * time.Minute)
	if len(m.nodesOf("g")) > 0 || m.launched("g") > 0 || m.waiting("batch") == 0 {
		t.Errorf("nodes %v are left and %d were bought, for %d pods\n%s", m.nodesOf("g"), m.launched("g"), m.waiting("batch"), m.steps())
	}
}

func TestANomineeBehindAStuckVictimGetsANode(t *testing.T) {
	m := newMess(t, groupFile("g", "", "")+nodeFile("g", "old", "")+workloadFile("victim", "3", "0h=1", "")+
		workloadFile("urgent", "3", "0h=0, 50s=0, 50s=1", "priority: 1000,"))
	m.setStopping("victim", notAtAll)
	m.at(time.Second, func() { m.stopCreating("victim") })
	m.play(4 * time.Minute)
	if m.running("urgent") != 1 {
		t.Errorf("the pod still waits\n%s", m.steps())
	}
}

// Tried in turn, the groups make for a purchase every few minutes, and one is nearly always on its way.
func TestAHopelessPodStopsNoScaleDown(t *testing.T) {
	files := groupFile("g", "", "") + nodeFile("g", "idle", "") + workloadFile("rare", "3", "0h=1", "nodeSelector: {rare: gpu},") +
		workloadFile("web", "3", "0h=1, 3h=1, 3h=0", "nodeSelector: {davit.dev/group: g},")
	for i := range 6 {
		files += groupFile(fmt.Sprint("rare", i), faulty("unfilled"), "rare: gpu")
	}
	m := newMess(t, files, func(v *Variant) { v.Plan.ScaleDown.DelayAfterAdd = 20 * time.Minute })
	m.play(3*time.Hour + 15*time.Minute)
	if nodes := m.nodesOf("g"); len(nodes) > 0 {
		t.Errorf("%v is left\n%s", nodes, m.steps())
	}
}
