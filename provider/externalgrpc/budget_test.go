package externalgrpc

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/externalgrpc/stockpb"
	"github.com/davit/davit/provider/providertest"
)

const scanInterval = 10 * time.Second

// fleet has 50 groups of that many machines.
func fleet(machines int) *providertest.Fake {
	groups := make([]provider.Group, 50)
	for n := range groups {
		groups[n] = providertest.FakeGroup(fmt.Sprint("group-", n), machines)
	}
	return providertest.NewFake(groups...)
}

func TestNoIdleMinuteOfTheStockProtocolCosts700Calls(t *testing.T) {
	optionalCallsFail := grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		switch request.(type) {
		case *stockpb.NodeGroupGetOptionsRequest, *stockpb.PricingNodePriceRequest:
			return nil, status.Error(codes.Unknown, "not implemented")
		}
		return handle(ctx, request)
	})
	for name, c := range map[string]struct {
		options []grpc.ServerOption
		scans   int
	}{
		"while every answer expires": {nil, 6 * 16},
		"while optional calls fail":  {[]grpc.ServerOption{optionalCallsFail}, 6 * 2},
	} {
		t.Run(name, func(t *testing.T) {
			l := connect(t, NewServer(fleet(2)).RegisterStock, c.options...)
			var totals []int
			for scan := range c.scans {
				l.after(t, scanInterval)
				if totals = append(totals, l.count(anyMethod)); scan >= 6 && totals[scan]-totals[scan-6] >= 700 {
					t.Fatalf("%d calls in the minute up to scan %d", totals[scan]-totals[scan-6], scan)
				}
			}
			if c.options == nil && l.count(getTemplate) < 2*50 {
				t.Errorf("only %d template reads in 16 minutes", l.count(getTemplate))
			}
		})
	}
}

// watch starts a watch, and returns a channel that has a value after each report.
func watch(t testing.TB, w provider.Watcher) <-chan struct{} {
	changed := make(chan struct{}, 1)
	go func() {
		_ = w.Watch(t.Context(), func() {
			select {
			case changed <- struct{}{}:
			default:
			}
		})
	}()
	<-changed
	return changed
}

func TestAnIdleMinuteAt5000NodesCostsSevenBatchedCalls(t *testing.T) {
	l := connect(t, NewServer(fleet(100)).Register)
	watch(t, l)
	for range time.Minute / scanInterval {
		machines := 0
		for _, g := range l.after(t, scanInterval) {
			machines += len(g.Instances)
		}
		if machines != 5000 {
			t.Fatalf("%d machines", machines)
		}
	}
	if got := l.count(anyMethod); got != 7 {
		t.Errorf("%d calls, want a watch and six listings", got)
	}
}

// stockOut makes a launch fail, and returns once the stream of changes has led the client to it.
func stockOut(t testing.TB, fake *providertest.Fake, l *link, changed <-chan struct{}, code string) {
	_ = fake.Edit("group-7", func(g *provider.Group) error {
		g.Target, g.Failure = len(g.Instances)+1, &provider.Failure{Code: code, OutOfCapacity: true}
		return nil
	})
	for seen := false; !seen; {
		select {
		case <-changed:
		case <-time.After(time.Minute):
			t.Fatal("the stock-out was never reported")
		}
		seen = slices.ContainsFunc(l.after(t, 0), func(g provider.Group) bool {
			return g.Failure != nil && g.Failure.Code == code && g.Failure.OutOfCapacity
		})
	}
}

func TestAStockOutArrivesWithNoPolling(t *testing.T) {
	fake := fleet(1)
	l := connect(t, NewServer(fake).Register)
	changed := watch(t, l)
	for _, code := range []string{"First", "Second", "Third", "Fourth"} {
		stockOut(t, fake, l, changed, code)
	}
}

func BenchmarkStockOutAt5000Nodes(b *testing.B) {
	fake := fleet(100)
	l := connect(b, NewServer(fake).Register)
	changed := watch(b, l)
	for n := 0; b.Loop(); n++ {
		stockOut(b, fake, l, changed, fmt.Sprint("Out", n))
	}
}

// The figures include the server, which runs in the same process.
func BenchmarkRefreshAt5000Nodes(b *testing.B) {
	for _, name := range []string{"stock", "batched"} {
		b.Run(name, func(b *testing.B) {
			l := connect(b, protocols[name](fleet(100)))
			l.after(b, 0)
			before := l.count(anyMethod)
			b.ReportAllocs()
			for b.Loop() {
				l.after(b, scanInterval)
			}
			b.ReportMetric(float64(l.count(anyMethod)-before)/float64(b.N)*6, "calls/min")
		})
	}
}
