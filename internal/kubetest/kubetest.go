// Package kubetest runs real programs for tests: a Kubernetes control plane on loopback, davit's
// own binaries, and the tools that they are used with. Only the kubelets are stand-ins.
//
// Whatever a function starts is stopped when the test that it was given ends. To share a control
// plane, start it in a parent test, or see [Shared].
package kubetest

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
	"time"
)

// TB is the part of [testing.TB] that this package uses, so that a program can play the test.
type TB interface {
	Cleanup(func())
	Context() context.Context
	Failed() bool
	Fatal(args ...any)
	Fatalf(format string, args ...any)
	Helper()
	Logf(format string, args ...any)
	Skipf(format string, args ...any)
	TempDir() string
}

// Patience is how long a wait lasts before it fails. It allows for a heavily loaded machine.
const Patience = 3 * time.Minute

// Eventually polls until done is true, and fails the test after [Patience].
func Eventually(t TB, what string, done func() bool) {
	t.Helper()
	Retry(t, what, func() error {
		if done() {
			return nil
		}
		return errors.New("it never happened")
	})
}

// Retry polls until try succeeds, and fails the test with the last error after [Patience].
func Retry(t TB, what string, try func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		err := try()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s: %v", Patience, what, err)
		}
		time.Sleep(pause)
	}
}

// FreeAddress returns a loopback host:port that stays free for this test, even while its server
// restarts. The port is below the range that the kernel hands out, and holding its UDP twin keeps
// other test processes from choosing it.
func FreeAddress(t TB) string {
	t.Helper()
	const first, count = 20000, 12000
	var address string
	Retry(t, "a free port", func() error {
		address = net.JoinHostPort("127.0.0.1", strconv.Itoa(first+rand.IntN(count)))
		claim, err := net.ListenPacket("udp", address)
		if err != nil {
			return err
		}
		probe, err := net.Listen("tcp", address)
		if err != nil {
			return errors.Join(err, claim.Close())
		}
		t.Cleanup(func() { _ = claim.Close() })
		return probe.Close()
	})
	return address
}

func check(t TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
