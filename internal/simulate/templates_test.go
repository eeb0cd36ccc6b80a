package simulate

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Each pod is of a new workload, so that only a corrected template can keep it from the group.
func TestALyingTemplateCostsOneRound(t *testing.T) {
	const needsDisk = "nodeSelector: {disk: ssd},"
	for name, lie := range map[string]nodeEdit{
		"a label that never comes": dropLabel("disk"),
		"another value":            setLabel("disk", "hdd"),
		"a taint that stays":       addTaint("dedicated"),
		"fewer cores":              setResource(corev1.ResourceCPU, "2"),
	} {
		t.Run(name, func(t *testing.T) {
			m := newMess(t, groupFile("g", "", "disk: ssd")+groupFile("dear", "", "disk: ssd")+
				workloadFile("first", "3", "0h=2", needsDisk)+workloadFile("second", "3500m", "0h=0, 1h=0, 1h=1", needsDisk))
			m.bornAs("g", lie)
			m.at(30*time.Minute, m.restart)
			if m.play(62 * time.Minute); m.launched("g") != 2 || m.launched("dear") != 3 || m.waiting("") > 0 {
				t.Errorf("%d and %d machines, and %d pods wait:\n%s", m.launched("g"), m.launched("dear"), m.waiting(""), m.steps())
			}
		})
	}
}

func TestALateLabelCostsNothing(t *testing.T) {
	for _, after := range []time.Duration{time.Minute, 5 * time.Minute} {
		m := newMess(t, groupFile("g", "", "disk: ssd")+workloadFile("web", "3", "0h=1, 1h=1, 1h=2", "nodeSelector: {disk: ssd},"))
		m.bornAs("g", dropLabel("disk"))
		m.afterJoining("g", after, m.editing(setLabel("disk", "ssd")))
		if m.play(70 * time.Minute); m.launched("g") != 2 || m.running("web") != 2 {
			t.Errorf("after %v: %d machines and %d pods:\n%s", after, m.launched("g"), m.running("web"), m.steps())
		}
	}
}

func TestAGroupGrowsWhateverBecameOfItsNodes(t *testing.T) {
	for name, spoil := range map[string]func(*mess){
		"all are tainted":    func(m *mess) { m.editAll("g", addTaint("recycle")) },
		"all are relabelled": func(m *mess) { m.editAll("g", setLabel("pool", "old")) },
		"all have shrunk":    func(m *mess) { m.editAll("g", setResource(corev1.ResourceCPU, "3")) },
		"one has just failed": func(m *mess) {
			m.sicken("g-1")
			m.deleteGracefully(m.podsOn(m.nodes["g-1"])[0])
		},
	} {
		for _, restarts := range []bool{false, true} {
			m := newMess(t, groupFile("g", "", "pool: web")+workloadFile("old", "3", "0h=2", "")+
				workloadFile("web", "3500m", "0h=0, 6m=0, 6m=1", "nodeSelector: {pool: web},"))
			m.at(4*time.Minute, func() { spoil(m) })
			if restarts {
				m.at(5*time.Minute, m.restart)
			}
			if m.play(8 * time.Minute); m.waiting("") > 0 {
				t.Errorf("%s, restart %v: %d pods wait:\n%s", name, restarts, m.waiting(""), m.steps())
			}
		}
	}
}

func TestALeftoverMachineSaysNothingAfterARestart(t *testing.T) {
	m := newMess(t, groupFile("g", "", corev1.LabelInstanceTypeStable+": old")+workloadFile("first", "3", "0h=1", "")+workloadFile("web", "3", "0h=0, 30m=0, 30m=2", ""))
	m.at(10*time.Minute, func() {
		m.retype("g", setResource(corev1.ResourceCPU, "2"), setLabel(corev1.LabelInstanceTypeStable, "new"))
	})
	m.at(20*time.Minute, m.restart)
	if m.play(time.Hour); m.launched("g") != 1 {
		t.Errorf("%d machines were made:\n%s", m.launched("g"), m.steps())
	}
}
