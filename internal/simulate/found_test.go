package simulate

import (
	"testing"
	"time"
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
	m := newMess(t, groupFile("g", "", "")+nodeFile("g", "dead", "")+workloadFile("fixed", "3", "0h=1", "nodeName: dead,"))
	m.at(time.Minute, func() { m.sicken("dead") })
	if m.play(12 * time.Hour); m.evicted("fixed") > 1+retries(12*time.Hour) {
		t.Errorf("it was evicted %d times:\n%s", m.evicted("fixed"), m.steps())
	}
}
