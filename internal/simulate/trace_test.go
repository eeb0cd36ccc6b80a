package simulate

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/davit/davit/internal/trace"
)

func TestTraceReplacesWorkloadsAndStartsAtItsFirstPod(t *testing.T) {
	const unix = 1_700_000_000 * time.Second
	s := parse(t, groupFile("g", "", "")+workloadFile("web", "3", "0h=5", ""))
	err := s.Replay(&trace.Trace{Pods: []trace.Pod{
		{Name: "twin", MilliCPU: 3000, Created: unix + time.Minute, Deleted: unix + time.Hour},
		{Name: "twin", MilliCPU: 3000, Created: unix, Deleted: trace.Forever},
		{Name: "brief", MilliCPU: 100, Created: unix, Deleted: unix + 5*time.Second},
	}})
	if err != nil {
		t.Fatal(err)
	}
	results, err := Run(t.Context(), s, []Variant{defaultVariant()}, Options{})
	if want := (Totals{Pods: 3, PodsNeverRan: 1, NodesAdded: 2, NodesRemoved: 1, PeakNodes: 2, FinalNodes: 1}); err != nil || results[0].Totals != want {
		t.Errorf("got %+v, %v; want %+v", results[0].Totals, err, want)
	}
}

func TestTraceInMillisecondsIsRefused(t *testing.T) {
	err := parse(t, groupFile("g", "", "")).Replay(&trace.Trace{Pods: []trace.Pod{{Name: "long", Deleted: 2 * MaxDuration}}})
	if err == nil || !strings.Contains(err.Error(), "times must be in seconds") {
		t.Errorf("got %v", err)
	}
}

// BenchmarkTrace replays 1,000 pods over four days on 16 groups.
func BenchmarkTrace(b *testing.B) {
	var files string
	for i := range 16 {
		files += strings.Replace(groupFile(fmt.Sprint("g", i), "", ""), "cpu: 4", fmt.Sprint("cpu: ", 4+i), 1)
	}
	s, err := tryParse(files, Stage{Boot: time.Minute, Jitter: 20 * time.Second})
	var pods []trace.Pod
	for random := rand.New(rand.NewPCG(1, 1)); len(pods) < 1000; {
		at := time.Duration(random.IntN(4*86400)) * time.Second
		pods = append(pods, trace.Pod{MilliCPU: 1000 + random.Int64N(12000), Created: at, Deleted: at + time.Duration(random.ExpFloat64()*float64(time.Hour))})
	}
	if err != nil || s.Replay(&trace.Trace{Pods: pods}) != nil {
		b.Fatal("no scenario", err)
	}
	for b.Loop() {
		if _, err := Run(b.Context(), s, []Variant{defaultVariant()}, Options{}); err != nil {
			b.Fatal(err)
		}
	}
}

// BenchmarkLargeMinimum starts with many machines, each of which boots at a time of its own.
func BenchmarkLargeMinimum(b *testing.B) {
	s, err := tryParse(`{apiVersion: davit.dev/v1alpha1, kind: NodeGroup, metadata: {name: g},
 spec: {minSize: 1000, maxSize: 1000, template: {status: {allocatable: {cpu: 4, memory: 8Gi}}}}}`, Stage{Boot: time.Minute, Jitter: 20 * time.Second})
	if err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		if _, err := Run(b.Context(), s, []Variant{defaultVariant()}, Options{}); err != nil {
			b.Fatal(err)
		}
	}
}
