package simulate

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const never = 1000 * time.Hour

func (m *mess) wantNoMiss(t *testing.T) {
	t.Helper()
	if len(m.saved.Misses) > 0 {
		t.Fatalf("got %v\n%s", m.saved.Misses, m.steps())
	}
}

func TestAScaleInProvesNothingOfTheScheduler(t *testing.T) {
	m := newMess(t, underused("a a a a b c d"))
	m.stopScheduler("")
	m.when(m.hasEvicted("a"), func() { m.follow(m.podsOf("a")[1].workload, []Change{{At: m.now + 3*time.Second, Replicas: 3}}) })
	m.play(time.Hour)
	// The scale-in took the first one's replacement.
	m.wantEvicted(t, "", 2)
}

func TestAWorkloadWhoseNewPodsCrashLosesOne(t *testing.T) {
	m := newMess(t, underused("web web", "web web", "web", "other other other"))
	m.setStarting("web", 0, never)
	m.at(time.Hour, m.restart)
	m.play(3 * time.Hour)
	m.wantEvicted(t, "web", 1)
	m.wantEvicted(t, "other", 3)
	m.wantDrainMiss(t, "does not get ready")
}

func TestASharedCauseCostsTwoPodsHoweverLongItTakesToShow(t *testing.T) {
	for name, c := range map[string]struct {
		apps  string
		spoil func(*mess)
	}{
		"no image can be pulled": {"a b c d e f", func(m *mess) { m.setStarting("", never, 0) }},
		"no pod can be made":     {"slow1 slow2 slow3 slow4 slow5", func(m *mess) { m.stopCreating("") }},
		"the scheduler is down":  {"dbslow1 dbslow2 dbslow3 dbslow4", func(m *mess) { m.stopScheduler("") }},
	} {
		for _, nodes := range [][]string{{c.apps}, strings.Fields(c.apps)} {
			t.Run(name, func(t *testing.T) {
				m := newMess(t, underused(nodes...), inParallel)
				m.setStopping("", atEndOfGrace)
				c.spoil(m)
				m.play(28 * time.Minute)
				m.wantEvicted(t, "", 2)
			})
		}
	}
}

func TestTwoStatefulSetsThatMakeNoPodsSpeakForTheRest(t *testing.T) {
	m := newMess(t, underused("db1", "db2", "db3", "db4", "db5"))
	m.stopCreating("")
	m.play(25 * time.Minute)
	m.wantEvicted(t, "", 2)
}

func TestAStrandedNodeDoesNotHoldUpConsolidation(t *testing.T) {
	m := newMess(t, underused("old", "web"), consolidating)
	m.edit("n1", optOut)
	m.when(m.isDraining("n0"), func() {
		m.deleteHeld("n0")
		m.restart()
		m.edit("n1", func(o *corev1.Node) { o.Annotations = nil })
	})
	m.play(20 * time.Minute)
	m.wantEvicted(t, "web", 1)
}

func TestTheLossOfAnotherPodIsNoMiss(t *testing.T) {
	m := newMess(t, strings.Replace(underused("web web web"), "nodeName: n0", "nodeName: home", 1))
	m.setStarting("web", 2*time.Minute, 0)
	m.when(m.hasEvicted("web"), func() {
		m.after(time.Minute, func() {
			m.stopScheduler("")
			for _, p := range m.podsOf("web") {
				if p.ready && p.node == m.nodes["home"] {
					m.replace(p)
				}
			}
			m.after(5*time.Second, func() { m.startScheduler("") })
		})
	})
	m.play(20 * time.Minute)
	m.wantNoMiss(t)
	m.wantNodes(t, "home")
}

func TestPodsThatAreSlowToStartAreWaitedForOnce(t *testing.T) {
	t.Run("longer than is expected", func(t *testing.T) {
		m := newMess(t, underused("big big big big big big big"))
		m.setStarting("big", 8*time.Minute, 4*time.Minute)
		m.play(time.Hour)
		m.wantNodes(t, "home")
		m.wantEvicted(t, "", 7)
		if miss := m.saved.Misses[0]; miss.At.After(m.Start.Add(20 * time.Minute)) {
			t.Errorf("it missed again: %+v", miss)
		}
	})
	t.Run("on many nodes", func(t *testing.T) {
		m := newMess(t, underused("web web", "web web", "web web", "web web", "web web"))
		m.setStarting("web", time.Minute, time.Minute)
		m.play(13*time.Minute + 30*time.Second)
		m.wantEvicted(t, "", 10)
		m.play(15 * time.Minute)
		m.wantNodes(t, "home")
		m.wantNoMiss(t)
	})
	t.Run("until they are slower than they were", func(t *testing.T) {
		m := newMess(t, underused("web", "web", "web", "web", "web", "web", "web", "web", "web", "web", "web", "web"))
		m.setStarting("web", 0, 25*time.Second)
		m.when(func() bool { return m.evicted("") > 1 }, func() { m.setStarting("web", 0, never) })
		m.play(2 * time.Hour)
		within(t, "the evictions", float64(m.evicted("")), 2, 7)
	})
}

func TestABudgetOfOneAtATimeMayTakeItsTime(t *testing.T) {
	const budget = "---\n{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: b}, spec: {selector: {matchLabels: {app: web}}, maxUnavailable: 1}}"
	m := newMess(t, underused("web web web web web web web web")+budget)
	m.setStarting("web", 0, 40*time.Second)
	m.play(19 * time.Minute)
	m.wantNodes(t, "home")
	m.wantNoMiss(t)
}

// In rounds, a small pod goes before the second large one, and may take its room.
func TestAStepIsRehearsedInTheOrderOfItsRounds(t *testing.T) {
	files := overThreeZones("a", "b", "c") + groupFile("dear", "", "topology.kubernetes.io/zone: b") +
		workloadFile("w0", "2", "0h=6", strings.Replace(spreadsByZone, "web", "w0", 1)) +
		workloadFile("w1", "3", "0h=7", needsZoneB) + workloadFile("w2", "1", "0h=4", "")
	s, err := tryParse(files, Stage{Boot: time.Minute, Jitter: 40 * time.Second})
	if err != nil {
		t.Fatal(err)
	}
	v := defaultVariant()
	v.Plan.ScaleDown.Consolidation.Enabled = true
	m := messOf(newRun(s, v, Options{}), 33, &strings.Builder{})
	t.Cleanup(m.kill)
	m.at(171*time.Second, m.restart)
	if m.play(90 * time.Minute); strings.Contains(m.steps(), "plan: release") {
		t.Errorf("a step was left half done:\n%s", m.steps())
	}
}

func TestOneNodesReplacementsDoNotPassForAnothers(t *testing.T) {
	m := newMess(t, underused("web web", "web web"), inParallel)
	m.edit("home", optOut)
	m.capPerNode("web", "", 3)
	m.play(12 * time.Minute)
	m.wantDrainMiss(t, "")
}

func TestAWorkloadThatHasMissedGoesPodByPod(t *testing.T) {
	m := newMess(t, underused("web web web web web", "anchor"))
	m.edit("n1", optOut)
	m.stopCreating("web")
	m.at(15*time.Minute, func() { m.startCreating("web") })
	m.capPerNode("web", "", 2)
	m.play(40 * time.Minute)
	// The first had no replacement for a time, the second moved, and the third was refused.
	m.wantEvicted(t, "web", 3)
}
