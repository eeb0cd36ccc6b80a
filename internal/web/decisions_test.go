package web

import (
	"errors"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/explain"
	"github.com/davit/davit/internal/history"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/plan/disrupt"
	"github.com/davit/davit/internal/reason"
)

func TestADecisionStaysUnderWayBetweenRareScans(t *testing.T) {
	s, then := newScene(t), time.Now().Add(-30*time.Minute)
	s.page.config.History = history.NewRecorder(false)
	s.scan(func(in *plan.Input) { in.Now = then })
	s.page.config.History.Acted(engine.Action{Kind: engine.RemovalBegan, Time: then, Removal: &disrupt.Removal{Node: s.store.Node("node-100")}})
	if got := get[List[Decision]](t, s.page, "/api/decisions").Items[0]; got.Outcome != history.UnderWay {
		t.Errorf("got %+v", got)
	}
}

func TestDecisionsOfAnEarlierLeader(t *testing.T) {
	earlier, now := history.NewRecorder(false), time.Now().UTC().Truncate(time.Second)
	act := func(kind engine.ActionKind, node string, err error) {
		earlier.Acted(engine.Action{Kind: kind, Time: now, Err: err,
			Removal: &disrupt.Removal{Node: &cluster.Node{Name: node}, Group: "spot", Reason: reason.Reason{Text: "it is empty"}}})
	}
	for _, node := range []string{"a", "b", "c"} {
		act(engine.RemovalBegan, node, nil)
	}
	act(engine.Removed, "a", nil)
	act(engine.Removed, "b", errors.New("throttled"))
	var status corev1.ConfigMap
	p := New(Config{ScanInterval: time.Hour, History: history.NewRecorder(false)})
	if err := errors.Join(earlier.Store(&status), p.config.History.Load(&status)); err != nil {
		t.Fatal(err)
	}
	p.Planned(largePass())

	want := []Decision{
		{Time: now, Kind: "drain", What: "Drain c", Reason: "it is empty", Outcome: "underWay", Status: "under way", Result: "no pod evicted", Node: "c"},
		{Time: now, Kind: "scaleDown", What: "Remove b from spot", Reason: "it is empty", Error: "throttled", Outcome: "failed", Status: "failed", Result: "no pod evicted; throttled", Node: "b"},
		{Time: now, Kind: "scaleDown", What: "Remove a from spot", Reason: "it is empty", Outcome: "done", Status: "done", Result: "no pod evicted", Node: "a"},
	}
	if diff := cmp.Diff(want, get[List[Decision]](t, p, "/api/decisions").Items); diff != "" {
		t.Error(diff)
	}
	if e := get[explain.Explanation](t, p, "/api/explain?subject=node/a"); e.Status != "gone" || e.Summary != "Node a was removed by davit: it is empty." {
		t.Errorf("got %+v", e)
	}
}
