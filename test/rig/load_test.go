package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestEveryScenarioLoads(t *testing.T) {
	paths, err := filepath.Glob("scenarios/*")
	check(t, err)
	if len(paths) == 0 {
		t.Fatal("there are no scenarios")
	}
	for _, path := range paths {
		s, err := loadScenario(path, "")
		if err != nil {
			t.Error(err)
		} else if s.About == "" {
			t.Errorf("%s does not say what it is about", path)
		}
	}
}

func TestAMistakeIsNamedWithItsPlace(t *testing.T) {
	for _, c := range []struct{ old, replacement, want string }{
		{"kind: Scenario", "kind: Scenery", ": no document is of kind Scenario"},
		{"kind: NodeGroup", "", ":12: the document has no kind"},
		{"  maxSize: 5", "\tmaxSize: 5", ": yaml: line 18"},
		{"settle:", "setle:", `unknown field "setle"`},
		{"bootTime: 0s", "protocol: older", `:1: Scenario: cloud.protocol is "older"`},
		{"settle: 1s", "duration: 1h", ":1: Scenario: timeout is 3m0s"},
		{"sizes: {g: 3}", "sizes: {h: 3}", `:1: Scenario: expect.sizes: there is no group "h"`},
		{"sizes: {g: 3}", "removes: [h-0]", `:1: Scenario: no group makes a node "h-0"`},
		{"maxSize: 5", "minSize: 5", ":12: NodeGroup g: minSize is 5"},
		{"size: '1'", "size: one", `:12: NodeGroup g: annotation rig/initial-size: "one" is not a count`},
		{"rig/initial-size", "rig/size", ":12: NodeGroup g: annotation rig/size: the rig has no such annotation"},
		{"rig/initial-size", "rig/devices", `"1" is not DRIVER=COUNT`},
		{"kind: ReplicaSet", "kind: ReplicaSat", `:24: ReplicaSat web: apiVersion "apps/v1" has no such kind`},
		{"replicas: 3", "replica: 3", `unknown field "replica"`},
		{"place-on: g-0", "place-on: h-0", `:24: ReplicaSet web: no group makes a node "h-0"`},
		{"rig/place-on: g-0", replicasAnnotation + ": '9s=1, 2s=4'", "2s comes after a later time"},
		{"---\n", "---\nkind: NodeGroup\napiVersion: davit.dev/v1alpha1\nmetadata: {name: g}\n---\n", ":16: NodeGroup g: it is already defined at"},
	} {
		path := smallWith(t, c.old, c.replacement)
		_, err := loadScenario(path, "")
		if err == nil || !strings.HasPrefix(err.Error(), path) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q for %q: got %v, want the file's name and %q", c.replacement, c.old, err, c.want)
		}
	}
}

func TestAFileSavedOnWindowsLoads(t *testing.T) {
	text, err := os.ReadFile(small)
	check(t, err)
	s, err := loadScenario(write(t, "small.yaml", "\ufeff"+strings.ReplaceAll("---\n"+string(text)+"---\n", "\n", "\r\n")), "")
	check(t, err)
	if s.groups[0].initialSize != 1 || s.objects[0].pods != 3 || s.Settle.Duration != time.Second {
		t.Errorf("got %+v, want one node, three pods and a second to settle", s)
	}
}

func TestACurveJoinsItsPoints(t *testing.T) {
	c, err := parseCurve("10s=2, 20s=12, 30s=0")
	check(t, err)
	for seconds, want := range map[int]int{0: 2, 10: 2, 13: 5, 20: 12, 25: 6, 99: 0} {
		if got := c.replicasAt(time.Duration(seconds) * time.Second); got != want {
			t.Errorf("%d replicas at %d s, want %d", got, seconds, want)
		}
	}
}
