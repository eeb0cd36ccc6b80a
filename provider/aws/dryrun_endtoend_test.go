package aws_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/davit/davit/internal/kubetest"
)

var everyController = []string{"--controllers=*,tagging", "--tags=team=a", "--cluster-cidr=100.64.0.0/16", "--route-reconciliation-period=200ms"}

// wantDryRun uses a role that can only list, so a write to Kubernetes would show as an error.
func (s stage) wantDryRun(t *testing.T, role string, code int, lines ...string) {
	t.Helper()
	cmd := exec.Command(s.program, append([]string{"cloud-controller", "--dry-run", "--once", "--cloud-config=" + s.cloudConfig(), "--kubeconfig=" + role}, everyController...)...)
	var log strings.Builder
	cmd.Stderr = &log
	s.takeCalls()
	report, _ := cmd.Output()
	t.Logf("%s", report)
	if got, sent := cmd.ProcessState.ExitCode(), writes(s.takeCalls()); got != code || len(sent) > 0 || strings.Contains(log.String(), "forbidden") {
		t.Errorf("it exited with %d, want %d, and sent %q:\n%s", got, code, sent, &log)
	}
	for _, line := range lines {
		if n := strings.Count(string(report), line); n != 1 {
			t.Errorf("%d lines have %q", n, line)
		}
	}
}

func TestDryRunListsWhatARealRunThenDoes(t *testing.T) {
	t.Parallel()
	program, cluster := kubetest.Build(t, "./cmd/davit-aws"), kubetest.Start(t, kubetest.Options{})
	s := stage{newSky(t).newVPC(), cluster, program}
	role, services := s.RoleKubeconfig(t, kubetest.Rule("", "nodes services", "list")), s.Client.CoreV1().Services("default")
	realRun := func(done func() bool) {
		t.Helper()
		p := s.cloudController(everyController...)
		p.Eventually(t, "the real run", done)
		p.Kill()
		s.wantDryRun(t, role, 0, "Dry run: 0 changes, 0 warnings, 0 errors.")
	}
	var ids []string
	for _, podRange := range []string{"100.64.1.0/24", "100.64.2.0/24"} {
		id, node := s.launch()
		node.Spec.PodCIDRs = []string{podRange}
		s.join(tainted(node))
		ids = append(ids, id)
	}
	kinds := []string{"elb", "nlb"}
	for i, kind := range kinds {
		svc := service(kind, "type="+kind)
		svc.Namespace, svc.UID, svc.Spec.Ports[0].NodePort = "", "", int32(30090+i)
		must(services.Create(t.Context(), svc, metav1.CreateOptions{}))
	}
	s.wantDryRun(t, role, 3,
		"Node "+ids[0]+": remove taint "+cloudapi.TaintExternalCloudProvider,
		"Node "+ids[0]+": add label topology.kubernetes.io/zone (eu-west-1a)",
		"Node "+ids[1]+": CreateTags ",
		"Route 100.64.2.0/24 to "+ids[1]+": CreateRoute ",
		"Service default/elb: CreateLoadBalancer ",
		"Service default/elb: RegisterInstancesWithLoadBalancer ",
		"Service default/nlb: RegisterTargets ",
		"Service default/nlb: add load balancer address ")
	realRun(func() bool {
		unserved := func(kind string) bool {
			return len(must(services.Get(t.Context(), kind, metav1.GetOptions{})).Status.LoadBalancer.Ingress) == 0
		}
		unsettled := func(id string) bool {
			node := s.node(id)
			return len(node.Status.Addresses) == 0 || node.Labels["k8s.io/cloud-provider-aws"] == "" ||
				!slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Reason == "RouteCreated" })
		}
		return !slices.ContainsFunc(kinds, unserved) && !slices.ContainsFunc(ids, unsettled)
	})

	must(s.Client.CoreV1().Nodes().Patch(t.Context(), ids[0], types.MergePatchType, []byte(`{"status":{"addresses":[{"type":"InternalIP","address":"10.9.9.9"}]}}`), metav1.PatchOptions{}, "status"))
	must(s.ec2.TerminateInstances(t.Context(), &ec2.TerminateInstancesInput{InstanceIds: ids[1:]}))
	for _, kind := range kinds {
		must(0, services.Delete(t.Context(), kind, metav1.DeleteOptions{}))
	}
	s.wantDryRun(t, role, 3,
		"Node "+ids[0]+`: change addresses from "InternalIP 10.9.9.9" to `,
		"Node "+ids[1]+": delete it",
		"Service default/elb: DeleteLoadBalancer ",
		"Service default/nlb: DeleteTargetGroup ",
		"Service default/nlb: remove finalizer ")
	realRun(func() bool {
		left := must(services.List(t.Context(), metav1.ListOptions{LabelSelector: "!component"})).Items
		return len(left) == 0 && s.node(ids[1]) == nil && s.node(ids[0]).Status.Addresses[0].Address != "10.9.9.9"
	})
	s.wantInventory("when deleted")
}
