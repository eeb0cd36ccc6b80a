package web

import (
	"testing"
	"time"

	"github.com/davit/davit/internal/browsertest"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/pause"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/provider"
)

func pausesAreAtTheTop(t *testing.T, b *browsertest.Browser) {
	page := New(Config{ScanInterval: time.Hour})
	planWith := func(pauses ...pause.Pause) {
		in := plan.Input{Now: time.Now(), Cluster: cluster.NewStore().Snapshot(), Cloud: fleet.Cloud{Groups: []provider.Group{{ID: "spot", Max: 9}}},
			Orders: pause.Record{Pauses: pauses}}
		page.Planned(engine.Pass{Input: in, Plan: plan.Make(in, plan.Defaults())})
	}
	planWith(pause.Pause{Subject: pause.ScaleDown, By: "admin", Reason: hostile}, pause.Pause{Subject: pause.Group("spot")})
	tab := b.Open(t, serve(t, page), hurry)
	tab.Resize(390, 800)
	tab.AwaitSight("Scale-down is paused by admin: "+hostile, "Group spot is paused", "davit resume group/spot")
	tab.Expect(`$("#health").textContent === "Paused" && !$("img")`)
	tab.ExpectReadable()
	tab.Screenshot("paused-390")
	planWith()
	tab.Await(`$("#health").textContent === "Healthy" && !$("#problems").textContent`)
}
