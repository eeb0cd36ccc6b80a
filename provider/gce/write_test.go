package gce

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/davit/davit/provider"
)

func named(names ...string) (machines []provider.Machine) {
	for _, name := range names {
		machines = append(machines, provider.Machine{ID: "gce://acme/us-central1-a/" + name})
	}
	return machines
}

// errUnknown stands for any error that makes no promise about what was written.
var errUnknown = errors.New("an unknown outcome")

func wantError(t *testing.T, err, want error) {
	t.Helper()
	got := err
	if err != nil {
		got = errUnknown
	}
	for _, kind := range []error{provider.ErrConflict, provider.ErrThrottled, provider.ErrOutOfCapacity, provider.ErrRefused, provider.ErrNoAnswer} {
		if errors.Is(err, kind) {
			got = kind
		}
	}
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func TestWritesUnderFaults(t *testing.T) {
	tests := map[string]struct {
		faults []fault
		want   error
		landed bool
	}{
		"a timed-out write is resent and lands once":    {[]fault{landsButTimesOut}, nil, true},
		"a dropped connection is resent and lands once": {[]fault{landsButHangsUp, landsButTimesOut}, nil, true},
		"a lost write is resent":                        {[]fault{unavailable}, nil, true},
		"no answer at all leaves the outcome unknown":   {always(landsButTimesOut), provider.ErrNoAnswer, true},
		"throttling after a timeout promises nothing":   {[]fault{landsButTimesOut, throttled}, provider.ErrNoAnswer, true},
		"403 rateLimitExceeded is throttling":           {[]fault{throttled}, provider.ErrThrottled, false},
		"429 is throttling":                             {[]fault{rejected(http.StatusTooManyRequests, "")}, provider.ErrThrottled, false},
		"a busy group is throttling":                    {[]fault{rejected(http.StatusBadRequest, "resourceNotReady")}, provider.ErrThrottled, false},
		"an exhausted quota is out of capacity":         {[]fault{rejected(http.StatusForbidden, "quotaExceeded")}, provider.ErrOutOfCapacity, false},
		"a missing permission is a refusal":             {[]fault{forbidden}, provider.ErrRefused, false},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			c := newCloud(t)
			grown, shrunk := c.add(region, "pool-up", 3, plain()), c.add(zoneA, "pool-down", 3, plain())
			p := c.open(t, everything)
			c.inject("createInstances", test.faults...)
			c.inject("deleteInstances", test.faults...)
			wantError(t, p.Grow(t.Context(), grown.id(), 3, 5), test.want)
			wantError(t, p.Remove(t.Context(), shrunk.id(), named("pool-down-1")), test.want)
			want := []int{3, 3}
			if test.landed {
				want = []int{5, 2}
			}
			c.change(func() { c.tick(); c.tick() })
			same(t, "targets", []int{p.read(grown).Target, p.read(shrunk).Target}, want)
		})
	}
}

func TestAWriteThatTheCallerGaveUpOnIsNotRepeated(t *testing.T) {
	c := newCloud(t)
	g := c.add(zoneA, "pool-a", 0, plain())
	p := c.open(t, everything)
	arrived := make(chan struct{})
	c.inject("createInstances", func(_ http.ResponseWriter, serve func(http.ResponseWriter)) {
		serve(httptest.NewRecorder())
		close(arrived)
		<-t.Context().Done()
	})
	ctx, giveUp := context.WithCancel(t.Context())
	go func() {
		<-arrived
		giveUp()
	}()
	wantError(t, p.Grow(ctx, g.id(), 0, 2), provider.ErrNoAnswer)
	c.change(func() { c.tick(); c.tick() })
	wantError(t, p.Grow(t.Context(), g.id(), 0, 2), provider.ErrConflict)
	same(t, "size", c.size(g), 2)
}

func TestAGrowthThatArrivesLateIsNotBoughtTwice(t *testing.T) {
	c := newCloud(t)
	g := c.add(zoneA, "pool-a", 0, plain())
	p := c.open(t, everything)
	late := make(chan func(http.ResponseWriter), 1)
	c.inject("createInstances", func(w http.ResponseWriter, serve func(http.ResponseWriter)) {
		late <- serve
		refuse(w, http.StatusGatewayTimeout, "deadlineExceeded")
	}, unavailable, unavailable)
	wantError(t, p.Grow(t.Context(), g.id(), 0, 2), provider.ErrNoAnswer)
	must(t, p.Grow(t.Context(), g.id(), 0, 3))
	(<-late)(httptest.NewRecorder())
	c.change(func() { c.tick(); c.tick() })
	same(t, "size", c.size(g), 3)
}

func TestAnOperationThatOutlastsItsCallHoldsBackTheNext(t *testing.T) {
	c := newCloud(t)
	g := c.add(zoneA, "pool-a", 0, plain())
	p := c.open(t, everything)
	c.held = true
	c.inject("wait", passes, throttled, throttled)
	wantError(t, p.Grow(t.Context(), g.id(), 0, 2), provider.ErrNoAnswer)
	wantError(t, p.Grow(t.Context(), g.id(), 0, 2), provider.ErrThrottled)
	c.change(func() { c.held = false })
	wantError(t, p.Grow(t.Context(), g.id(), 0, 2), provider.ErrConflict)
	same(t, "size", c.size(g), 2)
	same(t, "requests", c.takeCalls()["createInstances"], 1)
}

func TestAnOperationThatFails(t *testing.T) {
	for code, want := range map[string]error{
		"QUOTA_EXCEEDED": provider.ErrOutOfCapacity, "RESOURCE_OPERATION_RATE_EXCEEDED": provider.ErrThrottled, "INTERNAL_ERROR": errUnknown,
	} {
		t.Run(code, func(t *testing.T) {
			c := newCloud(t)
			g := c.add(zoneA, "pool-a", 0, plain())
			p := c.open(t, everything)
			c.held = true
			c.inject("wait", func(w http.ResponseWriter, serve func(http.ResponseWriter)) {
				c.change(func() { c.held, c.operations[0].apply = false, func() error { return errors.New(code) } })
				serve(w)
			})
			wantError(t, p.Grow(t.Context(), g.id(), 0, 2), want)
			same(t, "target", p.read(g).Target, 0)
		})
	}
}

func TestWithoutPermissionToReadOperations(t *testing.T) {
	c := newCloud(t)
	g := c.add(region, "pool-a", 1, plain())
	p := c.open(t, everything)
	c.inject("wait", always(forbidden)...)
	must(t, p.Grow(t.Context(), g.id(), 1, 3))
	must(t, p.Remove(t.Context(), g.id(), named("pool-a-0")))
	same(t, "size", c.size(g), 2)
	same(t, "warnings", p.logged("compute.regionOperations.get"), 1)
}

func TestStaleReadsDoNotHideWrites(t *testing.T) {
	// Odd lags split a read, so that the size is stale while the list of machines is not.
	for _, lag := range []int{1, 2, 3, 5, 1000} {
		c := newCloud(t)
		c.lag = lag
		g := c.add(zoneA, "pool-a", 3, plain())
		p := c.open(t, everything)
		p.list()
		must(t, p.Grow(t.Context(), g.id(), 3, 4))
		same(t, "target after Grow", p.read(g).Target, 4)
		wantError(t, p.Grow(t.Context(), g.id(), 3, 4), provider.ErrConflict)
		for range 2 {
			must(t, p.Remove(t.Context(), g.id(), named("pool-a-0", "pool-a-0")))
			after := p.read(g)
			same(t, "target after Remove", after.Target, 3)
			same(t, "state after Remove", after.Instances[0].State, provider.Deleting)
		}
		same(t, "size", c.size(g), 3)
		same(t, "deletions", c.takeCalls()["deleteInstances"], 1)
	}
}

func TestOthersMayUndoAWrite(t *testing.T) {
	c := newCloud(t)
	g := c.add(zoneA, "pool-a", 1, plain())
	p := c.open(t, everything)
	must(t, p.Grow(t.Context(), g.id(), 1, 2))
	p.list()
	c.change(func() { must(t, g.resize(1)) })
	same(t, "target once the write was seen", p.read(g).Target, 1)

	must(t, p.Grow(t.Context(), g.id(), 1, 2))
	c.change(func() { must(t, g.resize(1)) })
	for _, l := range p.ledgers {
		for i := range l.effects {
			l.effects[i].landed = l.effects[i].landed.Add(-staleWindow - time.Second)
		}
	}
	same(t, "target once reads can no longer be stale", p.read(g).Target, 1)
}

func TestWithdrawingNeverCostsARunningMachine(t *testing.T) {
	c := newCloud(t)
	g := c.add(zoneA, "pool-a", 6, plain())
	p := c.open(t, everything)
	must(t, p.Grow(t.Context(), g.id(), 6, 8))
	c.change(func() { g.vms[6].InstanceStatus = "STAGING" })
	must(t, p.Withdraw(t.Context(), g.id(), 8, 7))
	c.change(func() { same(t, "action on the machine that is furthest along", g.vms[6].CurrentAction, "CREATING") })

	// The seventh launches between the read and the write.
	c.inject("deleteInstances", func(w http.ResponseWriter, serve func(http.ResponseWriter)) {
		c.boot()
		serve(w)
	})
	must(t, p.Withdraw(t.Context(), g.id(), 7, 6))
	running := c.boot()
	same(t, "machines", len(running), 6)
	for _, machine := range named("pool-a-0", "pool-a-1", "pool-a-2", "pool-a-3", "pool-a-4", "pool-a-5") {
		same(t, "group of "+machine.ID, running[machine.ID], "pool-a")
	}
}

func TestLargeWritesGoInBatches(t *testing.T) {
	c := newCloud(t)
	g := c.add(zoneA, "pool-a", 0, plain())
	p := c.open(t, everything)
	must(t, p.Grow(t.Context(), g.id(), 0, 1500))
	same(t, "requests", c.takeCalls()["createInstances"], 2)
	c.inject("deleteInstances", passes, throttled)
	wantError(t, p.Withdraw(t.Context(), g.id(), 1500, 0), errUnknown)
	same(t, "target", p.read(g).Target, 500)
}

func TestRemovalKeepsToTheGroupAndItsMinimum(t *testing.T) {
	c := newCloud(t)
	g := c.add(zoneA, "pool-a", 1, plain())
	p := c.open(t, provider.Config{Nodes: []provider.StaticGroup{{Min: 1, Max: 3, Name: g.id()}}})
	wantError(t, p.Remove(t.Context(), g.id(), named("pool-a-0")), provider.ErrRefused)
	wantError(t, p.Remove(t.Context(), g.id(), []provider.Machine{{ID: "gce://acme/us-central1-b/pool-a-0"}}), provider.ErrRefused)
	wantError(t, p.Remove(t.Context(), g.id(), []provider.Machine{{ID: "aws:///a/i-1"}}), provider.ErrRefused)
	must(t, p.Remove(t.Context(), g.id(), named("pool-a-gone")))
	same(t, "size", c.size(g), 1)
}

func TestAMachineThatLeftTheGroupIsNotDeleted(t *testing.T) {
	c := newCloud(t)
	g := c.add(zoneA, "pool-a", 2, plain())
	p := c.open(t, everything)
	p.list()
	c.change(func() { g.vms, g.manager.TargetSize = g.vms[1:], 1 })
	must(t, p.Remove(t.Context(), g.id(), named("pool-a-0")))
	same(t, "deletions", c.takeCalls()["deleteInstances"], 0)
}

func TestAMachineUnderRepairIsNotWithdrawn(t *testing.T) {
	c := newCloud(t)
	g := c.add(zoneA, "pool-a", 2, plain())
	g.vms[0].CurrentAction, g.vms[0].InstanceStatus = "RECREATING", "STOPPING"
	wantError(t, c.open(t, everything).Withdraw(t.Context(), g.id(), 2, 1), provider.ErrConflict)
}
