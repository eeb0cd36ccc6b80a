package dryrun

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	"k8s.io/klog/v2"

	"github.com/davit/davit/internal/kubetest"
)

func TestMain(m *testing.M) {
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	kubetest.Main(m)
}

// world starts settled: the Node a, with its route, behind the Service web.
type world struct {
	*testing.T
	*kubetest.Cluster
	sky sky
	off []string
}

func newWorld(t *testing.T) *world {
	w := &world{T: t, Cluster: kubetest.Shared(t, kubetest.Options{APIServerFlags: []string{"--disable-admission-plugins=TaintNodesByCondition"}})}
	w.sky = sky{machines: map[string]machine{}, backends: map[string]string{"web": "a"}}
	w.check(w.Client.CoreV1().Nodes().DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	services := w.Client.CoreV1().Services("default")
	all, err := services.List(t.Context(), metav1.ListOptions{LabelSelector: "!component"})
	w.check(err)
	for _, s := range all.Items {
		w.check(services.Delete(t.Context(), s.Name, metav1.DeleteOptions{}))
		_, err := services.Patch(t.Context(), s.Name, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
		if len(s.Finalizers) > 0 {
			w.check(err)
		}
	}
	w.addNode("a", 1, nil)
	w.addService("web", "")
	return w
}

func (w *world) check(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// addNode adds a settled Node with its machine and route, and then lets edit unsettle it.
func (w *world) addNode(name string, number int, edit func(*corev1.Node)) {
	address, podRange := fmt.Sprint("10.0.0.", number), fmt.Sprintf("10.244.%d.0/24", number)
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.NodeSpec{ProviderID: "sky://" + name, PodCIDRs: []string{podRange}}}
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address}}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: "True"}, {Type: corev1.NodeNetworkUnavailable, Status: "False", Reason: "RouteCreated"}}
	w.sky.machines[name] = machine{address: address}
	w.sky.routes = append(w.sky.routes, &cloudprovider.Route{Name: name, TargetNode: types.NodeName(name), DestinationCIDR: podRange})
	if edit != nil {
		edit(node)
	}
	_, err := w.Client.CoreV1().Nodes().Create(w.Context(), node, metav1.CreateOptions{})
	w.check(err)
}

func (w *world) addService(name, annotation string) {
	w.Apply(w, fmt.Sprintf(`{"apiVersion": "v1", "kind": "Service", "spec": {"type": "LoadBalancer", "ports": [{"port": 80}]},
		"metadata": {"name": %q, "annotations": {"sky": %q}, "finalizers": ["service.kubernetes.io/load-balancer-cleanup"]},
		"status": {"loadBalancer": {"ingress": [{"hostname": "%[1]s.example"}]}}}`, name, annotation))
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// run has an administrator's rights, and fails the test if anything but a read reaches the wire.
func (w *world) run(out io.Writer) Run {
	settings, err := options.NewDefaultComponentConfig()
	w.check(err)
	settings.KubeCloudShared.ConfigureCloudRoutes, settings.KubeCloudShared.ClusterCIDR = true, "10.244.0.0/16"
	settings.NodeController.ConcurrentNodeStatusUpdates = 1
	kube := rest.CopyConfig(w.Config)
	kube.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if r.Method != http.MethodGet {
				w.Errorf("%s %s was sent", r.Method, r.URL)
			}
			return next.RoundTrip(r)
		})
	})
	return Run{Kube: kube, Settings: *settings, Out: out, Log: slog.New(slog.DiscardHandler),
		Enabled: func(name string) bool { return !slices.Contains(w.off, name) },
		NewCloud: func(ctx context.Context, kube func() (*rest.Config, error), tell func(context.Context, string)) (cloudprovider.Interface, error) {
			early, err := kube()
			w.check(err)
			_, err = kubernetes.NewForConfigOrDie(early).CoreV1().Events("default").Create(ctx, &corev1.Event{}, metav1.CreateOptions{})
			w.check(err)
			s := w.sky
			s.tell = tell
			return &s, nil
		}}
}

func (w *world) want(code int, lines string) {
	w.Helper()
	var out strings.Builder
	err := w.run(&out).Once(w.Context())
	got := 0
	if changes, ok := errors.AsType[ChangesError](err); ok {
		got = changes.CommandExitCode()
	} else if err != nil {
		got = 1
	}
	if diff := cmp.Diff(strings.TrimPrefix(lines, "\n")+"\n", out.String()); diff != "" || got != code {
		w.Errorf("exit code %d (%v), want %d; output (-want +got):\n%s", got, err, code, diff)
	}
}

func notReady(n *corev1.Node) { n.Status.Conditions[0].Status = "Unknown" }

func uninitialised(n *corev1.Node) {
	n.Spec.ProviderID, n.Status.Addresses, n.Status.Conditions = "", nil, n.Status.Conditions[:1]
	n.Spec.Taints = []corev1.Taint{{Key: "node.cloudprovider.kubernetes.io/uninitialized", Effect: "NoSchedule"}}
}

func TestASettledClusterHasNoChange(t *testing.T) {
	w := newWorld(t)
	w.addService("theirs", "elsewhere")
	w.want(0, "Dry run: 0 changes, 0 warnings, 0 errors.")
}

func TestANewNodeIsFollowedThroughEveryController(t *testing.T) {
	w := newWorld(t)
	w.addNode("b", 2, uninitialised)
	w.sky.routes = w.sky.routes[:1]
	w.want(3, `
change   Node b: remove taint node.cloudprovider.kubernetes.io/uninitialized:NoSchedule
change   Node b: add label rack (7)
change   Node b: add provider id (sky://b)
change   Node b: add addresses (InternalIP 10.0.0.2)
change   Node b: add condition NetworkUnavailable (False, RouteCreated)
change   Route 10.244.2.0/24 to b: create a route by 10.0.0.2
change   Service default/web: open the shared firewall
change   Service default/web: set the backends of web to a b
Dry run: 8 changes, 0 warnings, 0 errors.`)

	w.off = []string{names.CloudNodeController, names.NodeRouteController, names.ServiceLBController}
	w.want(0, "Dry run: 0 changes, 0 warnings, 0 errors.")
}

func TestNodesThatHaveDrifted(t *testing.T) {
	w := newWorld(t)
	w.addNode("back", 2, func(n *corev1.Node) {
		n.Spec.Taints = []corev1.Taint{{Key: "node.cloudprovider.kubernetes.io/shutdown", Effect: "NoSchedule"}}
	})
	w.addNode("gone", 3, notReady)
	delete(w.sky.machines, "gone")
	w.addNode("moved", 4, func(n *corev1.Node) {
		n.Status.Addresses[0].Address, n.Labels = "10.9.9.9", map[string]string{corev1.LabelInstanceType: "large"}
	})
	w.addNode("off", 5, notReady)
	w.sky.machines["off"] = machine{address: "10.0.0.5", off: true}
	w.sky.backends["web"] = "a back moved off"
	w.want(3, `
change   Node back: remove taint node.cloudprovider.kubernetes.io/shutdown:NoSchedule
change   Node gone: delete it
change   Node moved: add label node.kubernetes.io/instance-type (large)
change   Node moved: change addresses from "InternalIP 10.9.9.9" to "InternalIP 10.0.0.4"
change   Node off: add taint node.cloudprovider.kubernetes.io/shutdown:NoSchedule
change   Route 10.244.3.0/24 to gone: delete route gone
Dry run: 6 changes, 0 warnings, 0 errors.`)
}

func TestANodeWithAFinalizerOutlivesItsDeletion(t *testing.T) {
	w := newWorld(t)
	w.addNode("held", 2, func(n *corev1.Node) {
		notReady(n)
		n.Finalizers = []string{"example.com/hold"}
	})
	nodes := w.Client.CoreV1().Nodes()
	defer func() {
		_, err := nodes.Patch(t.Context(), "held", types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
		w.check(err)
	}()
	delete(w.sky.machines, "held")
	w.want(3, `
change   Node held: delete it
Dry run: 1 change, 0 warnings, 0 errors.`)

	w.check(nodes.Delete(t.Context(), "held", metav1.DeleteOptions{}))
	w.want(0, "Dry run: 0 changes, 0 warnings, 0 errors.")
}

func TestServicesThatComeAndGo(t *testing.T) {
	w := newWorld(t)
	for _, name := range []string{"new", "newer"} {
		w.Apply(w, `{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "`+name+`"}, "spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}}`)
	}
	w.check(w.Client.CoreV1().Services("default").Delete(w.Context(), "web", metav1.DeleteOptions{}))
	w.want(3, `
change   Service default/new: add finalizer service.kubernetes.io/load-balancer-cleanup
change   Service default/new: open the shared firewall
change   Service default/new: set the backends of new to a
change   Service default/new: add load balancer address (new.example)
change   Service default/newer: add finalizer service.kubernetes.io/load-balancer-cleanup
change   Service default/newer: set the backends of newer to a
change   Service default/newer: add load balancer address (newer.example)
change   Service default/web: delete balancer web
change   Service default/web: remove finalizer service.kubernetes.io/load-balancer-cleanup
Dry run: 9 changes, 0 warnings, 0 errors.`)
}

func TestAWarningIsNoChange(t *testing.T) {
	w := newWorld(t)
	w.addService("web", "odd")
	w.want(0, `
warning  Service default/web: Odd: the annotation is odd
Dry run: 0 changes, 1 warning, 0 errors.`)
}

func TestWhatCannotBeJudgedOutweighsChanges(t *testing.T) {
	w := newWorld(t)
	w.addService("refused", "bad")
	w.addNode("mistaken", 2, func(n *corev1.Node) {
		uninitialised(n)
		n.Annotations = map[string]string{"alpha.kubernetes.io/provided-node-ip": "10.9.9.9"}
	})
	w.addNode("unread", 3, notReady)
	w.sky.machines["unread"], w.sky.routesErr = machine{err: errors.New("throttled")}, errors.New("no table")
	w.want(1, `
error    Node mistaken: it would not be initialised; the log says why
error    Node unread: throttled
error    Routes: no table
error    Service default/refused: the annotation is bad
change   Service default/web: open the shared firewall
change   Service default/web: set the backends of web to a mistaken unread
Dry run: 2 changes, 0 warnings, 4 errors.`)
}

func TestACloudsOwnClientWritesNothing(t *testing.T) {
	w := newWorld(t)
	w.sky.onNode = func(ctx context.Context, kube kubernetes.Interface, node *corev1.Node) error {
		if _, err := kube.CoreV1().ServiceAccounts("default").CreateToken(ctx, "sky", &authenticationv1.TokenRequest{}, metav1.CreateOptions{}); err == nil {
			t.Error("a token seemed to be made")
		}
		if _, err := kube.CoreV1().Namespaces().Get(ctx, "default", metav1.GetOptions{}); err != nil {
			return err
		}
		_, err := kube.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, []byte(`{"spec":{"unschedulable":true}}`), metav1.PatchOptions{})
		return err
	}
	w.want(1, `
change   Node a: update its other fields
error    serviceaccounts default/sky: a dry run cannot follow the request to create /api/v1/namespaces/default/serviceaccounts/sky/token
Dry run: 1 change, 0 warnings, 1 error.`)
}

func TestListingIsAllTheAccessThatItNeeds(t *testing.T) {
	w := newWorld(t)
	w.addNode("off", 2, notReady)
	w.sky.machines["off"] = machine{address: "10.0.0.2", off: true}
	run := w.run(io.Discard)
	run.Kube = kubetest.Config(t, w.RoleKubeconfig(t, kubetest.Rule("", "nodes services", "list")))
	if err := run.Once(t.Context()); err != (ChangesError{3}) { //nolint:errorlint // It is never wrapped.
		t.Errorf("with the role: %v", err)
	}
	run.Kube = kubetest.Config(t, w.RoleKubeconfig(t, kubetest.Rule("", "nodes", "list")))
	if err := run.Once(t.Context()); err == nil || !strings.Contains(err.Error(), "listing Services: ") {
		t.Errorf("with less: %v", err)
	}
}

type writerFunc func(string)

func (f writerFunc) Write(p []byte) (int, error) {
	f(string(p))
	return len(p), nil
}

func TestRepeatedPassesPrintWhatTheLastDidNotFind(t *testing.T) {
	w := newWorld(t)
	w.sky.backends["web"] = ""
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var passes []string
	w.check(w.run(writerFunc(func(text string) {
		switch passes = append(passes, text); len(passes) {
		case 2:
			w.addService("web", "odd")
		case 3:
			w.addService("web", "")
		case 4:
			w.addService("web", "odd")
		case 5:
			stop()
		}
	})).Repeat(ctx, time.Millisecond))
	if diff := cmp.Diff([]string{
		"change   Service default/web: open the shared firewall\nchange   Service default/web: set the backends of web to a\nDry run: 2 changes, 0 warnings, 0 errors.\n",
		"Dry run: 2 changes, 0 warnings, 0 errors.\n",
		"warning  Service default/web: Odd: the annotation is odd\nDry run: 2 changes, 1 warning, 0 errors.\n",
		"Dry run: 2 changes, 0 warnings, 0 errors.\n",
		"warning  Service default/web: Odd: the annotation is odd\nDry run: 2 changes, 1 warning, 0 errors.\n",
	}, passes); diff != "" {
		t.Error(diff)
	}
}
