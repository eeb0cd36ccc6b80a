package simulate

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/davit/davit/internal/prediction"
)

// underused is a group whose node "home" stays and has room, and a node n0, n1 and so on for each
// of the lists of apps. An app whose name begins with "db" is a StatefulSet, and "job" a Job. One that
// begins with "own" has a scheduler of its own, and "slow" has nine minutes of grace.
func underused(nodes ...string) string {
	files := groupFile("g", "", "") + nodeFile("g", "home", "") + podFile("anchor", "anchor", "home", "100m", "")
	replicas, apps := map[string]int{}, []string{}
	for i, list := range nodes {
		files += nodeFile("g", fmt.Sprint("n", i), "")
		for _, app := range strings.Fields(list) {
			files += podFile(app, fmt.Sprint(app, "-", replicas[app]), fmt.Sprint("n", i), "200m", specOf(app))
			if replicas[app]++; replicas[app] == 1 {
				apps = append(apps, app)
			}
		}
	}
	for _, app := range apps {
		file := workloadFile(app, "200m", fmt.Sprint("0h=", replicas[app]), specOf(app))
		if strings.HasPrefix(app, "db") {
			file = strings.Replace(file, "Deployment", "StatefulSet", 1)
		} else if strings.HasPrefix(app, "job") {
			file = strings.Replace(file, "apps/v1, kind: Deployment", "batch/v1, kind: Job", 1)
		}
		files += file
	}
	return files
}

func specOf(app string) string {
	switch {
	case strings.HasPrefix(app, "own"):
		return "schedulerName: own,"
	case strings.Contains(app, "slow"):
		return "terminationGracePeriodSeconds: 540,"
	}
	return ""
}

func inParallel(v *Variant) { v.Plan.ScaleDown.MaxDrains = 10 }

func consolidating(v *Variant) {
	v.Plan.ScaleDown.Consolidation.Enabled, v.Plan.ScaleDown.Consolidation.MaxShare, v.Plan.Fleet.Group.ScaleDownUtilizationThreshold = true, 1, 0
}

func (m *mess) hasEvicted(app string) func() bool { return func() bool { return m.evicted(app) > 0 } }

func (m *mess) wantEvicted(t *testing.T, app string, want int) {
	t.Helper()
	if got := m.evicted(app); got != want {
		t.Fatalf("at %v, %d pods of %q are evicted, want %d\n%s", m.now, got, app, want, m.steps())
	}
}

// wantNodes also wants none of them tainted.
func (m *mess) wantNodes(t *testing.T, want ...string) {
	t.Helper()
	if got := m.nodesOf(""); !slices.Equal(got, want) || len(m.drainingNodes())+len(m.faults) > 0 {
		t.Fatalf("at %v the nodes are %v, with %v draining, want %v; faults: %v\n%s", m.now, got, m.drainingNodes(), want, m.faults, m.steps())
	}
}

func (m *mess) wantDrainMiss(t *testing.T, saw string) {
	t.Helper()
	if !slices.ContainsFunc(m.saved.Misses, func(miss prediction.Miss) bool {
		return miss.Act == prediction.Drain && strings.Contains(miss.Saw, saw)
	}) {
		t.Fatalf("no miss says %q: %v\n%s", saw, m.saved.Misses, m.steps())
	}
}

func TestADeadSchedulerCostsOnePod(t *testing.T) {
	for name, c := range map[string]struct {
		nodes  []string
		change func(*Variant)
	}{
		"one workload":        {[]string{"web web", "web web", "web"}, func(*Variant) {}},
		"many on each node":   {[]string{"a b c", "d e f"}, func(*Variant) {}},
		"parallel drains":     {[]string{"a b", "c d", "a e"}, inParallel},
		"StatefulSets":        {[]string{"db1 db2", "db1 db3"}, inParallel},
		"Jobs":                {[]string{"job1 job2", "job1 job3"}, inParallel},
		"consolidation steps": {[]string{"a b", "c d", "a e"}, func(v *Variant) { consolidating(v); inParallel(v) }},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMess(t, underused(c.nodes...), c.change)
			m.stopScheduler("")
			m.when(m.hasEvicted(""), func() { m.after(time.Second, m.restart) })
			m.at(time.Hour, m.restart)
			m.play(3 * time.Hour)
			m.wantEvicted(t, "", 1)
			m.wantDrainMiss(t, "has not tried its replacement")
			m.startScheduler("")
			m.play(4 * time.Hour)
			m.wantNodes(t, "home")
		})
	}
}

func TestAWaitingReplacementSpeaksForALostRecord(t *testing.T) {
	m := newMess(t, underused("web web", "web"))
	m.stopScheduler("")
	m.when(m.hasEvicted(""), func() {
		m.saved.Moves = nil
		m.restart()
	})
	m.play(3 * time.Hour)
	m.wantEvicted(t, "", 1)
	m.wantNodes(t, "home", "n0")
}

func TestAHoldOffIsAsNarrowAsItsEvidence(t *testing.T) {
	t.Run("another scheduler's pods and empty nodes go", func(t *testing.T) {
		m := newMess(t, underused("own1", "own2 own2", "web web web", ""))
		m.stopScheduler("own1")
		m.stopScheduler("own2")
		m.play(13 * time.Minute)
		m.wantEvicted(t, "own2", 0)
		m.play(time.Hour)
		m.wantNodes(t, "home", "n1")
	})
	t.Run("a scheduler that binds a younger pod is alive", func(t *testing.T) {
		m := newMess(t, underused("stuck", "web web")+workloadFile("late", "3", "0h=0, 30m=0, 30m=1, 31m=1, 31m=0", ""))
		m.stopScheduler("stuck")
		m.play(29 * time.Minute)
		m.wantEvicted(t, "web", 0)
		m.play(30*time.Minute + 30*time.Second)
		if kept := fmt.Sprint(m.last.Kept); strings.Contains(kept, "left alone") {
			t.Errorf("still held: %s", kept)
		}
	})
	for _, app := range []string{"full", "db"} {
		t.Run("a workload that makes no pods: "+app, func(t *testing.T) {
			m := newMess(t, underused(app+" "+app, app+" "+app, "web web web"))
			m.stopCreating(app)
			m.at(time.Hour, m.restart)
			m.play(3 * time.Hour)
			m.wantEvicted(t, app, 1)
			m.wantEvicted(t, "web", 3)
			m.wantDrainMiss(t, "no replacement was made")
			m.startCreating(app)
			m.play(4 * time.Hour)
			m.wantNodes(t, "home")
		})
	}
	t.Run("two such workloads speak for their namespace", func(t *testing.T) {
		m := newMess(t, underused("a", "b", "c", "d", "e"), inParallel)
		m.stopCreating("")
		m.play(25 * time.Minute)
		m.wantEvicted(t, "", 2)
	})
}

func TestAReplacementThatOnlyItsOldNodeWillTakeGetsItBack(t *testing.T) {
	files := strings.Replace(underused("picky"), nodeFile("g", "n0", ""), groupFile("dear", "", "")+nodeFile("dear", "n0", ""), 1)
	m := newMess(t, files, func(v *Variant) { v.Plan.Fleet.Group.ScaleDownUnneededTime = time.Minute })
	m.capPerNode("picky", "g", 0)
	m.at(5*time.Minute, m.restart)
	m.play(16 * time.Minute)
	m.wantEvicted(t, "picky", 1)
	m.wantNodes(t, "home", "n0")
	m.wantDrainMiss(t, "came back")
	if m.running("picky") != 1 || m.launched("") > 0 {
		t.Errorf("%d pods run, and %d machines were launched\n%s", m.running("picky"), m.launched(""), m.steps())
	}
}

func TestAPodThatReturnsStopsItsDrain(t *testing.T) {
	m := newMess(t, underused("back back back", "web web web web"), func(v *Variant) { v.Plan.Fleet.Group.ScaleDownUnneededTime = time.Minute })
	// As with a webhook that sets nodeName, nothing shows it beforehand.
	for _, w := range m.workloads {
		if newPod := w.NewPod; appOf(w.Template) == "back" {
			w.NewPod = func(n int) (*corev1.Pod, []runtime.Object) {
				pod, storage := newPod(n)
				pod.Spec.NodeName = "n0"
				return pod, storage
			}
		}
	}
	m.at(5*time.Minute, m.restart)
	m.play(16 * time.Minute)
	m.wantEvicted(t, "back", 1)
	m.wantNodes(t, "home", "n0")
	m.wantDrainMiss(t, "came back")
}

func TestAWorkloadThatIsScaledInMeanwhileIsNoMiss(t *testing.T) {
	m := newMess(t, underused("web web", "other"))
	m.stopCreating("web")
	m.when(m.hasEvicted("web"), func() {
		w := m.podsOf("web")[1].workload
		m.follow(w, []Change{{At: m.now + time.Second, Replicas: 1}})
		m.after(2*time.Second, func() { m.startCreating("web") })
	})
	m.play(13 * time.Minute)
	m.wantNodes(t, "home")
	if len(m.saved.Misses) > 0 {
		t.Errorf("got %v", m.saved.Misses)
	}
}

func TestAnOptOutStopsADrainAtAnyMoment(t *testing.T) {
	const budget = "---\n{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: b}, spec: {selector: {matchLabels: {app: web}}, maxUnavailable: 1}}"
	for name, opt := range map[string]func(*mess){
		"node": func(m *mess) { m.edit("n0", optOut) },
		"pod":  func(m *mess) { m.editPods("web", optPodOut) },
		"node, unseen by the watch": func(m *mess) {
			m.silenceWatch(30 * time.Second)
			m.edit("n0", optOut)
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMess(t, underused("web web web")+budget)
			// By then the budget is putting the second eviction off.
			m.when(m.hasEvicted(""), func() { m.after(5*time.Second, func() { opt(m) }) })
			m.play(time.Hour)
			m.wantEvicted(t, "", 1)
			m.wantNodes(t, "home", "n0")
		})
	}
}

func TestADrainThatOnlyWaitsLetsOthersGo(t *testing.T) {
	for _, app := range []string{"slow", "dbslow"} {
		m := newMess(t, underused(app, "web web"))
		m.setStopping(app, atEndOfGrace)
		m.play(13 * time.Minute)
		if got := m.nodesOf(""); !slices.Equal(got, []string{"home", "n0"}) {
			t.Errorf("with %s stopping, the nodes are %v\n%s", app, got, m.steps())
		}
		m.play(21 * time.Minute)
		m.wantNodes(t, "home")
	}
}

func TestAHealthyDrainTakesThreeRounds(t *testing.T) {
	m := newMess(t, underused("a a a b b b db db"))
	m.play(time.Hour)
	m.wantEvicted(t, "", 8)
	// The last round waits ten seconds for the StatefulSet's first pod to stop.
	within(t, "the seconds from the first eviction to the last", (m.evictions[7].at - m.evictions[0].at).Seconds(), 10, 16)
}

func TestAStrandedRemovalHoldsNothingForEver(t *testing.T) {
	// Home has room for the pod of one node only.
	files := groupFile("g", "", "") + groupFile("lost", "", "") + nodeFile("g", "home", "") + podFile("anchor", "anchor", "home", "2", "") +
		nodeFile("lost", "n0", "") + podFile("old", "old", "n0", "1200m", "") + workloadFile("old", "1200m", "0h=1", "") +
		nodeFile("g", "n1", "") + podFile("web", "web", "n1", "1500m", "nodeSelector: {davit.dev/group: g},") +
		workloadFile("web", "1500m", "0h=1", "nodeSelector: {davit.dev/group: g},")
	for name, strand := range map[string]func(*mess){
		"unreadable": func(m *mess) { m.suffer("lost", Unreadable, always) },
		"vanished":   func(m *mess) { m.vanish("lost") },
	} {
		for _, crashes := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", crash: ", crashes), func(t *testing.T) {
				m := newMess(t, files, func(v *Variant) { v.Drain.AfterTaint = 20 * time.Second })
				m.when(m.isDraining("n0"), func() {
					strand(m)
					if crashes {
						m.restart()
					}
				})
				m.play(time.Hour)
				m.wantEvicted(t, "old", 0)
				m.wantNodes(t, "home", "n0")
			})
		}
	}
	t.Run("finalizer", func(t *testing.T) {
		m := newMess(t, files)
		m.deleteHeld("n0")
		m.play(13 * time.Minute)
		m.wantNodes(t, "home", "n0")
	})
}
