package simulate

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

const (
	needsZoneB    = "nodeSelector: {topology.kubernetes.io/zone: b},"
	spreadsByZone = "topologySpreadConstraints: [{maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}}}],"
)

// overThreeZones is group g, with a full node in each of the given zones.
func overThreeZones(zones ...string) string {
	files := strings.Replace(groupFile("g", "", ""), "maxSize: 9", "maxSize: 99, zones: [a, b, c]", 1)
	for i, zone := range zones {
		name := fmt.Sprint("old-", i)
		files += nodeFile("g", name, "topology.kubernetes.io/zone: "+zone) + podFile("old", name, name, "4", "")
	}
	return files
}

func TestPodsGetTheirZonesFromACloudThatEvensOut(t *testing.T) {
	for name, c := range map[string]struct {
		files          string
		launched, kept int
	}{
		"a pod in the emptiest zone":   {overThreeZones("a", "c") + workloadFile("web", "3", "0h=1", needsZoneB), 1, 3},
		"a pod in a zone that is tied": {overThreeZones("a", "b", "c") + workloadFile("web", "3", "0h=1", needsZoneB), 2, 4},
		"a pod in the fullest zone":    {overThreeZones("a", "b", "b", "c") + workloadFile("web", "3", "0h=1", needsZoneB), 4, 5},
		"a pod in a far fuller zone":   {overThreeZones("a", "b", "b", "b", "b", "b", "c") + workloadFile("web", "3", "0h=1", needsZoneB), 10, 8},
		"many pods in one zone":        {overThreeZones("a", "b", "c") + workloadFile("web", "3", "0h=6", needsZoneB), 17, 9},
		"a spread from zero":           {overThreeZones() + workloadFile("web", "1", "0h=24", spreadsByZone), 6, 6},
		"a spread over uneven zones":   {overThreeZones("a", "a", "b", "c") + workloadFile("web", "3", "0h=9", spreadsByZone), 11, 13},
	} {
		for _, restarts := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", restarts ", restarts), func(t *testing.T) {
				m := newMess(t, c.files, func(v *Variant) { v.Plan.ScaleDown.DelayAfterAdd, v.Plan.Fleet.Group.ScaleDownUnneededTime = 0, 0 })
				for at := 30 * time.Second; restarts && at < 10*time.Minute; at += 70 * time.Second {
					m.at(at, m.restart)
				}
				m.play(14 * time.Minute)
				waiting := m.waiting("web")
				m.play(time.Hour)
				if waiting > 0 || m.launched("g") > c.launched || len(m.nodesOf("g")) != c.kept {
					t.Errorf("%d pods waited; %d machines were launched and %d kept\n%s", waiting, m.launched("g"), len(m.nodesOf("g")), m.steps())
				}
			})
		}
	}
}

func TestAZoneThatTheCloudNeverPicksCostsARoundAtATime(t *testing.T) {
	m := newMess(t, overThreeZones("a", "b", "c")+workloadFile("web", "3", "0h=1", needsZoneB))
	m.spread("g", evenly, "a")
	m.at(10*time.Minute, m.restart)
	for until, want := range []int{3, 6, 9, 9} {
		m.play(15*time.Minute + time.Duration(until)*45*time.Minute)
		if m.launched("g") != want {
			t.Fatalf("%d machines were launched by %v, want %d\n%s", m.launched("g"), m.now, want, m.steps())
		}
	}
	if nodes := m.nodesOf("g"); len(nodes) != 3 {
		t.Errorf("the group is left with %v", nodes)
	}
}

func TestAZoneIsTriedAgainWithOneRoundHoweverManyPodsWait(t *testing.T) {
	for _, rule := range []string{"", "affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: APP}}}]}},"} {
		files := overThreeZones()
		for i := range 10 {
			app := fmt.Sprint("web", i)
			files += workloadFile(app, "3", "0h=1", needsZoneB+strings.ReplaceAll(rule, "APP", app))
		}
		m := newMess(t, files)
		m.spread("g", evenly, "a", "c")
		if m.play(2 * time.Hour); m.launched("g") != 10+3+3 {
			t.Errorf("%d machines were launched\n%s", m.launched("g"), m.steps())
		}
	}
}
