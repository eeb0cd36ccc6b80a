package kubetest

import (
	"os"
	"slices"
	"sync"
	"testing"
)

var shared struct {
	sync.Mutex
	inMain   bool
	cluster  *Cluster
	cleanups []func()
}

// Main runs a package's tests and then stops the [Shared] cluster. Call it from TestMain.
func Main(m *testing.M) {
	shared.inMain = true
	code := m.Run()
	for _, cleanup := range slices.Backward(shared.cleanups) {
		cleanup()
	}
	os.Exit(code)
}

// Shared returns one cluster for all of a package's tests, started with the options of the first
// call. The package's TestMain must call [Main].
func Shared(t TB, options Options) *Cluster {
	t.Helper()
	shared.Lock()
	defer shared.Unlock()
	if !shared.inMain {
		t.Fatal("kubetest.Shared needs a TestMain that calls kubetest.Main")
	}
	if shared.cluster == nil {
		shared.cluster = Start(packageScope{t}, options)
	}
	return shared.cluster
}

// packageScope is a test whose resources last until [Main] ends.
type packageScope struct{ TB }

func (packageScope) Cleanup(cleanup func()) { shared.cleanups = append(shared.cleanups, cleanup) }

// Failed keeps clean-ups from logging to a test that has ended.
func (packageScope) Failed() bool { return false }

func (s packageScope) TempDir() string {
	dir, err := os.MkdirTemp("", "kubetest")
	check(s, err)
	s.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}
