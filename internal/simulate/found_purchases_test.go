package simulate

import (
	"strings"
	"testing"
	"time"
)

// These are the smallest forms of faults of purchases that the random histories found.

func TestNodesThatNeverStartedDoNotMakeAnOutageLookSmall(t *testing.T) {
	files := groupFile("g", "", "") + workloadFile("web", "3", "0h=6", "")
	files += groupFile("old", "", "")
	sick := []string{"a", "b", "c", "d"}
	for _, name := range append(sick, "e") {
		files += nodeFile("old", name, "") + podFile("bare", "on-"+name, name, "4", "")
	}
	m := newMess(t, files)
	m.suffer("", NeverReady, always)
	for _, name := range sick {
		m.at(17*time.Minute, func() { m.sicken(name) })
	}
	if m.play(2 * time.Hour); !m.ails(nil) || !strings.Contains(m.whyKept("a"), "4 of the cluster's 5 nodes") {
		t.Errorf("node a is kept as %s:\n%s", m.whyKept("a"), m.steps())
	}
}

func TestATriedNodeStaysWhileASpreadWaitsForAnotherZone(t *testing.T) {
	files := overThreeZones("a", "b", "c", "c") + workloadFile("web", "1", "0h=3", spreadsByZone)
	for _, zone := range []string{"a", "b"} {
		files += nodeFile("g", "home-"+zone, "topology.kubernetes.io/zone: "+zone) + podFile("web", "in-"+zone, "home-"+zone, "1", "")
	}
	m := newMess(t, files, func(v *Variant) { v.Plan.ScaleDown.DelayAfterAdd, v.Plan.Fleet.Group.ScaleDownUnneededTime = 0, 0 })
	if m.play(14 * time.Minute); m.waiting("web") > 0 || m.launched("g") != 3 {
		t.Errorf("%d pods wait after %d machines:\n%s", m.waiting("web"), m.launched("g"), m.steps())
	}
}

func TestAGroupThatWasOutOfSightIsBlamedForItsNodeOnItsReturn(t *testing.T) {
	m := newMess(t, groupFile("g", "", "")+workloadFile("web", "3", "0h=1", ""))
	m.capPerNode("web", "", 0)
	m.at(30*time.Second, func() { m.vanish("g") })
	m.at(20*time.Minute, func() { m.reappear("g") })
	if m.play(30 * time.Minute); m.launched("g") != 1 {
		t.Errorf("%d machines were made:\n%s", m.launched("g"), m.steps())
	}
}

func TestOneSoundNodeJustBeforeDoesNotExcuseARoundThatNeverStarts(t *testing.T) {
	files := groupFile("g", "", "") + workloadFile("first", "3", "0h=1", "") + workloadFile("web", "3", "0h=0, 90s=0, 90s=6", "")
	m := newMess(t, files, func(v *Variant) { v.Plan.Fleet.Group.ScaleDownUnreadyTime = 70 * time.Minute })
	m.at(80*time.Second, func() { m.suffer("g", NeverReady, always) })
	if m.play(100 * time.Minute); m.running("first") != 1 || m.launched("g") != 1+6+1 {
		t.Errorf("%d machines were made:\n%s", m.launched("g"), m.steps())
	}
}
