package simulate

import (
	"strings"
	"testing"
	"time"
)

func TestALimitThatNoObjectStatesIsWaitedOutOnce(t *testing.T) {
	m := newMess(t, groupFile("g", "", "")+workloadFile("web", "100m", "0h=6", ""))
	m.capPerNode("web", "g", 1)
	if m.play(20 * time.Minute); m.running("web") != 6 || m.launched("g") != 6 {
		t.Errorf("%d pods run on %d machines:\n%s", m.running("web"), m.launched("g"), m.steps())
	}
}

// Placeholder pods of low priority are there to lose their nodes.
func TestAGroupIsNotBlamedWhenPodsOfHigherPriorityComeFirst(t *testing.T) {
	m := newMess(t, strings.Replace(groupFile("g", "", ""), "maxSize: 9", "maxSize: 99", 1)+groupFile("dear", "", "")+
		workloadFile("placeholder", "3", "0h=5", "")+workloadFile("web", "3", "0h=0, 55s=0, 10m=60", "priorityClassName: high,")+
		"---\n{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 100}")
	if m.play(15 * time.Minute); m.launched("dear") > 0 || m.waiting("") > 0 {
		t.Errorf("%d dear machines were launched, and %d pods wait", m.launched("dear"), m.waiting(""))
	}
}
