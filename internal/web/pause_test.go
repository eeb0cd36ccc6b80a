package web

import (
	"errors"
	"sync/atomic"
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
	var pauses atomic.Pointer[pause.List]
	pauses.Store(&pause.List{{Subject: pause.ScaleDown, By: "admin", Reason: hostile}, {Subject: pause.Group("spot")}})
	page := New(Config{ScanInterval: time.Hour, Pauses: func() pause.List { return *pauses.Load() }})
	page.Planned(engine.Pass{Err: errors.New("no route to the cloud")})
	tab := b.Open(t, serve(t, page), hurry)
	tab.AwaitSight("no route to the cloud", "Group spot is paused")

	// The one plan knows of no pause.
	in := plan.Input{Now: time.Now(), Cluster: cluster.NewStore().Snapshot(), Cloud: fleet.Cloud{Groups: []provider.Group{{ID: "spot", Max: 9}}}}
	page.Planned(engine.Pass{Input: in, Plan: plan.Make(in, plan.Defaults())})
	tab.Await(`$("#health").textContent === "Paused"`)
	tab.Resize(390, 800)
	tab.AwaitSight("Scale-down is paused by admin: "+hostile, "Group spot is paused", "davit resume group/spot")
	tab.Expect(`!$("img")`)
	tab.ExpectReadable()
	tab.Screenshot("paused-390")
	pauses.Store(&pause.List{})
	tab.Await(`$("#health").textContent === "Healthy" && !$("#problems").textContent`)
}
