package e2e

import (
	"net"
	"os/exec"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/kubetest"
	"github.com/davit/davit/provider/azure/internal/azuretest"
	"github.com/davit/davit/provider/azure/internal/vm"
)

var (
	impatient = azuretest.Settings{"vmCacheTTLInSeconds": 1, "nodeInstanceNotFoundGracePeriodInSeconds": 1}
	podRanges = []string{"--allocate-node-cidrs=true", "--cluster-cidr=10.244.0.0/16", "--cidr-allocator-type=CloudAllocator", "--configure-cloud-routes=true"}
)

// versions changes with any write to what a cloud controller could write.
func (w world) versions() string {
	out, err := exec.Command(kubetest.Tool(w.T, "kubectl"), "--kubeconfig="+w.Kubeconfig, "--cache-dir=", "get", "nodes,services,events,leases,serviceaccounts", "--all-namespaces",
		"--selector=!apiserver.kubernetes.io/identity", "--output=jsonpath={.items[*].metadata.resourceVersion}").Output()
	w.must(err)
	return string(out)
}

// dryRun has an administrator's rights, the flags of a real run, and a port that is taken.
func (w world) dryRun(flags ...string) (report string, code int) {
	w.Helper()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	w.must(err)
	defer taken.Close()
	host, port, _ := net.SplitHostPort(taken.Addr().String())
	cmd := exec.Command(w.program, slices.Concat([]string{"cloud-controller", "--dry-run", "--once", "--cloud-config=" + w.azure.Config(w.T, impatient),
		"--kubeconfig=" + w.Kubeconfig, "--leader-elect=true", "--use-service-account-credentials", "--bind-address=" + host, "--secure-port=" + port}, podRanges, flags)...)
	var log strings.Builder
	cmd.Stderr = &log
	out, _ := cmd.Output()
	if len(out) == 0 {
		w.Fatal(log.String())
	}
	return string(out), cmd.ProcessState.ExitCode()
}

func (w world) wantReport(code int, flags []string, lines ...string) {
	w.Helper()
	before := w.versions()
	w.azure.TakeCalls()
	report, got := w.dryRun(flags...)
	w.Log(report)
	w.equal("writes to Azure", w.azure.TakeCalls(azuretest.Call.Write), []azuretest.Call{})
	w.equal("versions in Kubernetes", w.versions(), before)
	w.equal("the exit code", got, code)
	for _, line := range lines {
		w.equal("lines with "+line, strings.Count(report, line), 1)
	}
}

func (w world) podRange(name string) string { return strings.Join(w.node(name).Spec.PodCIDRs, " ") }

func TestDryRunListsWhatARealRunThenDoes(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kubetest.Options{})
	pool := w.azure.AddScaleSet(azuretest.ScaleSet{Name: "pool", Capacity: 3, Tags: map[string]string{"kubernetesNodeCIDRMaskIPV4": "26"}})
	w.register("pool000000", nil, "10.244.0.0/24")
	w.register("pool000001", nil, "10.244.1.0/24")
	w.register("pool000002", nil)
	w.register("rack", map[string]string{vm.ManagedLabel: "false"}, "10.244.200.0/24")
	for _, name := range []string{"pool000000", "pool000001", "pool000002", "rack"} {
		w.setReady(name, corev1.ConditionTrue)
	}
	w.Apply(t, `
apiVersion: v1
kind: Service
metadata: {name: old}
spec: {type: LoadBalancer, ports: [{port: 80}]}
---
apiVersion: v1
kind: Service
metadata: {name: stays}
spec: {type: LoadBalancer, ports: [{port: 80}]}
---
apiVersion: v1
kind: Service
metadata: {name: web, annotations: {service.beta.kubernetes.io/azure-load-balancer-internal: "true"}}
spec: {type: LoadBalancer, ports: [{port: 80}], loadBalancerSourceRanges: [192.0.2.0/24]}`)
	services := w.Client.CoreV1().Services("default")
	// realRun ends once it has done what done looks for, and a dry run finds no more.
	realRun := func(w world, done func() bool) {
		p := w.cloudController(impatient, podRanges...)
		p.Eventually(w.T, "the real run", done)
		p.Eventually(w.T, "a dry run beside it to find nothing", func() bool {
			_, code := w.dryRun()
			return code == 0
		})
		p.Kill()
	}
	served := func(name string) bool {
		service, err := services.Get(t.Context(), name, metav1.GetOptions{})
		return err == nil && len(service.Status.LoadBalancer.Ingress) > 0
	}
	routed := func(name string) bool {
		return slices.ContainsFunc(w.node(name).Status.Conditions, func(c corev1.NodeCondition) bool { return c.Reason == "RouteCreated" })
	}
	members := func() int { return len(w.azure.PoolMembers("kubernetes", "kubernetes")) }

	w.step("a new cluster", func(w world) {
		w.wantReport(3, nil,
			"Node pool000000: add provider id ("+pool[0].ProviderID()+")",
			"Node pool000002: add pod ranges (10.244.2.0/26)",
			"Route 10.244.2.0/26 to pool000002: ",
			"Service default/old: create loadBalancers/kubernetes in ",
			"Service default/old: create publicIPAddresses/",
			"Service default/old: update networkSecurityGroups/nodes ",
			"Service default/old: add load balancer address (198.18.",
			"Service default/web: update networkSecurityGroups/nodes ",
			"Service default/web: add finalizer ",
			" 0 errors.")
		w.wantReport(3, []string{"--controllers=cloud-node-lifecycle"}, "initialise pool000000, unless cloud-node-manager", "Dry run: 3 changes")
		realRun(w, func() bool {
			return served("old") && served("stays") && served("web") && members() == 3 && routed("pool000000") && routed("pool000001") && routed("pool000002") && routed("rack")
		})
		w.equal("the new range", w.podRange("pool000002"), "10.244.2.0/26")
		w.equal("its route", w.azure.Routes()["10.244.2.0/26"], pool[2].IP)
	})

	w.step("a settled cluster", func(w world) { w.wantReport(0, nil, "Dry run: 0 changes, 0 warnings, 0 errors.") })

	w.step("a cluster that has drifted", func(w world) {
		w.azure.Terminate(pool[0])
		w.setReady("pool000000", corev1.ConditionUnknown)
		w.azure.Change(pool[1], func(m *azuretest.Machine) { m.Power = "deallocated" })
		w.setReady("pool000001", corev1.ConditionUnknown)
		w.must(services.Delete(t.Context(), "old", metav1.DeleteOptions{}))
		w.wantReport(3, nil,
			"Node pool000000: delete it",
			"Node pool000001: add taint node.cloudprovider.kubernetes.io/shutdown:NoSchedule",
			"Node pool000001: add taint node.kubernetes.io/out-of-service=nodeshutdown:NoExecute",
			"Route 10.244.0.0/24 to pool000000: ",
			"Service default/old: delete publicIPAddresses/",
			"Service default/old: remove finalizer ",
			" 0 errors.")
		realRun(w, func() bool {
			_, err := services.Get(t.Context(), "old", metav1.GetOptions{})
			return err != nil && w.node("pool000000") == nil && w.azure.Routes()["10.244.0.0/24"] == "" && tainted(w.node("pool000001"), corev1.TaintNodeOutOfService)
		})
	})

	w.step("a load balancer's last Service", func(w world) {
		w.must(services.Delete(t.Context(), "stays", metav1.DeleteOptions{}))
		w.wantReport(3, nil, "Service default/stays: delete loadBalancers/kubernetes in ", "Service default/stays: delete publicIPAddresses/")
	})

	w.step("a Service that is refused", func(w world) {
		_, err := services.Patch(t.Context(), "web", types.MergePatchType,
			[]byte(`{"metadata": {"annotations": {"service.beta.kubernetes.io/azure-load-balancer-tcp-idle-timeout": "soon"}}}`), metav1.PatchOptions{})
		w.must(err)
		w.wantReport(1, nil, "error    Service default/web: ", " 1 error.")
	})
}
