package ipam

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"

	"github.com/davit/davit/internal/kubetest"
)

func TestMain(m *testing.M) { kubetest.Main(m) }

type world struct {
	*testing.T
	*kubetest.Cluster
}

func newWorld(t *testing.T) world {
	w := world{t, kubetest.Shared(t, kubetest.Options{})}
	w.check(w.Client.CoreV1().Nodes().DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	return w
}

func (w world) check(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// run is one controller's surroundings. Each field is optional.
type run struct {
	cloud Sizer
	// onWrite takes the wire's place for each write of a range.
	onWrite func(r *http.Request, wire http.RoundTripper) (*http.Response, error)
	// watched is what the informer follows.
	watched kubernetes.Interface
	log     io.Writer
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (w world) start(s Settings, r run) (stop func()) {
	ctx, stop := context.WithCancel(w.Context())
	config := rest.CopyConfig(w.Config)
	config.Wrap(func(wire http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			if request.Method == http.MethodPatch && r.onWrite != nil {
				body, _ := io.ReadAll(request.Body)
				request.Body = io.NopCloser(bytes.NewReader(body))
				if bytes.Contains(body, []byte("podCIDR")) {
					return r.onWrite(request, wire)
				}
			}
			return wire.RoundTrip(request)
		})
	})
	kube := kubernetes.NewForConfigOrDie(config)
	if r.watched == nil {
		r.watched = kube
	}
	if r.log == nil {
		r.log = io.Discard
	}
	factory := informers.NewSharedInformerFactory(r.watched, 0)
	w.check(s.Start(ctx, r.cloud, kube, factory, slog.New(slog.NewTextHandler(r.log, nil))))
	factory.Start(ctx.Done())
	return stop
}

func (w world) join(name, manager string, spec corev1.NodeSpec) *corev1.Node {
	node, err := w.Client.CoreV1().Nodes().Create(w.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}, metav1.CreateOptions{FieldManager: manager})
	w.check(err)
	return node
}

func (w world) register(name string, ranges ...string) *corev1.Node {
	return w.join(name, "kubelet", corev1.NodeSpec{PodCIDRs: ranges})
}

func (w world) node(name string) *corev1.Node {
	node, err := w.Client.CoreV1().Nodes().Get(w.Context(), name, metav1.GetOptions{})
	w.check(err)
	return node
}

func (w world) want(name, ranges string) {
	w.Helper()
	kubetest.Eventually(w, name+" to get its ranges", func() bool { return w.node(name).Spec.PodCIDR != "" })
	if node := w.node(name); strings.Join(node.Spec.PodCIDRs, " ") != ranges || len(node.Annotations) > 0 {
		w.Errorf("%s has %v and the annotations %v, want %s", name, node.Spec.PodCIDRs, node.Annotations, ranges)
	}
}

func (w world) wantEvent(node *corev1.Node, text string) {
	w.Helper()
	kubetest.Eventually(w, "the event "+text, func() bool {
		events, err := w.Client.CoreV1().Events("").List(w.Context(), metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(node.UID)})
		return err == nil && len(events.Items) > 0 && strings.Contains(events.Items[0].Message, text)
	})
}

func TestRangesAreKeptHandedOutAndTakenBack(t *testing.T) {
	w := newWorld(t)
	w.register("old", "10.0.0.0/25")
	w.register("waiting")
	w.start(settings(t, Flags{sizes: Sizes{IPv4: 25}, size: 26, services: "10.0.1.0/25"}, "10.0.0.0/23,fd00::/48", "RangeAllocator"), run{})
	w.want("waiting", "10.0.0.128/25 fd00::/64")
	w.register("new")
	w.want("new", "10.0.1.128/25 fd00:0:0:1::/64")
	w.want("old", "10.0.0.0/25")

	w.wantEvent(w.register("late"), "10.0.0.0/23 has no free range of /25")
	w.check(w.Client.CoreV1().Nodes().Delete(t.Context(), "old", metav1.DeleteOptions{}))
	w.want("late", "10.0.0.0/25 fd00:0:0:2::/64")
}

func TestAWriteWithNoAnswerKeepsItsRange(t *testing.T) {
	w := newWorld(t)
	var mended atomic.Bool
	w.start(settings(t, Flags{}, "10.0.0.0/23", "RangeAllocator"), run{onWrite: func(r *http.Request, wire http.RoundTripper) (*http.Response, error) {
		if strings.HasSuffix(r.URL.Path, "/unlucky") && !mended.Load() {
			return nil, errors.New("no answer")
		}
		return wire.RoundTrip(r)
	}})
	w.wantEvent(w.register("unlucky"), "no answer")
	w.register("second")
	w.want("second", "10.0.1.0/24")
	w.wantEvent(w.register("third"), "no free range")
	mended.Store(true)
	w.want("unlucky", "10.0.0.0/24")
}

type sizerFunc func(*corev1.Node) (int, error)

func (f sizerFunc) PodRangeSizes(_ context.Context, node *corev1.Node) (ipv4, ipv6 int, err error) {
	ipv4, err = f(node)
	return ipv4, 0, err
}

func TestAWriteFromBeforeARestartCannotLandLate(t *testing.T) {
	w := newWorld(t)
	s := settings(t, Flags{}, "10.0.0.0/16", "CloudAllocator")
	sent := make(chan func() (*http.Response, error), 1)
	w.join("first", "kubelet", corev1.NodeSpec{ProviderID: "sky://first"})
	crash := w.start(s, run{cloud: sizerFunc(func(*corev1.Node) (int, error) { return 0, nil }),
		onWrite: func(r *http.Request, wire http.RoundTripper) (*http.Response, error) {
			// Only a write that is up to date could land.
			if body, _ := io.ReadAll(r.Body); bytes.Contains(body, []byte(fenceAnnotation)) {
				late := r.Clone(t.Context())
				late.Body = io.NopCloser(bytes.NewReader(body))
				sent <- func() (*http.Response, error) { return wire.RoundTrip(late) }
				<-r.Context().Done()
			}
			return nil, errors.New("no answer")
		}})
	land := <-sent
	crash()

	w.start(s, run{cloud: sizerFunc(func(n *corev1.Node) (int, error) {
		if n.Name == "first" {
			return 0, errors.New("throttled")
		}
		return 0, nil
	})})
	w.join("second", "kubelet", corev1.NodeSpec{ProviderID: "sky://second"})
	w.want("second", "10.0.0.0/24")
	response, err := land()
	w.check(err)
	defer response.Body.Close()
	if got := w.node("first").Spec.PodCIDR; got != "" || response.StatusCode != http.StatusConflict {
		t.Errorf("the late write got %s, and the Node has %q", response.Status, got)
	}
}

func TestAStaleWatchHidesNoRange(t *testing.T) {
	w := newWorld(t)
	w.register("unseen", "10.0.0.0/24")
	stale := fake.NewClientset()
	w.start(settings(t, Flags{}, "10.0.0.0/16", "RangeAllocator"), run{watched: stale})
	w.check(stale.Tracker().Add(w.register("new")))
	kubetest.Eventually(t, "a range", func() bool {
		node := w.node("new")
		_, err := stale.CoreV1().Nodes().Update(t.Context(), node, metav1.UpdateOptions{})
		return err == nil && node.Spec.PodCIDR != ""
	})
	w.want("new", "10.0.1.0/24")
}

func TestTheCloudSaysHowLargeARangeIs(t *testing.T) {
	w := newWorld(t)
	w.register("uninitialised")
	sizes := map[string]int{"small": 26, "untagged": 0, "huge": 8}
	w.start(settings(t, Flags{sizes: Sizes{IPv4: 28}}, "10.0.0.0/16", "CloudAllocator"), run{cloud: sizerFunc(func(n *corev1.Node) (int, error) { return sizes[n.Name], nil })})
	w.join("small", "kubelet", corev1.NodeSpec{ProviderID: "sky://small"})
	w.want("small", "10.0.0.0/26")
	w.wantEvent(w.join("huge", "kubelet", corev1.NodeSpec{ProviderID: "sky://huge"}), "/8 does not fit")
	w.join("untagged", "kubelet", corev1.NodeSpec{ProviderID: "sky://untagged"})
	w.want("untagged", "10.0.1.0/24")
	if got := w.node("uninitialised").Spec.PodCIDR; got != "" {
		t.Errorf("a Node with no provider id has %s", got)
	}
}

type logLines chan string

func (l logLines) Write(p []byte) (int, error) {
	l <- string(p)
	return len(p), nil
}

func TestKubeControllerManagerIsNotRaced(t *testing.T) {
	w := newWorld(t)
	w.join("old", "kube-controller-manager", corev1.NodeSpec{PodCIDR: "10.0.0.0/24"})
	log := make(logLines, 100)
	w.start(settings(t, Flags{}, "10.0.0.0/16", "RangeAllocator"), run{log: log})
	w.register("new")
	kubetest.Eventually(t, "a decision", func() bool { return len(log) > 0 || w.node("new").Spec.PodCIDR != "" })
	if got := w.node("new").Spec.PodCIDR; got != "" || !strings.Contains(<-log, "only one of the two") {
		t.Errorf("the Node was given %q, or there was no warning", got)
	}
}

func TestKubeControllerManagerIsNotRacedBeforeItHasShownItself(t *testing.T) {
	for name, earlier := range map[string][]string{"a new cluster": nil, "after it was down": {"kube-controller-manager", component}} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			watched := fake.NewClientset()
			for i, manager := range earlier {
				node := w.join(manager, manager, corev1.NodeSpec{PodCIDR: fmt.Sprintf("10.0.%d.0/24", i)})
				node.CreationTimestamp.Time = time.Unix(int64(i), 0)
				w.check(watched.Tracker().Add(node))
			}
			s := settings(t, Flags{}, "10.0.0.0/16", "RangeAllocator")
			s.headStart = time.Hour
			w.start(s, run{watched: watched})
			w.check(watched.Tracker().Add(w.register("new")))
			w.check(watched.Tracker().Add(w.register("overdue")))
			// The new Node is ahead in the queue, so it has been decided once the other is served.
			kubetest.Eventually(t, "a range", func() bool {
				young, overdue := w.node("new"), w.node("overdue")
				overdue.CreationTimestamp.Time = time.Unix(2, 0)
				for _, node := range []*corev1.Node{young, overdue} {
					_, err := watched.CoreV1().Nodes().Update(t.Context(), node, metav1.UpdateOptions{})
					w.check(err)
				}
				return overdue.Spec.PodCIDR != ""
			})
			if got := w.node("new").Spec.PodCIDR; got != "" {
				t.Errorf("the new Node was given %s", got)
			}
		})
	}
}
