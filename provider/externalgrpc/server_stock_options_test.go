package externalgrpc

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/externalgrpc/stockpb"
	"github.com/davit/davit/provider/providertest"
)

// since135 are the flags as Cluster Autoscaler 1.35 and later send them: without the old fields.
func since135() *stockpb.Options {
	flags := encodeSettings(provider.DefaultSettings())
	flags.OldUnneededTime, flags.OldUnreadyTime, flags.OldProvisionTime = nil, nil, nil
	return flags
}

func TestOptionsDoNotEndTheStartupTimeWhereTheFlagsAreSafe(t *testing.T) {
	slower := provider.Options{ScaleDownUnneededTime: new(time.Hour)}
	for name, c := range map[string]struct {
		options provider.Options
		size    int
		flags   *stockpb.Options
		// want says whether options are sent before the group grows, and 1, 11 and 21 minutes after.
		want  [4]bool
		warns int
	}{
		"the same as the flags":    {provider.Options{ScaleDownUnneededTime: new(10 * time.Minute)}, 1, since135(), [4]bool{}, 0},
		"only a startup time":      {provider.Options{MaxNodeStartupTime: new(time.Hour)}, 1, since135(), [4]bool{}, 0},
		"a shorter wait":           {provider.Options{ScaleDownUnneededTime: new(time.Minute)}, 1, since135(), [4]bool{true, false, false, true}, 0},
		"a longer wait":            {slower, 1, since135(), [4]bool{true, true, true, true}, 1},
		"a longer wait, from zero": {slower, 0, since135(), [4]bool{true, false, true, true}, 1},
		"a lower threshold":        {provider.Options{ScaleDownUtilizationThreshold: new(0.0)}, 1, since135(), [4]bool{true, true, true, true}, 1},
		"a longer provision time":  {provider.Options{MaxNodeProvisionTime: new(time.Hour)}, 0, since135(), [4]bool{true, true, true, true}, 1},
		"zero or max":              {provider.Options{ZeroOrMaxNodeScaling: new(true)}, 0, since135(), [4]bool{true, true, true, true}, 1},
		"a client that keeps its startup time": {
			provider.Options{ScaleDownUnneededTime: new(time.Minute)}, 1, encodeSettings(provider.DefaultSettings()), [4]bool{true, true, true, true}, 0,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g := providertest.FakeGroup("main", c.size)
				g.Options = c.options
				fake, log := providertest.NewFake(g), &bytes.Buffer{}
				server := NewServer(fake)
				server.Log = slog.New(slog.NewTextHandler(log, nil))
				s := newStockServer(server)
				loop := func(after time.Duration) bool {
					time.Sleep(after)
					must(s.Refresh(t.Context(), nil))
					return must(s.NodeGroupGetOptions(t.Context(), &stockpb.NodeGroupGetOptionsRequest{Id: "main", Defaults: c.flags})).GetOptions() != nil
				}
				before := loop(0)
				succeeds(t, fake.Grow(t.Context(), "main", c.size, c.size+1))
				succeeds(t, fake.Boot(t.Context()))
				if got := [4]bool{before, loop(time.Minute), loop(10 * time.Minute), loop(10 * time.Minute)}; got != c.want {
					t.Errorf("sent options: %v, want %v", got, c.want)
				}
				if n := strings.Count(log.String(), "may buy too many"); n != c.warns {
					t.Errorf("%d warnings, want %d", n, c.warns)
				}
			})
		})
	}
}
