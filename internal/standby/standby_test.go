package standby

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/davit/davit/internal/telemetry"
	"github.com/davit/davit/provider"
)

// lister is a provider that panics on any write.
type lister struct {
	provider.Provider
	list func(context.Context) ([]provider.Group, error)
}

func (l lister) Groups(ctx context.Context) ([]provider.Group, error) { return l.list(ctx) }

func listing(list func(context.Context) ([]provider.Group, error)) Config {
	return Config{ScanInterval: 10 * time.Second, Report: func(*telemetry.Obstacle) {}, LeaderHasGroups: func(context.Context) bool { return false },
		Open: func(context.Context) (provider.Provider, error) { return lister{list: list}, nil }}
}

func TestOneGroupThatCanBeReadIsEnough(t *testing.T) {
	good, bad := provider.Group{ID: "good"}, provider.Group{ID: "bad", Err: errors.New("denied")}
	for name, c := range map[string]struct {
		groups               []provider.Group
		leaderHasAny, passes bool
	}{
		"one of two":              {[]provider.Group{bad, good}, true, true},
		"none of one":             {[]provider.Group{bad}, false, false},
		"no groups for anyone":    {nil, false, true},
		"none of the leader's":    {nil, true, false},
		"one that the leader has": {[]provider.Group{good}, true, true},
	} {
		config := listing(func(context.Context) ([]provider.Group, error) { return c.groups, nil })
		config.LeaderHasGroups = func(context.Context) bool { return c.leaderHasAny }
		if obstacle := New(config).prove(t.Context()); (obstacle == nil) != c.passes {
			t.Errorf("%s: got %v", name, obstacle)
		}
	}
}

func TestAFailureToOpenIsTheSetUpsOrTheClouds(t *testing.T) {
	_, absent := os.Open("absent")
	for err, want := range map[error]telemetry.Source{
		absent: telemetry.SetUp,
		&net.OpError{Op: "dial", Err: errors.New("refused")}: telemetry.Cloud,
		context.DeadlineExceeded:                             telemetry.Cloud,
	} {
		s := New(Config{Open: func(context.Context) (provider.Provider, error) { return nil, fmt.Errorf("opening: %w", err) }})
		if got := s.prove(t.Context()).Source; got != want {
			t.Errorf("%v has the source %d, want %d", err, got, want)
		}
	}
}

func TestASlowCloudIsListedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lists := 0
		s := New(listing(func(ctx context.Context) ([]provider.Group, error) {
			lists++
			select {
			case <-ctx.Done():
			case <-time.After(time.Minute):
			}
			return nil, ctx.Err()
		}))
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		if err := s.During(ctx, s.Await); err != nil || lists != 1 {
			t.Errorf("got %v after %d lists", err, lists)
		}
	})
}

func TestProofsAreRareButAClaimGetsAFreshOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lists atomic.Int32
		var revoked atomic.Bool
		s := New(listing(func(context.Context) ([]provider.Group, error) {
			lists.Add(1)
			if revoked.Load() {
				return nil, errors.New("revoked")
			}
			return nil, nil
		}))
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		err := s.During(ctx, func(ctx context.Context) error {
			time.Sleep(10*time.Minute - time.Second)
			if n := lists.Load(); n != 10 {
				t.Errorf("%d lists in ten minutes", n)
			}
			revoked.Store(true)
			return s.Await(ctx)
		})
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a claim went by an old proof, and got %v", err)
		}
	})
}
