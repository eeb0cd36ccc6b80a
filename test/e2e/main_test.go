package e2e

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/kubetest"
)

var programs = flag.String("programs", "", "folder of control plane programs to use in place of those on PATH")

func TestMain(m *testing.M) {
	// The tests mostly wait, so more run at once than there are cores. A -parallel flag still wins.
	if err := flag.Set("test.parallel", "5"); err != nil {
		panic(err)
	}
	if flag.Parse(); *programs != "" {
		if err := os.Setenv("PATH", *programs+string(os.PathListSeparator)+os.Getenv("PATH")); err != nil {
			panic(err)
		}
	}
	code := m.Run()
	for _, cleanup := range slices.Backward(pool.cleanups) {
		cleanup()
	}
	os.Exit(code)
}

// plane is a control plane with no scheduler: each test runs its own, so that it can stop it.
type plane struct {
	*kubetest.Cluster
	// stock is a kubeconfig with Cluster Autoscaler's role.
	stock string
}

func newPlane(t testing.TB) *plane {
	c := kubetest.Start(t, kubetest.Options{Controllers: []string{"replicaset", "daemonset", "disruption"}})
	for name, value := range map[string]int{"low": 10, "high": 1000} {
		c.Apply(t, fmt.Sprintf("apiVersion: scheduling.k8s.io/v1\nkind: PriorityClass\nmetadata: {name: %s}\nvalue: %d", name, value))
	}
	return &plane{Cluster: c, stock: c.StockKubeconfig(t)}
}

// pool holds the planes that no test is using. Starting one costs more than most tests do.
var pool struct {
	sync.Mutex
	idle     []*plane
	cleanups []func()
}

// borrowPlane gives a test a plane to itself. It is cleared, and lent again, when the test ends.
func borrowPlane(t *testing.T, namespace string) (p *plane) {
	pool.Lock()
	if last := len(pool.idle) - 1; last >= 0 {
		p, pool.idle = pool.idle[last], pool.idle[:last]
	}
	pool.Unlock()
	if p == nil {
		p = newPlane(pooled{t})
	}
	t.Cleanup(func() {
		kubetest.Retry(t, "the cluster to be cleared", func() error { return p.clear(namespace) })
		pool.Lock()
		defer pool.Unlock()
		pool.idle = append(pool.idle, p)
	})
	return p
}

// clear closes the namespace first, so that no controller can put a pod back.
func (p *plane) clear(namespace string) error {
	core, apps, all := p.Client.CoreV1(), p.Client.AppsV1(), metav1.ListOptions{}
	now := metav1.DeleteOptions{GracePeriodSeconds: new(int64)}
	_ = core.Namespaces().Delete(background, namespace, metav1.DeleteOptions{}) // the probe shows whether it worked
	probe := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "probe"}}
	if _, err := core.ConfigMaps(namespace).Create(background, probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); !apierrors.IsForbidden(err) {
		return fmt.Errorf("the namespace is still open: %w", err)
	}
	for _, err := range []error{
		apps.ReplicaSets(namespace).DeleteCollection(background, now, all),
		apps.DaemonSets(namespace).DeleteCollection(background, now, all),
		core.Pods(namespace).DeleteCollection(background, now, all),
		core.ConfigMaps(namespace).DeleteCollection(background, now, all),
		p.Client.CoordinationV1().Leases(namespace).DeleteCollection(background, now, all),
		core.Nodes().DeleteCollection(background, now, all),
	} {
		if err != nil {
			return err
		}
	}
	return nil
}

// pooled is a test whose resources last until all tests have ended.
type pooled struct{ testing.TB }

func (pooled) Failed() bool { return false }

func (pooled) Cleanup(cleanup func()) {
	pool.Lock()
	defer pool.Unlock()
	pool.cleanups = append(pool.cleanups, cleanup)
}

func (p pooled) TempDir() string {
	dir, err := os.MkdirTemp("", "davit-e2e")
	check(p, err)
	p.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
