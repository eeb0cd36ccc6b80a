package simulate

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/davit/davit/internal/engine"
)

// These are the smallest forms of faults in evictions that the random histories found.

func TestATrickleOfPodsForASilentSchedulerKeepsNoNode(t *testing.T) {
	m := newMess(t, groupFile("g", "", "")+nodeFile("g", "idle", "")+workloadFile("web", "10m", "0h=1, 20m=240", ""))
	m.stopScheduler("")
	if m.play(20 * time.Minute); len(m.nodesOf("g")) > 0 || len(m.faults) > 0 {
		t.Errorf("%v are left, with faults %v:\n%s", m.nodesOf("g"), m.faults, m.steps())
	}
}

// lateEviction gives the first eviction no answer, and lets it land ten seconds later.
type lateEviction struct {
	*chaos
	lost bool
}

func (l *lateEviction) carryOut(effect engine.Effect) {
	e, evicts := effect.(*engine.Evict)
	if !evicts || e.DryRun || l.lost {
		l.chaos.carryOut(effect)
		return
	}
	l.lost = true
	call := l.sent(e)
	l.after(0, func() { l.stepEngine(engine.Done{Request: e, Err: errTimeout}) })
	l.after(10*time.Second, func() { _ = l.land(call) })
}

func TestAnEvictionWithNoAnswerKeepsItsTurn(t *testing.T) {
	m := newMess(t, groupFile("g", "", "")+nodeFile("g", "a", "")+nodeFile("g", "b", "")+workloadFile("web", "100m", "0h=2", "")+
		podFile("web", "a0", "a", "100m", "")+podFile("web", "a1", "a", "100m", "")+podFile("bare", "anchor", "b", "1", ""))
	m.link = &lateEviction{chaos: m.chaos}
	m.at(time.Minute, func() { m.stopCreating("web") })
	if m.play(time.Hour); m.evicted("web") != 1 {
		t.Errorf("%d were evicted:\n%s", m.evicted("web"), m.steps())
	}
}

func TestAPodThatNeverStoppedIsNotTakenForOneThatCameBack(t *testing.T) {
	m := newMess(t, groupFile("g", "", "")+nodeFile("g", "a", "")+nodeFile("g", "b", "")+workloadFile("web", "100m", "0h=2", "")+
		podFile("web", "a0", "a", "100m", "")+podFile("web", "a1", "a", "100m", "")+podFile("bare", "anchor", "b", "1", ""))
	m.setStopping("web", notAtAll)
	m.at(time.Minute, func() { m.deleteGracefully(m.podsOf("web")[0]) })
	if m.play(time.Hour); strings.Contains(m.steps(), "came back") || slices.Contains(m.nodesOf("g"), "a") {
		t.Errorf("%v are left:\n%s", m.nodesOf("g"), m.steps())
	}
}

func TestARefusalCountsThoughTheEvictedPodIsSlowToStop(t *testing.T) {
	m := newMess(t, groupFile("g", "", "")+nodeFile("g", "a", "")+nodeFile("g", "b", "")+workloadFile("web", "100m", "0h=3", "terminationGracePeriodSeconds: 3600,"))
	m.setStopping("web", atEndOfGrace)
	m.at(time.Minute, func() { m.capPerNode("web", "", 1) })
	if m.play(3 * time.Hour); m.evicted("web") == 0 || m.evicted("web") > 1+retries(3*time.Hour) {
		t.Errorf("%d were evicted:\n%s", m.evicted("web"), m.steps())
	}
}

func TestNoPodIsEvictedWhileItsSchedulerRefusesASibling(t *testing.T) {
	group := strings.Replace(groupFile("g", "", ""), "maxSize: 9", "maxSize: 2", 1)
	m := newMess(t, group+nodeFile("g", "a", "")+nodeFile("g", "b", "")+workloadFile("web", "100m", "0h=4", ""))
	m.capPerNode("web", "", 1)
	if m.play(3 * time.Hour); m.evicted("web") > 0 || m.running("web") != 2 {
		t.Errorf("%d were evicted:\n%s", m.evicted("web"), m.steps())
	}
}

func TestAMendedQuotaDoesNotCountAgainstALaterRefusal(t *testing.T) {
	m := newMess(t, groupFile("g", "", "")+nodeFile("g", "a", "")+nodeFile("g", "b", "")+workloadFile("web", "100m", "0h=3", "")+
		podFile("web", "a0", "a", "100m", "")+podFile("web", "a1", "a", "100m", "")+podFile("web", "b0", "b", "100m", ""))
	m.edit("b", optOut)
	m.at(time.Minute, func() { m.stopCreating("web") })
	m.at(12*time.Minute, func() { m.startCreating("web") })
	m.at(13*time.Minute, func() { m.capPerNode("web", "", 1) })
	if m.play(time.Hour); m.evicted("web") != 3 || len(m.faults) > 0 {
		t.Errorf("%d were evicted, with faults %v:\n%s", m.evicted("web"), m.faults, m.steps())
	}
}

func TestAPodThatCameBackCountsThoughOnlyAFreshReadShowedIt(t *testing.T) {
	m := newMess(t, groupFile("g", "", "")+nodeFile("g", "a", "")+nodeFile("g", "b", "")+workloadFile("web", "100m", "0h=2", "nodeName: a,")+
		podFile("bare", "anchor", "b", "1", ""), func(v *Variant) { v.Drain.AfterTaint = 0 })
	m.link = &lateEviction{chaos: m.chaos}
	m.at(time.Minute, func() { m.sicken("a") })
	m.when(func() bool { return strings.Contains(m.steps(), "plan: remove a") }, func() { m.freeze(maxDelay, maxDelay) })
	if m.play(30 * time.Minute); m.evicted("web") > 2 || !strings.Contains(m.steps(), "came back") {
		t.Errorf("%d were evicted:\n%s", m.evicted("web"), m.steps())
	}
}
