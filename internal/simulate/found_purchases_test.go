package simulate

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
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

func TestMachinesThatNeverJoinCostOneRoundAndThenOneAtATime(t *testing.T) {
	m := newMess(t, groupFile("g", "", "")+workloadFile("web", "3", "0h=6", ""))
	m.suffer("g", NeverJoins, time.Hour)
	m.at(25*time.Minute, m.restart)
	if m.play(time.Hour); m.launched("g") != 6+2 || !strings.Contains(m.steps(), "6 had no node after 15m") {
		t.Errorf("%d machines were made:\n%s", m.launched("g"), m.steps())
	}
	if m.play(100 * time.Minute); m.running("web") != 6 {
		t.Errorf("%d pods run once machines join again:\n%s", m.running("web"), m.steps())
	}
}

func TestOneMachineOfARoundThatNeverJoinsHoldsNothingBack(t *testing.T) {
	m := newMess(t, groupFile("g", "", "")+workloadFile("web", "3", "0h=3, 20s=3, 20s=4, 1h=4, 1h=8", ""))
	m.at(10*time.Second, func() { m.suffer("g", NeverJoins, 20*time.Second) })
	if m.play(62 * time.Minute); m.launched("g") != 9 || m.running("web") != 8 || strings.Contains(m.steps(), "plan: miss") {
		t.Errorf("%d machines were made:\n%s", m.launched("g"), m.steps())
	}
}

func TestASoundNodeDoesNotHideThoseThatCameWithIt(t *testing.T) {
	m := newMess(t, groupFile("g", "", "")+nodeFile("g", "old", "")+workloadFile("web", "3", "0h=4", ""))
	m.suffer("g", WrongIDs, 9*time.Minute)
	m.bornAs("g", addTaint("undeclared"))
	if m.play(20 * time.Minute); m.launched("g") > 3+1 || !strings.Contains(m.steps(), "plan: miss") {
		t.Errorf("%d machines were made:\n%s", m.launched("g"), m.steps())
	}
}

func TestNodesThatWereOverruledDoNotSpeakAgain(t *testing.T) {
	m := newMess(t, groupFile("g", "", "")+workloadFile("web", "6", "0h=0, 5m=0, 5m=3", "")+workloadFile("first", "3", "0h=1", ""))
	m.onBirth("g", func(born *machine, o *corev1.Node) {
		if born.name == "g-1" {
			*o = *edited(o, []nodeEdit{setResource(corev1.ResourceCPU, "8")})
		}
	})
	m.play(time.Hour)
	before := m.launched("g")
	if m.play(20 * time.Hour); m.launched("g") > before {
		t.Errorf("%d more machines were made:\n%s", m.launched("g")-before, m.steps())
	}
}

func TestAZeroOrMaxGroupIsNotGrownForAZoneThatIsHeldOff(t *testing.T) {
	group := strings.Replace(overThreeZones(), "maxSize: 99", "maxSize: 2, options: {zeroOrMaxNodeScaling: true}", 1)
	m := newMess(t, group+workloadFile("web", "1", "0h=6", "nodeSelector: {topology.kubernetes.io/zone: c},"))
	m.spread("g", evenly, "a", "b")
	m.play(2 * time.Hour)
	before := m.launched("g")
	if m.play(5 * time.Hour); before == 0 || m.launched("g") > before+4 {
		t.Errorf("%d machines were made after %d:\n%s", m.launched("g")-before, before, m.steps())
	}
}

func TestDoubtedPodsDoNotPushOthersOntoANewNode(t *testing.T) {
	const high = "priorityClassName: high,"
	m := newMess(t, roomyGroup("g")+highPriority+workloadFile("mid", "500m", "0h=9", high)+workloadFile("big", "3", "0h=7", high)+
		workloadFile("small", "200m", "0h=0, 6m=0, 6m=4", ""))
	m.bornAs("g", addTaint("undeclared"))
	m.play(time.Hour)
	before := m.launched("g")
	if m.play(7 * time.Hour); m.launched("g") == before || m.launched("g") > before+3 {
		t.Errorf("%d more machines were made:\n%s", m.launched("g")-before, m.steps())
	}
}

func TestARefusalCountsAtOnceAgainstAnotherGroupsIdleNode(t *testing.T) {
	one := strings.Replace(groupFile("g", "", ""), "maxSize: 9", "maxSize: 1", 1)
	m := newMess(t, one+groupFile("dear", "", "")+workloadFile("web", "3", "0h=1, 2m=1, 2m=2", ""))
	m.capPerNode("web", "", 0)
	if m.play(20 * time.Minute); m.launched("dear") != 1 {
		t.Errorf("%d machines were made:\n%s", m.launched("dear"), m.steps())
	}
}

func TestAHeldNodeDoesNotKeepAZeroOrMaxGroupFromGrowing(t *testing.T) {
	group := strings.Replace(groupFile("g", "", ""), "maxSize: 9", "maxSize: 3, options: {zeroOrMaxNodeScaling: true}", 1)
	m := newMess(t, group+nodeFile("g", "held", "")+workloadFile("web", "3", "0h=0, 1m=0, 1m=2", ""))
	m.deleteHeld("held")
	if m.play(5 * time.Minute); m.running("web") != 2 {
		t.Errorf("%d pods run:\n%s", m.running("web"), m.steps())
	}
}
