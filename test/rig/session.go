package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"runtime"
	"slices"
	"time"
)

const pollPeriod = 100 * time.Millisecond

// outcome is a report that is printed as JSON.
type outcome interface{ misses() []string }

type measurement struct {
	name    string
	measure func(*session) outcome
}

// attempt prints the measurement's report, and says whether it passed. If not, its logs are kept.
func (m measurement) attempt(ctx context.Context, stdout, stderr io.Writer) (ok bool) {
	logger := log.New(stderr, m.name+": ", 0)
	dir, err := os.MkdirTemp("", "rig-")
	if err != nil {
		logger.Print(err)
		return false
	}
	runCtx, cancel := context.WithCancel(ctx)
	t := &session{ctx: runCtx, dir: dir, log: logger}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		result := m.measure(t)
		t.check(ctx.Err())
		t.check(json.NewEncoder(stdout).Encode(result))
		ok = len(result.misses()) == 0
	}()
	<-ended
	cancel()
	for _, cleanup := range slices.Backward(t.cleanups) {
		cleanup()
	}
	if ok || ctx.Err() != nil {
		_ = os.RemoveAll(dir)
	} else {
		logger.Print("logs are in ", dir)
	}
	return ok
}

// session is one measurement's lifetime, and what kubetest takes for a test. As in a test, a
// fatal error ends the goroutine, so other goroutines may use only Context and Logf.
type session struct {
	ctx      context.Context
	dir      string
	log      *log.Logger
	cleanups []func()
}

func (t *session) Cleanup(cleanup func())          { t.cleanups = append(t.cleanups, cleanup) }
func (t *session) Context() context.Context        { return t.ctx }
func (t *session) Helper()                         {}
func (t *session) Logf(format string, args ...any) { t.log.Printf(format, args...) }

// TempDir is always the same folder, so that a run's logs lie together.
func (t *session) TempDir() string { return t.dir }

// Failed keeps kubetest from printing the ends of logs that are kept whole.
func (t *session) Failed() bool { return false }

func (t *session) Fatal(args ...any) {
	if t.ctx.Err() != nil {
		t.log.Print("interrupted")
	} else {
		t.log.Print(args...)
	}
	runtime.Goexit()
}

func (t *session) Fatalf(format string, args ...any) { t.Fatal(fmt.Sprintf(format, args...)) }
func (t *session) Skipf(format string, args ...any)  { t.Fatalf(format, args...) }

func (t *session) check(err error) {
	if err != nil {
		t.Fatal(err)
	}
}

func (t *session) sleep(d time.Duration) { t.check(sleep(t.ctx, d)) }

// poll reports whether done came true within the limit.
func (t *session) poll(limit time.Duration, done func() bool) bool {
	for deadline := time.Now().Add(limit); time.Now().Before(deadline); t.sleep(pollPeriod) {
		if done() {
			return true
		}
	}
	return false
}

func (t *session) await(what string, limit time.Duration, done func() bool) {
	if !t.poll(limit, done) {
		t.Fatalf("waited %v for %s", limit, what)
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}
