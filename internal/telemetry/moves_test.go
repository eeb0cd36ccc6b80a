package telemetry

import (
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/plan/disrupt"
)

func TestMovesAreSavedWithinBounds(t *testing.T) {
	move := disrupt.Move{Node: "n", Workload: cluster.WorkloadKey{Kind: "Job", Name: cluster.Name{Namespace: "ns", Name: "job"}}, Scheduler: "own",
		Pod: "ns/job-0", UIDs: []types.UID{"u"}, Evicted: epoch.Add(-time.Minute), Fault: "untried", Missed: epoch.AddDate(1, 0, 0)}
	move.Before.Bound = 3
	annotations := map[string]string{}
	check(t, save(plan.Saved{Moves: slices.Repeat([]disrupt.Move{move}, 3000)}, annotations))
	got, err := load(annotations, time.Hour, epoch)
	check(t, err)
	if size := len(annotations[moveAnnotation]); size > maxMoveBytes || len(got.Moves) < 50 {
		t.Fatalf("%d moves take %d bytes", len(got.Moves), size)
	}
	move.Missed = epoch
	if diff := cmp.Diff(move, got.Moves[0]); diff != "" {
		t.Error(diff)
	}
}
