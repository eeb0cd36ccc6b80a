package simulate

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// The two other nodes have 2 and 1.5 CPUs left. A small pod that went first would take from the 2.
func TestAStepEvictsItsLargePodsFirst(t *testing.T) {
	files := strings.Replace(groupFile("g", "", ""), "maxSize: 9", "maxSize: 3", 1) + nodeFile("g", "a", "") + nodeFile("g", "b", "") + nodeFile("g", "half", "") +
		podFile("anchor", "anchor-a", "a", "2", "") + podFile("anchor", "anchor-b", "b", "2500m", "") +
		workloadFile("wide", "2", "0h=1", "") + podFile("wide", "wide-0", "half", "2", "") + workloadFile("tiny", "500m", "0h=3", "")
	for i := range 3 {
		files += podFile("tiny", fmt.Sprint("tiny-", i), "half", "500m", "")
	}
	s, err := tryParse(files, Stage{Boot: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	v := defaultVariant()
	v.Plan.ScaleDown.Consolidation.Enabled, v.Plan.Fleet.Group.ScaleDownUtilizationThreshold = true, 0.1
	m := messOf(newRun(s, v, Options{}), 1, &strings.Builder{})
	t.Cleanup(m.kill)
	m.edit("a", optOut)
	m.edit("b", optOut)
	m.play(time.Hour)
	m.wantEvicted(t, "", 4)
	if m.nodes["half"] != nil || m.waiting("") > 0 {
		t.Errorf("the step was not finished:\n%s", m.steps())
	}
}
