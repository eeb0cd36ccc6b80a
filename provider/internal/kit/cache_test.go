package kit

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

var errDown = errors.New("down")

// endpoint answers a call with its number, after a delay.
type endpoint struct {
	calls atomic.Int64
	down  atomic.Bool
	delay time.Duration
}

func (e *endpoint) read(ctx context.Context, _ string) (int64, error) {
	n := e.calls.Add(1)
	select {
	case <-time.After(e.delay):
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	if e.down.Load() {
		return 0, errDown
	}
	return n, nil
}

func (e *endpoint) through(ctx context.Context, m *Memo[string, int64]) (int64, error) {
	return m.Get(ctx, "key", time.Minute, func() (int64, error) { return e.read(ctx, "") })
}

func (e *endpoint) since(ctx context.Context, f *Fresh[string, int64], since time.Time) (int64, error) {
	r := f.Since(ctx, "key", since, func(Reading[int64]) (int64, error) { return e.read(ctx, "") })
	return r.Value, r.Err
}

func expect(t *testing.T, want int64, wantErr error) func(int64, error) {
	return func(got int64, err error) {
		t.Helper()
		if got != want || !errors.Is(err, wantErr) {
			t.Errorf("got %d, %v; want %d, %v", got, err, want, wantErr)
		}
	}
}

func TestAMemoSharesAReadAndOutlastsAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, m := &endpoint{delay: time.Second}, &Memo[string, int64]{}
		expect(t, 0, ErrPending)(m.Peek("key"))
		var callers sync.WaitGroup
		for range 10 {
			callers.Go(func() { expect(t, 1, nil)(e.through(t.Context(), m)) })
		}
		callers.Wait()
		e.down.Store(true)
		time.Sleep(time.Minute)
		expect(t, 1, nil)(e.through(t.Context(), m))
		e.down.Store(false)
		expect(t, 1, nil)(e.through(t.Context(), m))
		time.Sleep(firstPause)
		expect(t, 3, nil)(e.through(t.Context(), m))
	})
}

func TestAMemoBacksOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, m := &endpoint{}, &Memo[string, int64]{}
		e.down.Store(true)
		var tries []int
		for second := range 200 {
			expect(t, 0, errDown)(e.through(t.Context(), m))
			if int(e.calls.Load()) > len(tries) {
				tries = append(tries, second)
			}
			time.Sleep(time.Second)
		}
		if want := []int{0, 5, 15, 35, 75, 135, 195}; !slices.Equal(tries, want) {
			t.Errorf("tried at %v, want %v", tries, want)
		}
	})
}

func TestACallerThatGivesUpCostsOthersNothing(t *testing.T) {
	m, f := &Memo[string, int64]{}, &Fresh[string, int64]{}
	for name, get := range map[string]func(context.Context, *endpoint) (int64, error){
		"Memo":  func(ctx context.Context, e *endpoint) (int64, error) { return e.through(ctx, m) },
		"Fresh": func(ctx context.Context, e *endpoint) (int64, error) { return e.since(ctx, f, time.Time{}) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				e := &endpoint{delay: time.Minute}
				giveUp := func() {
					ctx, cancel := context.WithTimeout(t.Context(), time.Second)
					defer cancel()
					expect(t, 0, context.DeadlineExceeded)(get(ctx, e))
				}
				giveUp()
				go func() {
					time.Sleep(time.Second)
					giveUp()
				}()
				expect(t, 2, nil)(get(t.Context(), e))
			})
		})
	}
}

func TestAKeyThatNobodyAsksForIsForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m Memo[string, int64]
		expect(t, 1, nil)(m.Get(t.Context(), "idle", 24*time.Hour, func() (int64, error) { return 1, nil }))
		expect(t, 2, nil)(m.Get(t.Context(), "busy", 24*time.Hour, func() (int64, error) { return 2, nil }))
		for range 3 {
			time.Sleep(forgetAfter * 2 / 3)
			expect(t, 2, nil)(m.Peek("busy"))
		}
		expect(t, 0, ErrPending)(m.Peek("idle"))
	})
}

func TestFreshNeverServesAReadThatBeganTooEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, f := &endpoint{delay: time.Minute}, &Fresh[string, int64]{}
		var callers sync.WaitGroup
		callers.Go(func() { expect(t, 1, nil)(e.since(t.Context(), f, time.Now())) })
		synctest.Wait()
		written := time.Now()
		for range 10 {
			callers.Go(func() { expect(t, 2, nil)(e.since(t.Context(), f, written)) })
		}
		callers.Wait()
		expect(t, 2, nil)(e.since(t.Context(), f, written))
	})
}

func TestFreshSharesAFailureBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, f := &endpoint{}, &Fresh[string, int64]{}
		e.down.Store(true)
		expect(t, 0, errDown)(e.since(t.Context(), f, time.Time{}))
		e.down.Store(false)
		expect(t, 0, errDown)(e.since(t.Context(), f, time.Time{}))
		time.Sleep(errorLife + time.Second)
		expect(t, 2, nil)(e.since(t.Context(), f, time.Time{}))
	})
}

func TestBackgroundWaitsForTheFirstAnswerOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := &endpoint{delay: time.Second}
		b := NewBackground(t.Context(), Source[string, int64]{Read: e.read, Life: time.Minute, Patience: 3 * time.Second})
		expect(t, 1, nil)(b.Get(t.Context(), "key"))
		time.Sleep(time.Minute)
		expect(t, 1, nil)(b.Get(t.Context(), "key"))
		time.Sleep(2 * time.Second)
		expect(t, 2, nil)(b.Get(t.Context(), "key"))
		e.down.Store(true)
		for range 3 {
			time.Sleep(time.Minute)
			expect(t, 2, nil)(b.Get(t.Context(), "key"))
		}
	})
}

func TestAnEndpointThatHangsCostsOnePatience(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, keys := &endpoint{delay: time.Hour}, strings.Fields("a b c d e f g h i")
		var failures atomic.Int64
		b := NewBackground(t.Context(), Source[string, int64]{
			Read: e.read, Life: time.Minute, Patience: 3 * time.Second,
			Failed: func(string, error) { failures.Add(1) },
		})
		start := time.Now()
		for range 2 {
			b.Start(keys...)
			for _, key := range keys {
				expect(t, 0, ErrPending)(b.Get(t.Context(), key))
			}
		}
		if waited := time.Since(start); waited != 3*time.Second || e.calls.Load() != parallelReads {
			t.Errorf("waited %v, with %d calls under way", waited, e.calls.Load())
		}
		time.Sleep(3 * time.Minute)
		expect(t, 0, context.DeadlineExceeded)(b.Get(t.Context(), "a"))
		if got := failures.Load(); got != int64(len(keys)) {
			t.Errorf("%d failures reported", got)
		}
	})
}

func TestADenialStopsTheReadsOfEveryKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := &endpoint{}
		e.down.Store(true)
		b := NewBackground(t.Context(), Source[string, int64]{
			Read: e.read, Life: 30 * time.Minute, Patience: time.Second,
			Denied: func(err error) bool { return errors.Is(err, errDown) },
		})
		for range 3 {
			expect(t, 0, errDown)(b.Get(t.Context(), "a"))
			e.down.Store(false)
			expect(t, 0, errDown)(b.Get(t.Context(), "b"))
			time.Sleep(10 * time.Minute)
		}
		b.Start("b")
		time.Sleep(time.Second)
		expect(t, 2, nil)(b.Get(t.Context(), "b"))
	})
}

func TestEachWarningIsLoggedOnce(t *testing.T) {
	var out strings.Builder
	n := Notices{Log: slog.New(slog.NewTextHandler(&out, nil))}
	n.Warn("odd", "group", "a", "error", errors.New("request 1"))
	n.Warn("odd", "group", "a", "error", errors.New("request 2"))
	n.Warn("odd", "group", "b")
	if got := out.String(); strings.Count(got, "\n") != 2 || strings.Contains(got, "request 2") {
		t.Errorf("logged %q", got)
	}
}
