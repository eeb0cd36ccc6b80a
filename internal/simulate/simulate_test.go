package simulate

import (
	"strings"
	"testing"
	"time"

	"github.com/davit/davit/internal/manifest"
	"github.com/davit/davit/internal/plan"
)

func defaultVariant() Variant {
	return Variant{Name: "defaults", Plan: plan.Defaults(), ScanInterval: 10 * time.Second,
		Cordon: true, AfterTaint: 5 * time.Second, EvictionRetry: 2 * time.Minute, MaxSoftTaints: 10}
}

func tryParse(files string, stage Stage) (*Scenario, error) {
	in, err := manifest.Read([]string{"-"}, strings.NewReader(files))
	if err != nil {
		return nil, err
	}
	c, err := in.Cluster()
	if err != nil {
		return nil, err
	}
	stage.After = time.Date(2020, 1, 2, 0, 0, 0, 0, time.UTC)
	return FromFiles(c, in.NodeGroups(), stage)
}

func parse(t *testing.T, files string) *Scenario {
	t.Helper()
	s, err := tryParse(files, Stage{Boot: time.Minute, Jitter: 20 * time.Second})
	if err != nil {
		t.Fatalf("%v\n%s", err, files)
	}
	return s
}
