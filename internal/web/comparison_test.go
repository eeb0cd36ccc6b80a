package web

import (
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/browsertest"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/compare"
	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan"
)

func aDryRunShowsItsComparison(t *testing.T, b *browsertest.Browser) {
	c := compare.New(compare.Config{Plan: plan.Defaults(), Rivals: func() []fleet.Rival { return []fleet.Rival{{Name: hostile}} }, Log: slog.New(slog.DiscardHandler)})
	in, snapshot := largePass().Input, *largePass().Input.Cluster
	snapshot.Nodes = slices.Clone(snapshot.Nodes[:8])
	for i := 1; i < 8; i++ {
		snapshot.Nodes[i] = snapshot.Nodes[i].WithTaints([]corev1.Taint{{Key: cluster.RemovalTaint, Effect: corev1.TaintEffectNoSchedule}}, true)
	}
	in.Cluster = &snapshot
	c.Observe(engine.Pass{Input: in, Plan: plan.Make(in, plan.Defaults())})
	page := New(Config{ScanInterval: time.Hour, Comparison: c})
	page.Planned(largePass())

	tab := b.Open(t, serve(t, page))
	tab.AwaitText("Beside <img src=x", "Differences: 7.", "now cost 3.500 less.", "draining node node-0007, which davit would keep", "above the threshold", "2 earlier")
	for _, width := range []int{390, 1280} {
		tab.Resize(width, 900)
		tab.ExpectReadable()
		tab.Screenshot(fmt.Sprint("comparison-", width))
	}
}
