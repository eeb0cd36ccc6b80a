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

func TestAReplacementThatIsCrowdedOutAndComesBackIsNoSuccess(t *testing.T) {
	const picky = "nodeSelector: {disk: ssd},"
	files := groupFile("g", "", "disk: ssd") + groupFile("plain", "", "") + workloadFile("web", "1500m", "0h=2", picky)
	files += workloadFile("one", "500m", "0h=1", "") + workloadFile("two", "500m", "0h=1", "")
	for _, node := range []string{"a", "b"} {
		files += nodeFile("g", node, "disk: ssd") + podFile("web", "web-"+node, node, "1500m", picky)
	}
	files += podFile("one", "a0", "a", "500m", "") + podFile("two", "a1", "a", "500m", "") + podFile("bare", "b0", "b", "500m", "")
	// The scheduler prefers the other ssd node to this fuller one, and so takes the picky pod's room.
	m := newMess(t, files+nodeFile("plain", "c", "")+podFile("bare", "anchor", "c", "3", ""), func(v *Variant) {
		v.Plan.Fleet.Group.ScaleDownUtilizationThreshold, v.Drain.AfterTaint = 0.9, 0
	})
	if m.play(15 * time.Minute); !strings.Contains(m.steps(), "no ready node has room") || len(m.saved.Moves) != 1 || !m.saved.Misses[0].HoldsOff() {
		t.Errorf("%d were evicted:\n%s", m.evicted("web"), m.steps())
	}
}

func TestARefusalOutlastsTheNodeThatItsPodCameBackTo(t *testing.T) {
	m := newMess(t, underused("web", "web", "web"))
	m.capPerNode("web", "", 1)
	m.link = &slowRelease{m.chaos}
	m.play(12 * time.Minute)
	before := m.evicted("web")
	m.cloud.interrupt(m.nodes[m.evictions[before-1].node].machine)
	if m.play(24 * time.Minute); len(m.saved.Moves) != 1 || m.evicted("web") != before {
		t.Errorf("%d were evicted, and the moves are %v:\n%s", m.evicted("web"), m.saved.Moves, m.steps())
	}
}

// slowRelease answers the edit that gives a node back only after the scheduler has used it.
type slowRelease struct{ *chaos }

func (s *slowRelease) carryOut(effect engine.Effect) {
	e, edits := effect.(*engine.EditNode)
	if !edits || e.Edit != (engine.Unmark{Cordons: true}) {
		s.chaos.carryOut(effect)
		return
	}
	call := s.sent(e)
	s.after(0, func() { _ = s.land(call) })
	s.after(15*time.Second, func() { s.stepEngine(engine.Done{Request: e}) })
}
