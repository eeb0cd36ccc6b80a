package clusterapi

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/davit/davit/internal/kubetest"
	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/providertest"
)

func TestConformance(t *testing.T) {
	for _, test := range []struct {
		version schema.GroupVersion
		kind    kind
	}{{v1beta2, kindDeployment}, {v1beta2, kindSet}, {v1beta2, kindPool}, {v1beta1, kindDeployment}, {openShift, kindSet}} {
		t.Run(test.version.String()+" "+string(test.kind), func(t *testing.T) {
			s := newSite(t, test.version)
			id := s.add(test.kind, "main", 1, s.keys.optionPrefix()+"maxnodestartuptime: 3m")
			other := s.add(kindSet, "other", 1, "")
			p := s.open()
			if test.kind == kindSet {
				// Cluster Autoscaler's chart leaves out machinesets/scale.
				role := s.StockKubeconfig(t, append(chartRules(test.version.Group), kubetest.Rule(test.version.Group, "machinesets/scale", "patch"))...)
				p = s.openAs(role, provider.Config{AutoDiscovery: []string{"clusterapi:namespace=" + s.namespace}}, nil)
			}
			p.catchUp = kubetest.Patience
			s.keep(s.reconcile)
			providertest.Run(t, providertest.Subject{
				Provider: p.clusterAPI, Group: id, Bystander: other,
				Overrides: map[string]provider.Options{id: {MaxNodeStartupTime: new(3 * time.Minute)}, other: {}},
				Detach:    s.detachFrom(test.kind, "main"),
				Boot: func(ctx context.Context) error {
					_, err := s.boot(ctx)
					return err
				},
			})
		})
	}
}

func TestARefreshOf5000MachinesMakesNoCalls(t *testing.T) {
	s := newSite(t, v1beta2)
	var work errgroup.Group
	work.SetLimit(parallelism)
	for g := range 100 {
		work.Go(func() error {
			name := fmt.Sprint("group-", g)
			deployment, err := s.create(t.Context(), kindDeployment, name, name, nil, s.limited(""), "replicas: 50")
			if err != nil {
				return err
			}
			set, err := s.create(t.Context(), kindSet, name, name, deployment, "", "replicas: 50")
			for m := 0; m < 50 && err == nil; m++ {
				_, err = s.create(t.Context(), kindMachine, fmt.Sprint(name, "-", m), name, set, "", fmt.Sprintf("providerID: 'test://%d/%d'", g, m))
			}
			return err
		})
	}
	must(t, work.Wait())

	var reads, watches atomic.Int32
	p := s.openAs(stockRole, provider.Config{AutoDiscovery: []string{"clusterapi:namespace=" + s.namespace}},
		func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
			if r.URL.Query().Has("watch") {
				watches.Add(1)
			} else {
				reads.Add(1)
			}
			return next.RoundTrip(r)
		})
	machines := 0
	for _, g := range p.list() {
		machines += len(g.Instances)
	}
	same(t, "machines", machines, 5000)
	// Discovery, a probe and a list of each kind in pages of 500, and the one infrastructure template.
	t.Logf("the start took %d reads and %d watches", reads.Load(), watches.Load())
	if calls := reads.Swap(0) + watches.Load(); calls > 30 {
		t.Errorf("the start took %d calls", calls)
	}
	p.list()
	same(t, "calls of a refresh", reads.Swap(0), 0)
	p.read("MachineDeployment/" + s.namespace + "/group-7")
	same(t, "calls for one group", reads.Swap(0), 3)
}

func TestSelection(t *testing.T) {
	newSite(t, v1beta2).add(kindDeployment, "in-another-namespace", 0, "")
	s := newSite(t, v1beta2)
	here := "clusterapi:namespace=" + s.namespace
	s.add(kindDeployment, "a", 0, s.keys.minSize()+`: "2"`)
	s.add(kindPool, "b", 0, "")
	s.add(kindDeployment, "elsewhere", 0, "")
	s.patch(kindDeployment, "elsewhere", "spec: {clusterName: neighbour}")
	s.add(kindDeployment, "unmanaged", 0, "")
	s.patch(kindDeployment, "unmanaged", "metadata: {annotations: null}")
	static := func(name string) provider.StaticGroup {
		return provider.StaticGroup{Min: 1, Max: 3, Name: "MachineDeployment/" + s.namespace + "/" + name}
	}
	const several = "discovery matches groups of several clusters"
	for name, test := range map[string]struct {
		config provider.Config
		want   map[string]string
	}{
		"by cluster": {provider.Config{AutoDiscovery: []string{here + ",clusterName=work"}}, map[string]string{"a": "2-100", "b": "0-100"}},
		"by label, with flags adding up": {
			provider.Config{AutoDiscovery: []string{here + "," + s.keys.poolName() + "=b", here + ",clusterName=neighbour"}},
			map[string]string{"b": "0-100", "elsewhere": "0-100"},
		},
		"a flag that spans clusters scales none": {provider.Config{AutoDiscovery: []string{here}}, map[string]string{"a": several, "b": several, "elsewhere": several}},
		"a --nodes of another form is ignored": {
			provider.Config{AutoDiscovery: []string{here + ",clusterName=work"}, Nodes: []provider.StaticGroup{{Min: 1, Max: 10, Name: "a"}}},
			map[string]string{"a": "2-100", "b": "0-100"},
		},
		"the last namespace and cluster of a flag count": {
			provider.Config{AutoDiscovery: []string{"clusterapi:namespace=x,clusterName=work,clusterName=neighbour,namespace=" + s.namespace}},
			map[string]string{"elsewhere": "0-100"},
		},
		"a repeated label must match both ways": {
			provider.Config{AutoDiscovery: []string{here + "," + s.keys.poolName() + "=a," + s.keys.poolName() + "=b"}}, nil,
		},
		"a flag with no namespace keeps to the first that is named": {
			provider.Config{AutoDiscovery: []string{"clusterapi:clusterName=work", here + ",clusterName=neighbour"}},
			map[string]string{"a": "2-100", "b": "0-100", "elsewhere": "0-100"},
		},
		"--nodes beats annotations, and needs none": {
			provider.Config{Nodes: []provider.StaticGroup{static("a"), static("unmanaged"), static("typo")}},
			map[string]string{"a": "1-3", "unmanaged": "1-3", "typo": "not found"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			s.t = t
			p := s.openAs(stockRole, test.config, nil)
			groups := p.list()
			same(t, "groups", slices.Sorted(maps.Keys(groups)), slices.Sorted(maps.Keys(test.want)))
			for name, g := range groups {
				mentions(t, fmt.Sprintf("%d-%d %v", g.Min, g.Max, g.Err), test.want[name])
				if g.Err != nil {
					wantError(t, p.Grow(t.Context(), g.ID, 0, 1), provider.ErrRefused)
				}
			}
		})
	}
}

func TestGroupsThatAreNotDavitsToScale(t *testing.T) {
	s := newSite(t, v1beta2)
	paused := s.add(kindDeployment, "paused", 0, s.keys.paused()+`: ""`)
	s.add(kindDeployment, "bad-minimum", 0, s.keys.minSize()+": few")
	s.add(kindDeployment, "empty-minimum", 0, s.keys.minSize()+`: ""`)
	s.add(kindDeployment, "high-minimum", 0, s.keys.minSize()+`: "101"`)
	s.add(kindPool, "external", 0, s.keys.managedBy()+": cloud")
	s.add(kindDeployment, "topology", 0, "")
	_, err := s.client(kindDeployment).Patch(t.Context(), "topology", types.MergePatchType, []byte(`{"spec":{"replicas":1}}`), metav1.PatchOptions{FieldManager: "capi-topology"})
	must(t, err)
	p := s.open()
	p.list()
	groups := p.list()
	same(t, "number of groups", len(groups), 5)
	for name, want := range map[string]string{
		"bad-minimum": `min-size: "few" is not a whole number`, "high-minimum": "above the maximum",
		"empty-minimum": `min-size: "" is not a whole number`, "external": "something else sets its replicas", "topology": "unset replicas there",
	} {
		mentions(t, groups[name].Err, want)
	}
	wantError(t, p.Grow(t.Context(), paused, 0, 1), provider.ErrRefused)
	same(t, "warnings about the pause", p.logged("it is paused"), 1)
}

func TestThePauseKeepsItsNameUnderAnotherAPIGroup(t *testing.T) {
	s := newSite(t, v1beta1)
	s.add(kindDeployment, "a", 0, `cluster.x-k8s.io/paused: ""`)
	same(t, "number of groups", len(s.open().list()), 0)
}

func TestOptionsIgnoreCaseAndEmptyValues(t *testing.T) {
	s := newSite(t, v1beta2)
	prefix := s.keys.optionPrefix()
	id := s.add(kindDeployment, "a", 0, prefix+`scaledownunneededtime: 2H, `+prefix+`scaledownunreadytime: "", `+prefix+`scaledownutilizationthreshold: "0"`)
	p := s.open()
	same(t, "options", p.read(id).Options, provider.Options{ScaleDownUnneededTime: new(2 * time.Hour), ScaleDownUtilizationThreshold: new(0.0)})
	same(t, "warnings", p.logged("is skipped"), 0)
}

func TestBothVersionsGiveTemplatesAndFailures(t *testing.T) {
	const since = "lastTransitionTime: '2020-01-01T00:00:00Z'"
	condition := func(reason, message string) string {
		return fmt.Sprintf("status: {conditions: [{type: InfrastructureReady, status: 'False', reason: %s, message: '%s', %s}]}", reason, message, since)
	}
	for version, terminal := range map[schema.GroupVersion]string{
		v1beta1: "status: {failureMessage: no such image}",
		v1beta2: "status: {deprecated: {v1beta1: {failureMessage: no such image}}}",
	} {
		t.Run(version.Version, func(t *testing.T) {
			s := newSite(t, version)
			id := s.add(kindDeployment, "a", 0, "")
			s.patch(kindDeployment, "a", "spec: {replicas: 4, template: {spec: {taints: [{key: gpu, effect: NoSchedule, propagation: Always}]}}}")
			must(t, s.reconcile(t.Context()))
			s.patch(kindMachine, "m1", terminal, "status")
			s.patch(kindMachine, "m2", condition("NotReady", "InsufficientInstanceCapacity: none left"), "status")
			s.patch(kindMachine, "m3", condition("InstanceProvisionFailed", "bad subnet"), "status")
			s.patch(kindMachine, "m4", condition("WaitingForBootstrapData", "waiting"), "status")
			p := s.open()
			g := p.list()["a"]
			same(t, "architecture", g.Template.Labels[corev1.LabelArchStable], "arm64")
			same(t, "taints", g.Template.Spec.Taints, []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}})
			creating := func(name string, failure *provider.Failure) provider.Instance {
				return provider.Instance{ID: "pending-machine-" + s.namespace + "_" + name, State: provider.Creating, Failure: failure}
			}
			same(t, "instances", g.Instances, []provider.Instance{
				creating("m1", &provider.Failure{Code: "ProvisioningFailed", Message: "no such image"}),
				creating("m2", &provider.Failure{Code: "OutOfCapacity", Message: "NotReady: InsufficientInstanceCapacity: none left", OutOfCapacity: true}),
				creating("m3", &provider.Failure{Code: "ProvisioningFailed", Message: "InstanceProvisionFailed: bad subnet"}),
				creating("m4", nil),
			})
			must(t, p.Remove(t.Context(), id, []provider.Machine{{ID: g.Instances[1].ID}}))
			same(t, "Machines", s.settle(), []string{"m1", "m3", "m4"})
		})
	}
}

func TestANarrowRoleIsToldOnceWhatItCosts(t *testing.T) {
	s := newSite(t, v1beta2)
	bare := s.add(kindDeployment, "bare", 0, "")
	s.add(kindDeployment, "annotated", 0, capacityPrefix+`cpu: "2", `+capacityPrefix+"memory: 4Gi")
	set := s.add(kindSet, "set", 0, "")
	p := s.openAs(s.RoleKubeconfig(t,
		kubetest.Rule(v1beta2.Group, "machines machinesets machinedeployments", "get list watch"),
		kubetest.Rule(v1beta2.Group, "machinedeployments/scale", "update"),
	), provider.Config{AutoDiscovery: []string{"clusterapi:namespace=" + s.namespace}}, nil)
	p.list()
	groups := p.list()
	same(t, "template with no source", groups["bare"].Template, nil)
	same(t, "annotated CPUs", groups["annotated"].Template.Status.Allocatable.Cpu().Value(), 2)
	same(t, "warnings", []int{p.logged("MachinePools cannot be listed"), p.logged(`cannot grow from zero" group=` + bare)}, []int{1, 1})

	must(t, p.Grow(t.Context(), bare, 0, 1))
	same(t, "target after an update in place of a patch", p.read(bare).Target, 1)
	err := p.Grow(t.Context(), set, 0, 1)
	wantError(t, err, provider.ErrRefused)
	mentions(t, err, "machinesets/scale")
}

func TestTheWatchAndTheResolver(t *testing.T) {
	s := newSite(t, v1beta2)
	id := s.add(kindDeployment, "a", 1, "")
	p := s.open()
	var target atomic.Int64
	go p.Watch(t.Context(), func() { //nolint:errcheck // It ends with the test.
		if groups, err := p.Groups(t.Context()); err == nil {
			target.Store(int64(groups[0].Target))
		}
	})
	kubetest.Eventually(t, "the watch to begin", func() bool { return target.Load() == 1 })
	s.patch(kindDeployment, "a", "spec: {replicas: 2}")
	kubetest.Eventually(t, "the change to be reported", func() bool { return target.Load() == 2 })

	node := provider.Node{Name: "m1", ProviderID: "TEST://M1", Annotations: map[string]string{
		"cluster.x-k8s.io/machine": "m1", "cluster.x-k8s.io/cluster-namespace": s.namespace,
	}}
	for name, want := range map[string]string{"m1": id, "impostor": ""} {
		group, err := p.GroupOf(t.Context(), provider.Node{Name: name, Annotations: node.Annotations})
		must(t, err)
		same(t, "group of "+name, group, want)
	}
	s.settle()
	must(t, p.Remove(t.Context(), id, []provider.Machine{{ID: node.ProviderID, Node: &node}}))
	same(t, "Machines", s.settle(), []string{"m2"})
}

func TestALostManagementClusterIsUnknownNotUnchanged(t *testing.T) {
	s := newSite(t, v1beta2)
	s.add(kindDeployment, "a", 1, "")
	link, cut := context.WithCancel(t.Context())
	defer cut()
	p := s.openAs(stockRole, provider.Config{AutoDiscovery: []string{"clusterapi:namespace=" + s.namespace}},
		func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
			return next.RoundTrip(r.WithContext(link))
		})
	p.list()
	p.intercept(func(*http.Request, http.RoundTripper) (*http.Response, error) { return nil, errors.New("no route") })
	cut()
	kubetest.Eventually(t, "the list to fail", func() bool {
		_, err := p.Groups(t.Context())
		return err != nil
	})
	s.patch(kindDeployment, "a", "spec: {replicas: 2}")
	p.intercept(nil)
	kubetest.Eventually(t, "the list to recover", func() bool {
		groups, err := p.Groups(t.Context())
		return err == nil && groups[0].Target == 2
	})
}

func TestOpening(t *testing.T) {
	s := newSite(t, v1beta2)
	workload := &rest.Config{Host: "http://" + kubetest.FreeAddress(t)}
	here := []string{"clusterapi:namespace=" + s.namespace}
	for name, test := range map[string]struct {
		config         provider.Config
		variable, text string
		want           string
	}{
		"--cloud-config beats --kubeconfig":      {config: provider.Config{CloudConfig: stockRole, Kube: workload}, want: "opened v1beta2"},
		"CAPI_VERSION beats the preferred one":   {provider.Config{Kube: s.Config}, "CAPI_VERSION", "v1beta1", "opened v1beta1"},
		"a version that is not served":           {provider.Config{Kube: s.Config}, "CAPI_VERSION", "v9", `serves ["v1beta2" "v1beta1"]`},
		"a cluster with no Cluster API":          {provider.Config{Kube: s.Config}, "CAPI_GROUP", "none.example", "does not serve none.example"},
		"an unknown architecture is no obstacle": {provider.Config{Kube: s.Config}, "CAPI_SCALE_ZERO_DEFAULT_ARCH", "x86", "opened"},
		"authoritative ignores --kubeconfig":     {provider.Config{Kube: s.Config, CloudConfigAuthoritative: true}, "KUBERNETES_SERVICE_HOST", "", "must run in the management cluster"},
		"an empty --cloud-config":                {config: provider.Config{CloudConfig: os.DevNull, Kube: s.Config}, want: "it has no current-context"},
		"no cluster at all":                      {want: "no management cluster"},
		"a role that cannot list what it needs":  {config: provider.Config{CloudConfig: s.RoleKubeconfig(t)}, want: "listing machinedeployments"},
	} {
		t.Run(name, func(t *testing.T) {
			if test.variable != "" {
				t.Setenv(test.variable, test.text)
			}
			test.config.Log, test.config.AutoDiscovery = slog.New(slog.DiscardHandler), here
			p, err := Provider.New(t.Context(), test.config)
			if err == nil {
				mentions(t, "opened "+p.(*clusterAPI).api.version.Version, test.want)
			} else {
				mentions(t, err, test.want)
			}
		})
	}
}
